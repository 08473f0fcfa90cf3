"""What the readers of labelled files return. `where` is "file:line", for messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Columns:
    """The user's choices for reading a file; None means "find it"."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    group: str | None = None
    encoding: str = "utf-8"

    def trained(self, saved: Mapping[str, Any] | None) -> "Columns":
        """These choices, completed in each file by the columns that a model was trained on."""
        return TrainedColumns(**vars(self), saved=saved) if saved else self


@dataclass(frozen=True)
class TrainedColumns(Columns):
    saved: Mapping[str, Any] = field(default_factory=dict)  # the `columns` of the training records


@dataclass(frozen=True, slots=True)
class _Read:
    # The file's column for "text", "pair" and "label". All its records share one mapping.
    columns: Mapping[str, Any] | None = field(default=None, kw_only=True, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class TextRecord(_Read):
    """A text or pair with a class (str), several classes (tuple), a score (float) or no label."""

    text: str
    pair: str | None = None
    label: str | tuple[str, ...] | float | None = None
    group: str | None = None
    where: str = ""

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.label if isinstance(self.label, tuple) else (self.label,)


@dataclass(frozen=True, slots=True)
class Query(TextRecord):
    """A text with the texts that match it, and perhaps some that don't."""

    positives: tuple[str, ...] = ()
    negatives: tuple[str, ...] = ()
    # The rest is for a query of a whole corpus.
    id: str = ""
    grades: Mapping[str, float] = field(default_factory=dict)  # by document id
    corpus: Any = None  # its `Passages`
    candidates: Sequence[Any] = ()  # the `Hit`s of a bi-encoder, best first


@dataclass(frozen=True, slots=True)
class TaggedRecord(_Read):
    """A text with the character span of each word. Entity tags are BIO, whatever the file used."""

    text: str
    spans: tuple[tuple[int, int], ...]
    tags: tuple[str, ...] = ()
    group: str | None = None
    where: str = ""
    raw: bool = False  # the file gave no words, so these are cut at its entities and no model may see them


@dataclass(frozen=True, slots=True)
class QuestionRecord(_Read):
    """`answers` holds (text, first character in `context`); it is empty if there is no answer."""

    question: str
    context: str
    answers: tuple[tuple[str, int], ...] = ()
    group: str | None = None
    where: str = ""


@dataclass(frozen=True, slots=True)
class ChoiceRecord(_Read):
    """The model reads (context, question + option) for each option; `label` indexes the right one."""

    context: str
    question: str
    options: tuple[str, ...]
    label: int | None = None
    group: str | None = None
    where: str = ""
