"""What qualifies each arm's scores. Every format shows it, so that no score travels without it."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bert_jax.results import scores
from bert_jax.results.arms import DIVERGED, PRETRAINING, Arm, Run
from bert_jax.runs.folder import caveats_of

_NUMBER_IN_LABEL = re.compile(r"(\S+)=(-?\d+\.?\d*(?:e[-+]\d+)?)(?= |$)")


class Caveat(NamedTuple):
    arm: str
    stage: str  # a task, or PRETRAINING, which bears on all the arm's scores
    text: str


def find_caveats(arms: list[Arm]) -> list[Caveat]:
    found = [
        Caveat(arm.name, stage, text)
        for kind in (_lost_runs, _recorded, _failed_to_learn, _grid_choices, _not_averaged, _partial_glue)
        for arm in arms
        for stage, text in kind(arm)
    ]
    return list(dict.fromkeys([*_mixed_code(arms), *found]))


def listed(items: Iterable[str], last: str = "and") -> str:
    *most, final = items
    return f"{', '.join(most)} {last} {final}" if most else final


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'s' * (count != 1)}"


def _lost_runs(arm: Arm) -> Iterator[tuple[str, str]]:
    for (state, stage, point), count in collections.Counter(arm.lost).items():
        if point and state == DIVERGED:
            yield stage, f"{counted(count, 'diverged run')} at {point}, so that point is passed over."
        else:
            yield stage, f"{counted(count, f'{state} run')}. A seed counts only with all its runs."


def _recorded(arm: Arm) -> Iterator[tuple[str, str]]:
    for stage, runs in arm.stages.items():
        for run in runs:
            for text in caveats_of(run.result):
                yield stage, text
            if run.path in arm.caveats:
                yield stage, arm.caveats[run.path]


def _failed_to_learn(arm: Arm) -> Iterator[tuple[str, str]]:
    """The control is not expected to learn."""
    faults = collections.Counter(x for run in arm.pretrained for x in scores.pretraining_faults(run.result))
    for fault, count in faults.items():
        yield PRETRAINING, f"{fault}{_share(count, len(arm.pretrained), 'seeds')}."
    for metric, stage in arm.stage_of.items():
        margins = [score.over_chance for score in arm.all_scores(metric)]
        count = sum(x is not None and x <= 0 for x in margins)
        if count and stage in arm.finetuning and not arm.is_control:
            name = metric.removeprefix(f"{stage}/")
            yield stage, f"At chance on {name}{_share(count, len(margins), 'runs')}."


def _share(count: int, total: int, unit: str) -> str:
    return "" if count == total else f", in {count} of {total} {unit}"


def _grid_choices(arm: Arm) -> Iterator[tuple[str, str]]:
    for task in arm.chosen:
        if not all(scores.dev_metric(run.result) for run in arm.finetuning[task] if run.result):
            yield task, "The grid point was chosen by the reported score, which flatters it."
    for stage, points in (arm.chosen | {PRETRAINING: [arm.tuned]}).items():
        edges = collections.Counter(edge for point in points for edge in _edges(point, arm.grids[stage]))
        for edge, count in edges.items():
            if 2 * count > len(points):
                yield stage, f"The best point is at the grid's edge ({edge}), so a better one may lie beyond."


def _edges(point: str, grid: list[str]) -> list[str]:
    """Of a label such as "rate=0.3 unit=word", the numbers that are the grid's lowest or highest.

    Nothing lies beyond zero.
    """
    points = [dict(_NUMBER_IN_LABEL.findall(label)) for label in grid]
    return [
        f"{name}={value}"
        for name, value in _NUMBER_IN_LABEL.findall(point)
        if len(tried := {float(other[name]) for other in points if name in other}) > 1
        and float(value) in {min(tried), max(tried)} - {0}
    ]


def _not_averaged(arm: Arm) -> Iterator[tuple[str, str]]:
    averaged = {arm.stage_of.get(metric, metric.partition("/")[0]) for metric in arm.averaged}
    for task in arm.finetuning:
        if averaged and task not in averaged:
            yield task, "The task is not in the average, as its metric is not in points."


def _partial_glue(arm: Arm) -> Iterator[tuple[str, str]]:
    if arm.matched_only:
        yield arm.matched_only, "GLUE's average lacks the mismatched set, which was not in the data."


def _mixed_code(arms: list[Arm]) -> Iterator[Caveat]:
    for name, is_pretraining in [("Pretraining", True), ("Fine-tuning", False)]:
        finished = {
            (arm.name, stage): [run for run in runs if run.result]
            for arm in arms
            for stage, runs in arm.stages.items()
            if (stage == PRETRAINING) == is_pretraining
        }
        if _differ_in_code([run for runs in finished.values() for run in runs]):
            for (arm, stage), runs in finished.items():
                if codes := sorted({"+".join([run.code, *run.own_code.values()]) for run in runs}):
                    pooled = ", and these scores pool them" * (len(codes) > 1)
                    text = f"{name} runs in this table differ in their code{pooled}: here {listed(codes)}."
                    yield Caveat(arm, stage, text)


def _differ_in_code(runs: list[Run]) -> bool:
    """Arms may well name different functions of the user's, but one name should mean one code."""
    own = {pair for run in runs for pair in run.own_code.items()}
    return len({run.code for run in runs}) > 1 or len(own) > len(dict(own))
