from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import nbinom, norm

from riskfit.analyses.regression.cross_validation import refits
from riskfit.analyses.regression.cross_validation.folds import CrossValidationSpec
from riskfit.analyses.regression.cross_validation.job import CROSS_VALIDATION
from riskfit.analyses.regression.job import REGRESSION
from riskfit.jobs import Parent, Sampler, Task
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.convergence import Convergence

SAMPLER = Sampler(seed=1, chains=2)
# The last count is so far out that no draw of a fit without it comes near.
OUTLYING = pl.DataFrame({"y": [3, 5, 9, 2, 150], "t": [1.0, 1.5, 3, 1, 2], "w": [1, 4, 2, 1, 1]})
RATE = RegressionSpec(
    formula="y | weights(w) ~ offset(log(t))", family="poisson", priors={"Intercept": "normal(0, 1000)"}
)


def fitted(table, spec):
    return Parent("", spec.model_dump(), SAMPLER, lambda: table, REGRESSION.run(Task(table, spec, SAMPLER)))


def validated(parent, **options):
    spec = CrossValidationSpec(parent="", **options)
    return CROSS_VALIDATION.run(Task(parent.table(), spec, SAMPLER, parent))


@pytest.fixture(scope="module")
def outlying():
    return fitted(OUTLYING, RATE)


@pytest.mark.parametrize("folds", ["loo", 9])
def test_a_row_far_in_the_tail_gets_its_exact_density_with_offsets_and_weights(outlying, folds):
    # Under a flat prior on the log rate, a Poisson's predictive distribution is negative binomial.
    y, t, w = OUTLYING.to_numpy().T
    exact = nbinom.logpmf(y, w @ y - y, (w @ t - t) / (w @ t))
    result = validated(outlying, folds=folds)
    np.testing.assert_allclose(result.frame("pointwise")["elpd"], exact, atol=0.6)
    assert exact[-1] < -150
    assert result.frame("rows")["repaired"][-1]
    assert result.document("loo")["reliable"]


@pytest.mark.parametrize("folds", ["loo", 2])
def test_a_row_past_the_budget_stays_doubtful_and_never_counts_against_its_model(outlying, folds):
    result = validated(outlying, folds=folds, max_refits=0)
    assert result.frame("pointwise")["elpd"][-1] == outlying.results.frame("pointwise")["elpd"][-1]
    assert not result.document("loo")["reliable"]
    assert [finding["code"] for finding in result.document("loo")["findings"]] == ["unrepaired_rows"]


def test_a_refit_that_did_not_converge_repairs_nothing_and_scores_no_fold(outlying, monkeypatch):
    fit, stuck = refits.fit, Convergence(*np.full((4, 1), 2.0))
    monkeypatch.setattr(refits, "fit", lambda *args, **options: (fit(*args, **options)[0], stuck))
    result = validated(outlying, folds="loo")
    assert (result.document("work")["repaired"], result.document("loo")["reliable"]) == (0, False)
    assert result.document("work")["unconverged"] > 0
    assert validated(outlying, folds=2).failure.code == "not_converged"


def test_folds_of_many_rows_that_borrow_their_tuning_get_the_exact_densities(monkeypatch):
    random, fit, borrowed = np.random.default_rng(0), refits.fit, []
    g = np.arange(2400) % 200
    y = random.normal(size=200)[g] + random.normal(size=len(g))
    priors = {"Intercept": "normal(0, 0.001)", "sd": "normal(1, 0.001)", "sigma": "normal(1, 0.001)"}
    spec = RegressionSpec(formula="y ~ (1 | g)", family="gaussian", priors=priors)

    def watched(*arguments, near, **options):
        borrowed.append(near is not None)
        return fit(*arguments, near=near, **options)

    monkeypatch.setattr(refits, "fit", watched)
    rows = validated(fitted(pl.DataFrame({"y": y, "g": g}), spec), folds=5, max_refits=0).frame("rows")
    assert borrowed == [False, True, True, True, True]
    others = (g == g[:, None]) & (rows["fold"].to_numpy() != rows["fold"].to_numpy()[:, None])
    variance = 1 / (1 + others.sum(axis=1))
    errors = rows["elpd"].to_numpy() - norm.logpdf(y, others @ y * variance, np.sqrt(1 + variance))
    assert abs(errors.mean()) < 0.002
    assert errors.std() < 0.02


