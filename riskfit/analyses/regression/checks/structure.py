"""Faults in a model's terms: a bend, an interaction, or a predictor acting where the model lacks it.

Every possible addition is given a score test. The clearest is then taken as fitted before the rest are tested
again, so that one fault is not also reported as its likeness.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations, product

import numpy as np
from scipy.special import chdtrc

from riskfit.analyses.regression.checks import remedies
from riskfit.analyses.regression.checks.next_family import changing_effects
from riskfit.analyses.regression.checks.predictors import BY_THRESHOLD, Covariate, row_sizes, terms_in
from riskfit.analyses.regression.checks.remedies import CheckedModel, Remedy, finding
from riskfit.analyses.regression.checks.scores import FittedColumns, RowScores, Test
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats, Ints
from riskfit.codes import FindingCode
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import quoted_name
from riskfit.findings import Finding
from riskfit.model.areas import spatial_term
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.terms.group_mean import is_over
from riskfit.wording import listed

# The chance that a sound model gets each kind of finding.
FALSE_ALARMS = 0.003
# A study acts on weaker evidence of these, since the cure costs little and the fault can reverse an effect.
_SUSPICIONS = {
    "group_confounding": 0.1,
    "non_proportional_odds": 0.05,
    "uneven_zeros": 0.05,
    "unequal_spread": 0.02,
}
# The smallest faults that matter, as the root mean square of the shift in a linear predictor.
_LEAST_SHIFTS = {
    "nonlinearity": 0.05,
    "rate_depends_on_size": 0.075,
    "interaction": 0.075,
    "non_proportional_odds": 0.075,
    "non_proportional_hazards": 0.1,
    "uneven_zeros": 0.1,
    "group_confounding": 0.1,  # of the zeros
    "unequal_spread": 0.1,
}
# In posterior SDs of the coefficient.
_LEAST_SWAY = 0.5
_MOST_PAIRED, _MOST_PAIR_COLUMNS = 16, 40
_MOST_FAULTS = 12
# More values than this, as ages have, are tried as categories only where their errors jump about.
_FEW_CODES, _JAGGED = 20, 0.01
_MOST_PAIRED_WITH_CURVES = 8


@dataclass(frozen=True)
class Addition:
    """Columns that a model might lack."""

    code: FindingCode
    predictors: tuple[Covariate, ...]
    parameters: tuple[str, ...]
    columns: Callable[[], Floats]  # made when needed, since all of them together would be large
    term: str = ""
    as_codes: bool = False
    is_curved: bool = False  # of an interaction: whether its first predictor bends


def _has(design: Design, parameter: str, *predictors: Covariate) -> bool:
    """Whether some term of this parameter's formula has all the predictors."""
    wanted = {column for each in predictors for column in each.columns}
    return any(
        wanted <= set(term.columns) and not any(design.variables[key].means for key in term.variables)
        for term in terms_in(design, parameter)
    )


def _is_jagged(predictor: Covariate, scores: RowScores) -> bool:
    """Whether the errors at neighbouring values differ by more than chance, which no curve would explain."""
    position = predictor.position
    information = np.bincount(position, scores.information["mu", "mu"]) + 1e-300
    steps = np.diff(np.bincount(position, scores.observed["mu"]) / information)
    squares = steps**2 / (1 / information[1:] + 1 / information[:-1]) / scores.dispersion("mu")
    # Neighbouring steps share a value, which costs a third of the degrees of freedom.
    return bool(chdtrc(2 / 3 * len(steps), 2 / 3 * squares.sum()) <= _JAGGED)


def _bends(design: Design, predictors: Sequence[Covariate], scores: RowScores) -> Iterator[Addition]:
    for each in predictors:
        if each.key is None:
            if each.is_size and not _has(design, "mu", each):
                yield Addition(
                    "rate_depends_on_size", (each,), ("mu",), partial(getattr, each, "line"), each.term
                )
        elif not each.levels and len(each.distinct) > 2:
            if not design.variables[each.key].spline:
                yield Addition(
                    "nonlinearity",
                    (each,),
                    ("mu",),
                    partial(getattr, each, "curve"),
                    as_codes=each.may_be_codes and len(each.distinct) <= 5,
                )
            count = len(each.distinct)
            if each.may_be_codes and count > 5 and (count <= _FEW_CODES or _is_jagged(each, scores)):
                yield Addition("nonlinearity", (each,), ("mu",), each.categories, as_codes=True)


def _products(one: Covariate, other: Covariate, is_curved: bool = False) -> Floats:
    x = one.curve[:, 1:] if is_curved else one.line
    return ((x - x.mean(axis=0)).T[:, None] * other.line.T).reshape(-1, len(x)).T


