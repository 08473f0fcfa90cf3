"""Scores on held-out text. An evaluator is a function from `Heldout` to a dict of metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.backend.runner import forward
from bert_jax.config.pieces import broken
from bert_jax.config.references import load_reference
from bert_jax.config.sections import InputFormat, MaskingConfig
from bert_jax.data.examples import Examples
from bert_jax.data.masking import Masker, with_next_tokens
from bert_jax.data.packing import Batch, Slots
from bert_jax.data.scored import Sample
from bert_jax.errors import UserError
from bert_jax.models.model import Transformer
from bert_jax.tokenization import Tokenizer


@dataclass(frozen=True)
class Heldout:
    model: Transformer
    params: Params
    tokenizer: Tokenizer
    token_counts: np.ndarray  # [vocab], in the training text
    # The text in a format, with a key for each example: the same for every seed and arm.
    # None for pairs, if the text has only one document.
    sample: Callable[[InputFormat], Sample | None]
    training_format: InputFormat = "doc-sentences"
    steps: int = 1  # of the whole run

    def sentences(self) -> Sample:
        sample = self.sample("doc-sentences")
        assert sample is not None
        return sample


Evaluator = Callable[[Heldout], dict[str, float]]


def heldout_metrics(first: Evaluator, others: Sequence[str], heldout: Heldout) -> dict[str, float]:
    """Those of an objective's evaluator, and of the ones that `heldout.evaluators` names."""
    metrics: dict[str, float] = {}
    for evaluator in (first, *map(load_reference, others)):
        found = evaluator(heldout)
        if not isinstance(found, dict) or any(np.ndim(x) for x in found.values()) or found.keys() & metrics:
            raise broken(evaluator, "must return a dict of numbers, under names of its own.")
        metrics |= {name: np.asarray(value).item() for name, value in found.items()}
    return metrics


def masked_lm(heldout: Heldout) -> dict[str, float]:
    """Under BERT's masking, whatever the model was trained on."""
    return _predicting("mlm", heldout, Masker(MaskingConfig(), heldout.tokenizer, 1)(*heldout.sentences()))


def next_token(heldout: Heldout) -> dict[str, float]:
    return _predicting("lm", heldout, with_next_tokens(heldout.sentences().examples, heldout.tokenizer))


def next_sentence(heldout: Heldout) -> dict[str, float]:
    if not heldout.model.heads.nsp or (sample := heldout.sample("segment-pair")) is None:
        return {}
    return {"nsp_accuracy": pair_accuracy(heldout, Masker(MaskingConfig(), heldout.tokenizer, 1)(*sample))}


def pair_accuracy(heldout: Heldout, pairs: Examples) -> float:
    """Of the NSP head on these examples' labels."""
    logits = forward(heldout.model, heldout.params, pairs, _pair_logits).examples
    return float((logits.argmax(-1) == pairs.labels).mean())


def _predicting(prefix: str, heldout: Heldout, examples: Examples) -> dict[str, float]:
    """`unigram_loss` is what guessing by word frequencies scores on the same targets."""
    if examples.targets is None or not len(places := examples.target_places):
        raise UserError(
            "The text to score has only tokens that the tokenizer doesn't know. Check its language."
        )
    loss, accuracy = forward(heldout.model, heldout.params, examples, score_targets).targets.mean(
        0, np.float64
    )
    frequencies = (heldout.token_counts + 1) / (heldout.token_counts + 1).sum()
    return {
        f"{prefix}_loss": float(loss),
        f"{prefix}_accuracy": float(accuracy),
        "unigram_loss": float(-np.log(frequencies[examples.targets[places]]).mean()),
        "examples": len(examples),
    }


def score_targets(model: Transformer, batch: Batch) -> Slots:
    """Each target's loss and whether it was predicted: the vocabulary's logits never leave the device."""
    logits = model.mlm_logits(model.states(batch, examples=False).targets)
    hits = logits.argmax(-1) == batch.targets
    return Slots(None, jnp.stack([cross_entropy(logits, batch.targets), hits], axis=1))


def _pair_logits(model: Transformer, batch: Batch) -> Slots:
    return Slots(model.packed(batch).examples, None)
