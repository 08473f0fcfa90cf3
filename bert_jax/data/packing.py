"""Lays examples side by side in rows of one fixed shape, so that one compiled program serves all."""

import bisect
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bert_jax.data.examples import NO_TARGET, Examples, bounds_of, ranges


class Batch(NamedTuple):
    """Packed examples. Each array opens with an axis of shards, each of which one device takes at once.

    A shard has slots for its examples and its targets. Ids count from 1 through all shards, so they
    don't depend on the packing; 0 is padding or an empty slot. Places index a shard's flattened rows.
    """

    tokens: Any  # [rows, length]
    segments: Any
    positions: Any
    example_ids: Any
    features: Any  # [rows, length, layers, hidden] or None
    slot_ids: Any  # [example slots]
    slot_places: Any  # of each example's first token
    slot_weights: Any  # 1 / examples in all shards, so that weighted sums add up to a mean
    labels: Any  # [example slots, ...] or None
    target_ids: Any  # [target slots]
    target_places: Any
    target_weights: Any  # 1 / targets in all shards
    targets: Any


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
    row, offset = np.zeros(len(lengths), np.int64), np.zeros(len(lengths), np.int64)
    gaps: list[tuple[int, int]] = []  # (free tokens, row), sorted
    count, shortest = 0, lengths.min(initial=length)
    order = np.argsort(-lengths, kind="stable")
    for example, size in zip(order.tolist(), lengths[order].tolist(), strict=True):
        best = bisect.bisect_left(gaps, (size, 0))
        if best < len(gaps):
            free, chosen = gaps.pop(best)
        else:
            free, chosen, count = length, count, count + 1
        row[example], offset[example] = chosen, length - free
        if packing and free - size >= shortest:
            bisect.insort(gaps, (free - size, chosen))
    return row, offset


def pack(examples: Examples, rows: Rows, shape: Shape, multiple: int = 1) -> Batch:
    """As many shards as the examples need, made up to a multiple of `multiple` with empty ones."""
    most_examples, most_targets = rows.most_per_shard(1)
    if most_examples > shape.example_slots or most_targets > shape.target_slots:
        # A freak row: it costs a compilation, but nothing is dropped.
        slots = shape.length if most_targets else 0
        shape = replace(
            shape,
            example_slots=max(shape.example_slots, shape.length),
            target_slots=max(shape.target_slots, slots),
        )
    shard_of_row, row_in_shard = _fill_shards(rows, shape)
    shards = (shard_of_row.max(initial=0) // multiple + 1) * multiple
    shard = shard_of_row[rows.row]
    first_places = row_in_shard[rows.row] * shape.length + rows.offset
    owners, positions = examples.owners, examples.positions
    places = first_places[owners] + positions

    def spread(values: Any, where: tuple[np.ndarray, np.ndarray], *size: int) -> Any:
        if values is None:
            return None
        dtype = np.float32 if values.dtype.kind == "f" else np.int32
        spread = np.zeros((shards, np.prod(size), *values.shape[1:]), dtype)
        spread[where] = values
        return spread.reshape(shards, *size, *values.shape[1:])

    def slots_for(shard: np.ndarray, size: int, places: np.ndarray, values: Any) -> list[Any]:
        order, slot = np.argsort(shard, kind="stable"), np.empty_like(shard)
        slot[order] = np.arange(len(shard)) - bounds_of(np.bincount(shard))[shard[order]]
        ids, weights = np.arange(1, len(shard) + 1), np.full(len(shard), 1 / max(len(shard), 1))
        return [spread(x, (shard, slot), size) for x in (ids, places, weights, values)]

    token_places = shard[owners], places
    per_token = (examples.tokens, examples.segments, positions, owners + 1, examples.features)
    targets = np.empty(0, np.int32) if examples.targets is None else examples.targets
    wanted = np.flatnonzero(targets != NO_TARGET)
    return Batch(
        *(spread(x, token_places, shape.rows, shape.length) for x in per_token),
        *slots_for(shard, shape.example_slots, first_places, examples.labels),
        *slots_for(shard[owners[wanted]], shape.target_slots, places[wanted], targets[wanted]),
    )


def _fill_shards(rows: Rows, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Each row's shard and its place in it. A shard is closed when its rows or slots run out."""
    shard_of_row, row_in_shard = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    examples, targets = bounds_of(rows.examples), bounds_of(rows.targets)
    first = shard = 0
    while first < len(rows):
        end = min(
            first + shape.rows,
            int(np.searchsorted(examples, examples[first] + shape.example_slots, "right")) - 1,
            int(np.searchsorted(targets, targets[first] + shape.target_slots, "right")) - 1,
        )
        shard_of_row[first:end], row_in_shard[first:end] = shard, np.arange(end - first)
        first, shard = end, shard + 1
    return shard_of_row, row_in_shard


def as_part(batch: Batch, indices: np.ndarray, target_counts: np.ndarray) -> Batch:
    """Gives a batch of some of a step's examples, `indices`, the ids and weights of the whole step.

    `target_counts` is [examples in the step].
    """
    targets = ranges(bounds_of(target_counts)[indices], target_counts[indices])
    example_ids, target_ids = (np.append(0, x + 1).astype(np.int32) for x in (indices, targets))
    return batch._replace(
        example_ids=example_ids[batch.example_ids],
        slot_ids=example_ids[batch.slot_ids],
        slot_weights=(batch.slot_ids > 0) * np.float32(1 / len(target_counts)),
        target_ids=target_ids[batch.target_ids],
        target_weights=(batch.target_ids > 0) * np.float32(1 / max(target_counts.sum(), 1)),
    )


def widen(batch: Batch, example_slots: int, target_slots: int) -> Batch:
    """Adds empty slots to each shard, up to these numbers."""
    sizes = dict.fromkeys(("slot_ids", "slot_places", "slot_weights", "labels"), example_slots)
    sizes |= dict.fromkeys(("target_ids", "target_places", "target_weights", "targets"), target_slots)
    wider = {
        name: np.pad(x, [(0, 0), (0, size - x.shape[1]), *[(0, 0)] * (x.ndim - 2)])
        for name, size in sizes.items()
        if (x := getattr(batch, name)) is not None
    }
    return batch._replace(**wider)


def unpack(values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Values in slots, [shards, slots, ...], back in the order of their ids."""
    filled = ids > 0
    return values[filled][np.argsort(ids[filled])]
