"""Signs that the changes found may mislead."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from riskfit.analyses.change_points.model import Model, predicted
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.change_points.spec import MAX_CHANGES, ChangePriors
from riskfit.analyses.change_points.weighing import CLEAR_TREND, Weighing
from riskfit.arrays import Floats
from riskfit.findings import Finding
from riskfit.tables.roles import positions

# Standard errors by which a check must be off.
_SURPRISE = 3


def _variant(model: Model, **edits: Any) -> dict[str, Any]:
    return model.spec.model_copy(update=edits).model_dump(mode="json", exclude_none=True)


def _fitted_eta(model: Model, weighing: Weighing, paths: Paths) -> Floats:
    """The mean trend, or the pooled rates of the segmentation that was drawn most often."""
    series, times = model.series, positions(model.series.times)
    if weighing.explanation == "trend":
        return paths[:200].eta(times, (times[0], times[-1])).mean(axis=1)
    starts = np.searchsorted(times, paths.moments, side="right")
    distinct, frequency = np.unique(starts, axis=0, return_counts=True)
    segment = np.searchsorted(distinct[frequency.argmax()], np.arange(series.periods), side="right")
    events, sizes = (np.bincount(segment, column)[segment] for column in (series.counts, series.sizes))
    rate = (events + 0.01) / (sizes + 0.02) if series.has_trials else (events + 0.01) / sizes
    return np.log(rate / (1 - rate) if series.has_trials else rate)


def _fit_findings(model: Model, weighing: Weighing, paths: Paths) -> Iterator[Finding]:
    series, family = model.series, model.family
    fitted = predicted(
        family, _fitted_eta(model, weighing, paths), series.sizes, np.median(paths.log_dispersion)
    )
    variance = family.variance(fitted)
    residuals = (series.counts - family.mean(fitted)) / np.sqrt(variance)
    pearson = residuals @ residuals
    freedom = series.periods - (3 if weighing.explanation == "trend" else 2 * weighing.changes + 1)

    # A squared residual's variance is 2 + 1 / variance for a Poisson count, and less for a binomial one.
    if not family.extras and pearson - freedom > _SURPRISE * np.sqrt(
        np.sum(2 + 1 / np.maximum(variance, 0.1))
    ):
        wider = "beta_binomial" if series.has_trials else "negbinomial"
        yield Finding(
            code="overdispersion",
            severity="warning",
            detail=f"The counts vary {pearson / max(freedom, 1):.1f} times as much as the {family.name} "
            "family allows (Pearson dispersion), so the intervals are too narrow and chance swings may "
            "pass for changes.",
            advice=f"Fit again with the family {wider}.",
            next_model=_variant(model, family=wider, priors=ChangePriors()),
        )
    lagged = residuals[1:] * residuals[:-1]
    chance = max(max(pearson, series.periods) / np.sqrt(series.periods), np.linalg.norm(lagged))
    if lagged.sum() > _SURPRISE * chance:
        yield Finding(
            code="autocorrelation",
            severity="warning",
            detail="High and low periods come in runs about the fitted rate (neighbouring residuals "
            f"correlate at {lagged.sum() / pearson:.2f}), as with seasons or a drift between changes. "
            "Such runs can pass for changes, and make the intervals too narrow.",
            advice="Total seasonal data by year, or fit a regression with terms for season and time.",
        )


def _rival_findings(model: Model, weighing: Weighing) -> Iterator[Finding]:
    is_fixed, most = model.spec.changes != "auto", model.most_changes
    automatic = _variant(model, changes="auto") if is_fixed else None
    if weighing.trend_probability >= CLEAR_TREND:
        yield Finding(
            code="steady_trend",
            severity="warning" if is_fixed else "info",
            detail="A steady trend explains the series better than "
            f"{'the number of changes asked for' if is_fixed else 'abrupt changes or a constant rate'} "
            f"(probability {weighing.trend_probability:.2f}).",
            advice="Do not read any one period as a turning point. A regression on time describes the trend.",
            next_model=automatic,
        )
    if is_fixed and most and weighing.constant_probability > 0.5:
        yield Finding(
            code="no_evidence_of_change",
            severity="warning",
            detail="A constant rate explains the series better than the number of changes asked for "
            f"(probability {weighing.constant_probability:.2f}).",
            advice='The times given say where a change would be if there were one. Try "changes": "auto".',
            next_model=automatic,
        )
    ceiling = min(MAX_CHANGES, model.series.periods - 1)
    if not is_fixed and weighing.changes == most and most < model.series.periods - 1:
        yield Finding(
            code="more_changes_possible",
            severity="warning",
            detail=f"The most likely number of changes, {most}, is the most that was weighed.",
            advice="Fit again with a larger `max_changes`, or on a part of the series.",
            next_model=_variant(model, max_changes=min(2 * most, ceiling)) if most < ceiling else None,
        )


def check(model: Model, weighing: Weighing, paths: Paths) -> list[Finding]:
    """`paths` are draws of the reported explanation. The gravest findings come first."""
    findings = [
        *_fit_findings(model, weighing, paths),
        *_rival_findings(model, weighing),
        *model.series.findings,
    ]
    return sorted(findings, key=lambda finding: finding.severity == "info")
