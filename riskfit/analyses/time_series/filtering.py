"""What the model would have foretold at each period, knowing only the periods before it.

A fit for each period would take minutes. So a bank of filters moves forward through the series, one for each
of many settings of the SDs, correlations and dispersion, and each is weighted by how well it has foretold so
far. A filter holds the effects as a normal distribution, whose moments it matches after each count. This is
an approximation, which serves the alarms and the back-test. Forecasts and impacts come from the exact fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit, softmax

from riskfit.arrays import Bools, Floats, Ints, effective_count, log_sum_exp
from riskfit.model.distributions import log_prior
from riskfit.model.families.family import Family, Predicted
from riskfit.model.layout import Prior

# A filter's work grows with the cube of its series, so more than this are filtered in separate blocks.
_BLOCK = 16
_MEMBERS_ALONE, _MEMBERS_TOGETHER = 256, 160
# A worn bank is drawn afresh, but only once the record is this many times as long as when it last was.
_GROWTH = 1.4
_FREEDOM = 8
# Real series have heavier tails than their calm stretches show. So in this share of a forecast's paths, the
# lingering shocks that are still to come are so many times as large as those of the past.
TURBULENT_SHARE, TURBULENCE = 0.25, 2.0
_FREE_GRID = np.linspace(-20, 20, 401)
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
_TYPICAL = (np.arange(24) + 0.5) / 24
_LOG_NODE_WEIGHTS = np.log(_NODE_WEIGHTS) + _NODES**2 / 2
_TAIL_SCORES = np.linspace(-5, 7, 192)
_TAIL_WEIGHTS = softmax(-(_TAIL_SCORES**2) / 2)
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Part:
    """Some effects with one SD. They are constant, unless they have a `rho` or they walk."""

    columns: Floats  # periods × series × effects
    sd: Prior | float
    is_own: bool = False  # whether each series has its own effect, of which there is then one
    rho: Prior | None = None
    walks: bool = False


@dataclass(frozen=True)
class StateSpace:
    """The model as a filter reads it. Each array is periods × series."""

    family: Family
    dispersion: Prior
    parts: tuple[Part, ...]
    counts: Floats
    trials: Floats
    offset: Floats
    seen: Bools
    used: Bools  # for learning

    def blocks(self) -> Iterator[tuple[Ints, "StateSpace"]]:
        """Deals the series into blocks, each with a copy of `used` that may be changed."""
        width = self.counts.shape[1]
        count = -(-width // _BLOCK)
        for own in (np.arange(first, width, count) for first in range(count)):
            parts = tuple(replace(part, columns=part.columns[:, own]) for part in self.parts)
            arrays = {
                name: getattr(self, name)[:, own] for name in ("counts", "trials", "offset", "seen", "used")
            }
            yield own, replace(self, parts=parts, **arrays)

    def loadings(self, periods: Ints | int) -> Floats:
        """Returns … × series × states: what each state is multiplied by in each linear predictor."""
        alone = np.eye(self.counts.shape[1])
        return np.concatenate(
            [part.columns[periods] * (alone if part.is_own else 1) for part in self.parts], axis=-1
        )

    def predicted(self, periods: Ints | int, eta: Floats, log_dispersion: Floats) -> Predicted:
        """`eta` has the series on its last axis, and holds the offset."""
        extras = {self.family.extras[0].name: log_dispersion}
        return Predicted(self.family.links[0], eta, extras, self.trials[periods])

    def unknowns(self) -> list[tuple[Prior, bool]]:
        """Returns the prior of each thing that a member fixes, and whether it is a correlation."""
        priors = [(each, each is part.rho) for part in self.parts for each in (part.sd, part.rho)]
        return [
            (self.dispersion, False),
            *((each, is_rho) for each, is_rho in priors if isinstance(each, Prior)),
        ]


@dataclass(frozen=True)
class Foretold:
    """The distribution of one period's counts, as a mixture over the members of a bank."""

    space: StateSpace
    period: int
    weights: Floats
    log_dispersion: Floats
    centre: Floats  # members × series, of the linear predictor
    variance: Floats

    def _at(self, shares: Floats, scores: Floats) -> Predicted:
        member = np.searchsorted(self.weights.cumsum()[:-1], shares)
        eta = self.centre[member] + np.sqrt(self.variance[member]) * scores
        return self.space.predicted(self.period, eta, self.log_dispersion[member, None])

    def sample(self, random: Generator, draws: int) -> Floats:
        """Returns series × draws."""
        scores = random.standard_normal((draws, self.centre.shape[1]))
        return self.space.family.sample(random, self._at(random.random(draws), scores)).T

    def mid_p(self, counts: Floats) -> Floats:
        """Returns the chance of a higher count, and half that of the same count.

        It integrates over a lattice, which reaches far smaller chances than a sample would.
        """
        predicted = self._at(np.arange(len(_TAIL_SCORES)) * _GOLDEN % 1, _TAIL_SCORES[:, None])
        below = np.where(counts > 0, self.space.family.cdf(counts - 1, predicted), 0)
        return (_TAIL_WEIGHTS @ (1 - (below + self.space.family.cdf(counts, predicted)) / 2)).clip(0, 1)


