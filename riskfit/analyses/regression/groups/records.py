"""What can be asked about a model's groups, and what comes back."""

from typing import Literal

from pydantic import Field

from riskfit.analyses.regression.groups.icc import Scale
from riskfit.analyses.regression.outcome import Event, OutcomeLabel
from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate, Interval
from riskfit.records import Record

RankBy = Literal["ratio", "excess"]
Verdict = Literal["high", "low"]


class GroupOptions(Interval):
    group: str = Field(description="As in the names of parameters, such as `site` or `region:site`.")
    rank_by: RankBy | None = Field(None, description="By default `ratio`, where the outcome has one.")
    event: Event = None


class Level(Record):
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
    data: list[Level] = Field(description="In the order of the levels, unless `sort` is given.")
    next: str | None = Field(
        default=None, description="Send it as `after` for the next page. Null on the last."
    )
    findings: list[Finding]


class GroupName(Record):
    group: str
    levels: int


class GroupNames(Record):
    data: list[GroupName]
