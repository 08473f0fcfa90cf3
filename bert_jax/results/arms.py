"""Reads the runs of studies into arms."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from bert_jax.results import glue, scores
from bert_jax.results.scores import Score
from bert_jax.results.statistics import look_share
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.studies.definition import CONTROL
from bert_jax.studies.manifest import Manifest, read_manifest
from bert_jax.studies.status import Entry, entries

DIVERGED, UNFINISHED = "diverged", "unfinished"
AVERAGE = "average"
PRETRAINING, ALL_TASKS = "", "*"  # the stages that are not one task


class Run(NamedTuple):
    path: Path
    config: dict[str, Any]  # empty until the run starts
    result: Result  # empty unless it finished
    state: str

    @property
    def code(self) -> str:
        return self.result["provenance"].get("code", "unrecorded")

    @property
    def own_code(self) -> dict[str, str]:
        """Hashes of the user's functions and classes, by reference."""
        return self.result["provenance"].get("own_code", {})

    @property
    def origin(self) -> tuple[str, str]:
        """Equal for copies of one finished run."""
        return self.result["identity"], self.code


class Lost(NamedTuple):
    """Why a run gave no score."""

    state: str
    stage: str
    point: str = ""  # of a fine-tuning grid


@dataclass
class Arm:
    name: str
    is_control: bool
    paper: dict[str, float]  # only scores on our own tasks and splits
    seeds: set[int] = field(default_factory=set)  # as planned
    # By metric and pretraining seed, one for each fine-tuning seed.
    scores: dict[str, dict[int, list[Score]]] = field(default_factory=dict)
    # By metric. Scores are compared only if they were measured on the same thing.
    scored_on: dict[str, Any] = field(default_factory=dict)
    stage_of: dict[str, str] = field(default_factory=dict)  # by metric
    pretraining: list[Run] = field(default_factory=list)
    finetuning: dict[str, list[Run]] = field(default_factory=dict)  # by task
    chosen: dict[str, list[str]] = field(default_factory=dict)  # by task, each seed's grid point
    lost: list[Lost] = field(default_factory=list)
    caveats: dict[Path, str] = field(default_factory=dict)  # the study's, by run
    averaged: list[str] = field(default_factory=list)  # the metrics in its average
    # By stage, the labels of its grid's points.
    grids: dict[str, list[str]] = field(default_factory=dict)
    tuned: str = ""  # its point of the pretraining grid
    look_share: float = 1.0
    entries: list[Entry] = field(default_factory=list)
    checkpoints: dict[int, str] = field(default_factory=dict)  # by seed, if it pretrains nothing
    # By task and seed, the runs behind its scores: those at the chosen grid point.
    reported: dict[str, dict[int, list[Run]]] = field(default_factory=dict)
    snapshots: dict[int, "Arm"] = field(default_factory=dict)  # its scores at earlier steps
    matched_only: str = ""  # the MNLI task, if its GLUE average lacks the mismatched set

    def values(self, metric: str) -> dict[int, float]:
        """By pretraining seed, which is the unit: fine-tuning seeds are averaged inside it."""
        by_seed = self.scores.get(metric, {})
        return {seed: fmean(score.value for score in repeats) for seed, repeats in by_seed.items()}

    def all_scores(self, metric: str) -> list[Score]:
        return [score for repeats in self.scores.get(metric, {}).values() for score in repeats]

    def at_chance(self, metric: str) -> bool:
        margins = [score.over_chance for score in self.all_scores(metric) if score.over_chance is not None]
        return bool(margins) and fmean(margins) <= 0

    @property
    def is_released(self) -> bool:
        """Whether it is one given model, rather than a recipe that other seeds could repeat."""
        return not self.pretraining and len(self.seeds) == 1

    @property
    def pretrained(self) -> list[Run]:
        return [run for run in self.pretraining if run.result and not self.is_control]

    @property
    def stages(self) -> dict[str, list[Run]]:
        return {PRETRAINING: self.pretraining} | self.finetuning

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.stages.values() for run in runs]

    @property
    def pretraining_metrics(self) -> list[str]:
        """The held-out loss first."""
        return [metric for metric, stage in self.stage_of.items() if stage == PRETRAINING]

    def awaits(self, stage: str) -> bool:
        """Whether it should have scores from these tasks, and has none."""
        planned = len(self.averaged) > 1 if stage == ALL_TASKS else stage in self.finetuning
        return planned and stage not in self.stage_of.values()

    def add(self, stage: str, metric: str, seed: int, score: Score, data: Any) -> None:
        self.scores.setdefault(metric, {}).setdefault(seed, []).append(score)
        self.stage_of[metric], self.scored_on[metric] = stage, data


