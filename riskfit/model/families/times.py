"""Families for the time to an event. Each is given by z, the logarithm of its cumulative hazard."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaln, logsumexp, ndtri_exp

from riskfit.arrays import Floats, Ints
from riskfit.model.families.family import Errors, Extra, Family, Fitting, Predicted, Tails
from riskfit.model.families.links import log_probabilities
from riskfit.model.families.special import gamma_tails, log_between

# From about 0.2 to 10. With few events or none, a heavier tail would let the shape run off.
_SHAPE_PRIOR = "lognormal(0.3, 1)"

Function = Callable[[Floats, Predicted], Floats]


def _tails(z: Function, log_time: Function) -> Tails:
    """`z` is a function of the log time, and `log_time` is its inverse."""
    return Tails(
        lambda y, p: log_probabilities("cloglog", z(np.log(y), p)),
        lambda log_above, p: np.exp(log_time(np.log(-log_above), p)),
        lambda y, p: -np.exp(np.minimum(z(np.log(y), p), 600)),
    )


def _log_density(z: Floats, log_slope: Floats) -> Floats:
    return log_slope + z - np.exp(np.minimum(z, 600))


def _cdf(z: Function) -> Function:
    return lambda y, p: -np.expm1(-np.exp(z(np.log(np.maximum(y, 0)), p)))


def _sampler(log_time: Function) -> Callable[[np.random.Generator, Predicted], Floats]:
    return lambda rng, p: np.exp(log_time(np.log(rng.standard_exponential(p.eta.shape)), p).clip(-700, 700))


def _log_scale(p: Predicted) -> Floats:
    return p.eta - gammaln(1 + np.exp(-p.extras["shape"]))


def _weibull_z(log_y: Floats, p: Predicted) -> Floats:
    return np.exp(p.extras["shape"]) * (log_y - _log_scale(p))


def _weibull_log_time(z: Floats, p: Predicted) -> Floats:
    return _log_scale(p) + z * np.exp(-p.extras["shape"])


def _weibull_variance(p: Predicted) -> Floats:
    inverse = np.exp(-p.extras["shape"])
    return p.mu**2 * np.expm1(gammaln(1 + 2 * inverse) - 2 * gammaln(1 + inverse))


WEIBULL = Family(
    name="weibull",
    description="Times to an event whose hazard falls (`shape` below 1), stays level or rises with time.",
    support="positive",
    links=("log",),
    extras=(Extra("shape", "log", _SHAPE_PRIOR),),
    log_density=lambda y, p: _log_density(_weibull_z(np.log(y), p), p.extras["shape"] - np.log(y)),
    cdf=_cdf(_weibull_z),
    mean=lambda p: p.mu,
    variance=_weibull_variance,
    sample=_sampler(_weibull_log_time),
    kernel="weibull",
    errors=Errors(
        lambda y, p: -ndtri_exp(-np.exp(_weibull_z(np.log(y), p).clip(-600, 600))),
        lambda constants: np.pi**2 / 6 / constants["shape"] ** 2,
        "π² / (6 shape²)",
    ),
    tails=_tails(_weibull_z, _weibull_log_time),
    log_hazard_ratio=lambda p: -np.exp(p.extras["shape"]),
    fitting=Fitting(
        takes_log=True,
        is_orthogonal=False,
        resolution=lambda p: np.minimum(np.exp(-p.extras["shape"]), 1),
        variance_slope=-2,
    ),
)


def pieces(knots: Sequence[float], log_y: Floats) -> tuple[Ints, Floats]:
    """Gives each log time's piece, and how far along that it is. The outer pieces have no end."""
    piece = np.searchsorted(knots[1:-1], log_y)
    return piece, (log_y - np.take(knots, piece)) / np.diff(knots)[piece]


def _of_piece(by_piece: Floats, piece: Ints) -> Floats:
    """Picks along the first axis. The other axes broadcast against `piece`."""
    rest = by_piece.shape[1:]
    return by_piece.reshape(len(by_piece), -1)[piece, np.arange(np.prod(rest, dtype=int)).reshape(rest)]


def _slopes(p: Predicted) -> Floats:
    return (np.diff(p.thresholds, axis=0).T / np.diff(p.knots)).T


def _piecewise_z(log_y: Floats, p: Predicted) -> Floats:
    piece, along = pieces(p.knots, log_y)
    return _of_piece(p.thresholds, piece) + along * _of_piece(np.diff(p.thresholds, axis=0), piece) - p.eta


def _piecewise_log_time(z: Floats, p: Predicted) -> Floats:
    height = z + p.eta
    piece = sum((height > each for each in p.thresholds[1:-1]), np.zeros(height.shape, np.int64))
    return np.take(p.knots, piece) + (height - _of_piece(p.thresholds, piece)) / _of_piece(_slopes(p), piece)


def _piecewise_log_density(y: Floats, p: Predicted) -> Floats:
    log_y = np.log(y)
    log_slope = _of_piece(np.log(_slopes(p)), pieces(p.knots, log_y)[0])
    return _log_density(_piecewise_z(log_y, p), log_slope - log_y)


def _piecewise_moment(p: Predicted, power: int) -> Floats:
    """Within a piece the time is a power of an exponential variable, so its share is an incomplete gamma."""
    slopes, parts = _slopes(p), []
    for piece, slope in enumerate(slopes):
        start, shape = p.thresholds[piece] - p.eta, 1 + power / slope
        ends = start if piece else -np.inf, p.thresholds[piece + 1] - p.eta
        ends = ends if piece < len(slopes) - 1 else (ends[0], np.inf)
        whole = power * (p.knots[piece] - start / slope) + gammaln(shape)
        parts.append(whole + log_between(*(gamma_tails(shape, np.asarray(end)) for end in ends)))
    return np.exp(logsumexp(parts, axis=0))


PIECEWISE_WEIBULL = Family(
    name="piecewise_weibull",
    description="Times to an event whose hazard may take any shape: a Weibull's in each of several periods.",
    support="positive",
    links=("log",),
    extras=(),
    log_density=_piecewise_log_density,
    cdf=_cdf(_piecewise_z),
    mean=lambda p: _piecewise_moment(p, 1),
    variance=lambda p: _piecewise_moment(p, 2) - _piecewise_moment(p, 1) ** 2,
    sample=_sampler(_piecewise_log_time),
    kernel="baseline",
    density_cost=1 / 4,
    errors=Errors(
        lambda y, p: -ndtri_exp(-np.exp(_piecewise_z(np.log(y), p).clip(-600, 600))),
        lambda constants: np.asarray(np.pi**2 / 6),
        "π²/6, in the log of the cumulative hazard",
    ),
    tails=_tails(_piecewise_z, _piecewise_log_time),
    log_hazard_ratio=lambda p: -np.ones(()),
    has_baseline=True,
)

# The form in which the engine fits that family. Here z is eta + y × rise, where both are linear in the
# thresholds: y is 0 at a row's own time and 1 at the end of its interval.
STRETCH = replace(
    PIECEWISE_WEIBULL,
    extras=(Extra("rise", "identity", None),),
    log_density=lambda y, p: _log_density(p.eta, np.log(p.extras["rise"])),
    tails=Tails(lambda y, p: log_probabilities("cloglog", p.eta + y * p.extras["rise"])),
)
