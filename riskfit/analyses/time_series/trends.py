"""Steady changes that the usual priors would carry on only in part, so that the rest would pass for news."""

import numpy as np

from riskfit.analyses.time_series.counts import Counts
from riskfit.arrays import Bools, Floats

# A drift from the controls counts at this many standard errors, if going on it would add this to the effect.
_CLEAR_DRIFT, _LEAST_BIAS = 3, 0.02
# A random walk's steps between so many stretches reach this t statistic about once in 50.
_STRETCHES, _STEADY = 5, 5


def _log_rates(counts: Counts, used: Bools) -> Floats:
    """Returns each period's log rate against its series' own averages, or NaN where it has no count."""
    events, sizes = counts.events * used, counts.sizes * used
    level = sizes @ (events.sum(axis=0) / sizes.sum(axis=0).clip(1e-300))
    return np.where(used.any(axis=1), np.log((events.sum(axis=1) + 0.5) / (level + 0.5)), np.nan)


def _line(values: Floats) -> tuple[float, float, Floats]:
    """Returns the slope for one period of the values that are known, its standard error and the residuals."""
    periods = np.flatnonzero(~np.isnan(values))
    x, y = periods - periods.mean(), values[periods] - values[periods].mean()
    residuals = y - (slope := x @ y / (x @ x)) * x
    return slope, np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x)), residuals


def _is_steady(values: Floats) -> bool:
    """Whether they move the same way from each stretch of time to the next, as a jump or a walk would not."""
    known = values[~np.isnan(values)]
    steps = np.diff([each.mean() for each in np.array_split(known, min(len(known), _STRETCHES))])
    return bool(abs(steps.mean()) * np.sqrt(len(steps)) > _STEADY * steps.std(ddof=1))


def steep_trend(counts: Counts, per_year: float, steepest: float, has_season: bool) -> float:
    """Returns the yearly change in the log rate that no rule reached, if clearly over `steepest`, or 0."""
    slope, error, residuals = _line(logs := _log_rates(counts, counts.seen & ~counts.under_intervention))
    # In less than two cycles, a season would pass for a trend.
    if has_season and len(residuals) < 2 * int(per_year):
        return 0
    return abs(slope) * per_year if (abs(slope) - 2 * error) * per_year > steepest and _is_steady(logs) else 0


def drift_from_controls(counts: Counts, per_year: float) -> float:
    """Returns how fast the treated series were already leaving the controls in a year, if clearly, or 0."""
    if counts.start is None:
        return 0
    before = counts.seen & (np.arange(counts.periods) < counts.start)[:, None]
    gaps = _log_rates(counts, before & counts.treated) - _log_rates(counts, before & ~counts.treated)
    if (~np.isnan(gaps)).sum() < counts.fewest_periods:
        return 0
    slope, error, residuals = _line(gaps)
    rho = np.clip(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300), 0, 0.9)
    is_clear = abs(slope) > _CLEAR_DRIFT * error * np.sqrt((1 + rho) / (1 - rho))
    bias = abs(slope) * (counts.periods - counts.start + 1) / 2
    return abs(slope) * per_year if is_clear and bias >= _LEAST_BIAS and _is_steady(gaps) else 0
