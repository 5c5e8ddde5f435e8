"""What a level's rows would expect at an average level: their outcome, averaged over all the levels' effects.

That is more than the outcome at an effect of zero wherever the link bends, as a mean is more than a median.
The average is over the fitted levels within each draw, so it is finite for few levels and for heavy tails.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.level_likelihoods import shifted
from riskfit.analyses.regression.outcome import Outcome
from riskfit.analyses.regression.sums import Sum, linear_totals, totals_of
from riskfit.arrays import Floats
from riskfit.compiled import call_kernel, struct
from riskfit.draws import DrawReader
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.families.family import Predicted
from riskfit.model.layout import GroupTerm, Layout
from riskfit.model.matrices import Matrices
from riskfit.model.terms.group_mean import is_over
from riskfit.posterior.chunks import CHUNK_CELLS, chunks

# A rule with 2, 3, … points averages exp() to a part in a thousand, for normal effects with up to these SDs.
_WIDEST = (0.33, 0.7, 1.1, 1.5, 1.9, 2.3)
_CELLS_AT_ONCE = 4_000_000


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


def level_effects(terms: Sequence[GroupTerm], read: DrawReader, cells: int = CHUNK_CELLS) -> Iterator[Floats]:
    """Yields coefficients × levels × draws, for some of the levels at a time."""
    names = [effects for term in terms for effects in term.effects]
    draws = read(names[0][:1]).shape[1]
    for part in chunks(len(names[0]), len(names) * draws, cells):
        yield read([name for effects in names for name in effects[part]]).reshape(len(names), -1, draws)


def level_moments(terms: Sequence[GroupTerm], read: DrawReader, row: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns the means and covariances of the levels' effects, and their range on this row, in each draw."""
    width, count, draws = len(row), len(terms[0].levels), read(terms[0].effects[0][:1]).shape[1]
    totals, products = np.zeros((width, draws)), np.zeros((width, width, draws))
    low, high = np.full(draws, np.inf), np.full(draws, -np.inf)
    for effects in level_effects(terms, read, _CELLS_AT_ONCE):
        given = [np.ascontiguousarray(each, float) for each in (effects, row)]
        call_kernel("add_moments", struct([*effects.shape, *given, totals, products, low, high]))
    means = totals / count
    return means, products / count - means[:, None] * means, high - low


def _quadrature(values: Floats, masses: Floats | None, centre: Floats, sd: Floats, count: int) -> Floats:
    """Returns the standardised points and the weights that match most moments of each column.

    They are in no order. Without `masses`, each value has a mass of one.
    """
    rule = np.empty((2, count, len(sd)))
    given = [
        np.ascontiguousarray(each) for each in (values, values if masses is None else masses, centre, sd)
    ]
    call_kernel("quadrature_rules", struct([*values.shape, count, masses is not None, *given, *rule]))
    return rule


def _spread(
    terms: Sequence[GroupTerm], values: Floats, read: DrawReader, is_linear: bool
) -> EffectDistribution:
    average = values.mean(axis=0)
    average = average if average.any() else np.ones_like(average)
    means, moments, span = level_moments(terms, read, average)
    if is_linear:
        return EffectDistribution(means, moments, np.zeros_like(means[:1]), np.ones_like(means[:1]), average)
    sds = np.sqrt(np.einsum("ab,abd->d", values.T @ values / len(values), moments).clip(0))
    centre, sd = average @ means, np.sqrt(np.einsum("a,b,abd->d", average, average, moments).clip(1e-300))
    # One level that stands far out needs more points than the SD alone would suggest.
    count = 2 + int(np.searchsorted(_WIDEST, np.quantile(sds * np.maximum(span / (5 * sd), 1), 0.9)))

    def rule(effects: Floats) -> Floats:
        # A lone coefficient is its own effect on the row, but for a factor that spares a copy of them all.
        on_row, factor = (
            (effects[0], average[0]) if len(average) == 1 else (np.tensordot(average, effects, 1), 1)
        )
        return _quadrature(on_row, None, centre / factor, sd / factor, count)

    rules = list(map(rule, level_effects(terms, read, _CELLS_AT_ONCE)))
    # Each rule keeps the moments of its own levels, so a rule for all their points keeps those of all.
    points, weights = np.concatenate(rules, axis=1)
    if len(rules) > 1:
        points, weights = _quadrature(points, weights, np.zeros_like(sd), np.ones_like(sd), count)
    return EffectDistribution(means, moments, points, weights / len(terms[0].levels), average)


