"""Lets a study take a finished run from another of the user's studies, rather than repeat it."""

import errno
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from bert_jax.cache import recall_all, remember
from bert_jax.storage import atomic
from bert_jax.studies.planning import Run, run_folders, stage_and_identity

logger = logging.getLogger(__name__)


def register(name: str, out: Path) -> None:
    folder = str(out.resolve())
    remember("studies", folder, {"name": name, "folder": folder})


def borrow(name: str, runs: Iterable[Run]) -> None:
    """Copies, so that each study's folder stays whole. A study that is run into a new folder runs afresh."""
    others = [entry for entry in recall_all("studies") if entry["name"] != name]
    finished = {
        stage_and_identity(path): (other["name"], path)
        for other in others
        for path in run_folders(Path(other["folder"]))
        if (path / "result.json").is_file() and ((path / "model").is_dir() or path.parent.name != "pretrain")
    }
    for run in runs:
        lender, path = finished.get(stage_and_identity(run.folder), (None, None))
        if path and not any(run.folder.iterdir()):
            try:
                with atomic(run.folder) as draft:
                    shutil.copytree(path, draft, ignore=shutil.ignore_patterns("checkpoints", ".*"))
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:  # then another launcher has just begun the run
                    raise
            logger.info(f"Runs that the study {lender} has finished are copied from {path.parents[1]}.")
