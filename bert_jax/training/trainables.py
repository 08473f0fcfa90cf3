"""Ways to train less than the whole model on less than the raw examples, with the same result."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.runner import forward
from bert_jax.config.schedules import learning_rate
from bert_jax.config.sections import TrainConfig
from bert_jax.data.examples import Examples
from bert_jax.data.packing import Batch, Slots
from bert_jax.models.model import Transformer
from bert_jax.models.pooling import example_means
from bert_jax.training.optimizers import OPTIMIZERS, scale_of

_TOKENS_AT_ONCE = 16_384


class UsedVocabulary:
    """Trains only the embeddings of tokens that occur; they are most of a small model's weights.

    The others have no gradient, so all that a built-in optimiser would do to them is weight decay.
    Another, such as LAMB, may look at the whole table, and gets it.
    """

    def __init__(
        self, model: Transformer, params: Params, examples: Examples, config: TrainConfig, steps: int
    ) -> None:
        self._config, self._steps = config, steps
        self._table = np.asarray(params["encoder"]["embeddings"]["tokens"])
        occurs = np.bincount(examples.tokens, minlength=len(self._table)) > 0
        occurs |= config.optimizer not in OPTIMIZERS
        # Rounded up, so that similar data sets share a compilation.
        self._rows = np.sort(np.argsort(~occurs, kind="stable")[: math.ceil(occurs.sum() / 512) * 512])
        self.model = model.clone(spec=replace(model.spec, vocab_size=len(self._rows)))
        self.params = _with_table(params, self._table[self._rows])
        self.examples = replace(
            examples, tokens=np.searchsorted(self._rows, examples.tokens).astype(np.int32)
        )

    def whole(self, params: Params, step: int) -> Params:
        """The whole model's weights, from those trained for `step` steps."""
        config = self._config
        decay = config.weight_decay * scale_of(
            "encoder/embeddings/tokens", config.rate_scales + config.decay_scales
        )
        rates = (learning_rate(config, earlier, self._steps) for earlier in range(step))
        table = self._table * np.float32(math.prod(1 - rate * decay for rate in rates))
        table[self._rows] = params["encoder"]["embeddings"]["tokens"]
        return _with_table(params, table)


def _with_table(params: Params, table: np.ndarray) -> Params:
    encoder = params["encoder"]
    return params | {"encoder": encoder | {"embeddings": encoder["embeddings"] | {"tokens": table}}}


class FrozenEncoder:
    """Runs the encoder once, and trains only the head on its features."""

    def __init__(self, model: Transformer, params: Params, examples: Examples) -> None:
        """`examples` are from `frozen_examples`."""
        self.model, self.examples, self._encoder = model, examples, params["encoder"]
        self.params = {name: value for name, value in params.items() if name != "encoder"}

    def whole(self, params: Params, step: int) -> Params:
        return params | {"encoder": self._encoder}


def frozen_examples(model: Transformer, params: Params, examples: Examples, scratch: Path) -> Examples:
    """The examples with their features, which lie on disk: they can be larger than memory."""
    if model.heads.classifier == "example" and not model.heads.lstm_size:
        # The mean commutes with a linear head, so each example shrinks to a single position.
        means = forward(model, params, replace(examples, labels=None), _example_features).examples
        nothing = np.zeros(len(examples), np.int32)
        return Examples(
            nothing, nothing, np.arange(len(examples) + 1), labels=examples.labels, extras={"features": means}
        )

    everywhere = replace(examples, targets=np.zeros_like(examples.tokens))
    # The file has no name, so it is each host's own and goes with its process, however that ends.
    with tempfile.TemporaryFile(dir=scratch) as file:
        for indices in _parts(examples):
            found = forward(model, params, everywhere.take(indices), _token_features).targets
            # Not through the map, where a full disk would be a bus error.
            file.write(np.ascontiguousarray(found, np.float32).data)
        file.flush()
        features = np.memmap(file, np.float32, "r", shape=(len(examples.tokens), *found.shape[1:]))
    return replace(examples, extras={"features": features})


def forward_in_parts(model: Transformer, params: Params, examples: Examples) -> Slots:
    """`forward` on `frozen_examples`, with only a part of their features in memory at a time."""
    outputs = [forward(model, params, examples.take(indices)) for indices in _parts(examples)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)


def _parts(examples: Examples) -> list[np.ndarray]:
    cuts = np.flatnonzero(np.diff(examples.bounds[:-1] // _TOKENS_AT_ONCE)) + 1
    return np.split(np.arange(len(examples)), cuts)


def _example_features(model: Transformer, shard: Batch) -> Slots:
    return Slots(example_means(model.frozen_features(shard), shard), None)


def _token_features(model: Transformer, shard: Batch) -> Slots:
    return Slots(None, shard.at_targets(model.frozen_features(shard)))
