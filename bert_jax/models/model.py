"""The encoder with its heads, and their initial weights."""

import functools
import zlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.packing import Batch
from bert_jax.models.embedding import Projection, pool
from bert_jax.models.encoder import Encoder, Inputs, layer_norm
from bert_jax.models.features import FeatureReader, select_layers
from bert_jax.models.ops import ACTIVATIONS, Dense, Precision, address, dropout, normal, product

Params = dict[str, Any]


class Outputs(NamedTuple):
    """What `Transformer` returns for padded rows. A head that the model lacks gives None."""

    last_hidden_state: Array  # [batch, length, hidden]
    hidden_states: tuple[Array, ...]  # the embeddings, then each layer's output
    attentions: tuple[Array, ...]  # [batch, heads, length, length] for each layer, if asked for
    pooled: Array | None  # [batch, hidden]
    logits: Array | None  # the classifier's: [batch, outputs] or [batch, length, outputs]
    mlm_logits: Array | None  # [batch, length, vocab]
    nsp_logits: Array | None  # [batch, 2]; class 1 is "random"
    embeddings: Array | None = None  # [batch, size]: a bi-encoder's, with any prompt pooled too


class Slots(NamedTuple):
    """Outputs for packed rows. Either is None where the model has no such head."""

    examples: Any  # [example slots, ...]
    targets: Any  # [target slots, ...]


class Transform(nn.Module):
    spec: EncoderSpec
    precision: Precision

    @nn.compact
    def __call__(self, x: Array) -> Array:
        spec = self.spec
        x = Dense(spec.hidden_size, spec.head_bias, spec.init_std, self.precision, name="dense")(x)
        return layer_norm(spec, "norm")(ACTIVATIONS[spec.activation](x))


class Transformer(nn.Module):
    """Call it on padded rows, or its method `packed` on a shard of a `Batch`."""

    spec: EncoderSpec
    heads: HeadSpec = HeadSpec()
    precision: Precision = "float32"

    def setup(self) -> None:
        spec = self.spec
        dense = functools.partial(Dense, use_bias=True, init_std=spec.init_std, precision=self.precision)
        self.encoder = Encoder(spec, self.precision)
        self.pooler = dense(spec.hidden_size)
        self.transform = Transform(spec, self.precision)
        self.reader = FeatureReader(self.heads, self.precision)
        self.nsp = dense(2)
        self.classifier = dense(self.heads.num_outputs)
        if self.heads.embedding:
            self.projection = Projection(self.heads.embedding, spec.init_std)
        if self.heads.mlm:
            self.decoder_bias = self.param("decoder_bias", nn.initializers.zeros, (spec.vocab_size,))
            if not spec.tie_embeddings:
                self.decoder = self.param(
                    "decoder", normal(spec.init_std), (spec.vocab_size, spec.hidden_size)
                )

    def __call__(
        self,
        input_ids: Array,
        attention_mask: Array | None = None,
        token_type_ids: Array | None = None,
        *,
        dropout_key: Array | None = None,
        attentions: bool = False,
    ) -> Outputs:
        """Inputs are int [batch, length], padded on the right. A JAX `dropout_key` switches dropout on."""
        heads, (rows, length) = self.heads, input_ids.shape
        if length > self.spec.max_positions:
            raise ValueError(
                f"Rows of {length} tokens are past this model's {self.spec.max_positions} positions."
            )
        real = jnp.ones((rows, length), bool) if attention_mask is None else jnp.asarray(attention_mask) > 0
        ids = jnp.arange(1, rows + 1)
        inputs = Inputs(
            tokens=input_ids,
            segments=jnp.zeros_like(input_ids) if token_type_ids is None else token_type_ids,
            positions=jnp.broadcast_to(jnp.arange(length), (rows, length)),
            example_ids=real * ids[:, None],
        )
        key = None if dropout_key is None else jax.random.bits(dropout_key, (), jnp.uint32)
        last, states, maps = self.encoder(inputs, None if heads.features else key, attentions=attentions)
        x = self.reader(select_layers(heads, states), inputs.example_ids) if heads.features else last

        pooled = logits = None
        if heads.pooler or heads.reads_examples:
            mean = (x * real[..., None]).sum(1) / jnp.maximum(real.sum(1, keepdims=True), 1)
            pooled = self._pool(x[:, 0] if self._reads_first_token else mean)
        if pooled is not None and heads.classifier == "example":
            logits = self._classify(pooled, key, ids)
        elif heads.classifier == "token":
            logits = self._classify_tokens(x, key, inputs.example_ids, inputs.positions)
        nsp_logits = self.nsp(pooled) if pooled is not None and heads.nsp else None
        mlm_logits, embeddings = self.mlm_logits(x) if heads.mlm else None, None
        if heads.embedding:
            embeddings = self._embed(last, jnp.where(real, ids[:, None] - 1, rows), inputs.positions, 0 * ids)
        return Outputs(last, states, maps, pooled, logits, mlm_logits, nsp_logits, embeddings)

    def packed(self, shard: Batch, key: Array | None = None) -> Slots:
        """Logits for a shard's examples (class or NSP) and targets (tag or token). `key` is for dropout.

        A bi-encoder gives its examples' vectors instead. Their labels open with the length of their prompt.
        """
        heads = self.heads
        if heads.embedding:
            return Slots(self._embed_slots(shard, key), None)
        examples, targets = self._slot_vectors(shard, key)
        if heads.classifier == "example":
            return Slots(self._classify(self._pool(examples), key, shard.slot_ids), None)
        if heads.classifier == "token":
            return Slots(None, self._classify_tokens(targets, key, shard.target_ids))
        return Slots(self.nsp(self._pool(examples)) if heads.nsp else None, self.mlm_logits(targets))

    def frozen_features(self, shard: Batch) -> Array:
        """[rows, length, layers, hidden]: what the `reader` reads."""
        return select_layers(self.heads, self.encoder(_inputs(shard)).hidden_states)

    @property
    def _reads_first_token(self) -> bool:
        return self.spec.pooling == "cls" and not self.heads.features

    def _slot_vectors(self, shard: Batch, key: Array | None) -> Slots:
        if self.heads.features:
            layers = self.frozen_features(shard) if shard.features is None else shard.features
            x = self.reader(layers, shard.example_ids)
        elif self._reads_first_token or not self.heads.reads_examples:
            first_places = shard.slot_places[: None if self.heads.reads_examples else 0]
            keep = jnp.concatenate([first_places, shard.target_places])
            return Slots(*jnp.split(self.encoder(_inputs(shard), key, keep).last, [len(first_places)]))
        else:
            x = self.encoder(_inputs(shard), key).last
        return Slots(example_means(x, shard), x.reshape(-1, x.shape[-1])[shard.target_places])

    def _embed_slots(self, shard: Batch, key: Array | None) -> Array:
        spec, slots = self.heads.embedding, len(shard.slot_ids)
        assert spec is not None
        if spec.pooling == ("cls",) and spec.include_prompt:
            return self.projection(self.encoder(_inputs(shard), key, shard.slot_places).last)
        # Each token finds its slot through its example's first token.
        size = shard.tokens.size
        firsts = jnp.where(shard.slot_ids > 0, shard.slot_places, size)
        slot_at = jnp.full(size, slots).at[firsts].set(jnp.arange(slots), mode="drop")
        owners = jnp.where(
            shard.example_ids.ravel() > 0, slot_at[jnp.arange(size) - shard.positions.ravel()], slots
        )
        skipped = 0 * shard.slot_ids if spec.include_prompt else shard.labels[:, 0]
        return self._embed(self.encoder(_inputs(shard), key).last, owners, shard.positions, skipped)

    def _embed(self, x: Array, owners: Array, positions: Array, skipped: Array) -> Array:
        assert self.heads.embedding is not None
        x = x.reshape(-1, x.shape[-1])
        return self.projection(
            pool(self.heads.embedding.pooling, x, owners.ravel(), positions.ravel(), skipped)
        )

    def _pool(self, x: Array) -> Array:
        """The layer between an example's vector [..., hidden] and its classifiers."""
        if self.heads.features:
            return x
        if self.spec.head == "transform":
            return self.transform(x)
        return ACTIVATIONS[self.spec.head](self.pooler(x))

    def _classify(self, x: Array, key: Array | None, *indices: Array) -> Array:
        keys = None if key is None else address(key, *indices)
        return self.classifier(dropout(x, self.spec.head_dropout, keys, "classifier"))

    def _classify_tokens(self, x: Array, key: Array | None, *indices: Array) -> Array:
        return self._classify(self._pool(x) if self.spec.head == "transform" else x, key, *indices)

    def mlm_logits(self, x: Array) -> Array:
        """[..., hidden] -> [..., vocab]."""
        tied = self.spec.tie_embeddings
        table = self.encoder.variables["params"]["embeddings"]["tokens"] if tied else self.decoder
        h = self.transform(x).reshape(-1, x.shape[-1])
        logits = product("th,vh->tv", h, table, self.precision) + self.decoder_bias
        return logits.reshape(*x.shape[:-1], len(table))


