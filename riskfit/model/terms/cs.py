"""`cs(x)`: terms of an ordered response that have an effect for each threshold.

Each threshold gets a linear predictor of its own, with the same columns and the threshold as its intercept.
"""

from collections.abc import Mapping

from riskfit.errors import InputError, pointing
from riskfit.model.design import Recipe
from riskfit.model.families.family import Family, specific_name
from riskfit.model.formula.terms import Side
from riskfit.model.spec import formula_path


def check_family(sides: Mapping[str, Side], family: Family) -> None:
    for parameter, side in sides.items():
        if side.specific and parameter != "mu":
            with pointing(*formula_path(parameter)):
                raise InputError("bad_term", "cs() belongs in the main formula of the family sratio.")
    if sides["mu"].specific and not (family.ordinal and family.ordinal.is_sequential):
        why = "its probabilities could fall below zero" if family.ordinal else "it has no thresholds"
        detail = f"The family {family.name} takes no cs(), since {why}. For ordered levels, use sratio."
        raise InputError("bad_term", detail, "/family")


def split(recipe: Recipe, side: Side, thresholds: int) -> list[Recipe]:
    """The recipe without its cs() terms, and then one for each threshold if it had any.

    The terms were coded together, so in `cs(a) + a:b` the interaction leaves out what `a` spans.
    """
    keys = {tuple(part.key for part in written) for written in side.specific}
    specific = tuple(term for term in recipe.terms if term.variables in keys)
    if not specific:
        return [recipe]
    shared = recipe.model_copy(update={"terms": tuple(term for term in recipe.terms if term not in specific)})
    return [shared] + [
        Recipe(
            parameter=specific_name(k), intercept=True, terms=specific, groupings=(), penalised=(), offsets=()
        )
        for k in range(thresholds)
    ]


def coefficient_keys(threshold: int, name: str, term: str) -> tuple[str, list[str]]:
    """A coefficient's name, as in brms, and the broader keys that reach its prior."""
    return f"bcs_{name}[{threshold + 1}]", [f"bcs_{name}", f"bcs_{term}", "bcs", "b"]
