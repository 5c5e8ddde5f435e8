from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from harness.series import months, wandering
from riskfit.analyses.rates.answer import rates
from riskfit.analyses.rates.question import RatesQuestion
from riskfit.errors import InputError


def answer(columns, **question):
    return rates(pl.DataFrame(columns), RatesQuestion(**question))


def test_the_rate_pools_and_the_mean_row_rate_does_not():
    (row,) = answer({"y": [1, 10, 0], "n": [1, 100, 0]}, events="y", trials="n", scale=100).data
    assert (row.rate, row.mean_row_rate, row.rows) == pytest.approx((1100 / 101, 55, 2))


@pytest.mark.parametrize("events", [0, 3, 20])
def test_single_trials_get_the_exact_binomial_interval(events):
    outcomes = ["died"] * events + ["lived"] * (20 - events)
    (row,) = answer({"y": outcomes}, events="y == 'died'", level=0.9).data
    assert (row.lower, row.upper) == pytest.approx(stats.binomtest(events, 20).proportion_ci(0.9))


def test_a_lone_count_gets_the_exact_poisson_interval_and_a_warning():
    found = answer({"y": [7], "km": [2e6]}, events="y", exposure="km", per=1e6)
    assert (found.data[0].lower, found.data[0].upper) == pytest.approx(
        stats.chi2.ppf([0.025, 0.975], [14, 16]) / 4
    )
    assert "too narrow" in found.notes[0]


def test_an_overdispersed_interval_agrees_with_the_bootstrap():
    random = np.random.default_rng(2)
    n = random.integers(1, 200, 600)
    y = random.binomial(n, random.beta(0.5, 0.3, 600))
    (row,) = answer({"y": y, "n": n}, events="y", trials="n").data
    picks = random.integers(0, 600, (4000, 600))
    expected = np.quantile(y[picks].sum(axis=1) / n[picks].sum(axis=1), [0.025, 0.975])
    assert (row.lower, row.upper) == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize("denominator", ["trials", "exposure"])
def test_intervals_cover_the_truth_under_overdispersion(denominator):
    random, group = np.random.default_rng(3), np.repeat(np.arange(2000), 15)
    n = random.integers(5, 100, len(group))
    y = random.binomial(n, random.beta(1, 3, len(group)))
    data = answer({"g": group, "y": y, "n": n}, events="y", by="g", **{denominator: "n"}).data
    assert 0.93 < np.mean([row.lower < 0.25 < row.upper for row in data]) < 0.98


def test_trend_bands_and_yearly_intervals_cover_a_curved_truth():
    random, years = np.random.default_rng(4), np.tile(np.arange(30), 60)
    truth = 50 * np.exp(0.5 * np.sin(years / 6))
    y = random.poisson(truth * random.gamma(10, 0.1, len(years)))
    data = answer(
        {"g": np.repeat(np.arange(60), 30), "year": years, "y": y}, events="y", by=["year", "g"]
    ).data
    assert (
        np.mean([row.trend.lower < value < row.trend.upper for row, value in zip(data, truth, strict=True)])
        > 0.92
    )
    assert np.mean([row.lower < value < row.upper for row, value in zip(data, truth, strict=True)]) > 0.93
    assert np.mean([row.trend.rate for row in data] / truth) == pytest.approx(1, abs=0.02)


def wandering_rates(ratio, rho=0.7, sd=0.2):
    """The rates of 40 series of 40 years, which wander about a steady change from 200 to `ratio` times it."""
    random, truth = np.random.default_rng(5), 200 * np.geomspace(1, ratio, 40)
    y = random.poisson(truth * np.exp([wandering(random, 40, rho, sd) for _ in range(40)]))
    series, year = np.indices(y.shape)
    found = answer({"g": series.ravel(), "year": year.ravel(), "y": y.ravel()}, events="y", by=["g", "year"])
    lower, upper = np.array([(row.trend.lower, row.trend.upper) for row in found.data]).T.reshape(2, 40, 40)
    return found, np.mean((lower < truth) & (truth < upper)), np.mean(lower.max(axis=1) > upper.min(axis=1))


def test_a_series_that_merely_wanders_gets_no_confident_trend_but_a_real_fall_does():
    found, held, confident = wandering_rates(1)
    assert (held > 0.9, confident <= 0.1, "come in runs" in " ".join(found.notes)) == (True, True, True)
    _, held, confident = wandering_rates(0.1)
    assert (held > 0.9, confident > 0.85) == (True, True)


def test_a_random_walk_seldom_gets_a_confident_trend_but_a_faint_and_steady_one_does():
    _, held, confident = wandering_rates(1, rho=1, sd=0.08)
    assert (held > 0.85, confident <= 0.2) == (True, True)
    assert wandering_rates(0.85, rho=0, sd=0)[2] > 0.7
    assert wandering_rates(0.2, rho=1, sd=0.05)[2] > 0.85


@pytest.mark.parametrize(("periods", "ratio"), [(24, 1), (120, 1), (120, 0.7)])
def test_a_season_is_no_trend_and_hides_none(periods, ratio):
    truth, cycle = 200 * np.geomspace(1, ratio, periods), 0.3 * np.sin(np.arange(periods) * np.pi / 6)
    y = np.random.default_rng(1).poisson(truth * np.exp(cycle))
    found = answer({"month": months(periods), "y": y}, events="y", by="month")
    lower, upper = np.array([(row.trend.lower, row.trend.upper) for row in found.data]).T
    assert ((0.75 * truth < lower) & (lower < truth) & (truth < upper) & (upper < 1.3 * truth)).all()
    assert "follows the season" in found.notes[0]


