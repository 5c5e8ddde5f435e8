"""Turns the draws of a weighted likelihood into draws whose spread is the design's.

As in Williams and Savitsky (2021), a linear map gives the draws the sandwich covariance. Here only the
likelihood's part is replaced, so a prior keeps its say, and the tails are a t's with the design's degrees of
freedom. All matrices are in the coordinates of `Influence.standard`, where the draws have unit variance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.sparse import csr_array, diags_array, hstack

from riskfit.analyses.regression.free_scale import pooling_links, prior_pulls, shared_links
from riskfit.analyses.regression.sensitivity.power_scaling import intercept_shifts
from riskfit.analyses.regression.surveys.influence import Influence, LevelVariances
from riskfit.analyses.regression.weighing import stretches_of
from riskfit.arrays import Floats
from riskfit.model.families import FAMILIES
from riskfit.model.layout import GroupTerm
from riskfit.model.precision import unit_precision
from riskfit.model.terms.group import correlation_matrices
from riskfit.posterior.chunks import chunks

_MOST_PRIOR_SHARE, _SMALLEST = 0.98, 1e-9
# Rows with no events all agree, so their scatter would pass for certainty. Where it is under the first of
# these shares of what the likelihood expects it is not believed at all, and from the second it is in full.
_SPARSE_SHARES = (0.2, 0.45)
# Such rows set only a limit, which their weights move by their logarithm. This gain moves it about as far.
_SPARSE_GAIN = 0.15
# A coefficient whose own degrees of freedom are under this, and under half the design's, is held to its own.
_FEW_DEGREES, _LEVEL = 8, 0.975


@dataclass(frozen=True)
class Correction:
    shocks: (
        Floats  # units × draws: how far each draw takes each unit of `Clusters.by_unit` to be overweighted
    )
    thin: dict[str, float]  # the coefficients that rest on few clusters, with the effective number


def _mapped(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * function(values) @ vectors.T)


def _at_least(matrix: Floats, floor: Floats) -> Floats:
    """Raises a covariance in just those directions in which it is under the floor."""
    return matrix + _mapped(floor - matrix, lambda values: values.clip(0))


def _shrinkage(influence: Influence) -> Floats:
    """Returns the covariance that is owed to the pooled effects' being drawn from their own prior."""
    layout, read = influence.layout, influence.draws.of
    total = np.zeros((len(influence.names),) * 2)
    for term in (term for predictor in layout.predictors for term in predictor.pooled):
        if not isinstance(term, GroupTerm) and term.precision:
            slopes = _slopes(influence, term.weights)
            total += slopes.T @ (unit_precision(term, read) @ slopes) / np.mean(read([term.sd.name]) ** 2)
            continue
        sds = term.sds if isinstance(term, GroupTerm) else term.sds * len(term.effects)
        for names, sd in zip(term.effects, sds, strict=True):
            slopes = _slopes(influence, names)
            total += slopes.T @ slopes / np.mean(read([sd.name]) ** 2)
    return _mapped(total, lambda values: values.clip(0, 1))


def _slopes(influence: Influence, names: Sequence[str]) -> Floats:
    parts = chunks(len(names), influence.draws.count)
    return np.concatenate([influence.unshared(influence.draws.of(names[part]))[0] for part in parts])


def effective_clusters(influence: Influence) -> dict[str, float]:
    """Returns how many equal clusters each of the mean's slopes rests on, as Satterthwaite would count."""
    seen, predictor = influence.observations, influence.layout.predictors[0]
    weights = csr_array(diags_array(np.sqrt(influence.weights)))
    columns = weights @ hstack([np.ones((len(seen.rows), 1)), seen.matrices.predictors[0].population], "csr")
    gram = (columns.T @ columns).toarray()
    scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    inverse = np.linalg.pinv(gram / np.outer(scales, scales), 1e-14, hermitian=True) / scales[:, None]
    count = len(seen.rows)
    by_cluster = influence.clusters.totals(seen.rows, np.ones(count), np.arange(count), count)
    found = []
    for part in chunks(len(predictor.coefficients), count, 2**22):
        shares = by_cluster @ (columns @ inverse[:, 1:][:, part]) ** 2
        found += np.divide(shares.sum(axis=0) ** 2, (shares**2).sum(axis=0).clip(1e-300)).tolist()
    return {each.name: max(own, 1) for each, own in zip(predictor.coefficients, found, strict=True)}


