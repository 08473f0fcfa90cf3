"""What a table's numbers support, in words."""

import collections
import math

from bert_jax.results import claims, contrasts, glue
from bert_jax.results import table as readings
from bert_jax.results.arms import AVERAGE, PRETRAINING
from bert_jax.results.caveats import counted, listed
from bert_jax.results.contrasts import Contrast
from bert_jax.results.scores import sign
from bert_jax.results.table import Row, Table

ONE_CHECKPOINT = "†"
_FINDINGS = {
    readings.HIGHER: "is {size} higher ({span})",
    readings.LOWER: "is {size} lower ({span})",
    readings.WITHIN_MARGIN: "is within ±{bound} of the baseline",
    readings.BY_CHANCE: "differs by {difference}, but among {family} comparisons that could be chance",
    readings.UNCLEAR: "can't be told from the baseline: {difference}",
    readings.IDENTICAL: "has the baseline's scores",
    readings.NO_SPREAD: "differs by {delta} in every seed, which leaves the noise unknown",
    readings.ONE_SEED: "differs by {delta} in one seed; a verdict takes two seeds",
    readings.NO_RESULT: "has no result",
    "other data": "was scored on other data",
    "no baseline": "has a score, but the baseline has none",
}
_RELATIONS = {
    "better": "is better than {against} by about {margin}",
    "worse": "is worse than {against} by about {margin}",
    "no-worse": "is at most {margin} worse than {against}",
    "equal": "is within {margin} of {against}",
}
_LEFT_OUT = {
    contrasts.BOTH: "",
    contrasts.REPEATS: ", nor the choice of test items",
    contrasts.ITEMS: ", nor any fine-tuning noise",
}


def number(value: float | None, in_points: bool, signed: bool = False, finer: int = 0) -> str:
    if value is None:
        return ""
    return f"{value * (100 if in_points else 1):{'+' * signed}z.{(1 if in_points else 3) + finer}f}"


def titles(table: Table) -> list[str]:
    """`demo` is also the scale that a user's own study gets when none is named."""
    studies = [source.manifest for source in table.sources if source.manifest["scale"]]
    return [
        f"{x['name']}{scale}. {x['question']}".strip()
        for x in studies
        for scale in [f" at {x['scale']} scale" * (x["scale"] != "demo" or claims.is_demo(x))]
    ]


def findings(table: Table) -> tuple[str, list[str]]:
    """What is compared, and a sentence for each arm."""
    rows = [row for row in table.rows if row.metric == table.primary and row.arm != table.baseline]
    averaged = table.arms[table.baseline].averaged
    what = f"the average of {len(averaged)} tasks" if table.primary == AVERAGE and averaged else table.primary
    better = ", where lower is better" * (sign(table.primary) < 0)
    intervals = " (with 95% intervals)" * any(row.ci_covers for row in rows)
    return f"Against {table.baseline}, on {what}{better}{intervals}:", [_finding(table, row) for row in rows]


def _finding(table: Table, row: Row) -> str:
    name = row.arm + ", the control," * table.arms[row.arm].is_control
    if (found := table.contrast(row)) is None:
        return f"{name} {_FINDINGS[row.reading]}."
    sentence = _FINDINGS[row.reading].format(
        **_amounts(found, row.metric in table.in_points), family=found.family
    )
    return f"{name} {sentence}{_scope(found.one_checkpoint and found.tested)}."


def _amounts(found: Contrast, in_points: bool) -> dict[str, str]:
    """The ways to put a difference, with enough digits that an interval's end does not round to zero."""
    delta, unit = found.estimate.delta, " points" * in_points
    ends = found.estimate.interval() if found.estimate.testable else (delta, delta)
    near, far = sorted(map(abs, ends))
    telling = near if ends[0] * ends[1] > 0 else far
    finer = next((extra for extra in (0, 1) if float(number(telling, in_points, finer=extra))), 2 * bool(far))
    step = 10.0 ** -(3 + finer)  # the last digit shown

    def shown(value: float, signed: bool = False) -> str:
        return number(value, in_points, signed, finer)

    return {
        "size": shown(abs(delta)) + unit,
        "span": f"{shown(near)} to {shown(far)}",
        "bound": shown(math.ceil(far / step) * step) + unit,
        "delta": shown(delta, True) + unit,
        "difference": f"{shown(delta, True)}{unit} ({shown(ends[0], True)} to {shown(ends[1], True)})",
    }


def _scope(one_checkpoint: bool) -> str:
    return ", for these checkpoints only" if one_checkpoint else ""


