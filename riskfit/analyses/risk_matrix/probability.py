"""The probability that a hazard's rate reaches each level of the matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import betaincc, gammaincc, gammaincinv

from riskfit.analyses.proportions.posterior import beta_estimate, exact_limits
from riskfit.analyses.regression.predictions.records import PredictionOptions, Predictions, Threshold
from riskfit.analyses.risk_matrix.hazards import Hazard
from riskfit.arrays import Floats
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.posterior.estimates import Estimate, Interval
from riskfit.records import Record

# Kerman (2011), "Neutral noninformative and informative conjugate beta and gamma prior distributions".
_NEUTRAL_SHAPE = 1 / 3
_NO_EVENTS = Finding(
    code="no_events",
    severity="warning",
    detail="With no events, the data only set an upper limit to the rate. The cell reflects how much "
    "exposure there has been, and the true one may be far lower.",
    advice="Gather more exposure, or state a `probability` from wider experience.",
)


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
