"""Families for measurements."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import (
    gammainc,
    gammainccinv,
    gammaincinv,
    gammaln,
    log_ndtr,
    ndtr,
    ndtri_exp,
    polygamma,
    stdtr,
)

from riskfit.arrays import Floats
from riskfit.model.families.counts import PRECISION_PRIOR
from riskfit.model.families.family import Errors, Extra, Family, Fitting, Predicted, Tails
from riskfit.model.families.special import both_tails, gamma_tails

_SIGMA = Extra("sigma", "log", None)


def _normal_log_density(residual: Floats, log_sigma: Floats) -> Floats:
    return -0.5 * (residual * np.exp(-log_sigma)) ** 2 - (log_sigma + 0.5 * np.log(2 * np.pi))


def _standardised(y: Floats, p: Predicted) -> Floats:
    return (y - p.mu) * np.exp(-p.extras["sigma"])


def _resolution(p: Predicted) -> Floats:
    sigma = np.exp(p.extras["sigma"])
    return sigma if p.link == "identity" else np.minimum(sigma / p.mu, 1)


def _draw_normal(rng: Generator, p: Predicted) -> Floats:
    mu, sigma = p.mu, np.exp(p.extras["sigma"])
    # `rng.normal` gives the same draws, but broadcasts slowly.
    return mu + sigma * rng.standard_normal(np.broadcast_shapes(np.shape(mu), np.shape(sigma)))


def _normal_tails(y: Floats, p: Predicted) -> tuple[Floats, Floats]:
    z = _standardised(y, p)
    return both_tails(log_ndtr(-np.abs(z)), z > 0)


def _normal_inverse(log_above: Floats, p: Predicted) -> Floats:
    return p.mu - np.exp(p.extras["sigma"]) * ndtri_exp(log_above)


_NORMAL_ERRORS = Errors(_standardised, lambda constants: constants["sigma"] ** 2, "sigma²")

GAUSSIAN = Family(
    name="gaussian",
    description="Measurements with normal errors.",
    support="real",
    links=("identity", "log"),
    extras=(_SIGMA,),
    log_density=lambda y, p: _normal_log_density(y - p.mu, p.extras["sigma"]),
    cdf=lambda y, p: ndtr(_standardised(y, p)),
    mean=lambda p: p.mu,
    variance=lambda p: np.exp(2 * p.extras["sigma"]) + np.zeros_like(p.eta),
    sample=_draw_normal,
    kernel="gaussian",
    errors=_NORMAL_ERRORS,
    tails=Tails(_normal_tails, _normal_inverse),
    fitting=Fitting(sufficient="moments", resolution=_resolution, variance_slope=2),
)


def _student_log_density(y: Floats, p: Predicted) -> Floats:
    nu, log_sigma = 1 + np.exp(p.extras["nu"]), p.extras["sigma"]
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * np.log(nu * np.pi) - log_sigma
    return constant - (nu + 1) / 2 * np.log1p(_standardised(y, p) ** 2 / nu)


def _student_variance(p: Predicted) -> Floats:
    nu = 1 + np.exp(p.extras["nu"])
    return GAUSSIAN.variance(p) * np.where(nu > 2, nu / (nu - 2), np.inf)


def _draw_student(rng: Generator, p: Predicted) -> Floats:
    mu, nu = np.broadcast_arrays(p.mu, 1 + np.exp(p.extras["nu"]))
    return mu + np.exp(p.extras["sigma"]) * rng.standard_t(nu)


def _student_scores(y: Floats, p: Predicted) -> Floats:
    """Uses Wallace's (1959) approximation to the normal score of a t variable."""
    nu, scaled = 1 + np.exp(p.extras["nu"]), _standardised(y, p)
    return np.sign(scaled) * (8 * nu + 1) / (8 * nu + 3) * np.sqrt(nu * np.log1p(scaled**2 / nu))


def _student_error_variance(constants: Mapping[str, Floats]) -> Floats:
    nu = constants["nu"]
    return np.where(nu > 2, constants["sigma"] ** 2 * nu / (nu - 2), np.inf)


