"""A study on several hosts that all run the same command. Each run takes all of their devices in turn.

Every host plans the runs for itself. The writer alone changes the study's folder, and says what is left.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path

from bert_jax import progress
from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.studies.executor import is_open, run_and_log
from bert_jax.training import hosts

Settled = tuple[Path, list[RunSpec], list[RunSpec]]  # the manifest, and the timing and other runs to do

_LONGEST_LAG_SECONDS = 180  # NFS and gcsfuse may remember for a minute that a file was missing


def settle_on_hosts(
    out: Path, settle: Callable[[], Settled], planned: Callable[[], list[RunSpec]]
) -> Settled:
    """What `settle` gives the writer, with each host's own runs. `planned` lists them all."""

    def name(path: Path) -> str:
        return path.relative_to(out).as_posix()

    def names() -> tuple[str, list[list[str]]]:
        manifest, *stages = settle()
        return name(manifest), [[name(run.folder) for run in runs] for runs in stages]

    manifest, stages = hosts.ask_writer(names)
    wait_to_see(out / manifest, (out / manifest).is_file)
    with hosts.alone():
        own = {name(run.folder): run for run in reversed(planned())}
    if missing := [each for stage in stages for each in stage if each not in own]:
        raise UserError(
            f"Process 0 has planned {missing[0]}, and process {hosts.index()} has not. "
            "Give every host the same command, code and data."
        )
    timing, runs = ([own[each] for each in stage] for stage in stages)
    hosts.meet()  # so that no run begins while a host still reads the folder
    return out / manifest, timing, runs


def run_on_hosts(runs: list[RunSpec]) -> None:
    """In order, which has each run after its parent."""
    for ended, run in enumerate(runs):
        progress.report_study(ended, len(runs), "")
        if hosts.ask_writer(functools.partial(is_open, run)):
            run_and_log([run], 1)
            wait_to_see(run.folder, RunFolder(run.folder).has_ended)
    progress.report_study(len(runs), len(runs), "")


def wait_to_see(path: Path, is_there: Callable[[], bool]) -> None:
    """What the writer has written, which later runs and the table read."""
    for _ in range(_LONGEST_LAG_SECONDS):
        if is_there():
            return
        time.sleep(1)
    raise UserError(
        f"Process {hosts.index()} can't see what process 0 wrote to {path}. "
        "Put --out on a file system that all the hosts share."
    )
