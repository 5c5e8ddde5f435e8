"""Tests for a cycle in a series, and for values that linger. A period with no value is NaN."""

import numpy as np
from scipy.special import fdtrc, ndtr

from riskfit.arrays import Floats
from riskfit.model.terms.season import waves

_FEWEST_PAIRS, _HARMONICS = 4, 3
_CLEAR_CYCLE = 0.01
# A line and a cycle are fitted in turn. Over two cycles or more they soon settle.
_TURNS = 3


def wave_count(length: float) -> int:
    return 2 * min(_HARMONICS, int(length - 1) // 2)


def lag_correlation(errors: Floats) -> tuple[float, float]:
    """Returns the correlation from one period to the next in series × periods, and its one-sided p-value."""
    products = (errors[:, 1:] * errors[:, :-1]).ravel()
    products, variance = products[~np.isnan(products)], np.nanmean(errors**2)
    if len(products) < _FEWEST_PAIRS or not variance > 0:
        return 0.0, 1.0
    # A third of the variance is that seen in the products, so that two rare events in a row are no pattern.
    spread = np.sqrt((2 * len(products) * variance**2 + products @ products) / 3)
    # A fitted level alone makes the products' sum about one variance below zero.
    return float(products.mean() / variance), float(ndtr(-(products.sum() + variance) / spread))


def without_season(errors: Floats, length: float) -> tuple[Floats, float]:
    """Returns the errors less their cycle, and its p-value, allowing for errors that linger (Prais 1954)."""
    seen = ~np.isnan(errors)
    cycle = waves(np.flatnonzero(seen) / length, wave_count(length))
    y, x = errors[seen], np.column_stack([np.ones(seen.sum()), cycle])
    rest = np.full(len(errors), np.nan)
    rest[seen] = y - x @ np.linalg.lstsq(x, y)[0]
    rho = np.clip(lag_correlation(rest[None])[0] + x.shape[1] / len(y), -0.9, 0.95)
    y, x = y[1:] - rho * y[:-1], x[1:] - rho * x[:-1]
    left, width = np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2), x.shape[1] - 1
    if (degrees := len(y) - width - 1) < 2 or not left > 0:
        return errors, 1.0
    return rest, float(fdtrc(width, degrees, (y.var() * len(y) / left - 1) * degrees / width))


def clear_cycle(values: Floats, length: float) -> Floats | None:
    """Returns the cycle of the values about a straight line, if they cover two and it is clearly there."""
    periods, seen = np.arange(len(values)), ~np.isnan(values)
    if seen.sum() < 2 * int(length):
        return None
    cycle = np.zeros(len(values))
    for _ in range(_TURNS):
        errors = values - np.polyval(np.polyfit(periods[seen], (values - cycle)[seen], 1), periods)
        rest, chance = without_season(errors, length)
        cycle = errors - rest
    return cycle if chance <= _CLEAR_CYCLE else None
