"""Runs what a study still lacks on this machine, beside any other launcher at work in its folder."""

import contextlib
import logging
import time
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from filelock import FileLock, Timeout

from bert_jax.errors import DivergedError
from bert_jax.runs.execute import execute
from bert_jax.runs.folder import RunFolder
from bert_jax.studies.planning import Run
from bert_jax.studies.workers import Environment, start_workers

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


def pending(runs: Iterable[Run]) -> list[Run]:
    """Once each, the runs that have not ended and still can."""
    unique: dict[Path, Run] = {}
    for run in runs:
        unique.setdefault(run.folder, run)
    return [run for run in unique.values() if _is_open(run)]


def run_locally(runs: list[Run], environments: list[Environment]) -> None:
    """In order, as far as each run's start exists. Without `environments` for workers, in this process."""
    waiting = [
        run._replace(title=f"[{number}/{len(runs)}] {run.title}") for number, run in enumerate(runs, 1)
    ]
    active: dict[Future, FileLock] = {}
    with contextlib.ExitStack() as locks, start_workers(environments) as submit:
        while waiting or active:
            while len(active) < max(1, len(environments)) and (taken := _take_next(waiting)):
                run, lock = taken
                locks.callback(lock.release)
                active[submit(run_and_log, run)] = lock
            if waiting and not active:
                logger.info("Waiting for runs that another launcher has in hand.")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            for future in wait(active, return_when=FIRST_COMPLETED).done:
                future.result()
                active.pop(future).release()


def run_and_log(run: Run) -> None:
    """If the run diverges, the study goes on."""
    began = time.monotonic()
    try:
        result = execute(run.plan, run.folder, run.title)
    except DivergedError as error:
        logger.warning(str(error))
        return
    shown = result.get("headline") or next(iter(result["metrics"]), None)
    score = f"{shown} {result['metrics'][shown]:.3f}, " if shown else ""
    logger.info(f"{run.title}: {score}{time.monotonic() - began:.0f} s")


def _is_open(run: Run) -> bool:
    doomed = run.after is not None and RunFolder(run.after).failure()
    return not doomed and RunFolder(run.folder).state() not in ("finished", "diverged")


def _take_next(waiting: list[Run]) -> tuple[Run, FileLock] | None:
    """Removes and reserves the first run that can start now, and drops those that have ended meanwhile.

    A run takes seconds to lock its own folder, by when a second launcher would have chosen it too.
    """
    for run in list(waiting):
        if run.after is not None and _is_open(Run("", run.plan, run.after)):
            continue
        lock = FileLock(run.folder.parent / ".reserved" / run.folder.name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        if not _is_open(run):
            waiting.remove(run)
        elif not RunFolder(run.folder).busy():
            waiting.remove(run)
            return run, lock
        lock.release()
    return None
