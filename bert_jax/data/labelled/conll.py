"""Reads files with a word per line and an empty line after each sentence: CoNLL and CoNLL-U."""

import itertools
import logging
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.names import Table, chosen_names, name_key
from bert_jax.data.labelled.records import Columns, TaggedRecord
from bert_jax.data.sources import read_lines
from bert_jax.errors import UserError
from bert_jax.metrics.tagging import standard_tag
from bert_jax.storage import digest

logger = logging.getLogger(__name__)

_SAMPLE_SENTENCES = 1000

_CONLL_U = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_CONLL_2003 = ["word", "pos", "chunk", "ner"]
_WORD_COLUMNS = ("word", "words", "token", "tokens", "form")
_TAG_COLUMNS = ("tag", "tags", "label", "labels", "ner", "nertag", "nertags", "pos", "upos")
_COMMENT = re.compile(r"#\s*(newdoc|newpar|[\w.:-]+ =\s)")

Sentence = list[tuple[int, list[str]]]


class _Layout(NamedTuple):
    names: list[str]
    word: int
    tag: int
    header_line: int
    used: dict[str, Any]

    def precedes_words(self, number: int, cells: list[str]) -> bool:
        """The header or a comment. "#" can also be a word or a tag, on a line as wide as the others."""
        is_word = len(cells) == len(self.names) and 0 in (self.word, self.tag)
        return number <= self.header_line or (cells[0].startswith("#") and not is_word)


def words_record(
    words: Sequence[str],
    tags: Sequence[str],
    group: str | None,
    where: str,
    used: dict[str, Any] | None = None,
) -> TaggedRecord:
    """The record of words that come without a text: they are joined by spaces."""
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    spans = tuple((start, start + len(word)) for start, word in zip(starts, words, strict=False))
    return TaggedRecord(" ".join(words), spans, tuple(tags), group, where, columns=used)


def conll_records(path: Path, columns: Columns) -> Iterator[TaggedRecord]:
    """Tags are as the file spells them. `--group document` groups the sentences of each document."""
    if columns.group not in (None, "document"):
        raise UserError(f"{path} has a word per line, so its only grouping is --group document.")
    for _, part in itertools.groupby(_records(path, columns), operator.itemgetter(0)):
        records = [record for _, record in part]
        # Named by its words, so that it keeps its side of a split in another file.
        group = f"document {digest([record.text for record in records])}" if columns.group else None
        yield from (replace(record, group=group) if group else record for record in records)


def _records(path: Path, columns: Columns) -> Iterator[tuple[int, TaggedRecord]]:
    """Each with its document's number."""
    sentences = _sentences(path, columns.encoding)
    head = list(itertools.islice(sentences, _SAMPLE_SENTENCES))
    sample = [line for _, sentence in head for line in sentence]
    sample = [line for line in sample if not line[1][0].startswith("#")] or sample
    if not sample:
        return
    layout = _layout(sample, columns, path)
    for document, lines in itertools.chain(head, sentences):
        sentence = list(itertools.dropwhile(lambda line: layout.precedes_words(*line), lines))
        for number, cells in sentence:
            if len(cells) != len(layout.names) or not cells[layout.tag]:
                raise UserError(
                    f"{path}:{number} should have {len(layout.names)} columns, with a word and its tag, as "
                    f"line {sample[0][0]} has. Correct the line; an empty line ends a sentence."
                )
        if layout.names is _CONLL_U:  # "1-2" spans words that follow it, and "8.1" is not in the text
            sentence = [(number, cells) for number, cells in sentence if cells[0].isdecimal()]
        if sentence:
            words, tags = ([cells[place] for _, cells in sentence] for place in (layout.word, layout.tag))
            yield document, words_record(words, tags, None, f"{path}:{sentence[0][0]}", layout.used)


