"""Remedies for an outcome of the wrong shape: another family or link, or a formula for the spread."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riskfit.analyses.regression.checks.predictors import Covariate
from riskfit.analyses.regression.checks.remedies import (
    MOST_COEFFICIENTS,
    CheckedModel,
    Remedy,
    curved,
    group_text,
    in_parameters,
)
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import children, source
from riskfit.model.areas import has_one_row_each
from riskfit.model.families import FAMILIES
from riskfit.model.formula import editing
from riskfit.model.formula.formula import parse_formula

_WIDER = {
    "poisson": "negbinomial",
    "binomial": "beta_binomial",
    "zero_inflated_poisson": "zero_inflated_negbinomial",
    "zero_inflated_binomial": "zero_inflated_beta_binomial",
    "one_inflated_binomial": "one_inflated_beta_binomial",
    "hurdle_poisson": "hurdle_negbinomial",
}
# Of families whose fit does not aim at the mean, the nearest one whose fit does.
_BY_THE_MEAN = {"lognormal": "gamma", "student": "gaussian"}
# A new parameter's formula gets a coefficient for each so many rows that speak to it.
_ROWS_PER_COEFFICIENT = 10
_PILE = 0.05  # as a share of the rows


def _in_family(model: CheckedModel, name: str, same_scale: bool = True, **changes: Any) -> Remedy | None:
    """Switches family. If the coefficients change scale, only the priors of correlations are kept."""
    spec, old, new = model.design.spec, FAMILIES[model.design.spec.family], FAMILIES[name]
    response = model.design.response
    if ((response.censoring or response.is_marked) and not new.tails) or (
        response.errors and new.support != "real"
    ):
        return None
    # A spread's formula passes to the new spread, and that of the extra zeros to the new zeros.
    heirs = {extra.role: extra.name for extra in new.extras if extra.takes_formula}
    formulas = {
        heir: f"~ {source(children(parse(text))[-1])}" if heir != extra.name else text
        for extra in old.extras
        if (text := spec.parameter_formulas.get(extra.name)) and (heir := heirs.get(extra.role))
    }
    action = f"uses the family {name}"
    # With one share of zeros for all rows, an effect that works through the zeros would be lost.
    if (share := heirs.get("mixing")) and share not in formulas:
        y, weights = model.observations.response, model.observations.weights
        piled = y == new.pile(model.observations.matrices.trials)
        rows = min(weights @ piled, weights @ ~piled)
        if terms := model.lines(min(int(rows // _ROWS_PER_COEFFICIENT), MOST_COEFFICIENTS)):
            # Without the groups, what they differ in would be put down to the predictors.
            groups = (each for each in model.design.recipes[0].groupings if each.intercept)
            terms += dict.fromkeys(f"(1 | {group_text(each)})" for each in groups)
            formulas[share] = f"~ {' + '.join(terms)}"
            action += f", with the predictors in {share} too"
    update = {
        "family": name,
        "link": spec.link if spec.link in new.links and same_scale else None,
        "priors": model.priors if same_scale else model.unitless_priors,
        "parameter_formulas": formulas,
    }
    return Remedy(action, model.changed(**update | changes))


def varying_spread(model: CheckedModel) -> Remedy | None:
    """Gives the family's spread a formula: the mean's terms or, failing those, its first group."""
    design, constants = model.design, {constant.name for constant in model.design.layout.constants}
    spreads = [
        extra.name
        for extra in FAMILIES[design.spec.family].extras
        if extra.takes_formula and extra.role == "dispersion" and extra.name in constants
    ]
    terms = model.lines() or [f"(1 | {group_text(each)})" for each in design.recipes[0].groupings[:1]]
    return in_parameters(model, {spreads[0]: terms}) if spreads and terms else None


def _is_spread_by_areas(model: CheckedModel) -> bool:
    """With one row for each area, `bym2()` is the rows' own spread. Another beside it is very slow to fit."""
    terms, seen = model.design.layout.predictors[0].penalised, model.observations
    return any(
        term.is_over_areas and has_one_row_each(held.level, seen.weights)
        for term, held in zip(terms, seen.matrices.predictors[0].penalised, strict=True)
    )


def without_spread(model: CheckedModel, **changes: Any) -> Remedy | None:
    """Switches to the family that this one widens, if there is one."""
    narrower = {wide: narrow for narrow, wide in _WIDER.items()}.get(model.design.spec.family)
    return _in_family(model, narrower, **changes) if narrower else None


def more_spread(model: CheckedModel) -> Remedy | None:
    if wider := _WIDER.get(model.design.spec.family):
        return None if _is_spread_by_areas(model) else _in_family(model, wider)
    return varying_spread(model) or more_zeros(model, False)


def less_spread(model: CheckedModel) -> Remedy | None:
    if model.design.spec.family not in ("poisson", "negbinomial") or _is_spread_by_areas(model):
        return None
    priors = {key: prior for key, prior in model.priors.items() if "shape" not in key}
    return _in_family(model, "com_poisson", priors=priors)


def _with_pile(model: CheckedModel, prefix: str, is_overdispersed: bool) -> Remedy | None:
    family = model.design.spec.family
    family = _WIDER.get(family, family) if is_overdispersed and not _is_spread_by_areas(model) else family
    name = prefix + (family.removeprefix("zero_inflated_") if prefix == "hurdle_" else family)
    return _in_family(model, name) if name in FAMILIES else None


