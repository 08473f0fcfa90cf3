"""Scaled dot-product attention over packed rows, in the form that suits each length and device."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from bert_jax.backend import Backend
from bert_jax.backend.dropout import drop, fold_in, site_keys, survives
from bert_jax.backend.fused_attention import fused_attention
from bert_jax.backend.matmul import matmul

_LONGEST_FUSED_ROW = 8192  # its mask takes 128 MiB
_LONGEST_DENSE_ROW = 1024
_QUERY_CHUNK = 256
_SMALLEST_BLOCK = 16
_LONGEST_UNBLOCKED_ROW = 96  # shorter rows are not worth the copying


class TokenLayout(struct.PyTreeNode):
    """Where tokens lie in packed rows, and so which may see which. The arrays are [rows, length]."""

    example_ids: Array  # 0 is padding
    positions: Array  # restart at 0 with each example
    dropout_keys: Array | None = None
    window: int = struct.field(pytree_node=False, default=0)
    causal: bool = struct.field(pytree_node=False, default=False)

    def distance(self, keys: Self | None = None) -> Array:
        """int [rows, 1, queries, keys]: each query's position less each key's."""
        return self.positions[:, None, :, None] - (keys or self).positions[:, None, None, :]

    def mask(self, keys: Self | None = None) -> Array:
        """bool [rows, 1, queries, keys]: a token sees its own example, within the window."""
        visible = self.example_ids[:, None, :, None] == (keys or self).example_ids[:, None, None, :]
        if self.window:
            visible &= jnp.abs(self.distance(keys)) <= self.window
        return visible & (self.distance(keys) >= 0) if self.causal else visible


def project_qkv(
    project: Callable[..., Array], x: Array, layout: TokenLayout, keep: Array | None
) -> tuple[list[Array], TokenLayout, TokenLayout]:
    """The queries, keys and values of x [tokens, hidden], and the layouts of the queries and of the keys.

    If few tokens are kept, it is cheaper for only those to be queries, over all rows as if they were one.
    """
    if keep is None or len(keep) > layout.positions.shape[1]:
        return jnp.split(project(x), 3, axis=-1), layout, layout
    keys, width = jax.tree.map(lambda each: each.reshape(1, -1), layout), x.shape[1]
    parts = [project(x if i else x[keep], slice(i * width, (i + 1) * width)) for i in range(3)]
    return parts, jax.tree.map(lambda each: each[:, keep], keys), keys


@dataclass(frozen=True)
class Attention:
    """One layer's. Queries, keys and values are [rows, heads, length, head_size]."""

    dropout: float
    site: str
    backend: Backend
    bias: Callable[[Array, Array], Array] | None = None  # see `SelfAttention`

    def __call__(
        self, query: Array, key: Array, value: Array, queries: TokenLayout, keys: TokenLayout
    ) -> Array:
        if queries is not keys:
            return self.dense(query, key, value, queries, keys)
        length, window = query.shape[2], keys.window
        drops = self.dropout and keys.dropout_keys is not None
        # cuDNN's dropout depends on how often it has been called, so no run could be resumed or repeated.
        fuses = self.backend.attention == "cudnn" and length % 8 == 0 and self.bias is None and not drops
        block, reach = max(window, _SMALLEST_BLOCK), window
        if fuses:  # cuDNN's tiles have 128 keys, and it wants even lengths
            block, reach = 128 * math.ceil(window / 128), 64 * math.ceil(window / 64)
        if window and length > max(_LONGEST_UNBLOCKED_ROW, 2 * (block + 2 * reach)):
            return _by_blocks(self.fused if fuses else self.dense, query, key, value, keys, block, reach)
        if fuses and length <= _LONGEST_FUSED_ROW:
            return self.fused(query, key, value, keys, keys)
        if length > _LONGEST_DENSE_ROW:
            return self._by_query_chunks(query, key, value, keys)
        if drops and self.bias is None and self.backend.activation_type == "bfloat16":
            return self.narrow(query, key, value, keys)
        return self.dense(query, key, value, keys, keys)

    def scores(
        self, query: Array, key: Array, queries: TokenLayout, keys: TokenLayout, head: Any = 0
    ) -> Array:
        """[rows, heads, queries, keys], before the softmax."""
        scores = matmul("rhqd,rhkd->rhqk", query * np.float32(query.shape[-1] ** -0.5), key, self.backend)
        if self.bias is not None:
            scores += self.bias(head + jnp.arange(query.shape[1])[:, None, None], queries.distance(keys))
        # Finite, so that padding which sees nothing stays finite too.
        return scores + jnp.where(queries.mask(keys), 0.0, -1e30)

    def dense(
        self, query: Array, key: Array, value: Array, queries: TokenLayout, keys: TokenLayout, head: Any = 0
    ) -> Array:
        """The reference: every query against every key. `head` is the number of the first."""
        bits = self._dropout_keys(head + jnp.arange(query.shape[1]), queries, keys)
        weights = _weights(self.dropout, self.backend, self.scores(query, key, queries, keys, head), bits)
        return matmul("rhqk,rhkd->rhqd", weights, value, self.backend, narrow=True)

    def narrow(self, query: Array, key: Array, value: Array, layout: TokenLayout) -> Array:
        """`dense` with dropout, in half the memory. The scores' rounding is slight beside dropout's noise."""
        scale, rescale = np.float32(query.shape[-1] ** -0.5), np.float32(1 / (1 - self.dropout))

        @jax.checkpoint
        def weights(scores: Array, layout: TokenLayout, kept: Array) -> Array:
            probabilities = jax.nn.softmax(jnp.where(layout.mask(), scores * scale, -1e30))
            return jnp.where(kept, probabilities * rescale, 0).astype(jnp.bfloat16)

        bits: Any = self._dropout_keys(jnp.arange(query.shape[1]), layout, layout)
        query, key, value = (x.astype(jnp.bfloat16) for x in (query, key, value))
        scores = matmul("rhqd,rhkd->rhqk", query, key, self.backend, narrow=True)
        dropped = weights(scores, layout, survives(self.dropout, bits))
        return matmul("rhqk,rhkd->rhqd", dropped, value, self.backend, narrow=True)

    def fused(self, query: Array, key: Array, value: Array, queries: TokenLayout, keys: TokenLayout) -> Array:
        """What `dense` computes without dropout or a bias."""
        query, key, value = (x.astype(jnp.bfloat16) for x in (query, key, value))
        return fused_attention(query, key, value, queries.mask(keys))

    def _dropout_keys(self, heads: Array, queries: TokenLayout, keys: TokenLayout) -> Array | None:
        """[rows, heads, queries, keys]."""
        if not self.dropout or queries.dropout_keys is None:
            return None
        site = jnp.asarray(site_keys(self.site, 1))
        of_keys: Any = fold_in(self.backend, site, heads[:, None], keys.positions[:, None, :])
        return queries.dropout_keys[:, None, :, None] ^ of_keys[:, :, None]

    def _by_query_chunks(self, query: Array, key: Array, value: Array, layout: TokenLayout) -> Array:
        """Linear memory: one head and chunk of queries at a time, recomputed for the gradient."""
        rows, heads, length, size = query.shape
        # The last chunk is filled up with the last query.
        chunks = np.arange(-(-length // _QUERY_CHUNK) * _QUERY_CHUNK).clip(max=length - 1)

        def one_head(given: tuple[Array, ...]) -> Array:
            head, query, key, value = given

            @jax.checkpoint
            def one_chunk(chunk: Array) -> Array:
                queries = jax.tree.map(lambda x: jnp.take(x, chunk, axis=1), layout)
                return self.dense(query[:, :, chunk], key, value, queries, layout, head)

            return jax.lax.map(one_chunk, chunks.reshape(-1, _QUERY_CHUNK))

        by_head = (x.swapaxes(0, 1)[:, :, None] for x in (query, key, value))
        out = jax.lax.map(one_head, (jnp.arange(heads), *by_head))[:, :, :, 0]  # [heads, chunks, rows, ...]
        return jnp.moveaxis(out, 2, 0).reshape(rows, heads, -1, size)[:, :, :length]


def _by_blocks(
    attend: Callable[..., Array],
    query: Array,
    key: Array,
    value: Array,
    layout: TokenLayout,
    block: int,
    reach: int,
) -> Array:
    """Linear time: each block of queries, as a row of its own, meets only the keys in its reach."""
    rows, heads, length, size = query.shape
    blocks = -(-length // block)

    def split(x: Array, margin: int) -> Array:
        """[rows, heads, length, size] -> [rows × blocks, heads, block + 2 × margin, size]."""
        x = jnp.pad(x, [(0, 0), (0, 0), (block, (blocks + 1) * block - length), (0, 0)])
        x = x.reshape(rows, x.shape[1], blocks + 2, block, x.shape[3]).swapaxes(1, 2)
        x = jnp.concatenate([x[:, :-2, :, block - margin :], x[:, 1:-1], x[:, 2:, :, :margin]], axis=3)
        return x.reshape(rows * blocks, *x.shape[2:])

    def split_layout(margin: int) -> TokenLayout:
        return jax.tree.map(lambda x: split(x[:, None, :, None], margin)[:, 0, :, 0], layout)

    out = attend(
        split(query, 0), split(key, reach), split(value, reach), split_layout(0), split_layout(reach)
    )
    out = out.reshape(rows, blocks, heads, block, size).swapaxes(1, 2)
    return out.reshape(rows, heads, blocks * block, size)[:, :, :length]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _weights(rate: float, backend: Backend, scores: Array, bits: Array | None) -> Array:
    """The softmax, with dropout if there are `bits`."""
    weights = jax.nn.softmax(scores)
    return (weights if bits is None else drop(weights, rate, bits)).astype(backend.activation_type)


@_weights.defjvp
def _weights_jvp(
    rate: float, backend: Backend, primals: tuple[Array, Array | None], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """From the weights as the matmul reads them, so that the gradient need not draw the dropout again."""
    weights, tangent = _weights(rate, backend, *primals), tangents[0]
    centred = tangent - (jax.nn.softmax(primals[0]) * tangent).sum(-1, keepdims=True)
    return weights, (weights.astype(backend.precision).astype(jnp.float32) * centred).astype(weights.dtype)
