"""Builds the packed batch of each step, ahead of the devices. Each host builds only its share."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np

from bert_jax.backend.hardware import shard_costs
from bert_jax.config.schedules import learning_rate
from bert_jax.data.examples import Examples
from bert_jax.data.packing import Batch, Shape, as_part, fill_rows, pack, place_in_rows, widen
from bert_jax.data.randomness import address, stream
from bert_jax.data.shapes import Costs, training_shape
from bert_jax.data.snug_shapes import pack_snugly, snug_shapes
from bert_jax.data.workers import in_order
from bert_jax.training import hosts
from bert_jax.training.parallel import JitStep
from bert_jax.training.run import LiveRun
from bert_jax.training.step import StepInputs

Work = tuple[int, float]  # one run's tokens and FLOPs in a step

_STEPS_AHEAD = 3
_SAMPLE_STEPS, _SAMPLE_TOKENS = 48, 1_000_000


class Step(NamedTuple):
    """Of several runs, each array but the count of micro-batches opens with an axis of runs."""

    batch: Batch
    inputs: StepInputs
    work: list[Work]


class _Phase(NamedTuple):
    first: int  # step
    shape: Shape
    capacity: int  # in micro-batches
    costs: Costs
    snug: list[Shape]  # tried before `shape`


class Batches:
    def __init__(self, runs: Sequence[LiveRun], step: JitStep) -> None:
        """The runs have one `program`, and all take the shapes that suit the first."""
        self.runs, self.step, run = runs, step, runs[0]
        self.source, self.config, self.steps, self.seed = run.source, run.config, run.steps, run.seed
        self._frozen = step.place_frozen(run.objective.frozen())
        self._dropout_streams = np.concatenate([stream("dropout", run.seed) for run in runs])
        # Runs with the same data and seed have the same batches, which the first of them builds.
        draws = [(run.data, run.seed) for run in runs]
        self._builders = [draws.index(draw) for draw in draws]
        self._host, self._hosts = hosts.index(), hosts.count()
        self._local_devices = step.devices // self._hosts
        switch, short = min(run.short_phase[0], run.steps), run.short_phase[1]
        phases = (range(switch), short), (range(switch, run.steps), run.longest)
        self._phases = [self._plan(numbers, longest) for numbers, longest in phases if numbers]

    def _plan(self, numbers: range, longest: int) -> _Phase:
        def sample(number: int) -> Examples:
            # Under a fixed seed, so that all seeds get one shape and share a compilation.
            return replace(_whole(self.source(number, 0)), extras={})

        model, config = self.runs[0].objective.model, self.config
        costs, features = shard_costs(model.spec, longest, model.backend), model.heads.features

        def plan() -> tuple[int, list[list[int]]]:
            samples = [sample(numbers[0])]
            count = min(_SAMPLE_STEPS, _SAMPLE_TOKENS // max(1, len(samples[0].tokens)))
            # The last phase may be sampled past its end, so that runs of any length share a compilation.
            end = numbers.start + count if numbers.stop == self.steps else numbers.stop
            samples += map(sample, range(numbers.start, end)[1:count])
            shape, capacity = training_shape(
                samples, longest, costs, self.step.devices, config.accumulation, config.packing
            )
            is_plain = len(self.runs) == self.step.devices == 1 and config.packing and not config.accumulation
            snug = snug_shapes(samples, shape, costs, len(numbers)) if is_plain and not features else []
            return capacity, [list(map(int, astuple(each))) for each in (shape, *snug)]

        capacity, sizes = hosts.ask_writer(plan)
        shape, *snug = (Shape(*each) for each in sizes)
        return _Phase(numbers[0], shape, capacity, costs, snug)

    def starting_at(self, first: int) -> Generator[Step, None, None]:
        build: Any = self._build_whole if self._hosts == 1 else self._build_share
        with ThreadPoolExecutor(1) as pool:
            built = in_order(pool, build, range(first, self.steps), _STEPS_AHEAD)
            # Hosts talk in the caller's thread only, so that they keep to one order.
            yield from built if self._hosts == 1 else (join() for join in built)

    def _build_whole(self, number: int) -> Step:
        packed, work, phase = {}, {}, self._phase(number)
        for index in set(self._builders):
            run = self.runs[index]
            examples = _whole(run.source(number, run.seed))
            snug = pack_snugly(examples, phase.snug, phase.shape, phase.costs) if phase.snug else None
            packed[index] = snug or self._pack(examples, number)
            work[index] = _work(run, examples.lengths, np.count_nonzero(packed[index].target_ids))
        batches = [packed[index] for index in self._builders]
        shards = max(len(batch.tokens) for batch in batches)
        return self._place(batches, number, shards, [work[x] for x in self._builders], snug is not None)

    def _build_share(self, number: int) -> Callable[[], Step]:
        """This host's part of a step. Calling it joins the parts."""
        drawn = self.source(number, self.seed)
        row, _ = place_in_rows(drawn.lengths, self._phase(number).shape.length, self.config.packing)
        readers = row % self._hosts
        examples = drawn.take(mine := np.flatnonzero(readers == self._host))
        share = self._pack(examples, number)

        def join() -> Step:
            # Only a host that has masked an example knows its targets, and all need their number.
            sizes = len(share.tokens), share.slot_ids.shape[1], share.target_ids.shape[1]
            told = hosts.gather((sizes, examples.target_counts.tolist()))
            shards, *slots = np.max([theirs for theirs, _ in told], axis=0).tolist()
            target_counts = np.zeros_like(drawn.lengths)
            for host, (_, counts) in enumerate(told):
                target_counts[readers == host] = counts
            batch = widen(as_part(share, mine, target_counts, drawn.lengths.sum()), *slots)
            work = _work(self.runs[0], drawn.lengths, target_counts.sum())
            return self._place([batch], number, shards, [work])

        return join

    def _phase(self, number: int) -> _Phase:
        return next(phase for phase in reversed(self._phases) if phase.first <= number)

    def _pack(self, examples: Examples, number: int) -> Batch:
        shape = self._phase(number).shape
        rows = fill_rows(examples, shape.length, self.config.packing)
        return pack(examples, rows, shape, self._local_devices)

    def _place(
        self, batches: list[Batch], number: int, shards: int, work: list[Work], is_snug: bool = False
    ) -> Step:
        """`shards` is the most that any host or run has."""
        used, phase = shards // self._local_devices, self._phase(number)
        # Spare micro-batches only keep the shape of the step's input the same.
        if is_snug:
            room, in_use = 1, None
        elif phase.costs.accelerator:  # it would wait for the host to end a loop of unknown length
            room, in_use = max(used, phase.capacity), None
        else:
            room, in_use = used + -used % phase.capacity, np.int32(used)
        room *= self._local_devices
        axis = slice(None) if len(batches) > 1 else 0
        batch = batches[0].map(lambda *arrays: _padded(arrays, room)[axis], *batches[1:])
        dropout_keys = address(self._dropout_streams, number).astype(np.uint32)
        rates = np.array([learning_rate(run.config, number, self.steps) for run in self.runs], np.float32)
        inputs = StepInputs(in_use, dropout_keys[axis], rates[axis], self._frozen)
        return Step(self.step.place_batch(batch), inputs, work)


def _padded(arrays: Sequence[np.ndarray], shards: int) -> np.ndarray:
    """[runs, shards, ...]. Zeros are empty shards and slots, which add nothing to a step."""
    first = arrays[0]
    padded = np.zeros((len(arrays), shards, max(x.shape[1] for x in arrays), *first.shape[2:]), first.dtype)
    for own, x in zip(padded, arrays, strict=True):
        own[: len(x), : x.shape[1]] = x
    return padded


def _work(run: LiveRun, lengths: np.ndarray, targets: int | np.integer) -> Work:
    return int(lengths.sum()), run.flops(lengths, int(targets))


def _whole(drawn: Any) -> Examples:
    return drawn if isinstance(drawn, Examples) else drawn.take(np.arange(len(drawn.lengths)))
