"""Events with a latitude and a longitude, counted in the cells of a grid with the empty cells round them."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.jobs import JobSpec
from riskfit.model.areas import grid_neighbours
from riskfit.model.neighbours import Neighbours, linked
from riskfit.tables.boundaries import unwrapped
from riskfit.tables.roles import any_column
from riskfit.wording import counted, listed, quoted

MAX_CELLS = 20_000
FEWEST_EVENTS = 20
# The default grid is the finest with no more cells than this, nor than there are events.
_USUAL_CELLS, _FEWEST_CELLS = 2500, 100
_SIZES = [each * 10.0**power for power in range(-4, 1) for each in (1, 2, 2.5, 5)]
# Empty cells this near to an event are counted as zeros. Those further off may be land among the sea.
_MARGIN = 2
_KM_PER_DEGREE = 111.195
_NAMES = {"latitude": re.compile(r"(?i)lat(itude)?"), "longitude": re.compile(r"(?i)lon(g|gitude)?|lng")}


class MapSpec(JobSpec):
    kind: Literal["map"] = Field("map", description="Maps the density of events, of which each row is one.")
    latitude: str | None = Field(None, description="A column of degrees north. By default the one so named.")
    longitude: str | None = Field(None, description="A column of degrees east. By default the one so named.")
    cell_size: float | None = Field(
        None,
        ge=1e-4,
        le=10,
        description="A cell's height in degrees, of which each is 111 km. By default it suits the data.",
    )


@dataclass(frozen=True)
class Cells:
    spec: MapSpec  # resolved
    table: pl.DataFrame  # the `latitude` and `longitude` of each centre, with `events` and `km2`
    findings: list[Finding]


def _degrees(table: pl.DataFrame, role: str, name: str | None, low: int, high: int) -> tuple[str, Floats]:
    if name is None:
        if len(named := [each for each in table.columns if _NAMES[role].fullmatch(each)]) != 1:
            detail = f"Set `{role}` to the column that holds it, from {listed(table.columns, 12)}."
            raise InputError("unknown_column", detail, f"/{role}")
        name = named[0]
    if not (values := any_column(table, name, f"/{role}").alias("")).dtype.is_numeric():
        detail = f"{quoted(name)} must hold decimal degrees, such as 54.25, and it does not hold numbers."
        raise InputError("wrong_type", detail, f"/{role}")
    degrees = values.cast(pl.Float64).to_numpy()
    if (is_wrong := (degrees < low) | (degrees > high)).any():
        detail = (
            f"{quoted(name)} is {degrees[is_wrong.argmax()]:.9g} in row {is_wrong.argmax() + 1:,}, and a "
            f"{role} in degrees runs from {low} to {high}. Correct or filter out such rows or, if these are "
            "metres or feet, convert them to WGS 84."
        )
        raise InputError("not_degrees", detail, f"/{role}")
    return name, degrees


def _rounding(degrees: Floats) -> float:
    """The step to which a good share of the coordinates were rounded."""
    steps = (10.0**-decimals for decimals in range(6))
    return next(
        (each for each in steps if np.mean(np.abs(degrees / each % 1 - 0.5) > 0.5 - 1e-6) > 0.3), 1e-9
    )


def _is_even(size: float, rounding: float) -> bool:
    """Whether each cell spans about as many rounded values. Otherwise the map would be striped."""
    return size >= 20 * rounding or abs(size / rounding - max(round(size / rounding), 1)) < 1e-6


def _counted(north: Floats, east: Floats, size: float, rounding: float, most: int) -> pl.DataFrame | None:
    """Returns None if there would be more than `most` cells. They are about as wide as they are high."""
    widening = 1 / max(np.cos(np.radians(np.median(north))), 0.1)
    unit = size / 2 if _is_even(size / 2, rounding) else size
    width = unit * round(widening * size / unit)
    # The allowance keeps a point on a line, such as 54.3, from falling below it by rounding.
    places = np.floor(np.minimum(north, 90 - 1e-6) / size + 1e-9) + 1j * np.floor(east / width + 1e-9)
    filled, counts = np.unique(places, return_counts=True)
    if len(filled) > most:
        return None
    steps = np.arange(-_MARGIN, _MARGIN + 1)
    around = (steps[:, None] + 1j * steps).ravel()
    cells = np.unique(filled[:, None] + around[np.abs(around) <= _MARGIN + 0.5])
    cells = cells[(cells.real * size < 90) & ((cells.real + 1) * size > -90)]
    if len(cells) > most:
        return None
    events = np.zeros(len(cells), np.int64)
    events[np.searchsorted(cells, filled)] = counts
    below, above = (np.sin(np.radians(((cells.real + side) * size).clip(-90, 90))) for side in (0, 1))
    return pl.DataFrame(
        {
            "latitude": ((cells.real + 0.5) * size).round(9),
            "longitude": ((cells.imag + 0.5) * width).round(9),
            "events": events,
            "km2": np.degrees(above - below) * width * _KM_PER_DEGREE**2,
        }
    )


def _left_out(lost: int, rows: int) -> Finding:
    return Finding(
        code="rows_dropped",
        severity="warning" if lost > 0.1 * rows else "info",
        detail=f"{lost:,} of {counted(rows, 'row')} were left off the map, since a coordinate is missing or "
        "both are 0, which usually stands for unknown.",
        advice="The map is too low wherever those events happened. Fill in their places if you can.",
    )


def event_cells(table: pl.DataFrame, spec: MapSpec) -> Cells:
    latitude, north = _degrees(table, "latitude", spec.latitude, -90, 90)
    longitude, east = _degrees(table, "longitude", spec.longitude, -180, 360)
    if latitude == longitude:
        raise InputError("column_used_twice", f"{quoted(latitude)} cannot be both coordinates.", "/longitude")
    is_placed = ~np.isnan(north + east) & ((north != 0) | (east != 0))
    if (count := int(is_placed.sum())) < FEWEST_EVENTS:
        detail = f"A map needs at least {FEWEST_EVENTS} events with a place, and there are {count}."
        raise InputError("too_few_values", detail)
    north, east = north[is_placed], unwrapped(east[is_placed])
    rounding = _rounding(np.concatenate([north, east]))
    sizes = [spec.cell_size] if spec.cell_size else [each for each in _SIZES if _is_even(each, rounding)]
    most = MAX_CELLS if spec.cell_size else int(np.clip(count, _FEWEST_CELLS, _USUAL_CELLS))
    for size in sizes:
        if (
            cells := _counted(north, east, size, rounding, MAX_CELLS if size == sizes[-1] else most)
        ) is not None:
            resolved = spec.model_copy(
                update={"latitude": latitude, "longitude": longitude, "cell_size": round(size, 9)}
            )
            lost = table.height - count
            return Cells(resolved, cells, [_left_out(lost, table.height)] if lost else [])
    detail = f"Cells of {sizes[-1]:g} degrees would be more than the limit of {MAX_CELLS:,}. Use larger ones."
    raise InputError("design_too_large", detail, "/cell_size")


def bridged_grid(cells: pl.DataFrame) -> Neighbours:
    """Joins the separate patches of cells where they come nearest.

    `bym2()` centres each connected part on the overall level, far too high for the patch of a stray event.
    """
    areas = grid_neighbours(cells, ("latitude", "longitude"))
    assert areas.grid
    if not areas.parts().any():
        return areas
    places = np.array(areas.grid.lines, dtype=float).T
    # The shortest tree through any points runs along the sides of their Delaunay triangles.
    starts, other = Delaunay(places).vertex_neighbor_vertices
    lengths = np.hypot(*(np.repeat(places, np.diff(starts), axis=0) - places[other]).T)
    tree = minimum_spanning_tree(csr_array((lengths, other, starts), (len(places),) * 2)).tocoo()
    joined = linked(areas.levels, np.append(areas.left, tree.row), np.append(areas.right, tree.col))
    return areas.model_copy(update={"left": joined.left, "right": joined.right})
