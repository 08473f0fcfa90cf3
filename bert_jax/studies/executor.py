"""Runs what a study still lacks on this machine, beside any other launcher at work in its folder."""

import collections
import contextlib
import functools
import itertools
import logging
import math
import os
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from statistics import fmean

from filelock import FileLock

from bert_jax import progress
from bert_jax.errors import DivergedError, Interrupted
from bert_jax.runs.execute import execute_together
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.studies.layout import duration
from bert_jax.studies.workers import Environment, start_workers
from bert_jax.training.groups import MOST_RUNS, even_size

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


def pending(runs: Iterable[RunSpec]) -> list[RunSpec]:
    """Once each, the runs that have not ended and still can."""
    unique: dict[Path, RunSpec] = {}
    for run in runs:
        unique.setdefault(run.folder, run)
    return [run for run in unique.values() if is_open(run)]


def run_locally(
    runs: list[RunSpec], environments: list[Environment], most: int | None, models: Mapping[str, Hashable]
) -> None:
    """In order, as far as each run's parent has ended. Without `environments` for workers, in this process.

    A worker gets up to `most` runs whose arms have equal `models`. By default it decides how many fit.
    """
    if most != 1 and any(run.pretrains and run.group_key for run in runs):
        # Pretraining first, so that all the arms' fine-tuning can share groups.
        runs = sorted(runs, key=lambda run: run.stage != "pretrain")
    waiting, workers = list(runs), max(1, len(environments))
    active: dict[Future, list[tuple[RunSpec, FileLock]]] = {}
    clock, began = _Clock(len(runs), workers), time.monotonic()
    with contextlib.ExitStack() as reserved, start_workers(environments) as pool:
        while waiting or active:
            clock.report(waiting)
            in_hand = sum(map(len, active.values()))
            if len(active) < workers and (taken := _take_group(waiting, most, models, workers, in_hand)):
                group, locks = map(list, zip(*taken, strict=True))
                for lock in locks:
                    reserved.callback(lock.release)
                clock.start(group)
                if pool:
                    active[pool.submit(_run_in_worker, group, most)] = taken
                else:
                    run_and_log(group, most)
                    clock.end(group)
                    reserved.close()
                continue
            if waiting and not active:
                logger.info("Waiting for runs that another launcher has in hand.")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            for future in wait(active, return_when=FIRST_COMPLETED).done:
                future.result()
                clock.end([run for run, _ in active[future]])
                for _, lock in active.pop(future):
                    lock.release()
    clock.report([])
    logger.info(f"Made {sum(map(len, clock.took.values()))} run(s) in {duration(time.monotonic() - began)}.")


class _Clock:
    """Expects each run to take as long as those of its kind have: pretraining, the control, or one task."""

    def __init__(self, total: int, workers: int) -> None:
        self.total, self.workers = total, workers
        self.running: dict[Path, tuple[RunSpec, float]] = {}  # with its start
        self.took: dict[Hashable, list[float]] = collections.defaultdict(list)

    def start(self, group: list[RunSpec]) -> None:
        self.running |= {run.folder: (run, time.monotonic()) for run in group}

    def end(self, group: list[RunSpec]) -> None:
        for run in group:
            self.took[_kind(run)].append((time.monotonic() - self.running.pop(run.folder)[1]) / len(group))

    def report(self, waiting: list[RunSpec]) -> None:
        now, usual = time.monotonic(), {kind: fmean(seconds) for kind, seconds in self.took.items()}
        left = [*self.running.values(), *((run, now) for run in waiting)]
        seconds = sum(max(0, usual.get(_kind(run), 0) - (now - start)) for run, start in left) / self.workers
        bound = "about" if all(_kind(run) in usual for run, _ in left) else "at least"
        status = f"{bound} {duration(seconds)} left" if seconds >= 1 else ""
        progress.report_study(self.total - len(left), self.total, status)


def _kind(run: RunSpec) -> Hashable:
    return (run.task, *run.sources.values()) if isinstance(run, FinetuneSpec) else run.trains


def run_and_log(runs: list[RunSpec], most: int | None) -> None:
    """If a run diverges, the study goes on."""
    began = time.monotonic()
    endings = execute_together([(run, run.folder, run.title) for run in runs], most)
    took = f"{time.monotonic() - began:.0f} s" + f" for {len(runs)} runs" * (len(runs) > 1)
    for run, result in zip(runs, endings, strict=True):
        if isinstance(result, DivergedError):
            logger.warning(str(result))
            continue
        shown = result.get("headline") or next(iter(result["metrics"]), None)
        score = f"{shown} {result['metrics'][shown]:.3f}, " if shown else ""
        logger.info(f"{run.title}: {score}{took}", extra=progress.ROUTINE)


def _run_in_worker(runs: list[RunSpec], most: int | None) -> None:
    try:
        run_and_log(runs, most)
    except Interrupted:  # the pool would keep this process alive, waiting for more work
        os._exit(1)


def is_open(run: RunSpec) -> bool:
    doomed = any(RunFolder(path).failure() for path in (run.parent, run.trunk) if path)
    return not doomed and not RunFolder(run.folder).has_ended()


def _startable(runs: list[RunSpec]) -> Iterator[RunSpec]:
    ended = functools.cache(lambda parent: RunFolder(parent).has_ended())
    # A branch of a trunk that diverged never ends.
    failed = functools.cache(lambda trunk: trunk and RunFolder(trunk).failure())
    return (run for run in runs if run.parent is None or ended(run.parent) or failed(run.trunk))


def _take_group(
    waiting: list[RunSpec], most: int | None, models: Mapping[str, Hashable], workers: int, in_hand: int
) -> list[tuple[RunSpec, FileLock]]:
    """The first run that can start now, and those that can be trained with it."""
    taken = list(itertools.islice(_take(list(waiting), waiting), 1))
    if not taken or most == 1 or (key := taken[0][0].group_key) is None:
        return taken
    ready, model = list(_startable(waiting)), models[taken[0][0].arm]
    alike = [run for run in ready if models[run.arm] == model and run.group_key == key]
    share = math.ceil((1 + len(ready) + in_hand) / workers)  # the other workers get theirs
    size = even_size(1 + len(alike), most or min(share, MOST_RUNS))
    return taken + list(itertools.islice(_take(alike, waiting), size - 1))


def _take(wanted: list[RunSpec], waiting: list[RunSpec]) -> Iterator[tuple[RunSpec, FileLock]]:
    """Reserves each that can start now, and removes from `waiting` those and any that have ended since."""
    for run in _startable(wanted):
        if lock := RunFolder(run.folder).reserve():
            waiting.remove(run)
            if is_open(run):
                yield run, lock
            else:
                lock.release()
