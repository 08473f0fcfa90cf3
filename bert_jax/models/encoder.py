"""The Transformer encoder. BERT, RoBERTa and ModernBERT are settings of `EncoderSpec`.

BERT: Devlin et al. 2019, arXiv 1810.04805. RoBERTa: Liu et al. 2019, arXiv 1907.11692.
ModernBERT: Warner et al. 2024, arXiv 2412.13663.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from bert_jax.backend import Backend
from bert_jax.backend.attention import TokenLayout
from bert_jax.backend.dense import Dense
from bert_jax.backend.dropout import dropout, fold_in
from bert_jax.backend.narrow import NarrowLayerNorm, widened
from bert_jax.backend.weights import normal_param
from bert_jax.config.pieces import broken, call_with, resolve
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.packing import Batch
from bert_jax.models.layers import Mlp, SelfAttention, Sublayer, normalize


class Encoding(NamedTuple):
    last: Array  # [rows, length, hidden], or [kept, hidden]
    hidden_states: tuple[Array, ...]  # the embeddings, then each block's output; the final one is `last`
    attentions: tuple[Array, ...]  # [rows, heads, length, length] for each block, if asked for


def sinusoids(length: int, size: int) -> np.ndarray:
    """[length, size], scaled down so that they don't drown the token embeddings."""
    features = np.arange(size)
    angles = np.arange(length)[:, None] / 10_000 ** (features // 2 * 2 / size)
    return (np.where(features % 2, np.cos(angles), np.sin(angles)) * size**-0.5).astype(np.float32)


class Embeddings(nn.Module):
    """Packed rows -> [rows, length, embedding size]: the sum over token, segment and position."""

    spec: EncoderSpec

    @nn.compact
    def __call__(self, batch: Batch) -> Array:
        spec = self.spec

        def look_up(name: str, size: int, ids: Array) -> Array:
            table = normal_param(self, name, spec.init_std, (size, spec.embedding_width))
            # An id past the table gives NaN, where plain indexing would clamp it silently.
            return jnp.take(table, ids, axis=0)

        x = look_up("tokens", spec.vocab_size, batch.tokens)
        if spec.segment_vocab_size:
            segments = batch.segments if spec.segment_vocab_size > 1 else jnp.zeros_like(batch.segments)
            x += look_up("segments", spec.segment_vocab_size, segments)
        if spec.positions == "learned":
            offset = spec.position_offset
            x += look_up("positions", spec.max_positions + offset, batch.positions + offset)
        elif spec.positions == "sinusoidal":
            x += jnp.take(sinusoids(spec.max_positions, spec.embedding_width), batch.positions, axis=0)
        return normalize(spec, "norm", x) if spec.embedding_norm else x


class Block(nn.Module):
    """Attention, then an MLP. Each has a residual connection, and a norm before it or after it."""

    spec: EncoderSpec
    backend: Backend
    index: int

    @nn.compact
    def __call__(
        self, x: Array, layout: TokenLayout, keep: Array | None, with_map: bool
    ) -> tuple[Array, Array | None]:
        """x is [rows × length, hidden]; with `keep`, only those tokens are finished and returned."""
        spec, pre_norm = self.spec, self.spec.norm_placement == "pre"
        keys = None if layout.dropout_keys is None else layout.dropout_keys.ravel()

        def norm(name: str, x: Array) -> Array:
            if spec.norm == "layer" and self.backend.activation_type == "bfloat16":
                return NarrowLayerNorm(spec.norm_eps, spec.norm_bias, not pre_norm, name=name)(x)
            return normalize(spec, name, x).astype(self.backend.activation_type)

        def branch(name: str, h: Array) -> Array:
            return dropout(widened(h), spec.dropout, keys, f"{self.index}/{name}")

        already_normed = self.index == 0 and spec.embedding_norm and spec.embedding_width == spec.hidden_size
        h = norm("attention_norm", x) if pre_norm and not already_normed else x
        h, probabilities = self._attend(h, layout, keep, with_map)
        if keep is not None:
            x, keys = x[keep], None if keys is None else keys[keep]
        x += branch("attention_out", h)
        x = x if pre_norm else norm("attention_norm", x)

        h = _same_shape(self._sublayer("mlp", Mlp), norm("mlp_norm", x) if pre_norm else x)
        x += branch("mlp_out", h)
        return x if pre_norm else norm("mlp_norm", x), probabilities

    @nn.nowrap
    def _attend(
        self, x: Array, layout: TokenLayout, keep: Array | None, with_map: bool
    ) -> tuple[Array, Array | None]:
        attention = self._sublayer("attention", SelfAttention)
        if type(attention).__call__ is SelfAttention.__call__:
            return attention.attend(x, layout, keep, with_map)
        out = _same_shape(attention, x.reshape(*layout.positions.shape, -1), layout).reshape(x.shape)
        return out if keep is None else out[keep], None

    @nn.nowrap
    def _sublayer(self, name: str, standard: type[Sublayer]) -> Any:
        kind = resolve(getattr(self.spec, name), {"standard": standard})
        module = call_with(kind, self.spec, backend=self.backend, index=self.index, name=name)
        if isinstance(module, Sublayer):
            nn.share_scope(self, module)
        return module


def _same_shape(module: nn.Module, x: Array, *others: Any) -> Array:
    if (shape := getattr(out := module(x, *others), "shape", None)) != x.shape:
        raise broken(type(module), f"gave {shape or type(out).__name__} for {x.shape}. Keep the shape.")
    return out


class Encoder(nn.Module):
    spec: EncoderSpec
    backend: Backend = Backend()
    shared_embeddings: Embeddings | None = None  # another encoder's

    def setup(self) -> None:
        self.embeddings = self.shared_embeddings or Embeddings(self.spec)

    @nn.compact
    def __call__(
        self, batch: Batch, key: Array | None = None, keep: Array | None = None, attentions: bool = False
    ) -> Encoding:
        """Encodes packed rows.

        `key` is a uint32 scalar; None switches dropout off. `keep` [kept] indexes the flattened rows:
        all states are then [kept, hidden], which spares most of the last block's work.
        """
        spec, backend = self.spec, self.backend
        keys = fold_in(backend, key, batch.example_ids, batch.positions)
        x = dropout(self.embeddings(batch), spec.dropout, keys, "embeddings")
        if spec.embedding_width != spec.hidden_size:
            x = Dense(spec.hidden_size, True, spec.init_std, backend, name="embedding_projection")(x)
        shape, x = x.shape, x.reshape(-1, spec.hidden_size)

        kind = nn.remat(Block, static_argnums=(4,)) if backend.remat else Block
        states, maps = [], []
        for index in range(spec.num_layers):
            states.append((x.reshape(shape) if keep is None else x[keep]).astype(jnp.float32))
            layout = TokenLayout(batch.example_ids, batch.positions, keys, spec.window(index), spec.causal)
            block = kind(spec, backend, index, name=f"layer_{index}")
            x, probabilities = block(x, layout, keep if index == spec.num_layers - 1 else None, attentions)
            maps += [] if probabilities is None else [probabilities]
        if spec.norm_placement == "pre":
            x = normalize(spec, "final_norm", x)
        last = (x.reshape(shape) if keep is None else x).astype(jnp.float32)
        return Encoding(last, (*states, last), tuple(maps))
