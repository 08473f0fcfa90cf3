"""Left-to-right language modelling: the LTR row of BERT's Table 5 (Devlin et al. 2019)."""

import numpy as np
from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.data.examples import Examples
from bert_jax.data.masking import with_next_tokens
from bert_jax.data.packing import Batch
from bert_jax.evaluators.heldout import Heldout, next_token
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Losses, Objective


class NextToken(Objective):
    task = "next-token"

    def targets(self, examples: Examples, keys: np.ndarray, step: int, steps: int) -> Examples:
        return with_next_tokens(examples, self.tokenizer)

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        return {
            "lm_loss": batch.target_mean(cross_entropy(model.packed(batch, key).targets, batch.targets))
        }, {}

    def evaluate(self, heldout: Heldout) -> dict[str, float]:
        return next_token(heldout)

    def token_flops(self, length: float, target_share: float) -> float:
        return self.spec.token_flops(length, 1)
