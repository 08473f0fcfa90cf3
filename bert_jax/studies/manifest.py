"""study.json: which runs make up a study, and how to show them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from bert_jax.config.overrides import BOOKKEEPING
from bert_jax.config.presets import preset_notes
from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.runs.uses import note_use
from bert_jax.storage import checksum_of, digest, read_versioned, write_json
from bert_jax.studies.archives import is_archive, unpacked
from bert_jax.studies.definition import CONTROL, CONTROLS, Study
from bert_jax.studies.joining import Manifest, joined, keys
from bert_jax.studies.keeping import HISTORY, defining_files, keep
from bert_jax.studies.loading import grid_points
from bert_jax.studies.planning import Cell, Planner
from bert_jax.studies.precedence import dropped_settings

FORMAT_VERSION = 1
MANIFEST = "study.json"


def check_folder(out: Path, study: Study) -> None:
    if is_archive(out):
        raise UserError(f"{out} is an archive, which takes no new runs. Choose another --out.")
    if (out / MANIFEST).is_file():
        old = read_versioned(out / MANIFEST, FORMAT_VERSION)
        if (old["name"], old["scale"]) != (study.name, study.scale):
            raise UserError(
                f"{out} holds the study {old['name']} at {old['scale']} scale. Choose another --out."
            )
    elif out.exists() and (not out.is_dir() or any(path.name[0] != "." for path in out.iterdir())):
        raise UserError(f"{out} is in use and is not a study's folder. Choose another --out.")


def write_manifest(planner: Planner, cells: list[Cell], command: str = "") -> Path:
    """Returns the path of this command's own list, which no later or concurrent command will replace."""
    study, out = planner.study, planner.out

    def relative(run: RunSpec) -> str:
        return run.folder.relative_to(out).as_posix()

    def folders(tasks: Mapping[str, Sequence[RunSpec]]) -> dict[str, list[str]]:
        return {name: list(map(relative, runs)) for name, runs in tasks.items()}

    files, notes = defining_files(planner, cells, command), [task.note for task in study.tasks.values()]
    notes += preset_notes((cell.pretrain.model for cell in cells if cell.pretrain), study.scale)
    control = next((cell.arm for cell in cells if cell.arm in CONTROLS), CONTROL)

    def claimed(claim: dict[str, Any]) -> dict[str, Any]:
        return claim | {role: control for role in ("arm", "against") if claim[role] in CONTROLS}

    manifest: Manifest = {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "scale": study.scale,
        "question": study.question,
        "command": command,
        "bundled": study.bundled,
        "control": control,
        "margin": study.margin,
        "looks": study.looks,
        "tuned": study.tuned,
        "tuning_grid": list(study.points),
        "reduced": study.scale != "paper" or _departs(planner),
        "metrics": {name: list(task.metrics) for name, task in study.tasks.items()},
        "grids": {name: list(grid_points(grid)) for name in study.tasks if (grid := planner.grid(name))},
        "paper": study.paper,
        "paper_source": study.paper_source,
        "paper_tasks": [name for name, task in study.tasks.items() if task.as_paper],
        "claims": [claimed(asdict(claim)) for claim in study.claims],
        "notes": [*study.notes, *filter(None, notes), *dropped_settings(planner)],
        "keys": keys(planner),
        "definition": {name: checksum_of(content) for name, content in files.items()},
        "caveats": {path.relative_to(out).as_posix(): text for path, text in _reused(cells).items()},
        "cells": [
            {
                "arm": cell.arm,
                "seed": cell.seed,
                "pretrain": cell.pretrain and relative(cell.pretrain),
                "checkpoint": None if cell.pretrain else cell.model,
                "finetune": folders(cell.finetunes),
                "snapshots": {str(step): folders(tasks) for step, tasks in cell.snapshots.items()},
            }
            for cell in cells
        ],
    }
    note_use(out, (run for cell in cells for run in cell.runs))
    with FileLock(out / ".manifest.lock"):
        listed = manifest
        if study.is_subset and (out / MANIFEST).is_file():
            old = read_versioned(out / MANIFEST, FORMAT_VERSION)
            old = old.get("before", old)
            # Tuning is a stage of its own. The earlier list waits in it for the stage that follows.
            listed = manifest | {"before": old} if study.seed_offset else joined(old, manifest)
        write_json(out / MANIFEST, listed)
        if listed is not manifest:
            manifest["joined"] = _in_history(listed, out).name
        kept = _in_history(manifest, out)
        keep(files, out, adds=listed is not manifest)
    return kept


def _in_history(manifest: Manifest, out: Path) -> Path:
    write_json(path := out / HISTORY / f"{digest(manifest)}.json", manifest)
    return path


def all_manifests(study: Path) -> list[Path]:
    """The present one, and those of all the commands so far."""
    return [study / MANIFEST, *sorted((study / HISTORY).glob("[0-9a-f]" * 16 + ".json"))]


def with_earlier_runs(path: Path) -> Path:
    """For a command's own manifest, the one that also has the arms and tasks that it left out."""
    return path.with_name(read_versioned(path, FORMAT_VERSION).get("joined", path.name))


def _reused(cells: list[Cell]) -> dict[Path, str]:
    """The caveat of each run that other code made or began."""
    runs = {run.folder: RunFolder(run.folder, run) for cell in cells for run in cell.runs}
    if not (others := [each for each in runs.values() if each.run.reuse and each.has_other_code()]):
        return {}
    text = (
        f"Other code made or began {len(others)} of the {len(runs)} runs, which were accepted with --reuse "
        f"({others[0].code().difference(others[0].run.code)})."
    )
    return {run.path: text for run in others}


def _departs(planner: Planner) -> bool:
    """Whether the command changed more than how the runs are saved or fitted into memory."""
    keys = {key.removeprefix("finetune.") for key in planner.overrides}
    return bool(keys - {"seed", "precision", *BOOKKEEPING})


def read_manifest(path: Path) -> tuple[Manifest, Path]:
    """Of a study's folder or one of its manifests, or made up for a single run; and the runs' root."""
    if path.is_file() and "cells" in (manifest := read_versioned(path, FORMAT_VERSION)):
        return manifest, path.parent.parent if path.parent.name == HISTORY else path.parent
    if (path / MANIFEST).is_file():
        root = unpacked(path) if is_archive(path) else path
        return read_versioned(path / MANIFEST, FORMAT_VERSION), root
    config = RunFolder(path).config()
    if config is None or "kind" not in config:
        raise UserError(f"{path} is neither a study's folder nor a run's. Give the folder that --out named.")
    name = path.resolve().name
    tasks = {config["task"].removeprefix("glue/"): ["."]} if "task" in config else {}
    cell = {"arm": name, "seed": config["seed"], "pretrain": None if tasks else ".", "finetune": tasks}
    blank: Manifest = {"scale": None, "question": "", "paper": {}, "paper_source": "", "notes": []}
    blank |= {"command": "", "reduced": True, "grids": {}, "paper_tasks": [], "claims": []}
    return blank | {"name": name, "metrics": {task: [] for task in tasks}, "cells": [cell]}, path
