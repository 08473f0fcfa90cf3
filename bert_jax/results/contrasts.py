"""One arm against another on one metric, and the families in which such tests are corrected."""

import collections
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bert_jax.results import glue, statistics
from bert_jax.results.arms import PRETRAINING, Arm
from bert_jax.results.scores import Score
from bert_jax.results.statistics import ALPHA, Estimate

# The noise that an interval covers. The last three hold for the two checkpoints only.
SEEDS = "pretraining seeds"
UNPAIRED = "unpaired pretraining seeds"
RELEASED = "pretraining seeds and a released model's fine-tuning seeds"
BOTH = "fine-tuning seeds and test items"
REPEATS = "fine-tuning seeds"
ITEMS = "test items"

Key = tuple[str, str, str]  # an arm, the arm that it is set against, and a metric


@dataclass(frozen=True)
class Contrast:
    estimate: Estimate
    covers: str | None  # None without an interval
    seeds: int  # pretraining seeds behind it, in each arm but a released model
    stranded: bool = False  # more seeds were planned, and this one can't speak for them
    corrected_p: float = 1.0
    family: int = 1  # the number of tests that it was corrected for

    @property
    def tested(self) -> bool:
        return self.estimate.testable and not self.stranded

    @property
    def significant(self) -> bool:
        return self.corrected_p < ALPHA

    @property
    def one_checkpoint(self) -> bool:
        return self.covers in (BOTH, REPEATS, ITEMS)

    @property
    def strictest_alpha(self) -> float:
        """Bonferroni's."""
        return ALPHA / self.family


def contrast(arm: Arm, against: Arm, metric: str) -> Contrast | None:
    """None unless both have scores on the same data."""
    if metric not in arm.scores or arm.scored_on[metric] != against.scored_on.get(metric):
        return None
    found = _over_seeds(arm, against, metric)
    return replace(found, estimate=found.estimate._replace(share=min(arm.look_share, against.look_share)))


def _over_seeds(arm: Arm, against: Arm, metric: str) -> Contrast:
    """Each pair of arms has its own variance: a pooled one would understate a noisy arm's.

    With one of three arms three times as noisy, a pooled 95% interval covered 90%.
    """
    ours, theirs = arm.values(metric), against.values(metric)
    shared = [seed for seed in ours if seed in theirs]
    if len(shared) > 1:
        return Contrast(statistics.paired([ours[s] - theirs[s] for s in shared]), SEEDS, len(shared))
    if (fewest := min(len(ours), len(theirs))) > 1:
        return Contrast(statistics.unpaired([*ours.values()], [*theirs.values()]), UNPAIRED, fewest)
    if against.is_released and len(ours) > 1:
        return Contrast(_above_released(arm, against, metric), RELEASED, len(ours))
    if arm.is_released and len(theirs) > 1:
        return Contrast(_above_released(against, arm, metric).times(-1), RELEASED, len(theirs))
    first, second = (shared[0], shared[0]) if shared else (min(ours), min(theirs))
    found = _between_checkpoints(arm.scores[metric][first], against.scores[metric][second])
    return replace(found, stranded=max(len(arm.seeds), len(against.seeds)) > 1)


def _above_released(recipe: Arm, released: Arm, metric: str) -> Estimate:
    """The released model is a fixed target, so its only noise is that of fine-tuning."""
    seeds = np.array([*recipe.values(metric).values()])
    repeats = [score.value for score in released.all_scores(metric)]
    if len(repeats) > 1:
        return statistics.unpaired(seeds, repeats)
    estimate = statistics.paired(seeds - repeats[0])
    if any(len(released.all_scores(other)) > 1 for other in released.scores):
        return estimate  # this task trains nothing, or it would have been repeated too
    # Nothing measured that noise, so it is taken to be as large as one seed's.
    return estimate._replace(error=estimate.error * math.sqrt(1 + len(seeds)))


def _between_checkpoints(ours: list[Score], theirs: list[Score]) -> Contrast:
    pairs = list(zip(ours, theirs, strict=False))  # over the fine-tuning seeds that both have
    differences = [a.value - b.value for a, b in pairs]
    if all(a.jackknife and len(a.jackknife) == len(b.jackknife) for a, b in pairs):
        jackknife = [np.subtract(a.jackknife, b.jackknife) for a, b in pairs]
        return Contrast(statistics.crossed(differences, jackknife), BOTH if len(pairs) > 1 else ITEMS, 1)
    return Contrast(statistics.paired(differences), REPEATS if len(pairs) > 1 else None, 1)


def compare(arms: dict[str, Arm], base: Arm, primary: str, claimed: list[Key]) -> dict[Key, Contrast]:
    """Every arm against `base` on every metric, and the `claimed` contrasts.

    The arms on the primary score form one family with the claims, and on the held-out loss another. Other
    metrics only explain a difference in those, so they pass only once it has, and adding one costs no power.
    """
    rows = [(arm.name, base.name, x) for arm in arms.values() if arm is not base for x in arm.scores]
    # Whether pretraining helps at all is a check on the study, not one of its questions.
    checks = {key for key in [*claimed, *rows] if arms[key[0]].is_control or arms[key[1]].is_control}
    found = {key: one for check in checks for key, one in _corrected(arms, [check]).items()}
    # GLUE's averages are for citing beside others', and take no power from the study's own tests.
    for average in glue.AVERAGES:
        found |= _corrected(arms, [key for key in rows if key[2] == average and key not in checks])
    rows = [key for key in rows if key[2] not in glue.AVERAGES]
    loss = next(iter(base.pretraining_metrics), "")

    explaining: dict[Key, list[Key]] = collections.defaultdict(list)
    verdicts = [key for key in claimed if key not in checks]
    losses: list[Key] = []
    for key in (key for key in rows if key not in checks):
        name, _, metric = key
        lead = loss if arms[name].stage_of[metric] == PRETRAINING else primary
        if metric != lead and contrast(arms[name], base, lead):
            explaining[name, base.name, lead].append(key)
        else:
            (verdicts if lead == primary else losses).append(key)
    found |= _corrected(arms, losses) | _corrected(arms, verdicts)
    for lead_key, keys in explaining.items():
        for key, one in _corrected(arms, keys).items():
            found.setdefault(key, replace(one, corrected_p=max(one.corrected_p, found[lead_key].corrected_p)))
    return found


def _corrected(arms: dict[str, Arm], family: Iterable[Key]) -> dict[Key, Contrast]:
    """Each contrast in both directions, which count as one test."""
    found: dict[Key, Contrast] = {}
    for arm, against, metric in family:
        if (against, arm, metric) not in found and (one := contrast(arms[arm], arms[against], metric)):
            found[arm, against, metric] = one
    tests = {key: one.estimate for key, one in found.items() if one.tested}
    corrected = statistics.holm([x.p for x in tests.values()], [x.mean_square for x in tests.values()])
    for key, p in zip(tests, corrected, strict=True):
        found[key] = replace(found[key], corrected_p=p, family=len(tests))
    return found | {
        (against, arm, metric): replace(one, estimate=one.estimate.times(-1))
        for (arm, against, metric), one in found.items()
    }
