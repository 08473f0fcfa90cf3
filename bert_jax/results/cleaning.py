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
from bert_jax.hub.locate import locate
from bert_jax.results.arms import PRETRAINING, UNFINISHED, Arm, read_sources
from bert_jax.results.models import first_reported
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.uses import READS_A_MODEL, known_uses
from bert_jax.storage import digest, read_json, remove
from bert_jax.studies.manifest import MANIFEST, all_manifests

CHECKPOINTS, FINETUNED, TIMING = "checkpoints of finished runs", "fine-tuned models", "models of timing runs"
_IN_CACHE = {
    "corpora": "prepared corpora in the cache",
    "examples": "example indexes in the cache",
    "vectors": "search vectors in the cache",
    "compiled": "compiled programs in the cache",
}
_CACHE_ENTRY = re.compile(r"[0-9a-f]{16}(-[0-9a-f]{16})?|.*-[0-9a-f]{64}-(cache|atime)")
_STARTS = ("start", "preset_or_model", *READS_A_MODEL, "requested.data.miner")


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
    if folder and not runs and not any([*folder.glob(MANIFEST), *folder.glob(f"*/{MANIFEST}")]):
        raise UserError(f"{folder} holds no runs. Give a run's folder, a study's, or one that holds several.")
    uses = known_uses()
    others = {path: config for place in uses for path, config in _runs_under(place)}
    studies = {run.parents[1] for run in runs if _stage_in_study(run)}
    spare = {run for study in studies for run in _with_spare_models(study, all_models)}
    read = {model for models in uses.values() for model in models}
    # For runs that this cache has not seen. A study's run has a name of its own, wherever it has moved.
    starts = (flatten(config).get(key) for config in (runs | others).values() for key in _STARTS)
    named = {part for start in starts if isinstance(start, str) for part in Path(start).parts}
    spare = {x for x in spare if x.name not in named and not {x.resolve(), x.resolve() / "model"} & read}

    found = Cleaning([], [])
    for path in runs:
        run = RunFolder(path)
        if run.busy():
            found.in_use.append(path)
        elif run.is_complete() and (items := list(_spare(run, path in spare))):
            if not delete or run.discard([item.path for item in items]):
                found.items.extend(items)
            else:
                found.in_use.append(path)
    if with_cache:
        _clean_cache([RunFolder(path) for path in runs | others], delete, found)
    return found


def _runs_under(folder: Path) -> Iterator[tuple[Path, dict]]:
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


def _with_spare_models(study: Path, all_models: bool) -> set[Path]:
    """The runs that one of the study's commands made, and whose model none of them needs."""
    listed, needed = set(study.glob("timing/*")), set[Path]()
    for manifest in all_manifests(study):
        for arm in read_sources([manifest])[1].values():
            listed.update(entry.path for entry in arm.entries if entry.task)
            needed.update(_needed_by(arm, all_models))
    return listed - needed


def _needed_by(arm: Arm, all_models: bool) -> Iterator[Path]:
    """The models that `export` takes, and those among which a grid has yet to choose."""
    only_tunes = arm.pretrained and arm.grids[PRETRAINING] and not arm.tuned
    for task, runs in arm.finetuning.items():
        unfinished = {run.path for run in runs if run.state == UNFINISHED}
        own = [entry for entry in arm.entries if entry.task == task and not entry.snapshot]
        open_seeds = {entry.seed for entry in own if entry.path in unfinished}
        yield from (entry.path for entry in own if entry.seed in open_seeds)
        if not (all_models or only_tunes) and (found := first_reported(arm, task)):
            yield found[1].path


def _spare(run: RunFolder, model_is_spare: bool) -> Iterator[Item]:
    checkpoints = run.path / "checkpoints"
    if not checkpoints.is_symlink() and not _has_damaged_model(run):
        yield from (_item(x, CHECKPOINTS) for x in sorted(checkpoints.glob("*")) if x.name.isdecimal())
    kind = {"finetune": FINETUNED, "timing": TIMING}.get(_stage_in_study(run.path) or "")
    if kind and model_is_spare and (model := run.path / "model").is_dir() and not model.is_symlink():
        yield _item(model, kind)


def _has_damaged_model(run: RunFolder) -> bool:
    """A checkpoint may then be the only copy of its weights."""
    try:
        if run.has_model():
            locate(str(run.path))
    except UserError:
        return True
    return False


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
