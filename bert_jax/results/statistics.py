"""The pretraining seed is the unit: arms that share one differ only in the factor under test."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

BySeed = dict[int, float]


class Difference(NamedTuple):
    delta: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


def describe(values: BySeed) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, as far as there are values for them."""
    array = np.array(list(values.values()))
    return float(array.mean()) if len(array) else None, float(array.std(ddof=1)) if len(array) > 1 else None


def paired_difference(arm: BySeed, baseline: BySeed) -> Difference:
    """Over the seeds that both have, with Student's 95% interval."""
    differences = {seed: arm[seed] - baseline[seed] for seed in arm if seed in baseline}
    delta, sd = describe(differences)
    if delta is None or sd is None:
        return Difference(delta)
    margin = float(stdtrit(len(differences) - 1, 0.975)) * sd / len(differences) ** 0.5
    return Difference(delta, delta - margin, delta + margin)
