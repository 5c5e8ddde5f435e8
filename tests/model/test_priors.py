import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from riskfit.model.build import build_design
from riskfit.model.distributions import parse_prior, prior_text
from riskfit.model.spec import RegressionSpec
from tests.model.designs import TABLE, build, population, refusal, simulated


def priors_by_name(built):
    layout = built.design.layout
    parameters = [*layout.thresholds, *layout.constants]
    for p in layout.predictors:
        parameters += [*filter(None, [p.intercept]), *p.coefficients, *(s.sd for s in p.penalised)]
        parameters += [sd for group in p.groups for sd in group.sds]
    return {parameter.name: parameter.prior for parameter in parameters}


def scales(built):
    return {name: prior.arguments[-1] for name, prior in priors_by_name(built).items()}


def test_the_most_specific_key_wins_and_zi_keeps_its_own():
    keys = ["b", "b_a", "b_a[C]", "sd", "sd_g", "sd_g__x", "Intercept", "b_zi_t", "sds"]
    priors = {key: f"normal(0, {101 + i})" for i, key in enumerate(keys)} | {"cor": "lkj(3)"}
    formula, zi = "count ~ a + x + s(t) + (x | g) + (1 | b)", {"zi": "~ x + t + (x | g)"}
    built = build(formula, "zero_inflated_poisson", priors=priors, parameter_formulas=zi)
    assert {name: keys[int(scale) - 101] for name, scale in scales(built).items() if scale > 100} == {
        "b_Intercept": "Intercept",
        "b_a[B]": "b_a",
        "b_a[C]": "b_a[C]",
        "b_x": "b",
        "b_s(t)": "b",
        "sds_s(t)": "sds",
        "sd_g__Intercept": "sd_g",
        "sd_g__x": "sd_g__x",
        "sd_b__Intercept": "sd",
        "b_zi_t": "b_zi_t",
    }
    assert [p.groups[0].lkj for p in built.design.layout.predictors] == [3, 3]


@pytest.mark.parametrize(
    ("key", "prior", "message"),
    [
        ("b_yaer", "normal(0, 1)", "Did you mean 'b_year'"),
        ("cor", "lkj(2)", "matches no parameter"),
        ("b", "gamma(1, 1)", "cannot be gamma"),
        ("sd", "beta(1, 1)", "cannot be beta"),
        ("sigma", "lkj(1)", "cannot be lkj"),
        ("b", "normal(0, 0)", "scale to be above zero"),
        ("b", "student_t(0, 1)", "degrees of freedom, location, scale"),
        ("b", "normal(0, x)", "must be a number"),
        ("b", "normal(log(0), 1)", "no finite value"),
        ("b", "norml(0, 1)", "Did you mean 'normal'"),
        ("sd", "half_normal(0, 1)", "cut at zero"),
        ("b", "flat", "not a prior"),
    ],
)
def test_a_bad_prior_points_at_its_key(key, prior, message):
    error = refusal("y ~ year + (1 | g)", priors={key: prior})
    assert error.pointer == f"/priors/{key}"
    assert message in error.detail


def test_a_prior_prints_to_the_same_numbers():
    prior = parse_prior("normal(log(0.01), 1e-20 / 3)")
    assert prior.arguments == (np.log(0.01), 1e-20 / 3)
    assert parse_prior(prior_text(prior)) == prior


def test_the_resolved_spec_is_compact_and_pins_every_prior():
    built = build(
        "count ~ a + factor(g) + x + (1 | b) + (1 | year)", "negbinomial", priors={"b_a[C]": "normal(1,2)"}
    )
    spec = RegressionSpec.model_validate_json(built.design.spec.model_dump_json())
    assert set(spec.priors) == {"Intercept", "b_a", "b_a[C]", "b_factor(g)", "b_x", "sd", "shape"}
    assert build_design(TABLE, spec).design == built.design
    assert priors_by_name(build_design(simulated(300, seed=2), spec)) == priors_by_name(built)


def test_defaults_follow_the_units_of_a_predictor():
    formula = "count ~ t*a + t:x + I(t^2) + s(year) + (t | g)"
    rescaled = TABLE.with_columns(pl.col("t") * 1e6, pl.col("year") / 7)
    before, after = scales(build(formula, "poisson")), scales(build(formula, "poisson", rescaled))
    for name, scale in before.items():
        power = 2 if "t^2" in name else int(name.startswith("b_t") or name.endswith("__t"))
        assert after[name] * 1e6**power == pytest.approx(scale, rel=0.01), name


def test_defaults_follow_the_units_and_origin_of_a_measurement():
    formula = "y ~ x + a + s(t) + (x | g)"
    before, after = build(formula), build(formula, table=TABLE.with_columns(pl.col("y") * 1e-3 + 1e9))
    assert {name: scale * 1e3 for name, scale in scales(after).items()} == pytest.approx(
        scales(before), rel=0.01
    )
    centre = priors_by_name(after)["b_Intercept"].arguments[1]
    assert centre == pytest.approx(1e9 + TABLE["y"].mean() * 1e-3, abs=1e-5)


