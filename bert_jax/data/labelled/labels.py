"""Finds the classes among a file's labels, and maps labels onto a model's classes."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from bert_jax.data.examples import bounds_of, ranges
from bert_jax.data.labelled.cells import is_number, whole_number
from bert_jax.data.labelled.records import TextRecord
from bert_jax.errors import UserError, unknown

logger = logging.getLogger(__name__)

_SEPARATORS = ",;|"
_MISSING = re.compile(r"nan|-?inf|n/?a|null|#.+", re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,17})(\.\d{0,18})?([eE][+-]?\d{1,2})?")


@dataclass(frozen=True)
class LabelSets:
    """Several classes for each row. Indexing gives those rows' flags, int32 [rows, classes]."""

    ids: np.ndarray  # [labels], row after row
    bounds: np.ndarray  # [rows + 1]
    classes: int

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.flags(rows, np.int32)

    def flags(self, rows: np.ndarray, dtype: type = bool) -> np.ndarray:
        counts = self.bounds[rows + 1] - self.bounds[rows]
        flags: np.ndarray = np.zeros((len(rows), self.classes), dtype)
        flags[np.arange(len(rows)).repeat(counts), self.ids[ranges(self.bounds[rows], counts)]] = 1
        return flags


def loosely(text: str) -> str:
    """The text up to case and spaces."""
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def class_names(records: Sequence[TextRecord]) -> tuple[list[str], bool]:
    """The classes to train on, in order, and whether a row can have several."""
    places: dict[str, str] = {}
    for record in records:
        for label in record.labels:
            places.setdefault(str(label), record.where)
    separator = _list_separator(places)
    if not separator:
        _check_words_among_numbers(places)
    names = {part for label in places for part in (_parts(label, separator) if separator else [label])}
    spellings = defaultdict(list)
    for name in sorted(names, key=lambda name: (len(name), name)):
        spellings[_spelling(name)].append(name)
    if respelled := [alike for alike in spellings.values() if len(alike) > 1]:
        logger.warning(f"Labels such as {respelled[0][0]!r} and {respelled[0][1]!r} are read as one class.")
    values = Counter(float(name) for name in spellings if re.fullmatch(r"\d+\.\d+", name))
    if twins := [value for value, count in values.items() if count > 1]:
        logger.warning(f"The label {twins[0]} is spelled in several ways, each read as a class of its own.")
    # Shorter first among numbers, so that "10" follows "9".
    classes = sorted(
        (alike[0] for alike in spellings.values()),
        key=lambda name: (len(name) * name.isdigit(), name.casefold(), name),
    )
    return classes, bool(separator) or any(isinstance(record.label, tuple) for record in records)


def _check_words_among_numbers(places: dict[str, str]) -> None:
    words = [label for label in places if not is_number(label)]
    if 2 * len(words) >= len(places):
        return
    if missing := next(filter(_MISSING.fullmatch, words), None):
        raise UserError(
            f"{places[missing]}: {missing!r} among numbers looks like a missing label. "
            "Fill it in, remove the row, or give its class another name."
        )
    if words:
        logger.warning(f"{places[words[0]]}: {words[0]!r} is read as a class, though most are numbers.")


def _list_separator(places: dict[str, str]) -> str | None:
    """The mark that joins labels which also stand alone, as in "praise,anger". `places` are by label."""
    for mark in _SEPARATORS:
        joined = [label for label in places if _joins(_parts(label, mark), places)]
        if joined and all(is_number(label) for label in places if mark in label):
            raise UserError(
                f"{places[joined[0]]}: {joined[0]!r} could be a number or a list of labels. "
                f"Write numbers with a decimal point, and lists like [{joined[0]}]."
            )
        if joined:
            logger.warning(f"{places[joined[0]]}: labels such as {joined[0]!r} are read as several labels.")
            return mark
    uses = Counter(part for label in places for part in set(re.split(f" *[{_SEPARATORS}] *", label)))
    for label, where in places.items():
        shared = any(mark in label and all(uses[x] > 1 for x in _parts(label, mark)) for mark in _SEPARATORS)
        if shared or _joins(re.split(r"[\s/+&]+", label), places):
            logger.warning(f'{where}: {label!r} is read as one class. If it is several, write ["a", "b"].')
            break
    return None


def _joins(parts: list[str], labels: dict[str, str]) -> bool:
    return len(parts) > 1 and all(part in labels for part in parts)


def _parts(label: str, separator: str) -> list[str]:
    return [part.strip() for part in label.split(separator) if part.strip()]


def _spelling(label: str) -> str:
    """Alike for "1" and "1.0", in full width, and with a full stop. "007" and "1.10" may be codes."""
    label = unicodedata.normalize("NFKC", label)
    if _WHOLE.fullmatch(label) and Decimal(label) == int(Decimal(label)):
        return str(int(Decimal(label)))
    return re.sub(r"(?<=\w)\.$", "", label)


def label_ids(records: Sequence[TextRecord], names: Sequence[str]) -> np.ndarray:
    """Class ids [n], for rows that have one label each."""
    for record in records:
        if isinstance(record.label, tuple):
            raise UserError(f"{record.where} has a list of labels, but here each text takes one.")
    return label_sets(records, names, separators="").ids


def label_sets(
    records: Sequence[TextRecord], names: Sequence[str], separators: str = _SEPARATORS
) -> LabelSets:
    """Each row's classes. A label that names none may name several, joined by one of the `separators`.

    A label matches a name exactly, else up to its spelling, else up to case and spaces. Numbers are
    indices, unless a name is a number or other rows use names.
    """
    keys = (str, _spelling, lambda name: loosely(_spelling(name)))
    tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in keys]
    for key, table in zip(keys, tables, strict=True):
        for index, name in enumerate(names):
            table[key(name)].append(index)
    given = {label for record in records for label in record.labels if isinstance(label, str)}
    by_index = not any(map(is_number, names)) and not any(keys[-1](label) in tables[-1] for label in given)

    def match(label: str) -> int | None:
        for key, table in zip(keys, tables, strict=True):
            if len(found := table.get(key(label), [])) == 1:
                return found[0]
        number = whole_number(_spelling(label))
        return number if by_index and number is not None and number < len(names) else None

    known: dict[str, list[int]] = {}

    def find(label: object, where: str) -> list[int]:
        if not isinstance(label, str):
            raise UserError(f"{where} has no class label. Use a file that has labels.")
        if label not in known:
            for parts in ([label], *(_parts(label, mark) for mark in separators if mark in label)):
                ids = [index for index in map(match, parts) if index is not None]
                if len(ids) == len(parts):
                    return known.setdefault(label, ids)
            stranger = next(part for part in parts if match(part) is None)
            raise UserError(f"{where}: {unknown('label', stranger[:200], names)}")
        return known[label]

    rows = [[i for label in x.labels for i in find(label, x.where)] for x in records]
    counts = np.array([len(row) for row in rows], np.int64)
    return LabelSets(np.array([i for row in rows for i in row], np.int32), bounds_of(counts), len(names))
