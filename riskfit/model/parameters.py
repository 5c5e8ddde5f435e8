"""Names every parameter as brms would, gives it a prior, and lays the model out."""

from collections.abc import Mapping

import numpy as np

from riskfit.model import defaults, horseshoe
from riskfit.model.censoring.follow_up import knots_of
from riskfit.model.defaults import Scale
from riskfit.model.design import Recipe
from riskfit.model.distributions import Domain
from riskfit.model.encoding import Training
from riskfit.model.families.family import specific_threshold
from riskfit.model.layout import Layout, Parameter, Predictor, Prior
from riskfit.model.matrices import PredictorColumns
from riskfit.model.moments import Moments
from riskfit.model.priors import Register, check_bounds, resolved_priors
from riskfit.model.terms import cs, fixed, group
from riskfit.model.terms.kinds import penalty_of


def lay_out(training: Training, given: Mapping[str, Prior]) -> tuple[Layout, dict[str, str]]:
    """Returns the layout, and the priors by key with which a spec would give that layout again."""
    family, link = training.family, training.link
    observations, weights = training.observations, training.weights
    residual = 1.0 if family.is_discrete else defaults.residual_scale(family, link, observations, weights)
    scales = {extra.name: defaults.extra_scale(extra, residual) for extra in family.extras}
    scales["mu"] = defaults.mean_scale(family, link, observations, weights, bool(training.response.errors))
    steps = {
        key: defaults.variable_steps(x, weights) for key, x in training.scope.values.items() if x.ndim == 2
    }
    register = Register(given, training.scope.variables, weights, steps)
    # A column named `zi` must not take the key of a whole class.
    register.taken.update(coefficient_key(recipe.parameter) for recipe in training.recipes[1:])

    knots = knots_of(observations.known, weights) if family.has_baseline else ()
    priors = defaults.baseline_priors(knots, scales["mu"], observations, weights) if knots else []
    if family.ordinal and training.response.levels:
        by_level = np.bincount(
            observations.response.astype(np.int64), weights, len(training.response.levels.labels)
        )
        priors = defaults.threshold_priors(family.ordinal, link, scales["mu"], by_level.astype(float))
    thresholds = [
        register.add(f"b_Intercept[{k}]", ["Intercept"], "threshold", p) for k, p in enumerate(priors, 1)
    ]
    # An ordered response's thresholds are the intercepts of all its linear predictors.
    intercepts = [
        _intercept(recipe, register, scales[recipe.parameter])
        if recipe.intercept and not thresholds
        else None
        for recipe in training.recipes
    ]
    parts = zip(training.recipes, intercepts, observations.matrices.predictors, training.moments, strict=True)
    predictors = [_predictor(register, scales.get(part[0].parameter, scales["mu"]), *part) for part in parts]
    constants = [
        register.add(
            extra.name,
            [],
            "probability" if extra.link == "logit" else "positive",
            defaults.constant_prior(extra, residual),
        )
        for extra in family.extras
        if all(recipe.parameter != extra.name for recipe in training.recipes)
    ]
    layout = Layout(
        family=family.name,
        link=link,
        predictors=tuple(predictors),
        constants=tuple(constants),
        thresholds=tuple(thresholds),
        knots=knots,
    )
    check_bounds(layout, given, register.slots)
    return layout, resolved_priors(given, register.slots)


def _intercept(recipe: Recipe, register: Register, scale: Scale) -> Parameter:
    name, of_class = intercept_keys(recipe.parameter)
    return register.add(name, [of_class], "real", defaults.intercept_prior(scale))


def _predictor(
    register: Register,
    scale: Scale,
    recipe: Recipe,
    intercept: Parameter | None,
    seen: PredictorColumns,
    spread: Moments,
) -> Predictor:
    tag, threshold = tag_of(recipe.parameter), specific_threshold(recipe.parameter)
    of_class = coefficient_key(recipe.parameter)
    keys = [
        (coefficient_key(recipe.parameter, name), [coefficient_key(recipe.parameter, term.label), of_class])
        if threshold is None
        else cs.coefficient_keys(threshold, name, term.label)
        for term in recipe.terms
        for name in term.coefficients
    ]
    priors = fixed.coefficient_priors(recipe, register, scale, spread)
    domain: Domain = "slope" if threshold is None else "real"
    coefficients = tuple(register.add(*key, domain, prior) for key, prior in zip(keys, priors, strict=True))
    groups = zip(recipe.groupings, seen.groups, strict=True)
    penalised = [register.variables[key] for key in recipe.penalised]
    return Predictor(
        parameter=recipe.parameter,
        intercept=intercept,
        coefficients=coefficients,
        column_means=tuple(spread.means),
        groups=tuple(group.lay_out(*pair, register, scale, tag) for pair in groups),
        penalised=tuple(penalty_of(each).lay_out(each, register, scale, tag) for each in penalised),
        horseshoe=horseshoe.lay_out(coefficients, priors, register, tag),
    )


def tag_of(parameter: str) -> str:
    """What follows a class's name in the keys of this parameter's formula, as in `sd_zi`."""
    return "" if parameter == "mu" else f"_{parameter}"


def coefficient_key(parameter: str, label: str | None = None) -> str:
    """The key of a term or a coefficient in this parameter's formula, or else of all its coefficients."""
    return f"b{tag_of(parameter)}" + ("" if label is None else f"_{label}")


def intercept_keys(parameter: str) -> tuple[str, str]:
    """The intercept's own name, and its class."""
    return coefficient_key(parameter, "Intercept"), f"Intercept{tag_of(parameter)}"
