"""A smooth rate over time: a penalised spline (Eilers and Marx 1996) fitted by quasi-likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from riskfit.arrays import Floats

FEWEST_PERIODS = 4
_MOST_SEGMENTS = 20
_SMOOTHNESSES = np.logspace(-4, 7, 45)
_EXCESSES = np.logspace(-12, 1, 40)
_ITERATIONS = 40


@dataclass(frozen=True)
class Trend:
    rate: Floats
    lower: Floats
    upper: Floats
    dispersion: Floats  # each period's variance about the trend, over the binomial or Poisson variance
    degrees: float  # of freedom left to estimate it


def _basis(times: Floats) -> Floats:
    """Periods × cubic B-splines on even knots."""
    segments = min(_MOST_SEGMENTS, max(len(times) // 2, 1))
    position = (times - times.min()) / np.ptp(times) * segments
    distance = np.abs(position[:, None] - np.arange(-1, segments + 2))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _smooth(basis: Floats, weights: Floats, response: Floats) -> tuple[Floats, Floats, float]:
    """One weighted fit: its values, their variances per unit of dispersion, and its degrees of freedom.

    The fit is averaged over the smoothness by restricted likelihood, so its variances allow for that choice.
    """
    periods, size = basis.shape
    differences = np.diff(np.eye(size), 2, axis=0)
    gram = basis.T @ (weights[:, None] * basis)
    penalty = differences.T @ differences * np.trace(gram) / size
    # In these coordinates the data's precision and the penalty are both diagonal, and add up to one.
    whitening = np.linalg.inv(np.linalg.cholesky(gram + penalty))
    seen, rotation = np.linalg.eigh(whitening @ gram @ whitening.T)
    seen, columns = seen.clip(0, 1), basis @ whitening.T @ rotation
    centre = np.average(response, weights=weights)
    projected = columns.T @ (weights * (response - centre))
    precision = seen + _SMOOTHNESSES[:, None] * (1 - seen)  # smoothnesses × coordinates
    misfit = np.maximum(weights @ (response - centre) ** 2 - (projected**2 / precision).sum(axis=1), 0)
    scale = np.maximum(misfit / (periods - 2), 1)
    deviance = misfit / scale + (periods - 2) * np.log(scale) + np.log(precision).sum(axis=1)
    # A prior that is flat in the logarithm would put most of its weight on straight lines.
    chances = special.softmax(((size - 2.5) * np.log(_SMOOTHNESSES) - deviance) / 2)
    coefficients = projected / precision
    mean = chances @ coefficients
    between = (coefficients - mean).T * chances @ (coefficients - mean) / (chances @ scale)
    variances = ((columns @ (np.diag(chances @ (1 / precision)) + between)) * columns).sum(axis=1)
    return centre + columns @ mean, variances, float(chances @ (seen / precision).sum(axis=1))


def _excess(pearson: Floats, reach: Floats, degrees: float) -> float:
    """The excess of variance at which Pearson's statistic equals its degrees of freedom."""
    statistics = (pearson / (1 + _EXCESSES[:, None] * reach)).sum(axis=1)
    if pearson.sum() <= degrees:
        return 0
    return float(np.exp(np.interp(-np.log(degrees), -np.log(statistics), np.log(_EXCESSES))))


def trend(times: Floats, events: Floats, size: Floats, binomial: bool, level: float) -> Trend | None:
    """Fits the trend, or gives None if there are too few periods or no finite trend fits."""
    informative = (events > 0) & (events < size) if binomial else events > 0
    mixed = binomial and np.count_nonzero(np.diff(events > 0)) > 2
    if len(times) < FEWEST_PERIODS or (informative.sum() < 2 and not mixed):
        return None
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
        try:
            fitted, variances, used = _smooth(basis, weights, linear + (events - size * rate) / chance)
        except np.linalg.LinAlgError:
            return None
        move = (fitted.clip(lowest, highest) - linear).clip(-3, 3)
        linear, degrees = linear + move, max(len(times) - used, 1)
        pearson = (events - size * inverse(linear)) ** 2 / chance
        before, excess = excess, _excess(pearson, reach, degrees)
        if np.abs(move).max() < 1e-4 and abs(excess - before) <= 1e-3 * excess:
            break
    scale = max(float(np.sum(pearson * weights / chance)) / degrees, 1)
    margin = special.stdtrit(degrees, (1 + level) / 2) * np.sqrt(scale * variances)
    lower, upper = inverse(linear - margin), inverse(np.minimum(linear + margin, 600))
    return Trend(inverse(linear), lower, upper, scale * chance / weights, degrees)
