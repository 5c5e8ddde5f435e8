from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.time_series.counts import read_counts
from riskfit.analyses.time_series.job import TIME_SERIES
from riskfit.analyses.time_series.spec import TimeSeriesSpec
from riskfit.errors import InputError
from riskfit.jobs import Task

MONTHS = pl.date_range(date(2020, 1, 1), date(2022, 12, 1), "1mo", eager=True)
TABLE = pl.DataFrame(
    {"t": MONTHS, "n": np.arange(36) % 5, "hours": 9, "law": np.arange(36) >= 24, "site": "A"}
)
DAILY = pl.DataFrame({"t": pl.date_range(date(2020, 1, 1), date(2023, 12, 31), eager=True)})
T, EVENTS = pl.col("t"), {"count": None, "every": "month"}


def read(table, **spec):
    return read_counts(table, TimeSeriesSpec(**{"time": "t", "count": "n"} | spec))


def codes(counts):
    return [each.code for each in counts.findings]


def test_events_are_counted_by_period_and_series_with_zeros_between():
    days = [date(2020, 1, 20), date(2020, 1, 31), date(2020, 3, 1), date(2020, 6, 2)]
    counts = read(
        pl.DataFrame({"t": days, "site": [7, 7, 10, 7]}), **EVENTS, by="site", until=date(2020, 7, 31)
    )
    assert counts.names == [7, 10]
    assert counts.events.T.tolist() == [[2, 0, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 0, 0]]
    assert counts.seen.all()


def test_a_part_of_a_period_does_not_pass_for_a_fall():
    counts = read(DAILY.filter(T.is_between(date(2020, 1, 20), date(2020, 12, 9))), **EVENTS)
    assert counts.events[:, 0].tolist() == [29, 31, 30, 31, 30, 31, 31, 30, 31, 30]
    assert "2020-01 and of 2020-12" in counts.findings[0].detail
    assert read(DAILY, **EVENTS).periods == 48
    assert read(DAILY.head(350), **EVENTS, until=date(2020, 12, 31)).periods == 12
    assert read(DAILY.head(365), **EVENTS, until=date(2020, 12, 30)).periods == 11


def test_a_short_silence_is_reported_and_an_absent_row_is_no_zero():
    assert codes(read(DAILY.filter(T.dt.truncate("1mo") != date(2021, 4, 1)), **EVENTS)) == ["empty_periods"]
    counts = read(TABLE.filter(T.ne(date(2021, 4, 1))))
    assert (codes(counts), np.flatnonzero(~counts.seen).tolist()) == (["gaps"], [15])


def test_rows_that_wait_for_their_counts_are_what_a_forecast_starts_with():
    counts = read(TABLE.with_columns(n=pl.when(T.dt.year() < 2022).then("n")))
    assert (counts.periods, codes(counts)) == (24, [])


@pytest.mark.parametrize(
    ("times", "intervention"),
    [
        (MONTHS.dt.to_string("%Y-%m"), "2022-01"),
        (MONTHS.dt.month_end(), "2022-01-01"),
        (np.arange(1990, 2026), "2014"),
        (pl.date_range(date(1990, 1, 1), date(2025, 1, 1), "1y", eager=True), 2014),
        ([*range(202033, 202054), *range(202101, 202116)], 202104),
    ],
)
def test_an_intervention_is_written_as_the_times_are(times, intervention):
    assert read(TABLE.with_columns(t=pl.Series(times)), intervention=intervention).start == 24


