"""Uniform, constant and double exponential priors, against closed forms and quadrature."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import softmax

from riskfit.model.spec import RegressionSpec
from tests.engine.test_fit import assert_follows, draws, fitted, grouped


def assert_on_grid(values, grid, log_density):
    weights = softmax(log_density)
    cumulative = np.cumsum(weights) - weights / 2
    assert stats.kstest(values[::4], lambda x: np.interp(x, grid, cumulative)).pvalue > 1e-4


@pytest.fixture(scope="module")
def lines():
    """Two predictors that are far from zero and correlated by 0.98."""
    rng = np.random.default_rng(1)
    x = rng.normal(50, 1, 60)
    z = x + rng.normal(0, 0.2, 60)
    return pl.DataFrame({"x": x, "z": z, "y": 3 + 0.5 * x - 0.2 * z + rng.normal(size=60)})


def gaussian(table, formula, **priors):
    return fitted(table, RegressionSpec(formula=formula, family="gaussian", priors=priors))


def least_squares(y, *columns):
    design = np.column_stack(columns)
    covariance = np.linalg.inv(design.T @ design)
    return covariance @ design.T @ y.to_numpy(), np.sqrt(covariance.diagonal())


@pytest.mark.parametrize(("lower", "upper"), [(-1e3, 1e3), (0, 1e3), (-50, -6), (0.5, 0.501)])
def test_a_uniform_cuts_a_slopes_normal_however_many_sds_away_its_bounds_are(lines, lower, upper):
    means, sds = least_squares(lines["y"], lines["x"], lines["z"], np.ones(60))
    low, high = float(means[0] + lower * sds[0]), float(means[0] + upper * sds[0])
    flat = "normal(0, 1e5)"
    sampled = gaussian(
        lines, "y ~ x + z", Intercept=flat, b=flat, b_x=f"uniform({low}, {high})", sigma="constant(1)"
    )
    assert_follows(draws(sampled, "b_x"), stats.truncnorm(lower, upper, means[0], sds[0]))
    # Given the one slope, the other is normal.
    (of_y, _), (spread, _) = least_squares(lines["y"], lines["z"], np.ones(60))
    (of_x, _), _ = least_squares(lines["x"], lines["z"], np.ones(60))
    assert_follows(draws(sampled, "b_z") + of_x * draws(sampled, "b_x"), stats.norm(of_y, spread))
    assert not sampled.retries


def test_a_uniform_intercept_is_bounded_at_the_means_of_sparse_columns_too():
    level = np.arange(240) % 12
    y = np.random.default_rng(2).normal(level / 4)
    table, least = pl.DataFrame({"f": level, "y": y}), float(y.mean())
    sampled = gaussian(
        table, "y ~ factor(f)", Intercept=f"uniform({least}, 9)", b="uniform(-20, 20)", sigma="constant(1)"
    )
    at_means = (
        draws(sampled, "b_Intercept") + sum(draws(sampled, f"b_factor(f)[{k}]") for k in range(1, 12)) / 12
    )
    assert_follows(at_means, stats.halfnorm(least, 240**-0.5))


def test_a_constant_intercept_is_the_value_with_the_predictors_at_zero(lines):
    sampled = gaussian(
        lines,
        "y ~ x + z",
        Intercept="constant(3)",
        b_z="constant(-0.2)",
        b_x="normal(0, 1e5)",
        sigma="constant(2)",
    )
    (mean,), (sd,) = least_squares(lines["y"] - 3 + 0.2 * lines["z"], lines["x"])
    assert_follows(draws(sampled, "b_x"), stats.norm(mean, 2 * sd))
    assert [set(draws(sampled, name)) for name in ("b_Intercept", "b_z", "sigma")] == [{3}, {-0.2}, {2}]


def test_with_constant_slopes_the_calibration_factor_is_a_gamma():
    traffic, y = np.array([900.0, 4000, 12000, 30000]), np.array([0, 2, 1, 6])
    priors = {"Intercept": "normal(0, 1000)", "b": "constant(0.8)"}
    spec = RegressionSpec(formula="y ~ log(traffic)", family="poisson", priors=priors)
    sampled = fitted(pl.DataFrame({"traffic": traffic, "y": y}), spec)
    assert_follows(np.exp(draws(sampled, "b_Intercept")), stats.gamma(9, scale=1 / np.sum(traffic**0.8)))


@pytest.mark.parametrize(("lower", "upper"), [(0, 100), (0.2, 0.9), (3, 4)])
def test_a_uniform_sigma_follows_its_likelihood_within_the_bounds(lines, lower, upper):
    sampled = gaussian(lines, "y ~ 1", Intercept="constant(18)", sigma=f"uniform({lower}, {upper})")
    grid = np.linspace(max(lower, 0.1), min(upper, 5), 4000)
    assert_on_grid(
        draws(sampled, "sigma"), grid, stats.norm.logpdf(lines["y"], 18, grid[:, None]).sum(axis=1)
    )


@pytest.mark.parametrize("sd", ["uniform(0, 20)", "uniform(1, 2)", "uniform(0, 0.3)", "constant(0.7)"])
def test_a_groups_sd_may_be_bounded_or_constant(sd):
    table = grouped("gaussian")
    sampled = gaussian(table, "y ~ (1 | g)", Intercept="constant(0.2)", sd=sd, sigma="constant(0.8)")
    means, noise = table.group_by("g").agg(pl.mean("y")).sort("g")["y"].to_numpy() - 0.2, 0.8**2 / 20
    if sd.startswith("constant"):
        share = 0.49 / (0.49 + noise)
        assert_follows(
            draws(sampled, "r_g[3,Intercept]"), stats.norm(share * means[3], np.sqrt(share * noise))
        )
    else:
        grid = np.linspace(*map(float, sd[8:-1].split(",")), 8000)
        density = stats.norm.logpdf(means, 0, np.sqrt(grid[:, None] ** 2 + noise)).sum(axis=1)
        assert_on_grid(draws(sampled, "sd_g__Intercept"), grid, density)


def test_a_bound_that_the_data_press_on_holds_beside_group_effects():
    table = grouped("gaussian")
    least = float(table["y"].mean())
    sampled = gaussian(
        table, "y ~ (1 | g)", Intercept=f"uniform({least}, 50)", sd="constant(0.7)", sigma="constant(0.8)"
    )
    assert_follows(draws(sampled, "b_Intercept"), stats.halfnorm(least, np.sqrt(0.49 / 10 + 0.64 / 200)))


def test_a_double_exponential_slope_agrees_with_quadrature(lines):
    sampled = gaussian(
        lines, "y ~ x", Intercept="normal(0, 1e5)", b="double_exponential(0, 0.1)", sigma="constant(1)"
    )
    (mean, _), (sd, _) = least_squares(lines["y"], lines["x"], np.ones(60))
    grid = np.linspace(-1, 1.5, 4000)
    assert_on_grid(draws(sampled, "b_x"), grid, stats.norm.logpdf(grid, mean, sd) - np.abs(grid) / 0.1)


def test_the_priors_alone_come_back():
    table = grouped("zero_inflated_negbinomial").with_columns(period=pl.int_range(200) % 8)
    uniforms = {
        "b_x": (-2, 5),
        "shape": (1, 30),
        "zi": (0.2, 3),
        "sd_ar1(period)": (0.1, 0.4),
        "rho_ar1(period)": (0, 0.8),
        "df_g": (3, 9),
    }
    priors = {name: f"uniform{bounds}" for name, bounds in uniforms.items()}
    spec = RegressionSpec(
        formula="y ~ x + z + ar1(period) + (1 | gr(g, dist='student'))",
        family="zero_inflated_negbinomial",
        priors=priors
        | {"Intercept": "constant(1)", "b_z": "double_exponential(1, 2)", "sd_g": "std_normal()"},
        prior_only=True,
    )
    sampled = fitted(table, spec)
    for name, (lower, upper) in (uniforms | {"zi": (0.2, 1)}).items():
        assert_follows(draws(sampled, name), stats.uniform(lower, upper - lower))
    assert_follows(draws(sampled, "b_z"), stats.laplace(1, 2))
    assert_follows(draws(sampled, "sd_g__Intercept"), stats.halfnorm())
