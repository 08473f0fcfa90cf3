"""One answer for a whole text or pair: a class, several classes, or a number."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from jax import Array

from bert_jax import metrics
from bert_jax.backend import Params
from bert_jax.data.examples import Examples, assemble, fit_pair, special_count
from bert_jax.data.labelled import label_ids, read_texts
from bert_jax.data.labelled.cells import is_number
from bert_jax.data.labelled.labels import class_names, label_sets
from bert_jax.data.packing import Batch, Slots
from bert_jax.errors import UserError
from bert_jax.metrics.classification import multilabel_metrics_in_parts, rare_class
from bert_jax.tasks.base import (
    Features,
    Prediction,
    Records,
    Scores,
    Task,
    item_scores,
    ranked,
    sigmoid,
    slices,
    softmax,
)
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)

MOST_CLASSES = 10_000
_LOGITS_AT_ONCE = 1 << 24


def encode_texts(tokenizer: Tokenizer, max_length: int, records: Records) -> Features:
    has_pairs = records[0].pair is not None
    for record in records:
        if (record.pair is not None) != has_pairs:
            raise UserError(f"{record.where} mixes single texts with pairs. Give one kind or the other.")
    first = slices(tokenizer.encode([record.text for record in records], needed=max_length))
    second = slices(tokenizer.encode([x.pair for x in records], needed=max_length)) if has_pairs else None
    budget = max_length - special_count(tokenizer.template, has_pairs)
    others = 0 * first.lengths if second is None else second.lengths
    kept, others_kept = fit_pair(first.lengths, others, budget)
    second = None if second is None else replace(second, lengths=others_kept)
    examples = assemble(tokenizer.template, replace(first, lengths=kept), second)
    return Features(examples, np.arange(len(records) + 1), int((first.lengths + others > budget).sum()))


class Classification(Task):
    name = "classify"
    headline = "accuracy"
    unsaved: ClassVar[tuple[str, ...]] = ("glue",)
    read = staticmethod(functools.partial(read_texts, kind="classify"))

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        found, several = class_names(records)
        if not 2 <= len(found) <= MOST_CLASSES:
            raise UserError(
                f"{records[0].where.rpartition(':')[0]}: a classifier takes 2 to {MOST_CLASSES:,} different "
                f"labels, not {len(found):,}. Check --label, or use the task regress for numbers."
            )
        return (MultiLabel if several else cls)(tokenizer, tuple(found), settings | _pair_setting(records))

    def gold(self, records: Records) -> np.ndarray:
        return label_ids(records, self.labels)

    def _targets(self, records: Records) -> Any:
        """`gold`, or something smaller that gives its rows when it is indexed."""
        return self.gold(records)

    def check_labels(self, records: Records) -> None:
        self._targets(records)
        if self.labels and not any(map(is_number, self.labels)) and any(map(is_number, records[0].labels)):
            order = ", ".join(f"{index} = {name}" for index, name in enumerate(self.labels[:5]))
            logger.info(f"The labels are read as class numbers: {order}{', …' * (len(self.labels) > 5)}.")

    def encode(self, records: Records, training: bool = False) -> Features:
        has_pair = records[0].pair is not None
        if self.settings.get("pairs", has_pair) != has_pair:
            wanted = "single texts. Give one (--pair none)" if has_pair else "pairs. Give two texts (--pair)"
            raise UserError(f"{records[0].where}: this model was trained on {wanted}.")
        features = encode_texts(self.tokenizer, self.max_length, records)
        labels = self._targets(records) if training else None
        return replace(features, examples=replace(features.examples, labels=labels))

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        rows = (scores for part in _parts(logits.examples, self.num_outputs) for scores in softmax(part))
        return [ranked(self.labels, scores, top_k) for scores in rows]

    def outputs_to_score(self, run: Callable[[Examples], Slots], examples: Examples) -> Slots:
        """Rows times classes can be larger than memory, and the built-in scores need only decisions."""
        parts = _parts(np.arange(len(examples)), self.num_outputs)
        if len(parts) == 1 or type(self) not in (Classification, MultiLabel):
            return run(examples)
        return Slots(np.concatenate([self._decide(run(examples.take(x)).examples) for x in parts]), None)

    def _decide(self, logits: np.ndarray) -> np.ndarray:
        """Class ids [n]. They pass through unchanged."""
        return logits if logits.ndim == 1 else logits.argmax(-1)

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        given = self.gold(records), self._decide(logits.examples)
        rare = rare_class(given[0]) if len(self.labels) == 2 and "glue" not in self.settings else None
        positive = 1 if rare is None else rare
        measure = functools.partial(metrics.classification_metrics, names=self.labels, positive=positive)
        scores = item_scores(measure, *given, details=metrics.class_details(*given, self.labels))
        if rare is None:
            return scores
        return scores._replace(caveats=(f"f1 is that of {self.labels[rare]!r}, the rare class.",))


class MultiLabel(Classification):
    name = "multilabel"
    headline = "f1"

    @staticmethod
    def loss(logits: Slots, batch: Batch) -> Array:
        import optax

        losses = optax.sigmoid_binary_cross_entropy(logits.examples, batch.labels.astype(np.float32))
        return batch.example_mean(losses.sum(-1))

    def gold(self, records: Records) -> np.ndarray:
        return label_sets(records, self.labels).flags(np.arange(len(records)))

    def _targets(self, records: Records) -> Any:
        return label_sets(records, self.labels)

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        predictions = []
        for scores in (row for part in _parts(logits.examples, self.num_outputs) for row in sigmoid(part)):
            chosen = np.flatnonzero(scores > 0.5)
            chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
            found = {"label": [self.labels[index] for index in chosen], "score": scores[chosen].tolist()}
            predictions.append(ranked(self.labels, scores, top_k) | found)
        return predictions

    def _decide(self, logits: np.ndarray) -> np.ndarray:
        """uint8 [n, classes / 8]: a bit for each class."""
        return logits if logits.dtype == np.uint8 else np.packbits(logits > 0, -1)

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        gold, bits = label_sets(records, self.labels), self._decide(logits.examples)

        def measure(rows: np.ndarray) -> dict[str, float]:
            return multilabel_metrics_in_parts(
                (gold.flags(part), np.unpackbits(bits[part], -1, self.num_outputs).view(bool))
                for part in _parts(rows, self.num_outputs)
            )

        return item_scores(measure, np.arange(len(records)))


class Regression(Classification):
    """Trains on standardised scores, so that the defaults suit prices as well as ratings."""

    name = "regress"
    headline = "spearman"
    num_outputs = 1
    unsaved = ("score_mean", "score_sd")
    read = staticmethod(functools.partial(read_texts, kind="regress"))

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        scores = np.array([record.label for record in records])
        scale = {"score_mean": float(scores.mean()), "score_sd": float(scores.std()) or 1.0}
        return cls(tokenizer, (), settings | scale | _pair_setting(records))

    @staticmethod
    def loss(logits: Slots, batch: Batch) -> Array:
        return batch.example_mean((logits.examples[:, 0] - batch.labels) ** 2)

    def gold(self, records: Records) -> np.ndarray:
        scores = np.array([record.label for record in records], np.float64)
        return (scores - self.settings.get("score_mean", 0)) / self.settings.get("score_sd", 1)

    def finish(self, params: Params) -> Params:
        """Folds the scale into the last layer, so that the model gives real scores wherever it goes."""
        mean, sd, layer = self.settings["score_mean"], self.settings["score_sd"], params["classifier"]
        return params | {"classifier": {"kernel": layer["kernel"] * sd, "bias": layer["bias"] * sd + mean}}

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        return [{"score": scores[0] if len(scores) == 1 else scores} for scores in logits.examples.tolist()]

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        if logits.examples.shape[1] > 1:
            raise UserError(
                "This model gives several scores for each text. Use predict, and score them yourself."
            )
        return item_scores(
            metrics.regression_metrics, [record.label for record in records], logits.examples[:, 0]
        )


def _parts(rows: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) * classes // _LOGITS_AT_ONCE + 1)


def _pair_setting(records: Records) -> dict[str, bool]:
    return {"pairs": records[0].pair is not None}
