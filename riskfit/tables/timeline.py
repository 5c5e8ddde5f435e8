"""A column of times as positions on a regular grid of periods. A period with no row keeps its place."""

from typing import Literal

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.expressions.values import as_dates, label, periods_as_days
from riskfit.records import Record
from riskfit.tables.periods import CALENDARS, Period, calendar_of
from riskfit.wording import counted, quoted

_PERIODS: dict[tuple[str, float], Period] = {(each.unit, each.step): name for name, each in CALENDARS.items()}
DAYS_A_YEAR = 365.2425
_UNITS_A_YEAR = {"day": DAYS_A_YEAR, "month": 12}
# In steps. It lets months be written as rounded fractions of a year, such as 2020.083.
_ROUNDING = 0.05
# So many times that are all a multiple apart, such as every second year, show that to be their step.
_ENOUGH_FOR_A_STEP = 5
# Times that usually lie more steps apart than this are not on that grid in any useful sense.
_WIDEST_USUAL_GAP = 4


class Timeline(Record):
    """Position 0 is the first period of the times that it was made from, and `count - 1` is their last."""

    unit: Literal["own", "day", "month"]
    step: float  # units from one period to the next
    first: float  # in units, which for dates count from 1970
    count: int

    @property
    def period(self) -> Period | None:
        """The name of the step, if it has one."""
        return _PERIODS.get((self.unit, self.step))

    @property
    def per_year(self) -> float | None:
        """The periods in a year, or None for plain numbers."""
        return None if self.unit == "own" else _UNITS_A_YEAR[self.unit] / self.step

    @property
    def step_in_words(self) -> str:
        return label(self.step) if self.unit == "own" else counted(int(self.step), self.unit)

    def positions(self, name: str, times: pl.Series) -> Ints:
        """Finds each time's period, which may lie before the first or after the last."""
        times = as_times(name, times)
        if (times.dtype == pl.Date) == (self.unit == "own"):
            wanted = "numbers" if self.unit == "own" else "dates or months"
            raise InputError("wrong_type", f"The time {quoted(name)} must hold {wanted}, as it did before.")
        steps = (in_units(times, self.unit) - self.first) / self.step
        slack = 0 if float(self.step).is_integer() and float(self.first).is_integer() else _ROUNDING
        if (is_off := ~(np.abs(steps - np.rint(steps)) <= slack) | (np.abs(steps) > 2**52)).any():
            raise InputError(
                "irregular_times",
                f"The time {quoted(name)} holds {label(times[int(is_off.argmax())])}, which is none of its "
                f"periods. They run from {self.labels(np.arange(1))[0]} in steps of {self.step_in_words}.",
            )
        return np.rint(steps).astype(np.int64)

    def times(self, positions: Ints) -> pl.Series:
        """Gives the periods as numbers or dates. A month is given as its first day."""
        units = self.first + self.step * positions
        if self.unit == "own":
            return pl.Series(units if (units % 1).any() else units.astype(np.int64))
        dates = units.astype(np.int64).astype("datetime64[D]" if self.unit == "day" else "datetime64[M]")
        return pl.Series(dates.astype("datetime64[D]"))

    def labels(self, positions: Ints) -> list[str]:
        """Writes the periods as in 1982, 1981-Q1, 1981-01 or 1981-01-31."""
        times = self.times(positions)
        if self.unit == "own":
            digits = 2 - int(np.floor(np.log10(self.step)))
            return [label(round(time, max(digits, 2))) for time in times]
        if self.period == "quarter" and self.first % 3 != 1:
            return [f"{time.year}-Q{(time.month + 2) // 3}" for time in times]
        style = "%F" if self.unit == "day" else "%Y" if self.period == "year" else "%Y-%m"
        return times.dt.to_string(style).to_list()


def as_times(name: str, values: pl.Series) -> pl.Series:
    """Gives numbers or dates. Text must hold dates, months such as 2020-03 or quarters such as 2020-Q1."""
    if values.has_nulls():
        raise InputError("missing_values", f"The time {quoted(name)} is missing in some rows. Fill it in.")
    if values.dtype.is_numeric() or values.dtype == pl.Date:
        return values
    text = values.cast(pl.String)
    dates = as_dates(periods_as_days(text))
    if dates.has_nulls():
        raise InputError(
            "wrong_type",
            f"The time {quoted(name)} holds {quoted(text.filter(dates.is_null())[0])}, which is not a time. "
            "Use years, period numbers, quarters like 2020-Q1, months like 2020-03 or dates like 2020-03-31.",
        )
    return dates


def in_units(times: pl.Series, unit: str) -> Floats:
    """Puts numbers or dates on a number line, where dates count days or months from 1970."""
    if unit == "month":
        return times.to_numpy().astype("datetime64[M]").astype(np.int64).astype(float)
    return times.to_physical().cast(pl.Float64).to_numpy()


def fitting_timeline(name: str, times: pl.Series) -> Timeline | None:
    """Finds the coarsest grid that holds all the times, however sparsely. Fractions may have none."""
    distinct = as_times(name, times.unique()).unique().sort()
    if distinct.dtype.is_float() and ((distinct % 1 != 0) | (distinct.abs() > 2**53)).any():
        return _of_fractions(np.unique([float(label(time)) for time in distinct]))
    calendar = calendar_of(name, distinct if distinct.dtype == pl.Date else distinct.cast(pl.Int64))
    units = calendar.numbers(distinct)
    step = int(np.gcd.reduce(np.diff(units))) if len(units) >= _ENOUGH_FOR_A_STEP else calendar.step
    return Timeline(unit=calendar.unit, step=step, first=units[0], count=(units[-1] - units[0]) // step + 1)


def timeline_of(name: str, times: pl.Series) -> Timeline:
    """Finds the regular grid that the times lie on, and refuses times that have none."""
    timeline = fitting_timeline(name, times)
    if timeline:
        gaps = np.diff(np.unique(timeline.positions(name, times.unique())))
        if not len(gaps) or np.median(gaps) <= _WIDEST_USUAL_GAP:
            return timeline
    distinct = as_times(name, times.unique()).sort()
    advice = (
        "Give every row the first day of its month or week, or use its year."
        if distinct.dtype == pl.Date
        else "Round the times to a common step, or number the periods 1, 2, 3 and so on."
    )
    start = ", ".join(map(label, distinct.head(5)))
    raise InputError("irregular_times", f"The time {quoted(name)} is not evenly spaced: {start}, …. {advice}")


def _of_fractions(distinct: Floats) -> Timeline | None:
    gaps = np.diff(distinct)
    if not len(gaps):
        return Timeline(unit="own", step=1, first=distinct[0], count=1)
    positions = np.r_[0, np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).cumsum()]
    step = float(f"{(distinct[-1] - distinct[0]) / positions[-1]:.12g}")
    if positions[-1] > 2**52 or np.abs((distinct - distinct[0]) / step - positions).max() > _ROUNDING:
        return None
    return Timeline(unit="own", step=step, first=distinct[0], count=int(positions[-1]) + 1)
