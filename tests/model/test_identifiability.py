import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array

from riskfit.model.moments import moments
from tests.model.designs import TABLE, build, findings, refusal

x, t = pl.col("x"), pl.col("t")
AWKWARD = TABLE.with_columns(
    copy=x,
    total=2 * x - t + 1e6,
    five=5.1,
    same=pl.lit("k"),
    site="site " + pl.col("g").cast(pl.String),
    id=pl.int_range(pl.len()),
    above=x > 0.3,
    beyond=x + t / 3 > 1.5,
    spared=pl.col("count") * (pl.col("a") != "A"),
    none=0,
)


@pytest.mark.parametrize(
    ("formula", "family", "code", "named"),
    [
        ("y ~ x + t + copy", "gaussian", "collinear_predictors", "'x' and 'copy'"),
        ("y ~ x + a + t + total", "gaussian", "collinear_predictors", "'x', 't' and 'total'"),
        ("y ~ 0 + a + x + copy", "gaussian", "collinear_predictors", "'x' and 'copy'"),
        ("y ~ x + s(x)", "gaussian", "collinear_predictors", "'x' and 's(x)'"),
        ("y ~ x + five", "gaussian", "constant_predictor", "'five'"),
        ("y ~ (1 | g) + (1 | site)", "gaussian", "duplicate_groups", "'g' and 'site'"),
        ("y ~ site + (1 | g)", "gaussian", "duplicate_groups", "'site'"),
        ("y ~ (1 | id)", "gaussian", "one_row_per_group", "'id'"),
        ("above ~ x + t", "bernoulli", "separation", "one value of 'x'"),
        ("beyond ~ x + t", "bernoulli", "separation", "combination of 'x' and 't'"),
        ("spared ~ a + x", "poisson", "separation", "'a' is 'A' have no events"),
        ("spared | trials(n) ~ a", "binomial", "separation", "'a' is 'A' have no events"),
        ("none ~ x", "poisson", "constant_response", "no events"),
        ("count ~ offset(year)", "poisson", "offset_not_logged", "'year'"),
        ("y ~ offset(log(year))", "gaussian", "offset_not_a_rate", "'log(year)'"),
    ],
)
def test_what_the_data_cannot_settle_is_named(formula, family, code, named):
    found = findings(build(formula, family, AWKWARD))
    assert list(found) == [code]
    assert named in found[code]


@pytest.mark.parametrize(
    "right", ["0 + a + a:x", "a*year + I(year^2)", "I(x + 1e9) + t", "0 + five + x", "(1 | id)"]
)
def test_a_sound_model_has_no_findings(right):
    assert build(f"count ~ {right}", "poisson", AWKWARD).findings == ()


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ("y ~ same", "constant_predictor"),
        ("y ~ scale(five)", "constant_predictor"),
        ("y ~ (1 | same)", "single_group"),
        ("five ~ x", "constant_response"),
    ],
)
def test_what_cannot_be_fitted_is_refused(formula, code):
    assert refusal(formula, table=AWKWARD).code == code


@pytest.mark.parametrize(
    "formula",
    ["count ~ I(count > 0)", "count ~ (1 | count)", "count ~ offset(count)", "log1p(count) ~ count"],
)
def test_a_model_may_not_be_told_its_response(formula):
    assert "response" in refusal(formula, table=AWKWARD).detail


def test_a_change_may_be_modelled_on_its_baseline():
    assert build("I(y - x) ~ x", "gaussian", AWKWARD).findings == ()


def test_a_small_exposure_is_told_from_a_logarithm():
    rng = np.random.default_rng(1)
    years = rng.uniform(1, 6, 100)
    table = pl.DataFrame({"count": rng.poisson(years), "years": years, "ln_years": np.log(years)})
    assert list(findings(build("count ~ offset(years)", "poisson", table))) == ["offset_not_logged"]
    assert build("count ~ offset(ln_years)", "poisson", table).findings == ()


def test_separation_is_found_exactly_when_a_linear_program_finds_it():
    rng, verdicts = np.random.default_rng(1), []
    for _ in range(60):
        columns = np.column_stack([rng.normal(size=(25, 2)), rng.integers(0, 2, 25)])
        y = (columns @ [2, -2, 2] + rng.logistic(size=25) > 1).astype(int)
        signed = np.column_stack([np.ones(25), columns]) * (2 * y - 1)[:, None]
        verdicts.append(linprog(-signed.sum(axis=0), -signed, np.zeros(25), bounds=(-1, 1)).fun < -1e-7)
        table = pl.DataFrame(columns, schema=["p", "q", "r"]).with_columns(y=y)
        assert ("separation" in findings(build("y ~ p + q + r", "bernoulli", table))) == verdicts[-1]
    assert 5 < sum(verdicts) < 50


def test_moments_of_dense_and_sparse_columns_match_numpy():
    rng = np.random.default_rng(1)
    columns = rng.normal(size=(900, 4)) * (rng.random((900, 4)) < [1, 0.02, 0.5, 0.03]) + [1e9, 0, 0, 0]
    weights = rng.integers(0, 4, 900)
    found, covariance = (
        moments(csr_array(columns), weights.astype(float)),
        np.cov(columns.T, fweights=weights, ddof=0),
    )
    assert found.means == pytest.approx(np.average(columns, axis=0, weights=weights), rel=1e-13)
    assert found.residual_sds == pytest.approx(np.diag(np.linalg.inv(covariance)) ** -0.5)
