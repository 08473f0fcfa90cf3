"""Masked language modelling, with or without next-sentence prediction (Devlin et al. 2019)."""

from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.data.packing import Batch
from bert_jax.evaluators.heldout import Heldout, masked_lm, next_sentence
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Losses, Objective


class MaskedLM(Objective):
    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        logits = model.packed(batch, key)
        terms = {"mlm_loss": batch.target_mean(cross_entropy(logits.targets, batch.targets))}
        if self.nsp:
            terms["nsp_loss"] = batch.example_mean(cross_entropy(logits.examples, batch.labels))
        return terms, {}

    def evaluate(self, heldout: Heldout) -> dict[str, float]:
        """`mlm_loss` is under the same masks for every arm. A subclass's own loss is scored too."""
        own = {} if type(self).loss is MaskedLM.loss else super().evaluate(heldout)
        standard = masked_lm(heldout) | next_sentence(heldout)
        return standard | {name: value for name, value in own.items() if name not in standard}
