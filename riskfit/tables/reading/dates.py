"""Dates as people write them."""

from datetime import date

import numpy as np
import polars as pl

from riskfit.errors import Doubt, InputError
from riskfit.tables.reading.cells import Cells
from riskfit.tables.reading.options import DateOrder, ReadOptions
from riskfit.wording import counted

_MONTHS = (
    "january jan januar janeiro enero ene janvier janv",
    "february feb februar fevereiro fev febrero février févr",
    "march mar märz mrz março marzo mars",
    "april apr abril abr avril avr",
    "may mai maio mayo",
    "june jun juni junho junio juin",
    "july jul juli julho julio juillet juil",
    "august aug agosto ago août",
    "september sep sept setembro set septiembre septembre",
    "october oct oktober okt outubro out octubre octobre",
    "november nov novembro noviembre novembre",
    "december dec dezember dez dezembro diciembre dic décembre déc",
)
_MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split()}
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<first>[0-9]{1,4}|\p{L}{3,10})(?:st|nd|rd|th)?(?<gap>[-/]|\. ?| de | )"
    r"(?<second>[0-9]{1,2}|\p{L}{3,10})(?:st|nd|rd|th)?(?:[-/]|[.,] ?| de | )(?<third>[0-9]{1,4})"
    r"(?:(?:t|,? )(?<time>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[ap]m)?)"
    r"(?: ?(?:z|utc|gmt|[+-][0-9]{2}:?(?:[0-9]{2})?))?)?$"
)
_ORDERS: dict[DateOrder, str] = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}
# The serial number of 1 January 1970, in the usual date system and in that of 1904.
_SERIAL_OF_1970, _SERIAL_OF_1970_FROM_1904 = 25_569, 24_107
_IS_NUMERIC = pl.col("first").str.contains("^[0-9]{1,2}$") & pl.col("second").str.contains("^[0-9]")


def _in_words(day: date | None) -> str:
    return f"{day.day} {day:%B %Y}" if day else "No date"


def _date_of(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    number = year.cast(pl.Int32, strict=False)
    in_this_century = pl.when(number <= date.today().year % 100).then(number + 2000).otherwise(number + 1900)
    length = year.str.len_bytes()
    full_year = pl.when(length == 2).then(in_this_century).when((length == 4) & (number >= 1000)).then(number)
    month_number = pl.coalesce(
        month.cast(pl.Int32, strict=False),
        month.replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int32),
    )
    return pl.format("{}-{}-{}", full_year, month_number, day).str.to_date("%Y-%m-%d", strict=False)


def _in_order(order: DateOrder) -> pl.Expr:
    """The dates, where `order` decides only what a four-digit year or a month's name leaves open."""
    first, second, third = pl.col("first"), pl.col("second"), pl.col("third")
    year_first = first.str.contains("^[0-9]{4}$") | ((third.str.len_bytes() < 4) & pl.lit(order == "ymd"))
    month_first = first.str.contains(r"^\D") | (second.str.contains("^[0-9]") & pl.lit(order == "mdy"))
    return (
        pl.when(year_first)
        .then(_date_of(first, second, third))
        .when(_IS_NUMERIC & pl.lit(order == "ymd"))
        .then(None)
        .when(month_first)
        .then(_date_of(third, first, second))
        .otherwise(_date_of(third, second, first))
    )


def _may_start_with_year(as_ymd: pl.Series, usual: pl.Series) -> bool:
    """Whether dates such as 25/03/20 may be year first. Days read as years scatter over decades."""
    if as_ymd.count() < max(usual.count(), 1) or not usual.count():
        return as_ymd.count() > usual.count()
    ours, theirs = (dates.drop_nulls().to_physical().to_numpy() for dates in (as_ymd, usual))
    in_order = [abs(np.sign(np.diff(days)).sum()) == len(days) - 1 > 2 for days in (ours, theirs)]
    return bool(np.ptp(ours) <= np.ptp(theirs) or in_order == [True, False] or (as_ymd.dt.day() == 1).all())


def _evident_order(cells: Cells, readings: dict[DateOrder, pl.Series]) -> DateOrder:
    """The order that reads the most cells, unless another reads as many and differently."""
    chosen, *others = sorted(readings, key=lambda order: readings[order].null_count())
    values = readings[chosen]
    rivals = [
        order
        for order in others
        if readings[order].null_count() == values.null_count() and (readings[order] != values).any()
    ]
    if rivals:
        differ = (values != readings[rivals[0]]).fill_null(False)
        choices = " or ".join(f"date_order={order} ({_ORDERS[order]})" for order in (chosen, *rivals))
        answers = {
            f"{_in_words(readings[order].filter(differ)[0])} ({_ORDERS[order]})": {"date_order": str(order)}
            for order in (chosen, *rivals)
        }
        raise InputError(
            "ambiguous_date",
            f"{cells.first(differ)}, which may be {values.filter(differ)[0]} or "
            f"{readings[rivals[0]].filter(differ)[0]}, and nothing in the column settles it. "
            f"Give {choices}, or write dates as 2020-04-03",
            doubt=Doubt(f"{cells.first(differ)}. Which date is that?", answers),
        )
    return chosen