def _sentences(path: Path, encoding: str) -> Iterator[tuple[int, Sentence]]:
    """Each sentence's document number, and its lines as (line number, cells)."""
    document = 0
    sentence: Sentence = []
    for number, raw in enumerate(itertools.chain(read_lines(path, encoding), [""]), 1):
        line = raw.strip(" \t\n")
        if not line or line.startswith("-DOCSTART-"):
            if sentence:
                yield document, sentence
            sentence = []
            document += bool(line)
        elif not sentence and _COMMENT.match(raw):
            document += "newdoc" in line[:10]
        else:
            cells = [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.split(" +", line)
            sentence.append((number, cells))


def _is_conll_u(cells: list[str]) -> bool:
    return len(cells) == len(_CONLL_U) and bool(re.fullmatch(r"\d+([.-]\d+)?", cells[0]))


def _layout(sample: Sentence, columns: Columns, path: Path) -> _Layout:
    """By the user's choice, else by the header or CoNLL-U's standard, else by what the columns hold."""
    number, first = sample[0]
    if len(first) < 2:
        raise UserError(f"{path}:{number} has one column. Write a word and its tag on each line.")
    keys = [name_key(cell) for cell in first]
    named_words = [place for place, key in enumerate(keys) if key in _WORD_COLUMNS]
    named_tags = [place for place, key in enumerate(keys) if key in _TAG_COLUMNS]
    shows_names = (named_words and named_tags) or len(set(keys) & chosen_names(columns)) > 1
    has_header = bool(shows_names) and len(set(first)) == len(first)
    rows = [cells for _, cells in sample[has_header:] if len(cells) == len(first)] or [first]
    cells = [list(column) for column in zip(*rows, strict=True)]
    names, word, tag = [str(place) for place in range(len(first))], None, None
    if has_header:
        names, word, tag = first, min(named_words, default=None), max(named_tags, default=None)
    elif _is_conll_u(first):
        names, word, tag = _CONLL_U, _CONLL_U.index("form"), _CONLL_U.index("upos")
    elif len(first) == len(_CONLL_2003) and _word_column(cells, None) == 0:
        names = _CONLL_2003
    table = Table([Row(dict(zip(names, rows[0], strict=True)), f"{path}:{number}")], columns, quiet=True)
    if name := table.column("text"):
        word = names.index(name)
    if name := table.column("label"):
        tag = names.index(name)
    if word is None:
        word = _word_column(cells, tag)
    if tag is None:
        tag = _tag_column(cells, word, table)
    if word == tag:
        raise table.error("one column can't be both word and tag. Correct --text or --label")
    # Texts to predict come in other files than these, so only the user's own choices are remembered.
    used = table.used(text=names[word], label=names[tag])
    used = {role: name for role, name in used.items() if getattr(table.columns, role, True)}
    return _Layout(names, word, tag, number * has_header, used)


def _entity_kinds(column: list[str]) -> set[str]:
    """Those in a column of entity tags, which may have a few typos. Any other column has none."""
    tags = [tag for tag in map(standard_tag, column) if tag != "O"]
    found = [tag[2:] for tag in tags if tag]
    return set(found) if 2 * len(found) > len(tags) else set()


def _variety(column: list[str]) -> int:
    """How many values it has, apart from their digits: one, if it counts words or sentences."""
    return len({re.sub(r"\d", "", cell) for cell in set(column)})


def _word_column(columns: list[list[str]], tag: int | None) -> int:
    """The first that is varied like words, and not like ids or tags."""
    places = [place for place in range(len(columns)) if place != tag]
    varieties = [0 if _entity_kinds(columns[place]) else _variety(columns[place]) for place in places]
    most = max(varieties)
    return next(place for place, x in zip(places, varieties, strict=True) if 2 * x > most or x == most)


def _tag_column(columns: list[list[str]], word: int, table: Table) -> int:
    """The last column of entities, or the outermost if it has nested levels. Without entities, the last."""
    kinds = {place: _entity_kinds(column) for place, column in enumerate(columns) if place != word}
    if last := next(filter(None, reversed(kinds.values())), None):
        tag, *inner = (place for place in kinds if kinds[place] & last)
        if inner:
            logger.warning(
                f"{table.example.where}: columns {tag} and {inner[0]} both hold entities. "
                f"Reading {tag}; choose with --label."
            )
        return tag
    tag = max(kinds)
    if table.columns.text is None and (tag < word or _variety(columns[tag]) > _variety(columns[word])):
        raise table.error("can't tell the words from their tags. Name them with --text and --label")
    return tag
