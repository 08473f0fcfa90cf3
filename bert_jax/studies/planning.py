"""Expands a study into runs, each with its folder."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bert_jax.config.overrides import Overrides
from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError, unknown
from bert_jax.runs.finetune_plan import FinetunePlan, plan_finetuning
from bert_jax.runs.plans import refuse_inside
from bert_jax.runs.pretrain_plan import PretrainPlan, plan_pretraining
from bert_jax.studies.definition import CONTROL, Study

_DOWNSTREAM = "finetune."
_SEED_STRIDE = 1000  # between the fine-tuning seeds of neighbouring pretraining seeds


@dataclass(frozen=True)
class Cell:
    """One arm at one pretraining seed. Arms are compared seed by seed."""

    arm: str
    pretrain: PretrainPlan
    folder: Path
    finetunes: dict[str, list[tuple[FinetunePlan, Path]]]  # by task, one for each fine-tuning seed

    @property
    def seed(self) -> int:
        return self.pretrain.config.seed


def select_arms(study: Study, names: list[str]) -> Study:
    for name in names:
        if name not in study.arms and name != CONTROL:
            raise unknown("arm", name, study.arms)
    arms = {name: settings for name, settings in study.arms.items() if name in names}
    if not arms:
        raise UserError(f"--arms must name one of {', '.join(study.arms)}.")
    return replace(study, arms=arms)


def refuse_varied(study: Study, overrides: Overrides) -> None:
    for key in overrides:
        # Each of these two clears the other.
        same = {key, key.replace("train.steps", "train.epochs"), key.replace("train.epochs", "train.steps")}
        if varied := sorted(same & {name for settings in study.arms.values() for name in settings}):
            raise UserError(
                f"The arms of this study set {varied[0]}, so --set can't. Use --arms, or copy its file."
            )


def plan_study(study: Study, overrides: Overrides, columns: Columns, out: Path) -> list[Cell]:
    """Seed by seed, so that an unfinished study already has pairs to compare."""
    if not study.corpus:
        raise UserError("The study names no corpus. Give one with --corpus, or set study.corpus.")
    refuse_inside(study.corpus, out)
    arms = dict(study.arms)
    if study.control and study.tasks:
        arms[CONTROL] = next(iter(study.arms.values()))
    first = {}
    for arm, settings in arms.items():
        own = _stage(settings, downstream=False)
        model = own.pop("preset", study.model)
        layers = [study.pretrain, own, _stage(overrides, downstream=False)]
        first[arm] = replace(plan_pretraining(study.corpus, model, layers, columns), untrained=arm == CONTROL)

    cells, folders = [], _Folders(out)
    for offset in range(study.seeds):
        for arm, plan in first.items():
            seed = plan.config.seed + offset
            plan = replace(plan, config=replace(plan.config, seed=seed))
            folder = folders.find("pretrain", f"{arm}-seed{seed}", plan.identity)
            finetunes: dict[str, list[tuple[FinetunePlan, Path]]] = {}
            for name, task in study.tasks.items():
                layers = [{"precision": plan.config.precision}, study.finetune, task.settings]
                layers += [_stage(arms[arm], downstream=True), _stage(overrides, downstream=True)]
                sources: dict[str, Any] = {"train": task.train, "dev": task.dev, "test": task.test}
                tuned = plan_finetuning(
                    task.task, str(folder), sources, layers, Columns(**task.columns), plan.identity
                )
                for repeat in range(study.finetune_seeds):
                    config = replace(tuned.config, seed=tuned.config.seed + seed * _SEED_STRIDE + repeat)
                    seeded = replace(tuned, config=config)
                    place = folders.find("finetune", f"{arm}-seed{seed}-{name}-{repeat}", seeded.identity)
                    finetunes.setdefault(name, []).append((seeded, place))
            cells.append(Cell(arm, plan, folder, finetunes))
    return cells


def _stage(settings: Overrides, downstream: bool) -> dict[str, Any]:
    return {
        key.removeprefix(_DOWNSTREAM): value
        for key, value in settings.items()
        if key.startswith(_DOWNSTREAM) == downstream
    }


class _Folders:
    """The identity alone finds a run, so equal runs are shared. The rest of the name is for people."""

    def __init__(self, out: Path) -> None:
        self.out = out
        found = sorted(path for stage in ("pretrain", "finetune") for path in (out / stage).glob("*-*"))
        self.by_identity = {path.name.rpartition("-")[2]: path for path in found}

    def find(self, stage: str, name: str, identity: str) -> Path:
        readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:80].strip("-")
        return self.by_identity.setdefault(identity, self.out / stage / f"{readable}-{identity}")
