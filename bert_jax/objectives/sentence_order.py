"""Masked language modelling with sentence-order prediction (ALBERT: Lan et al. 2020, arXiv 1909.11942)."""

from dataclasses import replace

import numpy as np
from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.config.spec import HeadSpec
from bert_jax.data.examples import Examples, Slices, assemble
from bert_jax.data.packing import Batch
from bert_jax.data.randomness import stream, uniform
from bert_jax.errors import UserError
from bert_jax.evaluators.heldout import Heldout, masked_lm, next_sentence, pair_accuracy
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Losses, Objective
from bert_jax.tokenization import Template


def swap_half(pairs: Examples, keys: np.ndarray, template: Template) -> Examples:
    """The label is 1 where the two segments have changed places."""
    separators = np.flatnonzero(pairs.tokens == template.middle[0])
    starts, ends = pairs.bounds[:-1] + len(template.prefix), pairs.bounds[1:] - len(template.suffix)
    middles = separators[separators.searchsorted(starts)]
    first, second = np.array([starts, middles]), np.array([middles + len(template.middle), ends])
    swapped = uniform(keys, stream("swap")) < 0.5
    parts = np.where(swapped, second, first), np.where(swapped, first, second)
    examples = assemble(template, *(Slices(pairs.tokens, start, end - start) for start, end in parts))
    return replace(examples, labels=swapped.astype(np.int32))


def order_accuracy(heldout: Heldout) -> dict[str, float]:
    """An evaluator for any model with a pair head, such as one that was trained on NSP."""
    if not heldout.model.heads.nsp or (sample := heldout.sample("consecutive-pair")) is None:
        return {}
    return {"sop_accuracy": pair_accuracy(heldout, swap_half(*sample, heldout.tokenizer.template))}


class SentenceOrder(Objective):
    def heads(self) -> HeadSpec:
        return HeadSpec(mlm=True, nsp=True)  # NSP's head, put to another question

    def targets(self, examples: Examples, keys: np.ndarray, step: int, steps: int) -> Examples:
        if self.nsp or examples.labels is None or examples.labels.any():
            raise UserError("Sentence-order prediction needs data.format=consecutive-pair and nsp=false.")
        return super().targets(swap_half(examples, keys, self.tokenizer.template), keys, step, steps)

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        logits = model.packed(batch, key)
        mlm = batch.target_mean(cross_entropy(logits.targets, batch.targets))
        order = batch.example_mean(cross_entropy(logits.examples, batch.labels))
        accuracy = batch.example_mean(logits.examples.argmax(-1) == batch.labels)
        return {"mlm_loss": mlm, "sop_loss": order}, {"sop_accuracy": accuracy}

    def evaluate(self, heldout: Heldout) -> dict[str, float]:
        return masked_lm(heldout) | order_accuracy(heldout) | next_sentence(heldout)
