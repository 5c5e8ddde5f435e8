"""The wandering level and the season, against plain Monte Carlo from the prior with scipy's densities."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from harness.real_data import shared_file
from harness.series import Scenario
from riskfit.analyses.change_points.explanations import WANDERING, draw_paths, weigh
from riskfit.analyses.change_points.model import build_model
from riskfit.analyses.change_points.series import ChangePointSpec

TIMES, COUNTS = np.array([1, 2, 3, 4, 6, 7, 8, 11]), np.array([3, 1, 5, 2, 12, 9, 14, 6])
PRIORS = {"wander": "logistic(-1, 0.3)", "season": "logistic(-1.2, 0.3)", "p_wander": 0.99}
DRAWS = 150_000


def from_the_prior(model, changes, rng):
    """Draws wandering levels, half of them with a season. Returns their log likelihoods and their cuts."""
    sd, memory = np.exp(rng.logistic(-1, 0.3, DRAWS)), 20 ** rng.random(DRAWS)
    eta = sd * rng.standard_normal((8, DRAWS))
    for at, gap in enumerate(np.diff(TIMES), 1):
        rho = np.exp(-gap / memory)
        eta[at] = rho * eta[at - 1] + np.sqrt(1 - rho**2) * eta[at]
    size = np.exp(rng.logistic(-1.2, 0.3, DRAWS)) * (rng.random(DRAWS) < 0.5)
    for order in (1, 2):
        for wave in (np.sin, np.cos):
            eta += np.outer(wave(2 * np.pi * order * TIMES / 4) / order, size * rng.standard_normal(DRAWS))
    cuts = np.sort(1 + rng.random((7, DRAWS)).argsort(axis=0)[:changes], axis=0)
    levels = rng.logistic(model.rate_prior.a, 1, (changes + 1, DRAWS))
    eta += np.take_along_axis(levels, (np.arange(8)[:, None, None] >= cuts).sum(axis=1), axis=0)
    dispersion = np.minimum(model.dispersion_prior.b / rng.gamma(0.4, size=DRAWS), 1e7)
    if model.series.has_trials:
        each = stats.betabinom.logpmf(COUNTS[:, None], 30, dispersion * expit(eta), dispersion * expit(-eta))
    else:
        each = stats.nbinom.logpmf(COUNTS[:, None], dispersion, dispersion / (dispersion + np.exp(eta)))
    return each.sum(axis=0), cuts


@pytest.mark.parametrize("role", [{}, {"trials": "n"}])
def test_the_evidence_and_the_places_of_changes_are_those_of_plain_monte_carlo(role):
    table, rng = pl.DataFrame({"t": TIMES, "y": COUNTS, "n": 30}), np.random.default_rng(0)
    model = build_model(table, ChangePointSpec(time="t", count="y", season=4, priors=PRIORS, **role))
    samples = weigh(model).samples
    for changes in range(3):
        likelihood, cuts = from_the_prior(model, changes, rng)
        found = logsumexp(samples[changes].having(wander=True).log_mass)
        assert found == pytest.approx(logsumexp(likelihood) + np.log(0.99 / DRAWS), abs=0.4)

    model = build_model(table, model.spec.model_copy(update={"changes": 2}))
    picks = np.full(4000, WANDERING * 5 + 2)
    places = np.searchsorted(TIMES, draw_paths(model, weigh(model), picks, 1, rng, lambda: None)[0].moments)
    for drawn, cut in zip(places.T, cuts, strict=True):
        expected = np.bincount(cut, softmax(likelihood), 8)
        assert np.bincount(drawn, minlength=8) / 4000 == pytest.approx(expected, abs=0.06)


def test_a_season_too_small_to_matter_gives_the_exact_evidence_for_several_sharp_changes():
    counts = np.random.default_rng(1).poisson(np.repeat([50, 120, 40, 75], [12, 4, 14, 10]))
    spec = {"wander": False, "season": 4, "priors": {"season": "logistic(-20, 0.2)"}}
    weighing = weigh(
        build_model(pl.DataFrame({"t": range(40), "y": counts}), ChangePointSpec(time="t", count="y", **spec))
    )
    found = [logsumexp(sample.log_mass) + np.log(2) for sample in weighing.samples]
    assert found[3:6] == pytest.approx(weighing.steps.dispersions.log_evidence[3:], abs=0.3)


@pytest.mark.parametrize("wander", [(0.8, 0.25), (1, 0.08)])
def test_a_series_that_merely_wanders_seldom_has_a_change_or_a_trend_claimed(wander):
    outcomes = Scenario(np.full(30, 300.0), wander=wander).outcomes(runs=8, seed=7)
    assert outcomes.count("wandering") + outcomes.count("constant") >= 6


def test_a_step_is_found_where_the_level_also_wanders():
    assert set(Scenario(np.repeat([300.0, 150], 15), wander=(1, 0.04)).outcomes(runs=4, seed=8)) <= {1, 2}


def test_californias_months_have_a_season_and_no_abrupt_change():
    table = pl.read_csv(shared_file("data/california_monthly.csv"))
    weighing = weigh(build_model(table, ChangePointSpec(time="month", count="accidents")))
    assert (weighing.explanation, weighing.season_probability > 0.99) == ("wandering", True)
