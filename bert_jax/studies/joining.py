"""After a command for some arms or tasks, a study's folder still lists those of earlier commands.

Earlier runs stay listed only if they were asked what this command would ask of them, which `keys` decides.
"""

import logging
from dataclasses import asdict
from typing import Any

from bert_jax.config.overrides import BOOKKEEPING, Overrides
from bert_jax.storage import digest
from bert_jax.studies.definition import CONTROLS
from bert_jax.studies.planning import Planner

logger = logging.getLogger(__name__)

Manifest = dict[str, Any]


def keys(planner: Planner) -> dict[str, dict[str, str]]:
    """A hash of the definition of each arm and task, with the settings that they share."""
    whole = planner.whole
    tuned = {key for point in whole.points.values() for key in point}

    def spelt(settings: Overrides) -> dict[str, str]:
        kept = (key for key in settings if key.removeprefix("finetune.") not in (*BOOKKEEPING, *tuned))
        return {key: str(settings[key]) for key in kept}

    shared: list[Any] = [spelt(x) for x in (whole.pretrain, whole.finetune, planner.overrides)]
    shared += [
        whole.model,
        whole.corpus,
        whole.corpus_epochs,
        whole.equal,
        whole.branch_at,
        str(whole.points),
    ]
    shared.append(asdict(planner.columns))
    if whole.equal != "steps" or whole.branch_at:  # the first arm then has a part in all others
        shared.append(spelt(next(iter(whole.arms.values()))))
    arms = {name: digest([shared, spelt(settings)]) for name, settings in whole.arms.items()}
    first = next((name for name, settings in whole.arms.items() if "checkpoint" not in settings), None)
    arms |= dict.fromkeys(CONTROLS, arms[first]) if first and whole.control else {}
    return {"arms": arms, "tasks": {name: digest(str(task)) for name, task in whole.tasks.items()}}


def joined(old: Manifest, new: Manifest) -> Manifest:
    """`new`, with the cells and tasks that only `old` has."""
    if "keys" not in old and not _folders(new) <= _folders(old):
        return new  # an earlier release kept no record of what it asked
    now, then = new["keys"], (old if "keys" in old else new)["keys"]
    arms, tasks = ([x for x in now[kind] if now[kind][x] == then[kind].get(x)] for kind in ("arms", "tasks"))
    cells: dict[tuple[str, int], dict[str, Any]] = {
        (cell["arm"], cell["seed"]): cell for cell in new["cells"]
    }
    looks = {}
    for cell in old["cells"]:
        arm, own = cell["arm"], cells.get((cell["arm"], cell["seed"]), {})
        if arm in arms and (own or cell)["pretrain"] == cell["pretrain"]:
            cells[arm, cell["seed"]] = _joined_cell(cell, own, tasks)
            looks[arm] = (own and new["looks"]) or old.get("arm_looks", {}).get(arm, old.get("looks", ()))
    order = list(now["arms"])
    listed = sorted(cells.values(), key=lambda cell: (order.index(cell["arm"]), cell["seed"]))
    names = {cell["arm"] for cell in listed}
    shown = [task for task in now["tasks"] if any(task in cell["finetune"] for cell in listed)]
    lost = [x for x in dict.fromkeys(cell["arm"] for cell in old["cells"]) if x in order and x not in names]
    if lost := lost + [x for x in old["metrics"] if x in now["tasks"] and x not in shown]:
        logger.warning(
            f"The earlier runs of {', '.join(lost)} had other settings, so the study no longer lists them. "
            "`table` still prints their commands' files in history/."
        )
    origin = {task: new if task in new["metrics"] else old for task in shown}
    return new | {
        "cells": listed,
        "control": next((name for name in CONTROLS if name in names), new["control"]),
        "arm_looks": looks,
        "tuned": {arm: x for arm, x in (old.get("tuned", {}) | new["tuned"]).items() if arm in names},
        "metrics": {task: x["metrics"][task] for task, x in origin.items()},
        "grids": {task: x["grids"][task] for task, x in origin.items() if task in x["grids"]},
        "paper_tasks": [task for task, x in origin.items() if task in x["paper_tasks"]],
        "notes": list(dict.fromkeys(new["notes"] + (old["notes"] if old in origin.values() else []))),
        "caveats": old.get("caveats", {}) | new["caveats"],
    }


def _joined_cell(old: dict[str, Any], new: dict[str, Any], tasks: list[str]) -> dict[str, Any]:
    def both(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
        return {task: earlier[task] for task in tasks if task in earlier} | later

    before, after = old.get("snapshots", {}), new.get("snapshots", {})
    snapshots = {step: both(before.get(step, {}), after.get(step, {})) for step in before | after}
    return old | new | {"finetune": both(old["finetune"], new.get("finetune", {})), "snapshots": snapshots}


def _folders(manifest: Manifest) -> set[str | None]:
    return {
        folder
        for cell in manifest["cells"]
        for folders in ([cell["pretrain"]], *cell["finetune"].values())
        for folder in folders
    }
