"""Worker processes, each with a core, some GPUs or a part of one. A small run gains little from more."""

import contextlib
import logging
import logging.handlers
import multiprocessing
import operator
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from bert_jax.data.workers import follow_parent
from bert_jax.errors import Interrupted, UserError
from bert_jax.process import tune_worker

logger = logging.getLogger(__name__)

Environment = dict[str, str]

_MOST_CPU_WORKERS = 4  # each takes up to a gigabyte
# NPROC is XLA's number of threads. Sums are then split alike, and results equal, on any number of cores.
_ONE_CORE = {"NPROC": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_MEMORY_FRACTION, _PREALLOCATE = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE"
_SHARED_MEMORY = 0.8  # of a GPU, among its workers; each also needs some outside JAX's allocator


def share_a_gpu(environments: list[Environment]) -> bool:
    return any(_MEMORY_FRACTION in environment for environment in environments)


def visible_gpus() -> int:
    """At most so many. Asking JAX would open them all."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len(visible.replace(",", " ").split())
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


@contextlib.contextmanager
def calling(apart: bool) -> Iterator[Callable[..., Any]]:
    """Yields `call(function, *arguments)`. Calls made `apart` share a process, whose end frees its GPUs."""
    with start_workers([{_PREALLOCATE: "false"}] * apart) as pool:
        yield (lambda *given: pool.submit(*given).result()) if pool else operator.call


def device_platforms() -> list[str]:
    """Of this host's devices."""
    import jax

    from bert_jax.training.devices import require_allotted

    require_allotted()
    return [device.platform for device in jax.local_devices()]


def worker_environments(
    platforms: list[str], wanted: int | None, parallel_runs: int, tiny: bool, sharded: bool
) -> list[Environment]:
    """One for each worker, or none if runs take turns on all devices. Each device has a platform."""
    if platforms == ["cpu"] and (tiny or (wanted or 1) > 1):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return [_ONE_CORE] * (wanted or min(cores or 1, _MOST_CPU_WORKERS))
    if platforms[0] != "gpu":
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[: len(platforms)] if visible else list(map(str, range(len(platforms))))
    divisors = [count for count in range(1, len(gpus) + 1) if len(gpus) % count == 0]
    if wanted is not None and wanted not in divisors:
        if wanted % len(gpus):
            raise UserError(
                f"{wanted} workers can't share {len(gpus)} GPUs evenly. "
                f"Choose from {divisors}, or a multiple of {len(gpus)}."
            )
        each = wanted // len(gpus)
        # JAX refuses to start if the variable's older name is set too.
        part = {_MEMORY_FRACTION: f"{_SHARED_MEMORY / each:.4f}", "XLA_PYTHON_CLIENT_MEM_FRACTION": ""}
        return [{"CUDA_VISIBLE_DEVICES": gpu} | part for gpu in gpus * each]
    workers = wanted or (1 if sharded else max(count for count in divisors if count <= parallel_runs))
    size = len(gpus) // workers
    groups = [",".join(gpus[first : first + size]) for first in range(0, len(gpus), size)]
    return [{"CUDA_VISIBLE_DEVICES": group} for group in groups] if workers > 1 else []


@contextlib.contextmanager
def start_workers(environments: list[Environment]) -> Iterator[ProcessPoolExecutor | None]:
    """On an error or a signal, all workers checkpoint and stop."""
    if not environments:
        yield None
        return
    context = multiprocessing.get_context("spawn")
    log, unused = context.Queue(), context.SimpleQueue()
    for environment in environments:
        unused.put(environment)
    relay = logging.handlers.QueueListener(log, logging.getLogger("bert_jax"))  # type: ignore[arg-type]
    relay.start()
    pool = ProcessPoolExecutor(len(environments), context, _start_worker, (log, unused, os.getpid()))
    handlers = {number: signal.signal(number, _interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield pool
    except BrokenProcessPool:
        _stop_workers()
        raise UserError("A worker was killed, perhaps for memory. Run again, with fewer --workers.") from None
    except BaseException:
        _stop_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    relay.stop()


def _interrupt(number: int, frame: Any) -> None:
    raise Interrupted("The study has stopped. The same command carries on.", number)


def _stop_workers() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler may send several
    workers = multiprocessing.active_children()
    try:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()
    finally:  # a second Ctrl-C
        for worker in workers:
            worker.kill()


def _start_worker(log: Any, unused: Any, parent: int) -> None:
    os.environ.update(unused.get())
    tune_worker()  # before any thread starts, which would open an arena that others then share
    follow_parent(parent)
    package = logging.getLogger("bert_jax")
    package.setLevel(logging.INFO)
    package.handlers, package.propagate = [logging.handlers.QueueHandler(log)], False
