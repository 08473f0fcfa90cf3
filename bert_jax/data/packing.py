"""Lays examples side by side in rows of one fixed shape, so that one compiled program serves all."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bert_jax.data.examples import Examples, bounds_of, map_arrays, ranges


class Batch(NamedTuple):
    """Packed examples. Each array opens with an axis of shards, each of which one device takes at once.

    A shard has slots for its examples and its targets. Ids count from 1 through all shards, so they
    don't depend on the packing; 0 is padding or an empty slot. Places index a shard's flattened rows.
    """

    tokens: Any  # [rows, length]
    segments: Any
    positions: Any
    example_ids: Any
    extras: Mapping[str, Any] = {}  # each [rows, length, ...]
    token_weights: Any = None  # [1]: 1 / tokens in all shards, so that weighted sums add up to a mean
    slot_ids: Any = None  # [example slots]
    slot_places: Any = None  # of each example's first token
    slot_weights: Any = None  # 1 / examples in all shards
    labels: Any = None  # [example slots, ...]
    target_ids: Any = None  # [target slots]
    target_places: Any = None
    target_weights: Any = None  # 1 / targets in all shards
    targets: Any = None

    def example_mean(self, values: Any) -> Any:
        """From [example slots], this shard's part of the mean over the whole step."""
        return (values * self.slot_weights).sum()

    def target_mean(self, values: Any) -> Any:
        """The same from [target slots]."""
        return (values * self.target_weights).sum()

    def token_mean(self, values: Any) -> Any:
        """The same from [rows, length]."""
        return (values * (self.example_ids > 0) * self.token_weights).sum()

    def at_targets(self, values: Any) -> Any:
        """[rows, length, ...] -> [target slots, ...]."""
        return values.reshape(-1, *values.shape[2:])[self.target_places]

    def map(self, function: Callable[..., Any], *others: "Batch") -> "Batch":
        """As `jax.tree.map`."""
        return Batch(*map_arrays(function, self._asdict(), *(each._asdict() for each in others)).values())


class Slots(NamedTuple):
    """Outputs for packed rows. Either is None where the model has no such head."""

    examples: Any  # [example slots, ...]
    targets: Any  # [target slots, ...]


@dataclass(frozen=True)
class Shape:
    """Of one shard."""

    rows: int
    length: int
    example_slots: int
    target_slots: int


@dataclass(frozen=True)
class Rows:
    """The row of each example and its offset there; how many examples and targets each row has."""

    row: np.ndarray
    offset: np.ndarray
    examples: np.ndarray
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.examples)

    def most_per_shard(self, rows: int) -> tuple[int, int]:
        """The most examples, and the most targets, in any shard of that many rows."""
        if not len(self):
            return 0, 0
        starts = np.arange(0, len(self), rows)
        return int(np.add.reduceat(self.examples, starts).max()), int(
            np.add.reduceat(self.targets, starts).max()
        )


def fill_rows(examples: Examples, length: int, packing: bool = True) -> Rows:
    row, offset = place_in_rows(examples.lengths, length, packing)
    targets = np.bincount(row, examples.target_counts).astype(np.int64)
    return Rows(row, offset, np.bincount(row), targets)


