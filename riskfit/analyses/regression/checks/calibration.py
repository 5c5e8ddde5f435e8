"""The calibration factor of a published model: the events that were seen, over those that it expects."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from riskfit.analyses.regression.checks.clusters import possible_clusters
from riskfit.analyses.regression.checks.remedies import CheckedModel, Remedy, finding
from riskfit.analyses.regression.checks.scores import ERROR, RowScores
from riskfit.analyses.regression.checks.structure import FALSE_ALARMS
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.records import Record, finite

# The smallest gap between the observed and the modelled total that matters, as a share.
_LEAST_GAP = 0.05


class CalibrationFactor(Record):
    observed: float = Field(description="All the events.")
    modelled: float | None = Field(description="Those that the model expects of the same rows.")
    factor: float | None = Field(
        description="`observed` over `modelled`. It is near 1 unless the intercept's prior is `constant()`."
    )
    cv: float | None = Field(description="Its standard error as a share of it, from how the sites scatter.")
    lower: float | None = Field(description="The lower limit of its confidence interval.")
    upper: float | None = Field(description="The upper limit.")


@np.errstate(all="ignore")
def calibration_factor(
    observed: Floats, modelled: Floats, level: float = 0.95, weights: Floats | None = None
) -> CalibrationFactor:
    """Takes the totals of independent units. They are never taken to vary less than Poisson counts."""
    weights = np.ones(len(observed)) if weights is None else weights
    count, events, expected = weights.sum(), np.sum(weights * observed), np.sum(weights * modelled)
    factor = events / expected
    scatter = np.sum(weights * (observed - factor * modelled) ** 2) * count / (count - 1)
    cv = np.sqrt(max(scatter, events)) / events
    reach = np.exp(stdtrit(count - 1, (1 + level) / 2) * cv)
    return CalibrationFactor(
        observed=events,
        modelled=finite(expected),
        factor=finite(factor),
        cv=finite(cv),
        lower=finite(factor / reach),
        upper=finite(factor * reach),
    )


def calibration_findings(model: CheckedModel, sample: Sample, scores: RowScores) -> Iterator[Finding]:
    """Checks the total of a count model whose intercept is constant, and so cannot have matched it."""
    layout = model.design.layout
    intercept = layout.predictors[0].intercept
    if not (intercept and intercept.prior.is_constant and layout.link == "log"):
        return
    observed, modelled = scores.outcome, scores.outcome - scores.observed[ERROR]
    factors = [
        calibration_factor(
            np.bincount(unit, observed).astype(float),
            np.bincount(unit, modelled).astype(float),
            1 - FALSE_ALARMS,
        )
        for unit in (np.arange(len(sample)), *possible_clusters(model, sample))
    ]
    factor = factors[0].factor
    if (
        not factor
        or abs(factor - 1) < _LEAST_GAP
        or any((f.lower or 0) <= 1 <= (f.upper or 1) for f in factors)
    ):
        return
    detail = (
        f"These rows had {factor:.3g} times as many events as the model expects, since its intercept is held "
        f"at a value from elsewhere. Every site would look {'worse' if factor > 1 else 'better'} than it is."
    )
    key = intercept.name if intercept.name in model.priors else "Intercept"
    priors = model.priors | {key: f"constant({intercept.prior.arguments[0]!r} + log({factor:.4g}))"}
    remedy = Remedy("multiplies the model by that calibration factor", model.changed(priors=priors))
    note = "Or leave the intercept's prior out, so that the doubt in the factor is carried too."
    yield finding("uncalibrated", detail, remedy, note)
