"""Matches a spec's `neighbours` or `grid` to the table, and finds each row's area."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError, pointing
from riskfit.expressions.tree import Name, Node, names_in, quoted_name
from riskfit.model.design import Design, Grouping, term_areas
from riskfit.model.formula.formula import Formula
from riskfit.model.formula.terms import Side
from riskfit.model.levels import Levels, levels_of, positions
from riskfit.model.matrices import Observations
from riskfit.model.neighbours import (
    Neighbours,
    area_positions,
    cell_positions,
    from_boundaries,
    from_grid,
    from_pairs,
    of_column,
    padded_like,
)
from riskfit.tables.boundaries import GEOMETRY, is_boundaries
from riskfit.tables.roles import any_column
from riskfit.wording import listed, quoted

ONE_KIND_OF_AREA = "Give `neighbours` or `grid`, but not both."


def _overlap(areas: Levels, values: pl.Series) -> float:
    """The share of all the areas and values that are both, or 0 if most of the values are no area."""
    distinct = values.drop_nulls().unique()
    if not 0 < len(distinct) <= 2 * len(areas.labels):
        return 0
    unknown = len(positions(padded_like(areas, distinct), distinct)[1])
    return 0 if 2 * unknown > len(distinct) else (len(distinct) - unknown) / (len(areas.labels) + unknown)


def _area_column(
    table: pl.DataFrame, named: Mapping[str, Levels], groups: Collection[str], headers: Collection[str]
) -> str | None:
    """`named` holds the areas that each column would have to match.

    Areas that are numbered from 1 share labels with any count or month, so the closest match wins.
    """
    merits = {
        name: overlap * (1 + (name in groups) + (name in headers))
        for name, areas in named.items()
        if table.schema[name] not in (pl.Boolean, pl.Date)
        and (overlap := _overlap(areas, table.get_column(name).alias("")))
    }
    most = max(merits.values(), default=0)
    if len(best := [name for name, merit in merits.items() if merit == most]) > 1:
        detail = (
            f"{listed(best)} match the areas equally well. Leave only the name of the one that you mean in "
            "the neighbours: as the first column of a table of pairs, or as a property of the boundaries."
        )
        raise InputError("ambiguous_area", detail)
    return next(iter(best), None)


def _of_pairs(pairs: pl.DataFrame, table: pl.DataFrame, groups: Collection[str]) -> tuple[str, Neighbours]:
    neighbours = from_pairs(pairs)
    named = dict.fromkeys(table.columns, neighbours.levels)
    if (name := _area_column(table, named, groups, pairs.columns)) is None:
        detail = (
            f"No column of the dataset holds the areas that the neighbours name, such as "
            f"{listed(neighbours.areas[:3])}. Spell the areas alike in both."
        )
        raise InputError("unknown_area", detail)
    return name, neighbours


def _shared_property(boundaries: pl.DataFrame, table: pl.DataFrame, groups: Collection[str]) -> str:
    """Of several, such as a tract and its borough, it is the one that tells the most areas apart."""
    properties = [name for name in boundaries.columns if name != GEOMETRY]
    if not (shared := [name for name in properties if name in table]):
        detail = (
            f"No column of the dataset is named like a property of the boundaries: {listed(properties)}. "
            "Rename the column that holds the areas, or the property."
        )
        raise InputError("unknown_property", detail)

    areas = {name: levels_of(boundaries.get_column(name).alias("").drop_nulls()) for name in shared}
    most = max(len(each.labels) for each in areas.values())

    def merit(name: str) -> tuple[bool, bool, bool, int, bool]:
        count, kind = len(areas[name].labels), areas[name].type
        # Tracts that are misspelt must be refused, and not passed over for their boroughs.
        matches = 2 * count >= most and _overlap(areas[name], table.get_column(name).alias("")) > 0
        return matches, matches and name in groups, kind != "number", count, kind == "text"

    return max(shared, key=merit)


def match_neighbours(
    given: pl.DataFrame, table: pl.DataFrame, groups: Collection[str], measures: Collection[str]
) -> Neighbours:
    """Finds the areas' column, which is likelier to be one of `groups` and is none of `measures`."""
    others = pl.DataFrame([column for column in table if column.name not in measures])
    with pointing("neighbours"):
        if is_boundaries(given):
            neighbours = from_boundaries(given, name := _shared_property(given, others, groups))
        else:
            name, neighbours = _of_pairs(given, others, groups)
        neighbours = of_column(neighbours, table, name)
        area_positions(neighbours, table.get_column(name).alias("").drop_nulls().unique().sort(), name)
    return neighbours


