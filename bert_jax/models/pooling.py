"""From an encoder's last states to one vector for each text (Reimers and Gurevych 2019, arXiv 1908.10084)."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from bert_jax.backend import Backend
from bert_jax.backend.dense import Dense
from bert_jax.backend.matmul import matmul
from bert_jax.config.spec import EmbeddingSpec, Pooling
from bert_jax.data.packing import Batch
from bert_jax.models.layers import ACTIVATIONS


def unit_length(x: Array) -> Array:
    """[..., size]. A zero vector stays zero, with a finite gradient."""
    return x * jax.lax.rsqrt(jnp.maximum((x * x).sum(-1, keepdims=True), 1e-24))


def example_means(x: Array, batch: Batch) -> Array:
    """[rows, length, ...] -> [example slots, ...]."""
    member = batch.slot_ids[:, None] == batch.example_ids.ravel()
    weights = member / jnp.maximum(member.sum(1, keepdims=True), 1)
    return matmul("et,th->eh", weights, x.reshape(member.shape[1], -1)).reshape(-1, *x.shape[2:])


def slots_of_tokens(batch: Batch) -> Array:
    """[tokens]: the slot of each one's example, found through its first token; past the last for padding."""
    size, slots = batch.tokens.size, len(batch.slot_ids)
    firsts = jnp.where(batch.slot_ids > 0, batch.slot_places, size)
    slot_at = jnp.full(size, slots).at[firsts].set(jnp.arange(slots), mode="drop")
    return jnp.where(
        batch.example_ids.ravel() > 0, slot_at[jnp.arange(size) - batch.positions.ravel()], slots
    )


def pool(modes: tuple[Pooling, ...], x: Array, owners: Array, positions: Array, skipped: Array) -> Array:
    """[rows, length, hidden] -> [texts, modes × hidden].

    `owners` numbers each token's text, and is past the last for padding. `skipped` [texts] says how many
    opening tokens to leave out.
    """
    texts, x, owners, positions = len(skipped), x.reshape(-1, x.shape[-1]), owners.ravel(), positions.ravel()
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
            x = Dense(layer.size, layer.bias, self.init_std, Backend(), name=f"dense_{index}")(x)
            x = x if layer.activation == "identity" else ACTIVATIONS[layer.activation](x)
        return (unit_length(x) if self.spec.normalize else x)[:, : self.spec.truncate]
