"""Expands a study into runs, each with its folder."""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bert_jax.config.overrides import Overrides, override, same_keys
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.data.labelled import Columns
from bert_jax.data.prepare import CorpusRequest
from bert_jax.errors import UserError, unknown
from bert_jax.hub.download import cached
from bert_jax.outputs import refuse_inside
from bert_jax.runs.finetune_plan import FinetuneSpec, plan_finetuning
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import PretrainSpec, plan_pretraining, step_flops, step_tokens
from bert_jax.runs.scoring_plan import GENERATED
from bert_jax.runs.spec import RunSpec
from bert_jax.storage import digest
from bert_jax.studies.branching import as_branch, as_trunk, branch_step
from bert_jax.studies.definition import CONTINUED_CONTROL, CONTROL, CONTROLS, Study
from bert_jax.studies.folders import Folders, Run
from bert_jax.studies.loading import grid_points, several

_DOWNSTREAM = "finetune."
_SEED_STRIDE = 1000  # between the fine-tuning seeds of neighbouring pretraining seeds
_TIMING_STEPS = 50


@dataclass(frozen=True)
class Cell:
    """One arm at one pretraining seed. Arms are compared seed by seed."""

    arm: str
    seed: int
    model: str  # what its fine-tuning starts from
    pretrain: PretrainSpec | None  # None for a finished checkpoint
    finetunes: dict[str, list[FinetuneSpec]]  # by task: each point of its grid at each fine-tuning seed
    snapshots: dict[int, dict[str, list[FinetuneSpec]]] = field(default_factory=dict)  # the same, by step

    @property
    def runs(self) -> list[RunSpec]:
        tuning: list[RunSpec] = [run for run, _ in self.task_runs]
        return [self.pretrain, *tuning] if self.pretrain else tuning

    @property
    def task_runs(self) -> list[tuple[FinetuneSpec, str]]:
        models = self.finetunes, *self.snapshots.values()
        return [(run, task) for tasks in models for task, runs in tasks.items() for run in runs]


def select(study: Study, arms: list[str] | None, tasks: list[str] | None) -> Study:
    def chosen(what: str, names: list[str] | None, declared: dict[str, Any], *also: str) -> dict[str, Any]:
        for name in names or ():
            if name not in declared and name not in also:
                raise unknown(what, name, declared)
        return {name: value for name, value in declared.items() if names is None or name in names}

    kept = chosen("arm", arms, study.arms, *CONTROLS)
    if not kept:
        raise UserError(f"--arms must name one of {', '.join(study.arms)}.")
    if study.branch_at:  # the first arm's run is the trunk
        kept = dict([next(iter(study.arms.items()))]) | kept
    scored = chosen("task", tasks, study.tasks)
    return replace(study, arms=kept, tasks=scored, is_subset=(kept, scored) != (study.arms, study.tasks))


def refuse_varied(study: Study, overrides: Overrides) -> None:
    varied = {name for settings in (*study.arms.values(), *study.points.values()) for name in settings}
    for key in overrides:
        if found := sorted(same_keys(key) & varied):
            raise UserError(
                f"The arms of this study set {found[0]}, so --set can't. Use --arms, or copy its file."
            )


