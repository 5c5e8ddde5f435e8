"""Hazards as a caller describes them, and the probability that each one's rate reaches each level."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator
from scipy.special import betaincc, gammaincc, gammaincinv

from riskfit.analyses.classifiers.encoding import label_of
from riskfit.analyses.predictions import PredictionOptions, Predictions, Threshold
from riskfit.analyses.proportions.posterior import beta_estimate, exact_limits
from riskfit.arrays import Floats
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate, Interval
from riskfit.records import Record, Request

MAX_HAZARDS = 200
PROBABILITIES = {1: "extremely improbable", 2: "improbable", 3: "remote", 4: "occasional", 5: "frequent"}
SEVERITIES = {"A": "catastrophic", "B": "hazardous", "C": "major", "D": "minor", "E": "negligible"}
# What some published matrices call these.
_OTHER_SEVERITIES = {"B": "danger", "E": "insignificant"}
_SOURCES = [{"probability"}, {"rate"}, {"events", "exposure"}, {"events", "trials"}, {"job", "row"}]
_JOB_OPTIONS = {"type", "new_groups", "label"}
# Kerman (2011), "Neutral noninformative and informative conjugate beta and gamma prior distributions".
_NEUTRAL_SHAPE = 1 / 3
_NO_EVENTS = Finding(
    code="no_events",
    severity="warning",
    detail="With no events, the data only set an upper limit to the rate. The cell reflects how much "
    "exposure there has been, and the true one may be far lower.",
    advice="Gather more exposure, or state a `probability` from wider experience.",
)


def _by_name(given: Any, names: dict[Any, str]) -> Any:
    """Finds a level by its key or its name, ignoring case. Returns None if there is no such level."""
    text = str(given).strip().lower().replace("_", " ").removesuffix(".0")
    return next((key for key, name in names.items() if text in (str(key).lower(), name)), None)


class Hazard(Request):
    """Give one of: `probability`; `rate`; `events` with `exposure` or `trials`; `job` with `row`."""

    name: str | None = Field(
        None, max_length=500, description="Your own words for it, repeated in the answer."
    )
    severity: Literal["A", "B", "C", "D", "E"] = Field(description="A is catastrophic, and E negligible.")
    probability: int | None = Field(
        None, ge=1, le=5, description="A level: 1 is extremely improbable, 5 frequent."
    )
    rate: float | None = Field(None, ge=0, description="A known chance or rate, in the thresholds' unit.")
    events: int | None = Field(
        None, ge=0, le=10**12, description="How often it happened, with `exposure` or `trials`."
    )
    exposure: float | None = Field(None, gt=1e-30, lt=1e30, description="In the thresholds' unit.")
    trials: int | None = Field(None, ge=1, le=10**15, description="How often it could have happened.")
    job: str | None = Field(None, description="A fitted job's ID or alias.")
    row: dict[str, Any] | None = Field(None, description="What that job predicts for.")
    type: Literal["rate", "mean"] = Field(
        "rate", description="The prediction to hold against the thresholds."
    )
    new_groups: Literal["error", "sample", "typical"] = Field(
        "error", description="With `job`: as for predictions."
    )
    label: str | None = Field(None, description="For a classifier: the class that is the hazard.")

    @field_validator("severity", mode="before")
    @classmethod
    def _read_severity(cls, given: Any) -> str:
        if severity := _by_name(given, SEVERITIES) or _by_name(given, _OTHER_SEVERITIES):
            return severity
        raise ValueError(f"Give a letter from A to E, or one of {', '.join(SEVERITIES.values())}")

    @field_validator("probability", mode="before")
    @classmethod
    def _read_probability(cls, given: Any) -> int | None:
        # Were fractions taken here too, 1 would mean both "certain" and "extremely improbable".
        if (level := _by_name(given, PROBABILITIES)) or given is None:
            return level
        raise ValueError("Give a level from 1 (least likely) to 5 (most). A chance like 0.001 is a `rate`")

    @field_validator("label", mode="before")
    @classmethod
    def _read_label(cls, given: Any) -> Any:
        return label_of(given) if isinstance(given, int | float) else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"name", "severity"}
        if (given - _JOB_OPTIONS if self.job else given) not in _SOURCES:
            raise ValueError(
                "Give just one of: `probability`; `rate`; `events` with `exposure` or `trials`; "
                f"`job` with `row`. This hazard has {', '.join(sorted(given)) or 'none'}"
            )
        if self.events and self.trials and self.events > self.trials:
            raise ValueError(f"events ({self.events}) cannot be more than trials ({self.trials})")
        return self


class RiskMatrixQuestion(Interval):
    hazards: list[Hazard] = Field(max_length=MAX_HAZARDS, description="The hazards to place.")
    thresholds: list[Annotated[float, Field(gt=0)]] | None = Field(
        None,
        min_length=4,
        max_length=4,
        description="The rates at which levels 2, 3, 4 and 5 begin. By default 1e-9, 1e-7, 1e-5 and 1e-3.",
    )
    zones: dict[Annotated[str, Field(min_length=1, max_length=100)], list[str]] = Field(
        {}, max_length=25, description='Cells by zone, such as {"intolerable": ["3B"]}. By default ICAO\'s.'
    )

    @field_validator("thresholds")
    @classmethod
    def _rise(cls, thresholds: list[float] | None) -> list[float] | None:
        if thresholds and any(lower >= upper for lower, upper in pairwise(thresholds)):
            raise ValueError(
                "Each must be above the one before, from where level 2 begins to where level 5 does"
            )
        return thresholds


@dataclass(frozen=True)
class FittedJob:
    id: str
    has_draws: bool
    predict: Callable[[dict[str, Any], PredictionOptions], Record]  # for one row


@dataclass(frozen=True)
class Exceedance:
    probabilities: Floats  # the probability of being at level 2, 3, 4 and 5 or above
    rate: Estimate | None = None
    job: str | None = None
    findings: list[Finding] = field(default_factory=list)


def _counted(events: int, hazard: Hazard, thresholds: Floats, interval: Interval) -> Exceedance:
    """Uses the conjugate posterior of the neutral prior, whose median is very nearly the observed rate."""
    shape, findings = events + _NEUTRAL_SHAPE, [] if events else [_NO_EVENTS]
    if hazard.trials:
        others = hazard.trials - events + _NEUTRAL_SHAPE
        probabilities = betaincc(shape, others, np.minimum(thresholds, 1))
        return Exceedance(probabilities, beta_estimate(shape, others, interval), findings=findings)
    assert hazard.exposure
    lower, upper = exact_limits(lambda share: gammaincinv(shape, share), interval)
    figures = {
        "mean": shape,
        "sd": shape**0.5,
        "median": gammaincinv(shape, 0.5),
        "lower": lower,
        "upper": upper,
    }
    rate = Estimate(**{name: figure / hazard.exposure for name, figure in figures.items()})
    with np.errstate(over="ignore"):
        return Exceedance(gammaincc(shape, thresholds * hazard.exposure), rate, findings=findings)


def _predicted(job: FittedJob, hazard: Hazard, thresholds: Floats, interval: Interval) -> Exceedance:
    if hazard.label is not None:
        raise InputError("invalid_hazard", "Only a classifier job takes a `label`. Leave it out.", "/label")
    options = PredictionOptions(
        type=hazard.type, new_groups=hazard.new_groups, level=interval.level, interval=interval.interval
    )

    def against(value: float) -> Predictions:
        threshold = Threshold(direction="at_least", value=value)
        answer = job.predict(hazard.row or {}, options.model_copy(update={"threshold": threshold}))
        assert isinstance(answer, Predictions)
        return answer

    # The job's seed gives the same draws to each threshold.
    answers = [against(value) for value in thresholds]
    answer, probabilities = answers[0], [each.data[0].p_threshold for each in answers]
    rate = Estimate(**answer.data[0].model_dump(include=set(Estimate.model_fields)))
    if rate.median is None or rate.median < 0 or answer.data[0].probabilities:
        detail = f"Job {job.id} predicts no chance or rate of an event for this row. Use a model of events."
        raise InputError("invalid_hazard", detail, "/job")
    return Exceedance(np.array(probabilities, dtype=float), rate, job.id, answer.findings)


def _classified(job: FittedJob, hazard: Hazard, thresholds: Floats) -> Exceedance:
    answer = job.predict(hazard.row or {}, PredictionOptions(new_groups=hazard.new_groups)).model_dump()
    chances = answer["data"][0]["probabilities"]
    if hazard.label not in chances:
        detail = f"Name the class that is the hazard in `label`.{suggestion(hazard.label or '', chances)}"
        raise InputError("invalid_hazard", detail, "/label")
    chance = chances[hazard.label]
    single = Finding(
        code="no_uncertainty",
        severity="warning",
        detail="A classifier gives one probability with no interval, so the hazard falls in one cell alone.",
        advice="For the probability of each cell, fit a regression of the family bernoulli.",
    )
    findings = [*map(Finding.model_validate, answer.get("findings", ())), single]
    rate = Estimate(mean=chance, sd=None, median=chance, lower=None, upper=None)
    return Exceedance((chance >= thresholds).astype(float), rate, job.id, findings)


def exceedance(
    hazard: Hazard, thresholds: Floats, interval: Interval, find_job: Callable[[str], FittedJob]
) -> Exceedance:
    if hazard.probability is not None:
        return Exceedance((hazard.probability >= np.arange(2, 6)).astype(float))
    if hazard.rate is not None:
        return Exceedance((hazard.rate >= thresholds).astype(float))
    if hazard.events is not None:
        return _counted(hazard.events, hazard, thresholds, interval)
    job = find_job(str(hazard.job))
    return (
        _predicted(job, hazard, thresholds, interval)
        if job.has_draws
        else _classified(job, hazard, thresholds)
    )
