"""Columns that a spec names for a role, such as time, count or denominator, checked for it."""

from datetime import date

import numpy as np
import polars as pl

from riskfit.arrays import Bools, Floats
from riskfit.codes import ProblemCode
from riskfit.errors import InputError, suggestion
from riskfit.expressions.values import periods_as_days
from riskfit.wording import quoted

Time = int | float | date


def any_column(table: pl.DataFrame, name: str, pointer: str = "") -> pl.Series:
    if name not in table:
        raise InputError(
            "unknown_column", f"There is no column {quoted(name)}.{suggestion(name, table.columns)}", pointer
        )
    return table.get_column(name)


def named_column(table: pl.DataFrame, name: str, pointer: str) -> pl.Series:
    """For work on a column under its own name, which polars would read as a pattern if it looked like one."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        detail = f"This model cannot use a column named '{name[:80]}'. Rename it with a `derive` step."
        raise InputError("unusable_name", detail, pointer)
    return any_column(table, name, pointer)


def refuse_rows(faulty: Bools, code: ProblemCode, fault: str, fix: str, pointer: str) -> None:
    rows = np.flatnonzero(faulty) + 1
    if rows.size:
        others = f" and {rows.size - 1:,} more" if rows.size > 1 else ""
        raise InputError(code, f"{fault} in row {rows[0]}{others}. {fix}", pointer)


def amounts(values: pl.Series, pointer: str, *, whole: bool) -> Floats:
    """Numbers that are never negative, with NaN for missing."""
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean or values.is_null().all()):
        detail = f"'{values.name}' must hold numbers, but holds values such as '{values.drop_nulls()[0]}'."
        raise InputError("wrong_type", detail, pointer)
    numbers = values.cast(pl.Float64).to_numpy()
    refuse_rows(
        numbers < 0, "invalid_value", f"'{values.name}' is negative", "Correct or remove it.", pointer
    )
    if whole:
        fix = "Give counts, not rates; a denominator that need not be whole goes in `exposure`."
        refuse_rows(numbers % 1 > 0, "invalid_value", f"'{values.name}' is not a whole number", fix, pointer)
    return numbers


def times(values: pl.Series, pointer: str) -> pl.Series:
    """As numbers or dates. Text is taken where it is a date, a month or a quarter, year first."""
    if values.dtype.is_numeric() or values.dtype == pl.Date:
        fault = f"'{values.name}' is beyond 1e15, where neighbouring times run together,"
        refuse_rows(np.abs(positions(values)) > 1e15, "invalid_value", fault, "Use a larger unit.", pointer)
        return values
    text = values.alias("").cast(pl.String)
    dates = periods_as_days(text).str.to_date("%F", strict=False)
    unread = ((dates.is_null() | ~text.str.contains(r"^\d{4}-")) & text.is_not_null()).to_numpy()
    if unread.any():
        fault = f"'{values.name}' holds '{text[int(unread.argmax())]}', which is not a time,"
        fix = "Use years, period numbers, or quarters, months or dates like 2020-Q1, 2020-03 or 2020-03-31."
        refuse_rows(unread, "wrong_type", fault, fix, pointer)
    return dates.alias(values.name)


def positions(values: pl.Series) -> Floats:
    """Times on a number line, where dates are days since 1970."""
    return values.alias("").to_physical().cast(pl.Float64).to_numpy()


def in_years(days: Floats) -> Floats:
    """Days since 1970 as decimal years, such as 2019.5."""
    dates = days.astype(np.int64).astype("datetime64[D]")
    year = dates.astype("datetime64[Y]")
    start, end = year.astype("datetime64[D]"), (year + 1).astype("datetime64[D]")
    return 1970 + year.astype(float) + (dates - start) / (end - start)
