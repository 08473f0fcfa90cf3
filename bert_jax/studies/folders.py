"""Finds each run's folder in a study's."""

import collections
import functools
import re
from pathlib import Path

from bert_jax.config.overrides import flatten
from bert_jax.config.references import absolute_reference
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.first_release import first_identity
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.ownership import OwnedFolder
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.storage import digest

AnyPlan = PretrainPlan | FinetunePlan


class Folders:
    """The key that ends a folder's name finds the run, so equal runs are shared. The rest is for people."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.known = {stage_and_key(path): path for path in run_folders(out)}

    def find(self, stage: str, name: str, plan: AnyPlan) -> Path:
        """With `reuse`, the run that has come furthest; of those, this code's, or else the latest."""
        key = plan.code.stamp(plan.identity)
        # A run that other code resumed keeps its name.
        while (stage, key) in self.known and OwnedFolder(self.known[stage, key], plan).has_other_code():
            key = digest(key)
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:80].strip("-") or "arm"
        own = self.known.setdefault((stage, key), self.out / stage / f"{readable}-{key}")
        return max([own, *self.of_other_code(stage, plan)], key=_headway) if plan.reuse else own

    def of_other_code(self, stage: str, plan: AnyPlan) -> list[Path]:
        """The runs that were asked the same, latest first."""
        return [
            path
            for identity in dict.fromkeys([plan.identity, first_identity(plan)])
            for path in self._by_identity[stage, identity]
            if OwnedFolder(path, plan).has_other_code() and _has_references(path, plan)
        ]

    @functools.cached_property
    def _by_identity(self) -> dict[tuple[str, str], list[Path]]:
        found = collections.defaultdict(list)
        configs = [file for path in run_folders(self.out) if (file := path / "config.json").is_file()]
        for file in sorted(configs, key=lambda file: -file.stat().st_mtime):
            config = RunFolder(file.parent).config() or {}
            found[file.parents[1].name, config["identity"]].append(file.parent)
        return found


def _headway(path: Path) -> int:
    """A result whose model was deleted can't serve, and resuming its run would replace it."""
    folder = RunFolder(path)
    return 2 if folder.is_complete() else 0 if folder.result() else folder.holds_work()


def _has_references(path: Path, plan: AnyPlan) -> bool:
    """An identity has only a function's name, which another arm's file may have too. Files may move."""
    stored = [value for value in flatten(RunFolder(path).config()).values() if isinstance(value, str)]
    return all(
        any(
            absolute_reference(value) == absolute_reference(own.reference)
            or (Path(value).name == Path(own.reference).name and not Path(value.rpartition(":")[0]).exists())
            for value in stored
        )
        for own in plan.own.values()
    )


def stage_and_key(folder: Path) -> tuple[str, str]:
    return folder.parent.name, folder.name.rpartition("-")[2]


def run_folders(out: Path) -> list[Path]:
    return sorted(
        path for stage in ("pretrain", "finetune", "timing") for path in (out / stage).glob("[!.]*-*")
    )
