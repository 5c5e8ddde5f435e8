"""`bym2()` against dense algebra that owes nothing to the engine.

With a Gaussian response the sampled density is exactly normal in the whitened coordinates. So they can be
integrated out, which must leave the marginal density of the SDs, and give the effects' exact posterior.
"""

import numpy as np
import polars as pl
import pytest
from scipy import linalg, sparse, stats

from harness.simulation import bym2_covariance, island_graph, predictors, spec_for, with_response
from riskfit.engine import elimination
from riskfit.engine.fit import fit
from riskfit.engine.program import prepare
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from tests.engine.oracle import our_density

STEP = 1e-5
PRIORS = {
    "Intercept": "normal(0, 2)",
    "b": "normal(0, 2)",
    "sd": "normal(0, 1)",
    "rho_bym2(area)": "beta(2, 3)",
}


def built_model(family, terms, empty=2, rows=120, **options):
    """The first areas have no rows."""
    rng, pairs = np.random.default_rng(3), island_graph()
    count = pairs.max_horizontal().max() + 1
    table = predictors(rng, rows).with_columns(area=rng.integers(empty, count, rows))
    eta = 0.3 + 0.3 * table["x"].to_numpy() + np.sin(table["area"].to_numpy() / 3)
    table = with_response(rng, table, family, eta)
    return table, build_design(table, spec_for(family, terms, **options), neighbours=pairs)


def marginal(table, layout, values):
    """The log density of the SDs and rho, and the mean and covariance of the areas' effects given them."""
    areas = values["sd_bym2(area)"] ** 2 * bym2_covariance(island_graph(), values["rho_bym2(area)"])
    x, y, across = table["x"].to_numpy(), table["y"].to_numpy(), areas[:, table["area"]]
    whole = across[table["area"]] + 4 + 4 * np.outer(x - x.mean(), x - x.mean())
    whole += values["sigma"] ** 2 * np.eye(len(y))
    density = stats.beta.logpdf(values["rho_bym2(area)"], 2, 3) + stats.norm.logpdf(values["sd_bym2(area)"])
    for term in layout.predictors[0].groups:
        level, sd = (
            table.select(pl.concat_str(term.group.split(":"), separator=":")),
            values[term.sds[0].name],
        )
        whole += sd**2 * (level.to_numpy() == level.to_numpy().T)
        density += stats.norm.logpdf(sd)
    density += stats.norm.logpdf(values["sigma"]) + stats.multivariate_normal.logpdf(y, cov=whole)
    regression = np.linalg.solve(whole, across.T).T
    return density, regression @ y, areas - regression @ across.T


@pytest.mark.parametrize(
    ("others", "empty", "budget"),
    [
        ("", 2, None),
        ("", 14, None),
        (" + (1 | g)", 2, None),
        (" + (1 | area:g)", 2, None),
        (" + (1 | g) + (1 | sub:h:g)", 2, 1),
    ],
)
def test_the_sampled_density_gives_the_exact_posterior(others, empty, budget):
    table, built = built_model(
        "gaussian", f"x + bym2(area){others}", empty, priors=PRIORS | {"sigma": "normal(0, 1)"}
    )
    layout, rng = built.design.layout, np.random.default_rng(5)
    program = prepare(layout, built.observations, factor_budget=budget)
    kinds, leading = np.array([*program.classes.values()]), program.size - program.latent.size
    is_leading, unit, gaps = np.isin(kinds, ["sd", "rho", "sigma"]), np.eye(program.size), []
    for _ in range(4):
        point = program.starts[0] + np.pad(rng.normal(0, 0.7, leading), (0, program.latent.size))
        points = [point, *point + STEP * unit[:leading], *point + unit[leading:]]
        densities, gradients, outputs = our_density("density", program.data, points)
        named = program.parameters(outputs)
        covariance = np.linalg.inv(gradients[0, leading:] - gradients[leading + 1 :, leading:])
        mean = covariance @ gradients[0, leading:]
        ours = densities[0] + 0.5 * (mean @ gradients[0, leading:] + np.linalg.slogdet(covariance)[1])
        moves = named[:, 1:] - named[:, :1]
        jacobian = np.linalg.slogdet(moves[is_leading, :leading])[1]
        exact = marginal(table, layout, dict(zip(program.classes, named[:, 0], strict=True)))
        gaps.append(ours - jacobian - exact[0])
        effects = moves[kinds == "u", leading:]
        np.testing.assert_allclose(named[kinds == "u", 0] + effects @ mean, exact[1], atol=1e-7)
        np.testing.assert_allclose(effects @ covariance @ effects.T, exact[2], atol=1e-7)
    assert np.ptp(gaps) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_is_the_densitys_in_each_family(family):
    extra = {"zi": "~ bym2(area)"} if family == "zero_inflated_poisson" else {}
    built = built_model(family, "x + bym2(area)", parameter_formulas=extra)[1]
    program = prepare(built.design.layout, built.observations)
    point = program.starts[0] + np.random.default_rng(5).normal(0, 0.4, program.size)
    steps = STEP * np.eye(program.size)
    densities, gradients, _ = our_density("density", program.data, [point, *point + steps, *point - steps])
    slopes = np.subtract(*densities[1:].reshape(2, -1)) / (2 * STEP)
    np.testing.assert_allclose(gradients[0], slopes, rtol=1e-5, atol=1e-5)


def test_the_prior_alone_has_the_defined_covariance():
    priors = {"sd": "normal(1, 0.001)", "rho": "normal(0.8, 0.001)"}
    built = built_model("poisson", "x + bym2(area)", priors=priors)[1]
    sampled, convergence = fit(built.design.layout, built.observations, Sampler(seed=1, draws=5000), True)
    assert convergence.meets_targets(sampled.sample_stats["diverging"].sum())
    effects = sampled.draws.of(built.design.layout.predictors[0].penalised[0].weights)
    np.testing.assert_allclose(np.cov(effects), bym2_covariance(island_graph(), 0.8), atol=0.08)


@pytest.mark.parametrize("factors", [True, False])
def test_the_solver_holds_each_part_to_a_sum_of_zero(factors):
    rng, size = np.random.default_rng(0), 400
    matrix = sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(size, size), format="csr")
    sums, sides = rng.integers(-1, 5, size), rng.normal(size=(size, 2))
    free = linalg.null_space(sums == np.arange(5)[:, None])
    expected = free @ np.linalg.solve(free.T @ matrix @ free, free.T @ sides)
    found = elimination.solver(matrix, np.arange(size), factors, sums)(sides)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_a_point_that_overflows_leaves_no_trace(family):
    built = built_model(family, "x + bym2(area) + (1 | g)")[1]
    program = prepare(built.design.layout, built.observations)
    start, steps = program.starts[0], 1e4 * np.eye(program.size - program.latent.size, program.size)
    points = [start, *start + steps, *start - steps, start]
    densities, gradients, _ = our_density("density", program.data, points)
    assert np.isfinite(densities[0])
    assert not np.isfinite(densities).all()
    assert densities[-1] == densities[0]
    np.testing.assert_array_equal(gradients[-1], gradients[0])
