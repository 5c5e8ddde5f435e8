"""The areas of `bym2()`, taken as the levels of a group so that they get a league table like any other.

An area's effect is its whole one, the smooth part and the independent part together. The average area is that
of the areas with rows, since the others may be many and far from any data.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import polars as pl

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.groups.average_level import average_sums, effect_distributions, is_factor
from riskfit.analyses.regression.groups.comparison import compared
from riskfit.analyses.regression.groups.level_likelihoods import shifted
from riskfit.analyses.regression.groups.outliers import same_group
from riskfit.analyses.regression.groups.ranks import level_blocks
from riskfit.analyses.regression.groups.table import GroupLevel, levels_from
from riskfit.analyses.regression.outcome import Outcome
from riskfit.analyses.regression.sums import Sum, plan_sum
from riskfit.arrays import Floats, Ints
from riskfit.listing import Columns, Listing, frame_of
from riskfit.model.design import Design, Grouping, Variable
from riskfit.model.layout import GroupTerm
from riskfit.model.matrices import PooledColumns, select_rows
from riskfit.model.neighbours import Neighbours
from riskfit.posterior.contrasts import Measure
from riskfit.posterior.estimates import Interval, estimate_columns, estimate_figures

# Any spatial term answers to this name too, unless a group has it.
ANY_AREA = "area"
_STAND_INS = 16

Part = TypeVar("Part")


@dataclass(frozen=True)
class AreaGroup:
    """A fit in which a spatial term has become a group, whose levels are the areas with rows."""

    fitted: FittedModel
    name: str
    areas: Neighbours
    positions: Ints  # of each level among the areas
    effects: Mapping[str, tuple[str, ...]]  # for each linear predictor with the term, those of all the areas


def _name(variable: Variable) -> str:
    return variable.label.removeprefix("bym2(").removesuffix(")")


def spatial_groups(design: Design) -> dict[str, Neighbours]:
    """The areas of each spatial term, by its name as a group: `tract`, or `row,column`."""
    return {_name(each): each.areas for each in design.variables.values() if each.areas}


def _without(parts: tuple[Part, ...], at: int) -> tuple[Part, ...]:
    return parts[:at] + parts[at + 1 :]


def area_group(fitted: FittedModel, name: str) -> AreaGroup | None:
    """Returns None if `name` is no spatial term's."""
    design, seen, spatial = fitted.design, fitted.observations, spatial_groups(fitted.design)
    # Slopes, or the intercepts of another parameter, may vary by the same areas.
    groups = {
        each.name: (each, held.level)
        for recipe, columns in zip(design.recipes, seen.matrices.predictors, strict=True)
        for each, held in zip(recipe.groupings, columns.groups, strict=True)
    }
    name = next(iter(spatial), name) if name == ANY_AREA and name not in groups | spatial else name
    if not (areas := spatial.get(name)):
        return None
    key = next(key for key, each in design.variables.items() if each.areas is areas)
    recipes, predictors = list(design.recipes), list(design.layout.predictors)
    columns, effects = list(seen.matrices.predictors), {}
    for number, recipe in enumerate(design.recipes):
        if key not in recipe.penalised:
            continue
        at, predictor, own = recipe.penalised.index(key), predictors[number], columns[number]
        term, area = predictor.penalised[at], own.penalised[at].level
        alike, level = groups.get(name) or (None, np.unique(area, return_inverse=True)[1])
        positions = area[np.unique(level, return_index=True)[1]]
        labels = alike.levels if alike else tuple(areas.areas[each] for each in positions.tolist())
        grouping = Grouping(
            name=name,
            variables=alike.variables if alike else (key,),
            columns=design.variables[key].columns,
            levels=labels,
            intercept=True,
            terms=(),
            correlated=False,
        )
        weights = tuple(term.weights[each] for each in positions.tolist())
        group = GroupTerm(group=name, levels=labels, sds=term.sds, correlations=(), lkj=1, effects=(weights,))
        recipes[number] = recipe.model_copy(
            update={"groupings": (grouping, *recipe.groupings), "penalised": _without(recipe.penalised, at)}
        )
        predictors[number] = predictor.model_copy(
            update={"groups": (group, *predictor.groups), "penalised": _without(predictor.penalised, at)}
        )
        held = PooledColumns(level, own.penalised[at].values)
        columns[number] = replace(own, groups=(held, *own.groups), penalised=_without(own.penalised, at))
        effects[recipe.parameter] = term.weights
    layout = design.layout.model_copy(update={"predictors": tuple(predictors)})
    grouped = replace(
        fitted,
        design=design.model_copy(update={"recipes": tuple(recipes), "layout": layout}),
        observations=replace(seen, matrices=replace(seen.matrices, predictors=tuple(columns))),
    )
    return AreaGroup(grouped, name, areas, positions, effects)


