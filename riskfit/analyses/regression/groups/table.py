"""The records of a league table, and its levels in a chosen order, as pages or as the columns of a file."""

from collections.abc import Sequence
from typing import Annotated, Literal, get_args

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.regression.groups.icc import Scale
from riskfit.analyses.regression.outcome import Event, OutcomeLabel, RiskBy
from riskfit.arrays import Ints
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.listing import Listing, listing_of
from riskfit.posterior.estimates import Estimate, Interval
from riskfit.records import Record

RankBy = Literal["ratio", "excess"]
Verdict = Literal["high", "low"]
# A report lists so many levels at each end of a table that is too long to list, and any that stand out.
ENDS_LISTED, LONGEST_LISTED = 10, 30


class GroupOptions(Interval):
    group: str = Field(description="As in the names of parameters, such as `site` or `region:site`.")
    rank_by: RankBy | None = Field(None, description="By default `ratio`, where the outcome has one.")
    event: Event = None
    risk_by: RiskBy = None


class GroupLevel(Record):
    """A level with no trials or exposure has null in place of each figure."""

    level: str = Field(description="Its label, such as a site's ID.")
    rows: int = Field(description="How many fitted rows it has.")
    size: float = Field(description="Its trials, exposure or observations, frequency weights included.")
    observed: float | None = Field(description="The sum of its outcomes. Null where censoring hides it.")
    raw: float | None = Field(
        None, description="`observed` over `size`, or the Kaplan-Meier risk where that is hidden."
    )
    predicted: Estimate | None = Field(None, description="Its shrunken rate, for its own mix of rows.")
    expected: Estimate | None = Field(None, description="The rate of an average level with the same rows.")
    estimate: Estimate | None = Field(
        None,
        description="Shrunken and adjusted: `overall` times the ratio. For a risk, the overall odds times "
        "the odds ratio of `predicted` to `expected`, turned back into a risk.",
    )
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
    group: str = Field(description="The group whose levels are listed.")
    outcome: OutcomeLabel = Field(description="The outcome that is described.")
    overall: float = Field(
        description="The raw rate or mean of all the fitted rows, or the model's where censoring hides it."
    )
    rank_by: RankBy = Field(description="What `rank` orders the levels by.")
    icc: Estimate | None = Field(
        description="The share of the unexplained variation that lies between levels."
    )
    icc_scale: Scale | None = Field(description="The scale on which `icc` was worked out.")
    icc_detail: str = Field(description="How it was worked out, or why there is none.")
    data: Annotated[Sequence[GroupLevel], listing_of(GroupLevel)] = Field(
        description="In the order of the levels, unless `sort` is given."
    )
    next: str | None = Field(
        default=None, description="Send it as `after` for the next page. Null on the last."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")

    @property
    def levels(self) -> Listing[GroupLevel]:
        if isinstance(self.data, Listing):
            return self.data
        return Listing(GroupLevel, pl.DataFrame([each.model_dump() for each in self.data], _SCHEMA))


class GroupName(Record):
    group: str = Field(description="Its name in `/groups/{group}`.")
    levels: int = Field(description="How many levels it has.")


class GroupNames(Record):
    data: list[GroupName] = Field(description="The model's groups.")


SORT_KEYS = tuple(name for name in GroupLevel.model_fields if name != "outlier")
_ESTIMATE = pl.Struct(dict.fromkeys(Estimate.model_fields, pl.Float64))
_SCHEMA = pl.Schema(
    {
        name: _ESTIMATE if Estimate in get_args(field.annotation) else pl.Float64()
        for name, field in GroupLevel.model_fields.items()
    }
    | {"level": pl.String(), "rows": pl.Int64(), "outlier": pl.String()}
)


def levels_from(frame: pl.DataFrame) -> Listing[GroupLevel]:
    """A field that has no column is null."""
    columns = (
        (pl.col(name) if name in frame else pl.lit(None)).cast(kind).alias(name)
        for name, kind in _SCHEMA.items()
    )
    return Listing(GroupLevel, frame.select(columns))


def check_sort(sort: str | None) -> None:
    """Refuses an order that no table could satisfy, before the work of making one."""
    if sort is not None and (key := sort.removeprefix("-")) not in SORT_KEYS:
        hint = suggestion(key, SORT_KEYS) or f" Choose from {', '.join(SORT_KEYS)}."
        raise InputError("bad_option", f"The levels cannot be sorted by '{key[:80]}'.{hint}", "/sort")


def level_order(levels: Listing[GroupLevel], sort: str) -> Ints:
    """Orders levels by a figure, from the highest if `sort` starts with a minus.

    An Estimate sorts by its median, and a rank by its mean, since median ranks often tie. Ties keep their
    order, and levels without the figure come last.
    """
    figure = levels.frame[key := sort.removeprefix("-")]
    if figure.dtype == _ESTIMATE:
        figure = figure.struct.field("mean" if key == "rank" else "median")
    order = (
        pl.DataFrame({"figure": figure})
        .with_row_index()
        .sort("figure", descending=sort.startswith("-"), nulls_last=True, maintain_order=True)
    )
    return order["index"].to_numpy().astype(np.int64)


def sorted_levels(levels: Listing[GroupLevel], sort: str, having: str) -> Listing[GroupLevel]:
    """Keeps the levels that have the figure `having`."""
    order = level_order(levels, sort)
    return levels[order[levels.frame[having].is_not_null().to_numpy()[order]]]


def page_of(table: Groups, sort: str | None, limit: int | None, start: int) -> Groups:
    levels = table.levels
    order = level_order(levels, sort) if sort else np.arange(len(levels))
    end = len(levels) if limit is None else start + limit
    return table.model_copy(
        update={"data": levels[order[start:end]], "next": str(end) if end < len(levels) else None}
    )
