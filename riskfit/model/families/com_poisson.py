"""The Conway-Maxwell-Poisson family, P(y) ∝ rate^y / y!^shape, by its exact mean (Huang 2017).

The rate that gives a mean has no closed form. It comes from an asymptotic series where the distribution is
wide and far from zero, and elsewhere from Newton steps on the sum itself. Both are right to about 1e-10.
`stan/com_poisson.hpp` does the same.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.random import Generator
from scipy.linalg import block_diag
from scipy.special import gammaln, xlogy

from riskfit.arrays import Bools, Floats, Ints
from riskfit.model.families.counts import PRECISION_PRIOR, count_tails
from riskfit.model.families.family import Extra, Family, Fitting, Predicted, Tails
from riskfit.model.families.links import LINKS

# A floor under the shape bounds the sums. Counts with ten times a Poisson's variance need a negbinomial.
_SHAPE = Extra("shape", "logm0.1", PRECISION_PRIOR)
# The series holds where mean × min(shape, 1) and mean / shape reach these.
_SERIES_MEAN, _SERIES_VARIANCE = 30, 1.5
# Row k, a polynomial in shape², times (shape² - 1) / (shape × centre)^k is a term of the log normaliser.
# They are the logarithm of the series of Gaunt, Iyengar, Olde Daalhuis and Simsek (2019).
_SERIES = np.array(
    [[1, 0, 0], [1, 0, 0], [161, -9, 0], [367, -43, 0], [601285, -105722, 1525], [636688, -146675, 4987]]
) / np.array([[24], [48], [5760], [5760], [2903040], [725760]])
_BLOCK = 2048
# Past this SD a tail is integrated and not summed.
_WIDE = 12
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


@dataclass(frozen=True)
class _Solved:
    """Flat arrays. log P(y) = (y - centre + 1) tilt - shape (-log Poisson(y; centre) - base) - log_total."""

    shape: Floats
    centre: Floats
    tilt: Floats  # zero where the series was used
    base: Floats
    log_total: Floats
    variance: Floats

    def take(self, at: Ints | Bools) -> "_Solved":
        return _Solved(*(values[at] for values in vars(self).values()))

    def log_mass(self, y: Floats, own_surprise: Floats | None = None) -> Floats:
        gap = y - self.centre
        log_ratio = np.copysign(np.log1p(np.abs(gap) / np.minimum(np.maximum(y, 1), self.centre)), gap)
        excess = (
            y * log_ratio - gap + (_own_surprise(y) if own_surprise is None else own_surprise) - self.base
        )
        # Under a huge shape, rounding must not tell apart the two counts that share all the mass.
        excess[(gap == -1) & (self.tilt != 0)] = 0
        return (gap + 1) * self.tilt - self.shape * excess - self.log_total


def _own_surprise(y: Floats) -> Floats:
    """-log Poisson(y; y)."""
    stirling = 0.5 * np.log(2 * np.pi * y) + (1 / 12 - (1 / 360 - 1 / (1260 * y * y)) / (y * y)) / y
    return np.where(y < 50, gammaln(y + 1) - xlogy(y, y) + y, stirling)


def _by_series(mu: Floats, shape: Floats) -> list[Floats]:
    square, order = shape * shape, np.arange(len(_SERIES) + 1)[:, None]
    terms = np.vstack([np.zeros(len(mu)), (square - 1) * polyval(square, _SERIES.T)])
    centre = first = mu + 0.5 - 0.5 / shape
    for _ in range(3):
        centre = first + polyval(1 / (shape * centre), order * terms, tensor=False) / shape
    rest, bend = (polyval(1 / (shape * centre), each, tensor=False) for each in (terms, order**2 * terms))
    base = 0.5 * np.log(2 * np.pi * centre)
    return [
        centre,
        np.zeros(len(mu)),
        base,
        base - 0.5 * np.log(shape) + rest,
        (centre + bend / shape) / shape,
    ]


def _reach(mu: Floats, shape: Floats) -> Floats:
    """How far above the mean the terms fall below exp(-30) of the largest, by Bernstein's inequality."""
    return 10 / shape + np.sqrt((10 / shape) ** 2 + 60 * (mu + 1) / shape) + 1


