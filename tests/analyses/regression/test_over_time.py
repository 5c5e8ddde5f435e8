"""What follows from a fit with terms over time, or with months as a predictor."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy import linalg

from riskfit.analyses.regression.checks.scores import fitted_columns
from riskfit.analyses.regression.sample import sample_of
from riskfit.analyses.regression.sensitivity.advice import suspect_priors
from riskfit.analyses.regression.sensitivity.power_scaling import prior_terms
from riskfit.model.precision import freest_directions
from tests.analyses.regression.asking import ask, assert_describes, effect
from tests.analyses.regression.invented import invent
from tests.model.designs import build, names, refusal

MONTHS = [f"{2015 + k // 12}-{k % 12 + 1:02}" for k in range(30)]
RNG = np.random.default_rng(3)
DATA = pl.DataFrame(
    {"month": MONTHS * 2, "site": ["a"] * 30 + ["b"] * 30, "k": [*range(30)] * 2, "y": RNG.poisson(9, 60)}
)
SLOPE = {"b_month": RNG.normal(0, 1e-5, (4, 1000))}


@pytest.mark.parametrize("term", ["month", "s(month)", "poly(month, 2)", "month * site"])
def test_months_enter_as_their_first_days_do(term):
    dated = DATA.with_columns(month=(pl.col("month") + "-01").str.to_date())
    ours, theirs = (build(f"y ~ {term}", "poisson", table) for table in (DATA, dated))
    assert ours.design.layout == theirs.design.layout
    seen = ours.design.inputs[0]
    assert (seen.levels, seen.minimum, seen.maximum) == (None, "2015-01", "2017-06")


def test_months_are_categories_on_request_and_financial_years_always():
    assert names(build("y ~ factor(month)", "poisson", DATA))[1] == "b_factor(month)[2015-02]"
    assert names(build("y ~ (1 | month)", "poisson", DATA), "r")[0] == "r_month[2015-01,Intercept]"
    years = DATA.with_columns(month=pl.Series(["2009-10", "2010-11", "2011-12"] * 20))
    assert names(build("y ~ month", "poisson", years))[1] == "b_month[2010-11]"
    gapped = DATA.with_columns(month=pl.when(pl.col("k") > 0).then("month"))
    assert refusal("y ~ month", "poisson", gapped, missing="level").code == "missing_values"


def test_a_stored_job_that_took_months_as_categories_keeps_its_coding(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("riskfit.model.terms.kinds.are_months", lambda values: False)
        fit = invent("y ~ month", "poisson", DATA)
    assert_describes(effect(fit, "month", "2015-01", "2016-03", DATA).ratio, np.exp(fit["b_month[2016-03]"]))
    design, read = fit.built.design, fit.draws.of
    terms = prior_terms(design.layout, read)
    shaken = [replace(each, log_density=np.resize([-0.5, 0.5], 4000)) for each in terms]
    assert not suspect_priors(design, DATA, shaken, read).scaled


def test_an_effect_of_time_is_the_trend_without_shocks_or_season():
    fit = invent("y ~ month + ar1(month, by=site) + rw1(month) + season(month)", "poisson", DATA, SLOPE)
    found = effect(fit, "month", "2015-02", "2018-07", DATA)
    assert_describes(found.ratio, np.exp(fit["b_month"] * (date(2018, 7, 1) - date(2015, 2, 1)).days))
    assert "underlying trend" in found.caution
    assert [each.code for each in found.findings].count("extrapolation") == 1
    [curve] = ask("curves", fit, DATA, variable="month", points=100).data
    assert [point.value for point in curve.points] == MONTHS


def test_a_time_with_no_trend_says_so_and_a_series_follows_its_level():
    fit = invent("y ~ ar1(k, by=site)", "gaussian", DATA)
    assert "no trend of its own" in effect(fit, "k", 1, 5, DATA).findings[-1].detail
    by_site = [np.mean([fit[f"u_ar1(k,by=site)[{site},{k}]"] for k in range(30)], axis=0) for site in "ab"]
    found = effect(fit, "site", "a", "b", DATA)
    assert_describes(found.difference, by_site[1] - by_site[0])
    assert "no_effect_by_design" not in [each.code for each in found.findings]


def test_a_forecast_widens_and_its_total_keeps_the_correlation():
    fixed = {"b_Intercept": 0, "sd_rw1(month)": 0.5, "u_rw1(month)[2017-06]": 1}
    fit, rows = (
        invent("y ~ rw1(month)", "gaussian", DATA, fixed),
        {"month": ["2017-07", "2017-10", "2018-03"]},
    )
    steps = np.array([1, 4, 9])
    assert [each.sd for each in fit.predict(rows)] == pytest.approx(0.5 * np.sqrt(steps), rel=0.05)
    [total] = fit.predict(rows, aggregate="sum")
    assert (total.mean, total.sd) == pytest.approx(
        (3, 0.5 * np.minimum.outer(steps, steps).sum() ** 0.5), rel=0.05
    )


@pytest.mark.parametrize("periods", [30, 450])
@pytest.mark.parametrize("form", ["ar1", "rw1"])
def test_the_freest_directions_are_the_covariances_principal_components(form, periods):
    table = pl.DataFrame({"k": [*range(periods)] * 2, "site": np.repeat(["a", "b"], periods), "y": 1})
    [term] = build(f"y ~ {form}(k, by=site)", "poisson", table).design.layout.predictors[0].penalised
    lags, centring = linalg.toeplitz(range(periods)), np.eye(periods) - 1 / periods
    values, vectors = np.linalg.eigh(0.8**lags if form == "ar1" else -centring @ lags @ centring / 2)
    expected = vectors[:, -9:] * values[-9:] @ vectors[:, -9:].T
    found = freest_directions(term, lambda names: np.array([[0.8]]), 9).toarray()
    assert np.abs(found @ found.T - linalg.block_diag(expected, expected)).max() < 1e-6


def test_score_tests_take_the_periods_to_be_as_correlated_as_the_term_does():
    covariance = 0.3**2 * 0.8 ** linalg.toeplitz(range(30))
    draws = RNG.multivariate_normal(np.zeros(30), covariance, (4, 1000))
    fixed = {f"u_ar1(k)[{k}]": draws[..., k] for k in range(30)} | {"rho_ar1(k)": 0.8}
    fit = invent("y ~ ar1(k)", "poisson", DATA, fixed)
    sample = sample_of(fit.built.observations, 1000, 1)
    block = fitted_columns(fit.built.design.layout, sample, fit.draws.of, 4000, 1).blocks[0]
    precision = np.zeros((30, 30))
    np.add.at(precision, block.precision[:2], block.precision.values)
    assert precision == pytest.approx(np.linalg.inv(covariance), rel=0.03, abs=1e-9)
