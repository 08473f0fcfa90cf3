"""The state of each run of a study."""

import shutil
from pathlib import Path

from bert_jax.runs.folder import RunFolder
from bert_jax.studies.manifest import read_manifest
from bert_jax.studies.slurm_queue import JOBS, queued_jobs


def run_states(path: Path, ask_slurm: bool = True) -> list[list[str]]:
    """Arm, seed, stage, state and folder of each run."""
    manifest, root = read_manifest(path)
    jobs = queued_jobs(root) if ask_slurm and (root / JOBS).is_dir() and shutil.which("squeue") else {}

    def state(run: RunFolder) -> str:
        if (stored := run.state()) in ("finished", "diverged"):
            return stored
        if job := jobs.get(run.path.name):
            return f"{job[1]} as job {job[0]}"
        return "running" if run.busy() else "stopped" if stored == "started" else stored

    return [
        [cell["arm"], str(cell["seed"]), stage, state(RunFolder(root / folder)), str(root / folder)]
        for cell in manifest["cells"]
        for stage, folders in [("pretrain", [cell["pretrain"]]), *cell["finetune"].items()]
        for folder in folders
        if folder is not None
    ]
