"""The parts of a block. Each is the default of a setting that also takes a user's own."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from bert_jax.backend import Backend
from bert_jax.backend.attention import Attention, TokenLayout, project_qkv
from bert_jax.backend.dense import Dense
from bert_jax.backend.dropout import computed_once
from bert_jax.config.pieces import call_with, resolve
from bert_jax.config.spec import EncoderSpec

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # jax.nn.gelu goes through erfc, which takes over twice as long on a CPU.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def activate(spec: EncoderSpec, x: Array) -> Array:
    return resolve(spec.activation, ACTIVATIONS)(x.astype(jnp.float32))


def layer_norm(spec: EncoderSpec, name: str) -> nn.Module:
    """Ba et al. 2016, arXiv 1607.06450."""
    return nn.LayerNorm(spec.norm_eps, use_bias=spec.norm_bias, use_fast_variance=False, name=name)


def normalize(spec: EncoderSpec, name: str, x: Array) -> Array:
    """x [..., hidden] through a new norm of this name, in float32."""
    return call_with(resolve(spec.norm, {"layer": layer_norm}), spec, name=name)(x.astype(jnp.float32))


def rotate(x: Array, positions: Array, theta: float, backend: Backend) -> Array:
    """Rotary positions (Su et al. 2021, arXiv 2104.09864) on x [rows, heads, length, head_size]."""
    half = x.shape[-1] // 2
    # Rounded step by step as the published models were: far into a long row, the last bit matters.
    frequencies = np.float32(1) / (theta ** (np.arange(half) / half)).astype(np.float32)
    angles = positions[:, None, :, None].astype(jnp.float32) * frequencies
    cos, sin = computed_once(jnp.cos(angles), backend), computed_once(jnp.sin(angles), backend)
    first, second = x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Sublayer(nn.Module):
    """Its weights lie directly under its block's name."""

    spec: EncoderSpec
    backend: Backend = Backend()
    index: int = 0  # of the block

    @nn.nowrap
    def dense(self, name: str, features: int, use_bias: bool) -> Dense:
        return Dense(features, use_bias, self.spec.init_std, self.backend, narrow=True, name=name)


class SelfAttention(Sublayer):
    """Multi-head attention (Vaswani et al. 2017, arXiv 1706.03762) within each example.

    A subclass may define `bias(head, distance)`, which is added to the scores. `head` is int [heads, 1, 1],
    and `distance`, a query's position less a key's, is int [rows, 1, queries, keys].
    """

    bias: ClassVar[Callable[..., Array] | None] = None

    def __call__(self, x: Array, layout: TokenLayout) -> Array:
        """[rows, length, hidden] -> the same."""
        return self.attend(x.reshape(-1, x.shape[-1]), layout)[0].reshape(x.shape)

    @nn.compact
    def attend(
        self, x: Array, layout: TokenLayout, keep: Array | None = None, with_map: bool = False
    ) -> tuple[Array, Array | None]:
        """[tokens, hidden] -> [tokens or kept, hidden], and the probabilities if they are asked for."""
        spec, width = self.spec, self.spec.hidden_size
        parts, queries, keys = project_qkv(self.dense("qkv", 3 * width, spec.attention_bias), x, layout, keep)
        query, key, value = (
            part.reshape(*where.positions.shape, spec.num_heads, spec.head_size).swapaxes(1, 2)
            for part, where in zip(parts, (queries, keys, keys), strict=True)
        )
        if spec.positions == "rotary":
            theta = spec.local_rope_theta if layout.window else spec.rope_theta
            query = rotate(query, queries.positions, theta, self.backend)
            key = rotate(key, keys.positions, theta, self.backend)

        attention = Attention(spec.attention_dropout, f"{self.index}/map", self.backend, self.bias)
        out = attention(query, key, value, queries, keys).swapaxes(1, 2).reshape(-1, width)
        out = out[keep] if keep is not None and queries is keys else out
        probabilities = jax.nn.softmax(attention.scores(query, key, queries, keys)) if with_map else None
        return self.dense("attention_out", width, spec.attention_bias)(out), probabilities


class Mlp(Sublayer):
    """Two dense layers, the first one gated if the spec says so (Shazeer 2020, arXiv 2002.05202)."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """[tokens, hidden] -> the same."""
        spec, stored = self.spec, self.backend.activation_type

        def gated(h: Array, gate: Array | int = 1) -> Array:
            return (activate(spec, h) * gate).astype(stored)

        names = ("mlp_in", "mlp_gate")[: 1 + spec.gated_mlp]
        inner = (self.dense(name, spec.mlp_size, spec.mlp_bias)(x) for name in names)
        # Left alone, the compiler would keep float32 values for the gradient, at twice the size.
        h = (jax.checkpoint(gated) if stored == "bfloat16" else gated)(*inner)
        return self.dense("mlp_out", spec.hidden_size, spec.mlp_bias)(h)
