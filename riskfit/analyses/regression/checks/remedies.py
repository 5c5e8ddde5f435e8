"""The model to try next: the fitted spec, with the terms that a check found wanting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.predictors import BY_THRESHOLD, Covariate, terms_in
from riskfit.analyses.regression.checks.prior_keys import carried_priors
from riskfit.arrays import Ints
from riskfit.codes import FindingCode
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import quoted_name
from riskfit.findings import Finding
from riskfit.model.build import training_rows
from riskfit.model.design import Design, Grouping
from riskfit.model.distributions import LARGEST, SMALLEST, prior_text
from riskfit.model.encoding import Training
from riskfit.model.families import FAMILIES
from riskfit.model.formula import editing
from riskfit.model.layout import Layout, Prior
from riskfit.model.matrices import Observations
from riskfit.model.parameters import coefficient_key, intercept_keys, lay_out
from riskfit.model.priors import parse_priors
from riskfit.model.spec import RegressionSpec
from riskfit.wording import listed

MOST_COEFFICIENTS = 20
_MOST_BY_THRESHOLD = 150
_DEGREE = 4


@dataclass(frozen=True)
class Remedy:
    action: str  # completes "Fit `next_model`, which …"
    model: dict[str, Any]


def finding(
    code: FindingCode,
    detail: str,
    remedy: Remedy | None,
    note: str = "",
    severity: Literal["info", "warning", "critical"] = "warning",
) -> Finding:
    advice = (
        f"Fit `next_model`, which {remedy.action}."
        if remedy
        else "No other family would suit better. Look for a missing predictor or group, or for faulty rows."
    )
    model = remedy.model if remedy else None
    return Finding(
        code=code, severity=severity, detail=detail, advice=f"{advice} {note}".strip(), next_model=model
    )


def changed(design: Design, **changes: Any) -> dict[str, Any]:
    return design.spec.model_copy(update=changes).model_dump(mode="json", exclude_defaults=True)


@dataclass(frozen=True)
class CheckedModel:
    """A fitted model, from which the next one is made."""

    design: Design
    table: pl.DataFrame
    observations: Observations
    skewed_families: tuple[str, ...] = ("gamma",)  # those that would keep the means and their uncertainty
    given: pl.DataFrame | None = None  # the table with its gaps, where `table` has imputed values in them
    training: Training | None = None  # of its own spec, where that is at hand
    # Of each unread column that has been looked at: its rows' ranks, or None where it is no group.
    ranks: dict[str, Ints | None] = field(default_factory=dict)
    # By spec. Findings often share a remedy, and encoding its rows costs more than the check that found it.
    _encoded: dict[str, Training] = field(default_factory=dict)
    _proposed: dict[str, RegressionSpec] = field(default_factory=dict)

    def _laid_out(self, spec: RegressionSpec) -> tuple[Layout, dict[str, str]]:
        key, own = (each.model_dump_json(exclude={"priors"}) for each in (spec, self.design.spec))
        if self.training and key == own:
            return lay_out(self.training, parse_priors(spec.priors))
        if key not in self._encoded:
            self._encoded.clear()
            self._encoded[key] = training_rows(
                self.table if self.given is None else self.given, spec, self.design.areas
            )
        return lay_out(self._encoded[key], parse_priors(spec.priors))

    @cached_property
    def priors(self) -> dict[str, str]:
        """The priors that the caller stated. Defaults are left out, since each is in its own term's units."""
        spec, fitted = self.design.spec, self.design.layout
        plain, defaults = self._laid_out(spec.model_copy(update={"priors": {}}))
        if plain == fitted:
            return {}
        stated = {key: prior for key, prior in spec.priors.items() if prior not in defaults.values()}
        is_whole = (
            stated == spec.priors or self._laid_out(spec.model_copy(update={"priors": stated}))[0] == fitted
        )
        return stated if is_whole else dict(spec.priors)

    @property
    def priors_by_term(self) -> dict[str, str]:
        """The stated priors, with a class's prior given term by term so that new terms do not get it."""
        priors = dict(self.priors)
        for recipe in self.design.recipes:
            if (prior := priors.pop(coefficient_key(recipe.parameter), None)) is not None:
                keys = (coefficient_key(recipe.parameter, term.label) for term in recipe.terms)
                priors = dict.fromkeys(keys, prior) | priors
        return priors

    @property
    def unitless_priors(self) -> dict[str, str]:
        return {key: prior for key, prior in self.priors.items() if prior.startswith("lkj")}

    def changed(self, **changes: Any) -> dict[str, Any]:
        """Returns the spec with these changes, without the priors of parameters that it then lacks."""
        spec = self.design.spec.model_copy(update={"priors": self.priors} | changes)
        if spec.formula != self.design.spec.formula:
            # A published intercept or spread holds only beside the terms that it was published with.
            tied = (*intercept_keys("mu"), *(each.name for each in self.design.layout.constants))
            kept = {k: v for k, v in spec.priors.items() if not (k in tied and v.startswith("constant"))}
            spec = spec.model_copy(update={"priors": kept})
        if (key := spec.model_dump_json()) not in self._proposed:
            self._proposed[key] = self._without_idle_priors(spec)
        return self._proposed[key].model_dump(mode="json", exclude_defaults=True)

    def _without_idle_priors(self, spec: RegressionSpec) -> RegressionSpec:
        if spec.priors and (priors := carried_priors(self.design.spec, spec)) is not None:
            return spec.model_copy(update={"priors": priors})
        while spec.priors:
            try:
                self._laid_out(spec)
                break
            except InputError as error:
                _, part, *rest = (error.pointer or "/").split("/")
                key = rest[0].replace("~1", "/").replace("~0", "~") if part == "priors" else None
                if key not in spec.priors:
                    break
                spec = spec.model_copy(update={"priors": {k: v for k, v in spec.priors.items() if k != key}})
        return spec

    def lines(self, most: int = MOST_COEFFICIENTS) -> list[str]:
        """Returns the mean's first terms, up to `most` coefficients in all."""
        terms, variables = [], self.design.variables
        for term in self.design.recipes[0].terms:
            if len(term.coefficients) <= most and not any(variables[key].means for key in term.variables):
                terms.append(":".join(term.variables))
                most -= len(term.coefficients)
        return terms


