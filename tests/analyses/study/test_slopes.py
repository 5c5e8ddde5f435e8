import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize

from riskfit.analyses.study.slopes import slope_statistic

LEVELS, EACH = 300, 5


def statistics(seed, slope_sd, correlation):
    """The score statistic of a Gaussian model with known noise, and a function for its likelihood ratio."""
    rng = np.random.default_rng(seed)
    x, (a, b) = rng.normal(size=(LEVELS, EACH)), rng.normal(size=(2, LEVELS, 1))
    y = a + slope_sd * (correlation * a + np.sqrt(1 - correlation**2) * b) * x + rng.normal(size=x.shape)
    design = np.stack([np.ones_like(x), x], axis=2)

    def deviance(entries):
        factor = np.zeros((2, 2))
        factor.flat[[0, 2, 3][: len(entries)]] = entries
        covariance = np.eye(EACH) + design @ factor @ factor.T @ design.swapaxes(1, 2)
        solved = np.linalg.solve(covariance, y[..., None])[..., 0]
        return np.linalg.slogdet(covariance)[1].sum() + (y * solved).sum()

    plain = minimize(deviance, [1])
    variance = plain.x[0] ** 2
    level = np.repeat(np.arange(LEVELS), EACH)
    found = slope_statistic(level, x.ravel(), y.ravel(), np.ones(x.size), variance)
    return found, lambda: plain.fun - minimize(deviance, [1, 0, 0.2]).fun


@pytest.mark.parametrize(("slope_sd", "correlation"), [(0.25, 0), (0.12, 0.9)])
def test_the_statistic_is_near_the_likelihood_ratio(slope_sd, correlation):
    found, ratio = statistics(1, slope_sd, correlation)
    assert found > 4
    assert found == pytest.approx(ratio(), rel=0.3)


def test_without_slopes_it_is_a_mixture_of_chi_squareds():
    found = np.array([statistics(seed, 0, 0)[0] for seed in range(60)])
    assert stats.kstest(found, lambda q: (stats.chi2.cdf(q, 1) + stats.chi2.cdf(q, 2)) / 2).pvalue > 0.01


def test_one_vast_group_does_not_hide_the_slopes_of_the_others():
    rng, level = np.random.default_rng(1), np.repeat(np.arange(11), [10_000, *[100] * 10])
    x, slopes = rng.normal(size=len(level)), np.append(0, rng.normal(0, 0.4, 10))
    y = slopes[level] * x + rng.normal(size=len(level))
    assert slope_statistic(level, x, y, np.ones(len(y)), 0.01) > 50


def test_an_error_in_the_overall_intercept_or_slope_changes_nothing():
    rng, level = np.random.default_rng(1), np.repeat(np.arange(LEVELS), EACH)
    x, y = rng.normal(size=(2, len(level)))
    found = [slope_statistic(level, x, y + error * (1 + x), np.ones(len(y)), 0.3) for error in (0, 0.2)]
    assert found[0] == pytest.approx(found[1])
