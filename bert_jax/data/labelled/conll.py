"""Reads files with a word per line and an empty line after each sentence: CoNLL and CoNLL-U."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.names import Header, name_key
from bert_jax.data.labelled.records import Columns, TaggedRecord
from bert_jax.data.limits import bounded_lines
from bert_jax.data.sources import open_text
from bert_jax.errors import UserError

_CONLL_U = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_CONLL_2003 = ["word", "pos", "chunk", "ner"]
_WORD_COLUMNS = ("word", "words", "token", "tokens", "form")
_TAG_COLUMNS = ("tag", "tags", "label", "labels", "ner", "nertag", "nertags", "pos", "upos")
_COMMENT = re.compile(r"#\s*(newdoc|newpar|[\w.:-]+ =\s)")

Sentence = list[tuple[int, list[str]]]


def words_record(words: Sequence[str], tags: Sequence[str], group: str | None, where: str) -> TaggedRecord:
    """The record of words that come without a text: they are joined by spaces."""
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    spans = tuple((start, start + len(word)) for start, word in zip(starts, words, strict=False))
    return TaggedRecord(" ".join(words), spans, tuple(tags), group, where)


def conll_records(path: Path, columns: Columns) -> Iterator[TaggedRecord]:
    """Tags are as the file spells them. `--group document` groups the sentences of each document."""
    if columns.group not in (None, "document"):
        raise UserError(f"{path} has a word per line, so its only grouping is --group document.")
    names: list[str] = []
    for document, sentence in _sentences(path, columns.encoding):
        if not names:
            names, word, tag, has_header = _layout(sentence, columns, path)
            sentence = sentence[has_header:]
        for number, cells in sentence:
            if len(cells) != len(names) or not cells[tag]:
                raise UserError(
                    f"{path}:{number} should have {len(names)} columns, with a word and its tag. "
                    "Correct the line; an empty line ends a sentence."
                )
        if names is _CONLL_U:  # "1-2" spans words that follow it, and "8.1" is a word that is not in the text
            sentence = [(number, cells) for number, cells in sentence if cells[0].isdecimal()]
        if sentence:
            words, tags = ([cells[position] for _, cells in sentence] for position in (word, tag))
            group = f"{path} document {document}" if columns.group else None
            yield words_record(words, tags, group, f"{path}:{sentence[0][0]}")


def _sentences(path: Path, encoding: str) -> Iterator[tuple[int, Sentence]]:
    """Each sentence's document number, and its lines as (line number, cells)."""
    document = 0
    sentence: Sentence = []
    with open_text(path, encoding) as file:
        for number, raw in enumerate(itertools.chain(bounded_lines(file, path), [""]), 1):
            line = raw.strip(" \t\n")
            if not line or line.startswith("-DOCSTART-"):
                if sentence:
                    yield document, sentence
                sentence = []
                document += bool(line)
            elif not sentence and _COMMENT.match(raw):
                document += "newdoc" in line[:10]
            else:
                cells = (
                    [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.split(" +", line)
                )
                # A free-form comment looks like the word "#", until a CoNLL-U line follows it.
                if _is_conll_u(cells) and all(old[0].startswith("#") for _, old in sentence):
                    sentence = []
                sentence.append((number, cells))


def _is_conll_u(cells: list[str]) -> bool:
    return len(cells) == len(_CONLL_U) and bool(re.fullmatch(r"\d+([.-]\d+)?", cells[0]))


def _layout(sentence: Sentence, columns: Columns, path: Path) -> tuple[list[str], int, int, bool]:
    """The columns' names, the positions of the word and the tag, and whether the first line is a header."""
    number, first = sentence[0]
    if len(first) < 2:
        raise UserError(f"{path}:{number} has one column. Write a word and its tag on each line.")
    keys = [name_key(cell) for cell in first]
    has_header = bool(set(keys) & set(_WORD_COLUMNS) and set(keys) & set(_TAG_COLUMNS)) and len(
        {*first}
    ) == len(first)
    numbered = len(first) > 2 and all(cells[0] == str(i) for i, (_, cells) in enumerate(sentence, 1))
    word, tag = int(numbered and len(sentence) > 1), len(first) - 1
    if has_header:
        names = first
        word = next(position for position, key in enumerate(keys) if key in _WORD_COLUMNS)
        tag = max(position for position, key in enumerate(keys) if key in _TAG_COLUMNS)
    elif _is_conll_u(first):
        names, word, tag = _CONLL_U, _CONLL_U.index("form"), _CONLL_U.index("upos")
    elif len(first) == len(_CONLL_2003) and not word:
        names = _CONLL_2003
    else:
        names = [str(position) for position in range(len(first))]
    header = Header([Row(dict(zip(names, first, strict=True)), f"{path}:{number}")])
    word = names.index(header.chosen(columns.text, "--text") or names[word])
    tag = names.index(header.chosen(columns.label, "--label") or names[tag])
    return names, word, tag, has_header
