"""What a table's numbers support, in words."""

import collections
from typing import Any

from bert_jax.results import claims, contrasts
from bert_jax.results.arms import PRETRAINING
from bert_jax.results.caveats import listed
from bert_jax.results.table import BY_CHANCE, HIGHER, LOWER, ONE_SEED, Row, Table

ONE_CHECKPOINT = "†"
_RELATIONS = {
    "better": "is better than {against} by about {margin:g}",
    "worse": "is worse than {against} by about {margin:g}",
    "no-worse": "is at most {margin:g} worse than {against}",
    "equal": "is within {margin:g} of {against}",
}
_LEFT_OUT = {
    contrasts.BOTH: "",
    contrasts.REPEATS: ", nor the choice of test items",
    contrasts.ITEMS: ", nor any fine-tuning noise",
}


def titles(table: Table) -> list[str]:
    studies = [source.manifest for source in table.sources if source.manifest["scale"]]
    return [f"{x['name']} at {x['scale']} scale. {x['question']}".strip() for x in studies]


def findings(table: Table) -> list[str]:
    """Which arms differ from the baseline, on the metrics that can show it."""
    blind = _blind_metrics(table)
    rows = collections.defaultdict(list)
    for metric, of_metric in table.downstream.items():
        for row in of_metric:
            if row.delta is not None and metric not in blind and not table.arms[row.arm].is_control:
                rows[row.arm].append(row)
    lines = [line for mine in rows.values() if (line := _differing(table, mine))]
    if alike := [name for name, mine in rows.items() if not _differing(table, mine)]:
        mine = [row for name in alike for row in rows[name]]
        metrics = listed(dict.fromkeys(row.metric for row in mine), "or")
        why = "that takes two seeds" if all(row.reading == ONE_SEED for row in mine) else ""
        ending = f": {why}" if why else ", which does not show that they are equal"
        ending = " after the correction" * any(row.reading == BY_CHANCE for row in mine) + ending
        lines.append(f"{listed(alike)} can't be told apart from {table.baseline} on {metrics}{ending}.")
    for why in dict.fromkeys(blind.values()):
        metrics = listed(metric for metric in blind if blind[metric] == why)
        state = "every arm is at chance" if why == claims.AT_CHANCE else "no arm is clearly above the control"
        lines.append(f"No verdict rests on {metrics}, where {state}.")
    return lines


def _differing(table: Table, rows: list[Row]) -> str:
    parts = [
        f"{word} on {listed(metrics)}"
        for word in (HIGHER, LOWER)
        if (metrics := [row.metric for row in rows if row.reading == word])
    ]
    if not parts:
        return ""
    only = any(row.ci_covers in _LEFT_OUT for row in rows if row.reading in (HIGHER, LOWER))
    return f"Against {table.baseline}, {rows[0].arm} is {', and '.join(parts)}{_scope(only)}."


def _scope(one_checkpoint: bool) -> str:
    return ", for these checkpoints only" if one_checkpoint else ""


def _blind_metrics(table: Table) -> dict[str, str]:
    blind = {}
    for metric in table.downstream:
        reasons = [
            claims.no_verdict([*source.arms.values()], claims.control_of(source), metric)
            for source in table.sources
            if any(metric in arm.scores and not arm.is_control for arm in source.arms.values())
        ]
        if reasons and all(reasons):
            blind[metric] = claims.NO_GAIN if claims.NO_GAIN in reasons else claims.AT_CHANCE
    return blind


def claim_statement(claim: dict[str, Any]) -> str:
    relation = _RELATIONS[claim["direction"]].format(**claim)
    return f"{claim['text'].rstrip('.')} ({claim['arm']} {relation})"