def _by_sum(mu: Floats, shape: Floats) -> list[Floats]:
    """Solves for the rate by summing the series, for means that share a whole part.

    The pull of the counts above the mean must balance that of the rest. The log of the ratio of those pulls
    is nearly linear in the tilt, so Newton steps take it from anywhere.
    """
    floor, count = np.floor(mu[0]), int(_reach(mu, shape).max())
    centre, part = floor + 1, np.maximum(mu - floor, 1e-16 * (floor > 0))
    # The counts are `centre + up` and `floor - down`.
    up, down = np.arange(count + 1.0), np.arange(min(count, floor) + 1.0)
    excess = np.r_[np.log1p(up / centre).cumsum(), -np.log1p(-down / centre).cumsum()]
    exponents = np.column_stack([-excess, np.r_[up + 1, -down]])
    powers = block_diag(up ** np.arange(3)[:, None], down ** np.arange(3)[:, None])
    tilt = np.log(mu / centre) + ((shape - 1) * np.log((mu + 0.5) / centre)).clip(-1, 1)
    for _ in range(30):
        weights = exponents @ np.stack([shape, tilt])
        u0, u1, u2, d0, d1, d2 = powers @ np.exp(weights, out=weights)
        above, below = u1 + (1 - part) * u0, d1 + part * d0
        rise, fall = u2 + (1 - part) * u1 + above, d2 + part * d1
        step = np.log(below / above) / (rise / above + fall / below)
        tilt += step
        if not (np.abs(step) > 1e-8).any():
            break
    # The smallest tilt marks that the sum was used.
    tilt[tilt == 0] = 1e-300
    log_total, variance = np.log(u0 + d0) + part * step, (rise + fall) / (u0 + d0)
    return list(np.broadcast_arrays(centre, tilt, _own_surprise(centre), log_total, variance))


def _solve(p: Predicted, cells: tuple[int, ...]) -> _Solved:
    shape = LINKS[_SHAPE.link].inverse(np.minimum(p.extras["shape"], 100))
    mu, shape = (np.broadcast_to(each, cells).ravel() for each in (np.exp(p.eta.clip(-600, 300)), shape))
    is_wide = (mu * np.minimum(shape, 1) >= _SERIES_MEAN) & (mu >= _SERIES_VARIANCE * shape)
    narrow = np.flatnonzero(~is_wide & ~np.isnan(mu + shape))
    narrow = narrow[np.argsort(mu[narrow])]
    by_floor = np.split(narrow, np.flatnonzero(np.diff(np.floor(mu[narrow]))) + 1)
    solved = np.full((5, len(mu)), np.nan)
    for method, chosen in [(_by_series, np.flatnonzero(is_wide)), *((_by_sum, each) for each in by_floor)]:
        for start in range(0, len(chosen), _BLOCK):
            at = chosen[start : start + _BLOCK]
            solved[:, at] = method(mu[at], shape[at])
    return _Solved(shape, *solved)


def _cells(p: Predicted, *others: Floats) -> tuple[int, ...]:
    return np.broadcast_shapes(p.eta.shape, np.shape(p.extras["shape"]), *map(np.shape, others))


def _log_density(y: Floats, p: Predicted) -> Floats:
    cells = _cells(p, y)
    counts, surprise = (np.broadcast_to(each, cells).ravel() for each in (y, _own_surprise(y)))
    return _solve(p, cells).log_mass(counts, surprise).reshape(cells)


def _variance(p: Predicted) -> Floats:
    return _solve(p, _cells(p)).variance.reshape(_cells(p)) * (p.mu > 0)