def _check_order(cells: Cells, readings: dict[DateOrder, pl.Series], given: DateOrder) -> None:
    for order, values in sorted(readings.items(), key=lambda reading: reading[1].null_count()):
        if (
            values.count() >= readings[given].count()
            and (unfit := readings[given].is_null() & values.is_not_null()).any()
        ):
            raise InputError(
                "wrong_date_order",
                f"{cells.first(unfit)}, which does not fit date_order={given}. Give date_order={order}, "
                "correct the cell, or give the column the type text",
            )


def _unswapped(cells: Cells, parts: pl.DataFrame, values: pl.Series, options: ReadOptions) -> pl.Series:
    """Finds the dates up to the 12th whose day and month a spreadsheet swapped, and restores them."""
    converted = parts["first"].str.contains("^[0-9]{4}$").fill_null(False) & values.is_not_null()
    left = parts.select(_IS_NUMERIC).to_series().fill_null(False) & values.is_not_null()
    days = values.dt.day()
    if not left.any() or (days.filter(converted) > 12).any() or (days.filter(left) <= 12).any():
        return values
    restored = (
        values.dt.to_string("%Y-%d-%m").str.to_date("%Y-%m-%d", strict=False).zip_with(converted, values)
    )
    if (changed := (restored != values).fill_null(False)).any() and options.swapped_dates is None:
        raise InputError(
            "ambiguous_date",
            f"Excel or another spreadsheet seems to have swapped day and month in {cells.rows(changed):,} of "
            f"its dates, since it converted only those that can be read both ways: {cells.first(changed)}, "
            f"which was probably {restored.filter(changed)[0]}. Give swapped_dates=restore to swap them "
            "back, or swapped_dates=keep if they are right",
            doubt=Doubt(
                f"{cells.first(changed)}, but a spreadsheet may have swapped day and month. Which is right?",
                {
                    _in_words(dates.filter(changed)[0]): {"swapped_dates": option}
                    for dates, option in ((restored, "restore"), (values, "keep"))
                },
            ),
        )
    return restored if options.swapped_dates == "restore" else values


def read_dates(cells: Cells, options: ReadOptions) -> tuple[pl.Series, list[str]] | None:
    """A date or null for each text, and remarks. None where the texts do not look like dates."""
    if not cells.suggests("(?i)" + _PARTS):
        return None
    texts, order, numeric = cells.texts, options.date_order, _IS_NUMERIC
    parts = texts.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
    short_year = (pl.col("first").str.len_bytes() != 4) & (pl.col("third").str.len_bytes() < 4)
    facts = parts.select(
        open=numeric.any(),
        dotted=pl.col("gap").str.starts_with(".").filter(numeric).all(),
        short_year=short_year.any(),
        # 1.2.10 and 12-03-04 are as often a section or a code.
        coded=(numeric & short_year & (pl.col("gap") != "/") & (pl.col("second").str.len_bytes() < 2)).any(),
        dashed=(numeric & short_year & (pl.col("gap") == "-")).any(),
        timed=pl.col("time").str.contains(r"^(?:[0:.,]+|12:[0:]+ ?am)$").not_().any(),
    ).row(0, named=True)
    if facts["coded"] and order is None:
        return None
    orders: list[DateOrder] = list(_ORDERS) if facts["open"] else [order or "dmy"]
    readings = {each: parts.select(_in_order(each)).to_series() for each in orders}
    if order:
        _check_order(cells, readings, order)
    elif facts["open"]:
        if facts["dotted"]:  # nobody writes the month first with dots
            del readings["mdy"]
        usual = max((readings[each] for each in readings if each != "ymd"), key=pl.Series.count)
        if not (facts["dashed"] or _may_start_with_year(readings["ymd"], usual)):
            del readings["ymd"]
    order = order or _evident_order(cells, readings)
    values = _unswapped(cells, parts, readings[order], options)
    remarks = [f"dates were read as {_ORDERS[order]}"] if facts["open"] else []
    if (swapped := (values != readings[order]).fill_null(False)).any():
        remarks.append(f"day and month were swapped back in {counted(cells.rows(swapped), 'row')}")
    if facts["short_year"]:
        remarks.append(f"two-digit years were read as {date.today().year - 99} to {date.today().year}")
    if facts["timed"]:
        remarks.append("the time of day was left off each date (give the type text to keep it)")
    if not remarks and (values.cast(pl.String) != texts).any():
        remarks.append("dates were rewritten as year-month-day")
    return values, remarks


def coded_dates(texts: pl.Series, from_1904: bool) -> pl.Series:
    """For a column declared as dates: 20200131, 2020-01, 202001, a spreadsheet's serial such as 43861."""
    text = pl.col("text")
    serial = text.str.extract(r"^([1-9][0-9]{4})(?:\.0+)?$").cast(pl.Int32)
    serial -= _SERIAL_OF_1970_FROM_1904 if from_1904 else _SERIAL_OF_1970
    compact = text.str.extract("^([12][0-9]{7})$").str.to_date("%Y%m%d", strict=False)
    year_and_month = text.str.extract("^([12][0-9]{3}-?[0-9]{2})$").str.replace("-", "")
    month = (year_and_month + "01").str.to_date("%Y%m%d", strict=False)
    return pl.DataFrame({"text": texts}).select(pl.coalesce(serial.cast(pl.Date), compact, month)).to_series()