def group_text(grouping: Grouping) -> str:
    return ":".join(key.removeprefix("|") for key in grouping.variables)


def in_parameters(model: CheckedModel, terms: Mapping[str, Sequence[str]]) -> Remedy:
    """Adds terms to the formulas of these parameters, of which the mean is `mu`."""
    formulas = {"mu": model.design.spec.formula, **model.design.spec.parameter_formulas}
    formulas |= {name: editing.with_terms(formulas.get(name, "~ 1"), added) for name, added in terms.items()}
    priors = {key: prior for key, prior in model.priors_by_term.items() if key not in terms}
    action = "; ".join(
        f"adds {listed(added, quote=False)}{'' if name == 'mu' else f' to {name}'}"
        for name, added in terms.items()
    )
    return Remedy(
        action, model.changed(formula=formulas.pop("mu"), parameter_formulas=formulas, priors=priors)
    )


def _freed(
    design: Design, parameter: str, predictor: Covariate, as_codes: bool
) -> tuple[str | None, str | None]:
    """Returns the predictor's linear term in this parameter's formula, if any, and its replacement."""
    terms = terms_in(design, parameter)
    keys = {key: design.variables[key] for term in terms for key in term.variables}
    own = {key: each for key, each in keys.items() if each.columns == predictor.columns and not each.means}
    if any(each.levels or (each.spline and not as_codes) for each in own.values()) or (
        own and predictor.levels
    ):
        return None, None
    key = next(iter(own), None)
    if predictor.levels or len(predictor.distinct) == 2:
        return None, None if key else predictor.term
    if as_codes:
        return key, f"factor({predictor.term})"
    tied = [term for term in terms if len(term.variables) > 1] + terms_in(design, BY_THRESHOLD)
    if not any(key in term.variables for term in tied):
        return key, f"s({predictor.term})"
    # A smooth cannot stand in an interaction or go by threshold.
    return (None, None) if key and keys[key].polynomial else (key, _polynomial(predictor))


def _per_sd(model: CheckedModel, predictor: Covariate) -> dict[str, str]:
    """A smooth's slope is per SD, so a stated prior on the line is restated in those units."""
    label = model.design.variables[predictor.key].label if predictor.key else None
    slopes = [each for each in model.design.layout.predictors[0].coefficients if each.name == f"b_{label}"]
    if not (slopes and slopes[0].name in model.priors_by_term):
        return {}
    if slopes[0].prior.is_bounded or slopes[0].prior.is_horseshoe:
        return {}
    *shape, centre, scale = slopes[0].prior.arguments
    centre, scale = (float(f"{each * predictor.values.std():.3g}") for each in (centre, scale))
    sizes = np.clip([centre, scale], [-LARGEST, SMALLEST], LARGEST).tolist()
    prior = Prior(distribution=slopes[0].prior.distribution, arguments=(*shape, *sizes))
    return {f"b_s({label})": prior_text(prior)}


