"""The encoder with its heads."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from bert_jax.backend import Backend, Precision
from bert_jax.backend.dense import Dense
from bert_jax.backend.dropout import dropout, fold_in
from bert_jax.backend.hardware import detect_backend
from bert_jax.backend.matmul import matmul
from bert_jax.backend.weights import normal_param
from bert_jax.config.sections import PrecisionChoice
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.packing import Batch, Slots
from bert_jax.models.encoder import Embeddings, Encoder
from bert_jax.models.features import FeatureReader, select_layers
from bert_jax.models.layers import ACTIVATIONS, activate, normalize
from bert_jax.models.pooling import Projection, example_means, pool, slots_of_tokens


class Outputs(NamedTuple):
    """What `Transformer` returns for padded rows. A head that the model lacks gives None.

    For questions, the classifier's two outputs are the answer's start and end.
    """

    last_hidden_state: Array  # [batch, length, hidden]
    hidden_states: tuple[Array, ...]  # the embeddings, then each layer's output
    attentions: tuple[Array, ...]  # [batch, heads, length, length] for each layer, if asked for
    pooled: Array | None  # [batch, hidden]
    logits: Array | None  # the classifier's: [batch, outputs] or [batch, length, outputs]
    mlm_logits: Array | None  # [batch, length, vocab]
    nsp_logits: Array | None  # [batch, 2]; class 1 is "random"
    embeddings: Array | None = None  # [batch, size]: a bi-encoder's, with any prompt pooled too
    rtd_logits: Array | None = None  # [batch, length]: ELECTRA's, above 0 for "replaced"


class Transform(nn.Module):
    """What precedes BERT's decoder: [..., hidden] -> [..., embedding size]."""

    spec: EncoderSpec
    backend: Backend

    @nn.compact
    def __call__(self, x: Array) -> Array:
        spec = self.spec
        x = Dense(spec.embedding_width, spec.head_bias, spec.init_std, self.backend, name="dense")(x)
        return normalize(spec, "norm", activate(spec, x))


