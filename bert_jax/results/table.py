"""The results table: a row for each arm and metric, and the verdicts on a paper's claims."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bert_jax.errors import UserError, unknown
from bert_jax.results import claims, scores
from bert_jax.results.arms import ALL_TASKS, AVERAGE, PRETRAINING, Arm, Source, read_sources
from bert_jax.results.caveats import Caveat, find_caveats
from bert_jax.results.contrasts import Contrast, Key, compare
from bert_jax.results.statistics import ALPHA, ROUNDING

HIGHER, LOWER, WITHIN_MARGIN = "higher", "lower", "within margin"
BY_CHANCE, UNCLEAR, IDENTICAL = "could be chance", "can't tell", "identical"
ONE_SEED, NO_SPREAD = "one seed: can't tell", "no spread: can't tell"
BASELINE, NO_RESULT = "baseline", "no result"

_MARGIN_IN_POINTS, _MARGIN_OF_A_LOSS = 0.01, 0.05


@dataclass(frozen=True)
class Row:
    """What CSV and JSON give for an arm and a metric. With several folders, arms are `<folder>/<arm>`."""

    arm: str
    metric: str
    n: int
    mean: float | None = None
    sd: float | None = None
    delta: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    paper: float | None = None
    median: float | None = None
    p_corrected: float | None = None
    detectable: float | None = None  # at 80% power; None if that exceeds the metric's range
    ci_covers: str | None = None  # the sources of noise in the interval
    reading: str = NO_RESULT
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    sources: list[Source]
    arms: dict[str, Arm]
    baseline: str
    primary: str  # the metric that verdicts rest on
    margin: float  # a smaller difference in it does not matter
    stage_of: dict[str, str]  # by metric
    in_points: set[str]  # the metrics that people read in hundredths
    contrasts: dict[Key, Contrast]
    verdicts: list[claims.Verdict]
    caveats: list[Caveat]
    rows: list[Row]
    median: bool = False  # whether to show it
    timing: bool = False

    @property
    def downstream(self) -> dict[str, list[Row]]:
        """By metric. The average of a single task would only repeat it."""
        found = collections.defaultdict(list)
        for row in self.rows:
            if self.stage_of.get(row.metric, PRETRAINING) != PRETRAINING:
                found[row.metric].append(row)
        return dict(found)

    def contrast(self, row: Row) -> Contrast | None:
        return self.contrasts.get((row.arm, self.baseline, row.metric))

    def reading(self, key: Key) -> str:
        found, primary = self.contrasts[key], key[2] == self.primary
        estimate = found.estimate
        direction = HIGHER if estimate.delta > 0 else LOWER
        if found.covers is None or found.stranded:
            return ONE_SEED
        if not estimate.testable:
            return IDENTICAL if abs(estimate.delta) < ROUNDING else NO_SPREAD
        if found.significant:
            return direction
        if primary and max(map(abs, estimate.interval())) < self.margin:
            return WITHIN_MARGIN
        if estimate.p < ALPHA:
            return BY_CHANCE if primary else f"{direction}, uncorrected"
        return UNCLEAR


def build_table(
    paths: Sequence[Path], baseline: str | None = None, median: bool = False, timing: bool = False
) -> Table:
    if not paths:
        raise UserError("Name the folder of at least one study or run.")
    sources, named = read_sources(paths)
    arms = {arm.name: arm for arm in named.values()}
    base = find_arm(baseline, named) if baseline else next(iter(arms.values()))
    source = next(source for source in sources if any(arm is base for arm in source.arms.values()))

    stage_of = {metric: stage for arm in arms.values() for metric, stage in arm.stage_of.items()}
    order = sorted(stage_of, key=lambda metric: (metric != AVERAGE, stage_of[metric] == PRETRAINING))
    in_points = {
        metric
        for metric in order
        if (stage_of[metric] != PRETRAINING or metric.endswith("accuracy"))
        and scores.in_points(metric, (x.value for arm in arms.values() for x in arm.all_scores(metric)))
    }
    primary = source.primary
    margin = _MARGIN_IN_POINTS if primary in in_points else _MARGIN_OF_A_LOSS * primary.endswith("loss")
    contrasts = compare(arms, base, primary, [key for each in sources for key in claims.tested(each)])
    table = Table(
        sources=sources,
        arms=arms,
        baseline=base.name,
        primary=primary,
        margin=source.manifest.get("margin") or margin,
        stage_of=stage_of,
        in_points=in_points,
        contrasts=contrasts,
        verdicts=[verdict for each in sources for verdict in claims.judge(each, contrasts)],
        caveats=find_caveats(list(arms.values())),
        rows=[],
        median=median,
        timing=timing,
    )
    rows = [
        _row(table, arm, metric)
        for metric in order
        for arm in arms.values()
        if metric in arm.scores or arm.awaits(stage_of[metric])
    ]
    if source.manifest["scale"] and source.manifest["metrics"] and AVERAGE not in stage_of:
        # Programs find a study's primary score under one name, even if it has only one task.
        rows = [replace(row, metric=AVERAGE) for row in rows if row.metric == primary] + rows
    return replace(table, rows=rows)


def find_arm(name: str, arms: dict[str, Arm]) -> Arm:
    """Among several studies, an arm's own name will do if only one has it."""
    matches = [arms[name]] if name in arms else [arm for x, arm in arms.items() if x.endswith(f"/{name}")]
    if len({arm.name for arm in matches}) != 1:
        raise unknown("arm", name, arms)
    return matches[0]


def _row(table: Table, arm: Arm, metric: str) -> Row:
    stages = arm.stages if table.stage_of[metric] == ALL_TASKS else (PRETRAINING, table.stage_of[metric])
    caveats = dict.fromkeys(x.text for x in table.caveats if x.arm == arm.name and x.stage in stages)
    values, base = [*arm.values(metric).values()], table.arms[table.baseline]
    row = Row(arm.name, metric, len(values), paper=arm.paper.get(metric), caveats=tuple(caveats))
    if not values:
        return row
    row = replace(
        row,
        mean=float(np.mean(values)),
        sd=float(np.std(values, ddof=1)) if len(values) > 1 else None,
        median=float(np.median([score.value for score in arm.all_scores(metric)])),
        reading=BASELINE if arm is base else "other data" if metric in base.scores else "no baseline",
    )
    if (found := table.contrast(row)) is None:
        return row
    low, high = found.estimate.interval() if found.covers else (None, None)
    detectable = found.estimate.detectable(found.strictest_alpha) if found.tested else None
    return replace(
        row,
        delta=found.estimate.delta,
        ci_low=low,
        ci_high=high,
        p_corrected=found.corrected_p if found.tested else None,
        detectable=None if metric in table.in_points and (detectable or 0) > 1 else detectable,
        ci_covers=found.covers,
        reading=table.reading((arm.name, base.name, metric)),
    )
