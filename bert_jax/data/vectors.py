"""Vectors on disk, and exact search in them, in bounded memory."""

import json
import logging
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bert_jax.cache import cached_folder
from bert_jax.data.labelled.passages import Passage, Passages
from bert_jax.errors import UserError
from bert_jax.storage import atomic, digest

logger = logging.getLogger(__name__)

_QUERIES_AT_ONCE, _PASSAGES_AT_ONCE = 512, 8192


class Hit(NamedTuple):
    id: str
    text: str
    score: float


def write_vectors(path: Path, blocks: Iterable[np.ndarray], size: int) -> int:
    """Streams blocks [rows, size] into a float32 .npy file, whole or not at all. Returns the rows."""
    rows, header = 0, {"descr": "<f4", "fortran_order": False}
    with atomic(path) as draft, draft.open("wb") as file:
        # NumPy pads the header so that the number of rows can grow in place.
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, size)})
        for block in blocks:
            file.write(block.astype("<f4").tobytes())
            rows += len(block)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, size)})
    return rows


def comparable(vectors: np.ndarray, similarity: str) -> np.ndarray:
    """The vectors whose dot products are the `similarity`, "cosine" or "dot", of these."""
    if not np.isfinite(vectors).all():
        raise UserError("The model gives vectors that are not finite. Check its weights, or train it again.")
    if similarity == "dot":
        return vectors
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def nearest(queries: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `vectors` with the largest dot products, and those: each [queries, count], best first.

    Of tied rows, the earlier wins.
    """
    rows, scores = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32)
    for first in range(0, len(vectors), _PASSAGES_AT_ONCE):
        block = vectors[first : first + _PASSAGES_AT_ONCE]
        scores = np.hstack([scores, queries @ block.T])
        rows = np.hstack([rows, np.broadcast_to(first + np.arange(len(block)), (len(queries), len(block)))])
        kept = min(count, scores.shape[1])
        query, place = np.nonzero(scores >= np.partition(scores, -kept, axis=1)[:, -kept, None])
        place = place[np.lexsort((-scores[query, place], query))]
        best = place[np.searchsorted(query, np.arange(len(queries)))[:, None] + np.arange(kept)]
        rows, scores = np.take_along_axis(rows, best, 1), np.take_along_axis(scores, best, 1)
    return rows, scores


@dataclass(frozen=True)
class Index:
    passage: Callable[[int], Passage]
    vectors: np.ndarray  # `comparable` ones, [passages, size]

    def search(self, queries: np.ndarray, count: int) -> Iterator[list[Hit]]:
        """The best passages for each `comparable` vector, [queries, size]."""
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            found = nearest(queries[first : first + _QUERIES_AT_ONCE], self.vectors, count)
            for rows, scores in zip(*(x.tolist() for x in found), strict=True):
                yield [Hit(*self.passage(row)[:2], score) for row, score in zip(rows, scores, strict=True)]


Embed = Callable[[Iterable[str], int], Iterable[np.ndarray]]  # from texts and their number, to blocks


def cached_index(corpus: Passages, embed: Embed, size: int, embedder: Sequence[Any]) -> Index:
    """The corpus's index, mapped from the cache. `embedder` is all else that decides the vectors."""
    identity = corpus.identity()

    def build(folder: Path) -> None:
        count = _store_passages(corpus, folder)
        if corpus.identity() != identity:
            raise UserError("The corpus changed while it was read. Try again.")
        with (folder / "passages.jsonl").open("rb") as lines:
            write_vectors(folder / "vectors.npy", embed((json.loads(line)[1] for line in lines), count), size)

    return _open_index(cached_folder("vectors", digest([identity, *embedder]), build))


def _store_passages(corpus: Passages, folder: Path) -> int:
    """Beside the vectors, so that a search reads only the passages that it finds."""
    count = 0
    with (folder / "passages.jsonl").open("wb") as lines, (folder / "ends.bin").open("wb") as ends:
        for passage in corpus.checked():
            lines.write(json.dumps(passage[:2]).encode() + b"\n")
            ends.write(lines.tell().to_bytes(8, "little"))
            count += 1
    return count


def _open_index(folder: Path) -> Index:
    vectors, ends = np.load(folder / "vectors.npy", "r"), np.memmap(folder / "ends.bin", "<i8", "r")
    with (folder / "passages.jsonl").open("rb") as file:
        lines = mmap.mmap(file.fileno(), int(ends[-1]), access=mmap.ACCESS_READ)
    return Index(lambda row: Passage(*json.loads(lines[ends[row - 1] if row else 0 : ends[row]])), vectors)
