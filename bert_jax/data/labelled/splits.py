"""Holds out part of the training data without leaks, and finds leaks between the user's own files."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from bert_jax.data.disjoint_sets import DisjointSets
from bert_jax.data.labelled.labels import loosely
from bert_jax.data.labelled.records import ChoiceRecord, QuestionRecord, TaggedRecord, TextRecord
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError

Record = TextRecord | TaggedRecord | QuestionRecord | ChoiceRecord
R = TypeVar("R", bound=Record)

_SPELLINGS_SHOWN = 5
_PLACE = re.compile(r":(row )?\d+( \(.*\))?$")  # what follows the file in a record's `where`


def split_records(
    records: Sequence[R], fraction: float, seed: int = 0, most: int | None = None, seen: Seen | None = None
) -> tuple[list[R], list[R]]:
    """(train, heldout), each in the records' order, with about `fraction` held out, up to about `most`.

    A hash of a record's own text, or of its group, decides its side, so the side outlasts changes to the
    file. Duplicates and groups stay together. Every class stays in train, as does what a model has `seen`.
    """
    if not 0 <= fraction < 1:
        raise UserError(f"The held-out share must be at least 0 and below 1, not {fraction}.")
    if fraction == 0:
        return list(records), []
    contents = [_content(record) for record in records]
    keys = (
        x if record.group is None else loosely(record.group)
        for record, x in zip(records, contents, strict=True)
    )
    draws = (_hashes(keys, seed) / 2.0**64).tolist()
    trained = np.isin(_hashes(contents), seen.trained) if seen else np.zeros(len(records), bool)
    # The highest draw counts, so a new row that joins two clusters brings neither out of training.
    clusters = sorted((max(draws[index] for index in x), x) for x in _clusters(records, contents))
    in_train = Counter(name for record in records for name in _classes(record))
    room = (1 + fraction) / 2 * len(records)  # a few large groups must not take all
    held: set[int] = set()
    for draw, members in clusters:
        if held and (draw >= fraction or len(held) >= (most or room)):
            break
        classes = Counter(name for index in members for name in _classes(records[index]))
        spares_classes = all(in_train[name] > count for name, count in classes.items())
        if spares_classes and len(held) + len(members) <= room and not trained[members].any():
            held.update(members)
            in_train.subtract(classes)
    if not held:
        known = f" The model was already trained on {trained.sum()} of them." if trained.any() else ""
        raise UserError(
            f"Can't hold out any of the {len(records)} examples and still train on every class, with "
            f"duplicates and groups kept together.{known} Add examples, or pass --dev."
        )
    train = [record for index, record in enumerate(records) if index not in held]
    return train, [record for index, record in enumerate(records) if index in held]


def content_hashes(records: Iterable[Record]) -> np.ndarray:
    """uint64 [records], equal for records that must not be on both sides."""
    return _hashes(map(_content, records))


def apart_from(records: Sequence[R], others: Sequence[Record]) -> list[R]:
    """The records that share their text with none of the others."""
    taken = set(map(_content, others))
    return [record for record in records if _content(record) not in taken]


def refuse_shared_file(train: Sequence[Record], scored: Sequence[Record], name: str) -> None:
    """Refuses a file that is in both, under any name, or that is a copy of all of either.

    Other equal files are only overlap: data sets of one text to a file have a few.
    """
    ours, theirs = _rows_by_file(train), _rows_by_file(scored)
    by_rows = defaultdict(list)
    for file, rows in ours.items():
        by_rows[rows].append(file)
    for file, rows in theirs.items():
        for twin in by_rows.get(rows, ()):
            if 1 in (len(ours), len(theirs)) or Path(file).resolve() == Path(twin).resolve():
                copy = "" if file == twin else f", as {twin}"
                raise UserError(
                    f"{file} is {name} data, and is also in the training data{copy}. A score on it would "
                    "mean nothing. Leave it out of one of them."
                )


def seen_before(records: Sequence[Record], seen: Seen, name: str) -> list[str]:
    """Sentences about the records that shaped a model, which is now scored on them."""
    if not seen.trained.size:
        return []
    hashes, sentences = content_hashes(records), []
    for known, role in ((seen.trained, "was trained on"), (seen.chosen, "had its epoch chosen on")):
        if len(found := np.flatnonzero(np.isin(hashes, known))):
            first = records[found[0]]
            sentences.append(
                f"{len(found)} of {len(records)} {name} examples share their {_part(first)} with data that "
                f"the model {role} earlier, which can raise the score (first: {first.where})."
            )
    return sentences


def audit(train: Sequence[Record], others: Mapping[str, Sequence[Record]]) -> list[str]:
    """Sentences about overlap with the training data, and about labels that differ only in case or spaces."""
    notes = []
    seen = {_content(record): record for record in reversed(train)} if others else {}
    groups = {record.group for record in train} - {None}
    for name, records in others.items():
        repeated = [(record, twin) for record in records if (twin := seen.get(_content(record)))]
        if repeated:
            record, twin = repeated[0]
            notes.append(
                f"{len(repeated)} of {len(records)} {name} examples share their {_part(record)} with the "
                f"training data, which can raise the {name} score (first: {record.where} and {twin.where})."
            )
        grouped = [record for record in records if record.group in groups]
        if grouped:
            notes.append(
                f"{len(grouped)} of {len(records)} {name} examples are in a group that is also in the "
                f"training data (first: {grouped[0].group!r} at {grouped[0].where})."
            )
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for records in (train, *others.values()):
        for record in records:
            for label in _classes(record):
                spellings[loosely(label)].setdefault(label, record.where)
    for places in [places for places in spellings.values() if len(places) > 1][:_SPELLINGS_SHOWN]:
        listed = " and ".join(f"{label!r} ({where})" for label, where in places.items())
        notes.append(
            f"The labels {listed} differ only in case or spaces. If they are one class, spell it one way."
        )
    return notes


def _classes(record: Record) -> Sequence[str]:
    if isinstance(record, TaggedRecord):
        return list(dict.fromkeys(record.tags))
    return [label for label in getattr(record, "labels", ()) if isinstance(label, str)]


def _content(record: Record) -> str:
    """Equal for records that must not be on both sides. Saved models hold hashes of it."""
    if isinstance(record, QuestionRecord):
        return loosely(record.context)
    if isinstance(record, ChoiceRecord):
        asked = [loosely(record.question), *sorted(map(loosely, record.options))]
        return loosely(record.context) or " ".join(asked)
    if isinstance(record, TextRecord) and record.pair is not None:
        return " ".join(sorted((loosely(record.text), loosely(record.pair))))
    return loosely(record.text)


def _part(record: Record) -> str:
    return "context" if isinstance(record, QuestionRecord | ChoiceRecord) else "text"


def _hashes(texts: Iterable[str], seed: int = 0) -> np.ndarray:
    salted = (f"{seed} {text}".encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(hashlib.blake2b(x, digest_size=8).digest() for x in salted), "<u8")


def _rows_by_file(records: Sequence[Record]) -> dict[str, Hashable]:
    """For each file, what its rows ask, in any order."""
    files = defaultdict(list)
    for record in records:
        file = _PLACE.sub("", record.where)
        files[file].append((_content(record), getattr(record, "question", "")))
    return {file: tuple(sorted(rows)) for file, rows in files.items()}


def _clusters(records: Sequence[Record], contents: Sequence[str]) -> list[list[int]]:
    """The indices of records that equal content or groups join, directly or through others."""
    joined, firsts = DisjointSets(len(records)), dict[object, int]()
    for index, (record, content) in enumerate(zip(records, contents, strict=True)):
        joined.join(index, firsts.setdefault(content, index))
        if record.group is not None:
            joined.join(index, firsts.setdefault(("group", record.group), index))
    clusters = defaultdict(list)
    for index in range(len(records)):
        clusters[joined.root(index)].append(index)
    return list(clusters.values())
