"""What a level's rows would expect at an average level: their outcome, averaged over all the levels' effects.

That is more than the outcome at an effect of zero wherever the link bends, as a mean is more than a median.
The average is over the fitted levels within each draw, so it is finite for few levels and for heavy tails.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.level_likelihoods import shifted
from riskfit.analyses.regression.outcome import Outcome
from riskfit.analyses.regression.sums import Sum, add_to_totals
from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.families.family import Predicted
from riskfit.model.layout import GroupTerm
from riskfit.model.matrices import Matrices
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.stored import stored_draws

# A rule with 2, 3, … points averages exp() to a part in a thousand, for normal effects with up to these SDs.
_WIDEST = (0.33, 0.7, 1.1, 1.5, 1.9, 2.3)


@dataclass(frozen=True)
class EffectDistribution:
    """How one linear predictor's effects vary over the levels, in each draw."""

    means: Floats  # coefficients × draws
    covariances: Floats  # coefficients × coefficients × draws
    # A Gaussian quadrature rule for the levels' standardised effects on the average row: points × draws.
    points: Floats
    weights: Floats
    average: Floats  # that row's values

    def shifts(self, values: Floats) -> Floats:
        """Returns points × rows × draws, from rows × coefficients."""
        pairs = (values[:, :, None] * values[:, None]).reshape(len(values), -1)
        sds = np.sqrt((pairs @ self.covariances.reshape(pairs.shape[1], -1)).clip(0))
        signs = values @ np.tensordot(self.average, self.covariances, 1)
        return values @ self.means + self.points[:, None] * np.copysign(sds, signs)


def level_effects(terms: Sequence[GroupTerm], read: DrawReader) -> Floats:
    """Returns coefficients × levels × draws."""
    names = [name for term in terms for effects in term.effects for name in effects]
    return read(names).reshape(-1, len(terms[0].levels), read(names[:1]).shape[1])


def covariances(effects: Floats) -> Floats:
    """Returns coefficients × coefficients × draws, over the levels."""
    means = effects.mean(axis=1)
    return np.einsum("ald,bld->abd", effects, effects) / effects.shape[1] - means[:, None] * means


def _quadrature(values: Floats, count: int) -> Floats:
    """Returns the points and weights that match most moments of each column (Golub and Welsch 1969)."""
    centred = values - values.mean(axis=0)
    scores = centred / np.maximum(centred.std(axis=0), 1e-300)
    jacobi = np.zeros((values.shape[1], count + 1, count))
    before, polynomial = np.zeros_like(scores), np.ones_like(scores)
    for at in range(count):
        following = scores * polynomial
        jacobi[:, at, at] = (following * polynomial).mean(axis=0)
        following -= jacobi[:, at, at] * polynomial + (jacobi[:, at, at - 1] * before if at else 0)
        norm = np.sqrt((following**2).mean(axis=0))
        # Where the levels have no more distinct values, the remaining points get no weight.
        jacobi[:, at + 1, at] = np.where(norm > 1e-6, norm, 0)
        before, polynomial = polynomial, following / np.where(norm > 1e-6, norm, np.inf)
    points, vectors = np.linalg.eigh(jacobi[:, :count])
    return np.stack([points.T, vectors[:, 0].T ** 2])


def _spread(
    terms: Sequence[GroupTerm], values: Floats, read: DrawReader, is_linear: bool
) -> EffectDistribution:
    effects, average = level_effects(terms, read), values.mean(axis=0)
    average = average if average.any() else np.ones_like(average)
    moments = covariances(effects)
    sds = np.sqrt(np.einsum("ab,abd->d", values.T @ values / len(values), moments).clip(0))
    on_average = np.tensordot(average, effects, 1)
    # One level that stands far out needs more points than the SD alone would suggest.
    reach = np.ptp(on_average, axis=0) / np.maximum(5 * on_average.std(axis=0), 1e-300)
    width = np.quantile(sds * np.maximum(reach, 1), 0.9)
    count = 1 if is_linear else 2 + int(np.searchsorted(_WIDEST, width))
    parts = chunks(*on_average.shape[::-1])
    points, weights = np.concatenate([_quadrature(on_average[:, part], count) for part in parts], axis=2)
    return EffectDistribution(effects.mean(axis=1), moments, points, weights, average)