def _sampling_covariance(influence: Influence, prior: Floats, degrees: int, thin: dict[str, float]) -> Floats:
    """Returns the covariance of the estimates over repeated samples."""
    size, by_rows = len(influence.names), influence.by_rows
    # Clusters cannot show every direction where they are few beside the parameters (Morel and others 2003).
    covariance = _at_least(influence.deviations.T @ influence.deviations, min(size / degrees, 1) * by_rows)
    covariance += _shrinkage(influence)

    shown, vectors = np.linalg.eigh(influence.assumed)
    rows, expected = ((vectors * (x @ vectors)).sum(axis=0) for x in (by_rows, np.eye(size) - prior))
    typical_weight = np.maximum(rows / shown.clip(_SMALLEST), 1)
    floor = (
        np.interp(shown / expected, _SPARSE_SHARES, (1, 0))
        * expected
        * (1 + _SPARSE_GAIN * np.log(typical_weight))
    )
    covariance = _at_least(covariance, vectors * floor @ vectors.T)

    spreads = pooling_links(influence.layout)
    for name, row in zip(influence.names, influence.root, strict=True):
        if name in thin or name in spreads:
            direction = row / np.linalg.norm(row)
            variance = direction @ covariance @ direction
            wanted = max(variance, 1)
            if own := thin.get(name):
                ratio = special.stdtrit(max(own - 1, 1), _LEVEL) / special.stdtrit(degrees, _LEVEL)
                assumed_here = max(direction @ influence.assumed @ direction, _SMALLEST)
                # Coefficients of the same few clusters move together, so the first to be widened serves all.
                first = direction @ influence.deviations.T
                least = direction @ by_rows @ direction / assumed_here * (1 - direction @ prior @ direction)
                wanted = max(first @ first * own / max(own - 1, 1), least) * ratio**2
            covariance += max(wanted - variance, 0) * np.outer(direction, direction)
    return _mapped(covariance, lambda values: values.clip(_SMALLEST))


def correct(influence: Influence, seed: int) -> Correction:
    """Corrects the influence's draws in place."""
    layout, draws, root, standard = influence.layout, influence.draws, influence.root, influence.standard
    [degrees], identity = influence.clusters.degrees(influence.observations.rows), np.eye(len(root))
    counts = effective_clusters(influence)
    thin = {name: own for name, own in counts.items() if own - 1 < min(_FEW_DEGREES, degrees / 2)}
    pull, precisions = prior_pulls(layout, influence.names, influence.values)
    prior = _mapped(root.T * precisions @ root, lambda values: values.clip(0, _MOST_PRIOR_SHARE))

    # The likelihood's precision G becomes G J⁻¹ G, for the covariance J of its score.
    gain = np.linalg.solve(_sampling_covariance(influence, prior, degrees, thin), identity - prior).T
    precision = gain @ (identity - prior) + prior
    spread = _mapped(precision, lambda values: values**-0.5)
    shift = spread @ spread @ (identity - gain) @ root.T @ pull
    random = np.random.default_rng([seed, 1])
    stretches = stretches_of(degrees, draws.count, random)
    of_data = (identity - spread @ prior @ spread) @ standard
    moved = shift[:, None] + spread @ (standard + (stretches - 1) * of_data)

    _move_levels(influence, influence.of_levels(), moved, stretches)
    _put(influence, influence.values + root @ (moved - standard))

    # An average over the rows has a doubt of its own, which goes with that of the parameters.
    loadings = influence.clusters.by_unit(csr_array(influence.of_clusters)) @ gain.T @ spread
    left, singular, right = np.linalg.svd(loadings, full_matrices=False)
    singular, noise = singular.clip(0, 1), random.standard_normal((len(loadings), draws.count))
    noise += left * (np.sqrt(1 - singular**2) - 1) @ (left.T @ noise)
    return Correction((left * singular @ right @ standard + noise) * stretches, thin)


def _move_levels(
    influence: Influence, levels: list[LevelVariances], moved: Floats, stretches: Floats
) -> None:
    """Lets each effect follow the shared parameters, and widens it where its rows' design calls for it."""
    draws = influence.draws
    for own in levels:
        excess = (np.maximum(own.by_rows, own.by_clusters) - own.assumed).clip(0)
        variances = np.array([[draws.view(name).var() for name in names] for names in own.term.effects])
        factors = np.sqrt(1 + excess / variances.clip(1e-300))
        if not isinstance(own.term, GroupTerm):
            # One factor keeps the ties between a structured term's effects.
            factors[:] = np.sqrt(np.mean(factors**2))
        for names, widths in zip(own.term.effects, factors, strict=True):
            for part in chunks(len(names), draws.count):
                values = draws.of(names[part])
                slopes, left = influence.unshared(values)
                values = (
                    values.mean(axis=1, keepdims=True)
                    + slopes @ moved
                    + left * widths[part, None] * stretches
                )
                for name, row in zip(names[part], values, strict=True):
                    draws.view(name)[:] = row


def _put(influence: Influence, values: Floats) -> None:
    layout, draws, links = influence.layout, influence.draws, shared_links(influence.layout)
    for name, row in zip(influence.names, values, strict=True):
        draws.view(name)[:] = links[name].inverse(row) if name in links else row
    for name, shift in intercept_shifts(layout, draws.of).items():
        if name in influence.names:
            draws.view(name)[:] -= shift
    for term in (term for each in layout.predictors for term in each.groups if len(term.correlations) > 1):
        # Correlations that were moved one by one may make no matrix together, and are then drawn in.
        least = np.linalg.eigvalsh(correlation_matrices(term, draws.of))[:, 0]
        for name in term.correlations:
            draws.view(name)[:] /= 1 + (_SMALLEST - least).clip(0)
    if (ordinal := FAMILIES[layout.family].ordinal) and not ordinal.is_sequential:
        names = [each.name for each in layout.thresholds]
        for name, row in zip(names, np.sort(draws.of(names), axis=0), strict=True):
            draws.view(name)[:] = row
