import numpy as np
import pytest
from arviz_base import from_dict
from arviz_stats import psense
from scipy import stats

from riskfit.analyses.regression.sensitivity import power_scaling
from riskfit.analyses.regression.sensitivity.power_scaling import (
    log_likelihood,
    prior_terms,
    reweigh,
    sensitivities,
)
from riskfit.model.build import build_design
from tests.analyses.regression.invented import invent, table


@pytest.mark.parametrize("group", ["prior", "likelihood"])
def test_sensitivities_are_arviz_s(group):
    rng = np.random.default_rng(0)
    draws = {"a": rng.normal(size=(4, 1000)), "b": rng.gamma(2, size=(4, 1000)), "c": rng.random((4, 1000))}
    density = -0.5 * (draws["a"] - 1) ** 2 - draws["b"] if group == "prior" else -3 * draws["a"] ** 2
    expected = psense(from_dict({"posterior": draws, f"log_{group}": {"total": density}}), group=group)
    weights, quality = reweigh(density.ravel())
    found = sensitivities(np.stack([each.ravel() for each in draws.values()]), weights[None])[:, 0]
    assert found == pytest.approx([float(expected[name]) for name in draws], rel=0.02, abs=5e-4)
    assert quality.reliable


@pytest.mark.parametrize(
    "density", [np.random.default_rng(0).normal(0, 400, 4000), np.r_[np.zeros(3999), np.inf]]
)
def test_weights_that_rest_on_a_few_draws_are_unreliable(density):
    assert not reweigh(density)[1].reliable


def test_a_flat_prior_has_no_influence():
    weights, quality = reweigh(np.zeros(1000))
    assert quality.reliable
    assert sensitivities(np.random.default_rng(0).normal(size=(1, 1000)), weights[None]) < 1e-4


def assert_log_prior(fit, expected):
    found = sum(term.log_density for term in prior_terms(fit.built.design.layout, fit.draws.of))
    assert found - found.mean() == pytest.approx(expected - expected.mean(), abs=1e-9)


def test_the_prior_is_of_top_level_parameters_with_the_intercept_at_the_means():
    priors = {"Intercept": "normal(1, 0.2)", "b": "cauchy(0, 1)", "sd": "exponential(2)", "cor": "lkj(3)"}
    fit = invent("y ~ t + (1 + x + t | g)", "negbinomial", priors=priors | {"shape": "gamma(2, 0.5)"})
    a, b, c = (fit[f"cor_g__{pair}"] for pair in ("Intercept__x", "Intercept__t", "x__t"))
    assert_log_prior(
        fit,
        stats.norm.logpdf(fit["b_Intercept"] + table()["t"].mean() * fit["b_t"], 1, 0.2)
        + stats.cauchy.logpdf(fit["b_t"])
        + sum(stats.expon.logpdf(fit[f"sd_g__{name}"], scale=0.5) for name in ("Intercept", "x", "t"))
        + 2 * np.log(1 + 2 * a * b * c - a**2 - b**2 - c**2)
        + stats.gamma.logpdf(fit["shape"], 2, scale=2),
    )


def test_a_threshold_at_the_means_has_the_linear_predictor_taken_away():
    priors = {"Intercept": "normal(0, 1)", "b": "normal(0, 1)"}
    fit = invent("grade ~ t", "cumulative", levels=["low", "mid", "high"], priors=priors)
    values = [fit["b_t"], *(fit[f"b_Intercept[{k}]"] - table()["t"].mean() * fit["b_t"] for k in (1, 2))]
    assert_log_prior(fit, stats.norm.logpdf(values).sum(axis=0))


def test_each_prior_s_key_can_be_posted():
    fit = invent(
        "y ~ f + s(t) + (1 + x | g)", "zero_inflated_poisson", parameter_formulas={"zi": "~ (1 + x + t | g)"}
    )
    design = fit.built.design
    priors = {
        term.key: "lkj(9)" for term in prior_terms(design.layout, fit.draws.of) if term.key[:3] == "cor"
    }
    layout = build_design(table(), design.spec.model_copy(update={"priors": priors})).design.layout
    assert [predictor.groups[0].lkj for predictor in layout.predictors] == [9, 9]


@pytest.mark.parametrize("most_held", [0, 10**6])
def test_the_likelihood_counts_weights_repeats_and_offsets_but_not_empty_rows(monkeypatch, most_held):
    monkeypatch.setattr(power_scaling, "_MOST_HELD", most_held)
    data = table().vstack(table()).vstack(table(1).with_columns(t=0.0, y=table(1)["y"] * 0))
    fit = invent("y | weights(w) ~ x + offset(log(t))", "poisson", data)
    y, x, t, w = (table()[name].to_numpy()[:, None] for name in "yxtw")
    expected = 2 * (w * stats.poisson.logpmf(y, t * np.exp(fit["b_Intercept"] + x * fit["b_x"]))).sum(axis=0)
    found = log_likelihood(fit.built.design.layout, fit.built.observations, fit.draws.of, 4000)
    assert found == pytest.approx(expected)
