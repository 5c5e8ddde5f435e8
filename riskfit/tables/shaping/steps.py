"""The steps, as a caller writes them."""

from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictInt

from riskfit.records import Request
from riskfit.tables.keys import Names
from riskfit.tables.periods import Period


def _checked_name(name: str) -> str:
    if name != name.strip() or not name.isprintable():
        raise ValueError("a column's name may not have spaces around it or hold control characters")
    return name


NewName = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_checked_name)]
Into = Annotated[
    NewName | None, Field(description="The column to write. By default the one read is replaced.")
]
Whole = Annotated[StrictInt, Field(ge=-(2**53), le=2**53)]
Cell = bool | Whole | float | str | None
MissingKeys = Annotated[Literal["error", "drop"], Field(description="What to do with rows that lack a key.")]


class Filter(Request):
    op: Literal["filter"] = Field(description="Keeps some of the rows.")
    where: str = Field(description="An expression. A row is kept where it is true.")


class Compute(Request):
    op: Literal["compute"] = Field(description="Works out a column.")
    into: NewName = Field(description="The name of the result.")
    expression: str = Field(description="Such as `deaths / aboard`.")


class Rename(Request):
    op: Literal["rename"] = Field(description="Renames columns.")
    columns: dict[str, NewName] = Field(description="From the old name to the new.")


class Select(Request):
    op: Literal["select", "drop"] = Field(
        description="`select` keeps only these columns, and `drop` removes them."
    )
    columns: Names = Field(description="The columns' names.")


class Sort(Request):
    op: Literal["sort"] = Field(description="Orders the rows.")
    by: Names = Field(min_length=1, description="The columns to order by, the first deciding first.")
    descending: bool = Field(False, description="Whether the highest come first.")


class Recode(Request):
    op: Literal["recode"] = Field(description="Replaces labels.")
    column: str = Field(description="The column whose labels are replaced.")
    values: dict[str, Cell] = Field(description="From the old label to the new value; null is missing.")
    others: Literal["keep", "missing", "error"] = Field(
        "keep", description="What becomes of a label that `values` does not list."
    )
    into: Into = None


class Standardise(Request):
    op: Literal["standardise", "standardize"] = Field(
        description="Subtracts the mean and divides by the standard deviation."
    )
    column: str = Field(description="The column of numbers.")
    into: Into = None


class Bin(Request):
    """Give one of `width`, `breaks` and `quantiles`. A bin includes its lower edge."""

    op: Literal["bin"] = Field(description="Puts numbers into ranges.")
    column: str = Field(description="The column of numbers.")
    width: float | None = Field(None, gt=0, description="Each value becomes the lower edge of its bin.")
    origin: float = Field(0, description="An edge, with `width`.")
    breaks: list[float] | None = Field(None, min_length=1, max_length=1000, description="Where bins meet.")
    quantiles: int | None = Field(None, ge=2, le=1000, description="How many bins of about equal size.")
    labels: list[str] | None = Field(None, description="One more than there are breaks.")
    into: Into = None


class DatePart(Request):
    op: Literal["date_part"] = Field(description="Takes one part of each date.")
    column: str = Field(description="The column of dates.")
    part: Literal["year", "quarter", "month", "day", "weekday"] = Field(description="The part to take.")
    into: NewName | None = Field(None, description="By default the name of the part.")


class DatePeriod(Request):
    op: Literal["period"] = Field(description="Rounds dates down to their period.")
    column: str = Field(description="The column of dates.")
    every: Period = Field(description="Each date becomes the first day of this period.")
    into: Into = None


class KeepGroups(Request):
    op: Literal["keep_groups"] = Field(description="Drops the rows of small groups.")
    by: Names = Field(min_length=1, description="The keys of the groups.")
    min_rows: Whole = Field(ge=1, description="The fewest rows that a group needs to stay.")
    missing: MissingKeys = "error"


class Aggregate(Request):
    op: Literal["aggregate"] = Field(description="Sums up each group of rows as one row.")
    by: Names = Field(
        default_factory=list, description="The keys of the groups. With none, the table is one group."
    )
    columns: dict[NewName, str] = Field(
        {"count": "count()"},
        max_length=5000,
        description="count(), or count, distinct, sum, mean, median, sd, min or max of an expression.",
    )
    missing: MissingKeys = "error"
    missing_values: Literal["error", "skip"] = Field("error", description="In what is summed or averaged.")


class Complete(Request):
    op: Literal["complete"] = Field(description="Adds a row for each absent combination of keys.")
    by: list[str | Annotated[list[str], Field(min_length=1)]] = Field(
        default_factory=list, max_length=50, description="Keys to cross. Those in an inner list go together."
    )
    time: str | None = Field(None, description="A key whose every period is filled, seen or not.")
    start: Whole | date | None = Field(None, alias="from", description="By default the first time seen.")
    end: Whole | date | None = Field(None, alias="to", description="By default the last time seen.")
    zero: Names | None = Field(None, description="The columns that are 0 in new rows. Others are missing.")


class Join(Request):
    op: Literal["join"] = Field(description="Brings in columns from another dataset's matching rows.")
    dataset: str = Field(description="The other dataset's ID.")
    on: Names | dict[str, str] = Field(description="Shared names, or from this table's to the other's.")
    columns: Names | None = Field(None, description="Which to bring. By default all.")
    unmatched: Literal["missing", "zero", "drop", "error"] = Field(
        "missing", description="For rows with no match."
    )
    multiply: bool = Field(False, description="Whether a row may be repeated for each of several matches.")


class Append(Request):
    """Give one of `dataset` and `rows`."""

    op: Literal["append"] = Field(description="Adds rows at the end.")
    dataset: str | None = Field(None, description="The ID of the dataset whose rows are added.")
    rows: list[dict[str, Cell]] | None = Field(
        None, min_length=1, max_length=10_000, description="Objects keyed by column."
    )
    unmatched: Literal["error", "missing"] = Field("error", description="For columns that only one side has.")


class Flags(Request):
    """Give `by` where each row holds one factor, `separator` where a cell lists several."""

    op: Literal["flags"] = Field(description="Makes a column of 0 and 1 for each factor.")
    column: str = Field(description="The column that names the factors.")
    by: Names = Field(default_factory=list, description="The result has a row for each of these.")
    separator: str | None = Field(
        None, min_length=1, description="What stands between the factors in one cell, such as `;`."
    )
    prefix: str | None = Field(None, max_length=100, description="By default the column's name and `_`.")
    missing: MissingKeys = "error"


class Unpivot(Request):
    """With neither `columns` nor `keep`, the columns whose names are years, months or dates are stacked."""

    op: Literal["unpivot"] = Field(description="Stacks several columns into one, with a row for each.")
    columns: Names | None = Field(None, description="The columns to stack. By default all that are not kept.")
    keep: Names | None = Field(
        None, description="The columns to repeat. By default all that are not stacked."
    )
    names_to: NewName | None = Field(None, description="By default `year` for years, and otherwise `name`.")
    values_to: NewName = Field("value", description="The name of the column of stacked values.")
    prefix: str = Field("", max_length=1000, description="Taken off each name, as from `deaths_2019`.")


Step = Annotated[
    Filter
    | Compute
    | Rename
    | Select
    | Sort
    | Recode
    | Standardise
    | Bin
    | DatePart
    | DatePeriod
    | KeepGroups
    | Aggregate
    | Complete
    | Join
    | Append
    | Flags
    | Unpivot,
    Field(discriminator="op"),
]
