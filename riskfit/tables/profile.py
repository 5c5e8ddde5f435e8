"""What each column of a table holds."""

from datetime import date

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Floats
from riskfit.expressions.values import ValueType, type_of
from riskfit.records import Record

_QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)

Value = int | float | date


class HistogramBin(Record):
    """From `lower` up to but not including `upper`, except that the last includes it."""

    lower: Value = Field(description="Where the bin begins.")
    upper: Value = Field(description="Where the bin ends.")
    count: int = Field(description="How many rows are in it.")


class LevelCount(Record):
    value: bool | str = Field(description="A label in the column.")
    count: int = Field(description="How many rows have it.")


class ColumnProfile(Record):
    """What does not apply to the column's type, or is undefined, is null."""

    name: str = Field(description="The column's name.")
    type: ValueType = Field(description="What its values were read as.")
    missing: int = Field(description="How many rows have no value.")
    distinct: int = Field(description="Not counting missing.")
    mean: float | None = Field(None, description="For a boolean, the share that is true.")
    sd: float | None = Field(None, description="With n − 1.")
    skewness: float | None = Field(None, description="Above 0 where the longer tail is of high values.")
    kurtosis: float | None = Field(None, description="Excess: 0 for a normal distribution.")
    zeros: int | None = Field(None, description="How many values are exactly 0.")
    minimum: Value | None = Field(None, description="The lowest number or earliest date.")
    maximum: Value | None = Field(None, description="The highest number or latest date.")
    quantiles: dict[str, Value] | None = Field(None, description="By probability.")
    histogram: list[HistogramBin] | None = Field(None, description="For numbers and dates, from low to high.")
    top_levels: list[LevelCount] | None = Field(None, description="The commonest first.")


class Profile(Record):
    rows: int = Field(description="How many rows the table has.")
    columns: list[ColumnProfile] = Field(description="In the table's order.")


def _moments(values: Floats) -> dict[str, float | None]:
    """The mean, SD, skewness and kurtosis of sorted values."""
    if values[0] == values[-1]:
        return {"mean": float(values[0]), "sd": 0.0 if len(values) > 1 else None}
    # In units of a power of two, which changes no digit and keeps the fourth powers from overflowing.
    unit = 2.0 ** int(np.frexp(max(-values[0], values[-1]))[1] - 1)
    scaled = values / unit
    centred = scaled - scaled.mean()
    squares = centred * centred
    variance = squares.mean()
    return {
        "mean": unit * float(scaled.mean()),
        "sd": unit * float(scaled.std(ddof=1)),
        "skewness": float((squares * centred).mean() / variance**1.5),
        "kurtosis": float((squares * squares).mean() / variance**2 - 3),
    }


def _edges(values: Floats, bins: int, whole: bool) -> Floats:
    low, high = values.min(), values.max()
    if whole and max(-low, high) < 2**52:
        # Equal whole widths, so that no bin catches more values than another.
        width = np.ceil((high - low + 1) / bins)
        return np.arange(low, high + width + 1, width)
    shares = np.linspace(0, 1, bins + 1)
    edges = np.unique(np.clip(low * (1 - shares) + high * shares, low, high))
    return edges if len(edges) > 1 else np.array([low, high])


def _column_profile(column: pl.Series, bins: int, top: int) -> ColumnProfile:
    present = column.alias("value").drop_nulls()
    kind = type_of(present)
    known = ColumnProfile(
        name=column.name, type=kind, missing=column.null_count(), distinct=present.n_unique()
    )
    if present.is_empty():
        return known
    if kind in ("text", "boolean"):
        counts = present.value_counts().sort("count", "value", descending=[True, False]).head(top)
        levels = [LevelCount(value=value, count=count) for value, count in counts.rows()]
        return known.model_copy(
            update={"top_levels": levels, "mean": present.mean() if kind == "boolean" else None}
        )
    values = np.sort(present.to_physical().to_numpy().astype(float))
    edges = _edges(values, bins, whole=kind != "number")
    heights = np.diff([*np.searchsorted(values, edges[:-1]), len(values)])

    def shown(figures: Floats) -> list[Value]:
        if kind != "date":
            return figures.tolist()
        return np.minimum(figures.astype("datetime64[D]"), np.datetime64(date.max)).tolist()

    bounds = shown(edges)
    figures = {
        "minimum": present.min(),
        "maximum": present.max(),
        "quantiles": dict(
            zip(map(str, _QUANTILES), shown(2 * np.quantile(values / 2, _QUANTILES)), strict=True)
        ),
        "histogram": [
            HistogramBin(lower=bounds[at], upper=bounds[at + 1], count=count)
            for at, count in enumerate(heights)
        ],
    }
    moments = {} if kind == "date" else _moments(values) | {"zeros": int((values == 0).sum())}
    return known.model_copy(update=figures | moments)


def profile(table: pl.DataFrame, bins: int = 20, top: int = 20) -> Profile:
    return Profile(rows=table.height, columns=[_column_profile(column, bins, top) for column in table])
