"""Refuses all that can be refused before any training, and downloads what the runs will need."""

import functools
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bert_jax.config.overrides import Overrides
from bert_jax.config.presets import PRESETS
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.pretraining import PretrainingData
from bert_jax.data.readers import HUB_PREFIX, HubData
from bert_jax.data.sources import find_files
from bert_jax.errors import UserError, unknown
from bert_jax.hub.download import cached
from bert_jax.runs import probes
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.studies.definition import Study
from bert_jax.studies.planning import Cell
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.train import train_tokenizer

_MOST_DRY_BYTES = 16 << 20  # a dry run leaves a larger corpus unprepared


@dataclass
class Findings:
    """By arm or task, as far as they could be looked at."""

    specs: dict[str, EncoderSpec] = field(default_factory=dict)
    data: dict[str, PretrainingData] = field(default_factory=dict)
    training_sets: dict[str, Any] = field(default_factory=dict)
    on_hub: dict[str, None] = field(default_factory=dict)  # an ordered set of what was not checked
    unprepared: dict[str, None] = field(default_factory=dict)


def absent_models(study: Study, overrides: Overrides) -> tuple[str, ...]:
    """The study's checkpoints and tokenizers that would have to be downloaded."""
    named = (
        (str(layer.get(key, "")), key == "checkpoint")
        for layer in (study.pretrain, overrides, *study.arms.values())
        for key in ("checkpoint", "tokenizer.kind")
    )
    return tuple(
        name
        for name, with_weights in dict.fromkeys(named)
        if name.count("/") == 1
        and not Path(name).expanduser().parent.exists()
        and not cached(name, with_weights)
    )


def rehearse(study: Study, cells: list[Cell], dry: bool, absent: tuple[str, ...] = ()) -> Findings:
    """A dry one downloads nothing."""
    found, checked = Findings(on_hub=dict.fromkeys(absent)), set()
    for cell in {cell.arm: cell for cell in cells}.values():
        spec, tokenizer = _start(study, cell, found, dry)
        for name, runs in cell.finetunes.items():
            plan = runs[0].plan
            assert isinstance(plan, FinetunePlan)
            case = name, replace(plan.config, seed=0), spec.max_positions
            if dry and (remote := [x for x in plan.sources.values() if x.startswith(HUB_PREFIX)]):
                found.on_hub[f"{name} ({remote[0].removesuffix(':train')})"] = None
            elif case not in checked:
                checked.add(case)
                splits, metrics = probes.finetuning_data(plan, spec, tokenizer)
                for metric in set(study.tasks[name].metrics) - set(metrics):
                    raise unknown(f"metric of the task {name}", metric, metrics)
                found.training_sets[name] = splits.get("train", ())
    if any(arm.keys() & {"masking.mode", "masking.copies"} for arm in study.arms.values()):
        for arm in study.arms.keys() & found.data.keys():
            _require_repeats(arm, found.data[arm])
    return found


def _start(study: Study, cell: Cell, found: Findings, dry: bool) -> tuple[EncoderSpec, Tokenizer]:
    """What the arm's fine-tuning starts from."""
    if cell.pretrain is None:
        if (name := str(study.arms[cell.arm]["checkpoint"])) in found.on_hub:
            return EncoderSpec(), _stand_in()
        code = tuple(place for run in cell.runs[:1] for place in run.plan.config.code)
        found.specs[cell.arm], tokenizer = probes.checkpoint_parts(name, code)
        return found.specs[cell.arm], tokenizer
    plan = cell.pretrain.plan
    assert isinstance(plan, PretrainPlan)
    spec, paths, tokenizer = plan.config.model, plan.corpus.paths, _stand_in()
    vocab_size = plan.config.tokenizer.vocab_size
    if dry and (remote := [path for path in paths if HubData.parse(path)]):
        found.on_hub |= dict.fromkeys(remote)
    elif dry and plan.config.train.steps and _size(paths) > _MOST_DRY_BYTES:
        found.unprepared |= dict.fromkeys(paths)
    else:
        data = found.data[cell.arm] = probes.pretraining_data(plan)
        tokenizer, vocab_size = data.mixture.tokenizer, data.mixture.tokenizer.vocab_size
    probes.check_pieces(
        plan, plan.corpus.tokenizer if isinstance(plan.corpus.tokenizer, Tokenizer) else tokenizer
    )
    found.specs[cell.arm] = replace(spec, vocab_size=vocab_size) if plan.model in PRESETS else spec
    return spec, tokenizer


@functools.cache
def _size(paths: tuple[str, ...]) -> int:
    return sum(file.stat().st_size for file in find_files(paths))


@functools.cache
def _stand_in() -> Tokenizer:
    """A task needs a tokenizer to exist, but not the right one to check its files."""
    return train_tokenizer(["any text will do"], "wordpiece", 64, True)


def _require_repeats(arm: str, data: PretrainingData) -> None:
    masking = data.config.masking
    if masking.mode == "static" and data.epochs <= masking.copies:
        short_by = (masking.copies + 1) / data.epochs
        raise UserError(
            f"In {data.epochs:.2g} epochs, no mask of the arm {arm} repeats (it has {masking.copies}), so it "
            f"is dynamic masking by another name. Set train.steps to {math.ceil(data.steps * short_by)} or "
            f"more, or data.max_tokens to {int(data.num_tokens / short_by)} or less."
        )
