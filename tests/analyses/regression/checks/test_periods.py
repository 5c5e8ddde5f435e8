from datetime import date, timedelta

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.analyses.regression.checks.truths import findings, rng

MONTHS = [f"{2010 + at // 12}-{1 + at % 12:02}" for at in range(96)]


def wander(size, rho, sd):
    return lfilter([sd * np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(2).normal(size=size))


def cures(columns, eta, formula="y ~ 1", values=None):
    """The formulas that the checks over time propose, for Poisson counts about a flat fit."""
    y = rng().poisson(30 * np.exp(eta))
    found = findings(
        formula, "poisson", {**columns, "y": y}, {"b_Intercept": np.log(y.mean()), **(values or {})}
    )
    codes = ("autocorrelation", "seasonality", "shared_periods")
    return {code: each.next_model["formula"] for code, each in found.items() if code in codes}


def test_a_level_that_wanders_leads_to_ar1_and_independent_shocks_do_not():
    years = {"year": np.arange(1900, 2020)}
    assert cures(years, wander(120, 0.8, 0.3)) == {"autocorrelation": "y ~ ar1(year)"}
    assert not cures(years, wander(120, 0, 0.3))


def test_shocks_that_a_periods_rows_share_are_found():
    period = np.repeat(np.arange(12), 25)
    assert cures({"year": 2000 + period}, wander(12, 0, 0.15)[period]) == {"shared_periods": "y ~ ar1(year)"}
    assert not cures({"year": 2000 + period}, wander(300, 0, 0.15))


@pytest.mark.parametrize(
    ("columns", "term"),
    [
        ({"month": MONTHS}, "season(month)"),
        (
            {"year": 2010 + np.arange(96) // 12, "month": 1 + np.arange(96) % 12},
            "season(date(year, month, 1))",
        ),
    ],
)
def test_a_season_is_told_from_a_level_that_wanders(columns, term):
    assert cures(columns, 0.3 * np.cos(np.arange(96) * np.pi / 6)) == {"seasonality": f"y ~ {term}"}
    assert list(cures(columns, wander(96, 0.8, 0.3))) == ["autocorrelation"]


def test_a_weekly_cycle_is_found_in_days():
    days = [date(2020, 1, 1) + timedelta(at) for at in range(200)]
    found = cures({"day": days}, 0.4 * (np.arange(200) % 7 == 3))
    assert found == {"seasonality": 'y ~ season(day, period="week")'}


def test_sites_that_drift_apart_each_get_a_series():
    site, year = np.divmod(np.arange(400), 20)
    values = {f"r_site[{at},Intercept]": 0.001 * (at - 10) for at in range(20)}
    drift = wander((20, 20), 0.7, 0.3)
    drift -= drift.mean(axis=0)
    found = cures({"site": site, "year": 2000 + year}, drift.ravel(), "y ~ (1 | site)", values)
    assert found == {"autocorrelation": "y ~ (1 | site) + ar1(year, by=site)"}


def test_a_missing_time_does_not_switch_the_checks_off():
    found = cures({"year": [None, *range(1901, 2020)]}, wander(120, 0.8, 0.3))
    assert found == {"autocorrelation": "y | weights(not is_missing(year)) ~ ar1(year)"}


@pytest.mark.parametrize("name", ["birth_year", "YOB", "yearVeh", "Model Year", "year_built"])
def test_the_year_that_a_person_or_a_thing_dates_from_is_not_the_tables_time(name):
    years, eta = np.arange(1900, 2020), wander(120, 0.8, 0.3)
    assert not cures({name: years}, eta)
    assert cures({name: rng().permutation(years), "year": years}, eta) == {"autocorrelation": "y ~ ar1(year)"}
