"""The sampled density must be the plain one times the Jacobian of the map between them, whatever the plan."""

import numpy as np
import polars as pl
import pytest

from harness.simulation import predictors, spec_for, with_censoring, with_response
from riskfit.engine.program import prepare
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from tests.engine.oracle import our_density, plain_data, plain_density

STEP = 1e-5


def built_model(family, terms, rows=90, groups=6, crossed=4, **options):
    rng = np.random.default_rng(3)
    # Rounded predictors repeat, so that rows collapse.
    table = predictors(rng, rows, groups, crossed).with_columns(
        pl.col("x").round(), many=np.arange(rows) % 15
    )
    eta = 0.3 + 0.3 * table["x"].to_numpy() + rng.normal(0, 0.6, groups)[table["g"]]
    table = with_response(rng, table, family, eta, options.get("link"))
    return build_design(table, spec_for(family, terms, **options))


def assert_exact(built, factor_budget=None, prior_only=False):
    layout = built.design.layout
    program = prepare(layout, built.observations, prior_only, factor_budget=factor_budget)
    steps = STEP * np.eye(program.size)
    ours, jacobians, values = [], [], []
    for point in program.starts[0] + np.random.default_rng(5).normal(0, 0.4, (4, program.size)):
        densities, gradients, outputs = our_density(
            "density", program.data, [point, *point + steps, *point - steps]
        )
        named = program.parameters(outputs)
        named = np.vstack([named, outputs.T[len(named) :]])  # with the weights of Student terms
        above, below = slice(1, program.size + 1), slice(program.size + 1, None)
        slopes = (densities[above] - densities[below]) / (2 * STEP)
        np.testing.assert_allclose(gradients[0], slopes, rtol=1e-5, atol=1e-5)
        ours.append(densities[0])
        jacobians.append(np.linalg.slogdet((named[:, above] - named[:, below]) / (2 * STEP))[1])
        values.append(named[:, 0])
    data = plain_data(layout, built.observations)
    plain, _ = plain_density(data | {"weight": data["weight"] * (not prior_only)}, np.array(values))
    assert np.ptp(ours) > 0.1
    assert np.ptp(ours - plain - np.array(jacobians)) < 1e-5
    return program


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_samples_the_plain_density(family):
    offset = " + offset(log(t))" if FAMILIES[family].support == "count" else ""
    assert_exact(built_model(family, f"x + (1 + x | g){offset}"))


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.tails])
def test_each_family_samples_the_plain_density_of_censored_rows(family):
    rng = np.random.default_rng(3)
    table = predictors(rng, 45 if family == "com_poisson" else 90, groups=3)
    table = with_censoring(rng, with_response(rng, table, family, 1 + 0.3 * table["x"].to_numpy()))
    assert table["code"].n_unique() == 4
    assert_exact(build_design(table, spec_for(family, "x + (1 | g)", "cens(code, end)")))


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_known_standard_errors_take_the_place_of_sigma(family):
    table = predictors(np.random.default_rng(3), 20, groups=20)
    built = build_design(table, RegressionSpec(formula="z | se(t) ~ x + (1 | g)", family=family))
    assert "sigma" not in built.design.layout.classes()
    assert np.exp(built.observations.matrices.predictors[1].offset) == pytest.approx(table["t"].to_numpy())
    assert_exact(built)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + f + f:z",
        "z + factor(many)",
        "0 + (1 | g)",
        "x * f + (1 + x + z | g)",
        "z + (1 + z || g)",
        "x + (0 + f | g)",
        "x + (1 | g/sub)",
        "x + (1 | g) + (1 + x | h)",
        "s(z) + offset(t) + (1 | g)",
        "x + (1 | gr(g, dist='student'))",
        "(1 + x | gr(g, dist='student')) + (1 | sub) + (1 + z || gr(h, dist='student'))",
    ],
)
@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_each_structure_samples_the_plain_density(family, terms):
    assert_exact(built_model(family, terms))


