"""The columns and groups that can move a model's average outcome, and the bands that a column splits into."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.predictions import Cell
from riskfit.analyses.regression.outcome import outcome_of
from riskfit.arrays import Floats, Ints
from riskfit.charts.figures import value_names
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in, quoted_name
from riskfit.jobs import Input
from riskfit.model.design import Design, Recipe, Variable
from riskfit.model.families import FAMILIES

MOST_LEVELS = 20
OTHERS = "(all others)"


def recipes_of_mean(design: Design) -> list[Recipe]:
    """Returns the formulas that the average outcome depends on. The others only set the spread."""
    label, family = outcome_of(design, None).label, FAMILIES[design.layout.family]
    spreads = [extra.name for extra in family.extras if extra.role == "dispersion"]
    moves = family.spread_moves_mean or (label.fitted_as and label.statistic == "mean")
    # The spread moves a risk by some time, as it does any percentile.
    moves = moves or design.response.is_time
    return [each for each in design.recipes if moves or each.parameter not in spreads]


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


def terms_over(design: Design, column: str) -> list[str]:
    """Names the terms over time, such as `ar1(year)`, that take their periods from the column."""
    return [each.label for each in design.variables.values() if each.is_over_time and column in each.columns]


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
    series = filter(None, (design.variables[key].series for each in recipes for key in each.penalised))
    return (
        bool(variables_reading(design, column))
        or any(column in design.variables[key].columns for each in series for key in each.by)
        or any(column in each.columns for each in design.variables.values() if each.areas)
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


@dataclass(frozen=True)
class Bands:
    # A level as its own value, and a range as text such as "18 to 35". Missing values come last, as None.
    names: list[Cell]
    member: Ints  # each row's position in `names`


def bands(design: Design, column: pl.Series, weights: Floats, most_ranges: int) -> Bands:
    """Splits a column into levels or ranges. A factor goes by level, and its rarest levels are pooled."""
    values = column.alias("")
    distinct = values.drop_nulls().unique().sort()
    rank = values.rank("dense").fill_null(len(distinct) + 1).to_numpy().astype(np.int64) - 1
    sizes = np.bincount(rank, weights)[: len(distinct)].astype(float)
    is_factor = any(
        each.levels and each.expression == quoted_name(column.name) for each in design.variables.values()
    )
    has_range = any(each.name == column.name and each.minimum is not None for each in design.inputs)
    if (values.dtype in (pl.String, pl.Boolean) and not has_range) or len(distinct) <= (
        MOST_LEVELS if is_factor else most_ranges
    ):
        names, band = _levels(distinct, sizes)
    else:
        names, band = _ranges(distinct, sizes, most_ranges)
    member = np.append(band, len(names))[rank]
    return Bands([*names, None] if values.has_nulls() else names, member)


def _levels(distinct: pl.Series, sizes: Floats) -> tuple[list[Cell], Ints]:
    if len(distinct) <= MOST_LEVELS:
        return distinct.to_list(), np.arange(len(distinct))
    commonest = np.sort(np.argsort(-sizes, kind="stable")[: MOST_LEVELS - 1])
    band = np.full(len(distinct), len(commonest))
    band[commonest] = np.arange(len(commonest))
    return [*distinct.gather(commonest), OTHERS], band


def _ranges(distinct: pl.Series, sizes: Floats, most: int) -> tuple[list[Cell], Ints]:
    """Cuts numbers into ranges of about equal size. Equal values stay together, which can leave fewer."""
    midpoints = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    _, firsts, band = np.unique((midpoints * most).astype(np.int64), return_index=True, return_inverse=True)
    ends = zip(distinct.gather(firsts), distinct.gather(np.append(firsts[1:], len(band)) - 1), strict=True)
    return [low if low == high else " to ".join(value_names(low, high)) for low, high in ends], band