def _interactions(design: Design, predictors: Sequence[Covariate]) -> Iterator[Addition]:
    for one, other in combinations([each for each in predictors if each.key][:_MOST_PAIRED], 2):
        is_small = one.line.shape[1] * other.line.shape[1] <= _MOST_PAIR_COLUMNS
        if is_small and not _has(design, "mu", one, other):
            yield Addition("interaction", (one, other), ("mu",), partial(_products, one, other))
    # An effect may be one way in mid-range and the other at both ends, which no line would show.
    for one, other in permutations([each for each in predictors if each.key][:_MOST_PAIRED_WITH_CURVES], 2):
        is_polynomial = design.variables[one.key or ""].polynomial
        if one.levels or len(one.distinct) < 3 or other.line.shape[1] > 3:
            continue
        if not (is_polynomial and _has(design, "mu", one, other)):
            columns = partial(_products, one, other, is_curved=True)
            yield Addition("interaction", (one, other), ("mu",), columns, is_curved=True)


def _in_other_parameters(
    design: Design, predictors: Sequence[Covariate], fitted: FittedColumns
) -> Iterator[Addition]:
    for each in predictors:
        line = partial(getattr, each, "line")
        for extra in FAMILIES[design.layout.family].extras:
            if extra.takes_formula and not design.response.errors and not _has(design, extra.name, each):
                code: FindingCode = "uneven_zeros" if extra.role == "mixing" else "unequal_spread"
                yield Addition(code, (each,), (extra.name,), line, each.term)
        if fitted.scores.thresholds and not each.is_size and not _has(design, BY_THRESHOLD, each):
            code = "non_proportional_hazards" if design.layout.knots else "non_proportional_odds"
            yield Addition(code, (each,), fitted.scores.thresholds, line)


def _levels(design: Design, sample: Sample) -> Iterator[tuple[tuple[str, ...], str, Ints]]:
    """The variables, written name and rows' levels of each group or spatial term that has intercepts."""
    recipe, columns = design.recipes[0], sample.matrices.predictors[0]
    for grouping, group in zip(recipe.groupings, columns.groups, strict=True):
        if grouping.intercept:
            yield grouping.variables, remedies.group_text(grouping), group.level
    for key, held in zip(recipe.penalised, columns.penalised, strict=True):
        if (areas := (variable := design.variables[key]).areas) and parse(key) == parse(spatial_term(areas)):
            yield (key,), ":".join(map(quoted_name, variable.columns)), held.level


def _group_means(design: Design, predictors: Sequence[Covariate], sample: Sample) -> Iterator[Addition]:
    """A predictor can go with the groups' effects on the mean, and with those on the share of zeros."""
    shares = [extra.name for extra in FAMILIES[design.layout.family].extras if extra.role == "mixing"]
    weights = row_sizes(design, sample)
    for (keys, name, level), parameter, each in product(_levels(design, sample), ["mu", *shares], predictors):
        variables = (design.variables[key] for term in terms_in(design, parameter) for key in term.variables)
        is_taken = any(
            one.means and one.columns == each.columns and is_over(design, one.means, keys)
            for one in variables
        )
        if is_taken or not (each.key and _has(design, parameter, each)):
            continue
        x = each.line - weights @ each.line / weights.sum()
        sizes = np.maximum(np.bincount(level, weights), 1e-300)
        means = np.column_stack([np.bincount(level, weights * column) / sizes for column in x.T])
        # A predictor that never changes within a level has no effect within to give.
        if 1e-4 < (sizes @ means**2).sum() / (weights @ x**2).sum() < 0.999:
            term = f"group_mean({each.term}, {name})"
            if not any(
                keys in [*(one.variables for one in recipe.groupings), *((key,) for key in recipe.penalised)]
                for recipe in design.recipes
                if recipe.parameter == parameter
            ):
                term += f" + (1 | {name})"
            columns = partial(means.__getitem__, level)
            yield Addition("group_confounding", (each,), (parameter,), columns, term)


def _matters(design: Design, fitted: FittedColumns, addition: Addition, test: Test) -> bool:
    if addition.code == "group_confounding" and addition.parameters == ("mu",):
        columns = [
            set(term.columns) == set(addition.predictors[0].columns)
            and not design.variables[term.variables[0]].means
            for term in design.recipes[0].terms
            for _ in term.coefficients
        ]
        return bool(test.sway[columns].max() >= _LEAST_SWAY) if any(columns) else test.gain > 0
    information = [fitted.scores.information[name, name] for name in addition.parameters]
    # A shift counts on the link's scale or, where rows are precise or measured in units, in a row's SDs.
    in_sds = 4.0 * len(information[0])
    is_in_units = addition.parameters == ("mu",) and design.layout.link == "identity"
    total = in_sds if is_in_units else min(in_sds, *(each.sum() for each in information))
    return bool(test.gain >= _LEAST_SHIFTS[addition.code] ** 2 * total)


