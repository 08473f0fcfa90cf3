"""Masked language modelling that also asks of each token: is it in the other segment too?

Comparing two texts is the last thing that a small model learns from masked tokens, and NSP teaches it with
one label an example. This gives a label a token. It needs `model.init=matching` to get going.
"""

from dataclasses import replace

import numpy as np
import optax
from flax import linen as nn
from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.data.examples import Examples
from bert_jax.data.packing import Batch
from bert_jax.data.randomness import below, stream
from bert_jax.errors import UserError
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Losses
from bert_jax.objectives.masked_lm import MaskedLM
from bert_jax.tokenization import Template


def _first_separators(examples: Examples, template: Template) -> np.ndarray:
    """[examples]: the place in `tokens` of the one that ends the first segment, or else the example."""
    ends = examples.tokens == template.middle[0]
    ends[examples.bounds[1:] - 1] = True
    places = ends.nonzero()[0]
    return places[places.searchsorted(examples.bounds[:-1])]


def as_pairs(examples: Examples, keys: np.ndarray, template: Template) -> Examples:
    """In each example of one segment, a separator takes the place of a random token."""
    starts, lasts = examples.bounds[:-1] + len(template.prefix), examples.bounds[1:] - 1
    single = (_first_separators(examples, template) == lasts) & (lasts - starts > 2)
    cuts = np.where(single, starts + 1 + below(lasts - starts - 2, keys, stream("cut")), lasts)
    tokens, second = examples.tokens.copy(), np.arange(len(examples.tokens)) > cuts[examples.owners]
    tokens[cuts[single]] = template.middle[0]
    segments = np.where(second, np.int32(template.second_segment), examples.segments)
    return replace(examples, tokens=tokens, segments=segments)


class Overlap(MaskedLM):
    options = {"overlap_weight": 1.0}

    def targets(self, examples: Examples, keys: np.ndarray, step: int, steps: int) -> Examples:
        """A masked token counts as what it was, but only those that are shown count as its copies."""
        if not self.tokenizer.template.middle:
            raise UserError("objective=overlap needs a tokenizer with a separator. Set objective=mlm.")
        pairs = as_pairs(examples, keys, self.tokenizer.template)
        masked, owners = super().targets(pairs, keys, step, steps), pairs.owners.astype(np.int64)
        second = np.arange(len(owners)) > _first_separators(pairs, self.tokenizer.template)[owners]
        own, other = (2 * owners + second) << 32, (2 * owners + ~second) << 32
        shared = np.isin(other + pairs.tokens, own + masked.tokens)
        return replace(masked, extras={"overlap": np.stack([shared, second], axis=1)})

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        x = model.encoder(batch, key).last
        mlm = cross_entropy(model.mlm_logits(batch.at_targets(x)), batch.targets)
        terms = {"mlm_loss": batch.target_mean(mlm)}
        if self.nsp:
            terms["nsp_loss"] = batch.example_mean(cross_entropy(model.nsp_logits(x, batch), batch.labels))
        logits = nn.Dense(2, kernel_init=nn.initializers.normal(0.02), name="overlap")(x)
        both = optax.sigmoid_binary_cross_entropy(logits, batch.extras["overlap"]).sum(-1)
        return terms | {"overlap_loss": self.options["overlap_weight"] * batch.token_mean(both)}, {}
