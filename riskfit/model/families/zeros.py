"""Count families with a second source of zeros, or of rows in which every trial is an event."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.model.families.counts import draw_poisson
from riskfit.model.families.family import Extra, Family, Fitting, Predicted, Tails
from riskfit.model.families.links import log_probabilities, logistic
from riskfit.model.families.special import log1m_exp, log_between, softplus

_FITTING = Fitting(is_orthogonal=False)


def _tails(base: Family, share: str, is_hurdle: bool) -> Tails | None:
    """The parameter `share` is the chance of one of the extra zeros."""
    if not (tails := base.tails):
        return None

    def at(y: Floats, p: Predicted) -> tuple[Floats, Floats]:
        (log_zero, log_kept), (below, above) = log_probabilities("logit", p.extras[share]), tails.at(y, p)
        if is_hurdle:
            none = base.log_density(np.zeros(()), p)
            some = log1m_exp(none)
            below = np.where(y == 0, -np.inf, log_between((none, some), (below, above)) - some)
            above = np.minimum(above - some, 0)
        return np.logaddexp(log_zero, log_kept + below), log_kept + above

    return Tails(at)


def _inflated(base: Family, name: str, share: str, description: str, piles_at_trials: bool) -> Family:
    """Mixes the base with a pile of rows at one end of its range. The parameter `share` is their chance."""
    family = replace(
        base,
        name=name,
        description=f"A {base.name}, mixed with a share `{share}` of rows {description}.",
        extras=(
            *base.extras,
            Extra(share, "logit", "beta(1, 1)", role="mixing", direction=1 if piles_at_trials else -1),
        ),
        zeros="inflated",
        piles_at_trials=piles_at_trials,
        natural_link=None,
        tails=_tails(base, share, is_hurdle=False),
        base=base,
        fitting=_FITTING,
    )

    def log_density(y: Floats, p: Predicted) -> Floats:
        log_piled, log_kept = log_probabilities("logit", p.extras[share])
        counted = log_kept + base.log_density(y, p)
        return np.where(y == family.pile(p.trials), log_piled + softplus(counted - log_piled), counted)

    def mixed(p: Predicted, of_pile: Floats, of_base: Floats) -> Floats:
        return logistic(p.extras[share]) * of_pile + logistic(-p.extras[share]) * of_base

    def variance(p: Predicted) -> Floats:
        gap = base.mean(p) - family.pile(p.trials)
        return logistic(-p.extras[share]) * (base.variance(p) + logistic(p.extras[share]) * gap**2)

    def sample(rng: Generator, p: Predicted) -> Floats:
        counts = base.sample(rng, p)
        return np.where(rng.random(counts.shape) < logistic(p.extras[share]), family.pile(p.trials), counts)

    return replace(
        family,
        log_density=log_density,
        cdf=lambda y, p: mixed(p, np.where(y >= family.pile(p.trials), 1.0, 0.0), base.cdf(y, p)),
        mean=lambda p: mixed(p, family.pile(p.trials), base.mean(p)),
        variance=variance,
        sample=sample,
    )


def zero_inflated(base: Family) -> Family:
    return _inflated(base, f"zero_inflated_{base.name}", "zi", "that can only be zero", False)


def one_inflated(base: Family) -> Family:
    return _inflated(base, f"one_inflated_{base.name}", "oi", "in which every trial is an event", True)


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
        return np.where(y < 0, 0.0, 1 - logistic(-p.extras["hu"]) * beyond * ~np.isneginf(p.eta))

    def mean(p: Predicted) -> Floats:
        return np.where(np.isneginf(p.eta), 0, logistic(-p.extras["hu"]) * np.exp(p.eta - log_above_zero(p)))

    def variance(p: Predicted) -> Floats:
        expected = mean(p)
        return np.where(expected == 0, 0, expected * (base.variance(p) / p.mu + p.mu - expected))

    def sample(rng: Generator, p: Predicted) -> Floats:
        counts = draw_positive(rng, replace(p, eta=np.clip(p.eta, -200, 600)))
        return np.where((rng.random(counts.shape) < logistic(p.extras["hu"])) | np.isneginf(p.eta), 0, counts)

    return replace(
        base,
        name=f"hurdle_{base.name}",
        description=f"Zero with probability `hu`, and otherwise a {base.name} count of at least one.",
        extras=(*base.extras, Extra("hu", "logit", "beta(1, 1)", role="mixing", direction=-1)),
        log_density=log_density,
        cdf=cdf,
        mean=mean,
        variance=variance,
        sample=sample,
        zeros="hurdle",
        tails=_tails(base, "hu", is_hurdle=True),
        spread_moves_mean=bool(base.extras),
        natural_link=None,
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
