"""GeoJSON, read as a table with a row for each feature: its properties, and its outline or its place."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import shapely
from shapely.errors import ShapelyError
from shapely.geometry import shape

from riskfit.errors import InputError
from riskfit.tables.boundaries import GEOMETRY, MAX_AREAS, MAX_POINTS, Shapes, check_degrees, too_much
from riskfit.tables.keys import table_of
from riskfit.tables.limits import Limits, no_rows
from riskfit.tables.reading.columns import typed_table
from riskfit.tables.reading.json_rows import json_values, raw_table
from riskfit.tables.reading.options import Reading, ReadOptions
from riskfit.wording import counted, listed, quoted

_TYPE = re.compile(r'"type"\s*:\s*"(?:FeatureCollection|Feature|Topology|(?:Multi)?Polygon)"')
_NESTED = re.compile(r'"(?:coordinates|features|arcs)"\s*:\s*\[')
# Mending an outline may change its area by this share. Rounded or simplified ones often cross by a hair.
_MOST_MENDED = 0.01
_MAX_PLACES = 500_000

Naming = Callable[[int], str]


@dataclass(frozen=True)
class _Unreadable:
    """Stands for a geometry whose coordinates make no shape, until it is known whose it is."""

    type: str


def is_geojson(text: str) -> bool:
    return bool(_TYPE.search(text) and _NESTED.search(text))


def _geometry(found: dict[str, Any]) -> Any:
    """Turns each geometry into a shape as it is parsed. As lists, its points take ten times the room."""
    if found.get("type") == "GeometryCollection" and isinstance(members := found.get("geometries"), list):
        parts = shapely.get_parts([each for each in members if isinstance(each, shapely.Geometry)] or None)
        polygons = [each for each in parts if isinstance(each, shapely.Polygon)]
        return shapely.MultiPolygon(polygons) if polygons else _Unreadable("GeometryCollection")
    if "coordinates" not in found or not isinstance(found.get("type"), str):
        return found
    try:
        with np.errstate(invalid="ignore"):
            return shape(found)
    except (ShapelyError, ValueError, TypeError, LookupError, OverflowError):
        return _Unreadable(found["type"])


def _features(documents: Iterator[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        is_collection = isinstance(document, dict) and isinstance(document.get("features"), list)
        members = document["features"] if is_collection else document
        for each in members if isinstance(members, list) else [members]:
            if not (
                isinstance(each, dict)
                and "geometry" in each
                and isinstance(each.get("properties") or {}, dict)
            ):
                detail = (
                    "The file holds something other than GeoJSON features, such as TopoJSON or a bare "
                    "polygon. Save it as a GeoJSON FeatureCollection, with a property that names each area."
                )
                raise InputError("bad_geometry", detail)
            yield each


def _properties(features: Sequence[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[str]]:
    rows = [
        ({"id": each["id"]} if "id" in each else {}) | (each.get("properties") or {}) for each in features
    ]
    plain = str | int | float | None
    nested = {name: None for row in rows for name, value in row.items() if not isinstance(value, plain)}
    if not nested:
        return rows, []
    kept = [{name: value for name, value in row.items() if name not in nested} for row in rows]
    return kept, [f"Left out the properties that hold lists or objects: {listed(nested)}."]


def _shapes(features: Sequence[dict[str, Any]], name: Naming) -> Shapes:
    shapes = np.empty(len(features), dtype=object)
    for at, feature in enumerate(features):
        if not isinstance(found := feature.get("geometry"), shapely.Geometry | None):
            what = f"a {quoted(found.type)} whose coordinates are" if isinstance(found, _Unreadable) else ""
            detail = (
                f"{name(at)} has {what or 'a geometry that is'} not valid GeoJSON. A polygon is a list of "
                "rings, each with at least four [longitude, latitude] points."
            )
            raise InputError("bad_geometry", detail)
        shapes[at] = found
    shapes[shapely.is_empty(shapes)] = None
    check_degrees(shapes, name)
    return shapely.force_2d(shapes)


def _outlines(shapes: Shapes, name: Naming) -> tuple[pl.Series, list[str]]:
    if len(shapes) > MAX_AREAS:
        raise too_much("areas", MAX_AREAS)
    is_there = ~shapely.is_missing(shapes)
    if (is_other := is_there & (shapely.get_dimensions(shapes) != 2)).any():
        detail = (
            f"{name(at := int(is_other.argmax()))} is a {shapes[at].geom_type}. A file may hold polygons, "
            "or single points, but not both and no lines. For road segments, upload a table with a row for "
            "each pair that meet."
        )
        raise InputError("bad_geometry", detail)
    faulty = np.flatnonzero(is_there & ~shapely.is_valid(shapes))
    mended = shapely.make_valid(shapes[faulty], method="structure", keep_collapsed=False)
    before, after = shapely.area(shapes[faulty]), shapely.area(mended)
    if len(broken := faulty[~(np.abs(after - before) < _MOST_MENDED * after)]):
        detail = (
            f"{name(int(broken[0]))} has an invalid outline: {shapely.is_valid_reason(shapes[broken[0]])}. "
            f"{f'So have {len(broken) - 1:,} more. ' if len(broken) > 1 else ''}"
            'Mend it and upload the file again; in QGIS the tool is "Fix geometries".'
        )
        raise InputError("bad_geometry", detail)
    shapes[faulty] = mended
    outlines = pl.Series(shapely.to_wkt(shapes, rounding_precision=-1).tolist(), dtype=pl.String)
    note = f"Mended {counted(len(faulty), 'outline')} that crossed or touched itself slightly."
    return outlines, [note] if len(faulty) else []


def read_geojson(text: str, options: ReadOptions, limits: Limits) -> Reading:
    """Polygons become the column `geometry`, and points the columns `longitude` and `latitude`."""
    # Every point opens a bracket, and so does every ring. A feature opens three braces.
    if text.count("[") > MAX_POINTS + 4 * MAX_AREAS or text.count(",") > 5 * MAX_POINTS:
        raise too_much("points", MAX_POINTS)
    if text.count("{") > 3 * _MAX_PLACES + 100:
        raise too_much("features", _MAX_PLACES)
    if not (features := list(_features(json_values(text, _geometry)))):
        raise no_rows()
    rows, notes = _properties(features)

    def name(at: int) -> str:
        first = [f" ({quoted(key)} is {quoted(value)})" for key, value in rows[at].items()][:1]
        return "".join([f"Feature {at + 1:,}", *first])

    shapes = _shapes(features, name)
    if shapely.get_num_coordinates(shapes).sum() > MAX_POINTS:
        raise too_much("points", MAX_POINTS)
    if absent := int(shapely.is_missing(shapes).sum()):
        notes.append(f"Found no geometry in {counted(absent, 'feature')}.")
    raw = raw_table(rows, options, limits)
    reading = typed_table(raw, options) if raw.columns else Reading(pl.DataFrame(), [])
    if set(shapely.get_type_id(shapes).tolist()) <= {
        shapely.GeometryType.POINT,
        shapely.GeometryType.MISSING,
    }:
        places = {"longitude": shapely.get_x(shapes), "latitude": shapely.get_y(shapes)}
        added = {key: pl.Series(values, nan_to_null=True) for key, values in places.items()}
    else:
        outlines, mending = _outlines(shapes, name)
        added, notes = {GEOMETRY: outlines}, notes + mending
    if replaced := [each for each in added if each in reading.table]:
        notes.append(f"Took {listed(replaced)} from the geometry, in place of the properties of that name.")
    table = table_of(({each.name: each for each in reading.table} | added).items())
    return replace(reading, table=table, notes=notes + reading.notes)
