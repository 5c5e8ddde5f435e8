"""The types of values, and how they are written as labels."""

import re
from typing import Literal

import polars as pl

ValueType = Literal["integer", "number", "text", "boolean", "date"]
DTYPES: dict[ValueType, type[pl.DataType]] = {
    "integer": pl.Int64,
    "number": pl.Float64,
    "text": pl.String,
    "boolean": pl.Boolean,
    "date": pl.Date,
}
TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
CLOCK = (
    r"(?P<hour>[01]?[0-9]|2[0-4]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_QUARTERS = {"Q1": "01", "Q2": "04", "Q3": "07", "Q4": "10"}
_QUARTER = r"^([0-9]{4})[- ]?(Q[1-4])$"
_MONTH = r"^[12][0-9]{3}-(?:0[1-9]|1[0-2])$"
_WRITTEN_NUMBER = r"^\s*[-+−]?[$€£]?(?:\d[\d,.' ]*|[.,]\d+)(?:[eE][-+]?\d+)?\s*%?\s*$"


def type_of(values: pl.Series) -> ValueType:
    dtype = values.dtype
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    return "boolean" if dtype == pl.Boolean else "date" if dtype == pl.Date else "text"


def as_type(values: pl.Series, wanted: ValueType) -> pl.Series:
    """Casts only if the type differs, since any cast releases the interpreter's lock, which is slow."""
    return values if values.dtype == DTYPES[wanted] else values.cast(DTYPES[wanted])


def label(value: object) -> str:
    """7 and 7.0 are both "7", and 0.1 + 0.2 is "0.3": fractions keep 15 digits, as in R."""
    if isinstance(value, float) and not value.is_integer():
        value = float(f"{value:.15g}")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        distinct = values.drop_nulls().unique()
        labels = pl.Series([label(value) for value in distinct], dtype=pl.String)
        return values.replace_strict(distinct, labels, default=None, return_dtype=pl.String)
    return values.cast(pl.String)


def as_dates(text: pl.Series) -> pl.Series:
    """Reads dates written as 2020-12-31, and gives null for anything else."""
    is_iso = text.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$")
    return text.set(~is_iso.fill_null(False), None).str.to_date("%Y-%m-%d", strict=False)


def clock_seconds(text: pl.Series) -> pl.Series:
    """The seconds since midnight of times such as 6:49, 18:00:30 and 6:49 pm. Other text gives null."""
    parts = text.str.extract_groups(f"(?i)^{CLOCK}$").struct.unnest()
    hour, half = pl.col("hour").cast(pl.Int64), pl.col("half").str.to_lowercase()
    hours = (
        pl.when(half.is_null())
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    )
    seconds = (
        3600 * hours + 60 * pl.col("minute").cast(pl.Int64) + pl.col("second").cast(pl.Float64).fill_null(0)
    )
    return parts.select(pl.when(seconds <= 86_400).then(seconds)).to_series().alias("")


def sort_key(values: pl.Series) -> pl.Series:
    """Times of day go by the clock, so that 6:49 comes before 18:00. Other values are their own key."""
    if values.dtype != pl.String or not values.str.contains(f"(?i)^{CLOCK}$").all():
        return values
    return clock_seconds(values).alias(values.name)


def months_as_days(text: pl.Series) -> pl.Series:
    """2020-03 becomes 2020-03-01, and other text stays as it is."""
    return text.str.replace(r"^([0-9]{4}-[0-9]{2})$", "${1}-01")


def periods_as_days(text: pl.Series) -> pl.Series:
    """Months such as 2020-03 and quarters such as 2020-Q1 become their first days. Other text stays."""
    if (is_quarter := text.str.contains(_QUARTER)).any():
        months = text.str.replace(_QUARTER, "${1}-${2}").str.replace_many(_QUARTERS)
        text = months.zip_with(is_quarter.fill_null(False), text)
    return months_as_days(text)


def are_months(values: pl.Series) -> bool:
    """Tells whether a column holds only months such as 2020-03. Financial years such as 2010-11 are not."""
    if values.dtype != pl.String or values.null_count() == len(values):
        return False
    text = values.alias("").drop_nulls() if values.has_nulls() else values.alias("")
    if not re.match(_MONTH, text[0]) or not (text := text.unique()).str.contains(_MONTH).all():
        return False
    return any(int(each[5:]) != (int(each[:4]) + 1) % 100 for each in text)


def looks_numeric(text: pl.Series) -> pl.Series:
    return text.str.contains(_WRITTEN_NUMBER)


def first_true(mask: pl.Series) -> int | None:
    return mask.arg_true()[0] if mask.any() else None
