"""Lets a study take a finished run from another of the user's studies, rather than repeat it."""

import collections
import errno
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from bert_jax.cache import recall_all, remember
from bert_jax.runs.ownership import OwnedFolder
from bert_jax.storage import atomic
from bert_jax.studies.folders import run_folders, stage_and_key
from bert_jax.studies.planning import Run

logger = logging.getLogger(__name__)


def register(name: str, out: Path) -> None:
    folder = str(out.resolve())
    remember("studies", folder, {"name": name, "folder": folder})


def borrow(name: str, runs: Iterable[Run]) -> None:
    """Copies, so that each study's folder stays whole. A study that is run into a new folder runs afresh."""
    others = [entry for entry in recall_all("studies") if entry["name"] != name]
    lenders = collections.defaultdict(list)
    for other in others:
        for path in run_folders(Path(other["folder"])):
            lenders[stage_and_key(path)].append((other["name"], path))
    for run in runs:
        for lender, path in lenders[stage_and_key(run.folder)]:
            offered = OwnedFolder(path, run.plan)
            if any(run.folder.iterdir()) or not offered.is_complete() or offered.has_other_code():
                continue
            try:
                with atomic(run.folder) as draft:
                    shutil.copytree(path, draft, ignore=shutil.ignore_patterns("checkpoints", ".*"))
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:  # then another launcher has just begun the run
                    raise
            logger.info(f"Runs that the study {lender} has finished are copied from {path.parents[1]}.")
