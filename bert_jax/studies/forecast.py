"""What a dry run prints: each arm's runs, tokens, memory and time."""

import collections
import dataclasses
import math
import textwrap
import timeit
from typing import Any

import jax

from bert_jax.backend.hardware import describe_devices, detect_backend, is_cpu
from bert_jax.backend.matmul import matmul
from bert_jax.config.spec import EncoderSpec
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.pretrain_plan import PretrainSpec, step_flops, step_tokens
from bert_jax.runs.spec import RunSpec
from bert_jax.studies.definition import Study
from bert_jax.studies.layout import aligned, duration
from bert_jax.studies.planning import Cell
from bert_jax.studies.preflight import Findings
from bert_jax.training.parallel import run_bytes

_HEADER = ["arm", "runs to do", "steps", "tokens", "epochs", "weights", "memory", "time"]
# The share of the matmul rate that training reaches: as measured on a CPU, and a guess elsewhere.
_CPU_SHARE, _ACCELERATOR_SHARE = 0.5, 0.35
_START_SECONDS = 5
_CHARACTERS_PER_TOKEN = 4
_USUAL_EPOCHS, _USUAL_LENGTH = 3, 384


def matmul_rate() -> tuple[str, float]:
    """The devices, and the FLOP/s of a large matmul on all of them at the default precision."""
    size, devices = (1024, 1) if is_cpu() else (8192, jax.device_count())
    square = jax.jit(lambda x: matmul("ij,jk->ik", x, x, detect_backend(EncoderSpec())))
    matrix = jax.numpy.ones((size, size))
    seconds = min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=8))
    return describe_devices(), 2 * size**3 / seconds * devices


def forecast(study: Study, cells: list[Cell], runs: list[RunSpec], found: Findings) -> str:
    devices, peak = matmul_rate()
    share = _CPU_SHARE if is_cpu() else _ACCELERATOR_SHARE
    sizes = {task: _size(records) for task, records in found.training_sets.items()}
    to_do = {run.folder for run in runs}
    counts: collections.Counter[str] = collections.Counter()
    seconds: dict[str, float] = collections.defaultdict(float)
    for cell in cells:
        spec, start = found.specs.get(cell.arm), cell.pretrain
        flops = {run.folder: _tuning_flops(run, spec, sizes.get(task)) for run, task in cell.task_runs}
        if start:  # it has no steps if epochs of an unread text decide them
            steps = _steps(start, found) - (start.branch.step if start.branch else 0)
            flops[start.folder] = steps * step_flops(start.config) if steps or not start.trains else math.nan
        for folder in to_do & flops.keys():
            to_do.remove(folder)
            counts[cell.arm] += 1
            seconds[cell.arm] += _START_SECONDS + flops[folder] / (share * peak)

    rows = [
        [cell.arm, str(counts[cell.arm]), *_sizes(cell, found), duration(seconds[cell.arm])]
        for cell in {cell.arm: cell for cell in cells}.values()
    ]
    total = sum(seconds.values())
    time = (
        "Their time is unknown, as it depends on what is on the hub."
        if math.isnan(total)
        else f"They take about {duration(total)} on this machine ({devices}), if they reach {share:.0%} of "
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


def _steps(run: PretrainSpec, found: Findings) -> int:
    return run.trains * (found.data[run.arm].steps if run.arm in found.data else run.config.train.steps or 0)


def _sizes(cell: Cell, found: Findings) -> list[str]:
    if (spec := found.specs.get(cell.arm)) is None:
        return [""] * 5
    weights, run = spec.weights, cell.pretrain
    if run is None or not (steps := _steps(run, found)):
        return ["", "", "", f"{weights:,}", ""]
    tokens = step_tokens(run.config)
    memory = run_bytes(spec, run.config.data.max_length, tokens, run.config.precision)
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


def _tuning_flops(run: FinetuneSpec, spec: EncoderSpec | None, size: tuple[int, float] | None) -> float:
    """NaN without the model or the data."""
    if spec is None or size is None:
        return math.nan
    config, train = run.config, run.config.train
    records, length = size[0], min(size[1], config.data.max_length or _USUAL_LENGTH)
    if config.freeze:  # one forward pass
        return records * length * spec.token_flops(length) / 3
    seen = train.steps * train.batch_size if train.steps else (train.epochs or _USUAL_EPOCHS) * records
    return seen * length * spec.token_flops(length)
