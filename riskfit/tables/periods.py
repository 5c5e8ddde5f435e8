"""Times as whole numbers of days, months or their own units, so that periods can be counted."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.wording import quoted

Period = Literal["year", "quarter", "month", "week", "day"]
_DURATIONS: dict[Period, str] = {"year": "1y", "quarter": "1q", "month": "1mo", "week": "1w", "day": "1d"}
_FIRST_YEAR, _LAST_YEAR = 1800, 2200
_TIME_NAME = re.compile(r"(?i)(?:^|[\W_])(?:year|yr|ano|año|jahr|année|period|time)(?:$|[\W_])")
_PART_OF_YEAR = re.compile(r"(?i)(?:^|[\W_])(?:month|quarter|week|m[eê]s|monat|mois)(?:$|[\W_])")


def are_years(*numbers: float) -> bool:
    """Whether the numbers all lie where the years of a record do."""
    return all(_FIRST_YEAR <= number <= _LAST_YEAR for number in numbers)


def holds_years(column: pl.Series) -> bool:
    return column.dtype.is_numeric() and bool(column.alias("").is_between(_FIRST_YEAR, _LAST_YEAR).all())


def is_time(name: str, values: pl.Series) -> bool:
    """Whether a key is evidently a time, though the caller has not said so."""
    if values.dtype != pl.Int64:
        return values.dtype == pl.Date
    return bool(
        _TIME_NAME.search(name) or (name.lower().startswith("year") and values.is_between(1000, 2200).all())
    )


def parts_of_year(names: Iterable[str]) -> list[str]:
    """The keys that, by their names, make a period together with a year."""
    return [name for name in names if _PART_OF_YEAR.search(name)]


def period_starts(dates: pl.Series, period: Period) -> pl.Series:
    """Gives the first day of each date's period. Weeks start on Monday."""
    return dates.dt.truncate(_DURATIONS[period])


@dataclass(frozen=True)
class Calendar:
    unit: Literal["own", "day", "month"]
    step: int  # units from one period to the next
    day: int = 1  # of the month that stands for it; 31 for its last

    def numbers(self, times: pl.Series) -> Ints:
        if self.unit == "month":
            return times.to_numpy().astype("datetime64[M]").astype(np.int64)
        return times.to_physical().to_numpy().astype(np.int64)

    def times(self, numbers: Ints) -> pl.Series:
        if self.unit != "month":
            return pl.Series(numbers if self.unit == "own" else numbers.astype("datetime64[D]"))
        starts = pl.Series(numbers.astype("datetime64[M]").astype("datetime64[D]"))
        return starts.dt.month_end() if self.day == 31 else starts.dt.offset_by(f"{self.day - 1}d")

    def number(self, time: int | date, name: str) -> int:
        if isinstance(time, date) == (self.unit == "own"):
            kind = "a whole number" if self.unit == "own" else "a date such as 2020-12-31"
            raise InputError("wrong_type", f"{name} must be {kind}, as the time is.")
        return int(self.numbers(pl.Series([time]))[0])


CALENDARS: dict[Period, Calendar] = {
    "year": Calendar("month", 12),
    "quarter": Calendar("month", 3),
    "month": Calendar("month", 1),
    "week": Calendar("day", 7),
    "day": Calendar("day", 1),
}


def partly_covered(dates: pl.Series, period: Period) -> list[date]:
    """The first and last period, where the dates start or end over a tenth of the way inside it."""
    ends = dates.drop_nulls().sort()[[0, -1]]
    starts = period_starts(ends, period)
    lengths = (starts.dt.offset_by(_DURATIONS[period]) - starts).dt.total_days()
    inside = (ends - starts).dt.total_days()
    uncovered = pl.Series([inside[0], lengths[1] - 1 - inside[1]])
    return starts.filter(10 * uncovered > lengths).unique(maintain_order=True).to_list()


def check_not_coded(name: str, distinct: pl.Series) -> None:
    """Refuses sorted times such as 202012, from which 202101 is one month away and not 89 periods."""
    months = distinct // 100 if distinct[0] > 10**7 else distinct
    is_coded = months.is_between(180_001, 220_012).all() and (months % 100).is_between(1, 53).all()
    if is_coded and (distinct // 100).n_unique() > 1:
        raise InputError(
            "wrong_type",
            f"The time {quoted(name)} holds codes such as {distinct[0]}, which are not evenly spaced. "
            "For months or days, upload the file again with the type date for it; otherwise number the "
            "periods 1, 2, 3 and so on.",
        )


def calendar_of(name: str, times: pl.Series, every: Period | None = None) -> Calendar:
    """The calendar that `every` names, or else the coarsest that fits the times, of which none is null."""
    if every:
        return CALENDARS[every]
    if times.dtype not in (pl.Int64, pl.Date) or (
        times.dtype == pl.Int64 and (times.cast(pl.Float64).abs() > 2**53).any()
    ):
        raise InputError(
            "wrong_type", f"The time {quoted(name)} must hold dates, or whole numbers such as years."
        )
    distinct = times.unique().sort()
    calendar = Calendar("own" if times.dtype == pl.Int64 else "day", 1)
    if calendar.unit == "own":
        check_not_coded(name, distinct)
    else:
        days = distinct.dt.day()
        if (distinct == distinct.dt.month_end()).all():
            calendar = Calendar("month", 1, 31)
        elif days.n_unique() == 1 and days[0] <= 28:
            calendar = Calendar("month", 1, days[0])
    spacing = int(np.gcd.reduce(np.diff(calendar.numbers(distinct))))
    # Years 2016 and 2018 lack 2017, but 1990, 2000 and 2010 are decades.
    usual = {"own": (100, 10, 5) if len(distinct) > 2 else (), "day": (7,), "month": (12, 3)}[calendar.unit]
    return Calendar(
        calendar.unit, next((step for step in usual if spacing and spacing % step == 0), 1), calendar.day
    )


def spans(calendar: Calendar, numbers: Ints, most: int = 12) -> str:
    """Sorted periods in words, with each run as its first and last."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != calendar.step) + 1)
    ends = [calendar.times(run[[0, -1]]).unique(maintain_order=True) for run in runs[:most]]
    return ", ".join(" to ".join(map(str, pair)) for pair in ends) + (", …" if len(runs) > most else "")
