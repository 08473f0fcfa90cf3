"""Finds and runs a study file, and checks what it declares."""

import ast
import contextlib
import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any, get_args

from bert_jax.cache import cache_dir
from bert_jax.config.overrides import flatten
from bert_jax.config.references import blaming, file_sources, reference_to, run_file
from bert_jax.data.labelled.records import Columns
from bert_jax.errors import UserError, unknown
from bert_jax.runs.scoring_plan import GENERATED
from bert_jax.snapshot import PACKAGE
from bert_jax.studies import definition
from bert_jax.studies.definition import (
    AUTO,
    CONTROLS,
    DECAY,
    FIRST_LOOK,
    MOST_SEEDS,
    SCALES,
    Claim,
    Downstream,
    Grid,
    Settings,
    Study,
    new_study,
)

_MOST_POINTS = 1000
_WIDEST_MARGIN = 0.2
_NEVER_TUNED = ("finetune.", "seed", "preset", "corpus", "checkpoint")
_MADE_UP = """from bert_jax.data.demo import demo_folder
from bert_jax.studies.definition import Claim, new_study


def get_config(scale):
    study = new_study()
"""


def bundled_studies() -> dict[str, Path]:
    installed = PACKAGE / "experiments"
    folder = installed if installed.is_dir() else PACKAGE.parent / "experiments"
    return {path.stem.replace("_", "-"): path for path in sorted(folder.glob("[!_]*.py"))}


