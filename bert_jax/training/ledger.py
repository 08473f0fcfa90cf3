"""Keeps each run's account of its steps: its progress, its log, and whether it has diverged."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bert_jax.backend.hardware import peak_flops
from bert_jax.config.schedules import learning_rate
from bert_jax.errors import DivergedError
from bert_jax.training.batches import Step, Work
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.job import Job, Progress
from bert_jax.training.monitor import Monitor
from bert_jax.training.step import Metrics

_FINAL_SHARE = 0.05  # of the steps, over which the reported training loss is averaged


@dataclass
class Account:
    job: Job
    checkpoints: Checkpoints
    progress: Progress
    monitor: Monitor
    failure: DivergedError | None = None


class Ledger:
    """Reads each step's metrics only once the next is under way, so that the devices never wait."""

    def __init__(self, accounts: list[Account], fetch: Callable[[Any], Any]) -> None:
        self.accounts, self.fetch = accounts, fetch
        self._peak = peak_flops(accounts[0].job.objective.model.precision)
        self._pending: tuple[Step, Metrics] | None = None
        self._since = time.perf_counter()

    def enter(self, given: Step, metrics: Metrics) -> None:
        self.settle()
        self._pending = given, metrics

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.settle()
        yield
        self._since = time.perf_counter()

    def fail(self, account: Account) -> None:
        """The run's slot in the step stays, and nothing more is read from it. Raises if it was the last."""
        job = account.job
        account.failure = DivergedError(
            f"{job.title} diverged at step {account.progress.step}: its loss, gradient or weights are not "
            f"finite. Try a train.learning_rate below {job.config.learning_rate:g}."
        )
        job.on_divergence(account.failure)
        if all(each.failure for each in self.accounts):
            raise account.failure

    def settle(self) -> None:
        if self._pending is None:
            return
        (given, metrics), self._pending = self._pending, None
        rows = self.fetch(metrics.values).reshape(len(self.accounts), -1).tolist()
        now = time.perf_counter()
        seconds, self._since = (now - self._since) / len(rows), now
        for account, work, row in zip(self.accounts, given.work, rows, strict=True):
            if account.failure is None:
                values = dict(zip(metrics.terms + metrics.others, row, strict=True))
                self._book(account, work, seconds, sum(row[: len(metrics.terms)]), values)

    def _book(
        self, account: Account, work: Work, seconds: float, loss: float, values: dict[str, float]
    ) -> None:
        job, progress = account.job, account.progress
        progress.step += 1
        progress.seconds += seconds
        progress.tokens += work.tokens
        progress.flops += work.flops
        progress.together = len(self.accounts)
        if not math.isfinite(loss + values["gradient_norm"]):
            self.fail(account)
            return

        final_steps = math.ceil(_FINAL_SHARE * job.steps)
        if progress.step > job.steps - final_steps:
            for name in filter(lambda name: name != "gradient_norm", values):
                progress.final_losses[name] = (
                    progress.final_losses.get(name, 0.0) + values[name] / final_steps
                )
        utilisation = progress.flops / progress.seconds / self._peak if self._peak else 0
        left = progress.together * progress.seconds * (job.steps / progress.step - 1)
        account.monitor.show(progress.step, loss, progress.tokens_per_second, utilisation, left)
        if progress.step % job.config.log_every == 0 or progress.step in (1, job.steps):
            rate = learning_rate(job.config, progress.step - 1, job.steps)
            values |= {"learning_rate": rate} | progress.rates
            values |= {"flop_utilisation": utilisation} if utilisation else {}
            account.monitor.record(progress.step, "train", values | {"tokens": progress.tokens})
