"""Probes: what a linear head can read from a frozen model's last layer."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.runner import Runner
from bert_jax.data.examples import Examples, bounds_of, concatenate
from bert_jax.data.labelled import TextRecord
from bert_jax.data.packing import Batch, Slots
from bert_jax.errors import UserError
from bert_jax.evaluators.likelihood import text_sums
from bert_jax.evaluators.linear import Linear, fit_logistic, fit_ridge
from bert_jax.models.model import Transformer
from bert_jax.models.pooling import example_means
from bert_jax.tasks.base import Features, Records, Scores, Task, softmax
from bert_jax.tasks.classification import Regression, encode_texts

PROBED = ("classify", "regress", "tag")


class Split(NamedTuple):
    """Records as a probe reads them. A row of features is a record's, or for a tagger a word's."""

    records: Records
    features: Features  # as the task scores them
    examples: Examples  # what the model reads. Of pairs: all first texts, then all second ones.
    gold: np.ndarray  # [rows]
    row_bounds: np.ndarray  # [records + 1]


def check_probed(task: Task | type[Task]) -> None:
    if task.name not in PROBED:
        raise UserError(f"A probe is for the tasks {', '.join(PROBED)}, not {task.name}. Use finetune.")


def encode_split(task: Task, records: Records, training: bool) -> Split:
    labelled = task.encode(records, training=True)
    examples = labelled.examples
    if examples.targets is not None:
        rows = bounds_of(examples.target_counts)[labelled.record_bounds]
        features = labelled if training else task.encode(records)
        return Split(records, features, examples, examples.targets[examples.target_places], rows)
    assert examples.labels is not None
    if records[0].pair is not None:
        sides = [[TextRecord(getattr(record, side)) for record in records] for side in ("text", "pair")]
        encoded = [encode_texts(task.tokenizer, task.max_length, side) for side in sides]
        examples = concatenate([side.examples for side in encoded])
        labelled = replace(labelled, truncated=sum(x.truncated for x in encoded), texts=len(examples))
    gold = np.asarray(labelled.examples.labels)
    return Split(records, labelled, replace(examples, labels=None), gold, labelled.record_bounds)


def metric_names(task: Task, records: Records) -> list[str]:
    return [*task.metric_names(records), "baseline_mse" if isinstance(task, Regression) else "probability"]


@dataclass(frozen=True)
class Probe:
    task: Task
    runner: Runner
    head: Linear

    @classmethod
    def fit(cls, task: Task, model: Transformer, params: Params, train: Split) -> "Probe":
        runner = Runner.lasting(model, params, _word_states if task.classifier == "token" else _mean_states)
        x = _rows(runner, train.examples, len(train.records))
        if isinstance(task, Regression):
            return cls(task, runner, fit_ridge(x, train.gold))
        return cls(task, runner, fit_logistic(x, train.gold, task.num_outputs))

    def score(self, split: Split) -> Scores:
        """The task's own metrics, with the right label's mean `probability` or the error of the mean."""
        task, count = self.task, len(split.records)
        outputs = self.head(_rows(self.runner, split.examples, count))
        if isinstance(task, Regression):
            mean, sd = task.settings["score_mean"], task.settings["score_sd"]
            name, values, outputs = "baseline_mse", (split.gold * sd) ** 2, outputs * np.float64(sd) + mean
        else:
            name, values = "probability", softmax(outputs)[np.arange(len(outputs)), split.gold]
        slots, scored = Slots(outputs, outputs), split.features.examples
        # A tagger may score other words than it learns from.
        if scored.targets is not None and not np.array_equal(
            scored.target_places, split.examples.target_places
        ):
            slots = Slots(None, self.head(_rows(self.runner, scored, count)))
        scores = task.score(split.records, split.features, slots)
        sums, sizes = text_sums(values, split.row_bounds), np.diff(split.row_bounds)

        def of_part(indices: np.ndarray) -> dict[str, float]:
            assert scores.of_part is not None
            return scores.of_part(indices) | {name: float(sums[indices].sum() / sizes[indices].sum())}

        return scores._replace(metrics=scores.metrics | {name: float(values.mean())}, of_part=of_part)


def _rows(runner: Runner, examples: Examples, records: int) -> np.ndarray:
    """[rows, features]. A pair's texts are read apart, as in SentEval (arXiv 1803.05449)."""
    means, words = runner.start(examples)()
    if not np.isfinite(words if means is None else means).all():
        raise UserError("This model's states are not numbers. Its training may have diverged.")
    if means is None or len(means) == records:
        return words if means is None else means
    first, second = np.split(means, 2)
    return np.concatenate([first, second, np.abs(first - second), first * second], axis=1)


def _mean_states(model: Transformer, batch: Batch) -> Slots:
    return Slots(example_means(model.encoder(batch).last, batch), None)


def _word_states(model: Transformer, batch: Batch) -> Slots:
    return Slots(None, model.encoder(batch, None, batch.target_places).last)