def _on_free_scale(prior: Prior, is_rho: bool, free: Floats) -> tuple[Floats, Floats]:
    """Returns the values that unbounded numbers stand for, and the log density of those numbers."""
    values, slopes = (np.tanh(free), np.cosh(free) ** -2) if is_rho else (np.exp(free), np.exp(free))
    return values, log_prior(prior, values) + np.log(slopes)


class Bank:
    """Filters that stand at the start of the same period. `settings` is members × unknowns, unbounded."""

    def __init__(self, space: StateSpace, settings: Floats, log_proposal: Floats) -> None:
        self.space, self.settings, self.period = space, settings, 0
        self.log_weights = -log_proposal
        values = []
        for (prior, is_rho), free in zip(space.unknowns(), settings.T, strict=True):
            value, log_density = _on_free_scale(prior, is_rho, free)
            values.append(value)
            self.log_weights = self.log_weights + log_density

        unread, ones, by_part = iter(values[1:]), np.ones(len(settings)), []
        for part in space.parts:
            variance = (next(unread) if isinstance(part.sd, Prior) else part.sd * ones) ** 2
            rho = next(unread) if part.rho else ones
            noise = variance if part.walks else variance * (1 - rho**2)
            width = part.columns.shape[2] * (space.counts.shape[1] if part.is_own else 1)
            by_part.append(np.stack([variance, rho, noise])[:, :, None].repeat(width, axis=2))
        first_variance, self.kept, self.noise = np.concatenate(by_part, axis=2)
        self.kept_pairs = self.kept[:, :, None] * self.kept[:, None, :]
        self.mean = np.zeros_like(first_variance)
        self.covariance = first_variance[:, :, None] * np.eye(self.mean.shape[1])

    def _shocks(self, periods: int) -> Floats:
        """Returns members × states: the variance that so many periods add."""
        return self.noise * (self.kept[:, :, None] ** (2 * np.arange(periods))).sum(axis=2)

    def foretell(self, ahead: int = 0) -> Foretold:
        """Gives the distribution of this period's counts, or of those so many periods later."""
        period = self.period + ahead
        loadings = self.space.loadings(period)
        faded = loadings * self.kept[:, None] ** ahead
        variance = (faded @ self.covariance * faded).sum(axis=2) + self._shocks(ahead) @ loadings.T**2
        centre = (faded * self.mean[:, None]).sum(axis=2) + self.space.offset[period]
        weights = softmax(self.log_weights)
        return Foretold(self.space, period, weights, self.settings[:, 0], centre, variance.clip(0))

    def forecast(self, ahead: int) -> Foretold:
        """Foretells as a forecast from the exact fit does, with a share of turbulent paths."""
        calm = self.foretell(ahead)
        coming = (self._shocks(ahead + 1) * (self.kept != 1)) @ self.space.loadings(calm.period).T ** 2
        return replace(
            calm,
            weights=np.outer([1 - TURBULENT_SHARE, TURBULENT_SHARE], calm.weights).ravel(),
            log_dispersion=np.tile(calm.log_dispersion, 2),
            centre=np.tile(calm.centre, (2, 1)),
            variance=np.vstack([calm.variance, calm.variance + (TURBULENCE**2 - 1) * coming]),
        )

    def foretell_totals(self, length: int) -> tuple[Floats, Floats]:
        """Returns the means and the variances of the running totals of the next counts that were seen.

        Each is some typical members × periods × series. Counts covary as their linear approximations do.
        """
        space, family = self.space, self.space.family
        member = np.searchsorted(softmax(self.log_weights).cumsum()[:-1], _TYPICAL)
        ahead = np.arange(min(length, len(space.counts) - self.period))
        periods = self.period + ahead
        noise = self.noise[member, None, None]
        covariance = self.covariance[member, None]
        loadings, fading = space.loadings(periods), self.kept[member, None, None] ** ahead[:, None, None]
        faded = loadings * fading
        added = noise * ((fading**2).cumsum(axis=1) - fading**2)
        sd = np.sqrt(((faded @ covariance * faded + added * loadings**2).sum(axis=3)).clip(1e-12))
        centre = (faded * self.mean[member, None, None]).sum(axis=3) + space.offset[periods]
        scores = _NODES[:, None, None, None]
        predicted = space.predicted(periods, centre + sd * scores, self.settings[member, :1, None])
        at_nodes = family.mean(predicted)
        mean, slope, square = (
            np.tensordot(_NODE_WEIGHTS, each, 1) * space.seen[periods]
            for each in (at_nodes, at_nodes * scores / sd, family.variance(predicted) + at_nodes**2)
        )
        # How far each total moves with the states as they stand now, and then with each period's shocks.
        pulls = slope[..., None] * loadings
        now = (pulls * fading).cumsum(axis=1)
        variance = (now @ covariance * now).sum(axis=3) + (square - mean**2 - (slope * sd) ** 2).cumsum(
            axis=1
        )
        moves = self.noise.any(axis=0)
        pulls, fading, noise = pulls[..., moves], fading[..., moves], noise[..., moves]
        for start in ahead[1:]:
            variance[:, start:] += (noise * (pulls[:, start:] * fading[:, :-start]).cumsum(axis=1) ** 2).sum(
                axis=3
            )
        return mean.cumsum(axis=1), variance

    def learn(self) -> None:
        """Takes in this period's counts, and moves to the next."""
        if (used := self.space.used[self.period]).any():
            self._update(used)
        self.mean *= self.kept
        self.covariance *= self.kept_pairs
        np.einsum("mii->mi", self.covariance)[:] += self.noise
        self.period += 1

    def _update(self, used: Bools) -> None:
        loadings = self.space.loadings(self.period)
        cross = loadings @ self.covariance
        joint = cross @ loadings.T
        variance = np.einsum("mii->mi", joint).clip(1e-12)
        centre = self.mean @ loadings.T + self.space.offset[self.period]
        log_mass, shift, narrowed = _tilted(self.space, self.period, centre, variance, self.settings[:, :1])
        # Each count acts as the normal observation that would move its own predictor's moments as it does.
        narrowed = narrowed.clip(1e-12, variance)
        precision, pull = np.where(used, 1 / narrowed - 1 / variance, 0), np.where(used, shift / narrowed, 0)
        system = np.eye(len(used)) + precision[:, :, None] * joint
        inverse = np.linalg.inv(system)
        solved = inverse @ pull[:, :, None]
        self.mean += (solved * cross).sum(axis=1)
        self.covariance -= cross.mT @ (inverse * precision[:, None] @ cross)
        together = (pull * (joint @ solved)[:, :, 0]).sum(axis=1) - np.linalg.slogdet(system)[1]
        apart = (pull * shift + np.log(narrowed / variance))[:, used].sum(axis=1)
        gain = log_mass[:, used].sum(axis=1) + (together - apart) / 2
        self.log_weights = self.log_weights + np.nan_to_num(gain, nan=-1e12, neginf=-1e12)


