"""Intervals for rates that allow for overdispersion, and a smooth trend over time.

Each interval is the exact Clopper–Pearson or Garwood interval of the counts divided by a design effect, after
Korn and Graubard (1998). docs/exploring.md gives the method and its simulated coverage.

The trend is a penalised spline (Eilers and Marx 1996) fitted by quasi-likelihood.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from riskfit.arrays import Floats, Ints
from riskfit.model.families.special import beta_quantile

# What the other groups' scatter counts for beside a group's own, in degrees of freedom.
_BORROWED_DEGREES = 8
FEWEST_PERIODS = 4
_MOST_SEGMENTS = 20
_SMOOTHNESSES = np.logspace(-4, 7, 45)
_EXCESSES = np.logspace(-12, 1, 40)
_ITERATIONS = 40


@dataclass(frozen=True)
class Counts:
    """Rows in groups. Every denominator is positive, and every group has a row."""

    events: Floats
    denominators: Floats
    groups: Ints
    binomial: bool

    def total(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values).astype(float)


@dataclass(frozen=True)
class Dispersion:
    """For each group, how many times the binomial or Poisson variance its total has."""

    effect: Floats
    degrees: Floats  # of freedom behind it: infinite where it is not estimated
    typical: Floats  # the effect that all groups together suggest, which the group's own luck hardly sways


def dispersion(counts: Counts) -> Dispersion | None:
    """Estimates each group's overdispersion, or returns None if too few groups have several rows."""
    y, n, group, total = counts.events, counts.denominators, counts.groups, counts.total
    events, size = total(y), total(n)
    if counts.binomial and n.max() == 1:
        return Dispersion(np.ones(len(size)), np.full(len(size), np.inf), np.ones(len(size)))
    rate, share = events / size, n / size[group]
    unit = rate * (1 - rate) if counts.binomial else rate  # the variance of one unit of the denominator
    concentration = total(share**2)
    telling = (unit > 0) & (concentration < 1 - 1e-9)
    if not telling.any():
        return None
    used = telling[group]
    # Each residual is scaled up for the pull of its own row on the rate.
    squares = np.divide(
        (y - rate[group] * n) ** 2, (unit * size)[group] * (1 - share), np.zeros(len(y)), where=used
    )
    own, own_degrees = total(squares), np.where(telling, 1 / concentration - 1, 0)
    # Beta-binomial and negative binomial rows have the effect 1 + excess × reach.
    reach = total(share * (n - 1)) if counts.binomial else concentration * (events + 1)
    weights = own_degrees / (1 + reach)
    excess = max(np.sum(weights * (own - 1)) / max(np.sum(weights * reach), 1e-12), 0)
    typical = 1 + (min(excess, 1) if counts.binomial else excess) * reach
    borrowed = np.minimum(own_degrees.sum() - own_degrees, _BORROWED_DEGREES)
    degrees = np.maximum(own_degrees + borrowed, 1e-9)
    effect = (own_degrees * own + borrowed * typical) / degrees
    return Dispersion(np.maximum(effect, 1), np.maximum(degrees, 1), typical)


def limits(
    events: Floats, size: Floats, spread: Dispersion, binomial: bool, level: float
) -> tuple[Floats, Floats]:
    tail = (1 - level) / 2
    widening = (special.stdtrit(spread.degrees, tail) / special.ndtri(tail)) ** 2
    effect = spread.effect * widening
    y, n = events / effect, size / effect
    if binomial:
        lower, upper = beta_quantile(y, n - y + 1, tail), beta_quantile(y + 1, n - y, 1 - tail)
        return np.where(events > 0, lower, 0), np.where(events < size, upper, 1)
    return np.where(events > 0, special.gammaincinv(y, tail), 0) / n, special.gammaincinv(y + 1, 1 - tail) / n


@dataclass(frozen=True)
class Trend:
    rate: Floats
    lower: Floats
    upper: Floats
    dispersion: Floats  # each period's variance about the trend, over the binomial or Poisson variance
    degrees: float  # of freedom left to estimate it


def _basis(times: Floats) -> Floats:
    """Returns cubic B-splines on even knots, as periods × splines."""
    segments = min(_MOST_SEGMENTS, max(len(times) // 2, 1))
    position = (times - times.min()) / np.ptp(times) * segments
    distance = np.abs(position[:, None] - np.arange(-1, segments + 2))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _smooth(basis: Floats, weights: Floats, response: Floats) -> tuple[Floats, Floats, float]:
    """Returns a weighted fit's values, their variances per unit of dispersion, and its degrees of freedom.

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
