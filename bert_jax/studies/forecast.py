"""What a dry run prints: each arm's runs, tokens, memory and time."""

import collections
import dataclasses
import math
import textwrap
from typing import Any

from bert_jax.config.spec import EncoderSpec
from bert_jax.runs import probes
from bert_jax.runs.estimates import step_flops, step_tokens
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.studies.definition import Study
from bert_jax.studies.layout import aligned
from bert_jax.studies.planning import Cell, Run
from bert_jax.studies.rehearsal import Findings

_HEADER = ["arm", "runs to do", "steps", "tokens", "epochs", "weights", "memory", "time"]
# The share of the matrix rate that training reaches: as measured on a CPU, and a guess elsewhere.
_CPU_SHARE, _ACCELERATOR_SHARE = 0.5, 0.35
_BYTES_PER_WEIGHT = 16  # itself, its gradient and two moments
_START_SECONDS = 5
_CHARACTERS_PER_TOKEN = 4
_USUAL_EPOCHS, _USUAL_LENGTH = 3, 384


def forecast(study: Study, cells: list[Cell], runs: list[Run], found: Findings) -> str:
    devices, peak = probes.matrix_rate()
    share = _CPU_SHARE if probes.platforms()[0] == "cpu" else _ACCELERATOR_SHARE
    sizes = {task: _size(records) for task, records in found.training_sets.items()}
    to_do = {run.folder for run in runs}
    counts: collections.Counter[str] = collections.Counter()
    seconds: dict[str, float] = collections.defaultdict(float)
    for cell in cells:
        tasks = {run.folder: task for task, repeats in cell.finetunes.items() for run in repeats}
        for run in cell.runs:
            if run.folder in to_do:
                to_do.remove(run.folder)
                counts[cell.arm] += 1
                if isinstance(run.plan, PretrainPlan):
                    steps = _steps(run.plan, cell.arm, found)  # none if epochs of an unread text decide them
                    flops = steps * step_flops(run.plan.config) if steps or run.plan.untrained else math.nan
                else:
                    flops = _tuning_flops(run.plan, found.specs.get(cell.arm), sizes.get(tasks[run.folder]))
                seconds[cell.arm] += _START_SECONDS + flops / (share * peak)

    rows = [
        [cell.arm, str(counts[cell.arm]), *_sizes(cell, found), _duration(seconds[cell.arm])]
        for cell in {cell.arm: cell for cell in cells}.values()
    ]
    total = sum(seconds.values())
    time = (
        "Their time is unknown, as it depends on what is on the hub."
        if math.isnan(total)
        else f"They take about {_duration(total)} on this machine ({devices}), if they reach {share:.0%} of "
        f"its measured {peak / 1e9:,.0f} GFLOP/s."
    )
    lines = [
        f"{len(runs):,} runs to do. {time} Steps and tokens are those of one pretraining run, and memory is "
        "one device's for it."
    ]
    if study.equal == "time":
        lines.append("Until the arms are timed, their steps follow from their FLOPs.")
    if found.on_hub:
        lines.append(f"On the hub, so not checked: {', '.join(found.on_hub)}.")
    if found.unprepared:
        lines.append(f"Found, but too large to prepare in a dry run: {', '.join(found.unprepared)}.")
    paragraphs = (textwrap.fill(line, 110, break_on_hyphens=False, break_long_words=False) for line in lines)
    return "\n".join([aligned([_HEADER, *rows]), "", *paragraphs])


def _steps(plan: PretrainPlan, arm: str, found: Findings) -> int:
    if plan.untrained:
        return 0
    return found.data[arm].steps if arm in found.data else plan.config.train.steps or 0


def _sizes(cell: Cell, found: Findings) -> list[str]:
    if (spec := found.specs.get(cell.arm)) is None:
        return [""] * 5
    weights, plan = spec.weights, cell.pretrain and cell.pretrain.plan
    if not isinstance(plan, PretrainPlan) or not (steps := _steps(plan, cell.arm, found)):
        return ["", "", "", f"{weights:,}", ""]
    tokens = step_tokens(plan.config)
    activations = probes.micro_batch_bytes(spec, plan.config.data.max_length, tokens, plan.config.precision)
    memory = _BYTES_PER_WEIGHT * weights + activations
    epochs = f"{found.data[cell.arm].epochs:.2f}" if cell.arm in found.data else ""
    return [f"{steps:,}", f"{steps * tokens:,.0f}", epochs, f"{weights:,}", f"{memory / 1e9:.2f} GB"]


def _size(records: Any) -> tuple[int, float]:
    """How many there are, and roughly their mean length in tokens."""
    sample = records[:: 1 + len(records) // 1000]
    texts = (
        getattr(record, each.name)
        for record in sample
        for each in dataclasses.fields(record)
        if each.name != "where"
    )
    characters = sum(len(text) for text in texts if isinstance(text, str))
    return len(records), 3 + characters / _CHARACTERS_PER_TOKEN / max(1, len(sample))


def _tuning_flops(plan: FinetunePlan, spec: EncoderSpec | None, size: tuple[int, float] | None) -> float:
    """NaN without the model or the data."""
    if spec is None or size is None:
        return math.nan
    config, train = plan.config, plan.config.train
    records, length = size[0], min(size[1], config.data.max_length or _USUAL_LENGTH)
    if config.freeze:  # one forward pass
        return records * length * spec.token_flops(length) / 3
    seen = train.steps * train.batch_size if train.steps else (train.epochs or _USUAL_EPOCHS) * records
    return seen * length * spec.token_flops(length)


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "unknown"
    for unit, size in (("years", 365 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"
