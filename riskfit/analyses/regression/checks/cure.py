"""Cumulative residuals (CURE): whether a count model's errors drift along a covariate.

The curve and its band are those of Hauer and Bamfo (1997), which road agencies know. That band holds point
by point and for independent rows, so sound models often leave it. The finding rests on a test of the whole
curve, which allows for the fitted coefficients and for rows that are alike (Lin, Wei and Ying 2002).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from riskfit.analyses.regression.checks import remedies
from riskfit.analyses.regression.checks.patterns import membership
from riskfit.analyses.regression.checks.predictors import Covariate
from riskfit.analyses.regression.checks.remedies import CheckedModel, finding
from riskfit.analyses.regression.checks.scores import ERROR, FittedColumns
from riskfit.analyses.regression.checks.structure import FALSE_ALARMS
from riskfit.arrays import Floats, Ints
from riskfit.findings import Finding
from riskfit.wording import listed

FEWEST_VALUES = 6
# The smallest drift that matters: as a share of all the events, and of the rows that are outside the band.
_LEAST_DRIFT, _LEAST_OUTSIDE = 0.025, 0.05
_PARTS, _STRETCHES = 20, 60
# In SDs. No allowance for clusters could make a smaller drift into a finding.
_HOPELESS = 3


@dataclass(frozen=True)
class Curve:
    """It has one point for each distinct value, so the order of rows that tie does not matter."""

    totals: Floats  # of the residuals up to each value
    limits: Floats  # two SDs
    rows: Floats  # at each value

    @property
    def share_outside(self) -> float:
        """The last point is left out, since the band closes there."""
        is_outside = np.abs(self.totals) > self.limits
        return float(self.rows[:-1] @ is_outside[:-1] / self.rows.sum())

    @property
    def furthest(self) -> int:
        return int(np.argmax(np.abs(self.totals)))


def curve(position: Ints, residuals: Floats, weights: Floats) -> Curve:
    """`position` holds each row's place among the covariate's distinct values."""
    totals, squares = (np.bincount(position, weights * each).cumsum() for each in (residuals, residuals**2))
    limits = 2 * np.sqrt(squares * (1 - squares / (squares[-1] or 1)))
    return Curve(totals, limits, np.bincount(position, weights).astype(float))


def _chance(covariate: Covariate, furthest: int, fitted: FittedColumns) -> float:
    """Bounds the chance of so large a drift at any of a few cuts (Hunter 1976; Worsley 1982)."""
    position = covariate.position
    variances = np.bincount(position, fitted.scores.information[ERROR, ERROR]).cumsum()
    cuts = np.unique(np.searchsorted(variances, np.arange(1, _PARTS) / _PARTS * variances[-1]))
    is_before = position[:, None] <= cuts[cuts < len(variances) - 1]
    # The scatter is taken about a curve with a step, or the drift itself would count as scatter.
    trend = np.column_stack([covariate.curve, position <= furthest])
    drifts, covariance, parts = fitted.error_totals(is_before.astype(float), trend)
    if not len(drifts):
        return 1.0
    sds = np.sqrt(covariance.diagonal())
    spreads = sds * np.sqrt(fitted.scores.dispersion(ERROR))
    if np.abs(drifts / spreads).max() < _HOPELESS:
        return 1.0
    stretch = (variances / variances[-1] * _STRETCHES).astype(np.int64)
    # Rows with the same or nearly the same value may be of one site, and err together.
    for labels in (stretch[position], *fitted.clusterings()):
        totals = membership(labels, labels.max() + 1) @ parts
        spreads = np.maximum(spreads, np.sqrt(len(totals)) * totals.std(axis=0, ddof=1))
    largest = np.abs(drifts / spreads).max()
    turns = np.arccos(np.clip(covariance.diagonal(1) / (sds[1:] * sds[:-1]), -1, 1)).sum()
    return float(2 * ndtr(-largest) + np.exp(-(largest**2) / 2) * turns / np.pi)


def cure_findings(
    model: CheckedModel,
    predictors: Sequence[Covariate],
    fitted: FittedColumns,
    is_explained: bool,
) -> Iterator[Finding]:
    """Where another finding has named a fault in the terms, the drift `is_explained` by that."""
    errors, events = fitted.scores.observed[ERROR], max(fitted.scores.outcome.sum(), 1)
    numbers = [each for each in predictors if not each.levels and len(each.distinct) >= FEWEST_VALUES]
    curves = [(each, curve(each.position, errors, np.ones(len(errors)))) for each in numbers]
    suspects = [
        (each, one.furthest, drift)
        for each, one in curves
        if (drift := abs(one.totals[one.furthest]) / events) >= _LEAST_DRIFT
        and one.share_outside >= _LEAST_OUTSIDE
    ]
    found = [
        (each, drift)
        for each, furthest, drift in suspects
        if _chance(each, furthest, fitted) * len(numbers) <= FALSE_ALARMS
    ]
    if not found:
        return
    detail = (
        f"Added up along {listed([each.label for each, _ in found])}, the model's errors drift further than "
        f"chance allows, by up to about {max(drift for _, drift in found):.0%} of all the events. It expects "
        "too many events in one range and too few in another, which also moves sites up or down a ranking."
    )
    look = "The plot `cure` shows where."
    remedy = None if is_explained else remedies.curved(model, [(each, False) for each, _ in found])
    if remedy:
        yield finding("cumulative_residuals", detail, remedy, look)
    else:
        advice = (
            f"{look} Cure the other findings first." if is_explained else f"{look} Look for a step there."
        )
        yield Finding(
            code="cumulative_residuals",
            severity="info" if is_explained else "warning",
            detail=detail,
            advice=advice,
        )