def claim_verdict(verdict: claims.Verdict) -> str:
    words = verdict.verdict.capitalize() + " at this scale" * verdict.reduced
    if verdict.obstacle:
        return f"{words}: {verdict.obstacle}."
    if verdict.verdict == claims.CANT_TELL:
        conflict = {claims.AGREES, claims.DISAGREES} <= {one.verdict for one in verdict.evidence}
        return f"{words}{': the tasks conflict' * conflict}."
    basis = [one for one in verdict.evidence if one.verdict == verdict.verdict]
    only = any(one.contrast and one.contrast.one_checkpoint for one in basis)
    return f"{words}, on {listed(one.metric for one in basis)}{_scope(only)}."


def warnings(table: Table) -> list[str]:
    """Each caveat once, after the arms and tasks that it concerns."""
    places: dict[str, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for arm, stage, text in table.caveats:
        places[text][stage].append(arm)
    return [f"{_place(table, arms)}: {text}" for text, arms in places.items()] + _fewer_pairs(table)


def _place(table: Table, arms_by_stage: dict[str, list[str]]) -> str:
    stages = collections.defaultdict(list)
    for stage, arms in arms_by_stage.items():
        everyone = 1 < len(arms) == len(table.arms)
        stages["Every arm" if everyone else listed(arms)].append(stage)
    return "; ".join(
        arms if PRETRAINING in tasks else f"{arms}, on {listed(tasks)}" for arms, tasks in stages.items()
    )


def _fewer_pairs(table: Table) -> list[str]:
    """Says why a difference is not the difference of the two means."""
    base = {row.metric: row.mean for row in table.rows if row.arm == table.baseline}
    names = dict.fromkeys(
        row.arm
        for row in table.rows
        if row.delta is not None and abs((row.mean or 0) - (base[row.metric] or 0) - row.delta) > 1e-9
    )
    ending = f"use only the seeds shared with {table.baseline}, so they are not those of the means"
    return [f"Some differences of {listed(names)} {ending}."] if names else []


def method(table: Table) -> list[str]:
    """How to read the intervals that this table has."""
    kinds, lines = {row.ci_covers for row in table.rows}, []
    if contrasts.SEEDS in kinds:
        lines.append(f"Differences are from {table.baseline}, paired by pretraining seed (n).")
    elif kinds - {None}:
        lines.append(f"Differences are from {table.baseline}.")
    if contrasts.UNPAIRED in kinds:
        lines.append("Arms that share fewer than two seeds with it are compared unpaired.")
    if kinds - {None}:
        lines.append(
            'Each 95% interval stands alone; "higher" and "lower" also pass Holm\'s correction for many tests'
            + f', which "{BY_CHANCE}" does not' * any(row.reading == BY_CHANCE for row in table.rows)
            + "."
        )
    return lines


def checkpoint_notes(table: Table) -> list[str]:
    kinds = {found.covers for found in table.contrasts.values()}
    return [
        f"{ONE_CHECKPOINT} From one checkpoint of each arm, and holding for those only: the interval covers "
        f"{kind}, not pretraining noise{more}."
        for kind, more in _LEFT_OUT.items()
        if kind in kinds
    ]


def grid_choices(table: Table) -> list[str]:
    lines = []
    for task in dict.fromkeys(task for arm in table.arms.values() for task in arm.chosen):
        arms = [arm for arm in table.arms.values() if task in arm.chosen]
        choices = "; ".join(f"{arm.name}: {' / '.join(dict.fromkeys(arm.chosen[task]))}" for arm in arms)
        lines.append(f"For {task}, the checkpoints' best grid points were these. {choices}.")
    return lines


def shared_runs(table: Table) -> list[str]:
    return [
        f"{source.manifest['name']}'s {name} has the runs of {arm.name}, which are shown once."
        for index, source in enumerate(table.sources)
        for name, arm in source.arms.items()
        if any(arm is other for earlier in table.sources[:index] for other in earlier.arms.values())
    ]


def paper_sources(table: Table) -> list[str]:
    beside = {row.arm for row in table.rows if row.paper is not None}
    return [
        f'"paper" is from {manifest["paper_source"]}.'
        for manifest, arms in table.sources
        if manifest["paper_source"] and any(arm.name in beside for arm in arms.values())
    ]
