"""Data simulated from a fit, and statistics of those beside the same statistics of the real data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import Generator

from riskfit.analyses.regression.distributions import Distributions, in_threads
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader
from riskfit.model.censoring.bounds import completed
from riskfit.model.families.family import Family, Predicted
from riskfit.model.layout import Layout
from riskfit.posterior.chunks import chunks

# Added to each variance, so that one event where almost none was expected cannot pass for overdispersion.
_SMALL_VARIANCE = 0.5


@dataclass(frozen=True)
class Batch:
    """Every observation's distribution under a few draws. Arrays are draws × observations."""

    family: Family
    predicted: Predicted
    residuals: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)  # with their outcomes

    @cached_property
    def mean(self) -> Floats:
        return self.family.mean(self.predicted)

    @cached_property
    def variance(self) -> Floats:
        return self.family.variance(self.predicted)

    @cached_property
    def spread(self) -> tuple[Floats, Floats, Floats]:
        """The mean and variance by which a count's spread is judged, and each observation's weight."""
        mean, variance, trials = self.mean, self.variance, self.predicted.trials
        if self.family.zeros != "plain":
            # The extra zeros' own variance would mask that of the counts, so the pile is left out.
            pile = self.family.pile(trials)
            chance, gap = -np.expm1(self.family.log_density(pile, self.predicted)), mean - pile
            mean, variance = (
                pile + gap / chance,
                np.maximum((variance + gap**2) / chance - (gap / chance) ** 2, 0),
            )
            # Where nothing else can happen they are undefined, and must not spoil the sums.
            if (is_certain := ~(chance > 0)).any():
                mean, variance = np.where(is_certain, pile, mean), np.where(is_certain, 0, variance)
        # One trial can only go one way or the other, so it says nothing of spread.
        counted = (trials > 1) | (self.family.support != "successes")
        return mean, variance, counted / (variance + _SMALL_VARIANCE)

    @cached_property
    def by_rate(self) -> Ints:
        """Orders the observations from the lowest expected rate to the highest, for each draw."""
        return np.argsort(self.mean / self.predicted.trials, axis=1)


# From outcomes (draws or 1 × observations) to a figure, or an array of them, for each draw.
Statistic = Callable[[Batch, Floats], Floats]


@dataclass(frozen=True)
class Replicated:
    """A statistic of the data and of each replicate, with draws on the first axis.

    `observed` varies by draw if the statistic depends on the parameters.
    """

    observed: Floats
    replicated: Floats

    @property
    def p(self) -> Floats:
        """The share of replicates above the data, ties counting half."""
        return ((self.replicated > self.observed).mean(axis=0) + self.as_high) / 2

    @property
    def as_high(self) -> Floats:
        return (self.replicated >= self.observed).mean(axis=0)

    @property
    def as_low(self) -> Floats:
        return (self.replicated <= self.observed).mean(axis=0)


def batch_of(fitted: Distributions, draws: slice = slice(None)) -> Batch:
    linear = {name: predictor.under(draws) for name, predictor in fitted.predictors.items()}
    eta, constants = linear.pop("mu"), {name: each[draws, None] for name, each in fitted.constants.items()}
    thresholds = fitted.thresholds[:, draws, None] if fitted.thresholds.size else fitted.thresholds
    predicted = Predicted(fitted.link, eta, linear | constants, fitted.trials, thresholds, fitted.knots)
    return Batch(fitted.family, predicted)


@np.errstate(all="ignore")
def real_outcomes(rng: Generator, sample: Sample, batch: Batch) -> Floats:
    """Each censored outcome is drawn from within its bounds (Gelman and others 2005)."""
    if sample.bounds:
        return completed(rng, batch.family, sample.bounds, batch.predicted)
    return sample.response[None]


def compare(
    layout: Layout,
    sample: Sample,
    read: DrawReader,
    draws: int,
    statistics: Mapping[str, Statistic],
    seed: int,
) -> dict[str, Replicated]:
    """Simulates the sample's outcomes once for each draw that `read` gives, with fitted group effects."""
    fitted = sample.distributions(layout, read, draws)

    def of_piece(piece: slice) -> list[Floats]:
        batch = batch_of(fitted, piece)
        rng = np.random.default_rng([seed, piece.start])
        outcomes, y = fitted.family.sample(rng, batch.predicted), real_outcomes(rng, sample, batch)
        return [
            np.stack(np.broadcast_arrays(statistic(batch, y), statistic(batch, outcomes)))
            for statistic in statistics.values()
        ]

    pieces = zip(*in_threads(of_piece, chunks(draws, len(sample))), strict=True)
    # NaN comes of overflow under a very wide distribution, so it ranks as too large to hold.
    joined = (np.concatenate(each, axis=1) for each in pieces)
    return {
        name: Replicated(*np.where(np.isnan(both), np.inf, both))
        for name, both in zip(statistics, joined, strict=True)
    }
