"""Finds an arm's models in a study."""

from pathlib import Path
from typing import NamedTuple

from bert_jax.errors import UserError, unknown
from bert_jax.results.arms import Arm, Run
from bert_jax.results.glue import glue_name
from bert_jax.results.table import Table, build_table, find_arm
from bert_jax.runs.folder import CLEANED, RunFolder
from bert_jax.studies.archives import is_archive


class Choice(NamedTuple):
    arm: Arm
    seed: int
    model: str
    pretraining: Run | None
    task: str | None
    finetuning: Run | None


def with_models(path: Path) -> Table:
    """The table of a study or a run whose models are wanted."""
    if is_archive(path):
        raise UserError(
            f"{path} is an archive, which keeps no models. Give the folder that the study ran in."
        )
    return build_table([path])


def choose_arm(table: Table, name: str | None) -> Arm:
    if name is None and len(table.arms) > 1:
        raise UserError(f"Name an arm with --arm: {', '.join(table.arms)}.")
    return table.arms[table.baseline] if name is None else find_arm(name, table.arms)


def first_reported(arm: Arm, task: str, seed: int | None = None) -> tuple[int, Run] | None:
    """By default of the first seed, not the best: choosing that by its score would flatter the model."""
    by_seed = arm.reported.get(task, {})
    seed = min(by_seed, default=0) if seed is None else seed
    return (seed, by_seed[seed][0]) if seed in by_seed else None


def choose(arm: Arm, task: str | None, seed: int | None) -> Choice:
    """The pretrained model or, for a task, the fine-tuned one at its chosen grid point."""
    if task is not None and task not in arm.finetuning:
        raise unknown("task", task, arm.finetuning)
    if seed is not None and seed not in arm.seeds:
        raise unknown("seed", seed, sorted(arm.seeds))
    pretrained = {run.config["seed"]: run for run in arm.pretraining if run.result}
    if task is None:
        models = arm.checkpoints | {each: str(run.path) for each, run in pretrained.items()}
        seed = min(models, default=0) if seed is None else seed
        if seed in models:
            return Choice(arm, seed, models[seed], pretrained.get(seed), None, None)
    elif found := first_reported(arm, task, seed):
        seed, run = found
        _require_model(run, task)
        return Choice(arm, seed, str(run.path), pretrained.get(seed), task, run)
    raise UserError(f"The arm {arm.name} has no such finished model. `status` shows its runs.")


def glue_models(folders: list[Path], name: str | None, seed: int | None) -> dict[str, tuple[str, str]]:
    """By GLUE task, a fine-tuned model and the data that it was trained on."""
    found: dict[str, tuple[str, str]] = {}
    for folder in folders:
        table = with_models(folder)
        in_study = table.sources[0].manifest["scale"]
        arm = choose_arm(table, name if in_study else None)
        for task, runs in arm.finetuning.items():
            config = next((run.config for run in runs if run.config), {})
            if glue := glue_name(config.get("task", "")):
                if glue in found:
                    raise UserError(f"There are two models for {glue}. Name one run's folder for each task.")
                found[glue] = choose(arm, task, seed if in_study else None).model, config["sources"]["train"]
    if not found:
        raise UserError("No run there has a GLUE task. Fine-tune with one first, such as glue/sst2.")
    return found


def _require_model(run: Run, task: str) -> None:
    if RunFolder(run.path).has_model():
        return
    if not run.result["data"]["epochs"]:
        raise UserError(f"The task {task} only scores a model, and trains none. Leave out --task.")
    remedy = "Delete that folder and repeat" if (run.path / CLEANED).exists() else "Repeat"
    raise UserError(f"The model in {run.path} was removed. {remedy} the study's command to train it again.")
