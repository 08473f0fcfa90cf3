"""Tokenizes a large text quickly, by giving the tokenizer each distinct word only once."""

import collections
import itertools
import re

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from bert_jax.scripts import well_formed
from bert_jax.tokenization.tokenizer import Encoded, Tokenizer, steps_of

_REMEMBERED_WORDS = 1_000_000  # about 150 MB
# BERT's tokenizer cuts at these marks anyway, and without them there are half as many distinct words.
_CUT_BEFORE, _CUT_AROUND = ",.;:?!)”", "(\"'-/“’—"
_TEXT_END, _WORD_END = b"\xfe", b"\xff"  # neither occurs in UTF-8
_INSIDE_WHITESPACE = re.compile(rb"\xff(?<!\xfe\xff)(?:(?<=\s\xff)(?= )|(?= [\s\xff]))")


def splits_as_bert(tokenizer: Tokenizer) -> bool:
    """Whether all whitespace is alike, and no token reaches across it or across punctuation."""
    backend = tokenizer.backend
    cuts = set(f" \t\n{_CUT_BEFORE}{_CUT_AROUND}")
    return (
        {type(step) for step in steps_of(backend.normalizer)} - {normalizers.NFC}
        == {normalizers.BertNormalizer}
        and [type(step) for step in steps_of(backend.pre_tokenizer)[:1]] == [pre_tokenizers.BertPreTokenizer]
        and all(x.special and cuts.isdisjoint(x.content) for x in backend.get_added_tokens_decoder().values())
    )


class WordwiseEncoder:
    """Gives the ids of `Tokenizer.encode`, and serves one thread at a time.

    Unless the tokenizer is byte-level or splits as BERT's, whitespace must be single spaces before words.
    """

    def __init__(self, tokenizer: Tokenizer, parse_special: bool | None = None) -> None:
        self.tokenizer, self._parse_special = tokenizer, parse_special
        self._as_bert, self._byte_level = splits_as_bert(tokenizer), tokenizer.is_byte_level
        self._forget()
        backend = tokenizer.backend
        splits_words = backend.pre_tokenizer and len(backend.pre_tokenizer.pre_tokenize_str("a b")) == 2
        added = backend.get_added_tokens_decoder().values()
        phrases = any(" " in token.content.strip() or token.rstrip for token in added)
        probe = ["One, two", " three."]
        self._exact = bool(splits_words and not phrases) and np.array_equal(
            self._by_word(probe).ids, self._plain(probe).ids
        )

    def __reduce__(self) -> tuple[type, tuple[Tokenizer, bool | None]]:
        return type(self), (self.tokenizer, self._parse_special)

    def encode(self, texts: list[str]) -> Encoded:
        return self._by_word(texts) if self._exact else self._plain(texts)

    def _plain(self, texts: list[str]) -> Encoded:
        return self.tokenizer.encode(texts, parse_special=self._parse_special)

    def _forget(self) -> None:
        """Word number n has the ids from `_bounds[n]` on. Number 0 is the end of a text, and has none."""
        self._numbers = collections.defaultdict(itertools.count(1).__next__, {_TEXT_END: 0})
        self._ids, self._bounds = np.empty(0, np.int32), np.zeros(2, np.int64)

    def _words(self, texts: list[str]) -> list[bytes]:
        between = b" " if self._as_bert else _WORD_END
        text = (between + _TEXT_END + between).join([well_formed(x).encode() for x in [*texts, ""]])
        if not self._as_bert:
            text = text.replace(b" ", _WORD_END + b" ")  # each word keeps its space
            return (_INSIDE_WHITESPACE.sub(b"", text) if self._byte_level else text).split(_WORD_END)
        for mark in _CUT_BEFORE + _CUT_AROUND:
            text = text.replace(mark.encode(), f" {mark}{' ' * (mark in _CUT_AROUND)}".encode())
        return text.split(b" ")

    def _by_word(self, texts: list[str]) -> Encoded:
        if len(self._numbers) > _REMEMBERED_WORDS:
            self._forget()
        words = self._words(texts)
        numbers = np.fromiter(map(self._numbers.__getitem__, words), np.int64, len(words))
        latest = itertools.islice(reversed(self._numbers), len(self._numbers) + 1 - len(self._bounds))
        new = self._plain([word.decode() for word in latest][::-1])
        self._bounds = np.concatenate([self._bounds, len(self._ids) + new.bounds[1:]])
        self._ids = np.concatenate([self._ids, new.ids])

        stored_ends = self._bounds[numbers + 1]
        sizes = stored_ends - self._bounds[numbers]
        ends = sizes.cumsum()
        ids = self._ids[(stored_ends - ends).repeat(sizes) + np.arange(ends[-1])]
        return Encoded(ids, np.concatenate([[0], ends[numbers == 0]]))
