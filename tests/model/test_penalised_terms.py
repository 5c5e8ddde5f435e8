"""A kind of term that is declared here alone must fit and predict, with no other code knowing of it."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from riskfit.analyses.regression.distributions import distributions
from riskfit.engine.fit import fit
from riskfit.engine.program import prepare
from riskfit.jobs import Sampler
from riskfit.model.design import Design
from riskfit.model.distributions import log_prior, parse_prior
from riskfit.model.encoding import encode
from riskfit.model.layout import PenalisedTerm, Precision, PrecisionPart
from riskfit.model.matrices import PooledColumns
from riskfit.model.terms.kinds import KINDS
from riskfit.model.terms.term import Penalty, TermKind
from tests.engine.oracle import our_density
from tests.model.designs import TABLE, build

STEPS = 11  # the column `g` counts from 1 to this
LAGS = np.abs(np.subtract.outer(range(STEPS), range(STEPS)))


def columns(variable, scope):
    step = scope.rows.table["g"].to_numpy() - 1
    return PooledColumns(step, np.ones((len(step), 1)), tuple(map(str, range(STEPS, step.max() + 1))))


def lay_out(variable, register, scale, tag):
    """Weights whose correlation is rho to the power of their distance."""
    every = tuple(range(STEPS))

    def part(rows, columns, value, power):
        return PrecisionPart(rows=rows, columns=columns, values=[value] * len(rows), powers=(power, -1, -1))

    return PenalisedTerm(
        sd=register.add("sd", [], "positive", parse_prior("exponential(1)")),
        weights=tuple(f"u[{step}]" for step in every),
        levels=STEPS,
        classes=("sd", "u"),
        precision=Precision(
            parts=(
                part(every, every, 1, 0),
                part(every[1:], every[:-1], -1, 1),
                part(*[every[1:-1]] * 2, 1, 2),
            ),
            rank=STEPS,
            determinant=(0, 1 - STEPS, 1 - STEPS),
            rho=register.add("rho", [], "real", parse_prior("normal(0.3, 0.5)")),
            least_rho=-1,
        ),
    )


def new_effects(term, given, read, seed):
    last, rho = read([term.weights[-1], "rho"])
    ahead = given.level[:, None] - (STEPS - 1)
    return lambda rows: np.where(ahead[rows] > 0, last * rho ** ahead[rows].clip(0), 0)


@pytest.fixture(autouse=True)
def chained(monkeypatch):
    """Takes the place of `s()`, whose syntax it borrows. It has no coefficient."""
    kind = TermKind(
        holds=lambda variable: variable.label == "s(g)",
        learn=lambda written, learning: learning.number(written),
        values=lambda variable, scope: np.empty((len(scope.rows), 0)),
        suffixes=lambda variable: [],
        penalty=Penalty(lambda variable: (STEPS, 1), columns, lay_out, new_effects),
    )
    monkeypatch.setitem(KINDS, "smooth", kind)


def plain_density(layout, value):
    (mean,), u = layout.predictors, np.array([value[f"u[{step}]"] for step in range(STEPS)])
    by_group = {level: value[f"r_a[{level},Intercept]"] for level in "ABC"}
    eta = value["b_Intercept"] + u[TABLE["g"] - 1] + np.array([by_group[level] for level in TABLE["a"]])
    own = [mean.intercept, *(each for each, _ in mean.hyperparameters())]
    return (
        stats.poisson.logpmf(TABLE["count"], np.exp(eta)).sum()
        + stats.multivariate_normal.logpdf(u, cov=value["sd"] ** 2 * value["rho"] ** LAGS)
        + stats.norm.logpdf(list(by_group.values()), scale=value["sd_a__Intercept"]).sum()
        + sum(log_prior(each.prior, np.array(value[each.name])) for each in own)
    )


@pytest.mark.parametrize("budget", [None, 1])
def test_a_sparse_precision_samples_the_plain_density(budget):
    built = build("count ~ s(g) + (1 | a)", "poisson")
    program = prepare(built.design.layout, built.observations, factor_budget=budget)
    size, steps, gaps = program.size, 1e-5 * np.eye(program.size), []
    for point in program.starts[0] + np.random.default_rng(5).normal(0, 0.7, (5, size)):
        points = [point, *point + steps, *point - steps]
        densities, gradients, outputs = our_density("density", program.data, points)
        draws = program.draws(outputs.T[:, None, :])
        values = np.vstack([densities, draws.values[:, 0]])
        slopes = (values[:, 1 : size + 1] - values[:, size + 1 :]) / 2e-5
        assert gradients[0] == pytest.approx(slopes[0], rel=1e-5, abs=1e-5)
        plain = plain_density(built.design.layout, dict(zip(draws.names, values[1:, 0], strict=True)))
        gaps.append(densities[0] - plain - np.linalg.slogdet(slopes[1:])[1])
    assert np.ptp(gaps) < 1e-5


def test_its_own_rule_predicts_new_levels_from_the_stored_design():
    built = build("count ~ s(g)", "poisson")
    sampled, convergence = fit(built.design.layout, built.observations, Sampler(seed=1))
    assert convergence.meets_targets()
    design, draws = Design.model_validate(built.design.model_dump(mode="json")), sampled.draws
    matrices = encode(design, pl.DataFrame({"g": [1, STEPS + 2]}))
    eta = distributions(design.layout, matrices, draws.of, draws.count).at(slice(0, 2)).eta
    intercept, first, last, rho = draws.of(["b_Intercept", "u[0]", f"u[{STEPS - 1}]", "rho"])
    assert eta == pytest.approx(intercept + np.array([first, last * rho**2]))
