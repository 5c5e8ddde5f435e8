"""A question about rates, and its answer."""

from datetime import date
from typing import Literal

from pydantic import AliasChoices, Field

from riskfit.records import Record, Request
from riskfit.tables.keys import Names
from riskfit.tables.periods import Period


class RatesQuestion(Request):
    """`events`, `trials` and `exposure` are each a column or an expression."""

    events: str | None = Field(None, description="Left out, the rows are counted.")
    trials: str | None = Field(None, description="For a proportion: how many could have had the event.")
    exposure: str | None = Field(
        None, description="For a rate, such as distance. With neither, it is per row."
    )
    by: Names = Field(default_factory=list)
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
    missing: Literal["error", "drop"] = "error"


class Band(Record):
    rate: float
    lower: float
    upper: float


class Change(Record):
    """The change on the period before, with the ratio's interval. A division by zero gives null."""

    difference: float
    percent: float | None
    ratio: float | None
    lower: float | None
    upper: float | None


class Rate(Record):
    group: dict[str, bool | int | float | date | str]
    rows: int
    events: int
    denominator: float
    rate: float = Field(description="Summed events over summed denominators.")
    lower: float
    upper: float
    mean_row_rate: float = Field(
        description="The mean of each row's own rate, small rows counting as much as large."
    )
    dispersion: float = Field(
        description="How many times the binomial or Poisson variance the interval allows."
    )
    trend: Band | None = None
    change: Change | None = Field(None, description="Null where the period before has no rows.")


class Rates(Record):
    data: list[Rate] = Field(description="Sorted by group, then time.")
    time: str | None
    scale: float
    level: float
    notes: list[str]
