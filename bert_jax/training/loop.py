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

from bert_jax.config.sections import TrainConfig
from bert_jax.errors import DivergedError
from bert_jax.models.hardware import shard_costs
from bert_jax.models.model import Params
from bert_jax.tasks.objective import Objective
from bert_jax.training.batches import Batches, Source, Step
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.monitor import Monitor
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import parallel_step

logger = logging.getLogger(__name__)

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
    short_phase: tuple[int, int] | None = None  # the first so many steps have examples of at most this length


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
    step = parallel_step(job.objective, Optimizer.of(job.config), job.config.parallel)
    costs = shard_costs(job.objective.model.spec, job.longest)
    batches = Batches(job.source, job.longest, job.config, job.steps, job.seed, costs, step)

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(job.folder / "checkpoints")))
        state, progress = step.initial_state(params), Progress()
        if restored := checkpoints.restore(state):
            state, progress = restored[0], Progress(**restored[1])
            logger.info("%s: resuming after step %d", job.title, progress.step)
        state = step.place(state)
        monitor = stack.enter_context(
            contextlib.closing(Monitor(job.folder, job.title, progress.step, job.steps))
        )
        upcoming = stack.enter_context(contextlib.closing(batches.starting_at(progress.step)))
        ledger = _Ledger(job, progress, monitor, step.fetch)

        for number, given in enumerate(upcoming, progress.step + 1):
            if not step.is_compiled(given.batch):
                with ledger.paused():
                    step.compile(state, given.batch, given.inputs)
            state, figures = step(state, given.batch, given.inputs)
            ledger.enter(given, figures)

            if number in job.evaluate_at:
                with ledger.paused():
                    monitor.record(number, "heldout", job.evaluate(number, step.fetch(state.params)))
            if number % job.config.checkpoint_every == 0 or (number == job.steps and job.checkpoint_at_end):
                with ledger.paused():
                    checkpoints.save(number, step.fetch(state), asdict(progress))
        ledger.settle()
        return step.fetch(state.params), progress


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
            raise DivergedError(
                f"{job.title} diverged at step {progress.step}: its loss or gradient is not finite. "
                f"Try a train.learning_rate below {job.config.learning_rate:g}."
            )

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