@dataclass(frozen=True)
class Planner:
    """`whole` is the study before --arms, whose first arm sets the budget and the control."""

    study: Study
    whole: Study
    out: Path
    overrides: Overrides = field(default_factory=dict)
    columns: Columns = field(default_factory=Columns)
    dry: bool = False  # downloads nothing
    reuse: bool = False  # accepts runs that other code made or began

    @property
    def seeds(self) -> range:
        first = override(PretrainConfig(), {"seed": self._shared("seed", 0)}).seed
        return range(first, first + self.study.seeds)

    @functools.cached_property
    def absent(self) -> tuple[str, ...]:
        """The checkpoints, teachers and tokenizers that a dry run does without, as they are on the hub."""
        layers = self.whole.pretrain, self.overrides, *self.whole.arms.values()
        named = [(str(x.get(key)), key == "teacher") for x in layers for key in ("teacher", "tokenizer.kind")]
        finished = [arm for arm in self.study.arms.values() if "checkpoint" in arm]
        named += [(name, True) for arm in finished for name in checkpoints(arm, self.seeds)]
        return tuple(
            name
            for name, with_weights in dict.fromkeys(named if self.dry else ())
            if name.count("/") == 1
            and not Path(name).expanduser().parent.exists()
            and not cached(name, with_weights)
        )

    def cells(self, step_seconds: dict[str, float] | None = None) -> list[Cell]:
        """Seed by seed, so that an unfinished study already has pairs to compare.

        Until `step_seconds` are measured, a study at equal time takes its arms' costs from their FLOPs.
        """
        arms = dict(self.study.arms)
        plans = {arm: self._within_budget(arm, step_seconds) for arm in arms if "checkpoint" not in arms[arm]}
        self._refuse_idle_overrides(pretrains=bool(plans))
        step, branches = branch_step(self.study, plans), list(plans)[1:]
        if self.study.control and self.study.tasks and plans:
            first = next(arm for arm, settings in self.whole.arms.items() if "checkpoint" not in settings)
            control = self._within_budget(first, step_seconds).as_control()
            name = CONTROL if control.model in PRESETS else CONTINUED_CONTROL
            arms[name], plans[name] = self.whole.arms[first], control

        cells, folders = list[Cell](), Folders(self.out)
        trunk: PretrainSpec | None = None  # of the seed in hand
        for offset, (arm, settings) in itertools.product(range(self.study.seeds), arms.items()):
            if arm in plans:
                seed = plans[arm].config.seed + self.study.seed_offset + offset
                start = replace(_changed(plans[arm], {"seed": seed}), title=f"{arm}, seed {seed}", arm=arm)
                start = _with_snapshots(start)
                if trunk and arm in branches:
                    start = as_branch(start, trunk)
                elif step and arm not in CONTROLS:
                    start = as_trunk(start, step)
                start = folders.place(start, f"{arm}-seed{seed}")
                trunk = start if start.trunk_step else trunk
                cells.append(Cell(arm, seed, str(start.folder), start, {}))
            elif has_seeds(settings):
                model = checkpoints(settings, self.seeds)[offset]
                cells.append(Cell(arm, self.seeds[offset], model, None, {}))
            elif offset == 0:
                cells.append(Cell(arm, 0, str(settings["checkpoint"]), None, {}))
        starts = {cell.pretrain.folder: cell.pretrain for cell in cells if cell.pretrain}
        return [
            replace(
                cell,
                finetunes=self._finetunes(cell, arms[cell.arm], folders),
                snapshots={
                    step: self._finetunes(replace(cell, pretrain=maker), arms[cell.arm], folders, step)
                    for step, maker in self._snapshots(cell.pretrain, starts).items()
                },
            )
            for cell in cells
        ]

    @property
    def _snapshot_tasks(self) -> list[str]:
        named = self.study.snapshot_tasks
        return [name for name in self.study.tasks if named is None or name in named]

    def _snapshots(
        self, run: PretrainSpec | None, starts: dict[Path, PretrainSpec]
    ) -> dict[int, PretrainSpec]:
        """The steps to score before the last, each with the run that takes it: the trunk, or this one."""
        if run is None or not self._snapshot_tasks:
            return {}
        shared, train = run.branch.step if run.branch else 0, run.config.train
        early = self._snapshots(starts[run.branch.trunk], starts) if run.branch else {}
        if train.snapshot_every and train.steps is None:
            raise UserError("To score snapshots, a study needs train.steps, not train.epochs.")
        own = range(0, train.steps or 0, train.snapshot_every) if train.snapshot_every else ()
        return {x: early[x] for x in early if x <= shared} | {x: run for x in own if x > shared}

    def timing_runs(self) -> dict[str, PretrainSpec]:
        """For a study at equal time: a few steps of each arm, to measure."""
        if self.study.equal != "time":
            return {}
        runs, folders = {}, Folders(self.out)
        for arm in dict.fromkeys([next(iter(self.whole.arms)), *self.study.arms]):
            plan = self._pretraining(arm)
            steps = min(plan.config.train.steps or _TIMING_STEPS, _TIMING_STEPS)
            plan = _changed(plan, {"seed": 0, "train.steps": steps, "heldout.max_tokens": 512})
            runs[arm] = folders.place(replace(plan, title=f"{arm}, timing"), arm, "timing")
        return runs

    def _shared(self, key: str, default: Any) -> Any:
        """A pretraining setting that also holds for an arm that pretrains nothing."""
        return self.overrides.get(key, self.study.pretrain.get(key, default))

    def _refuse_idle_overrides(self, pretrains: bool) -> None:
        in_use = {"precision", "seed"} if any(map(has_seeds, self.study.arms.values())) else {"precision"}
        if not pretrains and (idle := sorted(of_stage(self.overrides, False).keys() - in_use)):
            raise UserError(
                f"These arms pretrain nothing, so {idle[0]} would change nothing. "
                "Fine-tuning settings start with `finetune.`."
            )
        if not self.study.tasks and (idle := sorted(of_stage(self.overrides, True))):
            raise UserError(f"The study has no downstream task, so finetune.{idle[0]} would change nothing.")

    @functools.cached_property
    def _corpora(self) -> tuple[CorpusRequest, ...]:
        """One for each way in which the arms part text for training from held-out text."""
        arms = [arm for arm, settings in self.whole.arms.items() if "checkpoint" not in settings]
        found: dict[Any, CorpusRequest] = {}
        for request in (
            run.corpus for run in list(map(self._pretraining, arms)) or [self._pretraining(None)]
        ):
            found.setdefault((request.paths, request.heldout_fraction, request.layout), request)
        return tuple(found.values())

    def _pretraining(self, arm: str | None) -> PretrainSpec:
        study, own = self.study, {} if arm is None else self.whole.arms[arm]
        layers = [dict(study.pretrain), of_stage(own, False), of_stage(self.overrides, False)]
        model = str(_take("preset", layers) or study.model)
        if not (corpus := several(_take("corpus", layers) or study.corpus)):
            raise UserError("The study names no corpus. Give one with --corpus, or set study.corpus.")
        refuse_inside(corpus, self.out)
        for layer in layers:
            if layer.get("tokenizer.kind") in self.absent:
                del layer["tokenizer.kind"]
        return replace(plan_pretraining(corpus, model, layers, self.columns, self.absent), reuse=self.reuse)

    def _within_budget(self, arm: str, step_seconds: dict[str, float] | None) -> PretrainSpec:
        study, plan = self.study, self._pretraining(arm)
        if study.equal != "steps":
            first = next(iter(self.whole.arms))
            baseline = self._pretraining(first).config
            if baseline.train.steps is None:
                raise UserError(f"A study at equal {study.equal} needs train.steps, not train.epochs.")
            cost: Callable[[Any], float] = step_tokens if study.equal == "tokens" else step_flops
            costs = step_seconds or {first: cost(baseline), arm: cost(plan.config)}
            steps = round(baseline.train.steps * costs[first] / costs[arm])
            plan = _changed(plan, {"train.steps": max(1, steps)})
        config = plan.config
        if study.corpus_epochs and config.train.steps and config.data.max_tokens is None:
            tokens = config.train.steps * step_tokens(config) // study.corpus_epochs
            plan = _changed(plan, {"data.max_tokens": max(tokens, config.data.max_length)})
        return plan

    def _finetunes(
        self, cell: Cell, settings: Overrides, folders: Folders, step: int | None = None
    ) -> dict[str, list[FinetuneSpec]]:
        """Of the cell's finished model, or of its snapshot at `step`."""
        arm, model, seed, start = cell.arm, cell.model, cell.seed, cell.pretrain
        if start is None:
            if others := sorted(of_stage(settings, False).keys() - {"checkpoint"}):
                raise UserError(f"The arm {arm} is a finished checkpoint, so it can't set {others[0]}.")
            identity, precision = model if model in self.absent else None, self._shared("precision", "auto")
        else:
            identity, precision = RunFolder(start.folder, start).stamp(), start.config.precision
            if step:
                model, identity = str(RunFolder(start.folder).snapshot(step)), digest([identity, step])
        pieces, parent = (start.config.model.own_pieces, start.folder) if start else ({}, None)
        found: dict[str, list[FinetuneSpec]] = {}
        trunk, at = start.parent if start else None, f"step {step}" if step else ""
        for name in self._snapshot_tasks if step else self.study.tasks:
            task = self.study.tasks[name]
            if both := sorted(self.grid(name).keys() & of_stage(settings, True).keys()):
                raise UserError(
                    f"The arm {arm} and the grid of the task {name} both set {both[0]}. Keep one."
                )
            for label, point in grid_points(self.grid(name)).items():
                layers = [{"precision": precision}, self.study.finetune, task.settings, point]
                layers += [of_stage(settings, True), of_stage(self.overrides, True)]
                corpora = self._corpora if task.task in GENERATED else ()
                plan = plan_finetuning(
                    task.task, model, task.sources, layers, Columns(**task.columns), identity, pieces, corpora
                )
                plan = replace(_with_snapshots(plan), reuse=self.reuse, parent=parent, trunk=trunk, arm=arm)
                for repeat in range(self.study.finetune_seeds if plan.trains else 1):
                    config = replace(plan.config, seed=plan.config.seed + seed * _SEED_STRIDE + repeat)
                    parts = arm, f"seed {seed}" * has_seeds(settings), at, name, label
                    title = ", ".join(filter(None, parts))
                    title += f", repeat {repeat}" * (self.study.finetune_seeds > 1)
                    run = replace(plan, config=config, title=title)
                    readable = f"{arm}-seed{seed}-{at.replace(' ', '')}-{name}-{repeat}"
                    found.setdefault(name, []).append(folders.place(run, readable))
        return found

    def grid(self, task: str) -> dict[str, list[Any]]:
        """The task's fine-tuning grid, less what --set fixes."""
        fixed = of_stage(self.overrides, True)
        grid = self.study.tasks[task].grid
        return {key: values for key, values in grid.items() if not same_keys(key) & fixed.keys()}


