"""Takes runs from their specs to their results. JAX is imported only if there is work to do."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bert_jax.code.reach import changed_files
from bert_jax.code.stages import loaded_code, require_unedited, stage_code
from bert_jax.config.references import pinned
from bert_jax.errors import DivergedError, UserError, naming_a_full_disk
from bert_jax.outputs import refuse_inside
from bert_jax.runs.folder import Result, RunFolder, requested_settings
from bert_jax.runs.spec import RunSpec, require_as_planned
from bert_jax.runs.uses import note_use
from bert_jax.storage import digest
from bert_jax.training import hosts
from bert_jax.training.groups import is_out_of_memory

logger = logging.getLogger(__name__)

_OUT_OF_MEMORY = (
    "Out of memory. Raise train.accumulation (the micro-batches in a step), or set train.remat=true or, "
    "on several devices, train.shard=true: these keep the result. Otherwise lower data.max_length."
)


def execute(run: RunSpec, folder: Path, title: str, reuse: bool = False) -> Result:
    """Trains, resumes or just reads the run. On several hosts, each calls it and gets the same."""
    require_unedited(run.stage)
    note_use(folder, [run])
    (ending,) = execute_together([(replace(run, reuse=reuse or run.reuse), folder, title)])
    _warn_of_idle_settings(run, RunFolder(folder))
    if isinstance(ending, DivergedError):
        raise ending
    return ending


def _warn_of_idle_settings(run: RunSpec, folder: RunFolder) -> None:
    """These are no part of a run's identity, so a finished run is not trained again for them."""
    asked, had = requested_settings(run.config), (folder.config() or {}).get("requested", {})
    for key in ("train.snapshot_every", "train.trackers", "train.profile"):
        if asked[key] and asked[key] != had.get(key):
            logger.warning(f"{folder.path} was finished without this {key}. For it, choose another --out.")


def execute_together(
    orders: Sequence[tuple[RunSpec, Path, str]], most: int | None = None
) -> list[Result | DivergedError]:
    """Each run comes with its folder and title. Up to `most` train at once, by default as many as fit."""
    folders = [RunFolder(path, replace(run, folder=path, title=title)) for run, path, title in orders]
    with hosts.joined(), naming_a_full_disk(folders[0].path), contextlib.ExitStack() as held:
        for folder in folders:
            hosts.require_same("the run's identity", folder.run.identity)
            hosts.require_same("the run's code", folder.run.code.digest)
            refuse_inside(folder.run.data_paths, folder.path)
            folder.check_owner()
        try:
            if unfinished := [folder for folder in folders if not hosts.ask_writer(folder.is_complete)]:
                _train(unfinished, most, held)
        except Exception as error:
            if isinstance(error, UserError) or not is_out_of_memory(error):
                raise
            raise UserError(_OUT_OF_MEMORY) from error
        return [folder.ending() for folder in folders]


def _train(folders: list[RunFolder], most: int | None, held: contextlib.ExitStack) -> None:
    from bert_jax.backend.hardware import resolve_precision
    from bert_jax.runs import common, finetune, pretrain
    from bert_jax.training.loop import train

    for run in (folder.run for folder in folders):
        changed = changed_files((run.package_code, stage_code(run.stage)))
        require_as_planned(changed, loaded_code(run.stage) == digest(run.package_code))
    held.enter_context(pinned(own for folder in folders for own in folder.run.own.values()))
    scope, live = held.enter_context(common.Scope()), []
    for folder in folders:
        # A run keeps the precision and the corpus that it began with, on any processor and under any code.
        # Under other code, that takes a cache which still has the corpus.
        precision, corpus_code = hosts.ask_writer(folder.begun_with)
        stage = {"pretrain": pretrain, "finetune": finetune}[folder.run.stage]
        live.append(stage.begin(folder.run.fixed(resolve_precision(precision), corpus_code), folder, scope))
    train([run for run in live if run], most)