@pytest.mark.parametrize(("right", "name"), [("1", "b_Intercept"), ("0 + a", "b_a[B]")])
def test_the_intercept_is_centred_on_the_rate_in_any_unit_of_exposure(right, name):
    prior = priors_by_name(build(f"count ~ {right} + offset(log(t * 1e9))", "poisson"))[name]
    assert prior.arguments[1] == pytest.approx(
        np.log(TABLE["count"].sum() / TABLE["t"].sum() / 1e9), abs=0.01
    )


@pytest.mark.parametrize(
    "right", ["year + I(year^2)", "b*year", "0 + b + year", "0 + b + b:year", "0 + year + x"]
)
def test_defaults_leave_room_for_coefficients_that_must_cancel(right):
    year, is_v = pl.col("year") - 2010, pl.col("b") == "v"
    table = TABLE.with_columns(y=pl.col("y") + 500 + year**2 / 10 + year * is_v)
    built = build(f"y ~ {right}", table=table)
    mu, columns = built.design.layout.predictors[0], population(built.observations.matrices)
    columns = np.column_stack([columns, np.ones((table.height, int(bool(mu.intercept))))])
    for parameter, estimate in zip(mu.coefficients, np.linalg.lstsq(columns, table["y"])[0], strict=False):
        _, centre, scale = parameter.prior.arguments
        assert abs(estimate - centre) < scale, parameter.name


def test_a_rare_level_or_flag_gets_the_same_prior_as_a_common_one():
    table = simulated(2000).with_columns(
        a=pl.when(pl.int_range(pl.len()) < 2).then(pl.lit("0")).otherwise("a"),
        rare=(pl.col("x") > 2.5).cast(pl.Int64),
    )
    assert build("count ~ a + rare", "poisson", table).design.spec.priors["b"] == "student_t(5, 0, 5)"


@pytest.mark.parametrize(
    ("right", "truth"),
    [
        ("b", -4 + 6 * (pl.col("b") == "v")),
        ("x", -9 + 2 * pl.col("x")),
        ("x", 8 * pl.col("x")),
        ("exp(2 * x)", -2 + (2 * pl.col("x")).exp()),
        ("b*year", (pl.col("b") == "v") * (pl.col("year") - 2010) / 3),
    ],
    ids=["large effect", "rare outcome", "steep slope", "skewed predictor", "uncentred interaction"],
)
def test_defaults_move_a_logistic_estimate_by_little_of_its_standard_error(right, truth):
    table = simulated(20_000)
    table = table.with_columns(died=truth + np.random.default_rng(2).logistic(size=table.height) > 0)
    built = build(f"died ~ {right}", "bernoulli", table)
    mu, y = built.design.layout.predictors[0], built.observations.response
    x = np.column_stack([np.ones(len(y)), population(built.observations.matrices) - mu.column_means])
    estimate = np.zeros(x.shape[1])
    for _ in range(30):
        p = expit(x @ estimate)
        covariance = np.linalg.inv(x.T @ (x * (p * (1 - p))[:, None]))
        estimate += covariance @ x.T @ (y - p)
    freedom, centre, scale = np.array([p.prior.arguments for p in (mu.intercept, *mu.coefficients)]).T
    pull = (freedom + 1) * (centre - estimate) / (freedom * scale**2 + (estimate - centre) ** 2)
    assert np.abs(covariance @ pull / np.sqrt(np.diag(covariance))).max() < 0.2


@pytest.mark.parametrize(
    ("priors", "named"),
    [
        ({"sigma": "constant(0)"}, "must be above 0"),
        ({"sd": "uniform(-2, 0)"}, "must be above 0"),
        ({"sd": "constant(0)"}, "take its term out of the formula"),
        ({"b": "uniform(1, 1)"}, "use constant"),
        ({"Intercept": "horseshoe()"}, "cannot be horseshoe"),
        ({"b": "horseshoe(par_ratio = 0.1)"}, "scale_global = par_ratio"),
        ({"b": "horseshoe(1, df = 3)"}, "at most once"),
        ({"b": "horseshoe()", "b_t": "horseshoe(3)"}, "share one horseshoe"),
        ({"b": "R2D2()"}, "'horseshoe'"),
    ],
)
def test_a_prior_that_leaves_no_model_is_refused(priors, named):
    error = refusal("y ~ x + t + (1 | g)", priors=priors)
    assert (error.code, named in error.detail, error.pointer[:7]) == ("bad_prior", True, "/priors"), (
        error.detail
    )


@pytest.mark.parametrize(("limit", "offered"), [(1, "constant(0.999999)"), (-1, "constant(-0.999999)")])
def test_a_constant_on_a_limit_is_offered_one_that_is_accepted(limit, offered):
    table = pl.DataFrame({"y": np.random.default_rng(1).normal(size=24), "year": np.arange(24) % 12})
    error = refusal("y ~ ar1(year)", table=table, priors={"rho": f"constant({limit})"})
    assert offered in error.detail
    built = build("y ~ ar1(year)", "gaussian", table, priors={"rho": offered})
    assert built.design.layout.fixed() == {"rho_ar1(year)": limit * 0.999999}


def test_thresholds_take_no_bounds():
    assert (
        "cannot be constant" in refusal("count ~ x", "cumulative", priors={"Intercept": "constant(0)"}).detail
    )
