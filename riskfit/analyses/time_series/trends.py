"""Steady changes that the model carries on only in part, and that could so pass for something new."""

from collections.abc import Iterator

import numpy as np

from riskfit.analyses.time_series.counts import Counts
from riskfit.arrays import Bools, Floats
from riskfit.findings import Finding

# A drift from the controls counts at this many standard errors, if going on it would add this to the effect.
_CLEAR_DRIFT, _LEAST_BIAS = 3, 0.02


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


def _pace(counts: Counts, slope: float) -> str:
    per_year = counts.clock.per_year
    change = f"{abs(np.expm1(slope * (per_year or 1))):.1%} a {'year' if per_year else 'period'}"
    return f"{'risen' if slope > 0 else 'fallen'} by about {change}"


def steep_trend(counts: Counts, per_year: float, steepest: float, has_season: bool) -> Iterator[Finding]:
    """Warns where the log rate that no rule reached clearly changes by more than `steepest` in a year."""
    logs = _log_rates(counts, counts.seen & ~counts.under_intervention)
    slope, error, residuals = _line(logs)
    # In less than two cycles, a season would pass for a trend.
    if (has_season and len(residuals) < 2 * int(per_year)) or (abs(slope) - 2 * error) * per_year <= steepest:
        return
    advice = "Fit a regression with the time and `ar1()` of it, or only the periods since the rate settled."
    if not counts.clock.per_year:
        advice = f"Give the times as years or dates, since {per_year:g} periods were taken to make a year."
    detail = (
        f"The rate has {_pace(counts, slope)}, and the model carries on only a gentle trend. Unless a "
        "predictor explains that change, its going on would outrun forecasts, and could pass for an alarm or "
        "for the effect of a rule."
    )
    yield Finding(code="steep_trend", severity="warning", detail=detail, advice=advice)


def diverging_controls(counts: Counts) -> Iterator[Finding]:
    """Warns where the treated series were already moving steadily away from the controls."""
    if counts.start is None:
        return
    before = counts.seen & (np.arange(counts.periods) < counts.start)[:, None]
    gaps = _log_rates(counts, before & counts.treated) - _log_rates(counts, before & ~counts.treated)
    if (~np.isnan(gaps)).sum() < counts.fewest_periods:
        return
    slope, error, residuals = _line(gaps)
    rho = np.clip(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300), 0, 0.9)
    bias = abs(slope) * (counts.periods - counts.start + 1) / 2
    if abs(slope) > _CLEAR_DRIFT * error * np.sqrt((1 + rho) / (1 - rho)) and bias >= _LEAST_BIAS:
        detail = (
            f"Before the intervention, the treated rate had {_pace(counts, slope)} against the controls'. "
            "Unless a predictor explains that drift, its going on counts as the intervention's effect."
        )
        advice = "Keep only controls that moved as the treated series did, or fit those without controls."
        yield Finding(code="diverging_controls", severity="warning", detail=detail, advice=advice)
