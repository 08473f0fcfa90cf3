"""Trains runs that have been made ready, as many at once as agree and fit, and finishes each."""

import gc
import logging
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from bert_jax.backend import Params
from bert_jax.errors import DivergedError
from bert_jax.runs.exhaustion import is_out_of_memory
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.grouping import even_size, runs_that_fit
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.job import Job, Progress
from bert_jax.training.loop import side_by_side, train_together

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

_SPARE_TOKENS = 1.15  # padding, and steps that are longer than the first


class Ready(NamedTuple):
    """A run whose folder is held."""

    job: Job
    params: Params
    finish: Callable[[Params, Progress], Result]


class Shared:
    """What runs that begin together need to load or work out only once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def complete(runs: list[Ready], most: int | None) -> None:
    """Leaves a result or a failure in each folder. `most` runs go at once, by default as many as fit."""
    while runs:
        group = _alike(runs)
        if len(group) > 1:
            group = group[: even_size(len(group), most or _room(group[0].job))]
        if _attempt(group):
            runs = [run for run in runs if all(run is not done for done in group)]
            continue
        most = (len(group) + 1) // 2
        logger.warning(
            f"{len(group)} runs at once don't fit in memory. They carry on in groups of up to {most}."
        )
        runs = [run for run in runs if RunFolder(run.job.folder).state() == "started"]
        gc.collect()  # frees the group's arrays


def _alike(runs: list[Ready]) -> list[Ready]:
    """The first, and those that have its program and its step."""
    alike = [run for run in runs if run.job.program == runs[0].job.program]
    if len(alike) == 1:
        return alike
    steps = [Checkpoints(run.job.folder).newest_sound() for run in alike]
    return [run for run, step in zip(alike, steps, strict=True) if step == steps[0]]


def _room(job: Job) -> int:
    tokens = _SPARE_TOKENS * int(job.source(job.steps - 1, job.seed).lengths.sum())
    model = job.objective.model
    return runs_that_fit(model.spec, job.longest, tokens, model.precision)


def _attempt(group: list[Ready]) -> bool:
    """False if the group was too large for the memory."""
    if len(group) > 1:
        logger.info(f"{group[0].job.title}: training together with {len(group) - 1} more.")
    try:
        trained = train_together([run.job for run in group], [run.params for run in group])
        finishes = [(run.finish, *each) for run, each in zip(group, trained, strict=True) if each]
        side_by_side(operator.call, finishes)
    except DivergedError:
        pass  # each has recorded its own
    except Exception as error:
        if len(group) == 1 or not is_out_of_memory(error):
            raise
        return False
    return True
