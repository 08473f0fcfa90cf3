"""The index of a text's examples, built once into the cache and memory-mapped from there."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bert_jax.cache import cached_folder
from bert_jax.code.stages import loaded_code
from bert_jax.data.formats import INDEX_COLUMNS, Format
from bert_jax.data.randomness import permute, stream
from bert_jax.storage import digest

_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class ExampleIndex:
    layout: Format
    rows: np.ndarray  # int64 [examples, 5]
    num_tokens: int  # special ones included
    identity: tuple[object, ...]

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, layout: Format, identity: tuple[object, ...]) -> "ExampleIndex":
        """`identity` stands for the text, the format and the length."""
        return _cached(layout, identity, layout.index())

    def sample(self, share: float) -> "ExampleIndex":
        def blocks() -> Iterator[np.ndarray]:
            chosen = sampled(len(self), share)
            for first in range(0, len(chosen), _ROWS_AT_ONCE):
                yield self.rows[chosen[first : first + _ROWS_AT_ONCE]]

        return _cached(self.layout, (*self.identity, share), blocks())


def sampled(size: int, share: float) -> np.ndarray:
    """A fixed random share of range(size), in order."""
    chosen = np.arange(min(size, max(1, round(share * size))))
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        block = chosen[first : first + _ROWS_AT_ONCE]
        block[:] = permute(block, size, stream("sample"))
    chosen.sort()
    return chosen


def write_index(file: BinaryIO, layout: Format, blocks: Iterable[np.ndarray]) -> None:
    """The rows, and a last one that has their number of tokens in every column."""
    tokens = 0
    for block in blocks:
        tokens += int(layout.lengths(block).sum())
        file.write(np.ascontiguousarray(block, "<i8").data)
    file.write(np.full(INDEX_COLUMNS, tokens, "<i8").data)
    file.flush()


def map_index(file: Path | BinaryIO) -> tuple[np.ndarray, int]:
    rows = np.asarray(np.memmap(file, "<i8", "r")).reshape(-1, INDEX_COLUMNS)
    return rows[:-1], int(rows[-1, 0])


def _cached(layout: Format, identity: tuple[object, ...], blocks: Iterator[np.ndarray]) -> ExampleIndex:
    def build(folder: Path) -> None:
        with (folder / "index.bin").open("wb") as file:
            write_index(file, layout, blocks)

    folder = cached_folder("examples", digest([loaded_code("examples"), *identity]), build)
    return ExampleIndex(layout, *map_index(folder / "index.bin"), identity)
