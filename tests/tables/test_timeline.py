from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.tables.timeline import timeline_of

MONDAY = date(2024, 1, 1)


@pytest.mark.parametrize(
    ("times", "period", "per_year", "positions", "labels"),
    [
        ([1985, 1982, 1983], None, None, [3, 0, 1], ["1982", "1983"]),
        ([1982.0, 1983.0, 1985.0], None, None, [0, 1, 3], ["1982", "1983"]),
        ([2000, 2002, 2004, 2008, 2010], None, None, [0, 1, 2, 4, 5], ["2000", "2002"]),
        ([2020.0, 2020.083, 2020.167, 2020.5], None, None, [0, 1, 2, 6], ["2020", "2020.0833"]),
        (["1981-12", "1982-01", "1982-03"], "month", 12, [0, 1, 3], ["1981-12", "1982-01"]),
        (["2020Q4", "2021-Q1", "2021 Q3"], "quarter", 4, [0, 1, 3], ["2020-Q4", "2021-Q1"]),
        ([date(2020, 1, 31), date(2020, 2, 29)], "month", 12, [0, 1], ["2020-01", "2020-02"]),
        ([date(year, 1, 1) for year in (1990, 1991, 1993)], "year", 1, [0, 1, 3], ["1990", "1991"]),
        (
            [MONDAY + timedelta(7 * k) for k in (0, 1, 3)],
            "week",
            52.18,
            [0, 1, 3],
            ["2024-01-01", "2024-01-08"],
        ),
        ([MONDAY + timedelta(k) for k in (0, 1, 3)], "day", 365.24, [0, 1, 3], ["2024-01-01", "2024-01-02"]),
    ],
)
def test_times_find_their_grid_and_a_gap_keeps_its_place(times, period, per_year, positions, labels):
    timeline = timeline_of("t", pl.Series(times))
    assert (timeline.period, timeline.per_year) == (period, pytest.approx(per_year, abs=0.01))
    assert timeline.positions("t", pl.Series(times)).tolist() == positions
    assert (timeline.count, timeline.labels(np.arange(2))) == (max(positions) + 1, labels)
    beyond = np.array([-3, 40])
    assert timeline.positions("t", timeline.times(beyond)).tolist() == beyond.tolist()


@pytest.mark.parametrize(
    ("times", "code"),
    [
        ([0.13, 0.9, 1.42, 3.77], "irregular_times"),
        ([date(2020, 1, 2), date(2020, 2, 3), date(2020, 3, 2), date(2020, 4, 1)], "irregular_times"),
        ([202011, 202012, 202101], "wrong_type"),
        (["2020-01", "2020-13"], "wrong_type"),
        ([True, False], "wrong_type"),
    ],
)
def test_irregular_times_and_other_values_are_refused(times, code):
    with pytest.raises(InputError) as caught:
        timeline_of("t", pl.Series(times))
    assert caught.value.code == code


@pytest.mark.parametrize(("time", "words"), [(1995, "steps of 10"), (MONDAY, "must hold numbers")])
def test_a_new_time_must_be_on_the_grid(time, words):
    with pytest.raises(InputError, match=words):
        timeline_of("t", pl.Series([1980, 1990, 2000])).positions("t", pl.Series([time]))
