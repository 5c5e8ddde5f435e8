"""The likelihood of any run of periods that share a rate, and sums over every placing of the changes.

Boundaries count periods from 0 to n, and the segment (i, j) holds the periods i to j - 1.

The recursions are those of Fearnhead (2006), "Exact and efficient Bayesian inference for multiple changepoint
problems". Given their number, all placings are equally likely beforehand.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import betaln, gammaln, logit

from riskfit.analyses.change_points.lattice import (
    SPACING,
    Dispersions,
    Lattice,
    batches,
    choose,
    draw_indices,
    integrate,
    log_sum,
    spaced_lattice,
)
from riskfit.analyses.change_points.model import ChangeModel, Tick
from riskfit.analyses.change_points.priors import Prior
from riskfit.arrays import Floats, Ints
from riskfit.model.families.special import log_choose


def _running(terms: Floats) -> Floats:
    return np.cumulative_sum(terms, axis=0, include_initial=True)


def _from_the_end(running: Floats) -> Floats:
    return running[-1] - running[::-1]


def _draw_log_gamma(shape: Floats, rng: Generator) -> Floats:
    """Draws the log of a gamma variable, since the variable itself underflows at a small shape."""
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


@dataclass(frozen=True)
class ConjugateSegments:
    """Segments of Poisson counts with a gamma prior, or of binomial counts with a beta prior.

    The arrays are running totals.
    """

    prior: Prior
    counts: Floats
    others: Floats  # exposure, or the trials that were not events
    constants: Floats

    def _log_marginal(self, starts: slice | int, ends: slice | int) -> Floats:
        a = self.prior.a + (self.counts[ends] - self.counts[starts])
        b = self.prior.b + (self.others[ends] - self.others[starts])
        constant = self.constants[ends] - self.constants[starts]
        if self.prior.distribution == "beta":
            return constant + betaln(a, b) - betaln(self.prior.a, self.prior.b)
        return (
            constant
            + gammaln(a)
            - a * np.log(b)
            - gammaln(self.prior.a)
            + self.prior.a * np.log(self.prior.b)
        )

    @cached_property
    def _ending_at(self) -> list[Floats]:
        return [self._log_marginal(slice(end), end) for end in range(len(self.counts))]

    def mirrored(self) -> "ConjugateSegments":
        """Returns the same segments with time running backwards."""
        return ConjugateSegments(self.prior, *map(_from_the_end, (self.counts, self.others, self.constants)))

    def opening(self) -> Floats:
        """Returns, for each boundary, the log likelihood of one segment from the start up to it."""
        return np.append(-np.inf, self._log_marginal(0, slice(1, None)))

    def extend(self, before: Floats) -> Floats:
        """Takes the log likelihood up to each boundary, and returns it with one segment more."""
        sums = [log_sum(before[:end] + self._ending_at[end]) for end in range(1, len(before))]
        return np.append(-np.inf, sums)

    def draw_starts(self, before: Floats, ends: Ints, rng: Generator) -> Ints:
        starts = np.empty_like(ends)
        for end in np.unique(ends):
            mass = before[:end] + self._ending_at[end]
            starts[ends == end] = draw_indices(mass, int((ends == end).sum()), rng)
        return starts

    def draw_rates(self, starts: Ints, ends: Ints, rng: Generator) -> Floats:
        """Draws each segment's rate on the link scale."""
        a = self.prior.a + (self.counts[ends] - self.counts[starts])
        b = self.prior.b + (self.others[ends] - self.others[starts])
        return _draw_log_gamma(a, rng) - (
            _draw_log_gamma(b, rng) if self.prior.distribution == "beta" else np.log(b)
        )


