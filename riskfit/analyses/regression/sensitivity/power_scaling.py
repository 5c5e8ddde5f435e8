"""How fast each posterior changes as the prior or the likelihood is raised to a power near one.

Kallioinen, Paananen, Bürkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood sensitivity
with power-scaling". Only the top-level priors are scaled: those of pooled effects are the model's structure.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.analyses.regression.distributions import in_threads, likelihood, reading_order
from riskfit.analyses.regression.loo import total_log_likelihood
from riskfit.analyses.regression.sensitivity.result import Reweighting
from riskfit.arrays import Floats
from riskfit.draws import DrawReader, Draws
from riskfit.model.distributions import log_prior
from riskfit.model.layout import GroupTerm, Layout, Parameter, Predictor, Prior
from riskfit.model.matrices import Observations, distinct_observations, informative
from riskfit.model.terms.group import correlation_matrices
from riskfit.posterior.psis import HIGH_K, smoothed_log_weights
from riskfit.records import finite

POWERS = np.array([0.99, 1.01])
THRESHOLD = 0.05
_LEAST_EFFECTIVE_SHARE = 0.1
_MOST_HELD = 20_000_000  # parameters × draws


def reweigh(log_density: Floats) -> tuple[Floats, Reweighting]:
    """Returns the draws' weights under each power, and whether they can be trusted."""
    log_weights, k = smoothed_log_weights(np.outer(POWERS - 1, log_density))
    weights = np.exp(log_weights)
    share, worst = float(1 / (weights**2).sum(axis=1).max() / len(log_density)), float(np.fmax(*k))
    return weights, Reweighting(
        pareto_k=finite(worst),
        effective_share=finite(share),
        reliable=share >= _LEAST_EFFECTIVE_SHARE and not worst > HIGH_K,
    )


def _distance(widths: Floats, weights: Floats) -> Floats:
    """Returns the cumulative Jensen-Shannon distance (Nguyen and Vreeken 2015) that the weights make.

    `weights` are in the order of the draws' values, and `widths` are the gaps between those.
    """
    plain = np.arange(1, weights.shape[-1]) / weights.shape[-1]
    weighted = (weights / weights.sum(axis=-1, keepdims=True)).cumsum(axis=-1)[..., :-1]
    both = plain + weighted
    divergence = plain * np.log2(2 * plain / both) + weighted * np.log2(
        np.maximum(2 * weighted / both, 1e-300)
    )
    return np.sqrt((widths * divergence).sum(axis=-1).clip(0) / (widths * both).sum(axis=-1))


@np.errstate(all="ignore")
def sensitivities(draws: Floats, weights: Floats) -> Floats:
    """Takes parameters × draws and densities × powers × draws, and returns parameters × densities."""
    order = draws.argsort(axis=1)
    widths = np.diff(np.take_along_axis(draws, order, axis=1))

    def by_power(own: Floats) -> Floats:
        # The distance is more sensitive to one tail, so it is taken from both ends.
        return np.maximum(_distance(widths, own[order]), _distance(widths[:, ::-1], own[order[:, ::-1]]))

    steps = np.abs(np.log2(POWERS))[:, None]
    return np.column_stack([(np.stack([*map(by_power, each)]) / steps).mean(axis=0) for each in weights])


@dataclass(frozen=True)
class PriorTerm:
    key: str  # in a spec's `priors`, the one that reaches this prior alone
    prior: Prior
    log_density: Floats


def _terms(
    parameters: Sequence[Parameter], read: DrawReader, shift: Floats | float = 0
) -> Iterator[PriorTerm]:
    # A power of a uniform or a constant is the same prior, and a horseshoe's is on its global scale.
    for parameter in (each for each in parameters if not (each.prior.is_bounded or each.prior.is_horseshoe)):
        values = read([parameter.name])[0] + shift
        yield PriorTerm(parameter.name, parameter.prior, log_prior(parameter.prior, values))


def _lkj(predictor: Predictor, term: GroupTerm, read: DrawReader) -> PriorTerm:
    """The density of the correlation matrix itself, which is its determinant to the power eta - 1."""
    matrices = correlation_matrices(term, read)
    log_density = (
        (term.lkj - 1) * np.linalg.slogdet(matrices).logabsdet if term.lkj != 1 else np.zeros(len(matrices))
    )
    owner = term.group if predictor.parameter == "mu" else f"{term.group}__{predictor.parameter}"
    key = term.correlations[0] if len(term.correlations) == 1 else f"cor_{owner}"
    return PriorTerm(key, Prior(distribution="lkj", arguments=(term.lkj,)), log_density)


def intercept_shifts(layout: Layout, read: DrawReader) -> dict[str, Floats | float]:
    """What each intercept and threshold gains with the columns at their means, where its prior holds."""
    shifts: dict[str, Floats | float] = {}
    for predictor in layout.predictors:
        names = [coefficient.name for coefficient in predictor.coefficients]
        at_means = np.einsum("c,cd->d", predictor.column_means, read(names)) if names else 0.0
        intercepts, sign = layout.intercepts_of(predictor)
        shifts |= {each.name: shifts.get(each.name, 0) + sign * at_means for each in intercepts}
    return shifts


@np.errstate(all="ignore")
def prior_terms(layout: Layout, read: DrawReader) -> list[PriorTerm]:
    terms, shifts = list(_terms(layout.constants, read)), intercept_shifts(layout, read)
    for predictor in layout.predictors:
        for intercept in layout.intercepts_of(predictor)[0]:
            if intercept.name in shifts:
                terms += _terms([intercept], read, shifts.pop(intercept.name))
        terms += _terms([*predictor.coefficients, *(each for each, _ in predictor.hyperparameters())], read)
        terms += [_lkj(predictor, term, read) for term in predictor.groups if term.correlations]
    return terms


def log_likelihood(layout: Layout, observations: Observations, read: DrawReader, draws: int) -> Floats:
    first, position = distinct_observations(observations)
    weights = np.bincount(position, observations.weights * informative(observations)).astype(float)
    order = reading_order(observations.matrices, first)
    order = order[weights[order] > 0]
    first, weights = first[order], weights[order]
    if len(first) and len(names := tuple(layout.classes())) * draws <= _MOST_HELD:
        # The kernel is several times quicker, but needs all the draws at once.
        return total_log_likelihood(layout, observations, first, weights, Draws(names, read(names)[:, None]))
    pointwise = likelihood(layout, observations, first, read, draws)

    def of_chunk(rows: slice) -> Floats:
        return weights[rows] @ pointwise.at(rows)

    return sum(in_threads(of_chunk, pointwise.fitted.chunks()), np.zeros(draws))
