"""Judges a paper's claims, each a contrast with a direction and a margin."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from bert_jax.results.arms import AVERAGE, Arm, Source
from bert_jax.results.contrasts import SEEDS, Contrast, Key, contrast
from bert_jax.results.scores import sign
from bert_jax.results.statistics import ALPHA, MOST_SEEDS, Estimate, seeds_needed

AGREES, DISAGREES, CANT_TELL = "agrees", "disagrees", "can't tell"
AT_CHANCE, NO_GAIN = "at chance", "not clearly above the control"
_UNCORRECTED = "not after the correction"


class Evidence(NamedTuple):
    metric: str
    contrast: Contrast | None
    verdict: str
    reason: str
    seeds_needed: str = ""


@dataclass(frozen=True)
class Verdict:
    claim: dict[str, Any]
    reduced: bool  # the study was not the paper's in size or settings
    verdict: str
    evidence: list[Evidence]
    obstacle: str = ""  # why there is no evidence


def no_verdict(arms: list[Arm], control: Arm | None, metric: str) -> str | None:
    """Why `metric` can't show which of `arms` was pretrained better, if it can't."""
    arms = [arm for arm in arms if metric in arm.scores and not arm.is_control]
    if arms and all(arm.at_chance(metric) for arm in arms):
        return AT_CHANCE
    gains = [gain for arm in arms if control and (gain := contrast(arm, control, metric))]
    estimates = [gain.estimate.times(sign(metric)) for gain in gains]
    if gains and not any((x.interval()[0] if x.testable else x.delta) > 0 for x in estimates):
        return NO_GAIN
    return None


def is_demo(manifest: dict[str, Any]) -> bool:
    return manifest["scale"] == "demo" and manifest.get("bundled", True)


def tested(source: Source) -> list[Key]:
    """The contrasts that the source's verdicts rest on."""
    return [key for claim in _claims(source) for key in _keys(claim, source)]


def judge(source: Source, contrasts: dict[Key, Contrast]) -> list[Verdict]:
    verdicts = []
    for claim in _claims(source):
        evidence = [_weigh(claim, source, key[2], contrasts.get(key)) for key in _keys(claim, source)]
        absent = [claim[role] for role in ("arm", "against") if claim[role] not in source.arms]
        obstacle = f"{absent[0]} was not run" if absent else "" if evidence else "no score on its tasks"
        verdicts.append(
            Verdict(claim, source.manifest["reduced"], _overall(claim, evidence), evidence, obstacle)
        )
    return verdicts


def _claims(source: Source) -> list[dict[str, Any]]:
    return [] if is_demo(source.manifest) else source.manifest["claims"]


def _keys(claim: dict[str, Any], source: Source) -> list[Key]:
    if claim["arm"] not in source.arms or claim["against"] not in source.arms:
        return []
    found = {metric for arm in source.arms.values() for metric in arm.scores}
    # What was planned but has no score still counts, as "can't tell".
    planned = source.manifest["metrics"]
    named = [source.primary if x == AVERAGE else x for x in claim["metrics"]]
    metrics = [x for x in named if x in (*found, source.primary) or x.rpartition("/")[0] in planned]
    names = source.arms[claim["arm"]].name, source.arms[claim["against"]].name
    return [(*names, metric) for metric in (metrics if claim["metrics"] else [source.primary])]


def _weigh(claim: dict[str, Any], source: Source, metric: str, found: Contrast | None) -> Evidence:
    arms = [source.arms[claim["arm"]], source.arms[claim["against"]]]
    if found is None:
        return Evidence(metric, None, CANT_TELL, "no comparable scores")
    if why := no_verdict(arms, source.control, metric):
        return Evidence(metric, found, CANT_TELL, why)
    if found.stranded:
        return Evidence(metric, found, CANT_TELL, "as one seed alone has scores")
    if not found.estimate.testable:
        return Evidence(metric, found, CANT_TELL, "no spread" if found.covers else "no interval")
    # From here on, a positive difference is one in the claim's favour.
    estimate = found.estimate.times(sign(metric) * (-1 if claim["direction"] == "worse" else 1))
    if claim["direction"] in ("better", "worse"):
        verdict, reason = _on_a_difference(estimate, found, claim["margin"])
    else:
        verdict, reason = _on_a_bound(estimate, found, claim["margin"], claim["direction"] == "equal")
    needed = ""
    if verdict == CANT_TELL and found.covers == SEEDS and claim["margin"] > 0:
        sd = estimate.error * math.sqrt(found.seeds)
        needed = str(seeds_needed(sd, claim["margin"], found.strictest_alpha) or f"over {MOST_SEEDS:,}")
    return Evidence(metric, found, verdict, reason, needed)


def _on_a_difference(estimate: Estimate, found: Contrast, effect: float) -> tuple[str, str]:
    smaller = estimate.interval(found.strictest_alpha)[1] < effect
    if found.significant and estimate.delta > 0:
        return AGREES, "but by less" if estimate.interval()[1] < effect else ""
    if found.significant:
        return DISAGREES, "the other way round"
    if smaller:
        return DISAGREES, "an effect that large is ruled out"
    return CANT_TELL, _UNCORRECTED if estimate.p < ALPHA or estimate.interval()[1] < effect else ""


def _on_a_bound(estimate: Estimate, found: Contrast, margin: float, both_sides: bool) -> tuple[str, str]:
    """Agreeing takes every metric, so it needs no correction. Disagreeing takes any one, so it does."""
    ceiling = margin if both_sides else math.inf

    def outside(alpha: float) -> bool:
        low, high = estimate.interval(alpha)
        return high < -margin or low > ceiling

    low, high = estimate.interval()
    if -margin < low and high < ceiling:
        return AGREES, ""
    if outside(found.strictest_alpha):
        return DISAGREES, "beyond the margin"
    return CANT_TELL, _UNCORRECTED if outside(ALPHA) else ""


def _overall(claim: dict[str, Any], evidence: list[Evidence]) -> str:
    found = {one.verdict for one in evidence}
    if claim["direction"] in ("better", "worse"):
        decided = found - {CANT_TELL}
        return decided.pop() if len(decided) == 1 else CANT_TELL
    counted = {one.verdict for one in evidence if one.reason not in (AT_CHANCE, NO_GAIN)}
    return DISAGREES if DISAGREES in found else AGREES if counted == {AGREES} else CANT_TELL