class Source(NamedTuple):
    """A study or a single run, with its arms by the names that they have in it."""

    manifest: Manifest
    arms: dict[str, Arm]

    @property
    def control(self) -> Arm | None:
        return next((arm for arm in self.arms.values() if arm.is_control), None)

    @property
    def primary(self) -> str:
        """The average over its tasks. With one task, or none in points, the first; without, the loss."""
        arms = self.arms.values()
        if self.manifest["metrics"]:
            metrics = next(iter(arms)).averaged
            return AVERAGE if len(metrics) > 1 else (metrics or _task_metrics(self.manifest, self.arms))[0]
        return next((metric for arm in arms for metric in arm.pretraining_metrics), "mlm_loss")


def read_sources(paths: Sequence[Path]) -> tuple[list[Source], dict[str, Arm]]:
    """Also returns the arms by their names in the table. Runs that are reached twice make one arm."""
    found = [(path, *read_manifest(path)) for path in {path.resolve(): path for path in paths}.values()]
    folders = collections.Counter(root.resolve().name for _, _, root in found)
    sources: list[Source] = []
    named: dict[str, Arm] = {}
    for path, manifest, root in found:
        label = root.resolve().name if folders[root.resolve().name] == 1 else str(path)
        earlier = list(named.values())
        arms = _read_arms(manifest, root)
        for name, arm in arms.items():
            if len(found) > 1:
                arm.name = f"{label}/{name}" if manifest["scale"] else label
            arms[name] = next((other for other in earlier if _is_part(arm, other)), arm)
            named[arm.name] = arms[name]
        sources.append(Source(manifest, arms))
    return sources, named


def _is_part(arm: Arm, other: Arm) -> bool:
    """Never if any of its runs gave no score, as that has to be shown."""
    own, theirs = ({run.origin for run in x.runs if run.result} for x in (arm, other))
    return not arm.lost and bool(own) and own <= theirs


def _read_arms(manifest: Manifest, root: Path) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    caveats = {root / folder: text for folder, text in manifest.get("caveats", {}).items()}
    for cell in _cells(manifest):
        name, seed = cell["arm"], cell["seed"]
        cited = manifest["paper"].get(name, {}).items()
        paper = {metric: x for metric, x in cited if metric.rpartition("/")[0] in manifest["paper_tasks"]}
        arm = arms.setdefault(name, Arm(name, name == manifest.get("control", CONTROL), paper))
        arm.seeds.add(seed)
        arm.caveats = caveats
        for task in cell["finetune"]:
            arm.finetuning.setdefault(task, [])
        if cell.get("checkpoint"):
            arm.checkpoints[seed] = cell["checkpoint"]
        if cell["pretrain"] is not None:
            run = _read_run(root / cell["pretrain"])
            arm.pretraining.append(run)
            if not run.result:
                arm.lost.append(Lost(run.state, PRETRAINING))
                continue
            _add_pretraining(arm, seed, run)
        _add_tasks(arm, seed, cell["finetune"], manifest, root)
        for step, tasks in cell.get("snapshots", {}).items():
            earlier = arm.snapshots.setdefault(int(step), Arm(name, False, {}, arm.seeds))
            _add_tasks(earlier, seed, tasks, manifest, root)
    for entry in entries(manifest, root):
        arms[entry.arm].entries.append(entry)
    averaged = [
        metric
        for metric in _task_metrics(manifest, arms)
        if scores.in_points(metric, (x.value for arm in arms.values() for x in arm.all_scores(metric)))
    ]
    for name, arm in arms.items():
        arm.grids = manifest["grids"] | {PRETRAINING: manifest.get("tuning_grid", [])}
        arm.tuned = manifest.get("tuned", {}).get(name, "")
        looks = manifest.get("arm_looks", {}).get(name, manifest.get("looks", ()))
        arm.look_share = look_share(len(arm.seeds), looks)
        for model in (arm, *arm.snapshots.values()):
            model.averaged = averaged
            if len(averaged) > 1:
                _add_average(model)
            _add_glue(model)
    return arms


def _add_tasks(arm: Arm, seed: int, tasks: dict[str, list[str]], manifest: Manifest, root: Path) -> None:
    for task, folders in tasks.items():
        labels = manifest["grids"].get(task) or [""]
        points = zip(labels, _split(folders, len(labels)), strict=True)
        grid = {label: [_read_run(root / x) for x in dict.fromkeys(part)] for label, part in points}
        _add_downstream(arm, seed, task, manifest["metrics"][task], grid)