@pytest.mark.parametrize(("column", "fold"), [("y", 0), ("y", 1), ("x", 0), ("x", 1)])
def test_tuning_is_not_borrowed_between_folds_that_differ_by_a_wild_row(column, fold):
    random, row = np.random.default_rng(0), np.arange(2500)
    x, g = random.normal(size=len(row)), row % 47
    columns = {"y": random.poisson(np.exp(x / 2 + random.normal(0, 0.4, 47)[g])), "x": x, "g": g}
    columns[column][fold] = 99_999
    built = build_design(pl.DataFrame(columns), RegressionSpec(formula="y ~ x + (1 | g)", family="poisson"))

    def without(fold, near=None):
        observations = replace(built.observations, weights=1.0 * (row % 5 != fold))
        return refits.fit(built.design.layout, observations, SAMPLER, keeps_tuning=True, near=near)[0]

    np.testing.assert_array_equal(without(1, without(0).tuning).draws.values, without(1).draws.values)


def test_a_fold_that_fails_with_borrowed_tuning_is_fitted_afresh(outlying, monkeypatch):
    fit, stuck, borrowed = refits.fit, Convergence(*np.full((4, 1), 2.0)), []

    def failing(*arguments, near, **options):
        borrowed.append(near is not None)
        sampled, convergence = fit(*arguments, **options)
        return replace(sampled, retries=(), timings={"sampling_cpu_s": 1}), stuck if near else convergence

    monkeypatch.setattr(refits, "fit", failing)
    monkeypatch.setattr(refits, "_MANY_ROWS", 1)
    result = validated(outlying, folds=5, max_refits=0)
    assert result.failure is None
    assert (borrowed.count(True), borrowed.count(False)) == (4, 5)
    assert result.timings["sampling_cpu_s"] == 9


def test_a_tight_intercept_prior_keeps_its_meaning_in_every_fold():
    x = np.array([100.0, 101, 103, 104, 108, 112])
    y = 5 + 0.5 * (x - x.mean()) + np.array([0.3, -0.8, 0.5, 1.1, -0.6, 0.2])
    priors = {"Intercept": "normal(5, 0.01)", "b": "normal(0, 1)", "sigma": "normal(1, 0.001)"}
    parent = fitted(
        pl.DataFrame({"x": x, "y": y}), RegressionSpec(formula="y ~ x", family="gaussian", priors=priors)
    )
    precision = np.linalg.inv(0.01**2 + np.outer(x - x.mean(), x - x.mean()) + np.eye(6))
    exact = norm.logpdf(precision @ (y - 5) / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    np.testing.assert_allclose(validated(parent, folds=6).frame("pointwise")["elpd"], exact, atol=0.08)


@pytest.mark.parametrize(
    "family", ["bernoulli", "zero_inflated_beta_binomial", "hurdle_poisson", "lognormal", "cumulative"]
)
def test_in_each_sort_of_family_the_folds_agree_with_leave_one_out(family):
    random, support = np.random.default_rng(0), FAMILIES[family].support
    # With spread and extra zeros to find, no parameter is left at a bound, where sampling is slow.
    y = random.binomial(1 if support == "binary" else 8, random.beta(6, 4, 150)) * (random.random(150) > 0.25)
    y = y if FAMILIES[family].is_discrete else y + random.uniform(1, 2, 150)
    response = "y | trials(n)" if support == "successes" else "y"
    parent = fitted(pl.DataFrame({"y": y, "n": 8}), RegressionSpec(formula=f"{response} ~ 1", family=family))
    found, expected = validated(parent, folds=3).document("loo"), parent.results.document("loo")
    assert (found["elpd"], found["reliable"]) == (pytest.approx(expected["elpd"], abs=4), True)
