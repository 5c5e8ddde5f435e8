"""A question about rates, the rows that it reads, and the records of its answer."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import polars as pl
from pydantic import AliasChoices, Field

from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.expressions.evaluation import evaluate_as
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Name
from riskfit.expressions.values import label
from riskfit.jobs import Labels
from riskfit.model.survey import Survey, sampling_weights
from riskfit.records import Record, Request
from riskfit.tables.keys import Names, column, key_frame
from riskfit.tables.periods import Period, is_time, partly_covered, parts_of_year, period_starts
from riskfit.tables.roles import times
from riskfit.wording import counted, listed, quoted


class RatesQuestion(Request):
    """`events`, `trials` and `exposure` are each a column or an expression."""

    events: str | None = Field(None, description="Left out, the rows are counted.")
    trials: str | None = Field(None, description="For a proportion: how many could have had the event.")
    exposure: str | None = Field(
        None, description="For a rate, such as distance. With neither, it is per row."
    )
    average: Literal["totals", "rows"] = Field(
        "totals",
        description="`totals` divides summed events by summed denominators. `rows` takes the mean of the "
        "rows' own rates, in which a small row counts as much as a large one.",
    )
    by: Names = Field(default_factory=list, description="Columns whose values each get their own rate.")
    time: str | None = Field(None, description="By default a key in `by` that holds dates or years.")
    every: Period | None = Field(None, description="Groups a time of dates into these periods.")
    scale: float = Field(
        1,
        ge=1e-12,
        le=1e15,
        validation_alias=AliasChoices("scale", "per"),
        description="1e6 gives rates per million.",
    )
    level: float = Field(0.95, ge=0.01, le=0.9999, description="The intervals' confidence level.")
    missing: Literal["error", "drop"] = Field(
        "error", description="Refuse rows with a missing key or figure, or drop them."
    )
    survey: Survey | None = Field(
        None, description="How the rows were sampled. Rates are then the population's."
    )
    labels: Labels = Field(default_factory=dict)


class TrendBand(Record):
    rate: float = Field(description="The smooth curve's value.")
    lower: float = Field(description="The lower limit of its band.")
    upper: float = Field(description="The upper limit of its band.")


class PeriodChange(Record):
    """The change on the period before, with the ratio's interval. A division by zero gives null."""

    difference: float = Field(description="This rate minus the one before.")
    percent: float | None = Field(description="That difference, as a percentage of the one before.")
    ratio: float | None = Field(description="This rate over the one before.")
    lower: float | None = Field(description="The lower limit of the ratio's interval.")
    upper: float | None = Field(description="The upper limit of the ratio's interval.")


class Rate(Record):
    group: dict[str, bool | int | float | date | str] = Field(
        description="Its value in each key, the time included."
    )
    rows: int = Field(description="How many rows it has.")
    events: int | float = Field(description="Their summed events. In a survey, the population's.")
    denominator: float = Field(description="Their summed trials or exposure, or else their number.")
    rate: float = Field(description="Summed events over summed denominators, unless `average` is `rows`.")
    lower: float | None = Field(description="The lower limit of the rate's confidence interval.")
    upper: float | None = Field(description="The upper limit. Both are null for one cluster of a survey.")
    mean_row_rate: float = Field(
        description="The mean of each row's own rate, small rows counting as much as large."
    )
    dispersion: float = Field(
        description="How many times the binomial or Poisson variance the interval allows."
    )
    trend: TrendBand | None = Field(None, description="Over time: a smooth curve's value in this period.")
    change: PeriodChange | None = Field(None, description="Null where the period before has no rows.")


class Rates(Record):
    data: list[Rate] = Field(description="Sorted by group, then time.")
    time: str | None = Field(description="The key that was taken as the time, if any.")
    scale: float = Field(description="What each rate was multiplied by.")
    level: float = Field(description="The intervals' confidence level.")
    notes: list[str] = Field(description="What to know before relying on these rates.")


@dataclass(frozen=True)
class Inputs:
    rows: pl.DataFrame  # key0, key1, …, events and size, which is positive
    names: list[str]  # of the keys; the time, if any, is last
    time: str | None
    binomial: bool
    notes: list[str]
    positions: Ints  # of the rows, in the table


def _numbers(table: pl.DataFrame, text: str | None, pointer: str) -> pl.Series:
    if text is None:
        return pl.ones(table.height, eager=True)
    try:
        return evaluate_as("number", Name(text) if text in table else parse(text), table).cast(pl.Float64)
    except InputError as error:
        raise InputError(error.code, error.detail, pointer) from None


