"""Lattices of points to integrate over and to draw from, and the integral over the dispersion.

The trapezoid rule on a smoothly spaced lattice converges exponentially: at a spacing of 1.3 standard
deviations, its error on a Gaussian is 2 exp(-2 π² / 1.3²), or two parts in 100,000.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from riskfit.analyses.change_points.model import ChangeModel
from riskfit.arrays import Floats, Ints
from riskfit.posterior.chunks import chunks

SPACING = 1.3  # in standard deviations
# A point this far below the highest, in logs, ends the search on its side.
_NEGLIGIBLE = 8
_SCAN_STEP = 2.0


def log_sum(log_terms: Floats, axis: int = -1) -> Floats:
    """Returns log(sum(exp(terms))), and unlike `log_sum_exp` gives -inf where every term is that."""
    top = log_terms.max(axis=axis, keepdims=True)
    terms = log_terms - np.maximum(top, -1e300)
    np.maximum(terms, -100, out=terms)  # exp is slow where it underflows, and such terms add nothing
    return np.log(np.exp(terms, out=terms).sum(axis=axis)) + top.squeeze(axis)


def choose(log_weights: Floats, rng: Generator) -> Ints:
    """Draws one column for each row, in proportion to its weight."""
    running = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    return (running <= rng.random((len(running), 1)) * running[:, -1:]).sum(axis=1)


def draw_indices(log_weights: Floats, count: int, rng: Generator) -> Ints:
    weights = np.exp(log_weights - log_weights.max())
    return rng.choice(len(weights), count, p=weights / weights.sum())


def batches(count: int) -> list[slice]:
    """Draws are made a few hundred at a time, since each takes a row as long as a lattice or a series."""
    return chunks(count, 1, 256)


@dataclass(frozen=True)
class Lattice:
    points: Floats
    log_weights: Floats  # the prior's mass at each

    def draw(self, log_mass: Floats, rng: Generator) -> Floats:
        """Draws one value for each row of masses at the points, from the smooth density behind them.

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


def spaced_lattice(
    start: float, end: float, spacing: Callable[[float], float], log_prior: Callable[[Floats], Floats]
) -> Lattice:
    steps = [start]
    while steps[-1] < end:
        steps.append(steps[-1] + spacing(steps[-1]))
    points = np.array(steps)
    widths = np.gradient(points)
    widths[1:-1] -= np.diff(widths, 2) / 6  # makes the derivative fourth-order
    return Lattice(points, log_prior(points) + np.log(widths))


@dataclass(frozen=True)
class Dispersions:
    """The joint mass of the data and the log dispersion, under each of a few explanations."""

    lattice: Lattice
    # Where each point's likelihood is taken: far enough out it no longer differs from the plain family's.
    taken_at: Floats
    log_mass: Floats  # points × explanations; -inf at the points that were passed over

    @property
    def log_evidence(self) -> Floats:
        return log_sum(self.log_mass, axis=0)

    def shares(self, explanation: int) -> dict[float, float]:
        """Returns the posterior probability of each value at which the likelihood is taken."""
        values, position = np.unique(self.taken_at, return_inverse=True)
        shares = np.bincount(position, np.exp(self.log_mass[:, explanation] - self.log_evidence[explanation]))
        return {value: share for value, share in zip(values, shares, strict=True) if share > 2e-4}

    def draw(self, explanation: int, count: int, rng: Generator) -> tuple[Floats, Floats]:
        """Draws lattice values for the other parameters to use, and smooth values of the same rank."""
        mass = self.log_mass[:, explanation]
        taken_at = self.taken_at[draw_indices(mass, count, rng)]
        smooth = np.empty(count)
        for batch in batches(count):
            smooth[batch] = self.lattice.draw(np.tile(mass, (batch.stop - batch.start, 1)), rng)
        smooth[np.lexsort((rng.random(count), taken_at))] = np.sort(smooth)
        return taken_at, smooth


def _search(lattice: Lattice, start: int, log_mass_at: Callable[[int], Floats], log_priors: Floats) -> Floats:
    """Scans upwards until every explanation is past its peak, then fills in around the peaks."""
    points = lattice.points
    found = {start: log_mass_at(start)}
    stride, here = 1, start
    while here < len(points) - 1:
        ahead = min(int(np.searchsorted(points, points[here] + _SCAN_STEP)), len(points) - 1)
        found[ahead] = log_mass_at(ahead)
        stride = max(stride, ahead - here)
        if np.all((found[ahead] < found[here]) | np.isinf(log_priors)):
            break
        here = ahead

    while stride > 1:
        stride = (stride + 1) // 2
        while True:
            seen = np.array(sorted(found))
            heights = log_sum(np.array([found[index] for index in seen]) + log_priors)
            walled = np.pad(heights, 1, constant_values=-np.inf)
            is_peak = (heights >= walled[:-2]) & (heights >= walled[2:])
            worth = seen[is_peak | (heights > heights.max() - _NEGLIGIBLE)]
            wanted = set(np.clip(np.add.outer(worth, [-stride, stride]), 0, len(points) - 1).flat) - set(
                found
            )
            if not wanted:
                break
            found |= {index: log_mass_at(index) for index in wanted}

    log_mass = np.full((len(points), len(log_priors)), -np.inf)
    log_mass[list(found)] = list(found.values())
    return log_mass


def integrate(
    model: ChangeModel, log_likelihood: Callable[[float], Floats], log_priors: Floats
) -> Dispersions:
    """Integrates out the dispersion, most finely for the explanations that are likely.

    `log_likelihood` takes a log dispersion, and returns a value for each explanation.
    """
    prior, series = model.dispersion_prior, model.series
    if prior is None:
        return Dispersions(Lattice(np.zeros(1), np.zeros(1)), np.zeros(1), log_likelihood(0.0)[None])
    # A period's variance is 1 + excess / dispersion times the plain family's, or near enough.
    excess = series.sizes - 1 if series.has_trials else series.counts

    def spacing(log_dispersion: float) -> float:
        dispersion = np.exp(log_dispersion)
        information = 0.6 * np.sum((excess / (excess + dispersion)) ** 2) + 2 * prior.b / dispersion
        return (1.2 + information / SPACING**2) ** -0.5

    mode, plain = np.log(prior.b / prior.a), np.log(100 * (1 + np.linalg.norm(excess)))
    lowest = np.log(prior.b / (3 * prior.a + 40 + series.periods))
    lattice = spaced_lattice(lowest, max(mode, plain) + 1 + 12 / prior.a, spacing, prior.log_density)
    taken_at = np.minimum(lattice.points, plain)
    remembered = cache(log_likelihood)

    def log_mass_at(index: int) -> Floats:
        return remembered(taken_at[index]) + lattice.log_weights[index]

    start = int(np.searchsorted(lattice.points, mode))
    return Dispersions(lattice, taken_at, _search(lattice, start, log_mass_at, log_priors))
