"""A table's columns, read as labels or as numbers."""

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.expressions.values import looks_numeric

# A column with no more distinct numbers than this may hold categories, such as 1, 2 and "3+".
_FEW_NUMBERS = 10


def first_row(marked: pl.Series) -> int:
    """Returns the number of the first marked row, counting from 1."""
    return int(marked.arg_true()[0]) + 1


def as_labels(column: pl.Series) -> pl.Series:
    """Converts a column to text, so that 7, 7.0 and "7" are the same label."""
    if not column.dtype.is_float():
        return column.cast(pl.String)
    return column.cast(pl.String).str.strip_suffix(".0").replace("-0", "0")


def label_of(value: str | bool | float) -> str:
    """Converts one value to text, as `as_labels` does for a column."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def holds_years(column: pl.Series) -> bool:
    return column.dtype.is_numeric() and bool(column.is_between(1800, 2200).all())


def levels_of(column: pl.Series) -> list[str]:
    """Lists a column's distinct labels, with numbers in numeric order and text in code point order."""
    return as_labels(column.drop_nulls().unique().sort()).to_list()


def as_numbers(column: pl.Series) -> Floats:
    """Converts a column to floats, with NaN for a missing value and the day number for a date."""
    numbers = column.to_physical().cast(pl.Float64, strict=False)
    unreadable = column.is_not_null() & ~numbers.is_finite().fill_null(False)
    if unreadable.any():
        row = first_row(unreadable)
        raise InputError(
            "not_a_number",
            f"Column '{column.name}' must hold numbers, but row {row} has '{str(column[row - 1])[:80]}'. "
            "Correct it or leave it empty.",
        )
    return numbers.fill_null(np.nan).to_numpy()


def refuse_stray_text(column: pl.Series, pointer: str) -> None:
    """Refuses a column of numbers with a few words in it, which would otherwise become a category."""
    if column.dtype != pl.String:
        return
    values = column.drop_nulls().unique()
    words = values.filter(~looks_numeric(values))
    if len(words) and len(values) - len(words) > max(_FEW_NUMBERS, 2 * len(words)):
        row = first_row(column.is_in(words.implode()).fill_null(False))
        raise InputError(
            "stray_text",
            f"'{column.name}' is mostly numbers, but row {row} holds '{column[row - 1][:80]}'. Correct or "
            "empty such cells, or list the column in `categorical` if its values are codes.",
            pointer,
        )