def has_seeds(arm: Overrides) -> bool:
    """All arms have, but one that is a single checkpoint."""
    return isinstance(named := arm.get("checkpoint", ()), list | tuple) or "{seed}" in str(named)


def checkpoints(arm: Overrides, seeds: range) -> list[str]:
    """One for each seed. A list may be longer than the seeds need."""
    if not isinstance(named := arm["checkpoint"], list | tuple):
        return [str(named).replace("{seed}", str(seed)) for seed in seeds]
    if len(set(map(str, named[: len(seeds)]))) < len(seeds):
        raise UserError(
            f"{len(seeds)} seeds need as many different checkpoints, not {', '.join(map(str, named))}. "
            "List more, or lower --seeds."
        )
    return list(map(str, named))


def _with_snapshots(run: Run) -> Run:
    """They change no result, but a run that has none can't stand in for one that must."""
    every = run.config.train.snapshot_every
    return replace(run, inputs=run.inputs | {"snapshot_every": str(every)}) if every and run.trains else run


def _changed(plan: PretrainSpec, settings: Overrides) -> PretrainSpec:
    return replace(plan, config=override(plan.config, settings))


def _take(key: str, layers: Iterable[dict[str, Any]]) -> Any:
    """Removes a key that is no setting from every layer, and gives its last value."""
    values = [layer.pop(key) for layer in layers if key in layer]
    return values[-1] if values else None


def of_stage(settings: Overrides, downstream: bool) -> dict[str, Any]:
    return {
        key.removeprefix(_DOWNSTREAM): value
        for key, value in settings.items()
        if key.startswith(_DOWNSTREAM) == downstream
    }
