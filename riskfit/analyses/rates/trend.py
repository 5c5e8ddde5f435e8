"""A smooth trend over time, whose band allows for periods that share their luck with their neighbours.

It is a penalised spline (Eilers and Marx 1996) fitted by quasi-likelihood. A slow swing may be the trend or
may be a level that wanders about it, so the last step averages over both readings. A random walk would still
pass for a curve, so where one is likely the band also takes in any straight trend that it may have left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from riskfit.analyses.cycles import clear_cycle, wave_count
from riskfit.analyses.serial import NoisyWander
from riskfit.arrays import Bools, Floats, log_sum_exp

FEWEST_PERIODS = 4
_MOST_SEGMENTS = 20
_SMOOTHNESSES = np.logspace(-4, 7, 45)
# Log priors on those. One that is flat in the logarithm would put most of its weight on straight lines.
_CURVED = special.log_softmax(-np.log(_SMOOTHNESSES) / 4)
_STRAIGHT = np.append(np.full(len(_SMOOTHNESSES) - 1, -np.inf), 0)
_EXCESSES = np.logspace(-12, 1, 40)
_ITERATIONS = 40
# On the link's scale, how far the band may reach above the highest rate. A run of zeros leaves it unbounded.
_HEADROOM = 3
# The shares of the scatter that may be due to a wandering level, and how many memories are tried for each.
_SHARES, _MEMORIES = np.array([0.5, 0.8, 0.96]), 3
_P_WANDER, _CLEAR_WANDER = 0.5, 0.8
# The prior probabilities of a curve, and of a line with scatter that is independent, wanders or walks.
_P_CURVE, _P_LINE, _P_WANDERING_LINE, _P_WALK = 0.15, 0.25, 0.1, 0.5
# The band widens for a walk between these probabilities of one. An unlikely walk would hide every weak trend.
_LIKELY_WALK = (0.3, 0.7)
# A walk that goes less far over the series than this many SDs of the noise counts as none.
_LEAST_WALK, _LONGEST_STEP, _WALKS = 3.3, 10, 8
# A level whose memory is this many times the series' span is a random walk.
_FOR_EVER = 100


@dataclass(frozen=True)
class Trend:
    rate: Floats
    lower: Floats
    upper: Floats
    dispersion: Floats  # each period's variance about the trend, over the binomial or Poisson variance
    degrees: float  # of freedom left to estimate it
    correlation: float  # of neighbouring periods about the trend
    wanders: bool  # whether the band is clearly wider for a level that wanders or walks
    has_season: bool


def _basis(times: Floats) -> Floats:
    """Returns cubic B-splines on even knots, as periods × splines."""
    segments = min(_MOST_SEGMENTS, max(len(times) // 2, 1))
    position = (times - times.min()) / np.ptp(times) * segments
    distance = np.abs(position[:, None] - np.arange(-1, segments + 2))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


@dataclass(frozen=True)
class Smooth:
    """A fit for each of some covariances of the scatter."""

    values: Floats  # covariances × periods
    variances: Floats  # likewise, for a scale of one
    scale: Floats  # of the scatter, over what the covariance states
    used: Floats  # degrees of freedom
    log_evidence: Floats  # but for the covariance's determinant
    line_log_evidence: Floats  # the same for a straight line alone

    def averaged(self, chances: Floats) -> tuple[Floats, Floats]:
        """Returns the mean and the SD of each period's value."""
        mean = chances @ self.values
        return mean, np.sqrt(chances * self.scale @ self.variances + chances @ (self.values - mean) ** 2)


