"""Works through a stream of jobs on several cores, in order and in constant memory."""

import collections
import functools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_work: Any = None  # in a worker process


def in_order(
    pool: Executor, work: Callable[[Job], Outcome], jobs: Iterable[Job], ahead: int
) -> Iterator[Outcome]:
    """Unlike `pool.map`, takes only so many jobs ahead of the reader."""
    pending: collections.deque[Future[Outcome]] = collections.deque()
    for job in jobs:
        pending.append(pool.submit(work, job))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_processes(
    work: Callable[[Job], Outcome], jobs: Iterable[Job], most: int
) -> Generator[Outcome, None, None]:
    """Each of at most `most` workers gets its own copy of `work`. With one, this process does it all."""
    if most > 1 and not multiprocessing.current_process().daemon:
        # Its workers neither fork a process that runs JAX nor run the user's script again.
        from joblib.externals import loky

        if (count := min(most, loky.cpu_count())) > 1:
            start = functools.partial(_start, work, os.getpid())
            pool = loky.ProcessPoolExecutor(count, initializer=start, env={"TOKENIZERS_PARALLELISM": "false"})
            try:
                yield from in_order(pool, _run, jobs, 2 * count)
            finally:
                pool.shutdown(kill_workers=True)
            return
    yield from map(work, jobs)


def _start(work: Callable[[Any], Any], parent: int) -> None:
    global _work
    _work = work
    follow_parent(parent)


def follow_parent(parent: int) -> None:
    """This worker leaves Ctrl-C to its parent, and ends when that does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(job: Any) -> Any:
    return _work(job)
