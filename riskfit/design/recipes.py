"""From one formula's terms to the recipe for its columns."""

from collections.abc import Mapping, Sequence

from riskfit.design.design import Grouping, Recipe, Variable
from riskfit.design.encoding import Encoder
from riskfit.design.limits import MAX_COEFFICIENTS, MAX_EFFECTS, MAX_GROUP_TERMS, MAX_VARYING, check_size
from riskfit.design.terms import code_terms
from riskfit.errors import InputError
from riskfit.families.family import specific_name
from riskfit.formula.terms import Side, Varying, term_label
from riskfit.formula.variables import Variable as Written


def group_key(written: Written) -> str:
    """Apart from the predictors' keys, since one column can be both a number and a group."""
    return f"|{written.key}"


def varying_names(grouping: Grouping) -> list[str]:
    return ["Intercept"] * grouping.intercept + [
        name for term in grouping.terms for name in term.coefficients
    ]


def make_recipes(
    parameter: str, side: Side, offsets: tuple[str, ...], encoder: Encoder, thresholds: int
) -> list[Recipe]:
    """The formula's own and then, if it has cs() terms, one for each threshold."""
    if not (side.intercept or side.terms or side.varying):
        raise InputError(
            "bad_term", "The formula has nothing to estimate. For an intercept alone, write '~ 1'."
        )
    check_size(len(side.varying), MAX_GROUP_TERMS, "group terms in one formula", "Use fewer.")
    groupings = tuple(_grouping(varying, encoder) for varying in side.varying)
    _refuse_repeats(groupings)
    coded = list(zip(side.terms, code_terms(side.terms, side.intercept, encoder.variables), strict=True))
    own = Recipe(
        parameter=parameter,
        intercept=side.intercept,
        terms=tuple(term for written, term in coded if written not in side.specific),
        groupings=groupings,
        smooths=tuple(term[0].key for term in side.terms if term[0].form == "smooth"),
        offsets=offsets,
    )
    specific = tuple(term for written, term in coded if written in side.specific)
    return [own] + [
        Recipe(
            parameter=specific_name(k), intercept=True, terms=specific, groupings=(), smooths=(), offsets=()
        )
        for k in range(thresholds if specific else 0)
    ]


def check_totals(recipes: Sequence[Recipe], variables: Mapping[str, Variable]) -> None:
    splines = [spline for recipe in recipes for key in recipe.smooths if (spline := variables[key].spline)]
    coefficients = sum(len(term.coefficients) for recipe in recipes for term in recipe.terms)
    weights = sum(len(spline.knots) - 2 for spline in splines)
    check_size(coefficients + weights, MAX_COEFFICIENTS, "coefficients", "Use fewer terms.")
    effects = sum(len(g.levels) * len(varying_names(g)) for recipe in recipes for g in recipe.groupings)
    check_size(effects, MAX_EFFECTS, "group effects", "Use coarser groups or fewer varying coefficients.")


def _grouping(varying: Varying, encoder: Encoder) -> Grouping:
    name, keys = term_label(varying.group), tuple(group_key(part) for part in varying.group)
    _, levels = encoder.members(keys)
    if len(levels) < 2:
        detail = f"The group '{name}' has one level, '{levels[0][:80]}', so nothing can vary between groups."
        raise InputError("single_group", f"{detail} Remove its term.")
    grouping = Grouping(
        name=name,
        variables=keys,
        columns=tuple(dict.fromkeys(column for key in keys for column in encoder.variables[key].columns)),
        levels=tuple(levels),
        intercept=varying.intercept,
        terms=code_terms(varying.terms, varying.intercept, encoder.variables),
        correlated=varying.correlated,
        distribution=varying.distribution,
    )
    advice = "For a factor f with many levels, write (1 | group:f) in place of (f | group)."
    check_size(len(varying_names(grouping)), MAX_VARYING, f"coefficients that vary by '{name}'", advice)
    return grouping


def _refuse_repeats(groupings: Sequence[Grouping]) -> None:
    seen = set()
    for grouping in groupings:
        parts = {frozenset(term.variables): term.label for term in grouping.terms}
        for variables, name in (
            {frozenset[str](): "Intercept"} if grouping.intercept else {}
        ).items() | parts.items():
            if (frozenset(grouping.variables), variables) in seen:
                raise InputError(
                    "duplicate_group_term",
                    f"'{name}' varies by '{grouping.name}' in two terms. Keep one: (x | g) includes "
                    "an intercept, which (0 + x | g) leaves out, and (1 | a/b) includes (1 | a).",
                )
            seen.add((frozenset(grouping.variables), variables))
