"""Runs the command line as a user would: in a process of its own, on one device."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAUNCH = [sys.executable, str(ROOT / "launch.py")]


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NPROC"}
    return inherited | {"JAX_NUM_CPU_DEVICES": "1"} | {name: str(value) for name, value in variables.items()}


def launch(folder, *arguments, program=LAUNCH, timeout=1200, **variables):
    command = [str(word) for word in (*program, *arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment(**variables), capture_output=True, text=True, timeout=timeout
    )


def output_of(*arguments, folder=None, program=LAUNCH):
    """Of a command that must succeed, however long it takes."""
    done = launch(folder, *arguments, program=program, timeout=None)
    assert done.returncode == 0, done.stderr
    return done.stdout


def launch_json(*arguments):
    return json.loads(output_of(*arguments, "--json"))


def start(folder, *arguments, **variables):
    """In a process group of its own, as a shell starts it."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*LAUNCH, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=folder, env=environment(**variables), start_new_session=True, **streams
    )


def wait_for(condition, process=None, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found
