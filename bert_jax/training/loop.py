"""The one training loop. It drives a list of runs, which take each step together."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import jax

from bert_jax.backend import Params
from bert_jax.training import hosts
from bert_jax.training.batches import Batches
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.job import Job, Progress
from bert_jax.training.ledger import Account, Ledger
from bert_jax.training.monitor import Monitor
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import JitStep, parallel_step
from bert_jax.training.signals import StopRequest, deferring_signals, stopped
from bert_jax.training.step import State

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKPOINTS = 600
_THREADS = 8

Trained = tuple[Params, Progress]


def train(job: Job, params: Params) -> Trained:
    """Trains from `params`, or from the folder's newest checkpoint. Returns weights on the host."""
    (trained,) = train_together([job], [params])
    assert trained is not None
    return trained


def train_together(jobs: Sequence[Job], params: Sequence[Params]) -> list[Trained | None]:
    """The jobs must have one `program` and resume at one step. The weights of several stay on a device.

    A run that diverges gives None. If all do, the last one's error is raised.
    """
    first = jobs[0]
    config, objective = first.config, first.objective
    hosts.require_same(
        "devices and precision", f"{jax.local_device_count()} devices in {objective.model.precision}"
    )
    step = parallel_step(objective, Optimizer.of(config), config.parallel, config.shard, len(jobs) > 1)
    batches = Batches(jobs, step)
    checkpoints = [Checkpoints(job.folder) for job in jobs]
    state, progresses = _starting_point(jobs, params, step, checkpoints)

    with deferring_signals() as stop:
        try:
            with contextlib.ExitStack() as monitors:
                accounts = []
                for job, saved, progress in zip(jobs, checkpoints, progresses, strict=True):
                    monitor = Monitor(job.folder, job.title, progress.step, job.steps)
                    monitors.callback(monitor.close)
                    accounts.append(Account(job, saved, progress, monitor))
                ledger = Ledger(accounts, step.fetch)
                state = _take_steps(ledger, state, step, batches, stop)
        finally:
            for saved in () if stop.is_urgent else checkpoints:
                saved.wait()
        weights = {account.job.folder: each for account, each in _sound(ledger, step, state.params)}
    # After the handlers are gone, so that no signal falls between.
    if signal := max(hosts.gather(stop.signal)):
        raise stopped(_title(jobs), signal, max(progress.step for progress in progresses))
    return [None if each.failure else (weights[each.job.folder], each.progress) for each in accounts]


def side_by_side(function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> list[Any]:
    """Scores or saves several runs at once. A lone run stays in this thread, which knows its hosts."""
    if len(calls) == 1:
        return [function(*calls[0])]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(lambda given: function(*given), calls))


def _title(jobs: Sequence[Job]) -> str:
    return jobs[0].title + f" and {len(jobs) - 1} more" * (len(jobs) > 1)


def _starting_point(
    jobs: Sequence[Job], params: Sequence[Params], step: JitStep, checkpoints: list[Checkpoints]
) -> tuple[State, list[Progress]]:
    restored = [
        found for each in checkpoints if (found := each.restore(lambda: step.abstract_state(params[0])))
    ]
    hosts.meet()
    if not restored:
        return step.initial_state(*params), [Progress() for _ in jobs]
    states, saved = zip(*restored, strict=True)
    assert [progress["step"] for progress in saved] == [saved[0]["step"]] * len(jobs)
    logger.info("%s: resuming after step %d", _title(jobs), saved[0]["step"])
    return step.place(*states), [Progress(**progress) for progress in saved]


def _take_steps(ledger: Ledger, state: State, step: JitStep, batches: Batches, stop: StopRequest) -> State:
    """Up to the last step, or to the first after which any host has had a signal."""
    accounts, last_saved = ledger.accounts, time.monotonic()
    job, done = accounts[0].job, accounts[0].progress.step
    with contextlib.closing(batches.starting_at(done)) as upcoming:
        for number, given in enumerate(upcoming, done + 1):
            if not step.is_compiled(given.batch, given.inputs):
                with ledger.paused():
                    step.compile(state, given.batch, given.inputs)
                    hosts.meet()
            state, metrics = step(state, given.batch, given.inputs)
            ledger.enter(given, metrics)

            if any(number in each.job.evaluate_at for each in accounts):
                with ledger.paused():
                    _evaluate(ledger, number, list(_sound(ledger, step, state.params)))
            if number == job.steps:
                ledger.settle()  # a signal that comes during the last step still gets its checkpoint
            for each in accounts:
                each.checkpoints.check()
            overdue = time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS
            signals, overdues = zip(*hosts.gather((stop.signal, overdue)), strict=True)
            if any(signals) or any(overdues) or _is_due(accounts, number):
                if any(signals):
                    title = _title([each.job for each in accounts])
                    logger.info(f"{title}: saving step {number} and stopping. A second Ctrl-C stops at once.")
                with ledger.paused():
                    for account, own in _sound(ledger, step, state):
                        account.checkpoints.save(number, jax.device_get(own), asdict(account.progress))
                last_saved = time.monotonic()
            if any(signals):
                break
    return state


def _is_due(accounts: list[Account], number: int) -> bool:
    job = accounts[0].job
    if number == job.steps:
        return job.checkpoint_at_end
    if number % job.config.checkpoint_every:
        return False
    # A group's steps can outrun the disk. It then leaves checkpoints out rather than wait.
    return len(accounts) == 1 or all(each.checkpoints.is_rested for each in accounts)


def _sound(ledger: Ledger, step: JitStep, placed: Any) -> Iterator[tuple[Account, Any]]:
    """Each live run with its own part of the state. One whose part is not finite fails."""
    for account, (own, finite) in zip(ledger.accounts, step.by_run(placed), strict=True):
        if account.failure is None and finite:
            yield account, own
        elif account.failure is None:
            ledger.fail(account)


def _evaluate(ledger: Ledger, number: int, runs: list[tuple[Account, Params]]) -> None:
    runs = [(account, params) for account, params in runs if number in account.job.evaluate_at]
    found = side_by_side(lambda account, params: account.job.evaluate(number, params), runs)
    for (account, _), scores in zip(runs, found, strict=True):
        if all(math.isfinite(value) for name, value in scores.items() if name.endswith("loss")):
            account.monitor.record(number, "heldout", scores)
        else:
            ledger.fail(account)
