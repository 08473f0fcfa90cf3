"""Splits a paragraph into sentences, changing nothing but its whitespace."""

import itertools
import re

import numpy as np
import sentencex

from bert_jax.scripts import well_formed

_LONG = 500  # characters; sentencex keeps a quotation whole, however many sentences it has
_PLAIN_BREAK = re.compile(r"(?<=[a-z]{4}[.!?]) (?=[\"“‘]?[A-Z])")
_UNSPACED_ENDS = tuple("。！？」』")
_WINDOW = 10_000  # characters given to sentencex at a time


class Sentence(str):
    """Text that its file already marks as one sentence."""


class Verbatim(str):
    """Text whose whitespace is all its own, at its ends too: a record, or a line of code."""


def as_written(sentences: list[str], text: str) -> list[str]:
    """`text` cut where its `sentences` end. Whitespace goes with the sentence after it, if there is one."""
    visible = np.flatnonzero(~np.strings.isspace(np.frombuffer(text.encode("utf-32-le"), "<U1")))
    counts = np.cumsum([len(sentence) - sentence.count(" ") for sentence in sentences[:-1]], dtype=int)
    cuts = [0, *(visible[counts - 1] + 1).tolist(), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(cuts)]


def split_sentences(paragraph: str) -> list[str]:
    """The sentences, with single spaces between their words and none around them."""
    marked = isinstance(paragraph, Sentence) and len(paragraph) < 2 * _LONG
    text = paragraph.strip()
    if "  " in text or not text.isprintable():
        text = " ".join(well_formed(text).split())
    if marked or not text:
        return [text] if text else []
    sentences: list[str] = []
    start = 0
    while start < len(text):
        window = text[start : start + _WINDOW]
        ends = _sentence_ends(window)
        if start + _WINDOW >= len(text):
            ends.append(len(window))
        elif not ends:
            ends.append(window.rfind(" ") + 1 or len(window))
        for begin, end in zip([0, *ends], ends, strict=False):
            if sentence := window[begin:end].strip():
                sentences.extend(_PLAIN_BREAK.split(sentence) if len(sentence) > _LONG else [sentence])
        start += ends[-1]
    return sentences


def _sentence_ends(text: str) -> list[int]:
    """Where each sentence but the last ends. Only offsets are taken, so no text can be lost."""
    ends, end = [], 0
    for segment in sentencex.segment("en", text)[:-1]:
        start = text.find(segment, end)
        if start < 0:
            break
        end = start + len(segment)
        # A break inside a word, as in "ASP.NET", would add a space to the text.
        if segment and (" " in text[end - 1 : end + 1] or segment.endswith(_UNSPACED_ENDS)):
            ends.append(end)
    return ends
