import numpy as np
import polars as pl
import pytest
from scipy import stats

from harness.real_data import shared_file
from riskfit.analyses.rates.answer import rates
from riskfit.analyses.rates.question import RatesQuestion


def means(table, **question):
    return rates(pl.DataFrame(table), RatesQuestion(events="y", average="rows", **question)).data


def test_the_mean_of_real_crashes_rates_has_the_t_interval():
    table = pl.read_csv(shared_file("data/aircrashes.csv")).rename({"fatalities": "y"})
    [found], shares = means(table, trials="aboard"), (table["y"] / table["aboard"]).to_numpy()
    assert (found.events, found.denominator) == (table["y"].sum(), table["aboard"].sum())
    assert found.rate == pytest.approx(shares.mean()) == found.mean_row_rate
    assert (found.lower, found.upper) == pytest.approx(
        stats.ttest_1samp(shares, 0).confidence_interval(), abs=0.001
    )


@pytest.mark.parametrize("role", ["trials", "exposure"])
@pytest.mark.parametrize("rows", [5, 40])
def test_intervals_hold_the_rows_mean_where_large_rows_have_lower_rates(role, rows):
    rng, groups = np.random.default_rng(rows), 400
    n = rng.choice([2, 10, 150], groups * rows)
    typical = np.select([n == 2, n == 10], [0.8, 0.6], 0.1)
    risks = rng.beta(2 * typical, 2 * (1 - typical))
    y = rng.binomial(n, risks) if role == "trials" else rng.poisson(n * risks)
    found = means({"y": y, "n": n, "g": np.arange(len(y)) // rows}, by="g", **{role: "n"})
    assert 0.93 < np.mean([each.lower < 0.5 < each.upper for each in found]) < 0.995


def test_the_trend_follows_the_rows_mean_and_not_the_pooled_rate():
    rng, year = np.random.default_rng(0), np.repeat(np.arange(2000, 2020), 60)
    n = np.tile([4, 4, 400], 400)
    small = 0.9 - 0.03 * (year - 2000)
    found = means(
        {"y": rng.binomial(n, np.where(n == 4, small, 0.3)), "n": n, "year": year}, trials="n", by="year"
    )
    assert [each.trend.rate for each in found] == pytest.approx(2 / 3 * small[::60] + 0.1, abs=0.03)


def test_a_surveys_mean_is_weighted():
    table = {"y": [1, 10, 2, 30], "n": [1, 100, 4, 100], "w": [1, 2, 3, 4]}
    [found] = means(table, trials="n", survey={"weights": "w"})
    assert (found.rate, found.events, found.denominator) == pytest.approx((0.39, 147, 613))