def _with_average_means(design: Design, group: Collection[str]) -> Design:
    """A level's `group_mean()` is part of its own effect, so an average level has the overall mean."""
    changed = {}
    for key, variable in design.variables.items():
        if (means := variable.means) and is_over(design, means, group):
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


def is_factor(outcome: Outcome, link: str) -> bool:
    """Whether an effect on the mean's linear predictor multiplies the outcome by its exponential."""
    return link == "log" and outcome.is_plain_mean


def _averaged(outcome: Outcome, predicted: Predicted, rules: Sequence[tuple[str, Floats, Floats]]) -> Floats:
    """Each rule is a parameter's name, and the shifts and weights over which to average."""
    if not rules:
        return outcome.expected(predicted)
    (parameter, shifts, weights), *rest = rules
    if parameter == "mu" and is_factor(outcome, predicted.link):
        return _averaged(outcome, predicted, rest) * (weights[:, None] * np.exp(shifts)).sum(axis=0)
    first, *others = (_averaged(outcome, shifted(predicted, parameter, shift), rest) for shift in shifts)
    # Summed as differences, it is exact for a parameter that does not move the outcome.
    return first + sum(weight * (other - first) for weight, other in zip(weights[1:], others, strict=True))


def own_values(layout: Layout, matrices: Matrices, names: Collection[str]) -> dict[str, Floats]:
    """Returns rows × the group's coefficients, for each linear predictor that has the group."""
    return {
        predictor.parameter: np.hstack(own)
        for predictor, columns in zip(layout.predictors, matrices.predictors, strict=True)
        if (
            own := [
                each.values
                for term, each in zip(predictor.groups, columns.groups, strict=True)
                if term.group in names
            ]
        )
    }


def effect_distributions(
    fitted: FittedModel, outcome: Outcome, plan: Sum, names: Collection[str]
) -> dict[str, EffectDistribution]:
    layout, read = fitted.design.layout, fitted.read
    is_linear = layout.link == "identity" and outcome.family.support == "real" and not outcome.logarithm
    is_linear &= outcome.label.risk_by is None
    terms = {
        each.parameter: [term for term in each.groups if term.group in names] for each in layout.predictors
    }
    return {
        parameter: _spread(terms[parameter], values, read, is_linear and parameter == "mu")
        for parameter, values in own_values(layout, plan.matrices, names).items()
    }


def average_sums(
    fitted: FittedModel,
    outcome: Outcome,
    plan: Sum,
    names: Collection[str],
    spreads: Mapping[str, EffectDistribution],
) -> Floats:
    """Returns sets × draws for a plan of `anonymous_rows`."""
    layout = fitted.design.layout
    rows = distributions(layout, plan.matrices, fitted.read, fitted.draws, names)
    values = own_values(layout, plan.matrices, names)
    alike = {name: spreads[name].shifts(each[:1]) for name, each in values.items() if (each == each[0]).all()}
    if list(values) == list(alike) == ["mu"] and outcome.is_linear_in_mu(rows.predictors):
        return linear_totals(plan, rows, outcome, alike["mu"][:, 0], spreads["mu"].weights)[0]

    def of_chunk(chunk: slice) -> Floats:
        rules = [
            (name, alike[name] if name in alike else spread.shifts(values[name][chunk]), spread.weights)
            for name, spread in spreads.items()
        ]
        return _averaged(outcome, rows.at(chunk), rules)

    return totals_of(plan, rows, of_chunk)
