"""Boundaries: a table whose column `geometry` holds each area's outline as Well-Known Text, in degrees."""

from collections.abc import Callable

import numpy as np
import polars as pl
import shapely
from numpy.typing import NDArray

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError, TooLargeError

GEOMETRY = "geometry"
MAX_AREAS = 50_000
MAX_POINTS = 2_000_000
# Two areas touch if they come within this share of the smaller one's width. Outlines that were simplified
# one at a time leave slivers between neighbours.
_SLIVER = 0.01
# Of other areas' boxes that an area's own box meets, on average. On a map it is under ten.
_MOST_MET, _AREAS_AT_ONCE = 60, 100

Shapes = NDArray[np.object_]


def is_boundaries(table: pl.DataFrame) -> bool:
    if table.schema.get(GEOMETRY) != pl.String:
        return False
    return str(table[GEOMETRY].drop_nulls().first()).upper().startswith(("POLYGON", "MULTIPOLYGON"))


def too_much(what: str, limit: int) -> InputError:
    return TooLargeError(
        "too_large",
        f"The file has more than the limit of {limit:,} {what}. Leave out the features that you do not "
        "need, or simplify the outlines, as QGIS and mapshaper can.",
    )


def check_degrees(shapes: Shapes, name: Callable[[int], str]) -> None:
    """`name` words a shape's position. Longitudes may run to 360, as they do on maps of the Pacific."""
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    is_wrong = ~((np.abs(points[:, 0] - 90) <= 270) & (np.abs(points[:, 1]) <= 90))
    if is_wrong.any():
        x, y = points[is_wrong.argmax()]
        advice = (
            "Longitude comes first, and then latitude."
            if abs(x) <= 90 and abs(y) <= 180
            else "If these are metres or feet, export the file again in WGS 84 (EPSG:4326)."
        )
        detail = (
            f"{name(int(owners[is_wrong.argmax()]))} has the point ({x:.9g}, {y:.9g}), which is not in "
            f"degrees of longitude and latitude. {advice}"
        )
        raise InputError("not_degrees", detail)


def shapes_of(table: pl.DataFrame) -> Shapes:
    """Each row's outline, or None. The text may have come from any file, so it is checked again."""
    texts = table[GEOMETRY]
    if table.height > MAX_AREAS:
        raise too_much("areas", MAX_AREAS)
    if texts.str.count_matches(",", literal=True).sum() > MAX_POINTS:
        raise too_much("points", MAX_POINTS)
    # Anything else is not parsed, since collections can nest deeply enough to end the process.
    outlines = texts.str.extract(r"(?is)^\s*((?:MULTI)?POLYGON[\s(].*)")
    shapes = np.asarray(shapely.from_wkt(outlines.to_numpy(), on_invalid="ignore"))
    if (is_wrong := shapely.is_missing(shapes) & texts.is_not_null().to_numpy()).any():
        detail = f"Row {is_wrong.argmax() + 1} of the boundaries has a `geometry` that is no polygon."
        raise InputError("bad_geometry", detail)
    check_degrees(shapes, lambda at: f"Row {at + 1} of the boundaries")
    shapes[shapely.is_empty(shapes)] = None
    return shapes


def unwrapped(east: Floats) -> Floats:
    """Counts longitudes on past 180 if they lie about the date line."""
    return east % 360 if np.ptp(east % 360) < min(np.ptp(east), 270) - 1 else east


def flattened(shapes: Shapes) -> Shapes:
    """Draws the shapes on a plane that is true to scale at their middle latitude, in degrees of latitude."""
    x, y = shapely.get_coordinates(shapes).T
    if not len(x):
        return shapes
    narrowing = max(np.cos(np.radians((y.min() + y.max()) / 2)), 0.05)
    return shapely.set_coordinates(shapes.copy(), np.column_stack([unwrapped(x) * narrowing, y]))


def touching(shapes: Shapes) -> tuple[Ints, Ints]:
    """The pairs of shapes that share a side or a corner, each once."""
    shapes = flattened(shapes)
    tree, reach = shapely.STRtree(shapes), _SLIVER * np.sqrt(np.nan_to_num(shapely.area(shapes)))
    pairs, met = [np.empty((2, 0), np.int64)], 0
    for start in range(0, len(shapes), _AREAS_AT_ONCE):
        part = slice(start, start + _AREAS_AT_ONCE)
        if (met := met + tree.query(shapes[part]).shape[1]) > _MOST_MET * len(shapes) + 10_000:
            detail = "The boundaries lie on top of each other. Keep one row for each area, from one year."
            raise InputError("bad_geometry", detail)
        own, other = tree.query(shapes[part], "dwithin", distance=reach[part])
        own += start
        # Each pair is judged by the reach of its smaller area.
        pairs.append(np.stack([own, other])[:, (reach[own] <= reach[other]) & (own != other)])
    one, other = np.unique(np.sort(np.hstack(pairs), axis=0), axis=1)
    return one, other
