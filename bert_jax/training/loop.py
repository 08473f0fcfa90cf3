"""The one training loop. It drives a group of runs, which take each step together."""

import contextlib
import gc
import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import jax

from bert_jax.backend import Params
from bert_jax.backend.hardware import peak_flops
from bert_jax.training import hosts
from bert_jax.training.batches import Batches, Work
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.groups import even_size, is_out_of_memory
from bert_jax.training.monitor import Monitor
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import parallel_step, runs_that_fit
from bert_jax.training.profiler import Profiler
from bert_jax.training.run import TRUNK, LiveRun, Progress
from bert_jax.training.signals import StopRequest, stopped
from bert_jax.training.step import Metrics, State

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKPOINTS = 600
_THREADS = 8
_SPARE_TOKENS = 1.15  # padding, and steps that are longer than the last


def train(runs: list[LiveRun], most: int | None = None) -> None:
    """Until each has finished or diverged. `most` runs go at once, by default as many as fit."""
    while runs := [run for run in runs if not run.ended]:
        group = _next_group(runs, most)
        try:
            _Loop(group).train()
        except Exception as error:
            if len(group) == 1 or not is_out_of_memory(error):
                raise
            most = (len(group) + 1) // 2
            logger.warning(f"{len(group)} runs don't fit in memory. They carry on in groups of up to {most}.")
        else:
            continue
        gc.collect()  # frees the group's arrays


def _next_group(runs: list[LiveRun], most: int | None) -> list[LiveRun]:
    """The first run, with others that have its program and resume at its step."""
    first, model = runs[0], runs[0].objective.model
    if len(alike := [run for run in runs if run.program == first.program]) == 1:
        return alike
    steps = {run: Checkpoints(run.folder).newest_sound() for run in alike}
    alike = [run for run in alike if steps[run] == steps[first]]
    tokens = _SPARE_TOKENS * int(first.source(first.steps - 1, first.seed).lengths.sum())
    most = most or runs_that_fit(model.spec, first.longest, tokens, model.precision)
    return alike[: even_size(len(alike), most)]