def more_zeros(model: CheckedModel, is_overdispersed: bool) -> Remedy | None:
    # A beta-binomial fills both ends, and as often as not leaves no zeros to explain.
    if is_overdispersed and model.design.response.trials and model.design.spec.family in _WIDER:
        return more_spread(model)
    return _with_pile(model, "zero_inflated_", is_overdispersed)


def fewer_zeros(model: CheckedModel, is_overdispersed: bool) -> Remedy | None:
    # A pile at the upper bound bends a beta-binomial into a U, which puts too much at zero.
    if model.design.spec.family == "beta_binomial":
        return more_at_bound(model, is_overdispersed)
    return _with_pile(model, "hurdle_", is_overdispersed)


def more_at_bound(model: CheckedModel, is_overdispersed: bool) -> Remedy | None:
    return (not is_overdispersed and _with_pile(model, "one_inflated_", False)) or more_spread(model)


def _with_spread(model: CheckedModel, name: str, same_scale: bool = True) -> Remedy | None:
    """Switches to a family whose `sigma` follows the predictors."""
    if model.design.spec.parameter_formulas or not (terms := model.lines()):
        return _in_family(model, name, same_scale)
    return _in_family(model, name, same_scale, parameter_formulas={"sigma": f"~ {' + '.join(terms)}"})


def _beyond_gamma(model: CheckedModel) -> Remedy | None:
    """A gaussian fits any mean and variance, so it is the last resort where nothing has the right shape."""
    if "lognormal" in model.skewed_families:
        return _with_spread(model, "lognormal")
    return varying_spread(model) if "gamma" in model.skewed_families else _with_spread(model, "gaussian")


def heavier_tails(model: CheckedModel) -> Remedy | None:
    spec = model.design.spec
    if spec.family == "gaussian":
        return _in_family(model, "student")
    if spec.family == "gamma":
        return _beyond_gamma(model)
    if spec.family == "student":
        return varying_spread(model)
    logged = editing.with_response(spec.formula, f"log({source(parse_formula(spec.formula).response)})")
    remedy = _in_family(model, "student", formula=logged)
    return remedy and replace(remedy, action=f"{remedy.action} on the logarithms")


def other_skew(model: CheckedModel, to_the_right: bool) -> Remedy | None:
    """Picks a family with another skew. `student` is never picked, since it would not estimate the mean."""
    design, y = model.design, model.observations.response
    family, is_log = design.spec.family, design.spec.link == "log"
    if family == "gamma":
        return _beyond_gamma(model) if to_the_right else _in_family(model, "gaussian")
    if family == "lognormal":
        return None if to_the_right else _in_family(model, "gamma")
    # An offset that is added to the mean would be another thing if added to its logarithm.
    if to_the_right and (is_log or not design.has_offset):
        if y.min() > 0:
            if "gamma" in model.skewed_families:
                return _in_family(model, "gamma", is_log)
            if "lognormal" in model.skewed_families:
                return _with_spread(model, "lognormal", is_log)
            return varying_spread(model)
        if y.min() == 0 and y.max() <= 1e15 and (y == np.rint(y)).all():
            return _in_family(model, "negbinomial", is_log)
    return None


def other_hazard(model: CheckedModel) -> Remedy | None:
    # The flexible baseline would lose the effects that change with time, and the lognormal keeps them.
    if model.design.spec.family == "weibull" and model.design.spec.parameter_formulas:
        return _in_family(model, "lognormal", same_scale=False)
    if model.design.layout.knots or not model.design.recipes[0].intercept:
        return None
    remedy = _in_family(model, "piecewise_weibull", same_scale=False)
    return remedy and replace(remedy, action=f"{remedy.action}, whose hazard can take any shape")


def changing_effects(model: CheckedModel, terms: Sequence[str]) -> Remedy | None:
    """The flexible baseline is the same for all rows, and a Weibull's shape need not be."""
    formulas = {"shape": f"~ {' + '.join(terms)}"}
    remedy = _in_family(model, "weibull", same_scale=False, parameter_formulas=formulas)
    return remedy and replace(remedy, action=f"{remedy.action}, with a shape that lets such effects change")


def other_link(model: CheckedModel) -> Remedy:
    link = "logit" if model.design.spec.link != "logit" else "cloglog"
    return Remedy(f"uses the {link} link", model.changed(link=link, priors=model.unitless_priors))


def looser(model: CheckedModel) -> Remedy | None:
    """Picks a more flexible model, for a misfit of no particular kind."""
    family = FAMILIES[model.design.spec.family]
    if family.support in ("binary", "ordered"):
        return other_link(model)
    return more_spread(model) if family.is_discrete else heavier_tails(model)


def for_the_means(model: CheckedModel, suspects: Sequence[tuple[Covariate, bool]]) -> Remedy | None:
    """Picks a model for a fit whose averages miss the data's. `suspects` is as for `curved`."""
    family, seen = model.design.spec.family, model.observations
    # A beta-binomial bends its mean to reach a pile at the upper bound.
    is_piled = (seen.response == seen.matrices.trials) & (seen.response > 1)
    if family == "beta_binomial" and np.average(is_piled, weights=seen.weights) >= _PILE:
        return _in_family(model, "one_inflated_beta_binomial")
    by_the_mean = _BY_THE_MEAN.get(family)
    return curved(model, suspects, everywhere=True) or (
        _in_family(model, by_the_mean) if by_the_mean else None
    )
