import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.optimize import minimize

from harness.running import parameters, studied
from riskfit.analyses.study.slopes import slope_test

LEVELS, EACH = 300, 5


def statistics(seed, slope_sd, correlation):
    """The score statistic of a Gaussian model with known noise, and a function for its likelihood ratio."""
    rng = np.random.default_rng(seed)
    x, (a, b) = rng.normal(size=(LEVELS, EACH)), rng.normal(size=(2, LEVELS, 1))
    y = a + slope_sd * (correlation * a + np.sqrt(1 - correlation**2) * b) * x + rng.normal(size=x.shape)
    design = np.stack([np.ones_like(x), x], axis=2)

    def deviance(entries):
        factor = np.zeros((2, 2))
        factor.flat[[0, 2, 3][: len(entries)]] = entries
        covariance = np.eye(EACH) + design @ factor @ factor.T @ design.swapaxes(1, 2)
        solved = np.linalg.solve(covariance, y[..., None])[..., 0]
        return np.linalg.slogdet(covariance)[1].sum() + (y * solved).sum()

    plain = minimize(deviance, [1])
    variance = plain.x[0] ** 2
    level = np.repeat(np.arange(LEVELS), EACH)
    found = slope_test(level, x.ravel(), y.ravel(), np.ones(x.size), variance).statistic
    return found, lambda: plain.fun - minimize(deviance, [1, 0, 0.2]).fun


@pytest.mark.parametrize(("slope_sd", "correlation"), [(0.25, 0), (0.12, 0.9)])
def test_the_statistic_is_near_the_likelihood_ratio(slope_sd, correlation):
    found, ratio = statistics(1, slope_sd, correlation)
    assert found > 4
    assert found == pytest.approx(ratio(), rel=0.3)


def test_without_slopes_it_is_a_mixture_of_chi_squareds():
    found = np.array([statistics(seed, 0, 0)[0] for seed in range(60)])
    assert stats.kstest(found, lambda q: (stats.chi2.cdf(q, 1) + stats.chi2.cdf(q, 2)) / 2).pvalue > 0.01


def test_one_vast_group_does_not_hide_the_slopes_of_the_others():
    rng, level = np.random.default_rng(1), np.repeat(np.arange(11), [10_000, *[100] * 10])
    x, slopes = rng.normal(size=len(level)), np.append(0, rng.normal(0, 0.4, 10))
    y = slopes[level] * x + rng.normal(size=len(level))
    assert slope_test(level, x, y, np.ones(len(y)), 0.01).statistic > 50


def test_an_error_in_the_overall_intercept_or_slope_changes_nothing():
    rng, level = np.random.default_rng(1), np.repeat(np.arange(LEVELS), EACH)
    x, y = rng.normal(size=(2, len(level)))
    found = [slope_test(level, x, y + error * (1 + x), np.ones(len(y)), 0.3).statistic for error in (0, 0.2)]
    assert found[0] == pytest.approx(found[1])


def own_slopes(x, y):
    """Each group's least-squares slope, for arrays of groups × rows."""
    x = x - x.mean(axis=1, keepdims=True)
    return (x * y).sum(axis=1) / (x * x).sum(axis=1)


def test_the_widening_is_what_the_groups_own_slopes_show():
    rng, x = np.random.default_rng(1), np.tile([-1.0, 1.0], (12, 25))
    y = rng.normal(0, 0.5, (12, 1)) * x + rng.normal(size=x.shape)
    rows = np.repeat(np.arange(12), 50), x.ravel(), y.ravel(), np.ones(x.size), 1
    widening = own_slopes(x, y).std(ddof=1) * np.sqrt(50)
    assert widening > 1.3
    assert slope_test(*rows).widening == pytest.approx(widening, rel=0.01)
    # Beside a much larger doubt, such as that from shocks which all groups share, the slopes add nothing.
    assert not slope_test(*rows, error=0.5).is_needed


def study_of(groups, rows, spreads):
    """The groups' own slopes in each predictor have exactly these SDs, in standard errors of one of them."""
    rng = np.random.default_rng(1)
    xs = {name: rng.normal(size=(groups, rows)) for name in spreads}
    y = rng.normal(size=(groups, 1)) + rng.normal(size=(groups, rows))
    for name, x in xs.items():
        wanted = stats.zscore(rng.normal(size=groups), ddof=1) * spreads[name] / np.sqrt(rows)
        y += (0.3 + wanted - own_slopes(x, y))[:, None] * x
    columns = {name: values.ravel() for name, values in (xs | {"y": y}).items()}
    table = pl.DataFrame(columns | {"g": np.repeat(np.arange(groups), rows)})
    return studied(table, outcome="y", group="g", predictors=list(spreads))


@pytest.mark.parametrize(
    ("groups", "rows", "of_x"), [(16, 40, 1.9), (8, 200, 1.7)], ids=["unscreened", "screened"]
)
def test_slopes_that_predict_no_better_are_kept_where_the_mean_slope_needs_them(groups, rows, of_x):
    found, fit = study_of(groups, rows, {"x": of_x, "even": 0.8, "z": 1.6})
    assert fit.model["formula"].endswith("(1 + scale(x) + scale(z) | g)")
    assert found["comparison"]["best"] is None
    assert "some sign that groups differ in the effect of 'x' and 'z'" in found["verdict"]
    assert parameters(fit)["b_x"]["sd"] > 1.3 / np.sqrt(groups * rows)
    unfitted = [each["detail"] for each in found["findings"] if "were not fitted" in each["detail"]]
    assert ["for 'even' were" in each for each in unfitted] == [True] * (groups * rows >= 1000)


def test_slopes_that_differ_as_chance_would_have_them_are_not_kept():
    found, fit = study_of(16, 40, {"x": 1.2})
    assert fit.model["formula"].endswith("(1 | g)")
    assert "It is the simplest" in found["verdict"]


def test_a_slope_that_only_a_cure_reveals_does_not_change_the_earlier_rounds():
    rng, group = np.random.default_rng(1), np.repeat(np.arange(10), 100)
    x, z = rng.normal(size=1000), np.tile(rng.uniform(-2, 2, 100), 10)
    level, slope = rng.normal(size=(2, 10))[:, group]
    y = level + 8 * z**2 + 0.4 * slope * x + rng.normal(size=1000)
    table = pl.DataFrame({"y": y, "x": x, "z": z, "g": group})
    found, fit = studied(table, outcome="y", group="g", predictors=["x", "z"])
    assert fit.model["formula"] == "y ~ x + s(z) + (1 + scale(x) | g)"
    assert found["models"][-1]["formula"] == "y ~ x + z + (1 + scale(x) | g)"
    assert [each["job"] for each in found["models"]] == [f"job_{number}" for number in range(1, 7)]


@pytest.mark.parametrize("extra_zeros", [0, 0.25])
def test_extra_zeros_are_fitted_only_if_strong_slopes_do_not_explain_them(extra_zeros):
    rng, group = np.random.default_rng(1), np.repeat(np.arange(20), 20)
    x, (level, slope) = rng.normal(size=400), rng.normal(size=(2, 20))[:, group]
    y = rng.poisson(rng.gamma(5, np.exp(1 + level / 2 + 0.6 * slope * x) / 5))
    table = pl.DataFrame({"y": y * (rng.random(400) > extra_zeros), "x": x, "g": group})
    found, fit = studied(table, outcome="y", group="g", predictors=["x"])
    assert any("zero" in each["family"] for each in found["models"]) == bool(extra_zeros)
    assert fit.model["family"] == "zero_inflated_" * bool(extra_zeros) + "negbinomial"