def _smooth(basis: Floats, response: Floats, weighted: Floats, least_scale: Floats, walks: Bools) -> Smooth:
    """Fits the response, averaged over the smoothness by restricted likelihood.

    `weighted` is covariances × periods × columns: each inverse applied to the basis and then the response.
    A random walk has no level of its own, and could be any curve. Its fit is a line, less that line's mean.
    """
    periods, size = basis.shape
    differences, products = np.diff(np.eye(size), 2, axis=0), basis.T @ weighted
    gram = products[:, :, :-1]
    # The same for every covariance, so that the smoothnesses stand for the same curves.
    penalty = differences.T @ differences * np.trace(gram[0]) / size
    # In these coordinates the data's precision and the penalty are both diagonal, and add up to one.
    whitening = np.linalg.inv(np.linalg.cholesky(gram + penalty))
    seen, rotation = np.linalg.eigh(whitening @ gram @ whitening.mT)
    seen, turned = seen.clip(0, 1)[:, None], whitening.mT @ rotation
    projected = np.vecmat(products[:, :, -1], turned)[:, None]
    precision = seen + _SMOOTHNESSES[:, None] * (1 - seen)  # covariances × smoothnesses × coordinates
    misfit = np.maximum((weighted[:, :, -1] @ response)[:, None] - (projected**2 / precision).sum(axis=2), 0)
    scales = np.maximum(misfit / (periods - 2), least_scale[:, None])
    deviance = misfit / scales + (periods - 2) * np.log(scales) + np.log(precision).sum(axis=2)
    log_likelihood = ((size - 2) * np.log(_SMOOTHNESSES) - deviance) / 2
    log_likelihood += np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    log_mass = log_likelihood + np.where(walks[:, None], _STRAIGHT, _CURVED)
    chances, coefficients = special.softmax(log_mass, axis=1), projected / precision
    mean, scale = np.vecmat(chances, coefficients), np.vecdot(chances, scales)
    apart = coefficients - mean[:, None]
    columns = (basis - walks[:, None, None] * gram[0].sum(axis=0) / gram[0].sum()) @ turned
    covariance = apart.mT * (chances / scale[:, None])[:, None] @ apart
    covariance += np.vecmat(chances, 1 / precision)[:, None] * np.eye(size)
    return Smooth(
        np.matvec(columns, mean),
        np.vecdot(columns @ covariance, columns),
        scale,
        np.vecdot(chances, (seen / precision).sum(axis=2)),
        log_sum_exp(log_mass.T),
        log_likelihood[:, -1],
    )


@dataclass(frozen=True)
class Readings:
    """Ways to read the scatter: first as independent, then as partly wandering, and last as partly a walk."""

    noise: Floats  # the share of the scatter's variance that is independent
    level: Floats  # the variance of the rest, in the same unit
    memory: Floats
    walks: Bools


def _readings(times: Floats) -> Readings:
    period, endless = np.diff(times).min(), _FOR_EVER * np.ptp(times)
    memories = period * np.geomspace(1.5, max(len(times) / 3, 3), _MEMORIES)
    cases = [(1, 0, period), *((1 - share, share, memory) for share in _SHARES for memory in memories)]
    for step in np.geomspace(_LEAST_WALK / np.sqrt(len(times)), _LONGEST_STEP, _WALKS):
        noise = 1 / (1 + step**2)
        cases.append((noise, (1 - noise) * endless / np.diff(times).mean() / 2, endless))
    noise, level, memory = np.transpose(cases)
    return Readings(noise, level, memory, memory == endless)


def _fit_readings(
    readings: Readings, times: Floats, basis: Floats, response: Floats, weights: Floats, chance: Floats
) -> tuple[Smooth, Floats, Floats]:
    """Returns the fits, their probabilities given a curve, and the probability of each walk about a line."""
    noise, walks = readings.noise, readings.walks
    sd = np.sqrt(readings.level / weights.mean())
    scatter = NoisyWander(times, sd, readings.memory, weights / noise[:, None])
    columns = np.broadcast_to(
        np.vstack([basis.T, response])[:, None], (basis.shape[1] + 1, *scatter.weights.shape)
    )
    # Chance alone is independent, so what does not wander is at least that.
    least = np.maximum(np.mean(weights / chance) / noise, 1)
    weighted = (scatter.noise(columns) * scatter.weights).transpose(1, 2, 0)
    fits = _smooth(basis, response, weighted, least, walks)
    fits = replace(fits, variances=fits.variances + (walks * noise / weights.sum())[:, None])

    def log_prior(independent: float, wandering: float, walking: float) -> Floats:
        kinds = np.where(walks, 2, readings.level > 0)
        return special.xlogy(1, (np.array([independent, wandering, walking]) / np.bincount(kinds))[kinds])

    log_root = (scatter.log_determinant + len(times) * np.log(noise)) / 2
    curves = log_prior(1 - _P_WANDER, _P_WANDER, 0) + fits.log_evidence - log_root
    lines = log_prior(_P_LINE, _P_WANDERING_LINE, _P_WALK) + fits.line_log_evidence - log_root
    return fits, special.softmax(curves), special.softmax([lines, curves + np.log(_P_CURVE)])[0] * walks


def _excess(pearson: Floats, reach: Floats, degrees: float) -> float:
    """Finds the excess of variance at which Pearson's statistic equals its degrees of freedom."""
    statistics = (pearson / (1 + _EXCESSES[:, None] * reach)).sum(axis=1)
    if pearson.sum() <= degrees:
        return 0
    return float(np.exp(np.interp(-np.log(degrees), -np.log(statistics), np.log(_EXCESSES))))


