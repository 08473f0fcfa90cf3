"""What a pretraining objective provides. docs/extending.md shows how to write one."""

import functools
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from bert_jax.backend import Backend, Params
from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.data.examples import Examples
from bert_jax.data.masking import Masker
from bert_jax.data.packing import Batch, Shape, fill_rows, pack
from bert_jax.errors import UserError, unknown
from bert_jax.evaluators.heldout import Heldout
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.tokenization import Tokenizer

Scalars = dict[str, Array]
Losses = tuple[Scalars, Scalars]  # the terms of the loss, and other metrics
_PLAIN = Backend()


class Objective:
    """Runs that differ only in seed, learning rate or text share one, and so a compilation."""

    options: dict[str, float] = {}  # the defaults of the settings options.*
    task: ClassVar[str] = "mlm"  # what a saved model's decoder predicts: "mlm" or "next-token"
    needs_teacher: ClassVar[bool] = False
    joint_loss = None  # see `TaskLoss`

    def __init__(
        self,
        config: PretrainConfig,
        tokenizer: Tokenizer | None = None,
        backend: Backend = _PLAIN,
        teacher: Bundle | None = None,
    ) -> None:
        """One without a tokenizer only counts FLOPs."""
        for name in dict(config.options).keys() - self.options.keys():
            if not self.options:
                raise UserError(f"The objective {type(self).__name__} has no options. Remove options.{name}.")
            raise unknown(f"option of {type(self).__name__}", name, self.options)
        self.options = self.options | dict(config.options)
        self.spec, self.masking, self.nsp = config.model, config.masking, config.nsp
        self.tokenizer: Any = tokenizer
        self.model = Transformer(self.spec, self.heads(), backend)
        self.teacher: Any = teacher and Transformer(teacher.spec, teacher.heads, backend)
        self._teacher_params = teacher.params if teacher else {}

    def heads(self) -> HeadSpec:
        """Those that are saved with the encoder. `loss` may make more, for training only."""
        return HeadSpec(mlm=True, nsp=self.nsp)

    def targets(self, examples: Examples, keys: np.ndarray, step: int, steps: int) -> Examples:
        """The examples to train on, with the same lengths. It runs in NumPy, before packing.

        Change their `tokens`, and set `targets` (for some tokens), `labels` (for each example) or `extras`
        (arrays for each token). Draw each example's randomness from its own uint64 key, with `uniform`.
        """
        return self._masker(examples, keys, step, steps)

    def frozen(self) -> Params:
        """Weights that `loss` reads and that are never trained or saved.

        With `needs_teacher`, they are those of the model that the setting `teacher` names, and
        `self.teacher` is its module.
        """
        return self._teacher_params

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        """The terms that add up to the loss, and other metrics, each from one of the batch's means.

        `model` is bound to the weights, and `batch` is one shard. `key` is None on held-out text.
        The batch's means give this shard's share of the whole step's mean. The shapes are:

            model.encoder(batch, key).last      [rows, length, hidden]
            model.states(batch, key)            .examples and .targets, each [slots, hidden]; the last
                                                layer skips the other tokens where it can
            model.packed(batch, key)            the same, as the logits of the NSP head and the decoder
            batch.tokens, batch.extras[name]    [rows, length]
            batch.labels, batch.targets         [example slots], [target slots]
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method loss(model, batch, key, frozen).")

    def evaluate(self, heldout: Heldout) -> dict[str, float]:
        """Held-out scores: the terms and metrics of `loss`. `MaskedLM` adds the standard `mlm_loss`.

        They are computed in the training format and with the last step's targets.
        """
        if (sample := heldout.sample(heldout.training_format)) is None:
            return {}
        examples = self.targets(*sample, heldout.steps - 1, heldout.steps)
        rows = fill_rows(examples, length := int(examples.lengths.max()))
        count = max(1, 2048 // length)
        batch = pack(examples, rows, Shape(count, length, *rows.most_per_shard(count)))
        sums = jax.device_get(_summed(self, heldout.params, batch, self.frozen()))
        return {name: float(value) for name, value in sums.items()}

    def token_flops(self, length: float, target_share: float) -> float:
        """Of the forward and backward matmuls, for a study at equal FLOPs and for the log.

        It is also called on an objective that has no tokenizer or teacher.
        """
        return self.spec.token_flops(length, target_share)

    @functools.cached_property
    def _masker(self) -> Masker:
        return Masker(self.masking, self.tokenizer)

    def _program(self) -> tuple[Any, ...]:
        settings = self.masking, self.nsp, *self.options.items()
        return type(self), self.model, self.teacher, self.tokenizer and self.tokenizer.digest, settings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Objective) and self._program() == other._program()

    def __hash__(self) -> int:
        return hash(self._program())


@functools.partial(jax.jit, static_argnums=0)
def _summed(objective: Objective, params: Params, batch: Batch, frozen: Params) -> Scalars:
    def of_shard(shard: Batch) -> Scalars:
        given = objective.loss, shard, None, frozen
        terms, metrics = objective.model.apply({"params": params}, *given, method="run")
        return terms | metrics

    return jax.tree.map(lambda parts: parts.sum(), jax.lax.map(of_shard, batch))
