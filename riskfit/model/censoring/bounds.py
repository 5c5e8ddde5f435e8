"""Where censored outcomes are known to lie, how likely that is, and draws of what they may have been."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats, Ints
from riskfit.model.families.family import Family, Predicted

KINDS = ("none", "left", "right", "interval")
NONE, LEFT, RIGHT, INTERVAL = range(4)
_MOST_DOUBLINGS = 50


@dataclass(frozen=True)
class Bounds:
    """Each outcome is above `lower` and at most `upper`. Where it is not censored, both are the outcome."""

    lower: Floats
    upper: Floats

    def __getitem__(self, index: Any) -> "Bounds":
        return Bounds(self.lower[index], self.upper[index])

    @property
    def kind(self) -> Ints:
        cases = [self.lower == self.upper, self.lower == -np.inf, self.upper == np.inf]
        return np.select(cases, [NONE, LEFT, RIGHT], INTERVAL)

    @property
    def limit(self) -> Floats:
        """The finite bound, or the lower of two."""
        return np.where(self.lower == -np.inf, self.upper, self.lower)

    def stand_ins(self, is_discrete: bool) -> Floats:
        """A value within each row's bounds. It serves for scales and starting points, never for an answer."""
        above = self.lower + is_discrete
        return np.where(self.upper == np.inf, above, self.upper)

    @np.errstate(all="ignore")
    def logged(self) -> "Bounds":
        return Bounds(np.log(self.lower.clip(0)), np.log(self.upper))


def log_likelihood(family: Family, y: Floats, bounds: Bounds | None, predicted: Predicted) -> Floats:
    """The log density of each outcome that was seen, and the log probability of the others' bounds."""
    if bounds is None:
        return family.log_density(y, predicted)
    assert family.tails
    kinds = bounds.kind
    values = np.empty(
        np.broadcast_shapes(kinds.shape, predicted.eta.shape, *map(np.shape, predicted.extras.values()))
    )
    by_row = values.ndim == 2 and kinds.shape == (len(values), 1)
    for kind in range(len(KINDS)):
        if not (chosen := kinds == kind).any():
            continue
        own, at = (bounds[chosen[:, 0]], chosen[:, 0]) if by_row else (bounds[chosen], chosen)
        some = predicted.where(chosen)
        if kind == NONE:
            values[at] = family.log_density(own.lower, some)
        elif kind == INTERVAL:
            values[at] = family.log_between(own.lower, own.upper, some)
        elif kind == RIGHT:
            values[at] = family.tails.above(own.lower, some)
        else:
            values[at] = family.tails.at(own.upper, some)[0]
    return values


def _count_at(family: Family, log_above: Floats, bounds: Bounds, predicted: Predicted) -> Floats:
    """Finds the least count whose upper tail is within `log_above`, by steps that double and then halve."""
    assert family.tails
    low, high = np.maximum(bounds.lower, -1), bounds.upper.copy()
    for turn in range(2 * _MOST_DOUBLINGS):
        if not (is_open := high - low > 1).any():
            break
        step = np.minimum(2.0 ** min(turn, _MOST_DOUBLINGS), (high - low)[is_open] / 2)
        trial = low[is_open] + np.floor(step)
        is_enough = family.tails.above(trial, predicted.where(is_open)) <= log_above[is_open]
        low[is_open], high[is_open] = np.where(is_enough, [low[is_open], trial], [trial, high[is_open]])
    return high


def completed(rng: Generator, family: Family, bounds: Bounds, predicted: Predicted) -> Floats:
    """Returns the outcomes in the shape of eta, each censored one drawn from within its bounds."""
    assert family.tails
    bounds = Bounds(*np.broadcast_arrays(bounds.lower, bounds.upper, predicted.eta)[:2])
    y, is_hidden = bounds.lower.copy(), bounds.lower != bounds.upper
    bounds, predicted = bounds[is_hidden], predicted.where(is_hidden)
    start, end = np.zeros(len(bounds.lower)), np.full(len(bounds.lower), -np.inf)
    for log_above, limit in ((start, bounds.lower), (end, bounds.upper)):
        is_finite = np.isfinite(limit)
        log_above[is_finite] = family.tails.above(limit[is_finite], predicted.where(is_finite))
    log_above = np.minimum(start + np.log1p(rng.random(len(start)) * np.expm1(end - start)), -1e-300)
    if family.tails.inverse:
        y[is_hidden] = family.tails.inverse(log_above, predicted).clip(bounds.lower, bounds.upper)
    else:
        y[is_hidden] = _count_at(family, log_above, bounds, predicted)
    return y
