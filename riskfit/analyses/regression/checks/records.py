"""The request and the answer of `/checks`."""

from pydantic import Field

from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate
from riskfit.records import Record


class CheckedStatistic(Record):
    name: str
    observed: float | None = Field(description="The median over draws, if it depends on the parameters.")
    replicated: Estimate = Field(description="Over datasets simulated from the model.")
    p: float = Field(description="The share of those above the data, ties counting half. Near 0 or 1 is bad.")


class EcdfPoint(Record):
    value: float
    level: str | None = Field(description="Its label, for an ordered response.")
    observed: float = Field(description="The share of outcomes that are at most `value`.")
    replicated: Estimate


class CalibrationBin(Record):
    predicted: float = Field(description="The mean probability of an event.")
    observed: float = Field(description="The share of trials that were events.")
    replicated: Estimate


class GroupCheck(Record):
    level: str
    observations: int
    statistics: list[CheckedStatistic]


class PitPoint(Record):
    value: float
    observed: float = Field(description="The share of PIT values that are at most `value`.")
    lower: float
    upper: float = Field(description="A sound model's whole curve stays within the limits 19 times in 20.")


class LooPit(Record):
    """Where each outcome falls in the distribution predicted without it. A sound model's are uniform."""

    observations: int
    distance: float = Field(description="The largest gap between their ECDF and the uniform one.")
    p: float = Field(description="The chance of so large a gap under a sound model.")
    high_k: int
    reliable: bool = Field(description="False where too many observations could not be left out.")
    ecdf: list[PitPoint]


class Checks(Record):
    prior_only: bool = Field(description="If so, the replicates come from the priors alone.")
    observations: int = Field(description="Frequency weights counted; rows with no trials or exposure not.")
    observations_checked: int = Field(description="Fewer only where weights make a very large sample.")
    replicates: int
    statistics: list[CheckedStatistic]
    ecdf: list[EcdfPoint]
    by: str | None
    groups: list[GroupCheck]
    calibration: list[CalibrationBin] | None = Field(description="For events out of one or more trials.")
    loo_pit: LooPit | None = Field(description="Null under `prior_only`.")
    findings: list[Finding]
