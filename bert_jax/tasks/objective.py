"""All that the training step knows of a task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.data.packing import Batch, Slots
from bert_jax.models.model import Transformer


def example_class_loss(logits: Slots, batch: Batch) -> Array:
    return batch.example_mean(cross_entropy(logits.examples, batch.labels))


def target_class_loss(logits: Slots, batch: Batch) -> Array:
    return batch.target_mean(cross_entropy(logits.targets, batch.targets))


@dataclass(frozen=True)
class TaskLoss:
    """Equal ones share a compilation, so the functions must be module-level ones."""

    model: Transformer
    of_logits: Callable[[Slots, Batch], Array] = example_class_loss  # one of the batch's means
    # Takes its place if the loss couples examples. From the whole step's example logits [n, outputs],
    # labels [n, ...] and which of the n are real [n], in the examples' order, it gives a scalar.
    joint_loss: Callable[[Array, Array, Array], Array] | None = None

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> tuple[Any, Any]:
        return {"loss": self.of_logits(model.packed(batch, key), batch)}, {}

    def frozen(self) -> Params:
        return {}
