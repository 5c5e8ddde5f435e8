import numpy as np
import pytest
from scipy import stats

from riskfit.analyses.regression.sensitivity.power_scaling import log_likelihood, prior_terms
from riskfit.model.build import build_design
from tests.analyses.regression.invented import invent, table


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


def test_the_likelihood_counts_weights_repeats_and_offsets_but_not_empty_rows():
    data = table().vstack(table()).vstack(table(1).with_columns(t=0.0, y=table(1)["y"] * 0))
    fit = invent("y | weights(w) ~ x + offset(log(t))", "poisson", data)
    y, x, t, w = (table()[name].to_numpy()[:, None] for name in "yxtw")
    expected = 2 * (w * stats.poisson.logpmf(y, t * np.exp(fit["b_Intercept"] + x * fit["b_x"]))).sum(axis=0)
    found = log_likelihood(fit.built.design.layout, fit.built.observations, fit.draws.of, 4000)
    assert found == pytest.approx(expected)