def _summed_tail(solved: _Solved, y: Floats, way: Floats) -> Floats:
    """The mass from y outwards, where `way` is 1 or -1. Each probability follows from the one before."""
    mass = np.where(y < 0, 0, np.exp(solved.log_mass(y)))
    total, at = mass.copy(), np.arange(len(y))
    while len(at := at[keep := mass > 1e-14 * total[at]]):
        y, way = y[keep] + way[keep], way[keep]
        higher = y + (way < 0)
        mass = mass[keep] * np.exp(
            way * (solved.tilt[at] - solved.shape[at] * np.log(higher / solved.centre[at]))
        )
        total[at] += mass
    return total


def _integrated_tail(solved: _Solved, y: Floats, way: Floats) -> Floats:
    """The same by the Euler-Maclaurin formula about the midpoint, with differences for derivatives."""

    def mass(distance: Floats | float) -> Floats:
        at = y + way * (distance - 0.5)
        return np.where(at < 0, 0, np.exp(solved.log_mass(at)))

    span = 9 * np.sqrt(solved.variance)
    integral = sum(
        weight * mass(span * (node + 1) / 2) for node, weight in zip(_NODES, _WEIGHTS, strict=True)
    )
    near = np.stack([mass(distance) for distance in np.arange(-2.5, 3)])
    first, third, fifth = (np.diff(near, order, axis=0)[(5 - order) // 2] for order in (1, 3, 5))
    return integral * span / 2 + first / 24 - 17 * third / 5760 + 367 * fifth / 967680


def _near_tail(y: Floats, p: Predicted) -> tuple[Floats, Bools]:
    """The tail that lies away from the mean, and whether that is the upper one."""
    cells = _cells(p, y)
    solved, counts = _solve(p, cells), np.broadcast_to(y, cells).ravel()
    is_above, tail = counts + 1 >= solved.centre, np.empty(len(counts))
    is_wide = (solved.variance > _WIDE**2) & (solved.tilt == 0)
    for method, at in ((_integrated_tail, is_wide), (_summed_tail, ~is_wide)):
        tail[at] = method(solved.take(at), (counts + is_above)[at], 2.0 * is_above[at] - 1)
    return tail.clip(0, 1).reshape(cells), is_above.reshape(cells)


def _cdf(y: Floats, p: Predicted) -> Floats:
    tail, is_above = _near_tail(y, p)
    return np.where(is_above, 1 - tail, tail)


def _sample(rng: Generator, p: Predicted) -> Floats:
    """By rejection, under Devroye's (1987) bound for any log-concave mass function."""
    cells = _cells(p)
    solved = _solve(p, cells)
    # It is the floor of rate^(1 / shape), taken so that a huge shape cannot round it up to the centre.
    whole = np.floor(solved.centre)
    mode = np.maximum(whole + np.floor(solved.centre * np.expm1(solved.tilt / solved.shape)), 0)
    log_peak = solved.log_mass(mode)
    # Past 1e15 doubles no longer hold every count.
    drawn, at = mode.copy(), np.flatnonzero(mode < 1e15)
    while len(at):
        peak, (pick, place, side) = np.exp(log_peak[at]), rng.random((3, len(at)))
        flat, (beyond, slack) = 1 + peak / 2, rng.standard_exponential((2, len(at)))
        distance = np.where(pick * (1 + flat) < flat, place * flat, flat + beyond)
        drawn[at] = y = mode[at] + np.copysign(np.rint(distance / peak), side - 0.5)
        bound = log_peak[at] + np.minimum(flat - distance, 0) - slack
        at = at[(y < 0) | (solved.take(at).log_mass(y) < bound)]
    return drawn.reshape(cells)


COM_POISSON = Family(
    name="com_poisson",
    description="Whole numbers that vary less than a Poisson's: the variance is about the mean over `shape`.",
    support="count",
    links=("log",),
    extras=(_SHAPE,),
    log_density=_log_density,
    cdf=_cdf,
    mean=lambda p: p.mu,
    variance=_variance,
    sample=_sample,
    kernel="com_poisson",
    density_cost=2,
    tails=Tails(lambda y, p: count_tails(_log_density, *_near_tail(y, p), y, p)),
    fitting=Fitting(resolution=lambda p: np.minimum(np.exp(-(p.eta + p.extras["shape"]) / 2), 1)),
)
