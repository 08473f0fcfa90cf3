"""Differences with their uncertainty, the correction for many of them, and power."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, nctdtrinc, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000
ROUNDING = 1e-9  # smaller spreads and differences come from floating point


class Estimate(NamedTuple):
    """A difference with Student's distribution around it. `df` is 0 if nothing measured its noise."""

    delta: float
    error: float = 0.0
    df: float = 0.0
    share: float = 1.0  # of the error rate, if other looks at the growing study spend the rest

    @property
    def testable(self) -> bool:
        """Discrete scores can differ by the same amount in every seed, which says nothing of the noise."""
        return self.df > 0 and self.error > ROUNDING

    @property
    def p(self) -> float:
        if not self.testable:
            return 1.0
        return min(1.0, float(2 * stdtr(self.df, -abs(self.delta) / self.error)) / self.share)

    @property
    def mean_square(self) -> float:
        """Of the differences behind it, about zero. If there is no effect, it says nothing of `p`."""
        return self.delta**2 + self.df * self.error**2

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        reach = float(stdtrit(self.df, 1 - self.share * alpha / 2)) * self.error
        return self.delta - reach, self.delta + reach

    def times(self, sign: int) -> "Estimate":
        return self._replace(delta=sign * self.delta)

    def detectable(self, alpha: float = ALPHA) -> float:
        """The smallest true difference that a two-sided test at `alpha` finds four times in five."""
        critical = float(stdtrit(self.df, 1 - self.share * alpha / 2))
        if critical > 100:  # the search gets slow, and only the noise of the standard error matters
            return self.error * critical * math.sqrt(chdtri(self.df, 1 - POWER) / self.df)
        return self.error * float(nctdtrinc(self.df, 1 - POWER, critical))


def paired(differences: ArrayLike) -> Estimate:
    values = np.asarray(differences, float)
    return Estimate(float(values.mean()), math.sqrt(_variance_of_mean(values)), len(values) - 1)


def unpaired(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Welch's estimate, for arms that share too few seeds."""
    samples = np.asarray(first, float), np.asarray(second, float)
    parts = [(_variance_of_mean(sample), len(sample) - 1) for sample in samples]
    return _combined(samples[0].mean() - samples[1].mean(), sum(part for part, _ in parts), parts)


def crossed(differences: ArrayLike, jackknife: ArrayLike) -> Estimate:
    """Between two checkpoints, over both fine-tuning seeds and test items.

    `differences` is [seeds], and `jackknife` [seeds, stretches] holds them with each stretch of the items
    left out. Seeds and stretches are crossed random effects. Their interaction (seeds get different items
    wrong) is in the variance over either, so it is taken out once.
    """
    values, left_out = np.asarray(differences, float), np.asarray(jackknife, float)
    seeds, stretches = left_out.shape
    pseudo = (stretches - 1) * left_out
    over_items = _variance_of_mean(pseudo.mean(0)), stretches - 1
    if seeds == 1:
        return Estimate(float(values[0]), math.sqrt(over_items[0]), over_items[1])
    residuals = pseudo - pseudo.mean(0) - pseudo.mean(1, keepdims=True) + pseudo.mean()
    df = (seeds - 1) * (stretches - 1)
    interaction = float((residuals**2).sum()) / df / pseudo.size, df
    if over_items[0] <= interaction[0]:
        return paired(values)
    over_seeds = _variance_of_mean(values), seeds - 1
    variance = over_seeds[0] + over_items[0] - interaction[0]
    return _combined(values.mean(), variance, [over_seeds, over_items, interaction])


def holm(p_values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Holm's step-down correction, in which each test's share of the error rate follows its weight.

    With each test's `mean_square` as its weight it still holds, whatever the variances and correlations
    (Westfall, Kropf and Finos 2004). An arm that stays near the baseline then costs the others little.
    """
    order = sorted(range(len(p_values)), key=lambda index: p_values[index] / weights[index])
    corrected, highest = [1.0] * len(order), 0.0
    for rank, index in enumerate(order):
        highest = max(highest, p_values[index] * sum(weights[x] for x in order[rank:]) / weights[index])
        corrected[index] = min(highest, 1.0)
    return corrected


def look_share(seeds: int, looks: Sequence[int]) -> float:
    """The share of the error rate that the look at `seeds` spends: as much as it added of the most seeds.

    The shares add up to one, so every look's interval holds at once, wherever the study stops.
    """
    return (seeds - max((x for x in looks if x < seeds), default=0)) / looks[-1] if seeds in looks else 1.0


def seeds_needed(sd: float, effect: float, alpha: float = ALPHA) -> int | None:
    """For a paired test to detect `effect`, if a seed's difference has this `sd`. None past MOST_SEEDS."""

    def enough(seeds: int) -> bool:
        return Estimate(0.0, sd / math.sqrt(seeds), seeds - 1).detectable(alpha) <= effect

    seeds = 2 + bisect.bisect_left(range(2, MOST_SEEDS + 1), True, key=enough)
    return seeds if seeds <= MOST_SEEDS else None


def _variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0


def _combined(delta: float, variance: float, parts: Sequence[tuple[float, int]]) -> Estimate:
    """With Satterthwaite's degrees of freedom for a variance made of `parts`, each with its own."""
    spread = sum(part**2 / df for part, df in parts)
    fewest = min(df for _, df in parts)  # where parts cancel, the formula falls towards zero
    return Estimate(float(delta), math.sqrt(variance), max(fewest, variance**2 / spread if spread else 0))
