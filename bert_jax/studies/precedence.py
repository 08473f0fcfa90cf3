"""Says which of a study's fine-tuning settings have no effect on a task, so that none goes unnoticed."""

import collections
from collections.abc import Iterator

from bert_jax.config.overrides import BOOKKEEPING, Overrides, same_keys
from bert_jax.runs.scoring_plan import is_scoring
from bert_jax.studies.planning import Planner, of_stage

_OF_TRAINING = ("train.", "model.", "features.", "freeze")


def dropped_settings(planner: Planner) -> list[str]:
    """A sentence for each, with the tasks that it concerns."""
    tasks = collections.defaultdict(list)
    for name in planner.study.tasks:
        for sentence in dict.fromkeys(_dropped(planner, name)):
            tasks[sentence].append(name)
    return [f"On {', '.join(names)}, {sentence}." for sentence, names in tasks.items()]


def _dropped(planner: Planner, name: str) -> Iterator[str]:
    study, task, given = planner.study, planner.study.tasks[name], of_stage(planner.overrides, True)
    if is_scoring(task.task) or not task.train:
        # A setting for all tasks has done its job if any of them trains.
        trains = any(x.train and not is_scoring(x.task) for x in planner.whole.tasks.values())
        shared = [] if trains else [study.finetune, given, *(of_stage(x, True) for x in study.arms.values())]
        for key in (key for layer in (*shared, task.settings, task.grid) for key in layer):
            if key.startswith(_OF_TRAINING) and key not in BOOKKEEPING:
                yield f"finetune.{key} has no effect, as nothing is fine-tuned"
        return
    grid = planner.grid(name)
    for key, value in study.finetune.items():
        if same_keys(key) & given.keys():
            continue
        if rival := _rival(key, grid):
            yield f"study.finetune's {key}={value} gives way to the task's grid over {rival}"
        elif (rival := _rival(key, task.settings)) and (rival, task.settings[rival]) != (key, value):
            yield f"study.finetune's {key}={value} gives way to the task's own {rival}={task.settings[rival]}"


def _rival(key: str, layer: Overrides) -> str | None:
    return next((other for other in layer if other in same_keys(key)), None)
