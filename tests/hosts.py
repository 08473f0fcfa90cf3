"""Runs jobs on several processes over loopback. As a program, it is one of those processes."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest

import bert_jax
from bert_jax.cli import app
from bert_jax.errors import Interrupted, UserError
from bert_jax.training import checkpoints
from bert_jax.training.monitor import Monitor
from tests.corpora import TINY_RUN

SETTINGS = TINY_RUN | {
    "model.num_layers": 1,
    "train.steps": 12,
    "train.learning_rate": 1e-2,
    "train.log_every": 1,
    "train.checkpoint_every": 4,
}


def pretraining(corpus, out, settings=None, **faults):
    """A job. `faults` says what befalls `host0` or `host1` after step 5."""
    given = {"corpus": str(corpus), "model": "bert-tiny", "out": str(out)}
    return given | {"settings": SETTINGS | (settings or {}), "faults": faults}


def command(folder, *arguments, **faults):
    """A job that gives what the command printed."""
    return {"folder": str(folder), "arguments": list(map(str, arguments)), "faults": faults}


def start(jobs, scratch, processes, devices):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        team = {"BERT_JAX_COORDINATOR": f"127.0.0.1:{probe.getsockname()[1]}"} if processes > 1 else {}
    environment = (
        os.environ | team | {"JAX_NUM_CPU_DEVICES": str(devices), "BERT_JAX_PROCESSES": str(processes)}
    )
    return [
        subprocess.Popen(
            [sys.executable, "-m", "tests.hosts", json.dumps(jobs), scratch / f"host{index}.json"],
            cwd=Path(__file__).parents[1],
            env=environment | {"BERT_JAX_PROCESS_ID": str(index)},
        )
        for index in range(processes)
    ]


def run(jobs, scratch, processes=2, devices=2):
    """For each job, the metrics or the error of each process."""
    started = start(jobs, scratch, processes, devices)
    try:
        assert [process.wait(600) for process in started] == [0] * processes
    finally:
        for process in started:
            process.kill()
    endings = [json.loads((scratch / f"host{index}.json").read_text()) for index in range(processes)]
    return {name: [ending[name] for ending in endings] for name in jobs}


def losses(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [[line["step"], *(line[name] for name in line if name.endswith("loss"))] for line in lines]


def without_rates(metrics):
    return {name: value for name, value in metrics.items() if not name.endswith("_per_second")}


def assert_same_losses(folder, reference):
    assert len(losses(reference)) > 10
    assert losses(folder) == [pytest.approx(line, abs=1e-5, rel=0) for line in losses(reference)]


def _do(job):
    show, fault = Monitor.show, job.pop("faults", {}).get(f"host{os.environ['BERT_JAX_PROCESS_ID']}")
    if fault == "seed":
        job["settings"]["seed"] = 1

    def faulty(monitor, step, *others):
        show(monitor, step, *others)
        if step == 5 and fault == "memory":
            raise MemoryError
        if step == 5 and fault in ("SIGTERM", "SIGKILL"):
            os.kill(os.getpid(), getattr(signal, fault))

    disk = (
        mock.Mock(side_effect=PermissionError("read-only")) if fault == "disk" else checkpoints._save_arrays
    )
    with mock.patch.object(Monitor, "show", faulty), mock.patch.object(checkpoints, "_save_arrays", disk):
        try:
            if "arguments" in job:
                return _printed(**job)
            return (bert_jax.finetune if "task" in job else bert_jax.pretrain)(**job)
        except (UserError, Interrupted) as error:
            return f"{type(error).__name__}: {error}"


def _printed(folder, arguments):
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            app(arguments, standalone_mode=False)
        except SystemExit as ending:
            print(f"Exit: {ending.code}")
    return printed.getvalue()


def _join_as_a_pod(*, initialize=jax.distributed.initialize, **options):
    """There, the devices number the hosts in another order than the coordinator does, and lie interleaved."""
    initialize(**options)
    state = jax._src.distributed.global_state
    with mock.patch.object(state, "process_id", (state.process_id + 1) % state.num_processes):
        devices, each = jax.devices(), jax.local_device_count()
    assert jax.process_index() != state.process_id
    jax.devices = lambda: [device for first in range(each) for device in devices[first::each]]


if __name__ == "__main__":
    jax.distributed.initialize = _join_as_a_pod
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a study's workers
    Path(sys.argv[2]).write_text(
        json.dumps({name: _do(job) for name, job in json.loads(sys.argv[1]).items()})
    )
