"""Reads sentences with a tag per word, or texts with entities as character spans."""

import bisect
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from bert_jax.data.labelled.cells import Row, as_text, nested, whole_number
from bert_jax.data.labelled.conll import conll_records, words_record
from bert_jax.data.labelled.names import LABELS, TEXTS, WORDS, Table
from bert_jax.data.labelled.records import Columns, TaggedRecord
from bert_jax.data.labelled.table import file_rows, has_rows, read_rows, some, source_files
from bert_jax.data.labelled.words import split_words
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.data.sources import open_text, plain_suffix
from bert_jax.errors import UserError
from bert_jax.metrics.tagging import entity_spans, is_entity_scheme, standard_tag

logger = logging.getLogger(__name__)

_TAGS = (("nertags", "ner"), ("tags", *LABELS), ("upos",), ("postags", "pos"))
_ENTITIES = (("entities", "spans", "privacymask"), LABELS)
_ENTITY_KEYS = (("start", "start_offset"), ("end", "end_offset"), ("label", "type", "entity", "entity_group"))


def read_tagged(source: str, columns: Columns) -> list[TaggedRecord]:
    """Entity tags come out as BIO; other tags, such as parts of speech, as they are."""
    if source.startswith(HUB_PREFIX):
        records = _table_records(read_rows(source, columns), columns)
    else:
        records = (record for path in source_files(source) for record in _file_records(path, columns))
    return _as_bio(some(records, source))


def as_documents(sentences: Iterable[TaggedRecord]) -> list[TaggedRecord]:
    """Joins neighbouring sentences of one group. A sentence without a group stays alone."""
    documents = []
    for _, group in itertools.groupby(sentences, lambda each: each.group or object()):
        parts = list(group)
        starts = itertools.accumulate((len(part.text) + 1 for part in parts), initial=0)
        shifted = zip(starts, parts, strict=False)
        spans = tuple((at + start, at + end) for at, part in shifted for start, end in part.spans)
        text, tags = " ".join(x.text for x in parts), tuple(tag for x in parts for tag in x.tags)
        documents.append(replace(parts[0], text=text, spans=spans, tags=tags))
    return documents


def _file_records(path: Path, columns: Columns) -> Iterator[TaggedRecord]:
    if plain_suffix(path) == ".tsv":  # a table's cells hold lists; a CoNLL file's hold single words
        with open_text(path, columns.encoding) as file:
            start = file.read(1 << 16)
        is_table = any(mark in start for mark in ('\t"[', "\t['", '\t["', "\t[{", "\t[["))
    else:
        is_table = has_rows(path, columns)
    return _table_records(file_rows(path, columns), columns) if is_table else conll_records(path, columns)


def _table_records(stream: Iterable[Row], columns: Columns) -> Iterator[TaggedRecord]:
    rows = list(stream)
    if not rows:
        return
    table = Table(rows, columns)
    group = table.column("group")
    has_spans = table.matching(_ENTITIES[0]) and table.matching(["text"])
    tiers = [["text"]] if has_spans else [WORDS, ["text"], [*TEXTS, "sourcetext"]]
    text = table.require("text", *tiers)
    if not isinstance(nested(rows[0].value(text)), list):
        label = table.require("label", *_ENTITIES)
        used = table.used(text=text, label=label)
        yield from (replace(_spans_record(row, text, label, row.group(group)), columns=used) for row in rows)
        return
    label = table.require("label", *_TAGS)
    used = table.used(text=text, label=label)
    if table.columns.text is None:  # texts to predict need not come as lists of words
        used.pop("text", None)
    for row in rows:
        words = [as_text(word, row.where) for word in row.items(text)]
        tags = [as_text(tag, row.where).strip() for tag in row.items(label)]
        if len(words) != len(tags) or not all(tags):
            raise UserError(
                f"{row.where} has {len(words)} words and {sum(map(bool, tags))} tags. Give each word one tag."
            )
        yield words_record(words, tags, row.group(group), row.where, used)


def _spans_record(row: Row, text_column: str, label_column: str, group: str | None) -> TaggedRecord:
    text = row.text(text_column)
    items = [] if row.value(label_column) in (None, "") else row.items(label_column)
    entities = sorted({_entity(item, text, row.where) for item in items})
    for (_, end, first), (start, _, second) in itertools.pairwise(entities):
        if start < end:
            raise UserError(f"{row.where}: {first} and {second} overlap at character {start}. Keep one.")
    # An entity may begin or end inside a word, so the words are cut there too.
    cuts = sorted({0, len(text), *(offset for start, end, _ in entities for offset in (start, end))})
    spans = tuple(
        (left + start, left + end)
        for left, right in itertools.pairwise(cuts)
        for start, end in split_words(text[left:right])
    )
    starts = [start for start, _ in spans]
    in_words = [
        (label, bisect.bisect_left(starts, start), bisect.bisect_left(starts, end))
        for start, end, label in entities
    ]
    return TaggedRecord(text, spans, bio_tags(in_words, len(spans)), group, row.where, raw=True)


def _entity(item: Any, text: str, where: str) -> tuple[int, int, str]:
    """(start, end, label), from such a list or an object."""
    parts = item
    if isinstance(item, dict):
        parts = [next((item[key] for key in keys if key in item), None) for keys in _ENTITY_KEYS]
    start, end, label = parts if isinstance(parts, list | tuple) and len(parts) == 3 else (None,) * 3
    start, end, label = whole_number(start), whole_number(end), as_text(label, where).strip()
    if start is None or end is None or not label:
        raise UserError(f'{where}: write {repr(item)[:60]} like {{"start": 0, "end": 4, "label": "PER"}}.')
    stated = item.get("text", item.get("value")) if isinstance(item, dict) else None
    found = text[start:end]
    if end > len(text) or not split_words(found) or (isinstance(stated, str) and stated != found):
        raise UserError(
            f"{where}: characters {start} to {end} ({found[:60]!r}) don't hold the {label} entity. "
            "Offsets count characters from 0, and the end is one past the last."
        )
    return start, end, label


def bio_tags(entities: Iterable[tuple[str, int, int]], length: int) -> tuple[str, ...]:
    tags = ["O"] * length
    for label, first, end in entities:
        suffix = f"-{label}" if label else ""
        tags[first:end] = ["B" + suffix] + ["I" + suffix] * (end - first - 1)
    return tuple(tags)


def _as_bio(records: list[TaggedRecord]) -> list[TaggedRecord]:
    counts = Counter(tag for record in records for tag in record.tags)
    if is_entity_scheme(counts):
        return [
            replace(record, tags=bio_tags(entity_spans(record.tags), len(record.tags))) for record in records
        ]
    if all(tag.isdecimal() for tag in counts):
        logger.warning(
            f"{records[0].where}: the tags are numbers. Entities need tags like B-PER to be scored."
        )
    # One mistyped tag must not turn entities into plain tags, which are scored another way.
    strays = {tag for tag in counts if standard_tag(tag) is None}
    if any(len(tag) > 2 and tag[:2].upper() in ("B-", "I-") for tag in counts):
        record, tag = next((record, tag) for record in records for tag in record.tags if tag in strays)
        raise UserError(
            f"{record.where}: the sentence has {tag!r} among entity tags. Write O, or a tag like B-PER."
        )
    return records