def summary(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def study_config(name: str, scale: str) -> Any:
    """The `ConfigDict` of a bundled study or a study file, for another to build on."""
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    path = _find(name)
    get_config = run_file(path).get("get_config")
    if get_config is None:
        raise UserError(f"{path} is not a study: it has no function get_config(scale).")
    with blaming(path):
        config = get_config(scale)
    if not hasattr(config, "items"):
        raise UserError(f"{path}: get_config must end with `return study`.")
    config["files"] = (*several(config.get("files")), *map(str, file_sources(path)))
    return config


def load_study(name: str, scale: str) -> Study:
    """`name` is a bundled study or the path of a Python file with `get_config(scale)`."""
    return _checked(dict(study_config(name, scale).items()), _find(name), name, scale)


def given_study(config: Any, name: str, scale: str) -> Study:
    """Of a `ConfigDict` that a program made. A file is made up for it, so that others can run it."""
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    declared, path = dict(config.items()), made_up_file(name)
    study = _checked(declared, path, str(path), scale)
    blank = _plain(new_study())
    changed = {key: x for key, x in _plain(declared).items() if x != blank[key] and key != "files"}
    lines = [f"    study.{key} = {value!r}\n" for key, value in changed.items()]
    source = "".join([_MADE_UP, *lines, "    return study\n"])
    # Paths that would hold only on this machine.
    demo = re.escape(str(cache_dir() / "demo"))
    source = re.sub(rf"'{demo}/[^/']+/([\w.-]+)'", r"demo_folder() / '\1'", source)
    source = source.replace(f"'{Path.cwd()}/", "'")
    return replace(study, files=study.files | {path.resolve(): source.encode()})


def made_up_file(name: str) -> Path:
    """In a folder of its own, as the user may have a file of that name."""
    return Path("from_python", f"{name}.py")


def _plain(value: Any) -> Any:
    """As literals."""
    if hasattr(value, "items"):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    if hasattr(value, "tolist"):  # NumPy's
        return _plain(value.tolist())
    return reference_to(value) if callable(value) else str(value) if isinstance(value, Path) else value


def _checked(declared: dict[str, Any], path: Path, name: str, scale: str) -> Study:
    values: dict[str, Any] = dict(new_study().items())
    _known(declared, values, "study field")
    values |= declared
    for key in ("arms", "tasks", "paper"):
        entries = values[key]
        if not hasattr(entries, "items") or not all(hasattr(entry, "items") for _, entry in entries.items()):
            raise UserError(
                f'{path}: study.{key} must be a dict of dicts, as in {{"name": {{"key": value}}}}.'
            )
    for key in ("finetune_seeds", "max_seeds"):
        if not isinstance(values[key], int) or values[key] < 1:
            raise UserError(f"study.{key} must be a whole number of at least 1, not {values[key]!r}.")
    if values["margin"] is not None:
        _require_positive(values["margin"], "study.margin")
        if values["tasks"] and values["margin"] > _WIDEST_MARGIN:
            raise UserError(f"study.margin is a fraction: write 0.01 for 1 point, not {values['margin']}.")
    if values["corpus_epochs"] is not None:
        _require_positive(values["corpus_epochs"], "study.corpus_epochs")
    _known([values["equal"]], get_args(definition.Budget), "study.equal")
    arms, points = _arms(path, values["arms"], values.pop("grid"))
    files = several(values["files"])
    for file in files:
        if not Path(file).is_file():
            raise UserError(f"study.files names {file}, which is not a file. Check the path.")
    converted: dict[str, Any] = {
        "file": path.resolve(),
        "files": {Path(file).resolve(): Path(file).read_bytes() for file in files},
        "question": values["question"] or (summary(path) if str(path.resolve()) in files else ""),
        "model": str(values["model"]),
        "corpus": several(values["corpus"]),
        "pretrain": named_settings(values["pretrain"]),
        "finetune": named_settings(values["finetune"]),
        "arms": arms,
        "points": points,
        "bundled": name in bundled_studies(),
        "tasks": {str(key): _task(path, key, task) for key, task in values["tasks"].items()},
        "paper": {arm: dict(figures.items()) for arm, figures in values["paper"].items()},
        "claims": tuple(_claim(claim, arms) for claim in _listed(values["claims"])),
        "notes": several(values["notes"]),
    }
    study = Study(name=name if converted["bundled"] else path.stem, scale=scale, **values | converted)
    study = with_branching(with_snapshot_tasks(study, study.snapshot_tasks), study.branch_at)
    return with_seed_rule(study, values["seeds"])


def with_snapshot_tasks(study: Study, tasks: Any) -> Study:
    """None keeps the study's."""
    _known(several(tasks), study.tasks, "task for snapshots")
    return study if tasks is None else replace(study, snapshot_tasks=several(tasks))


def with_branching(study: Study, point: Any) -> Study:
    """None keeps the study's."""
    if point in (None, DECAY):
        return replace(study, branch_at=point or study.branch_at)
    with contextlib.suppress(ValueError):
        if 0 < (share := float(str(point))) < 1:
            return replace(study, branch_at=share)
    raise UserError(f'Branch at "{DECAY}", or at a share of the steps such as 0.8, not at {point!r}.')


def with_seed_rule(study: Study, seeds: int | str | None, most: int | None = None) -> Study:
    """`seeds` is a number or "auto", which looks after 3, 5, 10, 20… seeds. None keeps the study's rule."""
    if seeds is None:
        seeds = AUTO if study.looks else study.seeds
    if seeds != AUTO:
        if not (str(seeds).isdecimal() and 1 <= int(seeds) <= MOST_SEEDS):
            raise UserError(f"seeds must be auto or a whole number from 1 to {MOST_SEEDS:,}, not {seeds!r}.")
        if most:
            raise UserError("--max-seeds is the limit for --seeds auto. Add that, or drop --max-seeds.")
        return replace(study, seeds=int(seeds), looks=())
    most = min(most or study.max_seeds, MOST_SEEDS)
    # Each look costs power, so they are few, and none comes just before the last.
    looks = [x for x in (FIRST_LOOK, *(5 * 2**power for power in range(8))) if x <= 0.75 * most] + [most]
    return replace(study, seeds=looks[0], looks=tuple(looks))


def _find(name: str) -> Path:
    path = bundled_studies().get(name, Path(name))
    if not path.is_file():
        raise unknown("study", name, [*bundled_studies(), "the path of a study file"])
    return path


def _arms(path: Path, named: Any, grid: Any) -> tuple[dict[str, Settings], dict[str, Settings]]:
    """The arms, and the points over which each is tuned. Any other grid multiplies the arms."""
    if not hasattr(grid, "items"):
        raise UserError(f'{path}: study.grid must be a dict of lists, as in {{"masking.rate": [0.15, 0.3]}}.')
    if not named and not grid:
        raise UserError(f'{path} declares no arms. Set study.arms = {{"name": {{"key": value}}, …}}.')
    points = {label: named_settings(point) for label, point in grid_points(flatten(grid)).items()}
    arms = {name: named_settings(settings) for name, settings in (named or {"": {}}).items()}
    for name, settings in arms.items():
        if both := settings.keys() & flatten(grid).keys():
            raise UserError(f"The arm {name} and study.grid both set {min(both)}. Keep one.")
        if name in CONTROLS:
            raise UserError(f"{name!r} is the control's name. Give the arm another.")
    if len(arms) > 1 and any(not key.startswith(_NEVER_TUNED) for key in flatten(grid)):
        return arms, points
    return {f"{name} {label}".strip(): arms[name] | points[label] for name in arms for label in points}, {}


def grid_points(grid: Grid) -> dict[str, Settings]:
    """Every combination of the values, by names such as "rate=0.15 unit=word".

    An empty grid has one point, with no name.
    """
    size = 1
    for key, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UserError(f"A grid needs a list of values for {key}, not {values!r}.")
        if (size := size * len(values)) > _MOST_POINTS:
            raise UserError(f"A grid can have {_MOST_POINTS:,} points at most. Give it fewer values.")
    endings = [key.rpartition(".")[2] for key in grid]
    names = endings if len(set(endings)) == len(endings) else list(grid)
    points = {}
    for point in itertools.product(*grid.values()):
        name = " ".join(f"{name}={_spelt(value)}" for name, value in zip(names, point, strict=True))
        points[name] = dict(zip(grid, point, strict=True))
    if len(points) < size:
        raise UserError(f"The grid over {', '.join(grid)} lists a value twice. List each once.")
    return points


def _spelt(value: object) -> str:
    # Commas are left to separate the names in --arms.
    if isinstance(value, list | tuple):
        return "+".join(map(_spelt, value))
    return getattr(value, "__name__", str(value))


def named_settings(given: Any) -> Settings:
    """With dotted keys, and a reference for each function or class."""

    def named(x: Any) -> Any:
        return tuple(map(named, x)) if isinstance(x, list | tuple) else reference_to(x) if callable(x) else x

    return {key: named(x) for key, x in flatten(given).items()}


def _task(path: Path, name: str, task: Any) -> Downstream:
    _known(task, [each.name for each in fields(Downstream)], f"field of the task {name}")
    _known(task.get("columns", ()), [each.name for each in fields(Columns)], "column option")
    if "task" not in task or not (task.get("train") or task.get("test") or task["task"] in GENERATED):
        raise UserError(f'{path}: the task {name} needs "task", and "train" or "test".')
    for key in ("train", "dev", "test", "settings", "grid"):
        is_dict, value = key in ("settings", "grid"), task.get(key)
        if value and not (hasattr(value, "items") if is_dict else isinstance(value, str | Path)):
            wanted = "a dict by setting" if is_dict else "one file, folder or glob"
            raise UserError(f'{path}: "{key}" of the task {name} must be {wanted}, not {value!r}.')
    converted: dict[str, Any] = {
        split: str(task[split]) for split in ("train", "dev", "test") if task.get(split)
    }
    converted |= {key: named_settings(task.get(key) or {}) for key in ("settings", "grid")}
    converted |= {"task": reference_to(task["task"]), "metrics": several(task.get("metrics", ()))}
    return Downstream(**dict(task) | converted)


def _claim(claim: Any, arms: dict[str, Settings]) -> Claim:
    if not isinstance(claim, Claim):
        needed = ", ".join(each.name for each in fields(Claim) if each.default is MISSING)
        raise UserError(f"study.claims must be a list of Claim({needed}), not of {claim!r}.")
    _known([claim.arm, claim.against], [*arms, *CONTROLS], "arm in study.claims")
    _known([claim.direction], get_args(definition.Direction), "direction of a claim")
    _require_positive(claim.margin, "A claim's margin")
    return replace(claim, metrics=several(claim.metrics))


def _require_positive(value: Any, what: str) -> None:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UserError(f"{what} must be a number above 0, not {value!r}.")


def _known(given: Any, choices: Any, what: str) -> None:
    for name in given:
        if name not in choices:
            raise unknown(what, name, choices)


def several(value: Any) -> tuple[str, ...]:
    return tuple(map(str, _listed(value)))


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
