"""A smooth trend over time, whose band allows for periods that share their luck with their neighbours.

It is a penalised spline (Eilers and Marx 1996) fitted by quasi-likelihood. A slow swing may be the trend or
may be a level that wanders about it, so the last step averages over both readings.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from riskfit.analyses.serial import NoisyWander
from riskfit.arrays import Floats, log_sum_exp

FEWEST_PERIODS = 4
_MOST_SEGMENTS = 20
_SMOOTHNESSES = np.logspace(-4, 7, 45)
_EXCESSES = np.logspace(-12, 1, 40)
_ITERATIONS = 40
# The shares of the scatter that may be due to a wandering level, and how many memories are tried for each.
_SHARES, _MEMORIES = np.array([0.5, 0.8, 0.96]), 3
_P_WANDER = 0.5


@dataclass(frozen=True)
class Trend:
    rate: Floats
    lower: Floats
    upper: Floats
    dispersion: Floats  # each period's variance about the trend, over the binomial or Poisson variance
    degrees: float  # of freedom left to estimate it
    correlation: float  # of neighbouring periods about the trend
    p_wander: float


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


def _smooth(basis: Floats, response: Floats, weighted: Floats, least_scale: Floats) -> Smooth:
    """Fits the response, averaged over the smoothness by restricted likelihood.

    `weighted` is covariances × periods × columns: each inverse applied to the basis and then the response.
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
    # A prior that is flat in the logarithm would put most of its weight on straight lines.
    log_mass = ((size - 2.5) * np.log(_SMOOTHNESSES) - deviance) / 2
    chances, coefficients = special.softmax(log_mass, axis=1), projected / precision
    mean, scale = np.vecmat(chances, coefficients), np.vecdot(chances, scales)
    apart, columns = coefficients - mean[:, None], basis @ turned
    covariance = apart.mT * (chances / scale[:, None])[:, None] @ apart
    covariance += np.vecmat(chances, 1 / precision)[:, None] * np.eye(size)
    return Smooth(
        np.matvec(columns, mean),
        np.vecdot(columns @ covariance, columns),
        scale,
        np.vecdot(chances, (seen / precision).sum(axis=2)),
        log_sum_exp(log_mass.T) + np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1),
    )


def _with_wander(
    times: Floats, basis: Floats, response: Floats, weights: Floats, chance: Floats
) -> tuple[Smooth, Floats, Floats, Floats]:
    """Fits with independent scatter, and with scatter of which a share wanders.

    Returns the fits, their probabilities, and each one's variance that wanders and its lag-one correlation.
    """
    period, typical = np.diff(times).min(), 1 / weights.mean()
    memories = period * np.geomspace(1.5, max(len(times) / 3, 3), _MEMORIES)
    share, memory = (
        np.append(0, np.repeat(_SHARES, _MEMORIES)),
        np.append(period, np.tile(memories, len(_SHARES))),
    )
    scatter = NoisyWander(times, np.sqrt(share * typical), memory, weights / (1 - share[:, None]))
    columns = np.broadcast_to(
        np.vstack([basis.T, response])[:, None], (basis.shape[1] + 1, *scatter.weights.shape)
    )
    # Chance alone is independent, so what does not wander is at least that.
    least = np.maximum(np.mean(weights / chance) / (1 - share), 1)
    fits = _smooth(basis, response, (scatter.noise(columns) * scatter.weights).transpose(1, 2, 0), least)
    log_prior = np.log(np.where(share > 0, _P_WANDER / (len(share) - 1), 1 - _P_WANDER))
    log_determinant = scatter.log_determinant + len(times) * np.log1p(-share)
    return (
        fits,
        special.softmax(log_prior + fits.log_evidence - log_determinant / 2),
        share,
        np.exp(-period / memory),
    )


def _excess(pearson: Floats, reach: Floats, degrees: float) -> float:
    """Finds the excess of variance at which Pearson's statistic equals its degrees of freedom."""
    statistics = (pearson / (1 + _EXCESSES[:, None] * reach)).sum(axis=1)
    if pearson.sum() <= degrees:
        return 0
    return float(np.exp(np.interp(-np.log(degrees), -np.log(statistics), np.log(_EXCESSES))))


def trend(times: Floats, events: Floats, size: Floats, binomial: bool, level: float) -> Trend | None:
    """Fits the trend.

    It returns None if there are too few periods or no finite trend, as when all events fall in the last
    period.
    """
    informative = (events > 0) & (events < size) if binomial else events > 0
    mixed = binomial and np.count_nonzero(np.diff(events > 0)) > 2
    if len(times) < FEWEST_PERIODS or (informative.sum() < 2 and not mixed):
        return None
    try:
        return _fitted(times, events, size, binomial, level)
    except np.linalg.LinAlgError:
        return None


def _fitted(times: Floats, events: Floats, size: Floats, binomial: bool, level: float) -> Trend:
    inverse = special.expit if binomial else np.exp
    basis = _basis(times)
    start = (events + 0.5) / (size + 1) if binomial else (events + 0.5) / size
    linear = special.logit(start) if binomial else np.log(start)
    lowest, highest = linear.min() - 15, linear.max() + 15
    excess = 0.0
    for _ in range(_ITERATIONS):
        rate = inverse(linear)
        chance = size * rate * (special.expit(-linear) if binomial else 1)  # the variance by chance alone
        reach = np.maximum(size - 1, 0) if binomial else size * rate
        weights = chance / (1 + excess * reach)
        working = linear + (events - size * rate) / chance
        centre = np.average(working, weights=weights)
        weighted = weights[None, :, None] * np.column_stack([basis, working - centre])
        fit = _smooth(basis, working - centre, weighted, np.ones(1))
        move, used = ((centre + fit.values[0]).clip(lowest, highest) - linear).clip(-3, 3), fit.used[0]
        linear, degrees = linear + move, max(len(times) - used, 1)
        pearson = (events - size * inverse(linear)) ** 2 / chance
        before, excess = excess, _excess(pearson, reach, degrees)
        if np.abs(move).max() < 1e-4 and abs(excess - before) <= 1e-3 * excess:
            break

    fits, chances, share, lingering = _with_wander(times, basis, working - centre, weights, chance)
    middle, scatter = chances @ fits.values, chances * fits.scale
    variances = scatter @ fits.variances + chances @ (fits.values - middle) ** 2
    # Periods that share their luck tell less of its size than as many independent ones would.
    correlation = float(scatter @ (share * lingering) / scatter.sum())
    degrees = max(
        (len(times) - chances @ fits.used) * (1 - correlation**2) / (1 + correlation**2), min(degrees, 3)
    )
    linear = (centre + middle).clip(lowest, highest)
    margin = special.stdtrit(degrees, (1 + level) / 2) * np.sqrt(variances)
    lower, upper = inverse(linear - margin), inverse(np.minimum(linear + margin, 600))
    dispersion = chance * (scatter @ (1 - share) / weights + scatter @ share / weights.mean())
    return Trend(
        inverse(linear),
        lower,
        upper,
        np.maximum(dispersion, 1),
        float(degrees),
        correlation,
        float(1 - chances[0]),
    )
