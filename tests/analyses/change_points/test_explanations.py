"""The sums and draws, against every segmentation enumerated with scipy's densities on fine grids."""

from itertools import combinations, pairwise
from math import comb

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from harness.series import Scenario
from riskfit.analyses.change_points.explanations import draw_paths, weigh
from riskfit.analyses.change_points.model import build_model
from riskfit.analyses.change_points.series import ChangePointSpec

SERIES = {
    "small": ([3, 0, 5, 2, 14, 9, 17, 6], [40, 25, 50, 30, 45, 35, 60, 55]),
    "sparse": ([0, 0, 0, 1, 0, 4, 2, 0], [5, 9, 3, 7, 4, 8, 6, 2]),
    "large": ([410, 395, 520, 180, 240, 205, 330, 372], [2000, 2100, 2500, 1900, 2300, 2000, 2100, 2400]),
}
FAMILIES = ["poisson", "negbinomial", "binomial", "beta_binomial"]
TIMES = np.array([1, 2, 3, 4, 6, 7, 8, 11])


def model_of(name, family, **spec):
    counts, sizes = SERIES[name]
    role = "trials" if family in ("binomial", "beta_binomial") else "exposure"
    table = pl.DataFrame({"t": TIMES, "y": counts, "n": sizes})
    return build_model(
        table, ChangePointSpec(time="t", count="y", family=family, wander=False, **{role: "n"}, **spec)
    )


def log_pmf(model, eta, dispersion):
    """The periods are on the last axis."""
    y, n, eta = model.series.counts, model.series.sizes, eta + 0 * dispersion
    match model.family.name:
        case "poisson":
            return stats.poisson.logpmf(y, n * np.exp(eta))
        case "binomial":
            return stats.binom.logpmf(y, n, expit(eta))
        case "negbinomial":
            return stats.nbinom.logpmf(y, dispersion, dispersion / (dispersion + n * np.exp(eta)))
    return stats.betabinom.logpmf(y, n, dispersion * expit(eta), dispersion * expit(-eta))


def log_rate_prior(prior, eta):
    if prior.distribution == "gamma":
        return stats.gamma.logpdf(np.exp(eta), prior.a, scale=1 / prior.b) + eta
    if prior.distribution == "beta":
        return stats.beta.logpdf(expit(eta), prior.a, prior.b) + np.log(expit(eta) * expit(-eta))
    return stats.logistic.logpdf(eta, prior.a, prior.b)


def dispersion_grid(model, step):
    """Values and log masses. The last value stands for the prior's whole tail."""
    if model.dispersion_prior is None:
        return np.ones(1), np.zeros(1)
    prior = stats.invgamma(model.dispersion_prior.a, scale=model.dispersion_prior.b)
    values = np.exp(np.arange(-6, 16, step))
    return values, np.append(prior.logpdf(values[:-1]) + np.log(values[:-1] * step), prior.logsf(values[-1]))


class Enumeration:
    def __init__(self, model):
        self.eta = np.arange(-16, 8, 0.02)
        self.dispersions, self.log_masses = dispersion_grid(model, 0.4)
        self.rows = log_pmf(model, self.eta[:, None], self.dispersions[:, None, None])
        self.log_prior = log_rate_prior(model.rate_prior, self.eta) + np.log(0.02)
        self.segment = {pair: logsumexp(self.joint(*pair), axis=1) for pair in combinations(range(9), 2)}

    def joint(self, start, end):
        return self.rows[:, :, start:end].sum(axis=2) + self.log_prior

    def placings(self, changes):
        """For each, the log mass by dispersion."""
        return {
            cuts: sum(self.segment[pair] for pair in pairwise((0, *cuts, 8)))
            + self.log_masses
            - np.log(comb(7, changes))
            for cuts in combinations(range(1, 8), changes)
        }


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", SERIES)
def test_the_evidence_for_each_number_of_changes_is_that_of_enumeration(name, family):
    model = model_of(name, family)
    enumeration = Enumeration(model)
    expected = np.array([logsumexp(list(enumeration.placings(changes).values())) for changes in range(5)])
    found = weigh(model).steps.dispersions.log_evidence
    assert softmax(found) == pytest.approx(softmax(expected), abs=0.002)
    assert logsumexp(found) == pytest.approx(logsumexp(expected), abs=0.01)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", SERIES)
