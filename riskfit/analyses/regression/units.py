"""Answers with their small rates multiplied to be read: 75 per 100 million flights is not 7.46e-7."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from riskfit.analyses.predictions_report import Subject, Unit, rate_unit
from riskfit.analyses.regression.fitted import Abridged, fitted_to
from riskfit.analyses.regression.outcome import (
    OutcomeLabel,
    ScaledLabel,
    denominator,
    outcome_name,
    outcome_of,
    usual_risk_by,
)
from riskfit.charts.figures import readable_scale, times
from riskfit.charts.labels import called
from riskfit.jobs import Parent
from riskfit.listing import Listing
from riskfit.model.design import Design, stored_design
from riskfit.model.families import FAMILIES
from riskfit.posterior.estimates import Estimate
from riskfit.records import Record

Answer = TypeVar("Answer", bound=Record)

# The fields that are in the outcome's units, and those that hold records with such fields.
_FIGURES = ("at_from", "at_to", "difference", "modelled", "overall", "value", "lower", "upper")
_HOLDERS = ("data", "points", "across_levels", "pooled", "new_level", "observed")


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
        bands = _scaled(getattr(part, "bands", []), scale)
        return times(part, scale).model_copy(update={"bands": bands} if bands else {})
    if isinstance(part, Record):
        names = [name for name in (*_FIGURES, *_HOLDERS) if name in type(part).model_fields]
        return part.model_copy(update={name: _scaled(getattr(part, name), scale) for name in names})
    return part and part * scale


def readable(answer: Answer, scale: int) -> Answer:
    """Takes an effect, curves, a league table or an average."""
    fields = dict(answer)
    # The effect of a column that is only the rate's denominator is on the count, which needs no scale.
    if scale == 1 or not _is_rate(fields["outcome"]):
        return answer
    # A stored league table has a list where a fresh one has a frame.
    levels = getattr(answer, "levels", None)
    whole = answer if levels is None else answer.model_copy(update={"data": levels})
    found: Answer = _scaled(whole, scale)
    return found.model_copy(update={"outcome": scaled_label(fields["outcome"], scale)})


def as_in_fit(answer: Answer, fit: Parent | None, typical: float | None) -> tuple[Answer, Design | None]:
    """Scales a question's answer as its fit's report does. With no fit, `typical` sets the scale."""
    if fit is None:
        return readable(answer, scale_for(dict(answer)["outcome"], typical)), None
    return readable(answer, scale_of(fit)), stored_design(fit.results)


def all_readable(abridged: Abridged[list[Answer]], scale: int) -> Abridged[list[Answer]]:
    return replace(abridged, answer=[readable(each, scale) for each in abridged.answer])


def _predicted_rate(fit: Parent, typical: float) -> Unit:
    design = stored_design(fit.results)
    outcome = outcome_of(design, None).label
    if outcome.is_risk or (outcome.per == "exposure" and not outcome.fitted_as):
        label = scaled_label(outcome, scale := scale_of(fit))
        return Unit(outcome_name(label, design), scale, label.is_risk)
    return rate_unit(design.response.label, None, denominator(design, "exposure"), typical)


def prediction_subject(fit: Parent) -> Subject:
    """Gives predictions the name and scale that they have in the fit's own report."""
    design = stored_design(fit.results)
    support = FAMILIES[design.layout.family].support
    return Subject(called(design.response.label), support, partial(_predicted_rate, fit))
