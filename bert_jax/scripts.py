"""Facts about Unicode text: which scripts put no spaces between words, and which characters are none."""

import functools
import re
import unicodedata

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)


@functools.lru_cache(maxsize=1 << 16)
def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)


def well_formed(text: str) -> str:
    """JSON can hold half an emoji, which no tokenizer accepts. One for one, so that offsets hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
