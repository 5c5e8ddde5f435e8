"""Which of a model's columns and groups can move its average outcome, and which of them interact."""

from riskfit.analyses.regression.outcome import outcome_of
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.jobs import Input
from riskfit.model.design import Design, Recipe, Variable

# The other families' means are the same whatever their spread.
_SPREAD_MOVES_MEAN = ("lognormal", "hurdle_negbinomial")


def recipes_of_mean(design: Design) -> list[Recipe]:
    """Returns the formulas that the average outcome depends on. The others only set the spread."""
    label = outcome_of(design, None).label
    moves = design.layout.family in _SPREAD_MOVES_MEAN or (label.fitted_as and label.statistic == "mean")
    return [each for each in design.recipes if moves or each.parameter not in ("sigma", "shape", "phi")]


def compared_groups(design: Design) -> list[str]:
    """Names the groups whose levels can differ in their average outcome."""
    return list({each.name: None for recipe in recipes_of_mean(design) for each in recipe.groupings})


def terms_of_mean(design: Design) -> list[list[Variable]]:
    """Returns the variables of each term that the average outcome depends on, varying slopes included."""
    return [
        [design.variables[key] for key in term.variables]
        for recipe in recipes_of_mean(design)
        for term in (*recipe.terms, *(term for grouping in recipe.groupings for term in grouping.terms))
    ]


def variables_reading(design: Design, column: str) -> list[Variable]:
    """Returns the variables through which the column moves the average. A group's mean is not one."""
    found = {each.label: each for term in terms_of_mean(design) for each in term if not each.means}
    return [each for each in found.values() if column in each.columns]


def predictors(design: Design) -> list[Input]:
    """Returns the columns that move the average, without those that only name a group or give a size."""
    used = {
        name for term in terms_of_mean(design) for each in term if not each.means for name in each.columns
    }
    return [each for each in design.inputs if each.name in used]


def moves_mean(design: Design, column: str) -> bool:
    """Tells whether the average outcome can depend on the column at all, in whatever role."""
    recipes = recipes_of_mean(design)
    sizes = filter(None, [design.response.trials, *(text for each in recipes for text in each.offsets)])
    return (
        bool(variables_reading(design, column))
        or any(column in grouping.columns for each in recipes for grouping in each.groupings)
        or any(column in names_in(parse(text)) for text in sizes)
    )


def moderators(design: Design, column: str) -> list[tuple[str, ...]]:
    """Returns, for each term in which the column interacts with others, those other columns."""
    terms = ([name for each in term for name in each.columns] for term in terms_of_mean(design))
    others = (
        tuple(dict.fromkeys(name for name in term if name != column)) for term in terms if column in term
    )
    return [names for names in dict.fromkeys(others) if names]
