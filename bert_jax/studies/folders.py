"""Finds each run's folder in a study's, or takes the finished run from another of the user's studies."""

import collections
import errno
import functools
import logging
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from bert_jax.cache import recall_all, remember
from bert_jax.config.overrides import flatten
from bert_jax.config.references import absolute_reference
from bert_jax.runs.first_release import first_identity
from bert_jax.runs.folder import CLEANED, RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.storage import atomic, digest

logger = logging.getLogger(__name__)

Run = TypeVar("Run", bound=RunSpec)


class Folders:
    """The key that ends a folder's name finds the run, so equal runs are shared. The rest is for people."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.known = {_stage_and_key(path): path for path in _run_folders(out)}

    def place(self, run: Run, name: str, stage: str = "") -> Run:
        """With `reuse`, in the folder that has come furthest; of those, this code's, or else the latest."""
        stage, key = stage or run.stage, run.code.stamp(run.identity)
        # A run that other code resumed keeps its name.
        while (stage, key) in self.known and RunFolder(self.known[stage, key], run).has_other_code():
            key = digest(key)
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:80].strip("-") or "arm"
        own = self.known.setdefault((stage, key), self.out / stage / f"{readable}-{key}")
        found = max([own, *self.of_other_code(stage, run)], key=_headway) if run.reuse else own
        return replace(run, folder=found)

    def of_other_code(self, stage: str, run: RunSpec) -> list[Path]:
        """The runs that were asked the same, latest first."""
        return [
            path
            for identity in dict.fromkeys([run.identity, first_identity(run)])
            for path in self._by_identity[stage, identity]
            if RunFolder(path, run).has_other_code() and _has_references(path, run)
        ]

    @functools.cached_property
    def _by_identity(self) -> dict[tuple[str, str], list[Path]]:
        found = collections.defaultdict(list)
        configs = [file for path in _run_folders(self.out) if (file := path / "config.json").is_file()]
        for file in sorted(configs, key=lambda file: -file.stat().st_mtime):
            config = RunFolder(file.parent).config() or {}
            found[file.parents[1].name, config["identity"]].append(file.parent)
        return found


def _headway(path: Path) -> int:
    """A result whose model was deleted can't serve, and resuming its run would replace it."""
    folder = RunFolder(path)
    return 2 if folder.is_complete() else 0 if folder.result() else folder.holds_work()


def _has_references(path: Path, run: RunSpec) -> bool:
    """An identity has only a function's name, which another arm's file may have too. Files may move."""
    stored = [value for value in flatten(RunFolder(path).config()).values() if isinstance(value, str)]
    return all(
        any(
            absolute_reference(value) == absolute_reference(own.reference)
            or (Path(value).name == Path(own.reference).name and not Path(value.rpartition(":")[0]).exists())
            for value in stored
        )
        for own in run.own.values()
    )


def _stage_and_key(folder: Path) -> tuple[str, str]:
    return folder.parent.name, folder.name.rpartition("-")[2]


def _run_folders(out: Path) -> list[Path]:
    return sorted(path for x in ("pretrain", "finetune", "timing") for path in (out / x).glob("[!.]*-*"))


def borrow(name: str, out: Path, runs: list[RunSpec]) -> None:
    """Copies, so that each study's folder stays whole. A study that is run into a new folder runs afresh.

    The cache lists the folders of the user's studies.
    """
    remember("studies", str(out.resolve()), {"name": name, "folder": str(out.resolve())})
    others = [entry for entry in recall_all("studies") if entry["name"] != name]
    lenders = collections.defaultdict(list)
    for other in others:
        for path in _run_folders(Path(other["folder"])):
            lenders[_stage_and_key(path)].append((other["name"], path))
    for run in runs:
        for lender, path in lenders[_stage_and_key(run.folder)]:
            offered = RunFolder(path, run)
            if any(run.folder.iterdir()) or not offered.is_complete() or offered.has_other_code():
                continue
            if (path / CLEANED).exists():  # this study may need the model
                continue
            try:
                with atomic(run.folder) as draft:
                    shutil.copytree(path, draft, ignore=functools.partial(_not_lent, path))
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:  # then another launcher has just begun the run
                    raise
            logger.info(f"Runs that the study {lender} has finished are copied from {path.parents[1]}.")


def _not_lent(run: Path, folder: str, names: list[str]) -> list[str]:
    """A trunk's checkpoint lies deeper, and is lent."""
    return [x for x in names if x[0] == "." or (x == "checkpoints" and Path(folder) == run)]