def _check_support(rows: pl.DataFrame, question: RatesQuestion) -> None:
    events, size = rows["events"], rows["size"]
    faults = [
        ((events < 0) | (events % 1 != 0) | (events > 2**53), "events must be whole numbers from 0"),
        (
            (size < 0) | (size > 1e100) | ((size > 0) & (size < 1e-100)),
            "a denominator must be 0, or 1e-100 to 1e100",
        ),
        ((size == 0) & (events > 0), "there can be no events with a denominator of zero"),
    ]
    if question.trials is not None:
        faults.append(
            ((size % 1 != 0) | (size > 2**53), "trials must be whole numbers (others are an exposure)")
        )
        faults.append((events > size, "there cannot be more events than trials"))
    for faulty, rule in faults:
        if faulty.any():
            row = faulty.arg_true()[0]
            raise InputError(
                "outside_support",
                f"Row {row + 1} has {label(events[row])} events in {label(size[row])}, but {rule}. "
                f"Correct the {counted(int(faulty.sum()), 'row')} like it, or filter with derive.",
            )


def _time_notes(table: pl.DataFrame, question: RatesQuestion, time: str) -> list[str]:
    notes, values = [], column(table, time)
    if question.every and question.events is None and (ends := partly_covered(values, question.every)):
        notes.append(
            f"The dates do not span the whole {question.every} from {listed(ends)}. If records start or end "
            "there, its count is too low, and so distorts the change and the trend: filter it out."
        )
    if values.dtype == pl.Int64 and (parts := parts_of_year([name for name in question.by if name != time])):
        notes.append(
            f"Each {quoted(parts[0])} is a series of its own, so a change is on the same {quoted(parts[0])} "
            f"of the {quoted(time)} before. For one series, use a time of dates."
        )
    return notes


def inputs(table: pl.DataFrame, question: RatesQuestion) -> Inputs:
    if question.trials is not None and question.exposure is not None:
        raise InputError("two_denominators", "Give trials or exposure, not both.", "/exposure")
    if question.time and column(table, question.time).dtype == pl.String:
        table = table.with_columns(times(table.get_column(question.time), "/time"))
    evident = [name for name in question.by if is_time(name, column(table, name))]
    time = question.time or (evident[0] if len(evident) == 1 else None)
    names = [name for name in dict.fromkeys(question.by) if name != time] + ([time] if time else [])
    keys = key_frame(table, names).get_columns()
    if question.every:
        if time is None or keys[-1].dtype != pl.Date:
            raise InputError("wrong_type", "every needs a time that holds dates.", "/every")
        keys[-1] = period_starts(keys[-1], question.every)
    denominator, pointer = (
        (question.trials, "/trials") if question.trials is not None else (question.exposure, "/exposure")
    )
    if question.events is None and denominator is not None:
        raise InputError("no_events", "Give events, or leave out the denominator to count rows.", "/events")
    events, size = _numbers(table, question.events, "/events"), _numbers(table, denominator, pointer)
    rows = pl.DataFrame([*keys, events.alias("events"), size.alias("size")])
    _check_support(rows, question)
    notes = []
    for name, values in zip([*names, question.events, denominator], rows, strict=True):
        if values.has_nulls():
            loss = f"{quoted(name)} is missing in {counted(values.null_count(), 'row')}"
            if question.missing == "error":
                raise InputError(
                    "missing_keys" if name in names else "missing_values",
                    f"{loss}, first in row {values.is_null().arg_true()[0] + 1}. Leaving those rows out "
                    'may distort the rates. Fill them in, or give "missing": "drop".',
                )
            notes.append(f"{loss}, which were dropped.")
    rows = rows.with_row_index("position")
    if question.survey and not (is_weighted := sampling_weights(table, question.survey) > 0).all():
        notes.append(f"Left out {counted(int((~is_weighted).sum()), 'row')} with a weight of zero.")
        rows = rows.filter(is_weighted)
    complete = rows.drop_nulls()
    rows = complete.filter(pl.col("size") > 0)
    if rows.height < complete.height:
        notes.append(f"Left out {counted(complete.height - rows.height, 'row')} with a denominator of zero.")
    if rows.is_empty():
        raise InputError("no_rows", "No row has events, keys and a denominator above zero.")
    if time:
        notes += _time_notes(table, question, time)
    yes_or_no = question.events is not None and denominator is None and rows["events"].is_in([0.0, 1.0]).all()
    if yes_or_no:
        notes.append('Took each row as one trial, since events are 0 or 1. For counts, give "exposure": "1".')
    positions = rows["position"].to_numpy().astype(np.int64)
    return Inputs(
        rows.drop("position"), names, time, question.trials is not None or yes_or_no, notes, positions
    )
