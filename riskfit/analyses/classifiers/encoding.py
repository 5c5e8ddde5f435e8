"""Columns read as labels or numbers, and encoded as features by rules learnt from the training rows."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.expressions.values import looks_numeric
from riskfit.records import Record

# A column with no more distinct numbers than this may hold categories, such as 1, 2 and "3+".
_FEW_NUMBERS = 10
MAX_LEVELS = 100
MIN_LEVEL_ROWS = 3
_LINEAR_WITHIN = 4.0
_NORMAL_IQR = 1.349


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


class Number(Record):
    type: Literal["number"] = "number"
    name: str
    is_date: bool
    centre: float
    scale: float
    median: float
    marks_missing: bool

    @property
    def width(self) -> int:
        return 1 + self.marks_missing


class Category(Record):
    type: Literal["category"] = "category"
    name: str
    levels: list[str | None]  # None is the level of missing values
    shares: list[float]

    @property
    def width(self) -> int:
        return len(self.levels)

    def codes(self, column: pl.Series) -> pl.Series:
        """Each row's place in `levels`, or `width` where it has none."""
        places = pl.Series(range(self.width), dtype=pl.Int64)
        levels = pl.Series(self.levels, dtype=pl.String)
        return as_labels(column).replace_strict(levels, places, default=self.width, return_dtype=pl.Int64)


Feature = Annotated[Number | Category, Field(discriminator="type")]


def _learn_number(column: pl.Series) -> Number:
    values = as_numbers(column)
    seen = values[~np.isnan(values)] if column.count() else np.zeros(1)
    lowest, low, median, high, highest = np.quantile(seen, [0, 0.25, 0.5, 0.75, 1], method="lower")
    if np.all((seen == lowest) | (seen == highest)):
        # A flag stays 0 or 1. Dividing by its SD would let a rare one escape the penalty on weights.
        centre, scale = lowest, highest - lowest
    else:
        centre = median
        scale = (high - low) / _NORMAL_IQR or np.median(np.abs(seen[seen != median] - median))
    return Number(
        name=column.name,
        is_date=column.dtype == pl.Date,
        centre=centre,
        scale=scale if 0 < scale < np.inf else 1,
        median=median,
        marks_missing=column.has_nulls(),
    )


def _learn_category(column: pl.Series) -> Category:
    counts = as_labels(column).rename("level").value_counts(name="rows")
    common = counts.filter(pl.col("rows") >= MIN_LEVEL_ROWS)
    kept = common.sort("rows", "level", descending=[True, False]).head(MAX_LEVELS)
    return Category(
        name=column.name, levels=kept["level"].to_list(), shares=(kept["rows"] / len(column)).to_list()
    )


def is_category(column: pl.Series, categorical: Sequence[str]) -> bool:
    return column.dtype == pl.String or column.name in categorical


def learn_features(training: pl.DataFrame, categorical: Sequence[str]) -> list[Feature]:
    return [
        _learn_category(column) if is_category(column, categorical) else _learn_number(column)
        for column in training
    ]


def check_column(feature: Feature, column: pl.Series) -> None:
    if isinstance(feature, Category):
        return
    if column.count() and feature.is_date != (column.dtype == pl.Date):
        wanted = "dates, such as 2024-01-31" if feature.is_date else "numbers"
        raise InputError("wrong_type", f"Column '{feature.name}' must hold {wanted}, as it did in training.")
    as_numbers(column)


def _encode_number(feature: Number, column: pl.Series) -> Floats:
    values = as_numbers(column)
    missing = np.isnan(values)
    with np.errstate(over="ignore"):
        scaled = np.nan_to_num((np.where(missing, feature.median, values) - feature.centre) / feature.scale)
    # Far values keep their order on a log scale, so that one outlier cannot steer a regression or network.
    near = np.clip(scaled, -_LINEAR_WITHIN, _LINEAR_WITHIN)
    compressed = near + np.sign(scaled) * np.log1p(np.abs(scaled - near))
    return np.column_stack([compressed, missing][: feature.width])


def _encode_category(feature: Category, column: pl.Series) -> Floats:
    # A level that was not learnt is encoded as the average of the training rows' levels.
    patterns = np.vstack([np.eye(feature.width), feature.shares])
    return patterns[feature.codes(column).to_numpy()]


def encode(features: Sequence[Feature], table: pl.DataFrame) -> Floats:
    """Returns the feature matrix, rows × columns."""
    matrix = np.empty((table.height, sum(feature.width for feature in features)))
    for feature, span in zip(features, spans(features).values(), strict=True):
        column = table.get_column(feature.name)
        if isinstance(feature, Number):
            matrix[:, span] = _encode_number(feature, column)
        else:
            matrix[:, span] = _encode_category(feature, column)
    return matrix


def spans(features: Sequence[Feature]) -> dict[str, range]:
    """The columns of the matrix that each feature fills."""
    ends = np.cumsum([feature.width for feature in features])
    return {
        feature.name: range(end - feature.width, end) for feature, end in zip(features, ends, strict=True)
    }