@pytest.mark.parametrize(
    ("family", "formulas"),
    [
        ("zero_inflated_negbinomial", {"zi": "~ z + (1 | h)", "shape": "~ x"}),
        ("hurdle_poisson", {"hu": "~ s(z)"}),
        ("beta_binomial", {"phi": "~ f"}),
        ("student", {"sigma": "~ z + (1 + x | g)"}),
        ("gaussian", {"sigma": "~ f"}),
        ("com_poisson", {"shape": "~ x"}),
        ("negbinomial", {"shape": "~ (1 | gr(h, dist='student'))"}),
    ],
)
def test_parameter_formulas_sample_the_plain_density(family, formulas):
    assert_exact(built_model(family, "x + (1 | g)", parameter_formulas=formulas))


@pytest.mark.parametrize(
    ("family", "link"), [("bernoulli", "probit"), ("cumulative", "cloglog"), ("gaussian", "log")]
)
def test_other_links_sample_the_plain_density(family, link):
    assert_exact(built_model(family, "z + factor(many) + (1 | g)", link=link))


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize(
    "terms", ["cs(z)", "s(z, k=4) + cs(x * f) + offset(t) + (1 + x | g)", "f + cs(z + factor(many))"]
)
def test_effects_by_threshold_sample_the_plain_density(terms, link):
    assert_exact(built_model("sratio", terms, 200, link=link))


def test_every_prior_is_the_one_that_stan_means():
    priors = {
        "Intercept": "logistic(0.5, 2)",
        "b_x": "cauchy(0.2, 1.5)",
        "b_z": "student_t(4, -0.3, 2)",
        "sd_g__Intercept": "exponential(2)",
        "sd_g__x": "gamma(2, 3)",
        "sd_g__z": "lognormal(-1, 0.7)",
        "sd_h": "normal(0.3, 0.5)",
        "cor": "lkj(3.5)",
        "shape": "inv_gamma(3, 4)",
        "zi": "beta(2, 5)",
    }
    assert_exact(built_model("zero_inflated_negbinomial", "x + z + (1 + x + z | g) + (1 | h)", priors=priors))


@pytest.mark.parametrize("family", ["zero_inflated_negbinomial", "cumulative", "sratio"])
def test_prior_only_samples_the_priors(family):
    assert_exact(built_model(family, "z + (1 + x | g)"), prior_only=True)


@pytest.mark.parametrize("family", ["zero_inflated_negbinomial", "gaussian"])
@pytest.mark.parametrize(("budget", "stages"), [(1e9, 1), (1800, 2), (150, 3), (1, 3)])
def test_a_cheaper_plan_of_stages_is_still_exact(family, budget, stages):
    built = built_model(
        family,
        "z + factor(many) + (1 | g) + (1 | gr(h, dist='student')) + (1 | sub)",
        200,
        groups=14,
        crossed=11,
    )
    assert assert_exact(built, budget).data.count(b".is_static") == stages


@pytest.mark.parametrize(
    ("family", "terms", "diagonal"),
    [
        ("poisson", "z + (1 | g)", 1),
        ("negbinomial", "z + (1 | h) + (1 | g)", 1),
        ("gaussian", "z + (1 | g)", 1),
        ("gaussian", "z + (1 | g) + (1 | h)", 2),
    ],
)
def test_large_terms_in_stages_of_their_own_are_exact(family, terms, diagonal):
    built = built_model(family, terms, 700, groups=105, crossed=40 if diagonal == 2 else 3)
    program = assert_exact(built)
    assert program.data.count(b".precision int") == diagonal
    assert (b"products.rows" in program.data) == (family == "gaussian")


def test_a_gaussian_by_its_cross_products_keeps_weights_offsets_and_equal_rows():
    rng = np.random.default_rng(1)
    table = predictors(rng, 400).with_columns(w=rng.integers(0, 4, 400))
    table = pl.concat([with_response(rng, table, "lognormal", table["x"].to_numpy()) for _ in range(2)])
    spec = RegressionSpec(formula="y | weights(w) ~ x * f + offset(log(t)) + (1 + z | g)", family="lognormal")
    assert b"products.rows" in assert_exact(build_design(table, spec)).data


@pytest.mark.parametrize("terms", ["(1 | many)", "(1 + x | many) + (1 | g)", "(1 + x + log(t) | many)"])
@pytest.mark.parametrize("budget", [1, 1e6])
def test_levels_that_are_eliminated_side_by_side_sample_the_plain_density(terms, budget):
    assert_exact(built_model("poisson", f"x + {terms}"), factor_budget=budget)
