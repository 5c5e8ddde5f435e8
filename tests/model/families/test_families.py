from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, special, stats

from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Predicted
from tests.model.families.exact import FAMILY_LINKS, KNOTS, RESPONSES, exact_log_density, points, precise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DISCRETE = [(name, link) for name, link in FAMILY_LINKS if FAMILIES[name].is_discrete]


def predicted(name, link, trials, values):
    """`values` is points × (eta, then the extras or thresholds)."""
    eta, *rest = np.array(values, dtype=float).T
    if FAMILIES[name].ordinal or FAMILIES[name].has_baseline:
        return Predicted(link, eta, thresholds=np.array(rest), knots=KNOTS)
    extras = {extra.name: value for extra, value in zip(FAMILIES[name].extras, rest, strict=True)}
    return Predicted(link, eta, extras, np.array(float(trials)))


def ordinary(name, link, count=1):
    family = FAMILIES[name]
    values = {"sigma": -0.7, "nu": 2.5, "zi": -0.8, "oi": -0.8, "hu": -0.8}
    rest = [-0.5, 1] if FAMILIES[name].ordinal else [values.get(extra.name, 0.4) for extra in family.extras]
    return predicted(name, link, 9 if family.support == "successes" else 1, [[0.3, *rest]] * count)


@pytest.mark.parametrize(("name", "link"), FAMILY_LINKS)
def test_the_log_density_is_exact_far_into_the_tails(name, link):
    grid = points(name, link, far=True)
    for y, n in RESPONSES[FAMILIES[name].support]:
        with precise:
            expected = [float(exact_log_density(name, link, y, n, point)) for point in grid]
        found = FAMILIES[name].log_density(np.array(float(y)), predicted(name, link, n, grid))
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=2e-8)


@pytest.mark.parametrize(("name", "link"), DISCRETE)
def test_probabilities_sum_to_one_and_give_the_moments_and_the_draws(name, link):
    family = FAMILIES[name]
    y = np.arange({"binary": 2, "successes": 10, "ordered": 3}.get(family.support, 150), dtype=float)
    mass = np.exp(family.log_density(y, ordinary(name, link)))
    assert mass.sum() == pytest.approx(1)
    assert family.mean(ordinary(name, link)) == pytest.approx(mass @ y)
    assert family.variance(ordinary(name, link)) == pytest.approx(mass @ (y - mass @ y) ** 2)
    assert family.cdf(np.append(-1, y), ordinary(name, link)) == pytest.approx(np.append(0, mass.cumsum()))
    drawn = family.sample(np.random.default_rng(1), ordinary(name, link, 40_000))
    shares = np.bincount(drawn.astype(int), minlength=len(y)) / len(drawn)
    assert np.abs(np.cumsum(shares - mass)).max() < 0.01


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gaussian", stats.norm(0.3, np.exp(-0.7))),
        ("student", stats.t(1 + np.exp(2.5), 0.3, np.exp(-0.7))),
        ("lognormal", stats.lognorm(np.exp(-0.7), scale=np.exp(0.3))),
        ("weibull", stats.weibull_min(np.exp(0.4), scale=np.exp(0.3) / special.gamma(1 + np.exp(-0.4)))),
        ("gamma", stats.gamma(np.exp(0.4), scale=np.exp(0.3 - 0.4))),
    ],
)
def test_continuous_families_match_scipy(name, expected):
    family = FAMILIES[name]
    one = ordinary(name, family.links[0])
    assert family.log_density(np.array(1.3), one) == pytest.approx(expected.logpdf(1.3))
    assert family.cdf(np.array([-1, 1.3]), one) == pytest.approx(expected.cdf([-1, 1.3]))
    assert (family.mean(one)[0], family.variance(one)[0]) == pytest.approx(expected.stats())
    drawn = family.sample(np.random.default_rng(1), ordinary(name, family.links[0], 20_000))
    assert stats.kstest(drawn, expected.cdf).pvalue > 0.001


