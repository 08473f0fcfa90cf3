"""Refuses all that can be refused before any training, and downloads what the runs will need."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

from bert_jax.config.presets import PRESETS
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.pretraining import PretrainingData
from bert_jax.data.readers import HUB_PREFIX, HubData
from bert_jax.data.sources import find_files
from bert_jax.errors import UserError, unknown
from bert_jax.hub.load import load_model
from bert_jax.runs import finetune, pretrain, scoring
from bert_jax.runs.scoring_plan import BY_LIKELIHOOD, is_scoring
from bert_jax.studies.definition import Study
from bert_jax.studies.planning import Cell
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.train import train_tokenizer
from bert_jax.training.checks import check_finetuning, check_pretraining

_MOST_DRY_BYTES = 16 << 20  # a dry run leaves a larger corpus unprepared


@dataclass
class Findings:
    """By arm or task, as far as they could be looked at."""

    specs: dict[str, EncoderSpec] = field(default_factory=dict)
    data: dict[str, PretrainingData] = field(default_factory=dict)
    training_sets: dict[str, Any] = field(default_factory=dict)
    on_hub: dict[str, None] = field(default_factory=dict)  # an ordered set of what was not checked
    unprepared: dict[str, None] = field(default_factory=dict)


def preflight(study: Study, cells: list[Cell], dry: bool, absent: tuple[str, ...] = ()) -> Findings:
    """A dry one downloads nothing."""
    found, checked = Findings(on_hub=dict.fromkeys(absent)), set()
    for cell in {cell.arm: cell for cell in cells}.values():
        spec, heads, tokenizer = _start(cell, found, dry)
        for name, runs in cell.finetunes.items():
            plan = runs[0]
            check_finetuning(plan.config, spec)
            if plan.task.lower() in BY_LIKELIHOOD and not heads.mlm:
                raise UserError(
                    f"The arm {cell.arm} has no masked-language-model head, which the task {name} needs. "
                    'Leave the task out, or use a probe, such as {"task": "probe/swapped-words"}.'
                )
            case = name, replace(plan.config, seed=0), spec.max_positions
            if dry and (remote := [x for x in plan.sources.values() if x.startswith(HUB_PREFIX)]):
                found.on_hub[f"{name} ({remote[0].removesuffix(':train')})"] = None
            elif any(x in found.on_hub | found.unprepared for each in plan.corpora for x in each.paths):
                found.training_sets[name] = ()
            elif case not in checked:
                checked.add(case)
                if is_scoring(plan.task):
                    splits: dict[str, Any] = {}  # none is trained on in steps
                    metrics = ["examples", *scoring.prepare(plan, spec, tokenizer).metric_names()]
                else:
                    task, splits = finetune.prepare(plan, spec, tokenizer)
                    metrics = finetune.metric_names(plan, task, splits)
                for metric in set(study.tasks[name].metrics) - set(metrics):
                    raise unknown(f"metric of the task {name}", metric, metrics)
                found.training_sets[name] = splits.get("train", ())
    if any(arm.keys() & {"masking.mode", "masking.copies"} for arm in study.arms.values()):
        for arm in study.arms.keys() & found.data.keys():
            _require_repeats(arm, found.data[arm])
    return found


def _start(cell: Cell, found: Findings, dry: bool) -> tuple[EncoderSpec, HeadSpec, Tokenizer]:
    """What the arm's fine-tuning starts from."""
    if (run := cell.pretrain) is None:
        if cell.model in found.on_hub:
            return EncoderSpec(), HeadSpec(mlm=True), _stand_in()
        start = load_model(cell.model, tuple(place for run in cell.runs[:1] for place in run.config.code))
        found.specs[cell.arm] = start.spec
        return start.spec, start.heads, start.tokenizer
    config, paths, named = run.config, run.corpus.paths, run.corpus.tokenizer
    remote = [path for path in paths if dry and HubData.parse(path)]
    counts_epochs = run.trains and not config.train.steps  # its steps follow from the corpus
    is_large = dry and not remote and not counts_epochs and _size(paths) > _MOST_DRY_BYTES
    found.on_hub |= dict.fromkeys(remote)
    found.unprepared |= dict.fromkeys(paths if is_large else ())
    tokenizer = named if isinstance(named, Tokenizer) else _stand_in()
    lacks_tokenizer = (remote or is_large) and tokenizer is not named
    if config.teacher and (config.teacher in found.on_hub or lacks_tokenizer):
        # Without the teacher or its tokenizer, all but the objective can still be checked.
        plain: Any = "next-token" if config.model.causal else "mlm"
        run = replace(run, config=replace(config, teacher=None, objective=plain, options=()))
    if remote or is_large:
        objective, vocab_size = pretrain.make_objective(run, tokenizer), config.tokenizer.vocab_size
    else:
        objective, found.data[cell.arm] = pretrain.prepare(run)
        tokenizer, vocab_size = objective.tokenizer, objective.tokenizer.vocab_size
    check_pretraining(objective, run.config)
    spec = config.model
    found.specs[cell.arm] = replace(spec, vocab_size=vocab_size) if run.model in PRESETS else spec
    return spec, objective.model.heads, tokenizer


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