def _task_metrics(manifest: Manifest, arms: dict[str, Arm]) -> list[str]:
    """Each task's first metric. A task that has no score yet stands for itself."""
    found = [(stage, metric) for arm in arms.values() for metric, stage in arm.stage_of.items()]
    return [next((x for stage, x in found if stage == task), task) for task in manifest["metrics"]]


def _add_average(arm: Arm) -> None:
    """For the seeds that have every task: an average over fewer tasks would be another score."""
    for seed in sorted(arm.seeds):
        tasks = [arm.scores.get(metric, {}).get(seed, []) for metric in arm.averaged]
        if all(tasks):
            data = frozenset((metric, arm.scored_on[metric]) for metric in arm.averaged)
            for repeat in range(max(map(len, tasks))):
                # A task that trains nothing has one run, whatever the fine-tuning seeds.
                parts = [repeats[repeat % len(repeats)] for repeats in tasks]
                arm.add(ALL_TASKS, AVERAGE, seed, scores.mean(parts), data)


def _add_glue(arm: Arm) -> None:
    for seed in sorted(arm.seeds):
        tasks = {
            name: task
            for task, by_seed in reversed(arm.reported.items())
            if seed in by_seed and (name := glue.glue_name(by_seed[seed][0].config.get("task", "")))
        }
        results = {name: [run.result for run in arm.reported[task][seed]] for name, task in tasks.items()}
        for average in glue.averages(results):
            for score in average.scores:
                arm.add(ALL_TASKS, average.metric, seed, score, average.data)
            arm.matched_only = tasks["mnli"] if average.lacks_mismatched else arm.matched_only


def _split(folders: list[str], parts: int) -> list[list[str]]:
    size = len(folders) // parts
    return [folders[part * size : (part + 1) * size] for part in range(parts)]


def _cells(manifest: Manifest) -> list[dict[str, Any]]:
    """Where a study names no checkpoints and pretrains nothing, all its seeds are fine-tuning seeds."""
    if any(cell["pretrain"] or "checkpoint" in cell for cell in manifest["cells"]):
        return manifest["cells"]
    merged: dict[str, dict[str, Any]] = {}
    for cell in manifest["cells"]:
        tasks = merged.setdefault(cell["arm"], cell | {"finetune": {}})["finetune"]
        for task, folders in cell["finetune"].items():
            points = len(manifest["grids"].get(task) or [""])
            pairs = zip(_split(tasks.get(task, []), points), _split(folders, points), strict=True)
            tasks[task] = [folder for old, new in pairs for folder in old + new]
    return list(merged.values())


def _read_run(path: Path) -> Run:
    folder = RunFolder(path)
    config, result = folder.config() or {}, folder.result()
    if result and not math.isnan(result["metrics"].get(result.get("headline"), 0)):
        return Run(path, config, result, "finished")
    return Run(path, config, {}, DIVERGED if result or folder.failure() else UNFINISHED)


def _add_pretraining(arm: Arm, seed: int, run: Run) -> None:
    targets = scores.heldout_targets(run.result, run.config)
    for metric, value in scores.pretraining_metrics(run.result).items():
        arm.add(PRETRAINING, metric, seed, Score(value), targets)


def _add_downstream(arm: Arm, seed: int, task: str, metrics: list[str], grid: dict[str, list[Run]]) -> None:
    """A task without a grid has one point, labelled ""."""
    runs = [(label, run) for label, repeats in grid.items() for run in repeats]
    arm.finetuning.setdefault(task, []).extend(run for _, run in runs)
    arm.lost += [Lost(run.state, task, label) for label, run in runs if not run.result]
    # A point counts only with all its repeats: leaving out the diverged ones would flatter it.
    whole = {label: [run.result for run in x] for label, x in grid.items() if all(run.result for run in x)}
    if not whole or any(run.state == UNFINISHED for _, run in runs):
        return
    label = max(whole, key=lambda label: fmean(map(_merit, whole[label])))
    arm.reported.setdefault(task, {})[seed] = grid[label]
    if len(grid) > 1:
        arm.chosen.setdefault(task, []).append(label)
    for result in whole[label]:
        for metric in metrics or [result["headline"]]:
            score = scores.downstream_score(result, task, metric)
            arm.add(task, f"{task}/{metric}", seed, score, scores.scored_items(result))


def _merit(result: Result) -> float:
    metric = scores.dev_metric(result) or result["headline"]
    return scores.sign(metric) * result["metrics"][metric]
