import numpy as np
import pytest
from scipy import optimize, stats

from riskfit.model.censoring.bounds import Bounds, completed
from riskfit.model.censoring.follow_up import shares_up_to
from riskfit.model.families import FAMILIES
from tests.model.families.test_families import ordinary, predicted


def test_right_censored_shares_are_scipys_kaplan_meier_with_weights_as_repeats():
    rng = np.random.default_rng(0)
    times, is_open, weights = (
        rng.integers(1, 30, 90).astype(float),
        rng.random(90) < 0.4,
        rng.integers(1, 4, 90),
    )
    at = np.arange(2.0, 25)
    share, lower, upper = shares_up_to(Bounds(times, np.where(is_open, np.inf, times)), weights * 1.0, at)
    expected = stats.ecdf(
        stats.CensoredData.right_censored(times.repeat(weights), is_open.repeat(weights))
    ).cdf
    assert share == pytest.approx(expected.evaluate(at))
    limits = expected.confidence_interval()
    assert np.array([lower, upper]) == pytest.approx(
        np.array([each.evaluate(at) for each in limits]), abs=0.015
    )


def test_shares_past_the_last_limit_are_unknown():
    share = shares_up_to(Bounds(np.array([1.0, 2]), np.array([1, np.inf])), np.ones(2), np.array([2, 3.0]))[0]
    np.testing.assert_equal(share, [0.5, np.nan])


def test_rows_seen_only_once_give_the_isotonic_regression():
    rng = np.random.default_rng(0)
    visits = np.repeat(np.arange(1.0, 9), 25)
    has_failed = rng.exponential(5, len(visits)) <= visits
    bounds = Bounds(np.where(has_failed, -np.inf, visits), np.where(has_failed, visits, np.inf))
    expected = optimize.isotonic_regression(has_failed.reshape(8, -1).mean(axis=1)).x
    assert shares_up_to(bounds, np.ones(len(visits)), np.arange(1.0, 9))[0] == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.tails])
@pytest.mark.parametrize(("lower", "upper"), [(-np.inf, 1), (1, np.inf), (1, 3)])
@np.errstate(all="ignore")
def test_censored_outcomes_are_filled_in_as_rejection_would(name, lower, upper):
    family, rng = FAMILIES[name], np.random.default_rng(0)

    def rows(count):
        link = family.links[0]
        return (
            predicted(name, link, 1, [[0.3, -1, 1]] * count)
            if family.has_baseline
            else ordinary(name, link, count)
        )

    drawn = completed(rng, family, Bounds(np.array([lower], float), np.array([upper], float)), rows(2000))
    free = family.sample(rng, rows(10_000))
    assert lower < drawn.min() <= drawn.max() <= upper
    assert stats.ks_2samp(drawn, free[(free > lower) & (free <= upper)], method="asymp").pvalue > 0.001


def test_the_limits_are_exact_at_the_counts_where_scipys_inverse_fails():
    times = np.where(np.arange(10_091) < 999, 1.0, 2.0)
    found = shares_up_to(Bounds(times, times), np.ones(len(times)), np.array([0.5, 1.5]))
    exact = stats.binomtest(999, len(times)).proportion_ci()
    assert found[1:, 1] == pytest.approx([exact.low, exact.high], rel=1e-6)