@dataclass(frozen=True)
class LatticeSegments:
    """Segments of any family at one dispersion. It has the same methods as `ConjugateSegments`.

    Summing over starts for each rate in turn makes `extend` linear in the number of periods.
    """

    rates: Lattice
    running: Floats  # boundaries × rates: the log likelihood of the periods so far

    def mirrored(self) -> "LatticeSegments":
        return replace(self, running=_from_the_end(self.running))

    def opening(self) -> Floats:
        return np.append(-np.inf, log_sum(self.running[1:] + self.rates.log_weights))

    def _over_starts(self, before: Floats) -> Floats:
        return np.logaddexp.accumulate(before[:-1, None] - self.running[:-1], axis=0)

    def extend(self, before: Floats) -> Floats:
        return np.append(
            -np.inf, log_sum(self._over_starts(before) + self.running[1:] + self.rates.log_weights)
        )

    def draw_starts(self, before: Floats, ends: Ints, rng: Generator) -> Ints:
        totals, starts = self._over_starts(before), np.empty_like(ends)
        for batch in batches(len(ends)):
            end = ends[batch]
            rate = choose(totals[end - 1] + self.running[end] + self.rates.log_weights, rng)
            target = totals[end - 1, rate] - rng.standard_exponential(len(end))
            starts[batch] = (totals[:, rate] < target).sum(axis=0)
        return starts

    def draw_rates(self, starts: Ints, ends: Ints, rng: Generator) -> Floats:
        rates = np.empty(len(ends))
        for batch in batches(len(ends)):
            likelihood = self.running[ends[batch]] - self.running[starts[batch]]
            rates[batch] = self.rates.draw(likelihood + self.rates.log_weights, rng)
        return rates


Segments = ConjugateSegments | LatticeSegments


def _rate_lattice(model: ChangeModel, dispersion: float) -> Lattice:
    """Spaces rates closely where many precise periods agree, since only there is a posterior narrow."""
    events, sizes, prior = model.series.counts + 0.5, model.series.sizes, model.rate_prior
    if model.series.has_trials:
        share = events / (sizes + 1)
        centres, spread = logit(share), share * (1 - share)
        variances = 1 / ((sizes + 1) * spread) + 1 / (1 + dispersion * spread)
    else:
        centres, variances = np.log(events / sizes), 1 / events + 1 / dispersion
    centres, reach = np.append(centres, prior.a), 9 * np.append(variances, 2 * prior.b**2)

    def spacing(eta: float) -> float:
        nearness = 1 / (reach + (centres - eta) ** 2)
        information = 9 * (reach * nearness) @ nearness
        # The last term keeps a step within a third of the distance to the nearest period's rate.
        return (1.5 + information / SPACING**2 + 9 * nearness.max()) ** -0.5

    margin = np.log(len(centres)) + 10 * max(prior.b, 1)
    return spaced_lattice(centres.min() - margin, centres.max() + margin, spacing, prior.log_density)


def segments_of(model: ChangeModel, log_dispersion: float) -> Segments:
    counts, sizes = model.series.counts, model.series.sizes
    if model.dispersion_prior:
        rates = _rate_lattice(model, np.exp(log_dispersion))
        return LatticeSegments(rates, _running(model.log_likelihood(rates.points, log_dispersion)))
    if model.series.has_trials:
        others, constants = sizes - counts, log_choose(sizes, counts)
    else:
        others, constants = sizes, counts * np.log(sizes) - gammaln(counts + 1)
    return ConjugateSegments(model.rate_prior, *map(_running, (counts, others, constants)))


@dataclass(frozen=True)
class Sums:
    """The log likelihoods up to and from each boundary, at one dispersion."""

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


def weigh_steps(model: ChangeModel, log_priors: Floats, tick: Tick) -> Steps:
    """Computes the evidence for each number of changes. `log_priors` are those of 0, 1, 2, … changes."""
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
    """Returns the probability that each period is the last before each change, as changes × periods."""
    trailing = _leading(segments.mirrored(), changes)
    mass = np.array([sums.leading[change] + trailing[-1 - change][::-1] for change in range(changes)])[:, 1:]
    return np.exp(mass - log_sum(mass)[:, None])


def draw_steps(segments: Segments, sums: Sums, changes: Ints, rng: Generator) -> tuple[Ints, Floats]:
    """Draws each segment's end and its rate on the link scale, given each draw's number of changes.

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
