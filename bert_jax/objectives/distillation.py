"""Masked language modelling against a frozen teacher's soft targets.

Hinton et al. 2015, arXiv 1503.02531; in pretraining, Sanh et al. 2019, arXiv 1910.01108.
"""

import jax
import optax
from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.data.packing import Batch
from bert_jax.errors import UserError
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Losses
from bert_jax.objectives.masked_lm import MaskedLM


class Distillation(MaskedLM):
    options = {"temperature": 2.0, "soft_share": 0.5}
    needs_teacher = True

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        if self.nsp or not self.teacher.heads.mlm or self.teacher.spec.causal:
            raise UserError("Distillation needs nsp=false, and a teacher that is a masked language model.")
        temperature, share = self.options["temperature"], self.options["soft_share"]
        if temperature <= 0 or not 0 <= share <= 1:
            raise UserError("options.temperature must be above 0, and options.soft_share from 0 to 1.")
        logits = model.packed(batch, key).targets
        # A published model's vocabulary may be padded past its tokenizer's.
        words = self.tokenizer.vocab_size
        taught = self.teacher.apply({"params": frozen}, batch, method="packed").targets[:, :words]
        divergence = optax.losses.kl_divergence_with_log_targets(
            jax.nn.log_softmax(logits[:, :words] / temperature), jax.nn.log_softmax(taught / temperature)
        )
        hard = batch.target_mean(cross_entropy(logits, batch.targets))
        soft = batch.target_mean(divergence) * temperature**2  # which keeps the gradient's scale
        return {"mixed_loss": (1 - share) * hard + share * soft}, {"mlm_loss": hard, "teacher_loss": soft}
