"""The periods of a series, read from a table with one row for each or from a list of events."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from riskfit.analyses.time_series.spec import LAST_DAY, TimeSeriesSpec
from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.tables.periods import Calendar, Period, are_years, calendar_of, period_starts
from riskfit.tables.roles import Time, refuse_rows
from riskfit.tables.timeline import Timeline, as_times, timeline_of
from riskfit.wording import counted, quoted

MOST_PERIODS = 4000
_LEAST_FILLED = 0.75
# A stretch with no events at an end of a list is no accident of chance if it should have had this many.
_MISSED_AT_AN_END = 5
# So many dates that all fall on one day of the week or the month stand for whole weeks or months.
_ENOUGH_FOR_A_GRAIN = 6


@dataclass(frozen=True)
class Clock:
    timeline: Timeline
    has_week_codes: bool = False  # whether the caller writes weeks as 202053

    @property
    def per_year(self) -> float | None:
        """The periods in a year, which plain numbers have only if they look like years."""
        line = self.timeline
        return line.per_year or (1 / line.step if are_years(line.first) else None)

    @property
    def noun(self) -> str:
        return self.timeline.period or ("year" if self.per_year == 1 else "period")

    def times(self, periods: Ints) -> list[Time]:
        """Gives the periods as they go into an answer."""
        times = self.timeline.times(periods)
        return (times.dt.iso_year() * 100 + times.dt.week() if self.has_week_codes else times).to_list()

    def label(self, period: int) -> str:
        one = np.array([period])
        return str(self.times(one)[0]) if self.has_week_codes else self.timeline.labels(one)[0]

    def span(self, first: int, last: int) -> str:
        return self.label(first) if first == last else f"{self.label(first)} to {self.label(last)}"

    def periods(self, name: str, values: pl.Series, every: Period | None) -> Ints:
        """Finds the periods of further times, such as those of a forecast's rows."""
        if values.dtype == pl.String and values.str.contains(r"^[0-9]{1,15}$").all():
            values = values.cast(pl.Int64)
        if values.dtype.is_integer() and self.has_week_codes:
            values = _mondays(name, values)
        elif (
            values.dtype.is_integer() and self.timeline.period == "year" and values.is_between(1, 9999).all()
        ):
            return values.to_numpy() - int(self.timeline.first // 12 + 1970)
        return self.timeline.positions(name, _started(as_times(name, values), every))


def _are_week_codes(times: pl.Series) -> bool:
    if not times.dtype.is_integer() or not times.is_between(180_001, 220_053).all():
        return False
    return bool((times % 100).is_between(1, 53).all() and (times % 100 > 12).any())


def _mondays(name: str, codes: pl.Series) -> pl.Series:
    days = {}
    for code in codes.unique():
        try:
            days[code] = date.fromisocalendar(code // 100, code % 100, 1)
        except (ValueError, OverflowError):
            detail = (
                f"The time {quoted(name)} holds {code}, which is no ISO week. Give each week's first day."
            )
            raise InputError("irregular_times", detail) from None
    return codes.replace_strict(days, return_dtype=pl.Date)


def _started(times: pl.Series, every: Period | None) -> pl.Series:
    return period_starts(times, every) if every and times.dtype == pl.Date else times


def _counting_timeline(name: str, times: pl.Series, spec: TimeSeriesSpec) -> Timeline:
    """Gives every period from the first event's to the last's, however few of them have any."""
    if times.dtype != pl.Date:
        if spec.every not in (None, "year") or spec.until:
            role = "until" if spec.until else "every"
            raise InputError(
                "wrong_type", f"`{role}` needs dates, and {quoted(name)} holds numbers.", f"/{role}"
            )
    elif spec.every is None:
        detail = "Without `count`, each row is one event. Say in `every` whether to count them by day, week, "
        raise InputError(
            "invalid_model", f"{detail}month, quarter or year, or else name a `count`.", "/every"
        )
    elif spec.until:
        fault, fix = f"{quoted(name)} is later than `until`", "Give a later day, or leave `until` out."
        refuse_rows((times > spec.until).to_numpy(), "invalid_value", fault, fix, "/until")
        times = pl.concat([times, pl.Series([spec.until])])
    calendar = calendar_of(name, times, spec.every if times.dtype == pl.Date else None)
    units = calendar.numbers(_started(times, spec.every))
    step = calendar.step if spec.every and times.dtype == pl.Date else 1
    return Timeline(unit=calendar.unit, step=step, first=units.min(), count=int(np.ptp(units)) // step + 1)


def _grain(name: str, days: pl.Series, every: Period) -> Calendar:
    """Finds what a date stands for: its day or, where none is dated more finely, its week or month."""
    grain, wanted = calendar_of(name, days), calendar_of(name, days, every)
    if days.n_unique() < _ENOUGH_FOR_A_GRAIN:
        return calendar_of(name, days, "day")
    if (grain.unit == "month", grain.step) > (wanted.unit == "month", wanted.step):
        detail = (
            f"The dates of {quoted(name)} lie in steps of {counted(grain.step, grain.unit)}, so the events "
            f"cannot be counted by {every}. Give a longer period."
        )
        raise InputError("invalid_model", detail, "/every")
    return grain


def _whole_periods(days: pl.Series, grain: Calendar, clock: Clock, until: date | None) -> tuple[int, int]:
    """Returns the range of periods without a first or a last one that the list covers only in part."""
    count, numbers = clock.timeline.count, np.unique(grain.numbers(days))
    # A date may stand for the week or the quarter that it starts, or for the one that it ends.
    reach = grain.step - 1
    covered = np.array([numbers[0] - reach, numbers[-1] + reach + 1])
    first, after = Calendar(grain.unit, grain.step).times(covered)
    start, end = clock.timeline.times(np.array([0, count]))
    daily, length = len(days) / (after - first).days, (end - start).days / count
    # Weekends and holidays leave gaps at the ends as they do inside.
    longest_gap = np.diff(days.unique().sort().to_physical().to_numpy()).max(initial=1) - 1

    def is_cut(missing: int) -> bool:
        is_telling = missing > longest_gap and daily * missing > np.sqrt(daily * length)
        return daily * missing > _MISSED_AT_AN_END and (10 * missing > length or bool(is_telling))

    ends_early = until + timedelta(1) < end if until else is_cut((end - after).days)
    return int(is_cut((first - start).days)), count - int(ends_early)


def _of_events(name: str, times: pl.Series, spec: TimeSeriesSpec) -> tuple[Clock, Ints, list[Finding]]:
    clock, findings = Clock(_counting_timeline(name, times, spec)), []
    periods = clock.periods(name, times, spec.every)
    if spec.every and times.dtype == pl.Date:
        grain, line = _grain(name, times, spec.every), clock.timeline
        start, end = _whole_periods(times, grain, clock, spec.until)
        if cut := [*range(start), *range(end, line.count)]:
            detail = (
                f"The list covers only a part of {' and of '.join(map(clock.label, cut))}, so "
                f"{counted(int(np.isin(periods, cut).sum()), 'event')} there were left out."
            )
            advice = (
                "A part of a period would pass for a fall. If the last one is complete, say so in `until`."
            )
            findings.append(Finding(code="partial_periods", severity="info", detail=detail, advice=advice))
        clock = Clock(line.model_copy(update={"first": line.first + start * line.step, "count": end - start}))
        periods = np.where((periods >= start) & (periods < end), periods - start, -1)
    return clock, periods, findings


def _of_rows(name: str, times: pl.Series, every: Period | None) -> tuple[Clock, Ints]:
    has_week_codes = _are_week_codes(times)
    times = _started(_mondays(name, times) if has_week_codes else times, every)
    clock = Clock(timeline_of(name, times), has_week_codes)
    line, periods = clock.timeline, clock.timeline.positions(name, times)
    if (filled := np.unique(periods).size) < _LEAST_FILLED * line.count:
        detail = (
            f"The time {quoted(name)} is not evenly spaced: in steps of {line.step_in_words}, only "
            f"{filled:,} of {line.count:,} periods have a row. Add rows with a count of 0 where nothing "
            "happened, or total the rows into longer periods."
        )
        raise InputError("irregular_times", detail)
    if every and filled > 1 and clock.noun != every:
        detail = f"`every` is {every}, but the rows are in steps of {line.step_in_words}. Leave it out."
        raise InputError("invalid_model", detail, "/every")
    return clock, periods


def read_clock(values: pl.Series, spec: TimeSeriesSpec) -> tuple[Clock, Ints, list[Finding]]:
    """Returns the clock and each row's period, which is -1 for an event that is left out."""
    fix = (
        "Leaving those rows out would make counts too low, or whole periods empty. Fill the times in, or use "
        "a column that has them all, such as the year."
    )
    refuse_rows(
        values.is_null().to_numpy(), "missing_keys", f"The time {quoted(spec.time)} is missing", fix, "/time"
    )
    times, findings = as_times(spec.time, values), list[Finding]()
    if times.dtype == pl.Date:
        fault = f"{quoted(spec.time)} is after {LAST_DAY}"
        fix = "If that stands for unknown, fill in the date."
        refuse_rows((times > LAST_DAY).to_numpy(), "invalid_value", fault, fix, "/time")
    if spec.count is None:
        clock, periods, findings = _of_events(spec.time, times, spec)
    else:
        clock, periods = _of_rows(spec.time, times, spec.every)
    if clock.timeline.count > MOST_PERIODS:
        detail = f"There are {clock.timeline.count:,} periods, and the limit is {MOST_PERIODS:,}."
        raise InputError("too_many_periods", f"{detail} Use longer ones, or only the later years.")
    if spec.cycle and clock.timeline.unit != "own":
        raise InputError("invalid_model", "Dates have their own seasons, so leave `cycle` out.", "/cycle")
    return clock, periods, findings
