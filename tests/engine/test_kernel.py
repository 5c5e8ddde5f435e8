from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from scipy.sparse import csr_array

from riskfit.engine.bundle import pack
from riskfit.engine.cells import collapse, informative_rows, kernel_data
from riskfit.engine.latent import arrange
from riskfit.model.censoring.bounds import Bounds, log_likelihood
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Layout, Parameter, Predictor, Prior
from riskfit.model.matrices import Matrices, Observations, PredictorColumns
from tests.engine.oracle import our_density, plain_data, plain_density
from tests.model.families.exact import (
    FAMILY_LINKS,
    KNOTS,
    RESPONSES,
    exact_gradient,
    exact_log_density,
    exact_log_probability,
    points,
    precise,
)
from tests.model.families.test_families import predicted


def has_thresholds(name):
    return FAMILIES[name].ordinal or FAMILIES[name].has_baseline


def one_row(name, link, y, n):
    """A model whose parameters are eta and the extras on their link scales, or eta and two thresholds."""

    def parameter(name):
        return Parameter(name=name, prior=Prior(distribution="normal", arguments=(0, 1)))

    names = ["mu", *(extra.name for extra in FAMILIES[name].extras)]
    shared = {"intercept": None, "column_means": (0,), "groups": (), "penalised": ()}
    layout = Layout(
        family=name,
        link=link,
        predictors=tuple(Predictor(parameter=one, coefficients=(parameter(one),), **shared) for one in names),
        constants=(),
        thresholds=(parameter("first"), parameter("second")) if has_thresholds(name) else (),
        knots=KNOTS if FAMILIES[name].has_baseline else (),
    )
    columns = PredictorColumns(csr_array(np.ones((1, 1))), (), (), np.zeros(1))
    matrices = Matrices((columns,) * len(names), np.array([float(n)]))
    return layout, Observations(matrices, np.array([float(y)]), np.ones(1), np.arange(1))


def thresholds_first(name, values):
    return np.roll(values, -1, axis=1) if has_thresholds(name) else np.array(values, dtype=float)


def kernel(layout, observations, grid, mode="likelihood"):
    latent = arrange(layout)
    rows = informative_rows(layout, observations, latent, np.zeros(latent.size), False)
    data = kernel_data(collapse(rows), latent.end)
    return our_density(mode, pack(data), thresholds_first(layout.family, grid))[:2]


def assert_equal_but_for_a_constant(found, expected, tolerance):
    nearest = np.argmin(np.abs(found) + np.abs(expected))
    constant = expected[nearest] - found[nearest]
    np.testing.assert_allclose(found + constant, expected, rtol=tolerance, atol=20 * tolerance)


@pytest.mark.parametrize(("name", "link"), FAMILY_LINKS)
def test_the_kernel_and_its_gradient_are_exact_far_into_the_tails(name, link):
    grid = points(name, link, far=True)
    for y, n in RESPONSES[FAMILIES[name].support]:
        values, gradients = kernel(*one_row(name, link, y, n), grid)
        with precise:
            expected = np.array([float(exact_log_density(name, link, y, n, point)) for point in grid])
            slopes = [exact_gradient(name, link, y, n, point) for point in grid]
        assert_equal_but_for_a_constant(values, expected, 1e-9)
        np.testing.assert_allclose(gradients, thresholds_first(name, slopes), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("name", "link"), [pair for pair in FAMILY_LINKS if pair[0] != "com_poisson"])
def test_the_rough_gradient_has_a_few_digits_where_posteriors_lie(name, link):
    grid = points(name, link, far=False)
    for y, n in RESPONSES[FAMILIES[name].support][:2]:
        exact, rough = (kernel(*one_row(name, link, y, n), grid, mode)[1] for mode in ("likelihood", "rough"))
        np.testing.assert_allclose(rough, exact, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "link", "n"), [("negbinomial", "log", 1), ("beta_binomial", "logit", 9)])
def test_a_precision_too_large_to_hold_is_no_better_than_a_large_one(name, link, n):
    values, _ = kernel(*one_row(name, link, 3, n), [(5, 50), (5, 800), (5, 5000)])
    assert values == pytest.approx(values[0])