def test_a_long_run_of_zeros_has_a_bounded_band():
    data = answer({"year": range(30), "y": [0] * 25 + [1, 0, 3, 2, 5]}, events="y", by="year").data
    assert max(row.trend.upper for row in data) < 200


def test_a_periods_interval_and_change_allow_for_a_shock_that_its_rows_share():
    random, year = np.random.default_rng(6), np.repeat(np.arange(200), 30)
    y = random.poisson(50 * random.lognormal(0, 0.15, 200)[year])
    data = answer({"year": year, "y": y}, events="y", by="year").data
    assert 0.9 < np.mean([row.lower < 50 < row.upper for row in data]) < 0.99
    assert 0.9 < np.mean([row.change.lower < 1 < row.change.upper for row in data[1:]]) < 0.99


def test_a_change_in_a_wandering_series_is_judged_by_how_far_neighbours_differ():
    random = np.random.default_rng(7)
    y = random.poisson(5000 * np.exp(wandering(random, 400, 0.8, 0.1)))
    changes = [row.change for row in answer({"year": range(400), "y": y}, events="y", by="year").data[1:]]
    widths = [np.log(change.upper / change.lower) for change in changes]
    assert np.mean(widths) == pytest.approx(2 * 1.96 * np.diff(np.log(y)).std(), rel=0.2)


def test_the_trend_of_steady_growth_is_that_growth():
    years = np.arange(12)
    data = answer({"year": years + 2000, "y": np.rint(1e5 * 1.1**years)}, events="y", by="year").data
    assert [row.trend.rate for row in data] == pytest.approx(1e5 * 1.1**years, rel=1e-4)


def test_change_is_on_the_period_just_before_in_the_same_group():
    columns = {"g": list("aaab"), "year": [2001, 2002, 2004, 2005], "y": [400, 300, 5, 6]}
    found = answer(columns, events="y", by="g", time="year")
    assert [row.change is None for row in found.data] == [True, False, True, True]
    change = found.data[1].change
    assert (change.difference, change.percent, change.ratio) == (-100, -25, 0.75)
    shares = np.array(stats.binomtest(300, 700).proportion_ci())
    assert (change.lower, change.upper) == pytest.approx(shares / (1 - shares), rel=0.01)
    assert "1 period had no rows" in found.notes[0]


def test_rows_are_counted_by_month():
    days = [date(2020, 1, 5), date(2020, 1, 31), date(2020, 2, 1)]
    data = answer({"day": days}, by="day", every="month").data
    assert [(row.group["day"], row.rate) for row in data] == [(date(2020, 1, 1), 2), (date(2020, 2, 1), 1)]
    assert data[1].change.ratio == 0.5


@pytest.mark.parametrize(("y", "n"), [(3, 2), (-1, 2), (0.5, 2), (1, 0), (None, 2), (1, 2.5)])
def test_an_impossible_or_missing_row_is_named(y, n):
    columns = {"y": pl.Series([1, y], dtype=pl.Float64), "n": pl.Series([2, n], dtype=pl.Float64)}
    with pytest.raises(InputError, match=r"(?i)row 2"):
        answer(columns, events="y", trials="n")


SIZES = st.sampled_from([0, 0, 1, 2, 50, 10**9, 2**53])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 4, 5, 6, 10**6]), SIZES, SIZES), min_size=1, max_size=14),
    st.sampled_from(["trials", "exposure"]),
)
def test_any_counts_give_finite_ordered_figures(rows, denominator):
    years, events, others = map(np.array, zip(*rows, strict=True))
    with suppress(InputError):
        columns = {"year": years, "y": events, "n": events + others}
        for row in answer(columns, events="y", by="year", **{denominator: "n"}).data:
            for band in filter(None, [row, row.trend]):
                assert 0 <= band.lower <= band.rate <= band.upper < np.inf


def test_a_change_is_on_the_period_that_was_asked_for():
    found = answer({"day": [date(2020, 1, 1), date(2020, 4, 30)]}, time="day", every="month")
    assert found.data[1].change is None
    assert "2 periods had no rows" in found.notes[0]


def test_counts_for_part_of_a_year_are_pointed_out():
    days = [date(2020, 1, 3), date(2020, 12, 30), date(2021, 3, 1)]
    assert "whole year from '2021-01-01'" in answer({"day": days}, time="day", every="year").notes[0]
    assert "whole year" not in " ".join(answer({"day": days[:2]}, time="day", every="year").notes)


def test_a_change_by_year_and_month_says_what_it_is_on():
    assert "same 'month'" in answer({"year": [2020, 2021], "month": [1, 1]}, by=["year", "month"]).notes[0]


def test_months_written_as_text_are_a_time():
    found = answer({"month": ["2020-12", "2021-01"], "y": [2, 4]}, events="y", time="month")
    assert [each.group["month"] for each in found.data] == [date(2020, 12, 1), date(2021, 1, 1)]
    assert found.data[1].change.ratio == 2