def _tilted(
    space: StateSpace, period: int, centre: Floats, variance: Floats, log_dispersion: Floats
) -> tuple[Floats, Floats, Floats]:
    """Returns each count's log probability, with the shift in its predictor and the variance that is left."""
    counts, dispersion = space.counts[period], np.exp(log_dispersion)
    # The nodes are laid about the mode, which Fisher scoring finds from the count's own link.
    trials = space.trials[period]
    others = trials - counts + 0.5 if space.family.has_trials else 1
    mode = np.log((counts + 0.5) / others) + np.zeros_like(centre)
    for _ in range(4):
        if space.family.has_trials:
            share, inflation = expit(mode), 1 + (trials - 1).clip(0) / (1 + dispersion)
            score = (counts - trials * share) / inflation
            information = trials * share * (1 - share) / inflation
        else:
            mean = np.exp(mode)
            score = (counts - mean) / (1 + mean / dispersion)
            information = np.maximum(mean, (counts + dispersion) / (1 + dispersion / mean)) / (
                1 + mean / dispersion
            )
        spread = 1 / (information + 1 / variance)
        mode = mode + spread * (score - (mode - centre) / variance)
    shifts = mode - centre + np.sqrt(spread) * _NODES[:, None, None]
    log_masses = space.family.log_density(counts, space.predicted(period, centre + shifts, log_dispersion))
    log_masses += _LOG_NODE_WEIGHTS[:, None, None] + (np.log(spread / variance) - shifts**2 / variance) / 2
    log_mass = log_sum_exp(log_masses)
    weights = np.exp(log_masses - log_mass)
    shift = (weights * shifts).sum(axis=0)
    return log_mass, shift, (weights * (shifts - shift) ** 2).sum(axis=0)


