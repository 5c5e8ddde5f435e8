import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from riskfit.charts.figures import beside, ends, per_one, risk_name, spread, value_names
from riskfit.charts.labels import called, labelled, relabelled
from riskfit.posterior.estimates import Estimate


def estimate(lower, median, upper):
    return Estimate(mean=None, sd=None, median=median, lower=lower, upper=upper)


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((0.5712, 0.6689, 0.7831), "0.67 (0.57 to 0.78)"),
        ((1000.21, 1000.52, 1000.93), "1,000.52 (1,000.21 to 1,000.93)"),
        ((0.0031, 2.2, 250.0), "2 (0.003 to 250)"),
        ((-1.0, -0.0001, 1.0), "0.0 (−1.0 to 1.0)"),
        ((1e-9, 2.5e-9, 4e-9), "2.5e-09 (1.0e-09 to 4.0e-09)"),
        ((0.0, 3.0, None), "3.00 (0 to –)"),
    ],
)
def test_figures_have_the_digits_that_their_interval_bears(figures, text):
    assert spread(estimate(*figures)) == text


def test_two_figures_that_differ_clearly_are_not_written_alike():
    difference = estimate(0.1, 0.2, 0.35)
    assert [beside(each, difference) for each in (100.2, 100.4, 1.234)] == ["100.2", "100.4", "1.23"]
    assert beside(0.9996, estimate(0.9993, 0.9996, 0.9998), percent=True) == "99.96%"


@seed(1)
@given(st.floats(-1, 1), st.floats(1e-6, 1), st.integers(-30, 30))
def test_rounding_never_moves_a_limit_by_more_than_a_twentieth_of_the_width(centre, width, power):
    values = [each * 10.0**power for each in (centre, centre - width / 2, centre + width / 2)]
    written = ends(estimate(values[1], values[0], values[2]))
    read = [float(text.replace("−", "-").replace(",", "")) for text in written]
    assert read == pytest.approx(values, abs=0.051 * width * 10.0**power)


def test_months_lose_their_day_but_a_lone_date_keeps_it():
    assert value_names("2020-01-01", "2021-03-01") == ["2020-01", "2021-03"]
    assert value_names("2020-01-01", "2021-03-02") == ["2020-01-01", "2021-03-02"]
    assert value_names("2020-01-01") == ["2020-01-01"]


def test_a_label_stands_for_a_column_and_never_for_the_english_word():
    with labelled({"labels": {"year": r"\1 'site'", "site": "depot"}}):
        assert (
            relabelled("Each year, 'year' and 'site' differ.")
            == r"Each year, '\1 'site'' and 'depot' differ."
        )
        assert called("region:site") == "region:depot"
    assert called("site") == "site"


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ("miles", "per mile"),
        ("flight hours", "per flight hour"),
        ("km²", "per km²"),
        ("million miles", "per million miles"),
        ("thousands of miles", "per unit of thousands of miles"),
        ("mass", "per unit of mass"),
    ],
)
def test_a_rate_is_per_one_of_a_unit_only_where_the_name_is_plainly_one(size, words):
    assert per_one(size) == words


def test_a_risk_is_within_a_time_only_where_the_response_names_its_unit():
    assert risk_name("days", 3000) == "risk of the event within 3,000 days"
    assert risk_name("age", 65) == "risk of the event before age passes 65"
