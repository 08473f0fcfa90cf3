"""The package's code behind each stage whose output is kept."""

import functools
import importlib
from pathlib import Path

from bert_jax.code.modules import Modules
from bert_jax.code.reach import Digests, Reach, changed_files
from bert_jax.errors import UserError
from bert_jax.snapshot import SOURCES, read_sources
from bert_jax.storage import digest

_TRAINING = "training.loop:train", "runs.common:Scope"
# Where each stage starts. All that these use is found from the source.
ENTRY_POINTS = {
    "pretrain": ("runs.pretrain_plan:plan_pretraining", "runs.pretrain:begin", *_TRAINING),
    "finetune": ("runs.finetune_plan:plan_finetuning", "runs.finetune:begin", *_TRAINING),
    "corpus": ("data.prepare:prepare_corpus",),
    "examples": ("data.example_index:ExampleIndex", "data.formats:Format"),
    "demo": ("data.demo:demo_folder",),
    "vectors": ("retrieval:Embedder",),
}


@functools.cache
def stage_code(stage: str) -> Digests:
    """As it was when this process started."""
    return _first_reach(stage).digests()


def require_unedited(stage: str) -> None:
    """Once the files differ from the snapshot, nobody can tell which of the two a later import got."""
    sources = read_sources()
    if sources == SOURCES and all(module.is_ours for module in _first_reach(stage).reached):
        return
    if changed := changed_files((stage_code(stage), _reach(stage, sources).digests())):
        raise UserError(
            f"The code has been edited since this process started ({changed}). "
            "Repeat the command, or restart Python."
        )


@functools.cache
def loaded_code(stage: str) -> str:
    """Imports all of the stage's code, so that later edits can't reach it, and gives its hash."""
    for module, counted in _first_reach(stage).reached.items():
        if counted:
            importlib.import_module(module.name)
    require_unedited(stage)
    return digest(stage_code(stage))


@functools.cache
def _first_reach(stage: str) -> Reach:
    return _reach(stage, SOURCES)


def _reach(stage: str, sources: dict[Path, bytes]) -> Reach:
    modules, entries = Modules(ours=sources), []
    for entry in ENTRY_POINTS[stage]:
        path, _, name = entry.partition(":")
        module = modules.find(f"bert_jax.{path}")
        if module is None or name not in module.binders:
            raise UserError(
                f"bert_jax.{entry} is missing or has a syntax error. If it moved, edit {__file__}."
            )
        entries.append((module, name))
    return Reach(modules, entries)
