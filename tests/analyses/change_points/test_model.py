from datetime import date

import polars as pl
import pytest

from riskfit.analyses.change_points.model import build_model
from riskfit.analyses.change_points.series import MAX_PERIODS, ChangePointSpec
from riskfit.errors import InputError

COLUMNS = {"year": [2001, 2002, 2003, 2004, 2005], "y": [4, 0, 7, 2, 3], "n": [10, 10, 10, 10, 10]}


def build(columns=None, **spec):
    table = pl.DataFrame(COLUMNS | (columns or {}), strict=False)
    return build_model(table, ChangePointSpec(**{"time": "year", "count": "y"} | spec))


@pytest.mark.parametrize(
    ("columns", "spec", "cause"),
    [
        ({}, {"time": "yaer"}, "Did you mean 'year'"),
        ({}, {"count": "year"}, "different columns"),
        ({"year": list("abcde")}, {}, "'a', which is not a time, in row 1"),
        ({"year": ["01-02-03", "02-02-03", "03-02-03", "04-02-03", "05-02-03"]}, {}, "not a time"),
        ({"year": [1, 2, 3, 4, 1e300]}, {}, "run together, in row 5"),
        ({"year": [1, 2, None, 4, 5]}, {}, "'year' is missing in row 3"),
        ({"year": [1, 2, 2, 4, 5]}, {"missing": "drop"}, "both row 2 and row 3"),
        ({"y": [1, None, 2, None, 3]}, {}, "'y' is missing in row 2 and 1 more"),
        ({"y": [1, None, 2, None, 3]}, {"missing": "drop"}, "at least 4 periods with data, and there are 3"),
        ({"y": [None] * 5}, {"missing": "drop"}, "there are 0"),
        ({"y": list("abcde")}, {}, "must hold numbers"),
        ({"y": [1, 2, -3, 4, 5]}, {}, "negative in row 3"),
        ({"y": [1, 2, 3.5, 4, 5]}, {}, "not a whole number in row 3"),
        ({"y": [0] * 5}, {}, "is 0 in every period"),
        ({"y": [10] * 5}, {"trials": "n"}, "equals 'n' in every period"),
        ({"y": [1, 2, 3, 4, 10**13]}, {}, "the limit is 1e\\+12"),
        ({"n": [10, 10, 6, 10, 10]}, {"trials": "n"}, "more than 'n' in row 3"),
        ({"n": [10, 10, 0, 10, 10]}, {"exposure": "n"}, "zero though there are events in row 3"),
        ({}, {"trials": "n", "exposure": "n"}, "not both"),
        ({}, {"family": "binomial"}, "needs `trials`"),
        ({}, {"family": "poisson", "trials": "n"}, "takes no `trials`"),
        ({}, {"changes": 5}, "at least 6 periods"),
        ({}, {"season": True}, "shows no such season"),
        ({}, {"season": 12}, "must outlast it"),
        ({}, {"changes": -1}, "from 0 to 12"),
        ({}, {"priors": {"rate": "gamma(1, 2)"}}, "must be logistic"),
        ({}, {"priors": {"rate": "logistic(0, 0.1)"}}, "b from 0.2"),
        ({}, {"priors": {"phi": "inv_gamma(1, 1)"}}, "has no 'phi'"),
        ({}, {"priors": {"p_change": 0.95}}, "less than 1"),
        ({name: list(range(MAX_PERIODS + 1)) for name in COLUMNS}, {}, "the limit is 4,000"),
    ],
)
def test_a_fault_is_refused_with_its_cause(columns, spec, cause):
    with pytest.raises(InputError, match=cause):
        build(columns, **spec)


@pytest.mark.parametrize("role", ["exposure", "trials"])
def test_a_period_with_nothing_at_risk_adds_nothing(role):
    series = build({"n": [10, 0, 10, 10, 10]}, **{role: "n"}).series
    assert (series.times.to_list(), series.findings) == ([2001, 2003, 2004, 2005], ())


def test_dropped_rows_are_reported_and_leave_a_gap():
    series = build({"y": [4, 1, None, 2, 3]}, missing="drop").series
    assert [finding.code for finding in series.findings] == ["rows_dropped", "gaps"]
    assert "1 in 'y'" in series.findings[0].detail


def test_months_written_as_text_are_dates():
    series = build({"year": ["2020-03", "2020-01", "2020-02", "2019-12", "2020-04"]}).series
    assert (series.times[0], series.counts.tolist(), series.findings) == (
        date(2019, 12, 1),
        [2, 0, 7, 4, 3],
        (),
    )


@pytest.mark.parametrize(
    ("every", "periods", "lengths"),
    [("1y", 30, []), ("3mo", 12, [365]), ("1mo", 10, []), ("1w", 60, [365]), ("1d", 400, [365, 7])],
)
def test_dates_imply_the_cycles_that_they_outlast(every, periods, lengths):
    dates = pl.date_range(date(2000, 1, 1), date(2040, 1, 1), every, eager=True).head(periods)
    model = build({"year": dates, "y": [1] * periods, "n": [1] * periods})
    assert ([round(cycle.length) for cycle in model.cycles], model.spec.season) == (lengths, bool(lengths))


def test_poisson_rates_are_exponential_with_the_mean_of_the_data():
    assert build(family="poisson").spec.priors.rate == "gamma(1, 0.3125)"
    assert (
        build(family="poisson", priors={"rate": "exponential(0.3125)"}).rate_prior
        == build(family="poisson").rate_prior
    )


@pytest.mark.parametrize(
    "text", ["logistic(log(1) - 2, 1/2)", " Logistic(-2., .5) ", "logistic(-2E+00,+5e-1)"]
)
def test_a_prior_is_written_as_for_a_regression(text):
    assert build(priors={"rate": text}).rate_prior.arguments == (-2, 0.5)
