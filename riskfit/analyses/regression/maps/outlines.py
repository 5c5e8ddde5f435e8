"""The outlines of a fit's areas or cells, and a league table as GeoJSON."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import shapely

from riskfit.analyses.regression.groups.areas import spatial_groups
from riskfit.arrays import Floats
from riskfit.errors import InputError, suggestion
from riskfit.model.areas import areas_of
from riskfit.model.design import Design
from riskfit.model.levels import levels_of, positions
from riskfit.model.neighbours import Grid, Neighbours, cell_positions, padded_like
from riskfit.tables.boundaries import GEOMETRY, Shapes, is_boundaries, shapes_of
from riskfit.wording import listed, quoted

_EASTWARD = re.compile(r"(?i)(?<![a-z])(lon|lng|east|x(?![a-z]))")
_NORTHWARD = re.compile(r"(?i)(?<![a-z])(lat|north|y(?![a-z]))")
_LATITUDE = re.compile(r"(?i)(?<![a-z])lat")
GIVE_BOUNDARIES = "Upload the areas' boundaries as GeoJSON, and give that dataset's ID as `boundaries`."


def eastward_first(areas: Neighbours) -> list[int]:
    """Orders a grid's two coordinates. Rows run north, unless the columns' names say otherwise."""
    row, column = areas.columns
    return [0, 1] if _EASTWARD.search(row) or _NORTHWARD.search(column) else [1, 0]


def place_names(areas: Neighbours) -> Sequence[str]:
    """Writes a cell of latitude and longitude as "54.5°N 11°E", which can be read in a list."""
    if not (areas.grid and _LATITUDE.search(areas.columns[0]) and _EASTWARD.search(areas.columns[1])):
        return areas.areas

    def degrees(text: str, sides: str) -> str:
        return f"{text.removeprefix('-')}°{sides[text.startswith('-')]}"

    return [" ".join(map(degrees, each.split(","), ("NS", "EW"))) for each in areas.areas]


def cell_boxes(areas: Neighbours, grid: Grid) -> Floats:
    """cells × (west, south, east, north). A cell's coordinates are taken for its centre."""
    axes = [(grid.axes[at], np.array(grid.lines[at])) for at in eastward_first(areas)]
    return np.column_stack(
        [axis.origin + (lines + side) * axis.step for side in (-0.5, 0.5) for axis, lines in axes]
    )


def stretch_of(areas: Neighbours, boxes: Floats) -> float:
    """A degree of longitude is shorter than one of latitude. The cells of any other grid are drawn square."""
    south, north = boxes[:, 1].min(), boxes[:, 3].max()
    if _LATITUDE.search(areas.columns[eastward_first(areas)[1]]) and max(-south, north) <= 95:
        return max(float(np.cos(np.radians((south + north) / 2))), 0.05)
    return float((boxes[0, 3] - boxes[0, 1]) / (boxes[0, 2] - boxes[0, 0]))


def named_shapes(boundaries: pl.DataFrame | None, name: str, labels: Sequence[str]) -> Shapes:
    """Each label's outline, or None. Features with the same label make one outline."""
    if boundaries is None or not is_boundaries(boundaries):
        detail = f"There are no outlines for {quoted(name)}. {GIVE_BOUNDARIES}"
        raise InputError("no_boundaries", detail, "/boundaries")
    if name not in (properties := [each for each in boundaries.columns if each != GEOMETRY]):
        detail = f"The boundaries have no property {quoted(name)}.{suggestion(name, properties)}"
        raise InputError("unknown_property", detail, "/boundaries")
    shapes, named = shapes_of(boundaries), boundaries.get_column(name).alias("")
    is_kept = named.is_not_null().to_numpy() & ~shapely.is_missing(shapes)
    levels = levels_of(named := named.filter(is_kept))
    fitted = pl.Series(labels, dtype=pl.String)
    wanted = positions(padded_like(levels, fitted), fitted)[0]
    if not (is_found := wanted < len(levels.labels)).any():
        detail = (
            f"The boundaries' {quoted(name)} holds none of the fitted areas, such as {listed(labels[:3])}."
        )
        raise InputError("unknown_area", detail, "/boundaries")
    area, shapes = positions(levels, named)[0], shapes[is_kept]
    whole, found = np.empty(len(levels.labels), object), np.empty(len(labels), object)
    whole[area] = shapes
    order = np.argsort(area, kind="stable")
    for pieces in np.split(order, np.flatnonzero(np.diff(area[order])) + 1):
        if len(pieces) > 1:
            mended = shapely.make_valid(shapes[pieces], method="structure", keep_collapsed=False)
            whole[area[pieces[0]]] = shapely.union_all(mended)
    found[is_found] = whole[wanted[is_found]]
    return found


def level_shapes(
    design: Design, boundaries: pl.DataFrame | None, group: str, levels: Sequence[str]
) -> Shapes:
    """The outlines of a group's levels, which are areas of the boundaries or cells of the model's grid."""
    groupings = (each for recipe in design.recipes for each in recipe.groupings)
    if areas := spatial_groups(design).get(group):
        columns = areas.columns
    else:
        areas, columns = areas_of(design), next(each.columns for each in groupings if each.name == group)
    if not (areas and areas.grid and sorted(columns) == sorted(areas.columns) and all(map(_is_cell, levels))):
        return named_shapes(boundaries, group, levels)
    places = np.array([re.split("[,:]", each) for each in levels], dtype=float).reshape(-1, 2)
    cells = cell_positions(areas.grid, *(places[:, columns.index(name)] for name in areas.columns))
    return np.where(cells >= 0, shapely.box(*cell_boxes(areas, areas.grid).round(9)[cells].T), None)  # type: ignore[call-overload]


def _is_cell(level: str) -> bool:
    return bool(re.fullmatch(r"[-+.e\d]+[,:][-+.e\d]+", level))


def feature_collection(figures: pl.DataFrame, shapes: Shapes) -> Iterator[bytes]:
    """Writes a feature for each row, with its outline turning anticlockwise as RFC 7946 asks."""
    outlines = shapely.to_geojson(shapely.orient_polygons(shapes))
    yield b'{"type":"FeatureCollection","features":['
    for at, (properties, outline) in enumerate(
        zip(figures.write_ndjson().split("\n"), outlines, strict=False)
    ):
        feature = f'{{"type":"Feature","properties":{properties},"geometry":{outline or "null"}}}'
        yield ("," * (at > 0) + feature).encode()
    yield b"]}"
