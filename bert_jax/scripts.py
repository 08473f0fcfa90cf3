"""Which writing systems put no spaces between their words."""

import functools
import unicodedata

_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)


@functools.lru_cache(maxsize=1 << 16)
def is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)
