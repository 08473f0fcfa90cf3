import numpy as np
import pytest
from scipy import stats

from bert_jax.results.statistics import Estimate, crossed, holm, look_share, paired, seeds_needed, unpaired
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
    assert holm([0.04, 0.005, 0.03, 0.7, 0.6], [1] * 5) == pytest.approx([0.12, 0.025, 0.12, 1, 1])
    # The second goes first, with 8 of the 10 weights; then the others have half each.
    assert holm([0.01, 0.03, 0.5], [1, 8, 1]) == pytest.approx([0.0375, 0.0375, 0.5])


def test_weights_keep_the_error_rate_whatever_the_variances():
    """Five arms against a baseline, with standard deviations from 0.1 to 30."""
    sds = np.array([1, 0.1, 1, 3, 30, 30])[:, None]
    claims = []
    for scores in np.random.default_rng(0).normal(0, sds, (4000, 6, 3)):
        tests = [paired(arm - scores[0]) for arm in scores[1:]]
        claims.append(min(holm([x.p for x in tests], [x.mean_square for x in tests])) < 0.05)
    assert 0.035 < np.mean(claims) < 0.06


def test_the_looks_share_the_error_rate():
    assert [look_share(seeds, (3, 5, 10)) for seeds in (3, 5, 10)] == [0.3, 0.2, 0.5]
    ours, theirs = paired(FIRST - SECOND)._replace(share=0.2), stats.ttest_rel(FIRST, SECOND)
    assert ours.interval() == pytest.approx(tuple(theirs.confidence_interval(0.99)))
    assert ours._replace(share=0.5).p == pytest.approx(2 * theirs.pvalue)


def test_the_jackknife_of_one_run_is_a_t_interval_over_the_stretches():
    left_out = (FIRST.sum() - FIRST) / 3
    expected = stats.ttest_1samp(FIRST, 0).confidence_interval()
    assert crossed([FIRST.mean()], [left_out]).interval() == pytest.approx(tuple(expected))


def test_the_interaction_of_seeds_and_items_counts_once():
    # Mean squares: 24 for seeds, 32 for stretches, 2 for their interaction.
    cells = np.array([[0.0, 2, 7], [2, 8, 11]])
    left_out = (cells.sum(1, keepdims=True) - cells) / 2
    assert crossed(cells.mean(1), left_out)[:3] == pytest.approx(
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


@pytest.mark.parametrize(
    "design",
    [
        Design(3, 3, 3, 1, 0.03, shared=True),
        Design(2, 2, 1, 3, 0.3),
        Design(3, 2, 5, 1, 0.03, uneven=True, shared=True, looks=(3, 5)),
        Design(2, 2, 3, 1, 0.03, shared=True, points=2),
    ],
)
def test_error_rates_in_a_small_simulation(design):
    """Loose, for 200 studies. tests/acceptance/test_report.py holds the real bounds."""
    rates = simulate(design, studies=200)
    assert rates.false_claims < 0.1 and min(rates.coverage, rates.coverage_of_last) > 0.9
    assert rates.power > 0.5 and not rates.power < rates.power_by_task
