from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.regression import distributions as windows
from riskfit.analyses.regression import link_sums
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.effects.scenario import scenario
from riskfit.analyses.regression.effects.subgroups import Averaging
from riskfit.analyses.regression.fitted import fitted_to
from riskfit.analyses.regression.outcome import outcome_of
from riskfit.analyses.regression.sums import expected_sums, expected_totals, plan_sum, sums
from riskfit.draws import Draws
from riskfit.model.families import FAMILIES
from tests.analyses.regression.invented import MODELS, invent, table

VARIANTS = [
    {"family": name, "link": link}
    for name, family in FAMILIES.items()
    for link in family.links
    if not family.has_baseline
]
VARIANTS += [
    {"family": "negbinomial", "parameter_formulas": {"shape": "~ x"}},
    {"family": "zero_inflated_poisson", "parameter_formulas": {"zi": "~ x"}},
]


def both_ways(fit):
    """Sums the rows into sets by two splits: as a question does, and from each row's own expected outcome."""
    design, seen = fit.built.design, fit.built.observations
    outcome, rows = outcome_of(design, None), np.arange(len(seen.rows))
    member = np.stack([rows % 3, 3 + rows // 25])
    plan = plan_sum(outcome, seen.matrices, seen.weights, member, 6)
    found = expected_totals(
        plan, distributions(design.layout, plan.matrices, fit.draws.of, fit.draws.count), outcome
    )
    plain = distributions(design.layout, seen.matrices, fit.draws.of, fit.draws.count)
    with np.errstate(over="ignore"):
        values = outcome.expected(plain.at(slice(0, len(rows))))
    return found, np.array([values[(member == each).any(axis=0)].sum(axis=0) for each in range(6)])


@pytest.mark.parametrize("model", VARIANTS, ids=str)
def test_sums_are_those_of_each_rows_expected_outcome(model):
    formula, spec = MODELS[model["family"]]
    found, plain = both_ways(invent(f"{formula.partition('~')[0]} ~ x + f + (1 + x | g)", **model, **spec))
    assert found == pytest.approx(plain, rel=1e-11, abs=1e-11)


def test_reading_a_window_at_a_time_changes_no_sum(monkeypatch):
    fit = invent("y ~ x + offset(log(t)) + (1 | g) + (1 | n)", family="poisson")
    monkeypatch.setattr(windows, "_WINDOW_CELLS", 2 * fit.draws.count)
    found, plain = both_ways(fit)
    assert found == pytest.approx(plain, rel=1e-11)


@pytest.mark.parametrize("formula", ["yes ~ x + (1 | g)", "yes ~ f + (1 + x | g)"])
def test_small_blocks_of_patterns_and_rows_change_no_sum(formula, monkeypatch):
    fit = invent(formula, "bernoulli")
    monkeypatch.setattr(link_sums, "_BLOCK", 7)
    monkeypatch.setattr(link_sums, "_MOST_ROWS", 40)
    found, plain = both_ways(fit)
    assert found == pytest.approx(plain, rel=1e-11)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_threads_and_pieces_of_draws_change_no_digit_of_a_sum(link, monkeypatch):
    fit = invent("yes ~ x + f + (1 | g)", "bernoulli", link=link)
    long = np.random.default_rng(0).normal(size=(len(fit.draws.names), 2, 555))
    fit = replace(fit, draws=Draws(fit.draws.names, long))
    whole, plain = both_ways(fit)
    monkeypatch.setattr(link_sums, "cores", lambda most: nullcontext(3))
    monkeypatch.setattr(link_sums, "_CELLS_A_CALL", 1)
    assert np.array_equal(both_ways(fit)[0], whole)
    assert whole == pytest.approx(plain, rel=1e-11)


def test_a_sum_too_large_to_hold_is_infinite():
    fit = invent("y ~ x", family="poisson")
    fit.draws.view("b_Intercept")[:2] = 800, -800
    found, _ = both_ways(fit)
    assert np.isinf(found[:, 0]).all()
    assert not found[:, 1].any()


@pytest.mark.parametrize("size", [15, 39, 100, 900])
def test_logistic_sums_hold_far_into_both_tails(size):
    """The fractions of many rows of one level share a denominator, which must not overflow."""
    fit = invent(
        "yes ~ x + (1 | g)", "bernoulli", table(75).with_columns(g=pl.Series(["a"] * 73 + ["b"] * 2))
    )
    fit.draws.view("b_Intercept")[:4] = size, -size, size, -size
    fit.draws.view("r_g[a,Intercept]")[:4] = np.array([1, -1, -1, 1]) * size / 2
    found, plain = both_ways(fit)
    assert found == pytest.approx(plain, rel=1e-11, abs=1e-300)


@pytest.mark.parametrize(
    ("formula", "family", "variable", "values", "is_shift"),
    [
        ("yes ~ x + I(x^2) + f + (1 + t | g)", "bernoulli", "x", [-1.5, 0.0, 30.0, 1e40], True),
        ("y | trials(n) + weights(w) ~ 0 + f + x + (1 | g)", "binomial", "f", ["c", "a", "c"], True),
        ("y ~ s(x) + s(amount) + offset(log(t)) + (1 | g)", "zero_inflated_poisson", "x", [-1, 2], True),
        ("amount ~ x", "gaussian", "x", [0, 1], True),
        ("yes ~ x + f", "bernoulli", "x", [0, 1.5], False),
        ("yes ~ x * f", "bernoulli", "x", [0, 1], False),
        ("yes ~ I(x * t)", "bernoulli", "x", [0, 1], False),
        ("yes ~ x + (1 + x | g)", "bernoulli", "x", [0, 1], False),
        ("yes ~ f + (1 | f:g)", "bernoulli", "f", ["a", "b"], False),
        ("yes ~ x + group_mean(x, g) + (1 | g)", "bernoulli", "x", [0, 1], False),
        ("y ~ log(t) + offset(log(t))", "poisson", "t", [1, 2], False),
        ("y | trials(n) ~ n", "binomial", "n", [11, 12], False),
    ],
)
def test_values_planned_together_give_the_sums_of_each_alone(formula, family, variable, values, is_shift):
    fit = invent(formula, family)
    fitted = fitted_to(fit.stored(), fit.table)
    asked = scenario(fitted, Averaging(variable=variable, by=["grade"], where="w > 1"))
    plans = asked.at(values, [""] * len(values))
    assert (plans[0].factors is plans[1].factors) == is_shift
    totals, averages = sums(fitted, asked.outcome, plans), asked.averages_at(values, "")
    for value, total, average in zip(values, totals, averages, strict=True):
        own = asked._at(value, "")
        assert total == pytest.approx(expected_sums(fitted, asked.outcome, own), rel=1e-11)
        assert average * own.sizes[:, None] == pytest.approx(total, rel=1e-11)


def test_probit_sums_hold_far_into_the_tail():
    fit = invent("yes ~ x", "bernoulli", link="probit")
    fit.draws.view("b_Intercept")[:] = np.linspace(-35, 12, fit.draws.count)
    found, plain = both_ways(fit)
    assert found == pytest.approx(plain, rel=1e-11, abs=0)
