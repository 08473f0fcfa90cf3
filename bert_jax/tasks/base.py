"""What every downstream task provides."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from bert_jax.backend import Params
from bert_jax.data.examples import Examples, Slices, special_count
from bert_jax.data.labelled import Columns
from bert_jax.data.packing import Slots
from bert_jax.models.model import Transformer
from bert_jax.tasks.objective import TaskLoss, example_class_loss
from bert_jax.tokenization import Encoded, Tokenizer

Records = Sequence[Any]
Prediction = dict[str, Any]


@dataclass(frozen=True)
class Features:
    """Records as a model reads them. A record may need several examples: windows, or options."""

    examples: Examples
    record_bounds: np.ndarray  # [records + 1], into the examples
    truncated: int = 0  # records that lost text
    alignment: Any = None  # what the task needs to map outputs back onto the text
    texts: int | None = None  # what `truncated` counts among, if not the records


class Scores(NamedTuple):
    metrics: dict[str, float]
    details: dict[str, list[Any]]
    # The metrics on some of the scored items, by their indices. It lets a table weigh test-set noise.
    of_part: Callable[[np.ndarray], dict[str, float]] | None = None
    items: int = 0
    caveats: tuple[str, ...] = ()  # sentences that qualify the metrics, and are shown wherever they are


def item_scores(measure: Callable[..., dict[str, float]], *columns: Any, details: Any = None) -> Scores:
    """The scores of `measure(*columns)`, where each column has an entry for each scored item."""

    def of_part(indices: np.ndarray) -> dict[str, float]:
        return measure(
            *(x[indices] if isinstance(x, np.ndarray) else [x[i] for i in indices] for x in columns)
        )

    return Scores(measure(*columns), details or {}, of_part, len(columns[0]))


@dataclass(frozen=True)
class Task(abc.ABC):
    """`labels` and `settings` are saved with the model, and rebuild the task when it is loaded."""

    tokenizer: Tokenizer
    labels: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)

    name: ClassVar[str]
    classifier: ClassVar[Literal["example", "token"]] = "example"
    input_shape: ClassVar[Literal["text", "words", "question", "choice"]] = "text"
    default_length: ClassVar[int] = 512
    trains: ClassVar[bool] = True  # or else it only scores a model as it is
    unsaved: ClassVar[tuple[str, ...]] = ()  # settings that the finished model does not need
    loss = staticmethod(example_class_loss)

    @property
    def max_length(self) -> int:
        return int(self.settings["max_length"])

    @property
    def num_outputs(self) -> int:
        return len(self.labels)

    @property
    @abc.abstractmethod
    def headline(self) -> str:
        """The metric by which an epoch is chosen."""

    def headline_on(self, records: Records) -> str:
        """For a task whose metrics depend on the kind of data."""
        return self.headline

    @staticmethod
    @abc.abstractmethod
    def read(source: str, columns: Columns) -> Records: ...

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> "Task":
        """The task with the labels and settings that these training records call for."""
        return cls(tokenizer, (), settings)

    def objective(self, model: Transformer) -> TaskLoss:
        return TaskLoss(model, self.loss)

    def tokenize(self, texts: Sequence[str]) -> Slices:
        """For texts that will be truncated: a very long one gives only its first tokens."""
        return slices(self.tokenizer.encode(texts, needed=self.max_length))

    def budget(self, pairs: bool) -> int:
        """The tokens of text that fit in an example."""
        return self.max_length - special_count(self.tokenizer.template, pairs)

    @abc.abstractmethod
    def encode(self, records: Records, training: bool = False) -> Features: ...

    @abc.abstractmethod
    def predict(
        self, records: Records, features: Features, logits: Slots, top_k: int
    ) -> list[Prediction]: ...

    @abc.abstractmethod
    def score(self, records: Records, features: Features, logits: Slots) -> Scores: ...

    def outputs_to_score(self, run: Callable[[Examples], Slots], examples: Examples) -> Slots:
        """What `score` and `calibrate` get: the logits, or as much of them as they need."""
        return run(examples)

    def metric_names(self, records: Records) -> list[str]:
        """Those that `score` gives on these records, found by scoring made-up outputs."""
        features = self.encode(records)
        sizes = len(features.examples), int(features.examples.target_counts.sum())
        made_up = (np.random.default_rng(0).random((size, self.num_outputs), np.float32) for size in sizes)
        return list(self.score(records, features, Slots(*made_up)).metrics)

    def check_labels(self, records: Records) -> None:  # noqa: B027 (most tasks have nothing to check)
        """Refuses labels that `score` would, before any time is spent."""

    def finish(self, params: Params) -> Params:
        """From the weights in training to those of the finished model."""
        return params

    @property
    def saved_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name not in self.unsaved}

    def calibrate(self, records: Records, features: Features, logits: Slots) -> dict[str, Any]:
        """Settings that are best on these records."""
        return {}


def with_classes(params: Params, order: Sequence[int]) -> Params:
    """The weights with the classifier's outputs in another order."""
    layer = params["classifier"]
    return params | {"classifier": {name: np.asarray(x)[..., list(order)] for name, x in layer.items()}}


def slices(encoded: Encoded) -> Slices:
    return Slices(encoded.ids, encoded.bounds[:-1], np.diff(encoded.bounds))


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True), dtype=np.float64)
    return weights / weights.sum(-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def ranked(names: Sequence[Any], scores: np.ndarray, top_k: int) -> Prediction:
    """The best label with its score and, if more than one is wanted, the best few."""
    order = np.argsort(-scores, kind="stable")[:top_k] if top_k > 1 else [int(scores.argmax())]
    best = [{"label": names[index], "score": float(scores[index])} for index in order]
    return best[0] | {"top_k": best} if top_k > 1 else best[0]
