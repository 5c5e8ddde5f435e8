"""The child process that converts a Stata or SPSS file to Arrow, with its value labels and dates applied."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyreadstat

from riskfit.errors import InputError
from riskfit.expressions.values import label
from riskfit.tables.limits import Limits
from riskfit.tables.reading.isolation import Message, serve
from riskfit.tables.reading.parquet import write_arrow
from riskfit.tables.reading.texts import column_notes
from riskfit.wording import listed, quoted

_STATA_EPOCH, _SPSS_EPOCH = datetime(1960, 1, 1), datetime(1582, 10, 14)
_SPSS_DATE = re.compile(r"[AEJS]?DATE|MOYR|QYR|WKYR|YMDHMS")
_STATA_TIME = re.compile(r"%-?(?:t([cCdwmqh])|d)")
_MONTHS_IN = {"m": 1, "q": 3, "h": 6}


def _as_time(values: pl.Series, display_format: str) -> pl.Series:
    """Converts a number to a date or a time by its display format, which alone gives its unit."""
    number = pl.lit(values)
    stata = _STATA_TIME.match(display_format)
    unit = stata and (stata[1] or "d").lower()
    if _SPSS_DATE.match(display_format):
        time = pl.lit(_SPSS_EPOCH) + pl.duration(seconds=number)
    elif display_format.startswith("TIME") and values.is_between(0, 86_400, closed="left").all():
        time = (pl.lit(_SPSS_EPOCH) + pl.duration(seconds=number)).dt.to_string("%H:%M:%S")
    elif display_format.startswith(("TIME", "DTIME", "MTIME")):
        time = pl.duration(seconds=number)
    elif unit in ("c", "d"):
        time = pl.lit(_STATA_EPOCH) + pl.duration(milliseconds=number * (1 if unit == "c" else 86_400_000.0))
    elif unit == "w":  # Stata's year has 52 weeks, and the first begins on 1 January
        time = pl.date(1960 + number // 52, 1, 1) + pl.duration(weeks=number % 52)
    elif unit in _MONTHS_IN:
        months = number * _MONTHS_IN[unit]
        time = pl.date(1960 + months // 12, months % 12 + 1, 1)
    else:
        return values
    return pl.select(time).to_series()


def _labelled(values: pl.Series, labels: dict[Any, str]) -> tuple[pl.Series, str]:
    """The labels replace the codes if every code has one. The remark says what was done."""
    codes = values.drop_nulls().unique().sort()
    known = [code for code in labels if isinstance(code, str) == (values.dtype == pl.String)]
    used = codes.filter(codes.is_in(pl.Series(known, strict=False).cast(codes.dtype).implode())).to_list()
    if not used:
        return values, ""
    if len(used) < len(codes.filter(codes != "") if values.dtype == pl.String else codes):
        meanings = listed([f"{label(code)} = {labels[code]}" for code in used])
        return values, (
            f"kept its codes, since only some have labels ({meanings}). "
            "If one means that the value is unknown, list it under the option missing"
        )
    uses = Counter(labels[code] for code in used)
    texts = [labels[code] + (f" ({label(code)})" if uses[labels[code]] > 1 else "") for code in used]
    remark = "read its value labels in place of its codes (the type integer keeps the codes)"
    return values.replace_strict(used, texts, default=None, return_dtype=pl.String), remark


def _convert(request: Message) -> Message:
    with Path(request["source"]).open("rb") as file:
        reader = pyreadstat.read_sav if file.read(3) == b"$FL" else pyreadstat.read_dta
    options = {
        "encoding": request["encoding"],
        "output_format": "polars",
        "disable_datetime_conversion": True,
    }
    read: Callable[..., Any] = partial(reader, request["source"], **options)
    try:
        _, about = read(metadataonly=True, user_missing=True)
        Limits(**request["limits"]).check_shape(about.number_rows or 0, about.number_columns)
        table, _ = read()
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        detail = (
            f"The Stata or SPSS file cannot be read ({quoted(error)}). "
            "Save it again, or give the option encoding if its text is at fault."
        )
        raise InputError("unreadable_file", detail) from None
    columns, remarked = [], dict[str, list[str]]()
    for column in table:
        name, values, remark = column.name, column.alias("value"), ""
        if about.readstat_variable_types[name] == "float":
            values = values.cast(pl.Float32)
        if name not in request["coded"] and values.dtype.is_numeric():
            values = _as_time(values, about.original_variable_types[name] or "")
        if name not in request["coded"] and (values.dtype.is_numeric() or values.dtype == pl.String):
            values, remark = _labelled(values, about.variable_value_labels.get(name, {}))
        columns.append(values.alias(name))
        if remark:
            remarked.setdefault(remark, []).append(name)
        if name in about.missing_ranges and values.has_nulls():
            remarked.setdefault("read the codes that the file declares missing as missing", []).append(name)
    write_arrow(pl.DataFrame(columns), request["target"])
    return {"notes": column_notes(remarked)}


if __name__ == "__main__":
    serve(_convert)