class Transformer(nn.Module):
    """Call it on padded rows, or its method `packed` on a shard of a `Batch`."""

    spec: EncoderSpec
    heads: HeadSpec = HeadSpec()
    backend: Backend = Backend()
    embeddings: Embeddings | None = None  # another model's, to share

    @classmethod
    def on_devices(
        cls, spec: EncoderSpec, heads: HeadSpec, precision: PrecisionChoice = "auto", remat: bool = False
    ) -> Self:
        """With the backend that suits the devices at hand."""
        return cls(spec, heads, detect_backend(spec, precision, remat))

    @property
    def precision(self) -> Precision:
        return self.backend.precision

    def setup(self) -> None:
        """A layer has weights only if it is called."""
        spec = self.spec
        dense = functools.partial(Dense, use_bias=True, init_std=spec.init_std, backend=self.backend)
        self.encoder = Encoder(spec, self.backend, self.embeddings)
        self.pooler = dense(spec.hidden_size)
        self.transform = Transform(spec, self.backend)
        self.reader = FeatureReader(self.heads, self.backend)
        self.nsp = dense(2)
        self.classifier = dense(self.heads.num_outputs)
        self.rtd_dense, self.rtd_out = dense(spec.hidden_size), dense(1)
        if self.heads.embedding:
            self.projection = Projection(self.heads.embedding, spec.init_std)
        if self.heads.mlm:
            self.decoder_bias = self.param("decoder_bias", nn.initializers.zeros, (spec.vocab_size,))
            if not spec.tie_embeddings:
                shape = spec.vocab_size, spec.embedding_width
                self.decoder = normal_param(self, "decoder", spec.init_std, shape)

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
        ids, places = jnp.arange(1, rows + 1), jnp.arange(rows * length).reshape(rows, length)
        segments = jnp.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        batch = Batch(
            input_ids, segments, places % length, real * ids[:, None], slot_ids=ids, target_ids=places
        )
        key = None if dropout_key is None else jax.random.bits(dropout_key, (), jnp.uint32)
        last, states, maps = self.encoder(batch, None if heads.features else key, attentions=attentions)
        x = self.reader(select_layers(heads, states), batch.example_ids) if heads.features else last
        mean = (x * real[..., None]).sum(1) / jnp.maximum(real.sum(1, keepdims=True), 1)
        embeddings = None
        if heads.embedding:
            owners = jnp.where(real, ids[:, None] - 1, rows)
            embeddings = self.projection(
                pool(heads.embedding.pooling, last, owners, batch.positions, 0 * ids)
            )
        outputs = self._heads(Slots(x[:, 0] if self._reads_first_token else mean, x), batch, key)
        return Outputs(last, states, maps, *outputs, embeddings, self.rtd_logits(x) if heads.rtd else None)

    def packed(self, batch: Batch, key: Array | None = None) -> Slots:
        """Logits for a shard's examples (class or NSP) and targets (tag or token). `key` is for dropout.

        A bi-encoder gives its examples' vectors instead. Their labels open with the length of their prompt.
        """
        if (spec := self.heads.embedding) and spec.pooling == ("cls",) and spec.include_prompt:
            return Slots(self.projection(self.encoder(batch, key, batch.slot_places).last), None)
        if spec:
            x = self.encoder(batch, key).last
            skipped = 0 * batch.slot_ids if spec.include_prompt else batch.labels[:, 0]
            pooled = pool(spec.pooling, x, slots_of_tokens(batch), batch.positions, skipped)
            return Slots(self.projection(pooled), None)
        _, logits, mlm, nsp = self._heads(self.states(batch, key, self.heads.reads_examples), batch, key)
        return {"example": Slots(logits, None), "token": Slots(None, logits)}.get(
            self.heads.classifier, Slots(nsp, mlm)
        )

    def states(self, batch: Batch, key: Array | None = None, examples: bool = True) -> Slots:
        """[slots, hidden] for a shard's targets and, by the spec's pooling, for its `examples`."""
        if self.heads.features:
            layers = batch.extras["features"] if "features" in batch.extras else self.frozen_features(batch)
            x = self.reader(layers, batch.example_ids)
        elif self._reads_first_token or not examples:
            first_places = batch.slot_places[: None if examples else 0]
            keep = jnp.concatenate([first_places, batch.target_places])
            return Slots(*jnp.split(self.encoder(batch, key, keep).last, [len(first_places)]))
        else:
            x = self.encoder(batch, key).last
        return Slots(example_means(x, batch), batch.at_targets(x))

    @nn.compact
    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(self, *arguments)`. Any module that it makes becomes one more head of this model."""
        return function(self, *arguments)

    def frozen_features(self, batch: Batch) -> Array:
        """[rows, length, layers, hidden]: what the `reader` reads."""
        return select_layers(self.heads, self.encoder(batch).hidden_states)

    def mlm_logits(self, x: Array) -> Array:
        """[..., hidden] -> [..., vocab]."""
        tied = self.spec.tie_embeddings
        table = self.encoder.embeddings.get_variable("params", "tokens") if tied else self.decoder
        h = self.transform(x).reshape(-1, table.shape[1])
        logits = matmul("th,vh->tv", h, table, self.backend) + self.decoder_bias
        return logits.reshape(*x.shape[:-1], len(table))

    def nsp_logits(self, x: Array, batch: Batch) -> Array:
        """A shard's last states [rows, length, hidden] -> [example slots, 2]."""
        firsts = x.reshape(-1, x.shape[-1])[batch.slot_places]
        return self.nsp(self._pool(firsts if self._reads_first_token else example_means(x, batch)))

    def rtd_logits(self, x: Array) -> Array:
        """Replaced-token detection (Clark et al. 2020, arXiv 2003.10555): [..., hidden] -> [...]."""
        return self.rtd_out(activate(self.spec, self.rtd_dense(x)))[..., 0]

    @property
    def _reads_first_token(self) -> bool:
        return self.spec.pooling == "cls" and not self.heads.features

    def _heads(self, states: Slots, batch: Batch, key: Array | None) -> tuple[Any, Any, Any, Any]:
        """The pooled examples, and the logits of the classifier, the decoder and NSP."""
        heads, logits = self.heads, None
        pooled: Any = self._pool(states.examples) if heads.pooler or heads.reads_examples else None
        if heads.classifier != "none":
            x, ids = pooled, batch.slot_ids
            if heads.classifier == "token":
                x = self._pool(states.targets) if self.spec.head == "transform" else states.targets
                ids = batch.target_ids
            keys = fold_in(self.backend, key, ids)
            logits = self.classifier(dropout(x, self.spec.head_dropout, keys, "classifier"))
        mlm_logits = self.mlm_logits(states.targets) if heads.mlm else None
        return pooled, logits, mlm_logits, self.nsp(pooled) if heads.nsp else None

    def _pool(self, x: Array) -> Array:
        """The layer between a vector [..., hidden] and its classifiers."""
        if self.heads.features:
            return x
        if self.spec.head == "transform":
            return self.transform(x)
        return ACTIVATIONS[self.spec.head](self.pooler(x))