def test_locations_and_draws_follow_the_enumerated_posterior(name, family):
    model = model_of(name, family, changes=3)
    enumeration = Enumeration(model)
    placings = enumeration.placings(3)
    cuts, joint = np.array(list(placings)), softmax(np.array(list(placings.values())))
    shares = joint.sum(axis=1)
    paths, locations = draw_paths(
        model, weigh(model), np.full(8000, 3), 1, np.random.default_rng(1), lambda: None
    )

    for change in range(3):
        assert locations[change] == pytest.approx(np.bincount(cuts[:, change] - 1, shares, 8), abs=0.003)
    drawn = np.searchsorted(TIMES, paths.moments, side="right")
    assert [(drawn == cut).all(axis=1).mean() for cut in cuts] == pytest.approx(shares, abs=0.02)

    second_rate = sum(
        weights @ softmax(enumeration.joint(cut[0], cut[1]), axis=1)
        for cut, weights in zip(cuts, joint, strict=True)
    )
    gap = stats.kstest(
        paths.levels[:, 1], lambda eta: np.interp(eta, enumeration.eta + 0.01, second_rate.cumsum())
    )
    assert gap.statistic < 0.025
    if model.dispersion_prior:
        edges, below = np.log(enumeration.dispersions[:-1]) + 0.2, joint.sum(axis=0).cumsum()[:-1]
        assert (paths.log_dispersion < edges).mean(axis=0) == pytest.approx(below, abs=0.025)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_straight_trend_agrees_with_a_plain_grid(family):
    model = model_of("small", family)
    level, rise = np.meshgrid(np.arange(-7, 3, 0.125), np.arange(-6, 8, 0.3), indexing="ij")
    eta = level[..., None] + rise[..., None] * ((TIMES - 1) / 10 - 0.5)
    dispersions, log_masses = dispersion_grid(model, 0.8)
    likelihood = log_pmf(model, eta, dispersions[:, None, None, None]).sum(axis=-1)
    joint = logsumexp(likelihood + log_masses[:, None, None], axis=0)
    joint += log_rate_prior(model.rate_prior, level) + stats.logistic.logpdf(rise) + np.log(0.125 * 0.3)
    weighing = weigh(model)
    assert weighing.trends.log_evidence[0] == pytest.approx(logsumexp(joint), abs=0.01)

    straight = np.full(6000, model.most_changes + 1)
    rises = draw_paths(model, weighing, straight, 1, np.random.default_rng(2), lambda: None)[0].slopes[:, 0]
    mean = np.sum(softmax(joint) * rise)
    assert rises.mean() == pytest.approx(mean, abs=0.04)
    assert rises.std() == pytest.approx(np.sqrt(np.sum(softmax(joint) * (rise - mean) ** 2)), rel=0.05)


def test_the_bent_trend_agrees_with_a_plain_grid():
    model = model_of("sparse", "poisson")
    axes = np.arange(-7, 2, 0.2), np.arange(-6, 10, 0.4), np.arange(-12, 8, 0.5)
    level, rise, bend = np.meshgrid(*axes, indexing="ij")
    x = (TIMES - 1) / 10 - 0.5
    eta = level[..., None] + rise[..., None] * x + bend[..., None] * (2 * x**2 - 1 / 6)
    priors = log_rate_prior(model.rate_prior, level) + stats.logistic.logpdf([rise, bend]).sum(axis=0)
    expected = logsumexp(log_pmf(model, eta, 1).sum(axis=-1) + priors) + np.log(0.2 * 0.4 * 0.5)
    assert weigh(model).trends.log_evidence[1] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("mean", "shape"), [(0.05, 1), (20, 0.1), (1e6, 50), (1e6, 1e8)])
def test_a_long_series_agrees_with_a_fine_grid_about_its_peak(mean, shape):
    model = Scenario(np.full(400, mean), shape=shape).simulate(np.random.default_rng(3))
    spread = np.sqrt((1 / mean + 1 / shape) / 400)
    eta = np.log(model.series.overall_rate) + spread * np.arange(-8, 8, 0.5)
    x = np.arange(-4, 24, 0.05 if shape < 100 else 0.1) if mean > 1 else np.arange(-6, 24, 0.25)
    prior = stats.invgamma(0.4, scale=0.3)
    masses = np.append(
        prior.logpdf(np.exp(x[:-1])) + x[:-1] + np.log(x[1] - x[0]), prior.logsf(np.exp(x[-1]))
    )
    likelihood = np.array([log_pmf(model, eta[:, None], np.exp(each)).sum(axis=1) for each in x])
    expected = logsumexp(
        likelihood + masses[:, None] + log_rate_prior(model.rate_prior, eta) + np.log(spread / 2)
    )
    assert weigh(model).steps.dispersions.log_evidence[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_series_without_change_seldom_has_one_claimed(family):
    shape = 2 if family in ("negbinomial", "beta_binomial") else None
    outcomes = Scenario(np.full(25, 30.0), family, shape).outcomes(runs=20, seed=4)
    assert sum(isinstance(outcome, int) for outcome in outcomes) <= 2


@pytest.mark.parametrize("means", [np.geomspace(400, 100, 40), np.linspace(10_000, 40_000, 40)])
def test_a_steady_trend_is_not_a_staircase(means):
    assert Scenario(means).outcomes(runs=4, seed=5) == ["trend"] * 4


def test_real_steps_are_counted():
    assert Scenario(np.repeat([200.0, 90, 150], 15), shape=80).outcomes(runs=4, seed=6) == [2] * 4
