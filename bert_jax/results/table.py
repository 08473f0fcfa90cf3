"""The results table, read from result.json files alone."""

import collections
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bert_jax.errors import unknown
from bert_jax.results.statistics import BySeed, Difference, describe, paired_difference
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.studies.definition import CONTROL
from bert_jax.studies.manifest import Manifest, read_manifest

DIAGNOSTICS = ("mlm_loss", "unigram_loss", "train_mlm_loss", "mlm_accuracy", "nsp_accuracy")


@dataclass(frozen=True)
class Row:
    arm: str
    metric: str
    n: int
    mean: float | None
    sd: float | None
    delta: float | None
    ci_low: float | None
    ci_high: float | None
    paper: float | None


@dataclass
class Arm:
    """What was found for one arm."""

    values: dict[str, BySeed] = field(default_factory=lambda: collections.defaultdict(dict))
    majorities: dict[str, float] = field(default_factory=dict)  # by accuracy metric
    paper: dict[str, float] = field(default_factory=dict)
    missing: collections.Counter[str] = field(default_factory=collections.Counter)  # runs, by state
    recipe: str = ""
    # By metric. Values are set against the baseline's only if they were measured on the same thing.
    yardsticks: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    manifests: list[Manifest]
    arms: dict[str, Arm]
    baseline: str
    rows: list[Row]


def build_table(paths: Sequence[Path], baseline: str | None = None) -> Table:
    manifests, arms = [], {}
    for path in paths:
        manifest, root = read_manifest(path)
        manifests.append(manifest)
        for name, arm in _read_arms(manifest, root).items():
            if len(paths) > 1 and manifest["scale"]:
                name = f"{root.resolve().name}/{name}"
            arms[f"{path}: {name}" if name in arms else name] = arm
    baseline = baseline or next(iter(arms))
    if baseline not in arms:
        raise unknown("arm", baseline, arms)

    found = dict.fromkeys(metric for arm in arms.values() for metric in arm.values)
    metrics = [metric for metric in found if metric not in DIAGNOSTICS] + [
        m for m in DIAGNOSTICS if m in found
    ]
    base, rows = arms[baseline], []
    for metric in metrics:
        for name, arm in arms.items():
            if values := arm.values.get(metric):
                comparable = arm is not base and arm.yardsticks[metric] == base.yardsticks.get(metric)
                difference = paired_difference(values, base.values[metric]) if comparable else Difference()
                rows.append(
                    Row(name, metric, len(values), *describe(values), *difference, arm.paper.get(metric))
                )
    return Table(manifests, arms, baseline, rows)


def _read_arms(manifest: Manifest, root: Path) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for cell in manifest["cells"]:
        arm = arms.setdefault(cell["arm"], Arm(paper=manifest["paper"].get(cell["arm"], {})))
        if cell["pretrain"] is not None:
            run = RunFolder(root / cell["pretrain"])
            if not _finished(arm, [run]):
                continue
            if cell["arm"] != CONTROL:
                _add_pretraining(arm, cell["seed"], run)
        for task, folders in cell["finetune"].items():
            # A seed counts only with all its repeats: leaving out the diverged ones would flatter it.
            if results := _finished(arm, [RunFolder(root / folder) for folder in folders]):
                _add_downstream(arm, cell["seed"], task, manifest["metrics"][task], results)
    return arms


def _finished(arm: Arm, runs: list[RunFolder]) -> list[Result]:
    results = [result for run in runs if (result := run.result())]
    arm.missing.update("diverged" if run.failure() else "unfinished" for run in runs if not run.result())
    return results if len(results) == len(runs) else []


def _add_pretraining(arm: Arm, seed: int, run: RunFolder) -> None:
    result, config = run.result(), run.config()
    assert result is not None and config is not None
    length = config["heldout"]["max_length"] or config["data"]["max_length"]
    for metric in DIAGNOSTICS:
        if metric in result["metrics"]:
            arm.values[metric][seed] = result["metrics"][metric]
            arm.yardsticks[metric] = (
                result["provenance"]["inputs"]["corpus"],
                length,
                config["heldout"]["max_tokens"],
            )
    arm.recipe = _recipe(config, result)


def _recipe(config: dict[str, Any], result: Result) -> str:
    model, train, data = config["model"], config["train"], result["data"]
    size = f"{model['num_layers']}×{model['hidden_size']}, vocabulary {model['vocab_size']:,}"
    sample = "" if config["data"]["max_tokens"] is None else f"a {data['epoch_tokens']:,}-token sample of "
    return (
        f"{config['preset_or_model']} ({size}), {train['optimizer']} at {train['learning_rate']:g}, "
        f"{config['masking']['rate']:.0%} masking, {result['provenance']['precision']}; "
        f"{train['steps']:,} steps of {train['batch_size']}×{config['data']['max_length']} tokens, "
        f"{data['epochs']:.2f} epochs of {sample}a corpus of {data['corpus_tokens']:,} tokens"
    )


def _add_downstream(arm: Arm, seed: int, task: str, metrics: list[str], results: list[Result]) -> None:
    first = results[0]
    inputs = first["provenance"]["inputs"]
    for metric in metrics or [first["headline"]]:
        if metric not in first["metrics"]:
            raise unknown(f"metric of the task {task}", metric, first["metrics"])
        name = f"{task}/{metric}"
        arm.values[name][seed] = statistics.fmean(result["metrics"][metric] for result in results)
        arm.yardsticks[name] = (
            inputs.get("test") or inputs.get("dev") or inputs["train"],
            first["metrics"]["examples"],
        )
        if metric == "accuracy" and "majority_accuracy" in first["metrics"]:
            arm.majorities[name] = first["metrics"]["majority_accuracy"]
