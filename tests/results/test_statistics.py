import numpy as np
import pytest
from scipy import stats

from bert_jax.results.statistics import Estimate, crossed, holm, paired, seeds_needed, unpaired
from tests.results.simulation import Design, simulate

FIRST, SECOND = np.array([0.81, 0.86, 0.79, 0.84]), np.array([0.80, 0.83, 0.80, 0.79])


def test_intervals_and_p_values_are_scipys():
    for ours, theirs in [
        (paired(FIRST - SECOND), stats.ttest_rel(FIRST, SECOND)),
        (unpaired(FIRST, SECOND[1:]), stats.ttest_ind(FIRST, SECOND[1:], equal_var=False)),
    ]:
        assert (*ours.interval(), ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_differences_without_spread_are_not_tested():
    assert not paired([0.25]).testable and not paired([0.8 - 0.7, 0.3 - 0.2, 0.1]).testable


def test_holm_by_hand():
    assert holm([0.04, 0.005, 0.03, 0.7, 0.6]) == pytest.approx([0.12, 0.025, 0.12, 1, 1])


def test_the_jackknife_of_one_run_is_a_t_interval_over_the_stretches():
    left_out = (FIRST.sum() - FIRST) / 3
    expected = stats.ttest_1samp(FIRST, 0).confidence_interval()
    assert crossed([FIRST.mean()], [left_out]).interval() == pytest.approx(tuple(expected))


def test_the_interaction_of_seeds_and_items_counts_once():
    # Mean squares: 24 for seeds, 32 for stretches, 2 for their interaction.
    cells = np.array([[0.0, 2, 7], [2, 8, 11]])
    left_out = (cells.sum(1, keepdims=True) - cells) / 2
    assert crossed(cells.mean(1), left_out) == pytest.approx(
        (5, ((24 + 32 - 2) / 6) ** 0.5, 54**2 / (24**2 / 1 + 32**2 / 2 + 2**2 / 2))
    )


def test_parts_that_nearly_cancel_leave_the_seeds_degrees_of_freedom():
    cells = np.array([[2.01, 0, -2.01], [0.02, 0.01, 0]])
    left_out = (cells.sum(1, keepdims=True) - cells) / 2
    assert crossed(cells.mean(1), left_out).df == 1


@pytest.mark.parametrize(("df", "alpha"), [(1, 0.005), (2, 0.05), (2, 0.005), (9, 0.01)])
def test_the_detectable_effect_has_80_percent_power(df, alpha):
    effect = Estimate(0.0, 0.5, df).detectable(alpha)
    assert stats.nct.sf(stats.t.isf(alpha / 2, df), df, effect / 0.5) == pytest.approx(0.8, abs=1e-4)


def test_seeds_needed_are_those_of_the_power_tables():
    assert [seeds_needed(1, effect) for effect in (0.2, 0.5, 0.8, 1, 100, 0.01)] == [199, 34, 15, 10, 2, None]


@pytest.mark.parametrize("design", [Design(3, 2, 4, 1, 0.03), Design(2, 2, 1, 3, 0.15)])
def test_error_rates_in_a_small_simulation(design):
    """Loose, for 250 studies. tests/acceptance/test_report.py holds the real bounds."""
    rates = simulate(design, studies=250)
    assert rates.false_claims < 0.09 and 0.91 < rates.coverage < 0.99
    assert rates.power >= max(0.2, rates.t_test_corrected)