def curved(
    model: CheckedModel, bent: Sequence[tuple[Covariate, bool]], everywhere: bool = False
) -> Remedy | None:
    """Each predictor becomes a curve or, where it is paired with True, categories.

    That is in the mean and in any other formula that has it or, with `everywhere`, in every parameter.
    """
    design, priors, actions = model.design, model.priors_by_term, dict[str, None]()
    parameters = FAMILIES[design.spec.family].predictors
    formulas = {"mu": design.spec.formula, **design.spec.parameter_formulas}
    for predictor, as_codes in bent:
        for parameter in parameters:
            old, new = _freed(design, parameter, predictor, as_codes)
            if new is None or not (old or everywhere or parameter == "mu"):
                continue
            text = formulas.get(parameter, "~ 1")
            formulas[parameter] = (
                editing.with_variables(text, {old: new}) if old else editing.with_terms(text, [new])
            )
            priors.pop(parameter, None)
            actions[new] = None
        priors |= _per_sd(model, predictor)
    if not actions:
        return None
    action = f"uses {listed(actions, quote=False)}"
    if everywhere and len(parameters) > 1:
        action += " in each of its parameters"
    return Remedy(
        action, model.changed(formula=formulas.pop("mu"), parameter_formulas=formulas, priors=priors)
    )


def with_terms(model: CheckedModel, terms: Sequence[str]) -> Remedy:
    return in_parameters(model, {"mu": terms})


def _polynomial(predictor: Covariate) -> str:
    return f"poly({predictor.term}, {min(len(predictor.distinct) - 1, _DEGREE)})"


def interacting(
    model: CheckedModel, pairs: Sequence[Sequence[Covariate]], curves: Sequence[Covariate]
) -> Remedy:
    """Adds interactions. Each of `curves` becomes a polynomial, since a smooth cannot stand in one."""
    variables = model.design.variables
    polynomials = {
        each.key: each.key if variables[each.key].polynomial else _polynomial(each)
        for each in curves
        if each.key
    }
    terms = list(
        dict.fromkeys(":".join(polynomials.get(one.key or "", one.term) for one in pair) for pair in pairs)
    )
    formula = editing.with_terms(editing.with_variables(model.design.spec.formula, polynomials), terms)
    return Remedy(
        f"adds {listed(terms, quote=False)}", model.changed(formula=formula, priors=model.priors_by_term)
    )


def by_threshold(model: CheckedModel, uneven: Sequence[Covariate]) -> Remedy:
    """Switches to sratio with category-specific effects.

    Every term gets them if the terms are few, since equal effects mean something else in sratio.
    """
    design, most = model.design, _MOST_BY_THRESHOLD // len(model.design.layout.thresholds)
    # A smooth cannot go by threshold, and a polynomial can.
    curves = {
        each.key: _polynomial(each) for each in uneven if each.key and design.variables[each.key].spline
    }
    lines = [] if design.spec.family == "sratio" else model.lines(most)
    terms = [each for each in lines if each not in design.recipes[0].penalised]
    terms += [curves.get(each.key or "", each.key or each.term) for each in uneven]
    formula = editing.with_variables(design.spec.formula, curves)
    formula = editing.with_terms(formula, [f"cs({' + '.join(dict.fromkeys(terms))})"])
    spec = model.changed(family="sratio", formula=formula, priors=model.unitless_priors)
    return Remedy("gives each step from one level to the next its own effects", spec)


def grouped(model: CheckedModel, column: str) -> Remedy:
    formula = editing.with_terms(model.design.spec.formula, [f"(1 | {quoted_name(column)})"])
    missing = model.design.spec.missing
    if missing == "error" and model.table.get_column(column).has_nulls():
        missing = "level"
    return Remedy(
        f"gives each '{column}' an effect of its own", model.changed(formula=formula, missing=missing)
    )


def heavy_tailed(model: CheckedModel, grouping: Grouping) -> Remedy | None:
    group, old = group_text(grouping), model.design.spec.formula
    formula = editing.with_group(old, group, f'gr({group}, dist="student")')
    if parse(formula) == parse(old):
        return None
    return Remedy(
        f"lets a few levels of '{grouping.name}' lie far from the rest", model.changed(formula=formula)
    )
