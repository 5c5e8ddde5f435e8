"""Matches the dataset that a spec gives as `neighbours` to the column of the table that holds the areas."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.tree import Name, names_in
from riskfit.model.formula.formula import Formula
from riskfit.model.formula.terms import Side
from riskfit.model.levels import positions
from riskfit.model.neighbours import Neighbours, area_positions, from_pairs
from riskfit.model.spec import pointing
from riskfit.wording import listed


def _overlap(neighbours: Neighbours, values: pl.Series) -> float:
    """The share of all the areas and values that are both, or 0 if most of the values are no area."""
    distinct = values.drop_nulls().unique()
    if not 0 < len(distinct) <= 2 * len(neighbours.areas):
        return 0
    unknown = len(positions(neighbours.levels, distinct)[1])
    return 0 if 2 * unknown > len(distinct) else (len(distinct) - unknown) / (len(neighbours.areas) + unknown)


def _area_column(
    neighbours: Neighbours, table: pl.DataFrame, groups: Collection[str], headers: Collection[str]
) -> str:
    """Areas that are numbered from 1 share labels with any count or month, so the closest match wins."""
    merits = {
        column.name: overlap * (1 + (column.name in groups) + (column.name in headers))
        for column in table
        if column.dtype not in (pl.Boolean, pl.Date) and (overlap := _overlap(neighbours, column))
    }
    if not merits:
        detail = (
            f"No column of the dataset holds the areas that the neighbours name, such as "
            f"{listed(neighbours.areas[:3])}. Spell the areas alike in both."
        )
        raise InputError("unknown_area", detail)
    most = max(merits.values())
    if len(best := [name for name, merit in merits.items() if merit == most]) > 1:
        detail = (
            f"{listed(best)} match the areas that the neighbours name equally well. Give the first column of "
            "the neighbours the name of the one that you mean."
        )
        raise InputError("ambiguous_area", detail)
    return best[0]


def match_neighbours(
    given: pl.DataFrame, table: pl.DataFrame, groups: Collection[str], measures: Collection[str]
) -> Neighbours:
    """Finds the areas' column, which is likelier to be one of `groups` and is none of `measures`."""
    with pointing("neighbours"):
        neighbours = from_pairs(given)
        others = [column for column in table if column.name not in measures]
        name = _area_column(neighbours, pl.DataFrame(others), groups, given.columns)
        area_positions(neighbours, table.get_column(name).drop_nulls().unique().sort(), name)
    return neighbours.model_copy(update={"columns": (name,)})


def _of_term(given: pl.DataFrame, columns: Sequence[str]) -> Neighbours:
    with pointing("neighbours"):
        return from_pairs(given).model_copy(update={"columns": tuple(columns)})


def model_neighbours(
    given: pl.DataFrame, table: pl.DataFrame, formula: Formula, sides: Mapping[str, Side]
) -> Neighbours:
    """The areas are those of `bym2()`, which checks them itself, or else of the column that matches best."""
    for written in (each for side in sides.values() for each in side.variables()):
        if written.key.startswith("bym2("):
            return _of_term(given, [name for name in names_in(written.expression) if name in table])
    nodes = [each.expression for side in sides.values() for each in side.groups()]
    groups = [node.name for node in nodes if isinstance(node, Name)]
    measured = [formula.response, formula.trials, formula.weights]
    measured += [each.expression for side in sides.values() for each in side.offsets]
    return match_neighbours(given, table, groups, [name for n in measured if n for name in names_in(n)])
