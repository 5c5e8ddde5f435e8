"""Integration over the dispersion, which all periods share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from riskfit.analyses.change_points.lattice import SPACING, Lattice, batches, draw_indices, log_sum, march
from riskfit.analyses.change_points.model import Model
from riskfit.arrays import Floats

# A point this far below the highest, in logs, ends the search on its side.
_NEGLIGIBLE = 8
_SCAN_STEP = 2.0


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
        """The posterior probability of each value at which the likelihood is taken."""
        values, position = np.unique(self.taken_at, return_inverse=True)
        shares = np.bincount(position, np.exp(self.log_mass[:, explanation] - self.log_evidence[explanation]))
        return {value: share for value, share in zip(values, shares, strict=True) if share > 2e-4}

    def draw(self, explanation: int, count: int, rng: Generator) -> tuple[Floats, Floats]:
        """Lattice values to draw the other parameters at, and smooth draws paired with them by rank."""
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


def integrate(model: Model, log_likelihood: Callable[[float], Floats], log_priors: Floats) -> Dispersions:
    """`log_likelihood` gives a figure for each explanation. The likely ones are integrated most finely."""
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
    lattice = march(lowest, max(mode, plain) + 1 + 12 / prior.a, spacing, prior.log_density)
    taken_at = np.minimum(lattice.points, plain)
    remembered = cache(log_likelihood)

    def log_mass_at(index: int) -> Floats:
        return remembered(taken_at[index]) + lattice.log_weights[index]

    start = int(np.searchsorted(lattice.points, mode))
    return Dispersions(lattice, taken_at, _search(lattice, start, log_mass_at, log_priors))