def claim_verdict(table: Table, verdict: claims.Verdict) -> str:
    claim = verdict.claim
    in_points = any(one.metric in table.in_points for one in verdict.evidence)
    margin = counted(100 * claim["margin"], "point") if in_points else f"{claim['margin']:g}"
    relation = _RELATIONS[claim["direction"]].format(against=claim["against"], margin=margin)
    words = verdict.verdict.capitalize() + " at this scale" * verdict.reduced
    details = verdict.obstacle or "; ".join(
        _evidence(one, one.metric in table.in_points, alone=len(verdict.evidence) == 1)
        for one in verdict.evidence
    )
    return f"{claim['text'].rstrip('.')} ({claim['arm']} {relation}). {words}: {details}."


def _evidence(one: claims.Evidence, in_points: bool, alone: bool) -> str:
    if (found := one.contrast) is None:
        return f"{one.metric} has {one.reason}"
    amount = _amounts(found, in_points)["difference" if found.estimate.testable else "delta"]
    parts = [
        f"{one.metric} differs by {amount}{_scope(found.one_checkpoint)}",
        "" if alone else one.verdict,
        one.reason,
        one.seeds_needed and f"{one.seeds_needed} seeds needed",
    ]
    return ", ".join(filter(None, parts))


def warnings(table: Table) -> list[str]:
    """Each caveat once, after the arms and tasks that it concerns."""
    places: dict[str, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for arm, stage, text in table.caveats:
        places[text][stage].append(arm)
    caveats = [f"{_place(table, arms)}: {text}" for text, arms in places.items()]
    return caveats + _blind_metrics(table) + _fewer_pairs(table)


def _place(table: Table, arms_by_stage: dict[str, list[str]]) -> str:
    stages = collections.defaultdict(list)
    for stage, arms in arms_by_stage.items():
        everyone = 1 < len(arms) == len(table.arms)
        stages["Every arm" if everyone else listed(arms)].append(stage)
    return "; ".join(
        arms if PRETRAINING in tasks else f"{arms}, on {listed(tasks)}" for arms, tasks in stages.items()
    )


def _blind_metrics(table: Table) -> list[str]:
    def blind(metric: str) -> bool:
        reasons = [
            claims.no_verdict([*source.arms.values()], source.control, metric)
            for source in table.sources
            if any(metric in arm.scores and not arm.is_control for arm in source.arms.values())
        ]
        return all(reasons) and claims.NO_GAIN in reasons

    metrics = list(filter(blind, table.downstream))
    ending = "so differences there say little about pretraining"
    return [f"No arm is clearly above the control on {listed(metrics, 'or')}, {ending}."] if metrics else []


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


def notes(table: Table) -> list[str]:
    """How the scores and intervals were made."""
    kinds, lines = {row.ci_covers for row in table.rows}, []
    if kinds & {contrasts.SEEDS, contrasts.UNPAIRED}:
        unpaired = " Arms with no two seeds in common are compared unpaired." * (contrasts.UNPAIRED in kinds)
        lines.append(f"Intervals cover the luck of the n pretraining seeds, on these test sets.{unpaired}")
    if contrasts.RELEASED in kinds:
        lines.append(f"Intervals cover {contrasts.RELEASED}, on these test sets.")
    if table.stage_of.keys() & set(glue.AVERAGES):
        lines.append("GLUE's average counts each task once, by the mean of its official metrics.")
    if any(arm.snapshots for arm in table.arms.values()):
        lines.append("Snapshots were scored too. `report` plots them, and `status` lists them.")
    for source in table.sources:
        if len(looks := source.manifest.get("looks", ())) > 1:
            lines.append(f"Intervals allow for stopping at {listed(map(str, looks), 'or')} seeds.")
        if tuned := source.manifest.get("tuned"):
            points = "; ".join(f"{source.arms[arm].name}: {point}" for arm, point in tuned.items())
            lines.append(f"Each arm is at its best grid point, chosen on other seeds. {points}.")
    for task in dict.fromkeys(task for arm in table.arms.values() for task in arm.chosen):
        arms = [arm for arm in table.arms.values() if task in arm.chosen]
        points = "; ".join(f"{arm.name}: {' / '.join(dict.fromkeys(arm.chosen[task]))}" for arm in arms)
        lines.append(f"On {task}, each checkpoint is at its best grid point. {points}.")
    return list(dict.fromkeys(lines))


def checkpoint_notes(table: Table) -> list[str]:
    kinds = {found.covers for found in table.contrasts.values()}
    return [
        f"{ONE_CHECKPOINT} One checkpoint of each arm can't show that one recipe beats another: the interval "
        f"covers {kind}, not pretraining noise{more}."
        for kind, more in _LEFT_OUT.items()
        if kind in kinds
    ]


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
