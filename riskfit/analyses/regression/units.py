"""Answers with their small rates multiplied to be read: 75 per 100 million flights is not 7.46e-7."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from riskfit.analyses.regression.effects.averages import BandAverage
from riskfit.analyses.regression.effects.curves import Curves
from riskfit.analyses.regression.effects.effects import Effects
from riskfit.analyses.regression.fitted import Abridged, fitted_to
from riskfit.analyses.regression.groups.table import Groups
from riskfit.analyses.regression.outcome import OutcomeLabel, ScaledLabel, outcome_of, usual_risk_by
from riskfit.charts.figures import readable_scale, times
from riskfit.jobs import Parent
from riskfit.listing import Listing
from riskfit.posterior.estimates import Estimate
from riskfit.records import Record

Answer = TypeVar("Answer", Effects, Curves, Groups, BandAverage)

# The fields that are in the outcome's units, and those that hold records with such fields.
_FIGURES = ("at_from", "at_to", "difference", "modelled", "overall")
_HOLDERS = ("data", "points", "across_levels", "pooled", "new_level")


def _is_rate(outcome: OutcomeLabel) -> bool:
    return (
        (outcome.is_risk or outcome.per == "exposure") and outcome.statistic == "mean" and not outcome.risk_by
    )


def scale_for(outcome: OutcomeLabel, typical: float | None) -> int:
    return readable_scale(typical or 0, outcome.is_risk) if _is_rate(outcome) else 1


def scale_of(job: Parent) -> int:
    """Gives the one scale of all of a fit's sentences, tables and plots, from the data's overall rate."""

    def build() -> tuple[int, int]:
        fitted = fitted_to(job.results, job.table())
        outcome = outcome_of(fitted.design, None, risk_by=usual_risk_by(fitted.design))
        seen = fitted.observations
        events = np.nansum(seen.weights * outcome.observed(seen.response))
        return scale_for(outcome.label, float(events / (seen.weights @ outcome.sizes(seen.matrices)))), 0

    return job.results.remember("scale", build)


def scaled_label(outcome: OutcomeLabel, scale: int) -> OutcomeLabel:
    if scale == 1:
        return outcome
    return ScaledLabel(**outcome.model_dump(exclude={"is_risk"}), is_risk=False, scale=scale)


def _multiplied(record: Any, scale: int, names: tuple[str, ...]) -> Any:
    return record.model_copy(
        update={name: (each := getattr(record, name)) and each * scale for name in names}
    )


def _scaled(part: Any, scale: int) -> Any:
    if isinstance(part, Listing):
        figures = [pl.field(name) * scale for name in Estimate.model_fields]
        estimates = (
            pl.when(pl.col(name).is_not_null()).then(pl.col(name).struct.with_fields(figures))
            for name in ("predicted", "expected", "estimate")
        )
        return Listing(part.record, part.frame.with_columns(pl.col("raw") * scale, *estimates))
    if isinstance(part, list):
        return [_scaled(each, scale) for each in part]
    if isinstance(part, Estimate):
        bands = [_multiplied(each, scale, ("lower", "upper")) for each in getattr(part, "bands", ())]
        return times(part, scale).model_copy(update={"bands": bands} if bands else {})
    if isinstance(part, Record):
        names = [name for name in (*_FIGURES, *_HOLDERS) if name in type(part).model_fields]
        return part.model_copy(update={name: _scaled(getattr(part, name), scale) for name in names})
    return part and part * scale


def readable(answer: Answer, scale: int) -> Answer:
    # The effect of a column that is only the rate's denominator is on the count, which needs no scale.
    if scale == 1 or not _is_rate(answer.outcome):
        return answer
    changes: dict[str, Any] = {"outcome": scaled_label(answer.outcome, scale)}
    if isinstance(answer, Groups):
        changes["data"] = _scaled(answer.levels, scale)
    if isinstance(answer, BandAverage):
        changes["observed"] = _multiplied(answer.observed, scale, ("value", "lower", "upper"))
    found: Answer = _scaled(answer, scale).model_copy(update=changes)
    return found


def all_readable(abridged: Abridged[list[Effects]], scale: int) -> Abridged[list[Effects]]:
    return replace(abridged, answer=[readable(each, scale) for each in abridged.answer])
