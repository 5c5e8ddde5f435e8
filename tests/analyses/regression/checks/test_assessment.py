import json

import numpy as np
import polars as pl
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from riskfit.analyses.regression.checks.assessment import run_checks
from riskfit.analyses.regression.checks.loo_pit import loo_pit, pit_values
from riskfit.analyses.regression.sample import sample_of
from riskfit.errors import InputError
from riskfit.model.families import FAMILIES
from tests.analyses.regression.checks.truths import at, rng
from tests.analyses.regression.invented import of_family, table


def checks(data, fit, by=None):
    return run_checks(fit.stored(), data, by, 1)


def named(statistics):
    return {each.name: each for each in statistics}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_its_statistics_bands_and_groups(family):
    report = checks(table(), of_family(family))
    support = FAMILIES[family].support
    grades = table()["grade"].replace_strict({"low": 1, "mid": 2, "high": 3})
    y = grades if support == "ordered" else table()[of_family(family).built.design.response.label]
    found = named(report.statistics)
    assert [found[name].observed for name in ("mean", "sd", "zeros", "max")] == pytest.approx(
        [y.mean(), y.std(), (y == 0).mean(), y.max()]
    )
    assert [point.observed for point in report.ecdf] == [(y <= point.value).mean() for point in report.ecdf]
    north = next(group for group in report.groups if group.level == "north")
    assert named(north.statistics)["sd"].observed == pytest.approx(y.filter(table()["g"] == "north").std())
    assert (report.calibration is not None) == (support in ("binary", "successes"))


def test_replicates_follow_the_closed_form_with_offsets_weights_and_empty_rows():
    t, w, y = np.array([0, 0.5, 1, 4]), np.array([9, 20, 30, 10]), np.array([0, 0, 1, 5])
    data, fit = at("y | weights(w) ~ offset(log(t))", "poisson", {"t": t, "w": w, "y": y}, {"b_Intercept": 0})
    report, (t, w, y) = checks(data, fit), (t[1:], w[1:], y[1:])
    found = named(report.statistics)
    assert (report.observations, found["mean"].observed) == (60, pytest.approx(w @ y / 60))
    assert found["mean"].replicated.sd == pytest.approx(np.sqrt(w @ t) / 60, rel=0.07)
    total = stats.poisson(w @ t)
    assert found["mean"].p == pytest.approx(total.sf(w @ y) + total.pmf(w @ y) / 2, abs=0.05)
    assert found["zeros"].replicated.mean == pytest.approx(w @ np.exp(-t) / 60, abs=0.01)
    assert found["dispersion"].observed == pytest.approx(
        w @ ((y - t) ** 2 / (t + 0.5)) / (w @ (t / (t + 0.5)))
    )
    for point in report.ecdf:
        assert point.replicated.mean == pytest.approx(w @ stats.poisson.cdf(point.value, t) / 60, abs=0.01)


def test_rows_with_no_trials_are_neither_zeros_nor_at_the_bound():
    data, fit = at(
        "y | trials(n) ~ 1", "binomial", {"y": [0, 0, 2, 3], "n": [0, 0, 4, 3]}, {"b_Intercept": 0}
    )
    found = named(checks(data, fit).statistics)
    assert (found["zeros"].observed, found["at_upper_bound"].observed) == (0, 0.5)


def test_calibration_gives_the_event_rate_in_each_tenth_of_risk():
    x = rng().normal(size=500)
    y = (np.random.default_rng(2).logistic(size=500) < x).astype(int)
    report = checks(*at("y ~ x", "bernoulli", {"x": x, "y": y}, {"b_Intercept": 0, "b_x": 1}))
    tenths = np.argsort(x).reshape(10, 50)
    assert [each.observed for each in report.calibration] == pytest.approx(y[tenths].mean(axis=1))
    assert [each.predicted for each in report.calibration] == pytest.approx(
        stats.logistic.cdf(x[tenths]).mean(axis=1)
    )


def test_loo_pit_is_that_of_the_exact_fit_without_the_row():
    y = rng().normal(size=8)
    means = np.random.default_rng(1).normal(y.mean(), 8**-0.5, (4, 1000))
    _, fit = at("y ~ 1", "gaussian", {"y": y}, {"b_Intercept": means, "sigma": 1})
    sample = sample_of(fit.built.observations, 8, 0)
    values, k = pit_values(fit.built.design.layout, sample, fit.draws.of, 4000, 0)
    exact = stats.norm.cdf(sample.response, (y.sum() - sample.response) / 7, np.sqrt(8 / 7))
    assert values == pytest.approx(exact, abs=0.025)
    assert k == pytest.approx(
        array_stats.psislw(stats.norm.logpdf(sample.response[:, None], means.ravel()))[1], abs=0.01
    )
    assert loo_pit(values, k).distance == pytest.approx(stats.kstest(values, "uniform").statistic)


def test_a_column_that_the_model_ignores_is_proposed_as_a_group():
    region = np.resize(["a", "b", "c", "d"], 400)
    columns = {"^r.*$": region, "y": rng().binomial(1, np.where(region == "a", 0.8, 0.4))}
    data, fit = at("y ~ 1", "bernoulli", columns, {"b_Intercept": 0})
    [found] = checks(data, fit, "^r.*$").findings
    assert (found.code, found.next_model["formula"]) == ("group_differences", "y ~ (1 | `^r.*$`)")
    assert not checks(data, fit, "y").findings


def test_overdispersion_alone_does_not_make_groups_differ():
    columns = {"region": np.arange(400) % 20, "y": rng().negative_binomial(0.5, 0.5 / 10.5, 400)}
    data, fit = at("y ~ 1", "poisson", columns, {"b_Intercept": np.log(columns["y"].mean())})
    assert "group_differences" not in [each.code for each in checks(data, fit, "region").findings]


def test_a_column_with_too_many_values_is_refused():
    data, fit = at("y ~ 1", "poisson", {"y": np.arange(1001)}, {})
    with pytest.raises(InputError, match="'y' has 1,001 different values"):
        checks(data, fit, "y")


@pytest.mark.parametrize("family", ["poisson", "hurdle_negbinomial", "lognormal", "gamma"])
def test_replicates_under_a_very_wide_prior_leave_no_nan(family):
    wide = {"b_Intercept": rng().normal(0, 500, (4, 1000))}
    data, fit = at("y ~ 1", family, {"y": [1, 2, 7], "g": ["a", "a", None]}, wide, prior_only=True)
    report = checks(data, fit, "g")
    json.dumps(report.model_dump(), allow_nan=False)
    assert named(report.statistics)["mean"].p == pytest.approx(0.5, abs=0.3)
    assert (report.loo_pit, [group.level for group in report.groups]) == (None, ["a", "(missing)"])


def test_one_row_can_be_checked():
    data = pl.DataFrame({"y": [1]})
    assert checks(*at("y ~ 1", "bernoulli", data.to_dict(), {})).observations == 1
