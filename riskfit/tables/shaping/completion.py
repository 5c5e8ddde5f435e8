"""The step that adds the absent combinations of keys, with zeros."""

import math
from functools import reduce

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.tables.keys import check_codes, column, key_frame, table_of
from riskfit.tables.periods import calendar_of, is_time, parts_of_year, spans
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import counted, listed, quoted


def _periods(working: WorkingTable, step: steps.Complete, name: str) -> tuple[WorkingTable, pl.Series]:
    times = column(working.table, name)
    calendar = calendar_of(name, times)
    seen = np.unique(calendar.numbers(times))
    first = int(seen[0]) if step.start is None else calendar.number(step.start, "from")
    last = int(seen[-1]) if step.end is None else calendar.number(step.end, "to")
    if first > seen[0] or last < seen[-1]:
        raise InputError(
            "bad_range", f"{quoted(name)} has values outside from and to. Filter them out first."
        )
    working.limits.check_shape((last - first) // calendar.step, 1)
    every = np.arange(first + (seen[0] - first) % calendar.step, last + 1, calendar.step)
    if len(empty := np.setdiff1d(every, seen)):
        working = working.with_note(
            f"{counted(len(empty), 'period')} of {quoted(name)} had no rows at all, and now hold only zeros: "
            f"{spans(calendar, empty)}. If nothing was recorded then, filter them out: they are not zeros."
        )
    return working, calendar.times(every)


def _noting_empty_parts(
    working: WorkingTable, grid: pl.DataFrame, names: list[str], period: list[str]
) -> WorkingTable:
    """Notes the months with no rows at all, where the keys are a year and a month."""
    keys = [f"key{names.index(name)}" for name in period]
    empty = grid.group_by(keys).agg(pl.col("index").count()).filter(index=0).sort(keys)
    if empty.is_empty():
        return working
    shown = listed([f"{year} {part}" for year, part, _ in empty.rows()], 12)
    return working.with_note(
        f"{counted(empty.height, 'period')} of {listed(period)} had no rows at all, and now hold only zeros: "
        f"{shown}. If nothing was recorded then, filter them out: they are not zeros."
    )


def _zeroed(table: pl.DataFrame, keys: list[str], named: list[str] | None) -> list[str]:
    rest = [name for name in table.columns if name not in keys]
    if named is None and len(rest) == 1 and table.get_column(rest[0]).dtype == pl.Int64:
        return rest
    if named is None and rest:
        detail = (
            f"Say with zero which of {listed(rest, 20)} are 0 in a new row: counts are, but not averages."
        )
        raise InputError("ambiguous_zeros", detail)
    for name in named or []:
        if not column(table, name).dtype.is_numeric() or name in keys:
            raise InputError(
                "wrong_type", f"{quoted(name)} cannot be 0: it is a key, or does not hold numbers."
            )
    return named or []


def complete(working: WorkingTable, step: steps.Complete) -> WorkingTable:
    table = working.table
    evident = [key for key in step.by if isinstance(key, str) and is_time(key, column(table, key))]
    time = step.time or (evident[0] if len(evident) == 1 else None)
    sets = [[key] if isinstance(key, str) else key for key in step.by]
    sets += [[time]] if time and [time] not in sets else []
    names = [name for each in sets for name in each]
    if not names or len(set(names)) < len(names) or (time is None and (step.start, step.end) != (None, None)):
        raise InputError("bad_keys", "Name each key once, in by or as time; from and to need a time.")
    check_codes(names, working.merged)
    keys = key_frame(table, names)
    if lacking := [name for name, key in zip(names, keys, strict=True) if key.has_nulls()]:
        raise InputError(
            "missing_keys", f"The key {quoted(lacking[0])} has missing values. Fill or filter them."
        )
    if (repeated := keys.is_duplicated()).any():
        detail = (
            f"Row {working.first_row(repeated)} shares its keys with another. "
            f"Aggregate by {listed(names)} first."
        )
        raise InputError("duplicate_keys", detail)
    zeroed = _zeroed(table, names, step.zero)
    levels = [keys[[f"key{names.index(name)}" for name in each]].unique() for each in sets]
    if time:
        working, periods = _periods(working, step, time)
        levels[sets.index([time])] = periods.alias(f"key{names.index(time)}").to_frame()
    working.limits.check_shape(math.prod(map(len, levels)), table.width)
    grid = reduce(lambda left, right: left.join(right, how="cross"), levels)
    grid = grid.join(keys.with_row_index(), on=keys.columns, how="left").sort(keys.columns)
    is_new = grid["index"].is_null()
    parts = parts_of_year(name for name in names if name != time)
    if time and parts:
        working = _noting_empty_parts(working, grid, names, [time, parts[0]])

    def filled(name: str) -> pl.Series:
        if name in names:
            return grid[f"key{names.index(name)}"]
        values = column(table, name).gather(grid["index"])
        return values.set(is_new, 0) if name in zeroed else values

    if is_new.any() and (unknown := [name for name in table.columns if name not in names + zeroed]):
        working = working.with_note(f"The new rows have missing values in {listed(unknown, 20)}.")
    return working.with_table(table_of((name, filled(name)) for name in table.columns), int(is_new.sum()))
