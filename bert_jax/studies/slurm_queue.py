"""A study's jobs in Slurm's queue. The queue is their only record, so none is ever lost or stale."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from bert_jax.errors import UserError
from bert_jax.storage import digest

JOBS = "jobs"


class Job(NamedTuple):
    id: str
    state: str


def job_name(out: Path) -> str:
    return f"bert-jax-{digest(str(out.resolve()))}"


def has_jobs(out: Path) -> bool:
    """Whether the study was ever submitted, and this machine can ask about it."""
    return (out / JOBS).is_dir() and shutil.which("squeue") is not None


def queued_jobs(out: Path) -> dict[str, Job]:
    """Those that have not ended, by the name of their run's folder, which is each job's comment."""
    lines = _slurm(
        "squeue", "--all", "--noheader", f"--name={job_name(out)}", "--format=%i %T %k"
    ).splitlines()
    rows = (line.split() for line in lines)
    return {row[2]: Job(row[0], row[1].lower()) for row in rows if len(row) == 3}


def cancel_jobs(out: Path) -> int:
    """Returns how many there were."""
    if not (out / JOBS).is_dir():
        return 0
    jobs = queued_jobs(out)
    if jobs:
        _slurm("scancel", *(job.id for job in jobs.values()))
    return len(jobs)


def _slurm(*command: str) -> str:
    if shutil.which(command[0]) is None:
        raise UserError(f"Slurm's {command[0]} is not on the PATH. Run this on the cluster's login node.")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
