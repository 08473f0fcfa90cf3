"""Splits raw text into the words that a tagger labels."""

import functools
import itertools
import re
import unicodedata

from bert_jax.scripts import is_unspaced

_WORD = re.compile("w[wmf]*|[sm][mf]*")
_CHINESE_OR_JAPANESE = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "IDEOGRAPHIC")


def split_words(text: str) -> tuple[tuple[int, int], ...]:
    """The (start, end) of each word, punctuation mark, symbol and Chinese or Japanese character."""
    return tuple(word.span() for word in _WORD.finditer("".join(map(_role, text))))


@functools.lru_cache(maxsize=1 << 16)
def _role(character: str) -> str:
    """w: part of a word; s: stands alone; m: a combining mark; f: an invisible joiner; or a space."""
    category = unicodedata.category(character)
    if category[0] == "Z" or category == "Cc" or character in "\u200b\ufeff":
        return " "
    if category == "Cf":
        return "f"
    if category[0] == "M" or "\U0001f3fb" <= character <= "\U0001f3ff":  # skin tones belong to their emoji
        return "m"
    if category[0] in "LN" and not unicodedata.name(character, "").startswith(_CHINESE_OR_JAPANESE):
        return "w"
    return "s"


def cut_word(text: str, start: int, end: int, everywhere: bool = False) -> list[tuple[int, int]]:
    """The word's spans once it is cut around each character of an unspaced script, or around any."""
    if not everywhere and text[start:end].isascii():
        return [(start, end)]
    bases = [start, *(at for at in range(start + 1, end) if _role(text[at]) in "ws")]
    cuts = [
        at
        for before, at in itertools.pairwise(bases)
        if everywhere or is_unspaced(text[before]) or is_unspaced(text[at])
    ]
    return list(itertools.pairwise([start, *cuts, end]))
