"""The options for reading a file, and the table and notes that result."""

from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl
from pydantic import Field, field_validator

from riskfit.expressions.values import ValueType
from riskfit.records import Request
from riskfit.tables.keys import MergedSpellings

Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]

_SYNONYMS = {".": "point", "dot": "point", ",": "comma", "day_first": "dmy", "month_first": "mdy"}


class Conventions(Request):
    """The options that say how to read a file that could be read in several ways."""

    member: str | None = Field(None, max_length=1000, description="Which file of a zip archive to read.")
    sheet: str | None = Field(None, description="A workbook's sheet, by name or by number from 1.")
    range: str | None = Field(
        None,
        pattern=r"^[A-Za-z]{1,3}[0-9]{0,8}:[A-Za-z]{1,3}[0-9]{0,8}$",
        description="The cells that hold the table, such as `A3:G40` or `A:G`.",
    )
    header_row: int | None = Field(
        None, ge=0, le=10**8, description="The line of the column names, from 1; 0 where there is none."
    )
    header_rows: int = Field(1, ge=1, le=20, description="How many lines to join into the column names.")
    separator: Literal["comma", "semicolon", "tab", "pipe", "none"] | None = Field(
        None, description="What divides the columns of a text file. By default it is detected."
    )
    encoding: str | None = Field(None, max_length=40, description="Such as `windows-1251` or `shift_jis`.")
    decimal: Decimal | None = Field(None, description="The decimal mark; the other groups thousands.")
    date_order: DateOrder | None = Field(None, description="`dmy` reads 03/04/2020 as 3 April.")
    swapped_dates: Literal["restore", "keep"] | None = Field(
        None, description="What to do with dates whose day and month a spreadsheet seems to have swapped."
    )
    dash: Literal["zero", "missing"] | None = Field(None, description="What `-` means among numbers.")
    missing: list[str] = Field([], max_length=100, description="More spellings of missing, such as `-999`.")
    totals: Literal["drop", "keep"] | None = Field(None, description="What to do with rows of totals.")
    ragged: Literal["error", "pad"] = Field("error", description="`pad` ends short rows with missing values.")
    duplicates: Literal["error", "number"] = Field(
        "error", description="`number` names a repeated column `x`, `x_2`, …"
    )

    @field_validator("decimal", "date_order", mode="before")
    @classmethod
    def _accept_synonyms(cls, value: Any) -> Any:
        return _SYNONYMS.get(value, value.lower()) if isinstance(value, str) else value


class ReadOptions(Conventions):
    types: dict[str, ValueType] = Field(default_factory=dict)


DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Origin:
    """What the source as a whole says about how to read a column."""

    expects_point: bool = True  # whether files of this kind nearly always have decimal points
    totalled: bool = False  # whether a totals row added up
    counts_from_1904: bool = False  # whether a workbook's day 0 is 1 January 1904
    drops_units: bool = True  # whether 3 km may be read as 3


@dataclass(frozen=True)
class Reading:
    """A table, with a sentence for each thing that was skipped or converted on the way to it."""

    table: pl.DataFrame
    notes: list[str]
    name: str | None = None  # where the source names itself
    merged_spellings: MergedSpellings = field(default_factory=dict)