def _inputs(shard: Batch) -> Inputs:
    return Inputs(shard.tokens, shard.segments, shard.positions, shard.example_ids)


def example_means(x: Array, shard: Batch) -> Array:
    """[rows, length, ...] -> [example slots, ...]."""
    member = shard.slot_ids[:, None] == shard.example_ids.ravel()
    weights = member / jnp.maximum(member.sum(1, keepdims=True), 1)
    means = product("et,th->eh", weights, x.reshape(member.shape[1], -1), "float32")
    return means.reshape(-1, *x.shape[2:])


@functools.cache
def param_shapes(model: Transformer) -> dict[str, tuple[int, ...]]:
    """The shape of each weight, under names like "encoder/layer_0/qkv/kernel"."""
    variables = jax.eval_shape(lambda: model.init(jax.random.key(0), jnp.zeros((1, 1), jnp.int32)))
    return {name: leaf.shape for name, leaf in flatten_dict(variables["params"], sep="/").items()}


def init_params(model: Transformer, seed: int, known: Params | None = None) -> Params:
    """Weights for `model`: those in `known`, and new ones for the rest.

    A new weight depends on the seed and its name alone. Drawing on the host spares a compilation.
    """
    given = flatten_dict(known or {}, sep="/")
    weights = {
        name: given[name] if name in given else _initial_weight(name, shape, model.spec.init_std, seed)
        for name, shape in param_shapes(model).items()
    }
    return unflatten_dict(weights, sep="/")


def _initial_weight(name: str, shape: tuple[int, ...], std: float, seed: int) -> np.ndarray:
    if len(shape) == 1:
        return np.full(shape, name.endswith("scale"), np.float32)
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    weight = random.standard_normal(shape, np.float32)
    while (outside := np.abs(weight) > 2).any():
        weight[outside] = random.standard_normal(outside.sum(), np.float32)
    # Nothing normalises an LSTM's layers, so small weights would let its signal fade.
    return weight * np.float32(shape[0] ** -0.5 if name.startswith("reader/") else std)