def place_in_rows(lengths: np.ndarray, length: int, packing: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each example's row and offset: best fit, longest first. Without `packing`, each has its own row."""
    if lengths.max(initial=0) > length:
        raise ValueError(f"An example of {lengths.max()} tokens can't fit a row of {length}.")
    # A gap is one number, free tokens * count + row, so that gaps sort by size and then by row.
    count, order = len(lengths), (-lengths).argsort(kind="stable")
    empty_rows, gaps = range(length * count, (length + 1) * count), np.empty(count, np.int64)
    sizes = (lengths[order].astype(np.int64) * count).tolist()
    gaps[order] = _best_fit(sizes, empty_rows) if packing else empty_rows
    free, row = np.divmod(gaps, count)
    return row, length - free


def _best_fit(sizes: list[int], empty: Iterable[int]) -> list[int]:
    """The least gap that holds each of the falling `sizes`, or else the next of `empty`."""
    gaps: list[int] = []
    taken, unused, gap, previous = [], iter(empty), -1, -1
    for size in sizes:
        if size != previous or gap < size:  # else what is left of the last gap is still the best
            if gap >= sizes[-1]:
                bisect.insort(gaps, gap)
            best = bisect.bisect_left(gaps, size)
            gap, previous = gaps.pop(best) if best < len(gaps) else next(unused), size
        taken.append(gap)
        gap -= size
    return taken


def pack(examples: Examples, rows: Rows, shape: Shape, multiple: int = 1) -> Batch:
    """As many shards as the examples need, made up to a multiple of `multiple` with empty ones."""
    most_targets = rows.targets.max(initial=0)
    if rows.examples.max(initial=0) > shape.example_slots or most_targets > shape.target_slots:
        # A freak row: it costs a compilation, but nothing is dropped.
        slots = shape.length if most_targets else 0
        shape = replace(
            shape,
            example_slots=max(shape.example_slots, shape.length),
            target_slots=max(shape.target_slots, slots),
        )
    first_rows = _first_rows(rows, shape)
    shards = math.ceil(len(first_rows) / multiple) * multiple
    shard = first_rows.searchsorted(rows.row, "right") - 1
    first_places = (rows.row - first_rows[shard]) * shape.length + rows.offset

    def spread(values: Any, where: np.ndarray | slice, *size: int) -> Any:
        if values is None:
            return None
        dtype = np.float32 if values.dtype.kind == "f" else np.int32
        spread = np.zeros((shards * math.prod(size), *values.shape[1:]), dtype)
        spread[where] = values.astype(dtype, copy=False)
        return spread.reshape(shards, *size, *values.shape[1:])

    def slots_for(counts: np.ndarray, size: int, places: np.ndarray, values: Any) -> list[Any]:
        where = _slots(shard, counts, size) if len(first_rows) > 1 else slice(len(places))
        ids = spread(np.arange(1, len(places) + 1, dtype=np.int32), where, size)
        weights = (ids > 0).astype(np.float32) * (1 / max(len(places), 1))
        return [ids, spread(places, where, size), weights, spread(values, where, size)]

    lengths, wanted = examples.lengths, examples.target_places
    per_token = examples.tokens, examples.segments, examples.positions, examples.owners + 1
    places = ranges(shard * (shape.rows * shape.length) + first_places, lengths)
    target_counts = examples.count_in_each(wanted)
    target_places = wanted + (first_places - examples.bounds[:-1]).repeat(target_counts)
    targets = wanted if examples.targets is None else examples.targets[wanted]
    return Batch._make(
        [spread(x, places, shape.rows, shape.length) for x in per_token]
        + [{name: spread(x, places, shape.rows, shape.length) for name, x in examples.extras.items()}]
        + [np.full((shards, 1), 1 / max(len(places), 1), np.float32)]
        + slots_for(np.ones_like(lengths), shape.example_slots, first_places, examples.labels)
        + slots_for(target_counts, shape.target_slots, target_places, targets)
    )


def _slots(shard: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    """Places among all shards' slots, `size` in each, for examples that take `counts` of them in turn."""
    order = shard.argsort(kind="stable")
    in_order, before, first = shard[order], bounds_of(counts[order]), shard * size
    first[order] += before[:-1] - before[in_order.searchsorted(in_order)]
    return ranges(first, counts)


def _first_rows(rows: Rows, shape: Shape) -> np.ndarray:
    """Of each shard. A shard is closed when its rows or slots run out."""
    examples, targets = ([0, *itertools.accumulate(x.tolist())] for x in (rows.examples, rows.targets))
    firsts = [0]
    while True:
        first = firsts[-1]
        end = min(
            first + shape.rows,
            bisect.bisect_right(examples, examples[first] + shape.example_slots) - 1,
            bisect.bisect_right(targets, targets[first] + shape.target_slots) - 1,
        )
        if end >= len(rows):
            return np.array(firsts)
        firsts.append(end)


def as_part(batch: Batch, indices: np.ndarray, target_counts: np.ndarray, tokens: int) -> Batch:
    """Gives a batch of some of a step's examples, `indices`, the ids and weights of the whole step.

    `target_counts` is [examples in the step], and `tokens` is the number in the step.
    """
    targets = ranges(bounds_of(target_counts)[indices], target_counts[indices])
    example_ids, target_ids = (np.append(0, x + 1).astype(np.int32) for x in (indices, targets))
    return batch._replace(
        example_ids=example_ids[batch.example_ids],
        token_weights=np.full_like(batch.token_weights, 1 / tokens),
        slot_ids=example_ids[batch.slot_ids],
        slot_weights=(batch.slot_ids > 0) * np.float32(1 / len(target_counts)),
        target_ids=target_ids[batch.target_ids],
        target_weights=(batch.target_ids > 0) * np.float32(1 / max(target_counts.sum(), 1)),
    )


def widen(batch: Batch, example_slots: int, target_slots: int) -> Batch:
    """Adds empty slots to each shard, up to these numbers."""
    sizes = dict.fromkeys(("slot_ids", "slot_places", "slot_weights", "labels"), example_slots)
    sizes |= dict.fromkeys(("target_ids", "target_places", "target_weights", "targets"), target_slots)
    wider: dict[str, Any] = {
        name: np.pad(x, [(0, 0), (0, size - x.shape[1]), *[(0, 0)] * (x.ndim - 2)])
        for name, size in sizes.items()
        if (x := getattr(batch, name)) is not None
    }
    return batch._replace(**wider)
