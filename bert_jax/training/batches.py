"""Builds the packed batch of each step, ahead of the devices. Each host builds only its share."""

import collections
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from typing import NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from bert_jax.config.sections import TrainConfig
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.examples import Examples
from bert_jax.data.packing import Batch, Shape, as_part, fill_rows, pack, place_in_rows, widen
from bert_jax.data.randomness import address, stream
from bert_jax.data.shapes import training_shape
from bert_jax.models.hardware import shard_costs
from bert_jax.training import hosts
from bert_jax.training.optimizers import learning_rate
from bert_jax.training.parallel import JitStep
from bert_jax.training.step import StepInputs


class Drawn(Protocol):
    """A step's examples, whose tokens need not have been read yet."""

    @property
    def lengths(self) -> np.ndarray: ...

    @property
    def take(self) -> Callable[[np.ndarray], Examples]: ...


# The examples of a step, from its number and the seed.
Source = Callable[[int, int], Drawn]
Built = TypeVar("Built")

_STEPS_AHEAD = 3
_SAMPLE_STEPS, _SAMPLE_TOKENS = 48, 1_000_000


class Step(NamedTuple):
    batch: Batch
    inputs: StepInputs
    tokens: int  # padding not counted


class _Phase(NamedTuple):
    first: int  # step
    shape: Shape
    capacity: int  # in micro-batches


class _Share(NamedTuple):
    """One host's part of a step."""

    number: int
    lengths: np.ndarray  # of all the step's examples
    hosts: np.ndarray  # that read each of them
    target_counts: np.ndarray  # of this host's examples
    batch: Batch


class Batches:
    def __init__(
        self,
        source: Source,
        longest_from: dict[int, int],
        config: TrainConfig,
        steps: int,
        seed: int,
        spec: EncoderSpec,
        step: JitStep,
    ) -> None:
        """`longest_from` has the first step of each phase, from 0 up, and its longest example's length."""
        self.source, self.config, self.steps, self.seed, self.step = source, config, steps, seed, step
        self._host, self._hosts = hosts.index(), hosts.count()
        self._local_devices = step.devices // self._hosts
        ends = [*list(longest_from)[1:], max(longest_from) + _SAMPLE_STEPS]
        self._phases = [
            self._plan(range(first, end), longest, spec)
            for (first, longest), end in zip(longest_from.items(), ends, strict=True)
        ]

    def _plan(self, numbers: range, longest: int, spec: EncoderSpec) -> _Phase:
        def sample(number: int) -> Examples:
            # Under a fixed seed, so that all seeds get one shape and share a compilation.
            return replace(_whole(self.source(number, 0)), features=None)

        def plan() -> tuple[tuple[int, ...], int]:
            samples = [sample(numbers[0])]
            count = min(_SAMPLE_STEPS, _SAMPLE_TOKENS // max(1, len(samples[0].tokens)))
            samples += map(sample, numbers[1:count])
            costs, config = shard_costs(spec, longest), self.config
            shape, capacity = training_shape(
                samples, longest, costs, self.step.devices, config.accumulation, config.packing
            )
            return tuple(map(int, astuple(shape))), capacity

        sizes, capacity = hosts.ask_writer(plan)
        return _Phase(numbers[0], Shape(*sizes), capacity)

    def starting_at(self, first: int) -> Generator[Step, None, None]:
        if self._hosts == 1:
            yield from self._ahead(self._build_alone, first)
        else:
            # Hosts talk in the caller's thread only, so that they keep to one order.
            yield from map(self._join_shares, self._ahead(self._build_share, first))

    def _ahead(self, build: Callable[[int], Built], first: int) -> Generator[Built, None, None]:
        with ThreadPoolExecutor(1) as pool:
            ahead: collections.deque = collections.deque()
            for number in range(first, self.steps):
                ahead.append(pool.submit(build, number))
                if len(ahead) > _STEPS_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _build_alone(self, number: int) -> Step:
        examples = _whole(self.source(number, self.seed))
        batch = self._pack(examples, number)
        return self._place(batch, number, len(batch.tokens), len(examples.tokens))

    def _build_share(self, number: int) -> _Share:
        drawn = self.source(number, self.seed)
        row, _ = place_in_rows(drawn.lengths, self._phase(number).shape.length, self.config.packing)
        readers = row % self._hosts
        examples = drawn.take(np.flatnonzero(readers == self._host))
        return _Share(number, drawn.lengths, readers, examples.target_counts, self._pack(examples, number))

    def _join_shares(self, share: _Share) -> Step:
        """Only a host that has masked an example knows its targets, and all need their number."""
        batch = share.batch
        sizes = len(batch.tokens), batch.slot_ids.shape[1], batch.target_ids.shape[1]
        told = hosts.gather((sizes, share.target_counts.tolist()))
        shards, example_slots, target_slots = np.max([theirs for theirs, _ in told], axis=0).tolist()
        target_counts = np.zeros_like(share.lengths)
        for host, (_, counts) in enumerate(told):
            target_counts[share.hosts == host] = counts
        batch = as_part(batch, np.flatnonzero(share.hosts == self._host), target_counts)
        batch = widen(batch, example_slots, target_slots)
        return self._place(batch, share.number, shards, int(share.lengths.sum()))

    def _phase(self, number: int) -> _Phase:
        return next(phase for phase in reversed(self._phases) if phase.first <= number)

    def _pack(self, examples: Examples, number: int) -> Batch:
        shape = self._phase(number).shape
        rows = fill_rows(examples, shape.length, self.config.packing)
        return pack(examples, rows, shape, self._local_devices)

    def _place(self, batch: Batch, number: int, shards: int, tokens: int) -> Step:
        """`shards` is the most that any host has."""
        used = shards // self._local_devices
        # The step skips the spare micro-batches; they only keep its input's shape the same.
        spare = (used + -used % self._phase(number).capacity) * self._local_devices - len(batch.tokens)
        batch = jax.tree.map(lambda x: np.concatenate([x, np.zeros((spare, *x.shape[1:]), x.dtype)]), batch)
        dropout_key = address(stream("dropout", self.seed), number).astype(np.uint32)[0]
        rate = np.float32(learning_rate(self.config, number, self.steps))
        return Step(self.step.place_batch(batch), StepInputs(np.int32(used), dropout_key, rate), tokens)


def _whole(drawn: Drawn) -> Examples:
    return drawn if isinstance(drawn, Examples) else drawn.take(np.arange(len(drawn.lengths)))
