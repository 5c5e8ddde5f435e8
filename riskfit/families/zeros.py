"""Count families with a second source of zeros."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from riskfit.arrays import Floats
from riskfit.families.counts import draw_poisson
from riskfit.families.family import Extra, Family, Fitting, Predicted
from riskfit.families.links import log_probabilities
from riskfit.families.special import log1m_exp, softplus

_FITTING = Fitting(is_orthogonal=False, batches_zeros=True)


def zero_inflated(base: Family) -> Family:
    def log_density(y: Floats, p: Predicted) -> Floats:
        log_zi, log_kept = log_probabilities("logit", p.extras["zi"])
        counted = log_kept + base.log_density(y, p)
        return np.where(y == 0, log_zi + softplus(counted - log_zi), counted)

    def variance(p: Predicted) -> Floats:
        zi = expit(p.extras["zi"])
        return (1 - zi) * (base.variance(p) + zi * base.mean(p) ** 2)

    def sample(rng: Generator, p: Predicted) -> Floats:
        counts = base.sample(rng, p)
        return np.where(rng.random(counts.shape) < expit(p.extras["zi"]), 0, counts)

    return replace(
        base,
        name=f"zero_inflated_{base.name}",
        description=f"A {base.name}, mixed with a share `zi` of rows that can only be zero.",
        extras=(*base.extras, Extra("zi", "logit", "beta(1, 1)", role="mixing")),
        log_density=log_density,
        cdf=lambda y, p: (y >= 0) * expit(p.extras["zi"]) + expit(-p.extras["zi"]) * base.cdf(y, p),
        mean=lambda p: expit(-p.extras["zi"]) * base.mean(p),
        variance=variance,
        sample=sample,
        zeros="inflated",
        base=base,
        fitting=_FITTING,
    )


def hurdle(base: Family, draw_positive: Callable[[Generator, Predicted], Floats]) -> Family:
    """A row with no exposure is zero for certain, whatever `hu` is."""

    def log_above_zero(p: Predicted) -> Floats:
        return np.where(p.eta < -200, p.eta, log1m_exp(base.log_density(np.zeros(()), p)))

    def log_density(y: Floats, p: Predicted) -> Floats:
        log_hu, log_cleared = log_probabilities("logit", p.extras["hu"])
        positive = log_cleared + base.log_density(y, p) - log_above_zero(p)
        return np.where(y == 0, np.where(np.isneginf(p.eta), 0, log_hu), positive)

    def cdf(y: Floats, p: Predicted) -> Floats:
        some = np.exp(log_above_zero(p))
        # With so small a mean the base's tail rounds away, and a count above zero is all but surely 1.
        beyond = np.where((y == 0) | (some < 1e-8), y == 0, (1 - base.cdf(y, p)) / some)
        return np.where(y < 0, 0.0, 1 - expit(-p.extras["hu"]) * beyond * ~np.isneginf(p.eta))

    def mean(p: Predicted) -> Floats:
        return np.where(np.isneginf(p.eta), 0, expit(-p.extras["hu"]) * np.exp(p.eta - log_above_zero(p)))

    def variance(p: Predicted) -> Floats:
        expected = mean(p)
        return np.where(expected == 0, 0, expected * (base.variance(p) / p.mu + p.mu - expected))

    def sample(rng: Generator, p: Predicted) -> Floats:
        counts = draw_positive(rng, replace(p, eta=np.clip(p.eta, -200, 600)))
        return np.where((rng.random(counts.shape) < expit(p.extras["hu"])) | np.isneginf(p.eta), 0, counts)

    return replace(
        base,
        name=f"hurdle_{base.name}",
        description=f"Zero with probability `hu`, and otherwise a {base.name} count of at least one.",
        extras=(*base.extras, Extra("hu", "logit", "beta(1, 1)", role="mixing")),
        log_density=log_density,
        cdf=cdf,
        mean=mean,
        variance=variance,
        sample=sample,
        zeros="hurdle",
        base=base,
        fitting=_FITTING,
    )


# Both samplers draw the time of the first event, given that it falls in the period, then count the rest.


def draw_positive_poisson(rng: Generator, p: Predicted) -> Floats:
    used = -np.log1p(rng.random(p.eta.shape) * np.expm1(-p.mu))
    return 1 + draw_poisson(rng, np.maximum(p.mu - used, 0))


def draw_positive_negbinomial(rng: Generator, p: Predicted) -> Floats:
    mu, shape = np.broadcast_arrays(p.mu, np.exp(np.clip(p.extras["shape"], -100, 100)))
    odds = mu / shape
    log_survival = np.log1p(rng.random(mu.shape) * np.expm1(-shape * np.log1p(odds)))
    first = np.minimum(np.expm1(-log_survival / shape) / odds, 1)
    return 1 + draw_poisson(rng, rng.standard_gamma(shape + 1) / (1 / odds + first) * (1 - first))