def _with_average_means(design: Design, group: Collection[str]) -> Design:
    """A level's `group_mean()` is part of its own effect, so an average level has the overall mean."""
    changed = {}
    for key, variable in design.variables.items():
        if (means := variable.means) and set(means.group) == set(group):
            same = means.model_copy(update={"by_level": dict.fromkeys(means.by_level, means.overall)})
            changed[key] = variable.model_copy(update={"means": same})
    return design.model_copy(update={"variables": design.variables | changed}) if changed else design


def anonymous_rows(fitted: FittedModel, names: Collection[str]) -> Matrices:
    """Returns the fitted rows without what tells the group's levels apart, so that more of them are alike."""
    recipes = fitted.design.recipes
    group = next(each.variables for recipe in recipes for each in recipe.groupings if each.name in names)
    design = _with_average_means(fitted.design, group)
    matrices = (fitted.observations if design is fitted.design else observe(design, fitted.table)).matrices
    predictors = []
    for recipe, columns in zip(recipes, matrices.predictors, strict=True):
        groups = tuple(
            replace(each, level=np.zeros_like(each.level)) if term.name in names else each
            for term, each in zip(recipe.groupings, columns.groups, strict=True)
        )
        predictors.append(replace(columns, groups=groups))
    return replace(matrices, predictors=tuple(predictors))


def _averaged(outcome: Outcome, predicted: Predicted, rules: Sequence[tuple[str, Floats, Floats]]) -> Floats:
    """Each rule is a parameter's name, and the shifts and weights over which to average."""
    if not rules:
        return outcome.expected(predicted)
    (parameter, shifts, weights), *rest = rules
    is_factor = predicted.link == "log" and outcome.family.zeros != "hurdle" and not outcome.logarithm
    if parameter == "mu" and is_factor:
        return _averaged(outcome, predicted, rest) * (weights[:, None] * np.exp(shifts)).sum(axis=0)
    first, *others = (_averaged(outcome, shifted(predicted, parameter, shift), rest) for shift in shifts)
    # Summed as differences, it is exact for a parameter that does not move the outcome.
    return first + sum(weight * (other - first) for weight, other in zip(weights[1:], others, strict=True))


def average_sums(fitted: FittedModel, outcome: Outcome, plan: Sum, names: Collection[str]) -> Floats:
    """Returns sets × draws for a plan of `anonymous_rows`."""
    layout, read, spreads = fitted.design.layout, stored_draws(fitted.stored), []
    for predictor, columns in zip(layout.predictors, plan.matrices.predictors, strict=True):
        own = [pair for pair in zip(predictor.groups, columns.groups, strict=True) if pair[0].group in names]
        if own:
            values = np.hstack([each.values for _, each in own])
            is_linear = predictor.parameter == "mu" and layout.link == "identity"
            is_linear &= outcome.family.support == "real" and not outcome.logarithm
            spread = _spread([term for term, _ in own], values, read, is_linear)
            spreads.append((predictor.parameter, spread, values, (values == values[0]).all()))
    rows = distributions(layout, plan.matrices, read, fitted.draws, names)
    totals = np.zeros((len(plan.sizes), fitted.draws))

    def add(chunk: slice) -> None:
        rules = [
            (parameter, spread.shifts(values[:1] if is_constant else values[chunk]), spread.weights)
            for parameter, spread, values, is_constant in spreads
        ]
        add_to_totals(totals, plan.factors, chunk, _averaged(outcome, rows.at(chunk), rules))

    list(map_pieces(add, rows.chunks()))
    return totals
