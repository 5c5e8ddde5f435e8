"""Families for ordered levels.

The inverse link of (threshold k - eta) is P(level <= k) for `cumulative`, and for `sratio`, the stopping
ratio model, P(level = k | level >= k).
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.model.families.family import Family, Fitting, Ordinal, Predicted, specific_name
from riskfit.model.families.links import LINKS, PROBABILITY_LINKS, log_probabilities
from riskfit.model.families.special import log1m_exp


def _cumulative_log_density(y: Floats, p: Predicted) -> Floats:
    lower = upper = np.zeros(np.broadcast_shapes(y.shape, p.eta.shape))
    for position, threshold in enumerate(p.thresholds):
        lower, upper = (
            np.where(y == position + 1, threshold, lower),
            np.where(y == position, threshold, upper),
        )
    below_lower, above_lower = log_probabilities(p.link, lower - p.eta)
    below_upper, above_upper = log_probabilities(p.link, upper - p.eta)
    # The difference is taken in the nearer tail, where neither probability rounds to one.
    from_above = above_lower + log1m_exp(above_upper - above_lower)
    from_below = below_upper + log1m_exp(below_lower - below_upper)
    between = np.where(lower > p.eta, from_above, from_below)
    return np.where(y == 0, below_upper, np.where(y == len(p.thresholds), above_lower, between))


def _at_most(p: Predicted) -> Floats:
    return np.stack([LINKS[p.link].inverse(threshold - p.eta) for threshold in p.thresholds])


def _steps(p: Predicted) -> Iterator[Floats]:
    """For each threshold, the link of the chance of stopping there."""
    for position, threshold in enumerate(p.thresholds):
        yield threshold - p.eta - p.extras.get(specific_name(position), 0)


def _sratio_log_density(y: Floats, p: Predicted) -> Floats:
    total = np.zeros(np.broadcast_shapes(y.shape, p.eta.shape))
    for position, step in enumerate(_steps(p)):
        stops, passes = log_probabilities(p.link, step)
        total += np.where(y > position, passes, np.where(y == position, stops, 0))
    return total


def _sratio_probabilities(p: Predicted) -> Floats:
    shares, log_reached = [], np.zeros(())
    for step in _steps(p):
        stops, passes = log_probabilities(p.link, step)
        shares.append(log_reached + stops)
        log_reached = log_reached + passes
    return np.exp([*shares, log_reached])


def _ordered(
    name: str, description: str, log_density: Callable[[Floats, Predicted], Floats], ordinal: Ordinal
) -> Family:
    """The levels count as 0, 1, 2 and so on."""

    def moment(p: Predicted, power: int) -> Floats:
        return np.tensordot(np.arange(len(p.thresholds) + 1.0) ** power, ordinal.probabilities(p), axes=1)

    def cdf(y: Floats, p: Predicted) -> Floats:
        shares = enumerate(ordinal.probabilities(p))
        return sum(((level <= y) * share for level, share in shares), np.zeros(())).clip(max=1)

    def sample(rng: Generator, p: Predicted) -> Floats:
        at_most = ordinal.probabilities(p)[:-1].cumsum(axis=0)
        return (rng.random(at_most.shape[1:]) > at_most).sum(axis=0, dtype=float)

    return Family(
        name=name,
        description=f"{description} A positive coefficient favours the later levels.",
        support="ordered",
        links=PROBABILITY_LINKS,
        extras=(),
        log_density=log_density,
        cdf=cdf,
        mean=lambda p: moment(p, 1),
        variance=lambda p: moment(p, 2) - moment(p, 1) ** 2,
        sample=sample,
        kernel=name,
        density_cost=1 / 3,
        fitting=Fitting(is_orthogonal=False),
        ordinal=ordinal,
    )


CUMULATIVE = _ordered(
    "cumulative",
    "Ordered levels, such as injury severity.",
    _cumulative_log_density,
    Ordinal(
        probabilities=lambda p: np.diff(_at_most(p), axis=0, prepend=0, append=1),
        threshold_shares=lambda rows: rows.cumsum()[:-1] / rows.sum(),
    ),
)

SRATIO = _ordered(
    "sratio",
    "Ordered levels reached step by step. With cs(x), x has an effect of its own at each step.",
    _sratio_log_density,
    Ordinal(
        probabilities=_sratio_probabilities,
        threshold_shares=lambda rows: (rows / rows[::-1].cumsum()[::-1])[:-1],
        is_sequential=True,
    ),
)
