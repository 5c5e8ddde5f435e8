"""Points on a line for integrating over it, and for drawing from a density known at them.

The trapezoid rule on a smoothly spaced lattice converges exponentially: at a spacing of 1.3 standard
deviations, its error on a Gaussian is 2 exp(-2 π² / 1.3²), or two parts in 100,000.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats, Ints

SPACING = 1.3  # in standard deviations


def log_sum(log_terms: Floats, axis: int = -1) -> Floats:
    """scipy's `logsumexp` takes several times as long, and this is the inner loop."""
    top = log_terms.max(axis=axis, keepdims=True)
    terms = log_terms - np.maximum(top, -1e300)
    np.maximum(terms, -100, out=terms)  # exp is slow where it underflows, and such terms add nothing
    return np.log(np.exp(terms, out=terms).sum(axis=axis)) + top.squeeze(axis)


def choose(log_weights: Floats, rng: Generator) -> Ints:
    """One column for each row, in proportion to its weight."""
    running = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    return (running <= rng.random((len(running), 1)) * running[:, -1:]).sum(axis=1)


def draw_indices(log_weights: Floats, count: int, rng: Generator) -> Ints:
    weights = np.exp(log_weights - log_weights.max())
    return rng.choice(len(weights), count, p=weights / weights.sum())


def batches(count: int) -> list[slice]:
    """Draws are made a few hundred at a time, since each takes a row as long as a lattice or a series."""
    return [slice(start, min(start + 256, count)) for start in range(0, count, 256)]


@dataclass(frozen=True)
class Lattice:
    points: Floats
    log_weights: Floats  # the prior's mass at each

    def draw(self, log_mass: Floats, rng: Generator) -> Floats:
        """One value for each row of masses at the points, from the smooth density behind them.

        The lattice is shifted at random by up to half a step. Its total mass is the same for any shift,
        so choosing a point of the shifted lattice is a draw from the density itself.
        """
        mass = log_mass - log_mass.max(axis=1, keepdims=True)
        held = np.flatnonzero((mass > -25).any(axis=0))
        first, last = max(held[0] - 1, 0), held[-1] + 2
        mass = mass[:, first:last]
        shift = rng.uniform(-0.5, 0.5, (len(mass), 1))
        below, middle, above = mass[:, :-2], mass[:, 1:-1], mass[:, 2:]
        with np.errstate(invalid="ignore"):
            parabola = shift / 2 * (above - below + shift * (above + below - 2 * middle))
        middle += np.where((middle > -25) & np.isfinite(parabola), parabola, 0)
        return np.interp(first + choose(mass, rng) + shift[:, 0], np.arange(len(self.points)), self.points)


def march(
    start: float, end: float, spacing: Callable[[float], float], log_prior: Callable[[Floats], Floats]
) -> Lattice:
    steps = [start]
    while steps[-1] < end:
        steps.append(steps[-1] + spacing(steps[-1]))
    points = np.array(steps)
    widths = np.gradient(points)
    widths[1:-1] -= np.diff(widths, 2) / 6  # makes the derivative fourth-order
    return Lattice(points, log_prior(points) + np.log(widths))
