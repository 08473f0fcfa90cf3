"""Randomness that is addressed, not carried: a value depends on its key and indices alone."""

import functools
import zlib

import numpy as np
from numpy.typing import ArrayLike


def _mix(x: np.ndarray) -> np.ndarray:
    """Scrambles uint64 values, one to one (the finaliser of SplitMix64)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def address(key: np.ndarray, *indices: ArrayLike) -> np.ndarray:
    """A uint64 key for each combination of `indices`, which broadcast against each other."""
    for index in indices:
        key = _mix(key + (np.atleast_1d(index).astype(np.uint64) + 1) * 0x9E3779B97F4A7C15)
    return key


@functools.lru_cache(maxsize=256)
def stream(name: str, seed: int = 0) -> np.ndarray:
    """The key, uint64 [1], of one use of randomness."""
    return address(np.array([zlib.crc32(name.encode())], np.uint64), seed)


def uniform(key: np.ndarray, *indices: ArrayLike) -> np.ndarray:
    """Floats in [0, 1)."""
    return (address(key, *indices) >> 11).astype(np.int64) * 2.0**-53


def below(limit: ArrayLike, key: np.ndarray, *indices: ArrayLike) -> np.ndarray:
    """Integers in [0, limit)."""
    return (uniform(key, *indices) * limit).astype(np.int64)


def permute(indices: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
    """Where a random permutation of range(size) sends `indices`, without building it.

    A Feistel network permutes the next power of four; results past `size` go through it again.
    """
    half = max(1, ((size - 1).bit_length() + 1) // 2)
    low_bits = (1 << half) - 1
    values, keys = indices.astype(np.uint64), np.broadcast_to(key, indices.shape)
    pending = np.arange(len(values))
    while len(pending):
        left, right, round_keys = values[pending] >> half, values[pending] & low_bits, keys[pending]
        for turn in range(6):
            left, right = right, left ^ (_mix(round_keys + (right * 8 + turn)) & low_bits)
        values[pending] = left << half | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def shuffled(
    first: int, end: int, size: int, seed: int, name: str = "order"
) -> tuple[np.ndarray, np.ndarray]:
    """Items [first, end) of an endless run of epochs over range(size): their indices and epochs."""
    epochs, places = np.divmod(np.arange(first, end), size)
    return permute(places, size, address(stream(name, seed), epochs)), epochs
