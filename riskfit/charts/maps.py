"""Areas filled by their values, in panels side by side. The chart holds the outlines, and no tiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from riskfit.arrays import Floats
from riskfit.charts import chart as c
from riskfit.tables.boundaries import Shapes

NO_DATA = "#d9d9d9"
_ACROSS, _TALLEST, _STACKED_WIDTH = 960, 440, 720
# Outlines are kept to a tenth of a point, as whole numbers, and lose detail finer than a PNG's pixel.
_STEPS_PER_POINT, _FINEST = 10, 3
# Shades that are spent on rates next to nothing are lost to the hot spots.
_WIDEST_RATIO = 200


@dataclass(frozen=True)
class Shading:
    """One panel. `values` has one for each area, and NaN where there is none."""

    title: str
    values: Floats
    colour: c.Part  # the scale and legend of its colours


def rate_colours(values: Floats, title: str, percent: bool) -> c.Part:
    """A scale that spans all but the most extreme of these values, which would leave the rest one shade."""
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0.01, 0.995]).tolist() if len(known) else (0, 1)
    if not high - low > 0.02 * abs(high):
        low, high = low - 0.05 * abs(low), high + 0.05 * abs(high) or 1
    low = max(low, high / _WIDEST_RATIO) if low > 0 else low
    is_log = low > 0 and high > 12 * low
    ticks = np.geomspace(low, high, 4) if is_log else np.linspace(low, high, 4)
    digits = 2 if is_log else int(np.clip(2 + np.log10(max(abs(low), abs(high)) / (high - low)), 2, 6))
    shown = [float(f"{each:.{digits}g}") for each in ticks]
    scale = {"domain": [shown[0], shown[-1]], "scheme": "yelloworangered", "clamp": True}
    legend = {"title": c.short(title, 55), "values": shown, "format": ".6~%" if percent else ".6~g"}
    return {"scale": scale | ({"type": "log"} if is_log else {}), "legend": legend}


def probability_colours(title: str) -> c.Part:
    scale = {
        "domain": [0, 0.2, 0.5, 0.8, 1],
        "range": [c.BLUE, "#cfe3f0", "#f3eed9", "#fbdcc4", c.VERMILLION],
    }
    legend = {"title": title, "values": [0, 0.2, 0.5, 0.8, 1], "format": ".0%"}
    return {"scale": scale | {"interpolate": "rgb"}, "legend": legend}


def _panel_size(width: float, height: float, panels: int) -> tuple[int, int, int]:
    """A panel's width and height in points, and how many go across. Wide maps are stacked."""
    is_wide = width > 2 * height
    scale = min((_STACKED_WIDTH if is_wide else _ACROSS / panels) / width, _TALLEST / height)
    return max(round(scale * width), 1), max(round(scale * height), 1), 1 if is_wide else panels


def _drawn(shapes: Shapes, corner: Floats, scale: float) -> list[dict[str, Any]]:
    moved = shapely.simplify(shapely.transform(shapes, lambda points: (points - corner) * scale), _FINEST)
    rings, ring_owners = shapely.get_rings((parts := shapely.get_parts(moved, return_index=True))[0], True)
    points, point_owners = shapely.get_coordinates(rings, return_index=True)
    listed = np.round(points).astype(int).tolist()
    ends = np.searchsorted(point_owners, np.arange(len(rings) + 1)).tolist()
    drawn: list[dict[str, Any]] = [{"type": "Polygon", "coordinates": []} for _ in shapes]
    # An area's rings make one path, in which holes turn the other way from outlines.
    is_hole = np.diff(ring_owners, prepend=-1) == 0
    turns = np.where(shapely.is_ccw(rings) == is_hole, -1, 1).tolist()
    for ring, owner in enumerate(parts[1][ring_owners].tolist()):
        drawn[owner]["coordinates"].append(listed[ends[ring] : ends[ring + 1]][:: turns[ring]])
    return drawn


def _fill(number: int, shading: Shading) -> c.Part:
    style = {"columns": 5, "columnPadding": 8, "titleFontWeight": "normal"}
    legend = shading.colour["legend"] | style | {"titleLimit": 300}
    return {"field": f"shade{number}", "type": "quantitative", **shading.colour, "legend": legend}


def _shades(shading: Shading) -> Floats:
    """A logarithmic scale has no colour for zero, even when it is clamped."""
    return shading.values.clip(*np.array(shading.colour["scale"]["domain"])[[0, -1]])


def _rounded(values: Floats) -> list[float]:
    return [float(f"{each:.4g}") for each in values.tolist()]


def _rows(names: Sequence[str], shadings: Sequence[Shading], places: Mapping[str, Any]) -> c.Part:
    fields = {"name": names, **places}
    for number, shading in enumerate(shadings):
        fields |= {f"value{number}": _rounded(shading.values), f"shade{number}": _rounded(_shades(shading))}
    return c.rows([dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)])


def _panels(
    shadings: Sequence[Shading], mark: str, placing: c.Part, width: int, height: int, across: int
) -> c.Part:
    tips = c.tips(name="Area", **{f"value{number}": each.title for number, each in enumerate(shadings)})
    panels = []
    for number, shading in enumerate(shadings):
        fill = _fill(number, shading)
        # A stroke of the same colour hides the seams between areas.
        colours = {
            channel: {"condition": {"test": f"!isValid(datum.shade{number})", "value": NO_DATA}, **scale}
            for channel, scale in (("fill", fill), ("stroke", fill | {"legend": None}))
        }
        layer = c.layer(mark, {"strokeWidth": 0.4, "invalid": "show"}, **placing, **colours, tooltip=tips)
        panels.append(c.panel(shading.title, layer, width=width, height=height))
        panels[-1]["title"] |= {"text": c.short(shading.title, 60), "fontSize": 12}
    return c.grid(panels, across) | {"resolve": {"scale": dict.fromkeys(("fill", "stroke"), "independent")}}


def outline_panels(names: Sequence[str], shapes: Shapes, shadings: Sequence[Shading]) -> c.Part:
    """`shapes` lie on a plane, and none is missing."""
    west, south, east, north = shapely.total_bounds(shapes)
    width, height, across = _panel_size(east - west or 1, north - south or 1, len(shadings))
    drawn = _drawn(shapes, np.array([west, south]), _STEPS_PER_POINT * width / (east - west or 1))
    placing = {"shape": {"field": "outline", "type": "geojson"}}
    body = _panels(shadings, "geoshape", placing, width, height, across)
    projection = {
        "type": "identity",
        "reflectY": True,
        "scale": 1 / _STEPS_PER_POINT,
        "translate": [0, height],
    }
    for panel in body["concat"]:
        panel["projection"] = projection
    return _rows(names, shadings, {"outline": drawn}) | body


def cell_panels(
    names: Sequence[str], boxes: Floats, titles: Sequence[str], stretch: float, shadings: Sequence[Shading]
) -> c.Part:
    """`boxes` is cells × (west, south, east, north). `stretch` is a unit of x's length, in those of y."""
    (west, south), (east, north) = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    width, height, across = _panel_size(stretch * (east - west), north - south, len(shadings))
    placing: c.Part = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
    for axis, title, ends in (("x", titles[0], [west, east]), ("y", titles[1], [south, north])):
        placing[axis] = c.number(axis, title, ticks=5, domain=ends, nice=False)
        placing[axis]["axis"] |= {"grid": False}
    places = dict(zip(("x", "y", "x2", "y2"), boxes.T.round(9).tolist(), strict=True))
    body = _panels(shadings, "rect", placing, max(width, 40), max(height, 20), across)
    return _rows(names, shadings, places) | body
