"""Runs what a study still lacks on this machine, beside any other launcher at work in its folder."""

import contextlib
import functools
import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from bert_jax.config.spec import EncoderSpec
from bert_jax.errors import DivergedError
from bert_jax.runs.estimates import step_tokens
from bert_jax.runs.execute import execute_together
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.grouping import even_size, likeness, runs_that_fit
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.studies.planning import Run
from bert_jax.studies.workers import Environment, start_workers

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Grouping:
    """Which runs a worker takes at once."""

    most: int | None = 1  # None for as many as fit
    specs: dict[str, EncoderSpec] = field(default_factory=dict)  # of each arm's model
    memory_share: float = 1  # of a device, for each worker

    def room(self, run: Run) -> int:
        """A fine-tuning batch's size is known only to the worker, which may split the group further."""
        if self.most == 1 or likeness(run.plan) is None:
            return 1
        length, tokens = 1, 0.0
        if isinstance(run.plan, PretrainPlan):
            length, tokens = run.plan.config.data.max_length, step_tokens(run.plan.config)
        return self.most or runs_that_fit(
            self.specs[run.arm], length, tokens, run.plan.config.precision, self.memory_share
        )

    def alike(self, run: Run, others: list[Run]) -> list[Run]:
        like, spec = likeness(run.plan), self.specs[run.arm]
        return [other for other in others if self.specs[other.arm] == spec and likeness(other.plan) == like]


ALONE = Grouping()


def pending(runs: Iterable[Run]) -> list[Run]:
    """Once each, the runs that have not ended and still can."""
    unique: dict[Path, Run] = {}
    for run in runs:
        unique.setdefault(run.folder, run)
    return [run for run in unique.values() if _is_open(run)]


def run_locally(runs: list[Run], environments: list[Environment], grouping: Grouping = ALONE) -> None:
    """In order, as far as each run's start exists. Without `environments` for workers, in this process."""
    if any(isinstance(run.plan, PretrainPlan) and grouping.room(run) > 1 for run in runs):
        # Pretraining first, so that all the arms' fine-tuning can share groups.
        runs = sorted(runs, key=lambda run: not isinstance(run.plan, PretrainPlan))
    waiting = [
        run._replace(title=f"[{number}/{len(runs)}] {run.title}") for number, run in enumerate(runs, 1)
    ]
    active: dict[Future, list[FileLock]] = {}
    workers, work = max(1, len(environments)), functools.partial(run_and_log, most=grouping.most)
    with contextlib.ExitStack() as locks, start_workers(environments) as submit:
        while waiting or active:
            while len(active) < workers:
                in_hand = sum(map(len, active.values()))
                if not (taken := _take_group(waiting, grouping, workers, in_hand)):
                    break
                for _, lock in taken:
                    locks.callback(lock.release)
                active[submit(work, [run for run, _ in taken])] = [lock for _, lock in taken]
            if waiting and not active:
                logger.info("Waiting for runs that another launcher has in hand.")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            for future in wait(active, return_when=FIRST_COMPLETED).done:
                future.result()
                for lock in active.pop(future):
                    lock.release()


def run_and_log(runs: list[Run], most: int | None) -> None:
    """If a run diverges, the study goes on."""
    began = time.monotonic()
    endings = execute_together([(run.plan, run.folder, run.title) for run in runs], most)
    took = f"{time.monotonic() - began:.0f} s" + f" for {len(runs)} runs" * (len(runs) > 1)
    for run, result in zip(runs, endings, strict=True):
        if isinstance(result, DivergedError):
            logger.warning(str(result))
            continue
        shown = result.get("headline") or next(iter(result["metrics"]), None)
        score = f"{shown} {result['metrics'][shown]:.3f}, " if shown else ""
        logger.info(f"{run.title}: {score}{took}")


def _is_open(run: Run) -> bool:
    doomed = run.after is not None and RunFolder(run.after).failure()
    return not doomed and not RunFolder(run.folder).has_ended()


def _startable(runs: list[Run]) -> Iterator[Run]:
    ended = functools.cache(lambda start: RunFolder(start).has_ended())
    return (run for run in runs if run.after is None or ended(run.after))


def _take_group(
    waiting: list[Run], grouping: Grouping, workers: int, in_hand: int
) -> list[tuple[Run, FileLock]]:
    """The first run that can start now, and those that can be trained with it."""
    if (first := next(_take(list(waiting), waiting), None)) is None:
        return []
    if (room := grouping.room(first[0])) == 1:
        return [first]
    ready = list(_startable(waiting))
    if grouping.most is None:  # the other workers get their share
        room = min(room, math.ceil((1 + len(ready) + in_hand) / workers))
    alike = grouping.alike(first[0], ready)
    return [first, *itertools.islice(_take(alike, waiting), even_size(1 + len(alike), room) - 1)]


def _take(wanted: list[Run], waiting: list[Run]) -> Iterator[tuple[Run, FileLock]]:
    """Reserves each that can start now, and removes from `waiting` those and any that have ended meanwhile.

    A run takes seconds to lock its own folder, by when a second launcher would have chosen it too.
    """
    for run in _startable(wanted):
        lock = FileLock(run.folder.parent / ".reserved" / run.folder.name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        if not _is_open(run):
            waiting.remove(run)
        elif not RunFolder(run.folder).busy():
            waiting.remove(run)
            yield run, lock
            continue
        lock.release()