def test_a_piecewise_weibull_has_the_moments_cdf_and_draws_of_its_density():
    family, knots = FAMILIES["piecewise_weibull"], (-2.0, -0.5, 0.3, 1.0)
    one = Predicted("log", np.array([0.3]), thresholds=np.array([[-2.0], [-1.4], [0.5], [1.1]]), knots=knots)

    def integral(power, end=np.inf):
        edges = [0, *(each for each in np.exp(knots) if each < end), end]
        density = lambda y: y**power * np.exp(family.log_density(np.array(y), one)).item()  # noqa: E731
        return sum(integrate.quad(density, a, b)[0] for a, b in pairwise(edges))

    assert (integral(0), integral(1)) == pytest.approx((1, family.mean(one).item()))
    assert family.variance(one) == pytest.approx(integral(2) - integral(1) ** 2)
    assert family.cdf(np.array([0.05, 1, 9]), one) == pytest.approx([integral(0, y) for y in (0.05, 1, 9)])
    drawn = family.sample(np.random.default_rng(1), replace(one, eta=one.eta.repeat(20_000)))
    assert stats.kstest(drawn, lambda y: family.cdf(y, one)).pvalue > 0.001


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.support == "count"])
def test_no_exposure_means_no_events_for_certain(name):
    family = FAMILIES[name]
    unexposed = predicted(name, "log", 1, [[-np.inf, *[0.5] * len(family.extras)]] * 50)
    assert family.log_density(np.zeros(()), unexposed) == pytest.approx(0)
    assert family.cdf(np.zeros(()), unexposed) == pytest.approx(1)
    assert not family.mean(unexposed).any()
    assert not family.sample(np.random.default_rng(1), unexposed).any()


@pytest.mark.parametrize(("name", "link"), DISCRETE)
def test_counts_drawn_under_a_very_wide_posterior_are_numbers(name, link):
    rng = np.random.default_rng(1)
    wide = rng.normal(0, 300, (2000, 3 if FAMILIES[name].ordinal else 1 + len(FAMILIES[name].extras)))
    assert (FAMILIES[name].sample(rng, predicted(name, link, 5, wide)) >= 0).all()


@pytest.mark.parametrize("name", ["beta_binomial", "negbinomial"])
@pytest.mark.parametrize("eta", [-4, 0.2, 5])
@pytest.mark.parametrize("log_precision", [-2, 3, 7, 25])
def test_the_cdf_of_a_large_count_is_the_sum_of_its_probabilities(name, eta, log_precision):
    y, one = np.arange(3001.0), predicted(name, FAMILIES[name].links[0], 3000, [[eta, log_precision]])
    expected = np.exp(FAMILIES[name].log_density(y, one)).cumsum()
    np.testing.assert_allclose(FAMILIES[name].cdf(y[::7], one), expected[::7], atol=1e-9)


@pytest.mark.parametrize(
    ("mean", "shape"),
    [
        (0.01, 5),
        (1.5, 3.5),
        (2, 1e9),
        (2.3, 1e20),
        (25, 1),
        (100, 11),
        (290, 0.101),
        (310, 0.101),
        (5e4, 125),
        (5e4, 1e5),
    ],
)
def test_a_com_poisson_has_the_mean_asked_for_at_any_spread(mean, shape):
    family, y = FAMILIES["com_poisson"], np.arange(max(int(mean) - 700, 0), mean + 700, dtype=float).round()
    one = predicted("com_poisson", "log", 1, [[np.log(mean), np.log(shape - 0.1)]])
    mass = np.exp(family.log_density(y, one))
    assert (mass.sum(), mass @ y) == pytest.approx((1, mean), rel=1e-9)
    assert family.variance(one) == pytest.approx(mass @ (y - mean) ** 2, rel=1e-7, abs=1e-12)
    np.testing.assert_allclose(family.cdf(y, one), mass.cumsum(), atol=1e-9)
    drawn = family.sample(np.random.default_rng(1), replace(one, eta=one.eta.repeat(40_000)))
    assert np.abs(np.searchsorted(np.sort(drawn), y, "right") / len(drawn) - mass.cumsum()).max() < 0.01


def test_a_com_poisson_of_shape_one_is_a_poisson():
    mean = np.geomspace(1e-4, 1e7, 200)
    y, at_one = stats.poisson.ppf(0.8, mean), Predicted("log", np.log(mean), {"shape": np.log(0.9)})
    assert FAMILIES["com_poisson"].log_density(y, at_one) == pytest.approx(stats.poisson.logpmf(y, mean))
    assert FAMILIES["com_poisson"].cdf(y, at_one) == pytest.approx(stats.poisson.cdf(y, mean))