def _faults(
    design: Design, fitted: FittedColumns, additions: Sequence[Addition]
) -> Iterator[tuple[Addition, bool]]:
    """Yields each fault, with whether it is certain enough for a finding."""
    tries = Counter(each.code for each in additions)
    for _ in range(_MOST_FAULTS):
        chances = []
        for each in additions:
            test = fitted.test(each.parameters, each.columns(), sway=each.code == "group_confounding")
            chance = test.p * tries[each.code]
            if chance <= _SUSPICIONS.get(each.code, FALSE_ALARMS) and _matters(design, fitted, each, test):
                chances.append((chance, -test.gain, each))
        if not chances:
            return
        (chance, _, clearest), *others = sorted(chances, key=lambda entry: entry[:2])
        yield clearest, chance <= FALSE_ALARMS
        additions = [each for _, _, each in others]
        fitted = fitted.including(clearest.parameters, clearest.columns())


def _in_formulas(model: CheckedModel, found: Sequence[Addition]) -> Remedy:
    terms: dict[str, dict[str, None]] = {}
    for each in found:
        terms.setdefault(each.parameters[0], {})[each.term] = None
    return remedies.in_parameters(model, {name: list(added) for name, added in terms.items()})


def _finding(model: CheckedModel, code: FindingCode, found: Sequence[Addition]) -> Finding:
    predictors = {each.predictors[0].label: each.predictors[0] for each in found}
    names, terms = listed(predictors), list(dict.fromkeys(each.term for each in found))
    if code == "nonlinearity":
        detail = (
            f"The outcomes do not follow the line that the model draws along {names}: they lie above the "
            "fit at some values and below it at others, so its effects there are wrong."
        )
        as_codes = {
            label: any(each.as_codes for each in found if each.predictors[0].label == label)
            for label in predictors
        }
        return finding(
            code,
            detail,
            remedies.curved(model, [(each, as_codes[label]) for label, each in predictors.items()]),
        )
    if code == "rate_depends_on_size":
        detail = (
            f"Rows with a larger {names} have another rate than small ones, which the model does not allow. "
            "Its predictions for large rows are off, and so may be its overall rate."
        )
        return finding(code, detail, remedies.with_terms(model, terms))
    if code == "interaction":
        pairs = "; ".join(
            f"that of {listed([each.predictors[0].label])} on {listed([each.predictors[1].label])}"
            for each in found
        )
        detail = f"The model leaves out that one predictor's effect depends on another: {pairs}."
        curves = [each.predictors[0] for each in found if each.is_curved]
        return finding(code, detail, remedies.interacting(model, [each.predictors for each in found], curves))
    if code == "group_confounding":
        detail = (
            f"Groups that differ in {names} also differ in their outcomes for other reasons. The model "
            "mixes that up with the effect within a group, which may be larger, smaller or the opposite."
        )
        return finding(code, detail, _in_formulas(model, found), "Its effects are those within a group.")
    if code == "non_proportional_hazards":
        detail = (
            f"The effect of {names} on the hazard changes with time, "
            "and the model takes it to stay the same. "
            "Its hazard ratio is an average over follow-up, and its risks at early or late times are off."
        )
        return finding(code, detail, changing_effects(model, [each.term for each in predictors.values()]))
    if code == "non_proportional_odds":
        detail = (
            f"The model takes {names} to move all the levels in step, but some move more than others, or "
            "the other way. Its effect on one level, such as the highest, can be wrong even in direction."
        )
        return finding(code, detail, remedies.by_threshold(model, list(predictors.values())))
    if code == "unequal_spread" and model.design.response.is_time:
        detail = (
            f"The effect of {names} changes with time, in a way that the model does not allow. No single "
            "ratio describes it, and the risks at early or late times are off."
        )
        return finding(code, detail, _in_formulas(model, found))
    fault = "predictions are too tight" if model.design.spec.survey else "intervals are too narrow"
    detail = (
        f"How often the outcome is at its limit depends on {names} in a way that the model does not allow, "
        "so part of the effect is missed."
        if code == "uneven_zeros"
        else f"How widely the outcomes scatter depends on {names}, which the model does not allow. Its "
        f"{fault} for some rows and too wide for others."
    )
    return finding(code, detail, _in_formulas(model, found))


def structure_findings(
    model: CheckedModel, sample: Sample, predictors: Sequence[Covariate], fitted: FittedColumns
) -> tuple[list[Finding], list[Finding]]:
    """Returns the findings, and the suspicions: faults on evidence too weak to show a reader."""
    design = model.design
    additions = [
        *_bends(design, predictors, fitted.scores),
        *_interactions(design, predictors),
        *_in_other_parameters(design, predictors, fitted),
        *_group_means(design, predictors, sample),
    ]
    faults = list(_faults(design, fitted, additions))
    findings: tuple[list[Finding], list[Finding]] = [], []
    for code in dict.fromkeys(each.code for each, _ in faults):
        found = [each for each, _ in faults if each.code == code]
        is_certain = any(certain for each, certain in faults if each.code == code)
        findings[not is_certain].append(_finding(model, code, found))
    return findings
