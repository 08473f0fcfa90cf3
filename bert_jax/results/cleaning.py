"""Finds the files that no table and no later stage needs, and removes them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bert_jax import cache
from bert_jax.code.stages import stage_code
from bert_jax.config.overrides import flatten
from bert_jax.errors import UserError
from bert_jax.results.arms import UNFINISHED, read_sources
from bert_jax.results.models import first_reported
from bert_jax.runs.folder import RunFolder
from bert_jax.storage import digest, read_json, remove
from bert_jax.studies.manifest import MANIFEST

CHECKPOINTS, FINETUNED, TIMING = "checkpoints of finished runs", "fine-tuned models", "models of timing runs"
_IN_CACHE = {
    "corpora": "prepared corpora in the cache",
    "examples": "example indexes in the cache",
    "vectors": "search vectors in the cache",
    "compiled": "compiled programs in the cache",
}
_CACHE_ENTRY = re.compile(r"[0-9a-f]{16}(-[0-9a-f]{16})?|.*-[0-9a-f]{64}-(cache|atime)")
_STARTS = ("start", "preset_or_model", "teacher", "data.miner", "requested.data.miner")


class Item(NamedTuple):
    path: Path
    size: int  # in bytes
    kind: str


class Cleaning(NamedTuple):
    items: list[Item]  # that can go, or have gone
    in_use: list[Path]  # left alone, as a process is at work there

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)


def clean(folder: Path | None, delete: bool, all_models: bool, with_cache: bool) -> Cleaning:
    """`folder` is a run's, a study's, any folder above those, or the cache."""
    if folder is not None and not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a run's, a study's, or one that holds several.")
    if folder is not None and folder.resolve() == cache.cache_dir().resolve():
        folder, with_cache = None, True
    if folder is None and not with_cache:
        raise UserError("Name a folder to clean, or give --cache.")
    runs = dict(_runs_under(folder)) if folder else {}
    if folder and not runs and not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} holds no runs. Give a run's folder, a study's, or one that holds several.")
    others = {
        x: config for study in cache.recall_all("studies") for x, config in _runs_under(study["folder"])
    }
    studies = {run.parents[1] for run in runs if _stage_in_study(run)}
    # A study's run has a name of its own, by which it is found wherever the other command was given.
    starts = (flatten(config).get(key) for config in (runs | others).values() for key in _STARTS)
    needed = {part for start in starts if isinstance(start, str) for part in Path(start).parts}
    needed |= {name for study in studies for name in _needed_in(study, all_models)}

    found = Cleaning([], [])
    for path in runs:
        run = RunFolder(path)
        if run.busy():
            found.in_use.append(path)
        elif run.is_complete() and (items := list(_spare(run, path.name in needed))):
            if not delete or run.discard([item.path for item in items]):
                found.items.extend(items)
            else:
                found.in_use.append(path)
    if with_cache:
        _clean_cache([RunFolder(path) for path in runs | others], delete, found)
    return found


def _runs_under(folder: str | Path) -> Iterator[tuple[Path, dict]]:
    """With their configs. Links are not followed."""
    for place, children, files in os.walk(folder):
        children[:] = sorted(name for name in children if name[0] != ".")
        with contextlib.suppress(UserError):  # anyone's files may have this name
            config = read_json(Path(place, "config.json")) if "config.json" in files else None
            if isinstance(config, dict) and config.keys() >= {"format_version", "identity", "kind"}:
                children.clear()
                yield Path(place), config


def _stage_in_study(run: Path) -> str | None:
    return run.parent.name if len(run.parents) > 1 and (run.parents[1] / MANIFEST).is_file() else None


def _needed_in(study: Path, all_models: bool) -> Iterator[str]:
    """The models that `export` takes, and those among which a grid has yet to choose."""
    for arm in read_sources([study])[1].values():
        for task, runs in arm.finetuning.items():
            unfinished = {run.path for run in runs if run.state == UNFINISHED}
            own = [entry for entry in arm.entries if entry.task == task and not entry.snapshot]
            open_seeds = {entry.seed for entry in own if entry.path in unfinished}
            yield from (entry.path.name for entry in own if entry.seed in open_seeds)
            if not all_models and (found := first_reported(arm, task)):
                yield found[1].path.name


def _spare(run: RunFolder, is_needed: bool) -> Iterator[Item]:
    checkpoints = run.path / "checkpoints"
    if not checkpoints.is_symlink():
        yield from (_item(x, CHECKPOINTS) for x in sorted(checkpoints.glob("*")) if x.name.isdecimal())
    kind = {"finetune": FINETUNED, "timing": TIMING}.get(_stage_in_study(run.path) or "")
    if kind and not is_needed and (model := run.path / "model").is_dir() and not model.is_symlink():
        yield _item(model, kind)


def _clean_cache(runs: list[RunFolder], delete: bool, found: Cleaning) -> None:
    """Whatever goes is made again when it is needed. A corpus that other code began a run on could not be."""
    codes = {run.code().corpus for run in runs if run.holds_work() and not run.has_ended()}
    codes -= {digest(stage_code("corpus"))}
    with cache.sole_use() as is_alone:
        if not is_alone:
            found.in_use.append(cache.cache_dir())
            return
        for kind, description in _IN_CACHE.items():
            for path in sorted(cache.cache_dir(kind).iterdir()):
                is_needed = kind == "corpora" and path.name.partition("-")[2] in codes
                if _CACHE_ENTRY.fullmatch(path.name) and not is_needed and not path.is_symlink():
                    found.items.append(_item(path, description))
                    if delete:
                        remove(path)


def _item(path: Path, kind: str) -> Item:
    return Item(
        path, sum(file.lstat().st_size for file in (path, *path.rglob("*")) if not file.is_dir()), kind
    )
