"""Masked or left-to-right language modelling, and next-sentence prediction."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from bert_jax.data.examples import NO_TARGET, Examples
from bert_jax.data.packing import Batch
from bert_jax.models.forward import forward
from bert_jax.models.model import Params, Slots, Transformer
from bert_jax.tasks.objective import Objective, cross_entropy, example_class_loss, target_class_loss

_METRIC_PREFIXES = {"mlm": "mlm", "next-token": "lm"}


def objective(model: Transformer, name: str = "mlm") -> Objective:
    if model.heads.nsp:
        return Objective(model, _both_losses, ("mlm_loss", "nsp_loss"))
    return Objective(model, target_class_loss, (f"{_METRIC_PREFIXES[name]}_loss",))


def _both_losses(logits: Slots, shard: Batch) -> Array:
    return jnp.concatenate([target_class_loss(logits, shard), example_class_loss(logits, shard)])


def _score_targets(model: Transformer, shard: Batch) -> Slots:
    """Each target's loss and whether it was predicted: the vocabulary's logits never leave the device."""
    logits = model.packed(shard).targets
    hits = logits.argmax(-1) == shard.targets
    return Slots(None, jnp.stack([cross_entropy(logits, shard.targets), hits], axis=1))


def _nsp_logits(model: Transformer, shard: Batch) -> Slots:
    return Slots(model.packed(shard).examples, None)


def mlm_metrics(
    model: Transformer, params: Params, masked: Examples, token_counts: np.ndarray, name: str = "mlm"
) -> dict[str, float]:
    """`unigram_loss` is what guessing by `token_counts` [vocab] scores on the same targets.

    The objective's `name` decides the others' names, as its losses can't be compared with another's.
    """
    assert masked.targets is not None
    loss, accuracy = forward(model, params, masked, _score_targets).targets.mean(0, np.float64)
    frequencies = (token_counts + 1) / (token_counts + 1).sum()
    unigram_loss = -np.log(frequencies[masked.targets[masked.targets != NO_TARGET]]).mean()
    prefix = _METRIC_PREFIXES[name]
    return {
        f"{prefix}_loss": float(loss),
        f"{prefix}_accuracy": float(accuracy),
        "unigram_loss": float(unigram_loss),
    }


def nsp_accuracy(model: Transformer, params: Params, pairs: Examples) -> float:
    return float((forward(model, params, pairs, _nsp_logits).examples.argmax(-1) == pairs.labels).mean())