class _Loop:
    def __init__(self, runs: list[LiveRun]) -> None:
        self.runs, config, objective = runs, runs[0].config, runs[0].objective
        self.title, precision = runs[0].title, objective.model.precision
        if several := len(runs) > 1:
            logger.info(f"{self.title}: training together with {len(runs) - 1} more.")
            self.title += f" and {len(runs) - 1} more"
        hosts.require_same("devices and precision", f"{jax.local_device_count()} devices in {precision}")
        self.step = parallel_step(objective, Optimizer.of(config), config.parallel, config.shard, several)
        self.batches, self.peak_flops = Batches(runs, self.step), peak_flops(precision)
        # A step's metrics are read only once the next is under way, so that the devices never wait.
        self.unread: tuple[list[Work], Metrics] | None = None
        self.since = time.perf_counter()

    def train(self) -> None:
        state = self._initial_state()
        with contextlib.ExitStack() as monitors:
            with StopRequest() as stop:
                try:
                    for run in self.runs:
                        done, trackers = run.progress.step, run.config.trackers
                        run.monitor = Monitor(run.folder, run.title, done, run.steps, trackers)
                        monitors.callback(run.monitor.close)
                    state = self._take_steps(state, stop)
                finally:
                    for run in () if stop.is_urgent else self.runs:
                        run.checkpoints.wait()
                trained = list(self._finite(state.params))
            # After the handlers are gone, so that no signal falls between.
            if signal := max(hosts.gather(stop.signal)):
                raise stopped(self.title, signal, max(run.progress.step for run in self.runs))
            del state
            _side_by_side(_finish, trained)

    def _initial_state(self) -> State:
        params, restored = [run.params for run in self.runs], []
        for run in self.runs:
            run.checkpoints, run.progress = Checkpoints(run.folder), Progress()
            if found := run.checkpoints.restore(lambda: self.step.abstract_state(params[0])):
                restored.append(found[0])
                run.progress = Progress(**found[1])
        hosts.meet()
        if not restored:
            return self.step.initial_state(*params)
        (step,) = {run.progress.step for run in self.runs}
        logger.info(f"{self.title}: resuming after step {step}")
        return self.step.place(*restored)

    def _take_steps(self, state: State, stop: StopRequest) -> State:
        """Up to the last step, or to the first after which any host has had a signal."""
        first, last_saved = self.runs[0], time.monotonic()
        with (
            contextlib.closing(self.batches.starting_at(first.progress.step)) as upcoming,
            contextlib.closing(Profiler(first)) as profiler,
        ):
            for number, (batch, inputs, work) in enumerate(upcoming, first.progress.step + 1):
                if not self.step.is_compiled(batch, inputs):
                    with self._paused():
                        self.step.compile(state, batch, inputs)
                        hosts.meet()
                if number in profiler.switches:
                    with self._paused():
                        profiler.switch()
                state, metrics = self.step(state, batch, inputs)
                self._read_metrics()
                self.unread = work, metrics

                if any(number in run.evaluate_at for run in self.runs):
                    with self._paused():
                        self._evaluate(number, state.params)
                if first.has_snapshot_at(number):
                    with self._paused():
                        self._snapshot(number, state.params)
                if any(number == run.trunk_step for run in self.runs):
                    with self._paused():
                        self._keep_trunk(number, state)
                if number == first.steps:
                    self._read_metrics()  # a signal that comes during the last step still gets its checkpoint
                for run in self.runs:
                    run.checkpoints.check()
                overdue = time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS
                stopping, overdue = map(any, zip(*hosts.gather((stop.signal, overdue)), strict=True))
                if stopping:
                    logger.info(
                        f"{self.title}: saving step {number} and stopping. A second Ctrl-C stops at once."
                    )
                if stopping or overdue or self._is_due(number):
                    with self._paused():
                        for run, own in self._finite(state):
                            run.checkpoints.save(number, jax.device_get(own), asdict(run.progress))
                    last_saved = time.monotonic()
                if stopping or all(run.ended for run in self.runs):
                    break
        return state

    def _read_metrics(self) -> None:
        """Each run is charged an equal share of the step, so a group's `train_seconds` add up to its time."""
        if self.unread is None:
            return
        (work, metrics), self.unread = self.unread, None
        rows = self.step.fetch(metrics.values).reshape(len(self.runs), -1).tolist()
        now = time.perf_counter()
        seconds, self.since = (now - self.since) / len(rows), now
        for run, (tokens, flops), row in zip(self.runs, work, rows, strict=True):
            if run.ended:
                continue
            run.progress.step += 1
            run.progress.seconds += seconds
            run.progress.tokens += tokens
            run.progress.flops += flops
            run.progress.together = len(rows)
            named = dict(zip(metrics.terms + metrics.others, row, strict=True))
            if math.isfinite((loss := sum(row[: len(metrics.terms)])) + named["gradient_norm"]):
                run.log(loss, named, self.peak_flops)
            else:
                run.diverge()

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """Keeps the block out of the steps' time."""
        self._read_metrics()
        yield
        self.since = time.perf_counter()

    def _evaluate(self, number: int, params: Params) -> None:
        due = [(run, own) for run, own in self._finite(params) if number in run.evaluate_at]
        found = _side_by_side(lambda run, own: run.evaluate(number, own), due)
        for (run, _), scores in zip(due, found, strict=True):
            if all(math.isfinite(value) for name, value in scores.items() if name.endswith("loss")):
                run.monitor.record(number, "heldout", scores)
            else:
                run.diverge()

    def _snapshot(self, number: int, params: Params) -> None:
        for run, own in self._finite(params):
            run.progress.snapshots[str(number)] = run.progress.tokens
            run.snapshot(number, own)

    def _keep_trunk(self, number: int, state: State) -> None:
        for run, own in self._finite(state):
            kept = Checkpoints(run.folder / TRUNK)
            if number == run.trunk_step and hosts.ask_writer(kept.newest_sound) is None:
                kept.save(number, jax.device_get(own), asdict(run.progress))
                kept.wait()

    def _is_due(self, number: int) -> bool:
        if number == self.runs[0].steps:
            return self.runs[0].checkpoint_at_end
        if number % self.runs[0].config.checkpoint_every:
            return False
        # A group's steps can outrun the disk. It then leaves checkpoints out rather than wait.
        return len(self.runs) == 1 or all(run.checkpoints.is_rested for run in self.runs)

    def _finite(self, placed: Any) -> Iterator[tuple[LiveRun, Any]]:
        """Each run that goes on, with its own part of the state. One whose part is not finite diverges."""
        for run, (own, finite) in zip(self.runs, self.step.by_run(placed), strict=True):
            if finite and not run.ended:
                yield run, own
            elif not run.ended:
                run.diverge()


def _finish(run: LiveRun, params: Params) -> None:
    run.monitor.conclude(run.finish(params, run.progress) or {})
    run.ended = True


def _side_by_side(function: Callable[[LiveRun, Params], Any], calls: list[Any]) -> list[Any]:
    """Scores or saves several runs at once. A lone run stays in this thread, which knows its hosts."""
    if len(calls) == 1:
        return [function(*calls[0])]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(lambda given: function(*given), calls))
