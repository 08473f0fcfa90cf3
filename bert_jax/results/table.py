"""The results table: a row for each arm and metric, and the verdicts on a paper's claims."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bert_jax.errors import UserError, unknown
from bert_jax.results import claims
from bert_jax.results.arms import PRETRAINING, Arm, Source, read_sources
from bert_jax.results.caveats import Caveat, find_caveats
from bert_jax.results.contrasts import Contrast, Key, corrected
from bert_jax.results.statistics import ALPHA, ROUNDING

HIGHER, LOWER, BY_CHANCE, UNCLEAR = "higher", "lower", "could be chance", "can't tell"
ONE_SEED = "one seed: can't tell"


@dataclass(frozen=True)
class Row:
    """docs/results.md explains the fields."""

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
    detectable: float | None = None
    ci_covers: str | None = None
    reading: str = "no result"
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    sources: list[Source]
    arms: dict[str, Arm]
    baseline: str
    rows: list[Row]
    contrasts: dict[Key, Contrast]
    verdicts: list[claims.Verdict]
    caveats: list[Caveat]
    stage_of: dict[str, str]  # by metric
    median: bool = False  # whether to show it
    timing: bool = False

    @property
    def downstream(self) -> dict[str, list[Row]]:
        """By metric."""
        found = collections.defaultdict(list)
        for row in self.rows:
            if self.stage_of[row.metric] != PRETRAINING:
                found[row.metric].append(row)
        return dict(found)

    def contrast(self, row: Row) -> Contrast | None:
        return self.contrasts.get((row.arm, self.baseline, row.metric))


def build_table(
    paths: Sequence[Path], baseline: str | None = None, median: bool = False, timing: bool = False
) -> Table:
    if not paths:
        raise UserError("Name the folder of at least one study or run.")
    sources, named = read_sources(paths)
    arms = {arm.name: arm for arm in named.values()}
    base = _find(baseline, named) if baseline else next(iter(arms.values()))

    stage_of = {metric: stage for arm in arms.values() for metric, stage in arm.stage_of.items()}
    metrics = sorted(stage_of, key=lambda metric: stage_of[metric] == PRETRAINING)
    claimed = [key for source in sources for key in claims.tested(source)]
    # Whether pretraining helps at all, and how its losses compare, are questions apart from the study's.
    families: dict[str, list[Key]] = {"arms": claimed, "control": [], "diagnostics": []}
    for metric in metrics:
        for arm in arms.values():
            if arm is not base:
                control = arm.is_control or base.is_control
                family = (
                    "diagnostics" if stage_of[metric] == PRETRAINING else "control" if control else "arms"
                )
                families[family].append((arm.name, base.name, metric))
    contrasts: dict[Key, Contrast] = {}
    for keys in families.values():
        contrasts = corrected(arms, keys) | contrasts

    rows = [
        _row(arm, base, metric, contrasts.get((arm.name, base.name, metric)))
        for metric in metrics
        for arm in arms.values()
        if metric in arm.scores or stage_of[metric] in _unscored(arm)
    ]
    caveats = find_caveats(list(arms.values()))
    rows = [replace(row, caveats=_bearing_on(row.arm, stage_of[row.metric], caveats)) for row in rows]
    verdicts = [verdict for source in sources for verdict in claims.judge(source, contrasts)]
    return Table(sources, arms, base.name, rows, contrasts, verdicts, caveats, stage_of, median, timing)


def _find(name: str, arms: dict[str, Arm]) -> Arm:
    """Among several studies, an arm's own name will do if only one has it."""
    matches = [arms[name]] if name in arms else [arm for x, arm in arms.items() if x.endswith(f"/{name}")]
    if len({arm.name for arm in matches}) != 1:
        raise unknown("arm", name, arms)
    return matches[0]


def _unscored(arm: Arm) -> set[str]:
    return arm.finetuning.keys() - set(arm.stage_of.values())


def _bearing_on(arm: str, stage: str, caveats: list[Caveat]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(x.text for x in caveats if x.arm == arm and x.stage in (PRETRAINING, stage)))


def _row(arm: Arm, base: Arm, metric: str, found: Contrast | None) -> Row:
    values, paper = [*arm.values(metric).values()], arm.paper.get(metric)
    if not values:
        return Row(arm.name, metric, 0, paper=paper)
    low, high = found.estimate.interval() if found and found.covers else (None, None)
    test = found if found and found.tested else None
    alone = "baseline" if arm is base else "other data" if metric in base.scores else "no baseline"
    return Row(
        arm=arm.name,
        metric=metric,
        n=len(values),
        mean=float(np.mean(values)),
        sd=float(np.std(values, ddof=1)) if len(values) > 1 else None,
        delta=found.estimate.delta if found else None,
        ci_low=low,
        ci_high=high,
        paper=paper,
        median=float(np.median([score.value for score in arm.all_scores(metric)])),
        p_corrected=test.corrected_p if test else None,
        detectable=test.estimate.detectable(test.strictest_alpha) if test else None,
        ci_covers=found.covers if found else None,
        reading=_reading(found) if found else alone,
    )


def _reading(found: Contrast) -> str:
    estimate = found.estimate
    if found.covers is None or found.stranded:
        return ONE_SEED
    if not estimate.testable:
        return "identical" if abs(estimate.delta) < ROUNDING else "no spread: can't tell"
    if found.significant:
        return HIGHER if estimate.delta > 0 else LOWER
    return BY_CHANCE if estimate.p < ALPHA else UNCLEAR
