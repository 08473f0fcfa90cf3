"""Examples of different lengths, held end to end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bert_jax.tokenization import Template

NO_TARGET = -1


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    """[n] lengths -> [n + 1] offsets."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=bounds[1:])
    return bounds


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """arange(start, start + length) for each pair, end to end."""
    bounds = bounds_of(lengths)
    places = (starts - bounds[:-1]).repeat(lengths)
    places += np.arange(len(places))
    return places


@dataclass(frozen=True)
class Examples:
    tokens: np.ndarray  # int32 [tokens], special ones included
    segments: np.ndarray  # int32 [tokens]
    bounds: np.ndarray  # int64 [examples + 1]
    targets: np.ndarray | None = None  # int32 [tokens]; NO_TARGET where no output is wanted
    labels: np.ndarray | None = None  # [examples, ...]
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # each [tokens, ...]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def owners(self) -> np.ndarray:
        """int32 [tokens]: the example that each token belongs to."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    @property
    def positions(self) -> np.ndarray:
        """int32 [tokens]: each one's place in its example."""
        starts = self.bounds[:-1].astype(np.int32).repeat(self.lengths)
        return np.arange(len(starts), dtype=np.int32) - starts

    @property
    def target_places(self) -> np.ndarray:
        """[targets]: their places in `tokens`."""
        return np.empty(0, np.int64) if self.targets is None else (self.targets != NO_TARGET).nonzero()[0]

    @property
    def target_counts(self) -> np.ndarray:
        """[examples]."""
        return self.count_in_each(self.target_places)

    def count_in_each(self, places: np.ndarray) -> np.ndarray:
        """[examples]: how many of these rising places in `tokens` each has."""
        before = places.searchsorted(self.bounds)
        return before[1:] - before[:-1]

    def take(self, indices: np.ndarray) -> Self:
        starts = self.bounds[indices]
        lengths = self.bounds[indices + 1] - starts
        places = ranges(starts, lengths)
        return type(self)(
            tokens=self.tokens[places],
            segments=self.segments[places],
            bounds=bounds_of(lengths),
            targets=None if self.targets is None else self.targets[places],
            labels=None if self.labels is None else self.labels[indices],
            extras={name: values[places] for name, values in self.extras.items()},
        )


def map_arrays(function: Callable[..., Any], *trees: Any) -> Any:
    """Over arrays in nested dicts of one structure. None stays None."""
    if isinstance(trees[0], Mapping):
        return {name: map_arrays(function, *(tree[name] for tree in trees)) for name in trees[0]}
    return None if trees[0] is None else function(*trees)


def concatenate(parts: Sequence[Examples]) -> Examples:
    arrays = map_arrays(lambda *each: np.concatenate(each), *map(vars, parts))
    return Examples(**arrays | {"bounds": bounds_of(np.concatenate([part.lengths for part in parts]))})


@dataclass(frozen=True)
class Slices:
    """One stretch of `ids` for each example."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def gather(self) -> np.ndarray:
        return self.ids.take(ranges(self.starts, self.lengths))


def special_count(template: Template, pair: bool) -> int:
    return len(template.prefix) + len(template.suffix) + (len(template.middle) if pair else 0)


def assemble(template: Template, first: Slices, second: Slices | None = None) -> Examples:
    """Puts the tokenizer's special tokens around single texts or pairs."""
    lengths = first.lengths + special_count(template, second is not None)
    bounds = bounds_of(lengths if second is None else lengths + second.lengths)
    tokens, segments = np.empty(bounds[-1], np.int32), np.zeros(bounds[-1], np.int32)

    def write(part: Slices | tuple[int, ...], at: np.ndarray) -> np.ndarray:
        if isinstance(part, Slices):
            tokens[ranges(at, part.lengths)] = part.gather().astype(np.int32, copy=False)
            return at + part.lengths
        for place, token in enumerate(part):
            tokens[at + place] = token
        return at + len(part)

    at = write(first, write(template.prefix, bounds[:-1]))
    if second is not None:
        at = write(template.middle, at)
        segments[ranges(at, bounds[1:] - at)] = template.second_segment
        at = write(second, at)
    write(template.suffix, at)
    return Examples(tokens, segments, bounds)


def fit_pair(first: np.ndarray, second: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """The lengths left when the longer side is cut until both fit. An odd token goes to the longer."""
    share = np.where(first > second, budget - budget // 2, budget // 2)
    kept = np.minimum(first, np.maximum(share, budget - second))
    return kept, np.minimum(second, budget - kept)
