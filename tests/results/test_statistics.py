import numpy as np
import pytest
from scipy import stats

from bert_jax.results.statistics import describe, paired_difference


def test_the_interval_is_a_paired_t_tests_over_the_shared_seeds():
    arm, baseline = {0: 0.81, 1: 0.86, 2: 0.79, 7: 0.5}, {2: 0.80, 1: 0.83, 0: 0.80, 9: 0.1}
    expected = stats.ttest_rel([0.81, 0.86, 0.79], [0.80, 0.83, 0.80]).confidence_interval(0.95)
    assert paired_difference(arm, baseline) == pytest.approx((0.01, *expected))


def test_one_seed_has_no_spread_and_no_interval():
    assert describe({0: 0.5}) == (0.5, None)
    assert paired_difference({0: 0.75}, {0: 0.5}) == (0.25, None, None)
    assert paired_difference({0: 0.75}, {1: 0.5}) == (None, None, None)


def test_intervals_from_three_seeds_cover_a_planted_effect():
    rng, covered = np.random.default_rng(0), []
    for shared, noise in zip(rng.normal(0, 5, (2000, 3)), rng.normal(0, 1, (2000, 2, 3)), strict=True):
        _, low, high = paired_difference(
            dict(enumerate(shared + noise[0] + 0.4)), dict(enumerate(shared + noise[1]))
        )
        covered.append(low <= 0.4 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
