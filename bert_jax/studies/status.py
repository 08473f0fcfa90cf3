"""The runs that a study lists, and the state of each."""

import shutil
from pathlib import Path
from typing import NamedTuple

from bert_jax.runs.folder import RunFolder
from bert_jax.studies.definition import CONTROL
from bert_jax.studies.manifest import Manifest
from bert_jax.studies.slurm_queue import JOBS, queued_jobs

Jobs = dict[str, tuple[str, str]]


class Entry(NamedTuple):
    """A run in its place in a study. Arms that share a run each have an entry for it."""

    arm: str
    seed: int
    path: Path
    start: Path | None  # the pretraining run of its arm and seed
    is_control: bool
    task: str | None = None  # None for pretraining
    snapshot: int | None = None  # the step of the model that it scores, if not the last
    point: str = ""  # of the task's grid
    repeat: int = 0


def entries(manifest: Manifest, root: Path) -> list[Entry]:
    found = []
    for cell in manifest["cells"]:
        start = cell["pretrain"] and root / cell["pretrain"]
        own = Entry(cell["arm"], cell["seed"], start, start, cell["arm"] == manifest.get("control", CONTROL))
        found += [own] if start else []
        snapshots = [(int(step), tasks) for step, tasks in cell.get("snapshots", {}).items()]
        for step, tasks in [(None, cell["finetune"]), *snapshots]:
            for task, folders in tasks.items():
                points = manifest["grids"].get(task) or [""]
                for index, folder in enumerate(folders):
                    point, repeat = divmod(index, len(folders) // len(points))
                    place = {"task": task, "snapshot": step, "point": points[point], "repeat": repeat}
                    found.append(own._replace(path=root / folder, **place))
    return found


def slurm_jobs(root: Path) -> Jobs:
    return queued_jobs(root) if (root / JOBS).is_dir() and shutil.which("squeue") else {}


def state_of(path: Path, jobs: Jobs | None = None) -> str:
    run = RunFolder(path)
    if (stored := run.state()) in ("finished", "diverged"):
        return stored
    if job := (jobs or {}).get(path.name):
        return f"{job[1]} as job {job[0]}"
    return "running" if run.busy() else "stopped" if stored == "started" else stored
