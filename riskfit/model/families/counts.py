"""Families for counts, with or without an upper bound."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import betainc, betaincc, expit, gammaincc, logsumexp, softmax

from riskfit.arrays import Bools, Floats
from riskfit.compiled import call_kernel
from riskfit.model.families.family import Extra, Family, Fitting, Predicted, Tails
from riskfit.model.families.links import PROBABILITY_LINKS, log_probabilities
from riskfit.model.families.special import (
    LEAST_TAIL,
    beta_cdf,
    both_tails,
    gamma_tails,
    log_choose,
    log_factorial,
    log_rising_ratio,
    softplus,
)

# Its right tail is heavy, so data with no extra dispersion can say so.
PRECISION_PRIOR = "inv_gamma(0.4, 0.3)"
# Stands in for the log of zero exposure, so that no events times it is zero and not NaN.
_LOG_ZERO = -1e300
# A beta-binomial's CDF is a sum within this many counts of either end, and elsewhere an integral.
_MOST_SUMMED = 200
_FEWEST_WALKED = 500
_FAR_STEPS = np.arange(40.0)[:, None]
_NODES = np.linspace(-9, 9, 31)[:, None]


def _walked(rng: Generator, kernel: str, *parameters: Floats, otherwise: Callable[..., Floats]) -> Floats:
    """Small counts are found by walking up their probabilities, several times sooner than numpy draws them.

    `stan/counts.cpp` leaves the large ones to `otherwise`, which takes the same parameters.
    """
    cells = np.broadcast_arrays(*parameters)
    if cells[0].size < _FEWEST_WALKED:
        return np.asarray(otherwise(*cells), dtype=float)
    counts = rng.random(cells[0].shape)
    call_kernel(kernel, counts.size, *(np.ascontiguousarray(each, float) for each in cells), counts)
    if (is_large := np.isnan(counts)).any():
        counts[is_large] = otherwise(*(each[is_large] for each in cells))
    return counts


def draw_poisson(rng: Generator, rate: Floats) -> Floats:
    return _walked(rng, "draw_counts", rate, np.zeros(()), otherwise=lambda rate, _: _any_poisson(rng, rate))


def _any_poisson(rng: Generator, rate: Floats) -> Floats:
    # numpy refuses rates near 2**63; long before that the noise is below a part in ten million.
    huge = ~(rate < 1e15)
    if not huge.any():
        return np.asarray(rng.poisson(rate), dtype=float)
    return np.where(huge, np.floor(rate), rng.poisson(np.where(huge, 0, rate)))


def _binomial_log_density(y: Floats, p: Predicted) -> Floats:
    if p.link == "logit" and (p.trials == 1).all() and ((y == 0) | (y == 1)).all():
        return -softplus((1 - 2 * y * p.trials) * p.eta)
    log_p, log_q = log_probabilities(p.link, np.maximum(p.eta, _LOG_ZERO))
    return log_choose(p.trials, y) + y * log_p + (p.trials - y) * log_q


def _within(y: Floats, trials: Floats | float, cdf: Floats) -> Floats:
    """Extends a CDF, given from zero to one less than the trials, to every whole number."""
    return np.where(y < 0, 0.0, np.where(y >= trials, 1.0, cdf))


def _binomial_cdf(y: Floats, p: Predicted) -> Floats:
    log_q = log_probabilities(p.link, p.eta)[1]
    return _within(y, p.trials, betainc(p.trials - y, y + 1, np.exp(log_q)))


def _binomial_mean(p: Predicted) -> Floats:
    risk = p.mu
    return risk if p.trials.size <= risk.size and (p.trials == 1).all() else p.trials * risk


def _binomial_variance(p: Predicted) -> Floats:
    risk = p.mu
    return p.trials * risk * (1 - risk)


def _draw_binomial(rng: Generator, trials: Floats, probability: Floats) -> Floats:
    if (trials == 1).all():
        return (rng.random(np.broadcast_shapes(trials.shape, probability.shape)) < probability).astype(float)
    return _walked(
        rng, "draw_binomials", trials, probability, otherwise=lambda n, p: rng.binomial(n.astype(np.int64), p)
    )


BINOMIAL = Family(
    name="binomial",
    description="Events out of a known number of independent trials.",
    support="successes",
    links=PROBABILITY_LINKS,
    extras=(),
    log_density=_binomial_log_density,
    cdf=_binomial_cdf,
    mean=_binomial_mean,
    variance=_binomial_variance,
    sample=lambda rng, p: _draw_binomial(rng, p.trials, p.mu),
    kernel="binomial",
    natural_link="logit",
    fitting=Fitting(sufficient="trials"),
)

BERNOULLI = replace(BINOMIAL, name="bernoulli", description="One yes or no outcome a row.", support="binary")


def _beta_binomial_log_density(y: Floats, p: Predicted) -> Floats:
    log_p, log_q = log_probabilities(p.link, np.maximum(p.eta, _LOG_ZERO))
    log_phi = p.extras["phi"]
    events = y * log_p + log_rising_ratio(log_phi + log_p, y)
    others = (p.trials - y) * log_q + log_rising_ratio(log_phi + log_q, p.trials - y)
    return log_choose(p.trials, y) + events + others - log_rising_ratio(log_phi, p.trials)


def _beta_shapes(p: Predicted) -> tuple[Floats, Floats]:
    a, b = (np.exp(np.clip(p.extras["phi"] + side, -700, 700)) for side in log_probabilities(p.link, p.eta))
    return a, b


def _summed_cdf(y: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """Sums the probabilities up to y, working out each from the one before."""
    log_none = log_rising_ratio(np.log(b), n) - log_rising_ratio(np.log(a + b), n) - n * np.log1p(a / b)
    total = mass = np.exp(log_none)
    for k in range(int(y.max(initial=0))):
        mass = np.where(k < y, mass * (n - k) / (k + 1) * (a + k) / (b + (n - k - 1)), 0)
        total = total + mass
    return total


def _beta_exceeds(a: Floats, b: Floats, other_a: Floats, other_b: Floats) -> Floats:
    """P(one beta variable > another), by the trapezoid rule over the logit of the first and narrower."""
    log_odds = np.log(a / b) + np.sqrt(1 / a + 1 / b) * _NODES
    weights = softmax(-a * softplus(-log_odds) - b * softplus(log_odds), axis=0)
    return (weights * beta_cdf(other_a, other_b, log_odds)).sum(axis=0)


def _beta_binomial_cdf(y: Floats, p: Predicted) -> Floats:
    """At most y events happen if the (y + 1)th lowest of the trials' uniforms exceeds the row's risk."""
    y, n, a, b = np.broadcast_arrays(y, p.trials, *_beta_shapes(p))
    rest, cdf = n - y, np.empty(y.shape)
    is_near_an_end, is_low = np.minimum(y, rest) <= _MOST_SUMMED, y < rest
    is_narrower = 1 / (y + 1) + 1 / rest < 1 / a + 1 / b
    at = is_near_an_end & is_low
    cdf[at] = _summed_cdf(y[at], n[at], a[at], b[at])
    at = is_near_an_end & ~is_low
    cdf[at] = 1 - _summed_cdf(rest[at] - 1, n[at], b[at], a[at])
    at = ~is_near_an_end & is_narrower
    cdf[at] = _beta_exceeds(y[at] + 1, rest[at], a[at], b[at])
    at = ~is_near_an_end & ~is_narrower
    cdf[at] = 1 - _beta_exceeds(a[at], b[at], y[at] + 1, rest[at])
    return _within(y, n, cdf.clip(0, 1))


def _draw_beta_binomial(rng: Generator, p: Predicted) -> Floats:
    def by_risk(trials: Floats, a: Floats, b: Floats) -> Floats:
        return _draw_binomial(rng, trials, np.asarray(rng.beta(a, b)))

    return _walked(rng, "draw_beta_binomials", p.trials, *_beta_shapes(p), otherwise=by_risk)


BETA_BINOMIAL = Family(
    name="beta_binomial",
    description="Events out of trials that share a row's luck, so that shares vary more than a binomial's.",
    support="successes",
    links=PROBABILITY_LINKS,
    extras=(Extra("phi", "log", PRECISION_PRIOR),),
    log_density=_beta_binomial_log_density,
    cdf=_beta_binomial_cdf,
    mean=BINOMIAL.mean,
    variance=lambda p: BINOMIAL.variance(p) * (1 + (p.trials - 1) / (1 + np.exp(p.extras["phi"]))),
    sample=_draw_beta_binomial,
    kernel="beta_binomial",
    density_cost=1 / 2,
    fitting=Fitting(is_orthogonal=False),
)

POISSON = Family(
    name="poisson",
    description="Counts of independent events.",
    support="count",
    links=("log",),
    extras=(),
    log_density=lambda y, p: y * np.maximum(p.eta, _LOG_ZERO) - p.mu - log_factorial(y),
    cdf=lambda y, p: _within(y, np.inf, gammaincc(y + 1, p.mu)),
    mean=lambda p: p.mu,
    variance=lambda p: p.mu,
    sample=lambda rng, p: draw_poisson(rng, p.mu),
    kernel="poisson",
    natural_link="log",
    tails=Tails(lambda y, p: gamma_tails(y + 1, p.eta)[::-1]),
    fitting=Fitting(sufficient="exposure"),
)


def _negbinomial_log_density(y: Floats, p: Predicted) -> Floats:
    log_shape = np.minimum(p.extras["shape"], 600)  # as in stan/families.hpp
    thinning = (np.exp(log_shape) + y) * softplus(p.eta - log_shape)
    return log_rising_ratio(log_shape, y) - log_factorial(y) + y * np.maximum(p.eta, _LOG_ZERO) - thinning


def count_tails(
    log_density: Callable[[Floats, Predicted], Floats], near: Floats, is_above: Bools, y: Floats, p: Predicted
) -> tuple[Floats, Floats]:
    """Gives the logs of both tails from the nearer one. Where that underflows, it is summed afresh."""
    log_near = np.asarray(np.log(near))
    if (is_far := (near < LEAST_TAIL) & np.isfinite(p.eta)).any():
        first, way = (np.broadcast_to(each, near.shape)[is_far] for each in (y + is_above, 2 * is_above - 1))
        # The new axis makes it pick cells, and never whole rows.
        counts, far = first + way * _FAR_STEPS, p.where(is_far[None])
        terms = np.where(counts < 0, -np.inf, log_density(np.maximum(counts, 0), far))
        # What is left falls geometrically.
        terms[-1] -= np.nan_to_num(np.log1p(-np.exp(terms[-1] - terms[-2])))
        log_near[is_far] = logsumexp(terms, axis=0)
    return both_tails(log_near, is_above)


def _negbinomial_tails(y: Floats, p: Predicted) -> tuple[Floats, Floats]:
    log_shape = np.minimum(p.extras["shape"], 100)
    following, shape, log_odds = np.broadcast_arrays(y + 1, np.exp(log_shape), p.eta - log_shape)
    is_above, is_low = expit(log_odds) * (following + shape + 2) < following + 1, log_odds < 0
    # A share near 1 is taken from the other end, so as not to round.
    a, b, x = np.where(is_low, following, shape), np.where(is_low, shape, following), expit(-np.abs(log_odds))
    near = np.empty(x.shape)
    for tail, at in ((betainc, is_above == is_low), (betaincc, is_above != is_low)):
        near[at] = tail(a[at], b[at], x[at])
    return count_tails(_negbinomial_log_density, near, is_above, y, p)


def _draw_negbinomial(rng: Generator, p: Predicted) -> Floats:
    def by_rate(mu: Floats, inverse_shape: Floats) -> Floats:
        return _any_poisson(rng, mu * (rng.standard_gamma(1 / inverse_shape) * inverse_shape))

    inverse_shape = np.exp(-np.clip(p.extras["shape"], -700, 700))
    return _walked(rng, "draw_counts", np.minimum(p.mu, 1e300), inverse_shape, otherwise=by_rate)


NEGBINOMIAL = Family(
    name="negbinomial",
    description="Counts that vary more than a Poisson's.",
    support="count",
    links=("log",),
    extras=(Extra("shape", "log", PRECISION_PRIOR),),
    log_density=_negbinomial_log_density,
    cdf=lambda y, p: _within(
        y, np.inf, beta_cdf(np.exp(p.extras["shape"]), y + 1, p.extras["shape"] - p.eta)
    ),
    mean=lambda p: p.mu,
    variance=lambda p: p.mu + np.exp(2 * p.eta - p.extras["shape"]),
    sample=_draw_negbinomial,
    kernel="negbinomial",
    tails=Tails(_negbinomial_tails),
)
