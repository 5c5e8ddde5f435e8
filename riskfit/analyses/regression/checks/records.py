"""The request and the answer of `/checks`."""

from pydantic import Field

from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate
from riskfit.records import Record


class CheckedStatistic(Record):
    name: str = Field(description="What is measured.")
    observed: float | None = Field(description="The median over draws, if it depends on the parameters.")
    replicated: Estimate = Field(description="Over datasets simulated from the model.")
    p: float = Field(description="The share of those above the data, ties counting half. Near 0 or 1 is bad.")


class EcdfPoint(Record):
    value: float = Field(description="A value of the outcome.")
    level: str | None = Field(description="Its label, for an ordered response.")
    observed: float = Field(description="The share of outcomes that are at most `value`.")
    replicated: Estimate = Field(description="That share in datasets simulated from the model.")


class CalibrationBin(Record):
    predicted: float = Field(description="The mean probability of an event.")
    observed: float = Field(description="The share of trials that were events.")
    replicated: Estimate = Field(description="That share in datasets simulated from the model.")


class GroupCheck(Record):
    level: str = Field(description="A level of `by`.")
    observations: int = Field(description="How many it has.")
    statistics: list[CheckedStatistic] = Field(
        description="Features of its data, each against the simulated datasets."
    )


class PitPoint(Record):
    value: float = Field(description="A probability, from 0 to 1.")
    observed: float = Field(description="The share of PIT values that are at most `value`.")
    lower: float = Field(description="The lower limit for a sound model.")
    upper: float = Field(description="A sound model's whole curve stays within the limits 19 times in 20.")


class LooPit(Record):
    """Where each outcome falls in the distribution predicted without it. A sound model's are uniform."""

    observations: int = Field(description="How many were placed.")
    distance: float = Field(description="The largest gap between their ECDF and the uniform one.")
    p: float = Field(description="The chance of so large a gap under a sound model.")
    high_k: int = Field(description="How many of them could not be left out reliably.")
    reliable: bool = Field(description="False where too many observations could not be left out.")
    ecdf: list[PitPoint] = Field(description="The cumulative distribution of the PIT values.")


class Checks(Record):
    prior_only: bool = Field(description="If so, the replicates come from the priors alone.")
    observations: int = Field(description="Frequency weights counted; rows with no trials or exposure not.")
    observations_checked: int = Field(description="Fewer only where weights make a very large sample.")
    censored: int = Field(
        default=0,
        description="Of those checked. Each is drawn afresh from the model, within its bounds, beside every "
        "replicate. So the data's figures lean towards the model, and the more so the more there are.",
    )
    replicates: int = Field(description="How many datasets were simulated from the model.")
    statistics: list[CheckedStatistic] = Field(
        description="Features of the data, each against the simulated datasets."
    )
    ecdf: list[EcdfPoint] = Field(description="The outcome's cumulative distribution, real and simulated.")
    by: str | None = Field(description="The column or group that `groups` divides the rows by.")
    groups: list[GroupCheck] = Field(description="The statistics within each level of `by`.")
    calibration: list[CalibrationBin] | None = Field(description="For events out of one or more trials.")
    loo_pit: LooPit | None = Field(description="Null under `prior_only`.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")
