"""The parts of a round of imputing, each against the plain way of doing it."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from harness.registries import with_gaps
from harness.running import fitted, parameters
from riskfit.analyses.regression.imputation.antithetic import opposite_pick
from riskfit.analyses.regression.imputation.columns import gappy_columns
from riskfit.analyses.regression.imputation.filling import Filling
from riskfit.engine.refit import Refits
from riskfit.model.build import build_design
from riskfit.model.encoding import observe
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.convergence import ROUGH_RHAT

RNG = np.random.default_rng(0)
WHOLE = pl.DataFrame(
    {
        "x": RNG.gamma(3, size=300),
        "z": RNG.normal(size=300),
        "f": RNG.choice(["a", "b", "c"], 300),
        "g": np.arange(300) % 10,
        "y": RNG.poisson(2, 300),
    }
)
GAPPY = with_gaps(WHOLE, x=RNG.random(300) < 0.3, f=RNG.random(300) < 0.2)


@pytest.mark.parametrize(
    "terms",
    [
        "log(x) * f + poly(z, 2) + (1 + x | g)",
        "s(x) + I(x * z) + offset(log(x))",
        "z + group_mean(z, f) + (1 | f) + (1 | g)",
    ],
)
def test_looked_up_terms_are_those_of_the_filled_table(terms):
    built = build_design(GAPPY, RegressionSpec(formula=f"y ~ {terms}", family="poisson", missing="impute"))
    columns, rng = gappy_columns(built, GAPPY), np.random.default_rng(1)
    rows = np.tile(np.arange(300), 2)
    codes = {
        x.name: np.where(x.gaps[rows], rng.integers(len(x.values), size=600), x.codes[rows]) for x in columns
    }
    filling = Filling(built, WHOLE, columns)
    tables = (
        filling.observations(built.design, codes, rows),
        observe(built.design, filling.table(codes, rows)),
    )
    found, plain = (each.matrices.predictors[0] for each in tables)
    assert found.population.toarray() == pytest.approx(plain.population.toarray())
    assert found.offset == pytest.approx(plain.offset)
    for one, other in zip(found.pooled, plain.pooled, strict=True):
        assert (one.level == other.level).all()
        assert one.values == pytest.approx(other.values)


def test_an_opposite_pick_keeps_the_distribution_even_among_ties():
    rng, units = np.random.default_rng(2), 40_000
    chances = np.array([0.1, 0.2, 0.7])
    values = np.vstack([rng.choice(3, units, p=chances), rng.integers(3, size=(6, units))])
    picked = values[opposite_pick(np.log(chances[values]), values.astype(float), rng), np.arange(units)]
    assert stats.chisquare(np.bincount(picked), chances * units).pvalue > 0.01
    assert np.corrcoef(picked, values[0])[0, 1] < -0.1


@pytest.mark.parametrize("noise", [0.05, 3])
def test_a_chain_that_is_carried_on_samples_the_new_rows(noise):
    rng, g = np.random.default_rng(3), np.arange(600) % 60
    size = rng.normal(size=60)
    table = pl.DataFrame(
        {"x": size[g], "g": g, "y": (2 * size + rng.normal(0, 0.5, 60))[g] + rng.normal(size=600)}
    )
    moved = table.with_columns(x=(size + rng.normal(0, noise, 60))[g])
    model = {"formula": "y ~ x + (1 | g)", "family": "gaussian"}
    built = build_design(table, RegressionSpec(**model))
    refits = Refits(built.design.layout)
    refits.sample(built.observations, 1, 200, lambda *_: None)
    draws = refits.sample(observe(built.design, moved), 2, 2000, lambda *_: None)[0].draws
    afresh = parameters(fitted(moved, **model))
    for name in ("b_x", "sd_g__Intercept", "r_g[0,Intercept]"):
        assert draws.view(name).mean() == pytest.approx(afresh[name]["mean"], abs=0.2 * afresh[name]["sd"])
        assert draws.view(name).std() == pytest.approx(afresh[name]["sd"], rel=0.15)


def test_an_ordered_outcome_keeps_its_slope():
    rng = np.random.default_rng(4)
    x = rng.normal(size=500)
    table = pl.DataFrame({"x": x, "y": np.digitize(x + rng.logistic(size=500), [-1, 0, 0.05, 1])})
    job = fitted(
        with_gaps(table, x=rng.random(500) < 0.4), formula="y ~ x", family="cumulative", missing="impute"
    )
    assert parameters(job)["b_x"]["lower"] < 1 < parameters(job)["b_x"]["upper"] < 1.5


def test_an_outcome_that_all_but_fixes_the_missing_values_makes_no_outliers_of_them():
    """With only a few candidates for the extreme rows, sigma was a fifth too large."""
    sigmas = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, z = rng.normal(size=(2, 500))
        y = 0.6 * x + 0.3 * z + rng.normal(0, 0.15, 500)
        gaps = {"x": rng.random(500) < expit(0.4 + y), "z": rng.random(500) < 0.3}
        table = with_gaps(pl.DataFrame({"x": x, "z": z, "y": y}), **gaps)
        job = fitted(table, formula="y ~ x + z", family="gaussian", missing="impute")
        sigmas.append(parameters(job)["sigma"]["median"])
    assert np.mean(sigmas) == pytest.approx(0.15, abs=0.012)


def test_a_chain_is_not_carried_on_in_one_of_two_modes():
    y = np.repeat([-100.0, 100.0], 20) + np.random.default_rng(1).normal(size=40)
    priors = {"sigma": "normal(1, 0.01)", "nu": "normal(2, 0.01)"}
    spec = RegressionSpec(formula="y ~ 1", family="student", priors=priors)
    built = build_design(pl.DataFrame({"y": y}), spec)
    refits = Refits(built.design.layout)
    for seed in range(2):
        assert refits.sample(built.observations, seed, 200, lambda *_: None)[1].max() > ROUGH_RHAT