@pytest.mark.parametrize(
    ("table", "spec", "code"),
    [
        (TABLE.head(5), {}, "too_few_periods"),
        (TABLE, {"intervention": "2020-04"}, "too_few_periods"),
        (TABLE, {"intervention": "2023-01"}, "too_few_periods"),
        (TABLE.with_columns(T + timedelta(1) * pl.col("n")), {}, "irregular_times"),
        (TABLE.with_columns(t=(np.arange(36) * 1.7).astype(int)), {}, "irregular_times"),
        (pl.concat([TABLE, TABLE.tail(1)]), {}, "duplicate_times"),
        (TABLE.with_columns(n=0), {}, "constant_response"),
        (TABLE.with_columns(n=0.5), {}, "invalid_value"),
        (TABLE.with_columns(hours=0), {"exposure": "hours"}, "zero_exposure"),
        (TABLE.with_columns(hours=2), {"trials": "hours"}, "invalid_value"),
        (TABLE, {"intervention": "2022-01", "predictors": ["law"]}, "constant_predictor"),
        (TABLE, {"intervention": "2022-01", "by": "site", "treated": ["B"]}, "unknown_level"),
        (TABLE, {"every": "week"}, "irregular_times"),
        (TABLE, {"count": None}, "invalid_model"),
        (TABLE.rename({"law": "^a$"}), {"predictors": ["^a$"]}, "unusable_name"),
        (TABLE, {"cycle": 12}, "invalid_model"),
        (TABLE, EVENTS | {"exposure": "hours"}, "invalid_model"),
        (DAILY.select(pl.when(T.dt.year() != 2021).then(T)), EVENTS, "missing_keys"),
        (DAILY.filter(T.dt.year() != 2021), EVENTS, "empty_periods"),
        (pl.DataFrame({"t": [date(2020, 1, 1), date.max]}), EVENTS, "invalid_value"),
        (DAILY.head(3), EVENTS, "too_few_periods"),
        (DAILY, EVENTS | {"every": "day", "until": "2040-01-01"}, "too_many_periods"),
        (DAILY.with_row_index("site"), EVENTS | {"by": "site"}, "too_many_series"),
    ],
)
def test_refusals(table, spec, code):
    with pytest.raises(InputError) as raised:
        TIME_SERIES.resolve(Task(table, TimeSeriesSpec(**{"time": "t", "count": "n"} | spec)))
    assert raised.value.code == code
    assert raised.value.pointer


@pytest.mark.parametrize(("every", "seasons"), [("day", 2), ("week", 1), ("quarter", 1), ("year", 0)])
def test_each_period_gets_the_seasons_that_it_can_have(every, seasons):
    days = pl.DataFrame({"t": pl.date_range(date(2018, 1, 1), date(2023, 12, 31), "5d", eager=True)})
    names = TIME_SERIES.resolve(Task(days, TimeSeriesSpec(time="t", every=every))).parameters
    assert sum(name.startswith("sd_season") for name in names) == seasons


def test_the_last_weeks_of_a_busy_year_are_missed_and_a_weekend_is_not():
    days = pl.DataFrame({"t": pl.date_range(date(2015, 1, 1), date(2023, 12, 31), eager=True)})
    weekdays, yearly = pl.concat([days.filter(T.dt.weekday() < 6)] * 5), EVENTS | {"every": "year"}
    assert read(weekdays, **yearly).periods == 9
    assert read(weekdays.filter(T.lt(date(2023, 11, 29))), **yearly).periods == 8


@pytest.mark.parametrize(
    ("dated", "every", "periods"),
    [
        (T.dt.to_string("%Y-%m"), "month", 48),
        (T.dt.to_string("%Y-%m"), "quarter", 16),
        (T.dt.month_end(), "month", 48),
        (T.dt.truncate("1y").dt.offset_by(pl.format("{}q", T.dt.quarter() - 1)), "quarter", 16),
    ],
)
def test_events_that_are_dated_by_month_cover_their_months(dated, every, periods):
    counts = read(DAILY.select(t=dated), count=None, every=every)
    assert (counts.periods, codes(counts)) == (periods, [])
    with pytest.raises(InputError, match="cannot be counted by week"):
        read(DAILY.select(t=dated), count=None, every="week")


def test_a_series_that_joins_or_leaves_a_list_is_reported():
    parts = {"A": DAILY, "B": DAILY.tail(700), "C": DAILY.head(1300)}
    table = pl.concat([part.with_columns(site=pl.lit(name)) for name, part in parts.items()])
    (found,) = read(table, **EVENTS, by="site").findings
    assert "of 'B' is dated 2020-01 to 2021-12" in found.detail
    assert "'C'" in found.detail


@pytest.mark.parametrize("stray", [date(2019, 6, 1), date(2024, 6, 30)])
def test_one_misdated_event_does_not_silently_add_empty_periods(stray):
    assert codes(read(pl.concat([DAILY, pl.DataFrame({"t": [stray]})]), **EVENTS)) == ["empty_periods"]


def test_a_rule_that_begins_inside_a_period_is_reported():
    assert codes(read(DAILY, **EVENTS, intervention="2023-01-28")) == ["split_period"]
    assert not codes(read(DAILY, **EVENTS, intervention="2023-01"))
    assert not codes(read(TABLE.with_columns(T.dt.month_end()), intervention="2022-01-31"))
