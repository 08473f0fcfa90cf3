"""From an encoder's last states to one vector for each text."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from bert_jax.config.spec import EmbeddingSpec, Pooling
from bert_jax.models.ops import ACTIVATIONS, Dense


def unit_length(x: Array) -> Array:
    """[..., size]. A zero vector stays zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum((x * x).sum(-1, keepdims=True), 1e-24))


def pool(modes: tuple[Pooling, ...], x: Array, owners: Array, positions: Array, skipped: Array) -> Array:
    """[tokens, hidden] -> [texts, modes × hidden].

    `owners` [tokens] numbers the texts, and is past the last for padding. `skipped` [texts] says how many
    opening tokens to leave out.
    """
    texts = len(skipped)
    # A prompt that fills the whole length still leaves the closing token.
    last = jax.ops.segment_max(positions, owners, texts)
    first = jnp.minimum(skipped, last)[owners]
    owners = jnp.where(positions >= first, owners, texts)

    def pooled(mode: Pooling) -> Array:
        if mode == "max":
            return jnp.where(last[:, None] >= 0, jax.ops.segment_max(x, owners, texts), 0)
        special = {
            "cls": positions == first,
            "lasttoken": positions == last[owners],
            "weightedmean": positions + 1,
        }
        weights = special.get(mode, jnp.ones_like(positions)).astype(jnp.float32)[:, None]
        total = jnp.maximum(jax.ops.segment_sum(weights, owners, texts), 1)
        divisor = jnp.sqrt(total) if mode == "mean_sqrt_len_tokens" else total
        return jax.ops.segment_sum(x * weights, owners, texts) / divisor

    return jnp.concatenate([pooled(mode) for mode in modes], axis=-1)


class Projection(nn.Module):
    """What follows the pooling: [texts, pooled] -> [texts, size]."""

    spec: EmbeddingSpec
    init_std: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, layer in enumerate(self.spec.dense):
            x = Dense(layer.size, layer.bias, self.init_std, "float32", name=f"dense_{index}")(x)
            x = x if layer.activation == "identity" else ACTIVATIONS[layer.activation](x)
        return (unit_length(x) if self.spec.normalize else x)[:, : self.spec.truncate]