def _coordinates(table: pl.DataFrame, names: Sequence[str]) -> Floats:
    """2 × rows, with NaN where a coordinate is missing."""
    return np.stack([table.get_column(name).alias("").cast(pl.Float64).to_numpy() for name in names])


def grid_neighbours(table: pl.DataFrame, names: Sequence[str]) -> Neighbours:
    with pointing("grid"):
        for name in names:
            if not (values := any_column(table, name).alias("")).dtype.is_numeric() or not values.count():
                raise InputError(
                    "wrong_type", f"A grid's coordinates are numbers, and {quoted(name)} has none."
                )
        places = _coordinates(table, names)
        if names[0] == names[1] or not (is_known := np.isfinite(places).all(axis=0)).any():
            raise InputError("not_a_grid", "A grid needs two different columns, and rows that have both.")
        return from_grid(places[0, is_known], places[1, is_known], names)


def areas_of(design: Design) -> Neighbours | None:
    """The areas of the model's spatial term, or else those that it was given."""
    return term_areas(design.variables) or design.neighbours


def fitted_areas(design: Design, areas: Neighbours, table: pl.DataFrame, seen: Observations) -> Ints:
    """The position of each fitted row's area, or -1 for a row that has none."""
    for recipe, columns in zip(design.recipes, seen.matrices.predictors, strict=True):
        for key, held in zip(recipe.penalised, columns.penalised, strict=True):
            if design.variables[key].areas == areas:
                return held.level
    return row_areas(areas, table)[seen.rows]


def row_areas(neighbours: Neighbours, table: pl.DataFrame) -> Ints:
    """The position of each row's area, or -1 for a row that has none."""
    if neighbours.grid:
        return cell_positions(neighbours.grid, *_coordinates(table, neighbours.columns))
    found = positions(neighbours.levels, table.get_column(neighbours.columns[0]).alias(""))[0]
    return np.where(found < len(neighbours.areas), found, -1)


def has_one_row_each(areas: Ints, weights: Floats) -> bool:
    """`areas` holds the position of each row's area."""
    return bool(np.bincount(areas, weights).max() <= 1)


def is_of_areas(grouping: Grouping, areas: Neighbours) -> bool:
    """Whether the group's levels are the areas themselves, and not something worked out from them."""
    return {key.removeprefix("|") for key in grouping.variables} == set(map(quoted_name, areas.columns))


def spatial_term(neighbours: Neighbours) -> str:
    return f"bym2({', '.join(map(quoted_name, neighbours.columns))})"


def _of_term(given: pl.DataFrame, table: pl.DataFrame, written: Node) -> Neighbours:
    columns = tuple(name for name in names_in(written) if name in table)
    with pointing("neighbours"):
        if is_boundaries(given) and len(columns) != 1:
            detail = "Boundaries go with one column of areas, as in bym2(tract). A grid needs none."
            raise InputError("bad_neighbours", detail)
        found = from_boundaries(given, columns[0]) if is_boundaries(given) else from_pairs(given)
    if isinstance(written, Name) and columns:
        return of_column(found, table, written.name)
    return found.model_copy(update={"columns": columns})


def model_neighbours(
    given: pl.DataFrame, table: pl.DataFrame, formula: Formula, sides: Mapping[str, Side]
) -> Neighbours:
    """The areas are those of `bym2()`, which checks them itself, or else of the column that matches best."""
    for written in (each for side in sides.values() for each in side.variables()):
        if written.form == "bym2":
            return _of_term(given, table, written.expression)
    nodes = [each.expression for side in sides.values() for each in side.groups()]
    groups = [node.name for node in nodes if isinstance(node, Name)]
    measured = [*formula.left, *(each.expression for side in sides.values() for each in side.offsets)]
    return match_neighbours(given, table, groups, [name for node in measured for name in names_in(node)])
