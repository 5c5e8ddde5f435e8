"""The records of a league table, and its levels in a chosen order, as pages or as the columns of a file."""

from typing import Literal, get_args

import polars as pl
from pydantic import Field

from riskfit.analyses.regression.groups.icc import Scale
from riskfit.analyses.regression.outcome import Event, OutcomeLabel
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate, Interval
from riskfit.records import Record

RankBy = Literal["ratio", "excess"]
Verdict = Literal["high", "low"]


class GroupOptions(Interval):
    group: str = Field(description="As in the names of parameters, such as `site` or `region:site`.")
    rank_by: RankBy | None = Field(None, description="By default `ratio`, where the outcome has one.")
    event: Event = None


class GroupLevel(Record):
    """A level with no trials or exposure has null in place of each figure."""

    level: str
    rows: int
    size: float = Field(description="Its trials, exposure or observations, frequency weights included.")
    observed: float = Field(description="The sum of its outcomes.")
    raw: float | None = Field(None, description="`observed` over `size`.")
    predicted: Estimate | None = Field(None, description="Its shrunken rate, for its own mix of rows.")
    expected: Estimate | None = Field(None, description="The rate of an average level with the same rows.")
    estimate: Estimate | None = Field(None, description="Shrunken and adjusted: the ratio times `overall`.")
    standardised_ratio: Estimate | None = Field(None, description="Predicted over expected.")
    excess: Estimate | None = Field(
        None, description="Predicted minus expected: a total, but a mean for gaussian and student."
    )
    rank: Estimate | None = Field(None, description="1 is the highest. Ties share their average rank.")
    p_above_average: float | None = Field(None, description="That predicted is above expected.")
    outlier: Verdict | None = Field(
        None, description="Whether it stands out from the other levels, at a false discovery rate of 5%."
    )
    p_outlier: float | None = Field(
        None, description="The two-sided chance of a total so extreme, under a fit to the other levels."
    )


class Groups(Record):
    group: str
    outcome: OutcomeLabel
    overall: float = Field(description="The raw rate or mean of all the fitted rows.")
    rank_by: RankBy
    icc: Estimate | None
    icc_scale: Scale | None
    icc_detail: str = Field(description="How it was worked out, or why there is none.")
    data: list[GroupLevel] = Field(description="In the order of the levels, unless `sort` is given.")
    next: str | None = Field(
        default=None, description="Send it as `after` for the next page. Null on the last."
    )
    findings: list[Finding]


class GroupName(Record):
    group: str
    levels: int


class GroupNames(Record):
    data: list[GroupName]


SORT_KEYS = tuple(name for name in GroupLevel.model_fields if name != "outlier")
_TYPES: dict[str, type[pl.DataType]] = {"level": pl.String, "rows": pl.Int64, "outlier": pl.String}


def check_sort(sort: str | None) -> None:
    """Refuses an order that no table could satisfy, before the work of making one."""
    if sort is not None and (key := sort.removeprefix("-")) not in SORT_KEYS:
        hint = suggestion(key, SORT_KEYS) or f" Choose from {', '.join(SORT_KEYS)}."
        raise InputError("bad_option", f"The levels cannot be sorted by '{key[:80]}'.{hint}", "/sort")


def _figure(level: GroupLevel, key: str) -> float | str | None:
    """An Estimate sorts by its median, and a rank by its mean, since median ranks often tie."""
    value = getattr(level, key)
    return (value.mean if key == "rank" else value.median) if isinstance(value, Estimate) else value


def sorted_levels(levels: list[GroupLevel], sort: str) -> list[GroupLevel]:
    """Sorts levels by a figure, in descending order if `sort` starts with a minus.

    Ties keep their order, and levels without the figure come last.
    """
    figures = pl.DataFrame({"figure": [_figure(each, sort.removeprefix("-")) for each in levels]})
    order = figures.with_row_index().sort(
        "figure", descending=sort.startswith("-"), nulls_last=True, maintain_order=True
    )
    return [levels[at] for at in order["index"]]


def page_of(table: Groups, sort: str | None, limit: int | None, start: int) -> Groups:
    levels = sorted_levels(table.data, sort) if sort else table.data
    end = len(levels) if limit is None else start + limit
    return table.model_copy(
        update={"data": levels[start:end], "next": str(end) if end < len(levels) else None}
    )


def as_columns(levels: list[GroupLevel]) -> pl.DataFrame:
    """Gives each figure of an Estimate a column of its own, such as `excess.median`."""
    columns = []
    for name, field in GroupLevel.model_fields.items():
        values = [getattr(each, name) for each in levels]
        if Estimate not in get_args(field.annotation):
            columns.append(pl.Series(name, values, _TYPES.get(name, pl.Float64)))
            continue
        for part in Estimate.model_fields:
            figures = [each and getattr(each, part) for each in values]
            columns.append(pl.Series(f"{name}.{part}", figures, pl.Float64))
    return pl.DataFrame(columns)
