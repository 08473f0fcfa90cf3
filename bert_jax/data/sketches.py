"""Sketches of documents, which agree about as often as the documents share their runs of letters.

One-permutation MinHash: Broder (1997), "On the resemblance and containment of documents"; Li et al. (2012),
"One permutation hashing".
"""

import functools
import unicodedata

import numpy as np

BINS = 64
_RUN = 24  # letters and digits: about five English words
_END = 1  # the code of what parts two texts
_EMPTY = np.iinfo(np.uint32).max
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def sketch(texts: list[bytes]) -> np.ndarray:
    """uint32 [texts, BINS]: the least hash in each bin. A text's is the minimum of its parts'."""
    joined = ("\uffff" * _RUN).encode().join([b"", *(x.replace(b"\xef\xbf\xbf", b"") for x in texts), b""])
    codes = _codes().take(np.frombuffer(joined.decode().encode("utf-16-le"), "<u2"))
    codes = np.frombuffer(codes.tobytes().translate(None, b"\0"), np.uint8)
    words = np.ndarray(len(codes) - 7, "<u8", codes, strides=(1,)).copy()  # the 8 codes from each position on
    count = len(codes) - 2 * _RUN
    hashes = np.zeros(count, np.uint64)
    for number, multiplier in enumerate(_MULTIPLIERS):
        hashes ^= words[_RUN + 8 * number :][:count]
        hashes *= multiplier
        hashes ^= hashes >> 32
    # Whole runs count, and the one with which a shorter text begins.
    inside = codes != _END
    counted = inside[_RUN:][:count] & (inside[2 * _RUN - 1 :][:count] | ~inside[_RUN - 1 :][:count])
    lengths = np.diff(np.flatnonzero(~inside)[::_RUN])
    places = np.repeat(np.arange(len(texts)) * BINS, lengths)[:count] + (hashes >> 58).astype(np.intp)
    least = np.full(len(texts) * BINS, _EMPTY, np.uint32)
    np.minimum.at(least, places, np.where(counted, hashes.astype(np.uint32), _EMPTY))
    return least.reshape(-1, BINS)


def stored(sketches: np.ndarray) -> np.ndarray:
    """uint16 [texts, BINS], with 0 for an empty bin: enough to compare them."""
    return (sketches + 1).astype(np.uint16)


@functools.cache
def _codes() -> np.ndarray:
    """uint8 [65536]: a byte for each letter or digit, whatever its case and accents, and 0 for the rest."""
    bases = (unicodedata.normalize("NFKD", chr(code).casefold())[0].lower() for code in range(0xFFFF))
    return np.array([*(2 + ord(base) % 251 if base.isalnum() else 0 for base in bases), _END], np.uint8)


class SketchIndex:
    """Finds the stored sketches that others are close to, by the pairs of bins that they share."""

    def __init__(self, sketches: np.ndarray) -> None:
        self._sketches = sketches
        self._keys, first = np.unique(_keys(sketches), return_index=True)
        self._owners = first // (BINS // 2)
        self._maybe = np.zeros(1 << 24, bool)  # spares most searches
        self._maybe[self._keys[self._keys > 0] >> 8] = True

    def matches(self, sketches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row of `sketches` and a stored one that agree in half of their filled bins."""
        keys = _keys(sketches)
        asked = np.flatnonzero(self._maybe[keys >> 8])
        places = self._keys.searchsorted(keys[asked]).clip(max=len(self._keys) - 1)
        hit = (self._keys[places] == keys[asked]) & (keys[asked] > 0)
        pairs = np.unique(asked[hit] // (BINS // 2) * len(self._sketches) + self._owners[places[hit]])
        rows, owners = np.divmod(pairs, len(self._sketches))
        ours, theirs = sketches[rows], self._sketches[owners]
        filled = (ours | theirs) > 0
        close = 2 * (filled & (ours == theirs)).sum(1) >= filled.sum(1)
        return rows[close], owners[close]


def _keys(sketches: np.ndarray) -> np.ndarray:
    """uint32 [texts × BINS / 2]: a key for each pair of bins, and 0 if both are empty."""
    odd = np.arange(1, BINS, 2, dtype=np.uint32) * np.uint32(0x9E3779B1)
    return (np.ascontiguousarray(sketches).view(np.uint32) * odd).ravel()