def _typical_rows(fitted: FittedModel, outcome: Outcome, average: Sum) -> Sum:
    """Averages a few rows, taken in proportion to their size. One will do where all give the same ratio."""
    layout, sizes = fitted.design.layout, average.factors.sum(axis=0)
    count = 1 if len(layout.predictors) == 1 and is_factor(outcome, layout.link) else _STAND_INS
    rows = np.searchsorted(np.cumsum(sizes), (np.arange(count) + 0.5) / count * sizes.sum())
    chosen = select_rows(average.matrices, rows)
    return plan_sum(outcome, chosen, np.ones(count), np.zeros(count, np.int64), 1).as_averages()


def borrowed_rates(
    group: AreaGroup,
    fitted: FittedModel,
    outcome: Outcome,
    average: Sum,
    areas: Ints,
) -> Iterator[tuple[slice, Floats, Floats]]:
    """For areas that have no rows, yields what typical rows would expect there and in an average area.

    Both are areas × draws, for a slice of `areas` at a time. `average` is a plan of `anonymous_rows`.
    """
    if not len(areas):
        return
    names, typical = same_group(fitted.design, group.name), _typical_rows(fitted, outcome, average)
    spreads = effect_distributions(fitted, outcome, average, names)
    rows = distributions(fitted.design.layout, typical.matrices, fitted.read, fitted.draws, names)
    expected = average_sums(fitted, outcome, typical, names, spreads)
    for part in level_blocks(len(areas), fitted.draws):
        shifts = {
            parameter: fitted.read([weights[at] for at in areas[part].tolist()])
            for parameter, weights in group.effects.items()
        }
        total = np.zeros((len(areas[part]), fitted.draws))
        for row, share in enumerate(typical.factors.toarray()[0]):
            predicted = rows.at(slice(row, row + 1))
            for parameter, shift in shifts.items():
                predicted = shifted(predicted, parameter, shift)
            total += share * outcome.expected(predicted)
        yield part, total, np.broadcast_to(expected, total.shape)


def with_every_area(
    group: AreaGroup,
    fitted: FittedModel,
    outcome: Outcome,
    expected: Sum,
    levels: Listing[GroupLevel],
    overall: float,
    measure: Measure,
    interval: Interval,
) -> Listing[GroupLevel]:
    """Adds the areas that have no data, with the figures that do not depend on an area's own rows."""
    has_data, frame = levels.frame["size"].to_numpy() > 0, levels.frame
    empty = np.setdiff1d(np.arange(len(group.areas.areas)), group.positions[has_data])
    rows = np.bincount(group.positions, frame["rows"].to_numpy(), len(group.areas.areas))
    parts = [frame.filter(has_data)]
    for part, own, average in borrowed_rates(group, fitted, outcome, expected.as_averages(), empty):
        found = compared(own, average, overall, measure)
        columns: Columns = {
            "level": [group.areas.areas[at] for at in empty[part].tolist()],
            "rows": rows[empty[part]],
            **dict.fromkeys(("size", "observed"), np.zeros(len(own))),
            **{
                name: estimate_columns(estimate_figures(each, interval)) for name, each in found.draws.items()
            },
            "p_above_average": found.p_above,
        }
        parts.append(levels_from(frame_of(columns)).frame)
    return Listing(
        GroupLevel, pl.concat(parts)[np.argsort(np.concatenate([group.positions[has_data], empty]))]
    )