STUDENT = Family(
    name="student",
    description="Measurements with heavy-tailed errors, so that outliers count for less.",
    support="real",
    links=("identity", "log"),
    extras=(_SIGMA, Extra("nu", "logm1", "gamma(2, 0.1)", takes_formula=False, role="mixing")),
    log_density=_student_log_density,
    cdf=lambda y, p: stdtr(1 + np.exp(p.extras["nu"]), _standardised(y, p)),
    mean=lambda p: p.mu,
    variance=_student_variance,
    sample=_draw_student,
    kernel="student",
    errors=Errors(_student_scores, _student_error_variance, "sigma² nu / (nu - 2)", is_heavy_tailed=True),
    fitting=Fitting(has_rival_modes=True, resolution=_resolution, variance_slope=2),
)


def _lognormal_mean(p: Predicted) -> Floats:
    return np.exp(p.eta + np.exp(2 * p.extras["sigma"]) / 2)


LOGNORMAL = Family(
    name="lognormal",
    description="Positive amounts whose logarithms have normal errors.",
    support="positive",
    links=("identity",),
    extras=(_SIGMA,),
    log_density=lambda y, p: _normal_log_density(np.log(y) - p.eta, p.extras["sigma"]) - np.log(y),
    cdf=lambda y, p: GAUSSIAN.cdf(np.log(np.maximum(y, 0)), p),
    mean=_lognormal_mean,
    variance=lambda p: np.expm1(np.exp(2 * p.extras["sigma"])) * _lognormal_mean(p) ** 2,
    sample=lambda rng, p: np.exp(_draw_normal(rng, p)),
    kernel="gaussian",
    spread_moves_mean=True,
    errors=replace(_NORMAL_ERRORS, normal_scores=lambda y, p: _standardised(np.log(y), p)),
    tails=Tails(lambda y, p: _normal_tails(np.log(y), p), lambda above, p: np.exp(_normal_inverse(above, p))),
    fitting=Fitting(of_log=GAUSSIAN),
)


def _gamma_log_density(y: Floats, p: Predicted) -> Floats:
    log_shape, log_ratio = p.extras["shape"], np.log(y) - p.eta
    shape = np.exp(log_shape)
    # shape log(shape) - shape - lgamma(shape) cancels for a large shape, where Stirling's series is exact.
    stirling = 0.5 * (log_shape - np.log(2 * np.pi)) - 1 / (12 * shape)
    constant = np.where(shape > 1e4, stirling, shape * (log_shape - 1) - gammaln(shape))
    return constant + shape * (log_ratio - np.expm1(log_ratio)) - np.log(y)


def _gamma_scores(y: Floats, p: Predicted) -> Floats:
    """The cube root of a gamma variable is nearly normal (Wilson and Hilferty 1931)."""
    variance = np.exp(-p.extras["shape"]) / 9
    return (np.cbrt(y / p.mu) - 1 + variance) / np.sqrt(variance)


def _gamma_tails(y: Floats, p: Predicted) -> tuple[Floats, Floats]:
    return gamma_tails(np.exp(p.extras["shape"]), np.log(y) + p.extras["shape"] - p.eta)


def _gamma_inverse(log_above: Floats, p: Predicted) -> Floats:
    log_above, shape = np.broadcast_arrays(log_above, np.exp(p.extras["shape"]))
    x, is_high = np.empty(shape.shape), log_above < -0.7
    x[is_high] = gammainccinv(shape[is_high], np.exp(np.maximum(log_above[is_high], -700)))
    x[~is_high] = gammaincinv(shape[~is_high], -np.expm1(log_above[~is_high]))
    return x * p.mu / shape


def draw_gamma(rng: Generator, p: Predicted) -> Floats:
    """Draws gamma variables with mean mu and the predicted shape."""
    mu, shape = np.broadcast_arrays(np.minimum(p.mu, 1e300), np.exp(np.clip(p.extras["shape"], -700, 700)))
    return mu * (rng.standard_gamma(shape) / shape)


GAMMA = Family(
    name="gamma",
    description="Positive amounts whose spread grows with their mean.",
    support="positive",
    links=("log",),
    extras=(Extra("shape", "log", PRECISION_PRIOR),),
    log_density=_gamma_log_density,
    cdf=lambda y, p: gammainc(
        np.exp(p.extras["shape"]), np.maximum(y, 0) * np.exp(p.extras["shape"] - p.eta)
    ),
    mean=lambda p: p.mu,
    variance=lambda p: np.exp(2 * p.eta - p.extras["shape"]),
    sample=draw_gamma,
    kernel="gamma",
    errors=Errors(_gamma_scores, lambda constants: polygamma(1, constants["shape"]), "trigamma(shape)"),
    tails=Tails(_gamma_tails, _gamma_inverse),
    fitting=Fitting(takes_log=True),
)