def _drawn(space: StateSpace, random: Generator, centre: Floats, covariance: Floats) -> Bank:
    """Draws a bank's settings from a Student t distribution."""
    members = _MEMBERS_ALONE if space.counts.shape[1] == 1 else _MEMBERS_TOGETHER
    scores = random.standard_normal((members // 2, len(centre)))
    scores /= np.sqrt(random.chisquare(_FREEDOM, (members // 2, 1)) / _FREEDOM)
    scores = np.concatenate([scores, -scores])
    log_proposal = -(_FREEDOM + len(centre)) / 2 * np.log1p((scores**2).sum(axis=1) / _FREEDOM)
    return Bank(space, (centre + scores @ np.linalg.cholesky(covariance).T).clip(-20, 20), log_proposal)


def _first_bank(space: StateSpace, random: Generator) -> Bank:
    """Starts with the mean and variance of each prior."""
    masses = np.array([softmax(_on_free_scale(*each, _FREE_GRID)[1]) for each in space.unknowns()])
    centre = masses @ _FREE_GRID
    return _drawn(space, random, centre, np.diag(masses @ _FREE_GRID**2 - centre**2))


def _renewed(bank: Bank, random: Generator) -> Bank:
    """Draws settings near those that have done well, and brings their filters up to the same period."""
    # Flattening the weights keeps a few lucky members from settling the matter.
    log_weights = bank.log_weights
    while effective_count(log_weights) < len(log_weights) / 6:
        log_weights = 0.8 * log_weights
    weights = softmax(log_weights)
    covariance = np.cov(bank.settings.T, aweights=weights)
    covariance = 0.6 * covariance + np.diag(0.4 * np.diag(covariance) + 0.02)
    fresh = _drawn(bank.space, random, weights @ bank.settings, covariance)
    while fresh.period < bank.period:
        fresh.learn()
    return fresh


def in_order(space: StateSpace, random: Generator) -> Iterator[Bank]:
    """Yields a bank at the start of each period. To keep a count from it, clear that in `space.used`."""
    bank, renewed_at = _first_bank(space, random), 1
    for period in range(len(space.counts)):
        is_worn = effective_count(bank.log_weights) < len(bank.settings) / 4
        if is_worn and period >= _GROWTH * renewed_at:
            bank, renewed_at = _renewed(bank, random), period
        yield bank
        bank.learn()
