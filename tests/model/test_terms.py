import numpy as np
import polars as pl
import pytest
from scipy.interpolate import CubicSpline

from riskfit.model.encoding import encode
from tests.model.designs import TABLE, build, names, population, refusal


# The columns, and their order, are those of R's model.matrix().
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a*b", "Intercept a[B] a[C] b[v] a[B]:b[v] a[C]:b[v]"),
        ("0 + x + a + b", "x a[A] a[B] a[C] b[v]"),
        ("a:x", "Intercept a[A]:x a[B]:x a[C]:x"),
        ("x + a:x", "Intercept x x:a[B] x:a[C]"),
        ("b/a", "Intercept b[v] b[u]:a[B] b[v]:a[B] b[u]:a[C] b[v]:a[C]"),
        ("0 + b:a", "b[u]:a[A] b[v]:a[A] b[u]:a[B] b[v]:a[B] b[u]:a[C] b[v]:a[C]"),
        ("flag + x", "Intercept flag[true] x"),
    ],
)
def test_factors_are_coded_as_r_codes_them(right, expected):
    built = build(f"y ~ {right}")
    assert names(built) == [f"b_{name}" for name in expected.split()]
    coefficients = [name for name in expected.split() if name != "Intercept"]
    for name, column in zip(coefficients, population(built.observations.matrices).T, strict=True):
        product = np.ones(TABLE.height)
        for variable, _, level in (part.partition("[") for part in name.split(":")):
            product *= (
                TABLE[variable].cast(pl.String) == level[:-1] if level else TABLE[variable]
            ).to_numpy()
        assert column == pytest.approx(product)


def test_text_sorts_by_code_point_and_numbers_by_size():
    table = pl.DataFrame({"y": [1.0, 2, 4, 3], "f": ["a", "É", "Z", "NA"], "m": [10.0, 2, 2.5, -1]})
    assert names(build("y ~ 0 + f", table=table)) == ["b_f[NA]", "b_f[Z]", "b_f[a]", "b_f[É]"]
    assert names(build("y ~ factor(m)", table=table))[1:] == [f"b_factor(m)[{m}]" for m in ("2", "2.5", "10")]


def test_ref_picks_the_reference_level():
    assert names(build('y ~ factor(a, ref="B")'))[1:] == ["b_factor(a)[A]", "b_factor(a)[C]"]
    assert "b_factor(g)[7]" not in names(build("y ~ factor(g, ref=7)"))
    assert "no level 'D'" in refusal("y ~ factor(a, ref='D')").detail


def test_a_date_counts_days():
    days = population(build("y ~ day").observations.matrices)[:, 0]
    assert days == pytest.approx(TABLE["day"].to_numpy().astype(int))


def test_names_follow_brms_in_every_predictor():
    formulas = {"zi": "~ b + s(t, k=4) + (x | a)"}
    built = build("count ~ log(t) + (x | a)", "zero_inflated_negbinomial", parameter_formulas=formulas)
    assert names(built) == ["b_Intercept", "b_zi_Intercept", "b_log(t)", "b_zi_b[v]", "b_zi_s(t)"]
    assert names(built, "sd") == ["sd_a__Intercept", "sd_a__x", "sd_a__zi_Intercept", "sd_a__zi_x"]
    assert names(built, "cor") == ["cor_a__Intercept__x", "cor_a__zi_Intercept__zi_x"]
    assert {"r_a[A,x]", "r_a__zi[C,Intercept]", "sds_zi_s(t)", "s_zi_s(t)[2]", "shape"} < {
        *built.design.layout.classes()
    }


def test_hostile_columns_get_names_and_priors_of_their_own():
    rng = np.random.default_rng(1)
    hostile = ["Intercept", "a[B]", "zi", "zi_x", "zi_a", "zi_Intercept", "^x$", "*", "=SUM(A1)", "';--"]
    table = TABLE.with_columns(
        pl.Series(name, rng.normal(0, 3**i, TABLE.height)) for i, name in enumerate(hostile)
    )
    formula = "count ~ a + " + " + ".join(f"`{name}`" for name in hostile)
    options = {"parameter_formulas": {"zi": "~ x + a"}, "priors": {"b_zi_a": "normal(0, 1)"}}
    built = build(formula, "zero_inflated_poisson", table, **options)
    assert len(names(built)) == 2 + 2 + len(hostile) + 3
    again = build(formula, "zero_inflated_poisson", table, **options | {"priors": built.design.spec.priors})
    assert again.design.layout == built.design.layout
    assert population(encode(built.design, table))[:, 2:] == pytest.approx(
        table[hostile[:1]].hstack([table[n] for n in hostile[1:]]).to_numpy()
    )


def test_poly_is_the_orthonormal_basis_even_far_from_zero():
    year = TABLE["year"].to_numpy()
    q, r = np.linalg.qr(np.vander(year - year.mean(), 4, increasing=True))
    expected = (q * np.sign(np.diag(r)))[:, 1:]
    assert population(build("y ~ poly(year + 1e9, 3)").observations.matrices) == pytest.approx(
        expected, abs=1e-6
    )


def test_a_smooth_is_a_natural_spline_whose_weights_measure_its_bending():
    design = build("y ~ s(t)").design
    spline = design.variables["s(t)"].spline
    z = np.linspace(spline.knots[0], spline.knots[-1], 20_001)
    curves = CubicSpline(spline.knots, spline.values, bc_type="natural")
    basis = (
        encode(design, pl.DataFrame({"t": spline.centre + spline.spread * z}))
        .predictors[0]
        .penalised[0]
        .values
    )
    assert basis == pytest.approx(curves(z), abs=1e-9)
    penalty = curves(z, 2).T @ curves(z, 2)
    assert penalty / penalty[0, 0] == pytest.approx(np.eye(8), abs=1e-3)


def test_a_smooth_is_apart_from_its_line_and_alike_in_any_units():
    basis, other = (
        build(f"y ~ s({t})").observations.matrices.predictors[0].penalised[0].values
        for t in ("t", "t * 1e6 + 5")
    )
    assert basis == pytest.approx(other, abs=1e-6)
    assert np.vander(TABLE["t"], 2).T @ basis == pytest.approx(0, abs=1e-8)
    assert basis.var(axis=0).sum() == pytest.approx(1)


@pytest.mark.parametrize(("edge", "outwards"), [(TABLE["t"].min(), -1), (TABLE["t"].max(), 1)])
def test_a_smooth_carries_on_along_its_tangent(edge, outwards):
    t = edge + outwards * np.array([-1e-4, 0, 1, 100])
    basis = encode(build("y ~ s(t)").design, pl.DataFrame({"t": t})).predictors[0].penalised[0].values
    slopes = np.diff(basis, axis=0) / np.diff(t)[:, None]
    assert slopes == pytest.approx(np.tile(slopes[0], (3, 1)), abs=1e-6)


@pytest.mark.parametrize("right", ["s(died)", "s(g, k=30)", "poly(died, 2)"])
def test_a_curve_needs_enough_distinct_values(right):
    assert refusal(f"y ~ {right}").code == "too_few_values"


@pytest.mark.parametrize(
    "right", ["factor(id)", "factor(year):factor(g):factor(n)", "(factor(g) | a)", "(x + t | id)"]
)
def test_a_design_past_a_limit_is_refused(right):
    table = pl.concat([TABLE] * 400).with_columns(id=pl.int_range(pl.len()))
    assert refusal(f"y ~ {right}", table=table).code == "design_too_large"
