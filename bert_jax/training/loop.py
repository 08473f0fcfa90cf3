"""The one training loop."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bert_jax.config.sections import TrainConfig
from bert_jax.errors import DivergedError
from bert_jax.models.model import Params
from bert_jax.tasks.objective import Objective
from bert_jax.training import hosts
from bert_jax.training.batches import Batches, Source, Step
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.monitor import Monitor
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import JitStep, parallel_step
from bert_jax.training.signals import StopRequest, deferring_signals, stopped
from bert_jax.training.step import State

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKPOINTS = 600
_FINAL_SHARE = 0.05  # of the steps, over which the reported training loss is averaged


@dataclass(frozen=True)
class Job:
    objective: Objective
    source: Source
    longest: int  # example, in tokens
    steps: int
    seed: int
    config: TrainConfig
    folder: Path
    title: str
    evaluate: Callable[[int, Params], dict[str, float]] = lambda step, params: {}
    evaluate_at: Container[int] = ()
    checkpoint_at_end: bool = True
    short_phase: tuple[int, int] = (0, 0)  # the first so many steps have examples of at most this length

    @property
    def longest_from(self) -> dict[int, int]:
        """The longest example of each phase, by the phase's first step."""
        short_steps, short = self.short_phase
        return {0: short} if short_steps >= self.steps else {0: short, short_steps: self.longest}


@dataclass
class Progress:
    """Saved with each checkpoint."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0  # in steps alone: no compilation, evaluation or saving
    final_losses: dict[str, float] = field(default_factory=dict)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


def train(job: Job, params: Params) -> tuple[Params, Progress]:
    """Trains from `params`, or from the folder's newest checkpoint. Returns weights on the host."""
    config, model = job.config, job.objective.model
    hosts.require_same("devices and precision", f"{jax.local_device_count()} devices in {model.precision}")
    step = parallel_step(job.objective, Optimizer.of(config), config.parallel, config.shard, config.remat)
    batches = Batches(job.source, job.longest_from, config, job.steps, job.seed, model.spec, step)
    checkpoints = Checkpoints(job.folder / "checkpoints")
    state, progress = _starting_point(job, params, step, checkpoints)

    with deferring_signals() as stop:
        try:
            state = _take_steps(job, state, progress, step, batches, checkpoints, stop)
        finally:
            if not stop.is_urgent:
                checkpoints.wait()
        params = _finite(job, progress.step, step.fetch(state.params))
    # After the handlers are gone, so that no signal falls between.
    if signal := max(hosts.gather(stop.signal)):
        raise stopped(job.title, signal, progress.step)
    return params, progress


def _starting_point(
    job: Job, params: Params, step: JitStep, checkpoints: Checkpoints
) -> tuple[State, Progress]:
    restored = checkpoints.restore(step.abstract_state(params))
    hosts.meet()
    if restored is None:
        return step.initial_state(params), Progress()
    logger.info("%s: resuming after step %d", job.title, restored[1]["step"])
    return step.place(restored[0]), Progress(**restored[1])


def _take_steps(
    job: Job,
    state: State,
    progress: Progress,
    step: JitStep,
    batches: Batches,
    checkpoints: Checkpoints,
    stop: StopRequest,
) -> State:
    """Up to the last step, or to the first after which any host has had a signal."""
    with (
        contextlib.closing(Monitor(job.folder, job.title, progress.step, job.steps)) as monitor,
        contextlib.closing(batches.starting_at(progress.step)) as upcoming,
    ):
        ledger, last_saved = _Ledger(job, progress, monitor, step.fetch), time.monotonic()
        for number, given in enumerate(upcoming, progress.step + 1):
            if not step.is_compiled(given.batch):
                with ledger.paused():
                    step.compile(state, given.batch, given.inputs)
                    hosts.meet()
            state, figures = step(state, given.batch, given.inputs)
            ledger.enter(given, figures)

            if number in job.evaluate_at:
                with ledger.paused():
                    scores = job.evaluate(number, _finite(job, number, step.fetch(state.params)))
                    _finite(job, number, [value for name, value in scores.items() if name.endswith("loss")])
                    monitor.record(number, "heldout", scores)
            if number == job.steps:
                ledger.settle()  # a signal that comes during the last step still gets its checkpoint
            checkpoints.check()
            overdue = time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS
            signals, overdues = zip(*hosts.gather((stop.signal, overdue)), strict=True)
            at_end = number == job.steps and job.checkpoint_at_end
            if any(signals) or any(overdues) or at_end or number % job.config.checkpoint_every == 0:
                if any(signals):
                    logger.info(
                        f"{job.title}: saving step {number} and stopping. A second Ctrl-C stops at once."
                    )
                with ledger.paused():
                    checkpoints.save(number, _finite(job, number, step.fetch(state)), asdict(progress))
                last_saved = time.monotonic()
            if any(signals):
                break
    return state


def _finite(job: Job, step: int, values: Any) -> Any:
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(values)):
        raise _diverged(job, step)
    return values


def _diverged(job: Job, step: int) -> DivergedError:
    return DivergedError(
        f"{job.title} diverged at step {step}: its loss, gradient or weights are not finite. "
        f"Try a train.learning_rate below {job.config.learning_rate:g}."
    )


class _Ledger:
    """Reads each step's figures only once the next is under way, so that the devices never wait."""

    def __init__(self, job: Job, progress: Progress, monitor: Monitor, fetch: Callable[[Any], Any]) -> None:
        self.job, self.progress, self.monitor, self.fetch = job, progress, monitor, fetch
        self._pending: tuple[Step, jax.Array] | None = None
        self._since = time.perf_counter()

    def enter(self, given: Step, figures: jax.Array) -> None:
        self.settle()
        self._pending = given, figures

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.settle()
        yield
        self._since = time.perf_counter()

    def settle(self) -> None:
        if self._pending is None:
            return
        (given, figures), self._pending = self._pending, None
        job, progress = self.job, self.progress
        *terms, gradient_norm = self.fetch(figures).tolist()
        now = time.perf_counter()
        progress.seconds, self._since = progress.seconds + now - self._since, now
        progress.step += 1
        progress.tokens += given.tokens
        if not math.isfinite(sum(terms) + gradient_norm):
            raise _diverged(job, progress.step)

        losses = dict(zip(job.objective.terms, terms, strict=True))
        final_steps = math.ceil(_FINAL_SHARE * job.steps)
        if progress.step > job.steps - final_steps:
            for name, loss in losses.items():
                progress.final_losses[name] = progress.final_losses.get(name, 0.0) + loss / final_steps
        speed = progress.tokens_per_second
        self.monitor.show(
            progress.step, sum(terms), speed, progress.seconds * (job.steps / progress.step - 1)
        )
        if progress.step % job.config.log_every == 0 or progress.step in (1, job.steps):
            rate = float(given.inputs.learning_rate)
            others = {"gradient_norm": gradient_norm, "learning_rate": rate, "tokens_per_second": speed}
            self.monitor.record(progress.step, "train", losses | others | {"tokens": progress.tokens})
