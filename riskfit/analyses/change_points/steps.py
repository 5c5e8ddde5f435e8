"""Sums over every placing of the changes, and draws of them.

The recursions are those of Fearnhead (2006), "Exact and efficient Bayesian inference for multiple changepoint
problems". Given their number, all placings are equally likely beforehand.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from riskfit.analyses.change_points.dispersion import Dispersions, integrate
from riskfit.analyses.change_points.lattice import draw_indices, log_sum
from riskfit.analyses.change_points.model import Model
from riskfit.analyses.change_points.segments import Segments, segments_of
from riskfit.arrays import Floats, Ints
from riskfit.model.families.special import log_choose


@dataclass(frozen=True)
class Sums:
    """Log likelihoods by boundary, at one dispersion."""

    leading: list[Floats]  # of the periods before it, summed over the ways to make 1, 2, … segments of them
    closing: Floats  # of the periods after it, as one segment


@dataclass(frozen=True)
class Steps:
    dispersions: Dispersions  # the explanations are 0, 1, 2, … changes
    sums: dict[float, Sums]


def _leading(segments: Segments, most: int) -> list[Floats]:
    sums = [segments.opening()]
    while len(sums) < most:
        sums.append(segments.extend(sums[-1]))
    return sums[:most]


def weigh_steps(model: Model, log_priors: Floats, tick: Callable[[], None]) -> Steps:
    """`log_priors` is of 0, 1, 2, … changes."""
    most = len(log_priors) - 1
    placings = log_choose(np.array(model.series.periods - 1.0), np.arange(most + 1.0))
    sums: dict[float, Sums] = {}

    def log_likelihood(log_dispersion: float) -> Floats:
        tick()
        segments = segments_of(model, log_dispersion)
        found = sums[log_dispersion] = Sums(_leading(segments, most), segments.mirrored().opening()[::-1])
        return (
            np.array([found.closing[0], *(log_sum(lead + found.closing) for lead in found.leading)])
            - placings
        )

    return Steps(integrate(model, log_likelihood, log_priors), sums)


def locate(segments: Segments, sums: Sums, changes: int) -> Floats:
    """changes × periods: the probability that each period is the last before each change."""
    trailing = _leading(segments.mirrored(), changes)
    mass = np.array([sums.leading[change] + trailing[-1 - change][::-1] for change in range(changes)])[:, 1:]
    return np.exp(mass - log_sum(mass)[:, None])


def draw_steps(segments: Segments, sums: Sums, changes: Ints, rng: Generator) -> tuple[Ints, Floats]:
    """For draws with these numbers of changes: each segment's end and its rate on the link scale.

    Both are draws × segments. Segments that a draw does not use end with the series and have no rate.
    """
    periods, most = len(sums.closing) - 1, len(sums.leading)
    bounds = np.full((len(changes), most + 2), periods)
    bounds[:, 0] = 0
    for change in range(int(changes.max()), 0, -1):
        before, is_last, is_earlier = sums.leading[change - 1], changes == change, changes > change
        bounds[is_last, change] = draw_indices(before + sums.closing, int(is_last.sum()), rng)
        if is_earlier.any():
            bounds[is_earlier, change] = segments.draw_starts(before, bounds[is_earlier, change + 1], rng)
    rates = np.full((len(changes), most + 1), np.nan)
    for segment in range(most + 1):
        used = changes >= segment
        rates[used, segment] = segments.draw_rates(bounds[used, segment], bounds[used, segment + 1], rng)
    return bounds[:, 1:], rates
