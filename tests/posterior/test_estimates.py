import numpy as np
import pytest

from riskfit.posterior.estimates import Interval, estimate, estimates, moments_and_quantiles

SHARES = [0.975, 0.5, 0, 0.025, 1, 0.5, 0.3333]
KINDS = {
    "normal": lambda r, shape: r.normal(size=shape),
    "far from zero": lambda r, shape: 1e9 + r.normal(size=shape),
    "tiny": lambda r, shape: 1e-120 * r.normal(size=shape),
    "skewed": lambda r, shape: np.exp(r.normal(size=shape)),
    "long tails": lambda r, shape: r.standard_cauchy(shape),
    "counts": lambda r, shape: r.poisson(20, shape),
    "yes or no": lambda r, shape: r.random(shape) < 0.03,
    "in order": lambda r, shape: np.sort(r.normal(size=shape)),
    "single precision": lambda r, shape: r.normal(size=shape).astype(np.float32),
    "by columns": lambda r, shape: r.normal(size=shape[::-1]).T,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [2, 3, 33, 400, 4001])
def test_the_figures_are_those_of_numpy(kind, count):
    draws = KINDS[kind](np.random.default_rng(count), (20, count))
    found, plain = moments_and_quantiles(draws, SHARES), draws.astype(float)
    # How a sum rounds depends on the width of the CPU's vectors, and this bounds it for any.
    rounding = count * np.finfo(float).eps * np.ptp(plain)
    assert found[:, 0] == pytest.approx(plain.mean(axis=1), rel=1e-14, abs=rounding)
    assert found[:, 1] == pytest.approx(plain.std(axis=1, ddof=1), rel=1e-6, abs=0)
    quantiles = np.quantile(plain, SHARES, axis=1).T
    assert found[:, 2:] == pytest.approx(quantiles, rel=1e-14, abs=1e-13 * plain.std())


def test_a_constant_has_its_own_value_and_no_spread():
    assert set(estimate(np.full(4000, 0.1)).model_dump().values()) == {0.1, 0}


def test_draws_that_are_no_numbers_cost_only_the_figures_that_they_reach():
    draws = np.tile(np.arange(1001.0), (4, 1))
    draws[0, 1000], draws[1, 1000], draws[2, 900:], draws[3, 1000] = np.inf, np.nan, np.inf, 1e300
    np.random.default_rng(0).shuffle(draws, axis=1)
    found = estimates(draws)
    assert [each.mean is None for each in found] == [True, True, True, False]
    assert {each.sd for each in found} == {None}
    assert [each.median for each in found] == [500] * 4
    assert [each.upper for each in found] == [975, 975, None, 975]


def test_the_highest_density_interval_of_an_exponential_starts_at_zero():
    found = estimate(np.random.default_rng(0).exponential(size=40_000), Interval(interval="hdi"))
    assert (found.lower, found.upper) == pytest.approx((0, -np.log(0.05)), abs=0.05)