@pytest.mark.parametrize(("name", "link"), FAMILY_LINKS)
def test_the_kernel_and_its_gradient_agree_with_the_plain_stan_expression(name, link):
    grid = points(name, link, far=False)
    if FAMILIES[name].ordinal and link == "cloglog":
        grid = [point for point in grid if point[0] > -5]  # past this the plain expression underflows
    for y, n in RESPONSES[FAMILIES[name].support]:
        layout, observations = one_row(name, link, y, n)
        values, gradients = kernel(layout, observations, grid)
        without_priors = {"n_priors": 0, "prior_of": [], "prior_code": [], "prior_arguments": []}
        data = plain_data(layout, observations) | without_priors
        expected, slopes = plain_density(data, thresholds_first(name, grid))
        assert_equal_but_for_a_constant(values, expected, 1e-7)
        np.testing.assert_allclose(gradients, slopes, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "link"), [each for each in FAMILY_LINKS if FAMILIES[each[0]].tails])
def test_censored_rows_are_exact_far_into_the_tails_in_the_kernel_and_in_numpy(name, link):
    family = FAMILIES[name]
    limits = (
        [(None, 0), (None, 6), (4, None), (2, 7)]
        if family.is_discrete
        else [(None, 2.5), (2.5, None), (0.01, 9.0)]
    )
    # mpmath's incomplete gamma does not converge at the largest shape.
    grid = [point for point in points(name, link, far=True) if name != "gamma" or point[1] < 20]
    grid = [point for point in grid if point[0] < 4] if name == "com_poisson" else grid
    grid = grid[:: 1 + len(grid) // 15 * bool(family.base) | 1]
    for lower, upper in limits:
        layout, observations = one_row(name, link, np.nan, 1)
        bounds = Bounds(
            np.array([-np.inf if lower is None else lower], float),
            np.array([np.inf if upper is None else upper], float),
        )
        values, gradients = kernel(layout, replace(observations, bounds=bounds), grid)
        with precise:
            expected = [float(exact_log_probability(name, link, lower, upper, point)) for point in grid]
            slopes = [
                exact_gradient(name, link, lower, upper, point, exact_log_probability) for point in grid
            ]
        np.testing.assert_allclose(values, expected, rtol=1e-7, atol=1e-8)
        np.testing.assert_allclose(gradients, thresholds_first(name, slopes), rtol=1e-6, atol=1e-6)
        with np.errstate(all="ignore"):
            found = log_likelihood(family, np.nan, bounds[[0] * len(grid)], predicted(name, link, 1, grid))
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "limit", "scipys"),
    [
        ("poisson", 90_000, lambda mean, _: stats.poisson(mean)),
        ("negbinomial", 3000, lambda mean, shape: stats.nbinom(shape, shape / (shape + mean))),
        ("gamma", 3000, lambda mean, shape: stats.gamma(shape, scale=mean / shape)),
    ],
)
def test_the_tails_of_large_counts_and_shapes_are_scipys(name, limit, scipys):
    means, shapes = np.meshgrid(limit * np.array([0.99, 1, 1.01]), [0.3, 1, 40, 1e5])
    grid = np.log(np.column_stack([means.ravel(), shapes.ravel()]))[:, : 1 + len(FAMILIES[name].extras)]
    layout, observations = one_row(name, "log", np.nan, 1)
    beyond = replace(observations, bounds=Bounds(np.array([float(limit)]), np.array([np.inf])))
    expected = scipys(means.ravel(), shapes.ravel()).logsf(limit)
    np.testing.assert_allclose(kernel(layout, beyond, grid)[0], expected, rtol=1e-7, atol=1e-8)


def test_single_trials_that_share_a_logarithm_give_the_plain_density():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=900), np.ones(30)]
    y = (rng.random(len(x)) < 0.3).astype(float)
    layout, _ = one_row("bernoulli", "logit", 0, 1)
    columns = PredictorColumns(csr_array(x[:, None]), (), (), np.zeros(len(x)))
    observations = Observations(Matrices((columns,), np.ones(len(x))), y, np.ones(len(x)), np.arange(len(x)))
    slopes = np.array([[-900.0], [-2], [0], [0.3], [40]])
    values, gradients = kernel(layout, observations, slopes)
    np.testing.assert_allclose(values, special.log_expit(slopes * x * (2 * y - 1)).sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(gradients[:, 0], (y - special.expit(slopes * x)) @ x, rtol=1e-10)
    np.testing.assert_allclose(kernel(layout, observations, slopes, "rough")[1], gradients, atol=1e-3)
