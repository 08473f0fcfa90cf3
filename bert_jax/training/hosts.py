"""Keeps the processes of one run in step. With one process, nothing here waits or costs anything.

They talk through JAX's coordinator, not through the devices: a wait for the devices can't be broken off
when a host fails, and this one can. So hosts meet here before each program that spans them.
"""

import contextlib
import itertools
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from bert_jax.errors import DivergedError, Interrupted, UserError

Value = TypeVar("Value")

_POLL_MILLISECONDS = 500
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# How long a host that ends waits for the others. Past it, JAX ends them all.
_PARTING = {"shutdown_timeout_seconds": 60}
_SHARED_AUTOTUNING = "--xla_gpu_shard_autotuning"
_run_numbers = itertools.count()


@dataclass
class _Team:
    store: Any  # the coordinator's client
    index: int
    count: int
    name: str
    rounds: int = 0

    def gather(self, value: Any) -> list[Any]:
        self.rounds += 1
        here = f"{self.name}/{self.rounds}"
        if self.index:
            self.store.key_value_set(f"{here}/{self.index}", json.dumps(value))
            return json.loads(self._wait_for(f"{here}/all"))
        others = [json.loads(self._wait_for(f"{here}/{index}")) for index in range(1, self.count)]
        everyone = json.dumps([value, *others])
        self.store.key_value_set(f"{here}/all", everyone)
        self.store.key_value_delete(f"{self.name}/{self.rounds - 1}")
        return json.loads(everyone)

    def announce(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            failure = {"signal": getattr(error, "signal", signal.SIGINT), "message": str(error) or "Stopped."}
        else:
            message = str(error) if isinstance(error, UserError) else repr(error)
            failure = {"diverged": isinstance(error, DivergedError), "message": message}
        if not self._failures():
            self.store.key_value_set(f"{self.name}/failures/{self.index}", json.dumps(failure))

    def _failures(self) -> list[tuple[str, str]]:
        return self.store.key_value_dir_get(f"{self.name}/failures")

    def _wait_for(self, key: str) -> str:
        failures: list[tuple[str, str]] = []
        while True:
            try:
                return self.store.blocking_key_value_get(key, _POLL_MILLISECONDS)
            except RuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise
            if failures:
                raise _error_of(*failures[0])
            # One more try follows: the key may have been set just before the failure.
            failures = self._failures()


def _error_of(key: str, announced: str) -> BaseException:
    failure = json.loads(announced)
    if "signal" in failure:
        return Interrupted(failure["message"], failure["signal"])
    if failure["diverged"]:
        return DivergedError(failure["message"])
    return UserError(f"Process {key.rpartition('/')[2]} failed: {failure['message']}")


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


@contextlib.contextmanager
def together(store: Any, index: int, count: int) -> Iterator[None]:
    """In the block, this thread is one of `count` that make the same calls. If one fails, all do."""
    team = _Team(store, index, count, f"bert_jax/{next(_run_numbers)}")
    token = _team.set(team)
    try:
        yield
        meet()
    except BaseException as error:
        with contextlib.suppress(RuntimeError):  # the coordinator may be what failed
            team.announce(error)
        raise
    finally:
        _team.reset(token)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """In the block, this host talks to no other, and so may make calls that they don't."""
    token = _team.set(None)
    try:
        yield
    finally:
        _team.reset(token)


def count() -> int:
    return team.count if (team := _team.get()) else 1


def index() -> int:
    return team.index if (team := _team.get()) else 0


def writes() -> bool:
    """Whether this is the one host that writes to the run's folder."""
    return index() == 0


def gather(value: Value) -> list[Value]:
    """Each host's value, which must suit JSON."""
    return team.gather(value) if (team := _team.get()) else [value]


def meet() -> None:
    gather(None)


def ask_writer(question: Callable[[], Value]) -> Value:
    """Only the writer calls `question`, and all get its answer: others may see the folder late."""
    answer: Any = None
    if writes():
        with alone():
            answer = question()
    return gather(answer)[0]


def require_same(what: str, value: Any) -> None:
    values = gather(value)
    for other, theirs in enumerate(values):
        if theirs != values[0]:
            raise UserError(
                f"The hosts differ in {what}: process 0 has {values[0]} and process {other} has {theirs}. "
                "Run the same command on machines of one kind."
            )


def joined() -> contextlib.AbstractContextManager[None]:
    """`together` with the hosts that the environment names, if any. It must precede any use of a device."""
    if (options := joining_options(os.environ)) is None and "jax" not in sys.modules:
        return contextlib.nullcontext()
    import jax

    if options is not None and not jax.distributed.is_initialized():
        # That service would swallow SIGTERM outside training, where it should end the process.
        jax.config.update("jax_enable_preemption_service", False)
        # A host that finds a program in its own cache would leave the others waiting for its share.
        if _SHARED_AUTOTUNING not in (flags := os.environ.get("XLA_FLAGS", "")):
            os.environ["XLA_FLAGS"] = f"{flags} {_SHARED_AUTOTUNING}=false".strip()
        try:
            jax.distributed.initialize(**options)
        except ValueError as error:
            raise UserError(
                f"JAX found no pod or job to join ({error}). Unset BERT_JAX_COORDINATOR, or set it to the "
                "host:port of process 0, with BERT_JAX_PROCESSES and BERT_JAX_PROCESS_ID."
            ) from None
    if not jax.distributed.is_initialized():
        return contextlib.nullcontext()
    from jax._src.distributed import global_state as state  # JAX has no public name for the client

    if state.num_processes != jax.process_count():
        raise UserError(
            f"{state.num_processes} processes joined, but JAX sees the devices of {jax.process_count()}. "
            "Run the command once on each host of one pod or job."
        )
    # On a TPU pod, the devices number the hosts in another order than the coordinator does.
    return together(state.client, jax.process_index(), jax.process_count())


def joining_options(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process on its own."""
    address = environment.get("BERT_JAX_COORDINATOR")
    count, index, devices = (
        environment.get(f"BERT_JAX_{name}", "").strip()
        for name in ("PROCESSES", "PROCESS_ID", "LOCAL_DEVICES")
    )
    if not address and count in ("", "1"):
        return None
    ids = devices.replace(",", " ").split()
    if not all(map(str.isdecimal, ids)):
        raise UserError(f"BERT_JAX_LOCAL_DEVICES must be ids such as 0,1, not {devices!r}.")
    # With auto too: under Slurm or MPI, JAX would give each process a single GPU.
    shared = _PARTING | {"local_device_ids": [int(each) for each in ids] or None}
    if address == "auto":
        return shared
    host, _, port = (address or "").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise UserError(f"BERT_JAX_COORDINATOR must be the host:port of process 0, or auto, not {address!r}.")
    if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise UserError(
            "BERT_JAX_PROCESSES must be the number of processes and BERT_JAX_PROCESS_ID this one's, "
            f"counted from 0, not {count!r} and {index!r}."
        )
    return shared | {
        "coordinator_address": address,
        "coordinator_bind_address": address if host in _LOOPBACK else None,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
    }