def _season(times: Floats, linear: Floats, cycles: Sequence[float]) -> tuple[Floats, int]:
    """Returns the sum of the cycles that are clearly there, and the degrees of freedom that they take."""
    season, used, places = np.zeros(len(times)), 0, (times - times[0]).astype(np.int64)
    for length in cycles if 2 * len(times) > places[-1] else ():
        values = np.full(places[-1] + 1, np.nan)
        values[places] = linear - season
        if (cycle := clear_cycle(values, length)) is not None:
            season, used = season + cycle[places], used + wave_count(length)
    return season, used


def trend(
    times: Floats, events: Floats, size: Floats, binomial: bool, level: float, cycles: Sequence[float] = ()
) -> Trend | None:
    """Fits the trend, without any season. `times` and the lengths of the possible `cycles` are in periods.

    It returns None if there are too few periods or no finite trend, as when all events fall in the last
    period.
    """
    informative = (events > 0) & (events < size) if binomial else events > 0
    mixed = binomial and np.count_nonzero(np.diff(events > 0)) > 2
    if len(times) < FEWEST_PERIODS or (informative.sum() < 2 and not mixed):
        return None
    try:
        return _fitted(times, events, size, binomial, level, cycles)
    except np.linalg.LinAlgError:
        return None


def _fitted(
    times: Floats, events: Floats, size: Floats, binomial: bool, level: float, cycles: Sequence[float]
) -> Trend:
    inverse = special.expit if binomial else np.exp
    basis = _basis(times)
    start = (events + 0.5) / (size + 1) if binomial else (events + 0.5) / size
    linear = special.logit(start) if binomial else np.log(start)
    lowest, highest = linear.min() - 15, linear.max() + 15
    season, seasonal_degrees = _season(times, linear, cycles)
    ceiling = linear.max() + _HEADROOM
    excess = 0.0
    for _ in range(_ITERATIONS):
        rate = inverse(linear)
        chance = size * rate * (special.expit(-linear) if binomial else 1)  # the variance by chance alone
        reach = np.maximum(size - 1, 0) if binomial else size * rate
        weights = chance / (1 + excess * reach)
        working = linear - season + (events - size * rate) / chance
        centre = np.average(working, weights=weights)
        weighted = weights[None, :, None] * np.column_stack([basis, working - centre])
        fit = _smooth(basis, working - centre, weighted, np.ones(1), np.zeros(1, bool))
        move = ((centre + season + fit.values[0]).clip(lowest, highest) - linear).clip(-3, 3)
        used = fit.used[0]
        linear, degrees = linear + move, max(len(times) - used - seasonal_degrees, 1)
        pearson = (events - size * inverse(linear)) ** 2 / chance
        before, excess = excess, _excess(pearson, reach, degrees)
        if np.abs(move).max() < 1e-4 and abs(excess - before) <= 1e-3 * excess:
            break

    readings = _readings(times)
    fits, chances, of_walks = _fit_readings(readings, times, basis, working - centre, weights, chance)
    # A fitted season has taken up some of the scatter.
    fits = replace(fits, scale=fits.scale * len(times) / (len(times) - seasonal_degrees))
    (middle, sd), scatter, share = fits.averaged(chances), chances * fits.scale, 1 - readings.noise
    lingering = np.exp(-np.diff(times).min() / readings.memory)
    # Periods that share their luck tell less of its size than as many independent ones would.
    correlation = float(scatter @ (share * lingering) / scatter.sum())
    degrees = max(
        (len(times) - chances @ fits.used - seasonal_degrees) * (1 - correlation**2) / (1 + correlation**2),
        min(degrees, 3),
    )
    linear = (centre + middle).clip(lowest, highest)
    margin = special.stdtrit(degrees, (1 + level) / 2) * sd
    lower, upper = linear - margin, linear + margin
    if widening := np.interp(of_walks.sum(), _LIKELY_WALK, (0, 1)):
        line, sd = fits.averaged(of_walks / of_walks.sum())
        margin = special.stdtrit(len(times) - 2, (1 + level) / 2) * sd
        lower += widening * np.minimum(centre + line - margin - lower, 0)
        upper += widening * np.maximum(centre + line + margin - upper, 0)
    dispersion = chance * (scatter @ (1 - share) / weights + scatter @ share / weights.mean())
    return Trend(
        inverse(linear),
        inverse(lower),
        inverse(np.minimum(upper, np.maximum(linear, ceiling))),
        np.maximum(dispersion, 1),
        float(degrees),
        correlation,
        bool(1 - chances[0] > _CLEAR_WANDER or widening > 0.5),
        seasonal_degrees > 0,
    )
