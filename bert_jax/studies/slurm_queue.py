"""A study's jobs in Slurm's queue. The queue is their only record, so none is ever lost or stale."""

import shutil
import subprocess
from pathlib import Path

from bert_jax.errors import UserError
from bert_jax.storage import digest

JOBS = "jobs"


def job_name(out: Path) -> str:
    return f"bert-jax-{digest(str(out.resolve()))}"


def queued_jobs(out: Path) -> dict[str, tuple[str, str]]:
    """The id and state of those that have not ended, by their run's folder's name, which is their comment."""
    listed = _slurm("squeue", "--all", "--noheader", f"--name={job_name(out)}", "--format=%i %T %k")
    rows = map(str.split, listed.splitlines())
    return {row[2]: (row[0], row[1].lower()) for row in rows if len(row) == 3}


def cancel_jobs(out: Path) -> int:
    """Returns how many there were."""
    jobs = queued_jobs(out) if (out / JOBS).is_dir() else {}
    if jobs:
        _slurm("scancel", *(id for id, _ in jobs.values()))
    return len(jobs)


def _slurm(*command: str) -> str:
    if shutil.which(command[0]) is None:
        raise UserError(f"Slurm's {command[0]} is not on the PATH. Run this on the cluster's login node.")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
