"""The parts from which every Vega-Lite chart is built.

Users' text goes only into data values and titles, and never into a field's name or an expression.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence
from datetime import date
from math import isfinite
from typing import Any

import numpy as np

from riskfit.charts.labels import called, relabelled
from riskfit.charts.labels import short as short

Chart = dict[str, Any]
Part = dict[str, Any]  # of a chart, such as a layer or a channel

SCHEMA = "https://vega.github.io/schema/vega-lite/v6.json"
WIDTH, HEIGHT = 560, 300
PANEL_WIDTH, PANEL_HEIGHT, PANEL_COLUMNS = 175, 105, 3

# Okabe and Ito's colours, which people with the common colour blindnesses can tell apart.
BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
VERMILLION, SKY, YELLOW, BLACK = "#D55E00", "#56B4E9", "#F0E442", "#000000"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, VERMILLION, SKY, BLACK, YELLOW)
GREY = "#767676"
USUAL_PANELS, MOST_PANELS = 12, 24

_CONFIG = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "background": "white",
    "aria": False,  # its descriptions are expressions made from the titles
    "view": {"stroke": None},
    "title": {
        "anchor": "start",
        "fontSize": 15,
        "subtitleColor": "#444",
        "subtitleFontSize": 11.5,
        "offset": 12,
    },
    "axis": {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal", "gridColor": "#ececec"},
    "legend": {
        "orient": "bottom",
        "labelFontSize": 11,
        "labelLimit": 240,
        "symbolOpacity": 1,
        "columns": 4,
        "columnPadding": 24,
    },
}
# What XML cannot hold, and what ends a paragraph: the renderer cannot measure two of opposite directions.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\x85\u2029\ufffe\uffff]")
# Every JavaScript object has these, and Vega breaks on a label that is one.
_INHERITED = re.compile(
    r"__\w+__|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to\w*String|valueOf|then"
)
_HAIR_SPACE = "\u200a"
_DATE = re.compile(r"\d{4}-\d\d(-\d\d)?")


def _plain(value: Any) -> Any:
    # The commonest cells come first, since a chart can have thousands.
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    if isinstance(value, str):
        text = _UNPRINTABLE.sub(" ", value)
        return text + _HAIR_SPACE if _INHERITED.fullmatch(value) else text
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    return str(value) if isinstance(value, date) else value


def chart(title: str, notes: Sequence[str], body: Part) -> Chart:
    """Completes a chart. `notes` go under the title, and say how to read it."""
    notes = [relabelled(note) for note in notes]
    heading = {"text": short(title, 80), "subtitle": textwrap.wrap(" ".join(notes), 100)}
    description = " ".join([f"{short(title, 80)}.", *notes])
    drawn = {"$schema": SCHEMA, "title": heading, "description": description, **body, "config": _CONFIG}
    return _plain(drawn | {"padding": _padding(heading, body)})


def _padding(heading: Part, body: Part) -> Part:
    """Leaves room for text to grow. It is measured in Arial's widths, and shown in the reader's font."""
    rows = [
        row for part in body.get("concat", [body]) for row in part.get("data", {}).get("values", [])[:100]
    ]
    name = max((len(row["name"]) for row in rows if isinstance(row.get("name"), str)), default=0)
    title, note = len(heading["text"]), max(map(len, heading["subtitle"]), default=0)
    return {
        "left": 12 + min(name, 56),
        "top": 12,
        "right": 12 + round(max(1.6 * title, 0.9 * note)),
        "bottom": 12,
    }


def prefaced(drawn: Chart, note: str) -> Chart:
    title = drawn["title"] | {"subtitle": [note, *drawn["title"]["subtitle"]]}
    return drawn | {"title": title, "description": f"{drawn['description']} {note}"}


def wrapped(title: str) -> list[str]:
    """Breaks a title into lines that fit the side of a panel."""
    return textwrap.wrap(title, 22)


def distinct_names(names: Sequence[str], most: int = 40) -> list[str]:
    """Shortens names, and pads them with hair spaces so that no two are the same."""
    taken: dict[str, int] = {}
    labels = []
    for name in (_UNPRINTABLE.sub(" ", short(name, most)) for name in names):
        taken[name] = taken.get(name, 0) + 1
        labels.append(name + _HAIR_SPACE * taken[name])
    return labels


def _is_date(value: object) -> bool:
    return isinstance(value, date) or (isinstance(value, str) and bool(_DATE.fullmatch(value)))


def is_on_a_line(value: object) -> bool:
    """Tells whether the value is a number or a date, as opposed to a factor's level."""
    return not isinstance(value, str) or _is_date(value)


def columns(**values: Any) -> Part:
    """Holds data as one array for each field, which is far smaller than an object for each row."""
    # Vega parses dates before it flattens, and so would draw nothing.
    if any(_is_date(value) for each in values.values() for value in each[:1]):
        return rows([dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)])
    return {"data": {"values": [values]}, "transform": [{"flatten": list(values)}]}


def rows(values: Sequence[Mapping[str, Any]]) -> Part:
    return {"data": {"values": list(values)}}


def number(field: str, title: str | None = None, percent: bool = False, ticks: int = 7, **scale: Any) -> Part:
    """Returns a numeric axis. Years get no thousands separator, and tiny rates no run of zeros."""
    axis = {"format": ".4~%" if percent else ".7~g", "tickCount": ticks}
    title = title and called(title, 60)
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "axis": axis,
        "scale": {"zero": False} | scale,
    }


def long_tailed(field: str, title: str, end: float) -> Part:
    """Returns an axis from zero to `end`, of either sign, that is logarithmic away from zero."""
    channel, decades = (
        number(field, title, type="symlog", nice=False, padding=10),
        int(np.log10(abs(end) + 1)),
    )
    ticks = [np.sign(end) * 10**power for power in range(0, decades + 1, 1 + decades // 8)]
    channel["axis"]["values"] = [0, *ticks]
    return channel


def along(field: str, title: str, values: Sequence[Any], ticks: int = 7) -> Part:
    """Returns an axis for values that are either numbers or dates."""
    if any(isinstance(value, date | str) for value in values[:1]):
        axis: Part = {"tickCount": ticks}
        # Left to itself, Vega names months and days without their year.
        days = np.ptp(np.array(values, "datetime64[D]")).astype(int)
        if days < 10 * 365:
            axis |= {"format": "%b %Y" if days > 300 else "%-d %b %Y", "labelSeparation": 6}
        return {
            "field": field,
            "type": "temporal",
            "title": called(title),
            "scale": {"type": "utc"},
            "axis": axis,
        }
    channel = number(field, title, ticks=ticks, nice=False, padding=6)
    if all(float(value).is_integer() for value in values):
        channel["axis"]["tickMinStep"] = 1
    if any(1e4 <= abs(value) < 1e15 for value in values):
        channel["axis"] |= {"format": ",.7~r", "labelSeparation": 6}
    return channel


def capped(channel: Part, shown: Sequence[float | None], bands: Sequence[float | None]) -> list[str]:
    """Cuts the axis short if a band would flatten the `shown` values. Clip the band's marks."""
    kept, tops = ([each for each in values if each is not None] for values in (shown, bands))
    if not kept or not tops:
        return []
    low, high = min(kept), max(*kept, float(np.median(tops)))
    if high == low or max(tops) <= high + 2 * (high - low):
        return []
    channel["scale"]["domainMax"] = high + (high - low) / 2
    return ["Bands run off the top where there is little to go on."]


def named(field: str, title: str | None = None, **axis: Any) -> Part:
    """Returns an axis with a place for each name, in the order of the data."""
    return {
        "field": field,
        "type": "nominal",
        "sort": None,
        "title": title,
        "axis": {"labelLimit": 330, **axis},
    }


def same(field: str) -> Part:
    """Puts another layer's field on the axis that the first layer has titled."""
    return {"field": field, "type": "quantitative"}


def colour_by(field: str, colours: Mapping[str, str], title: str | None = None) -> Part:
    scale = {"domain": list(colours), "range": list(colours.values())}
    return {"field": field, "type": "nominal", "scale": scale, "title": title}


def colour_of(name: str) -> Part:
    """Gives a whole layer the colour of one entry of a `legend`."""
    return {"datum": name, "type": "nominal"}


def legend(colours: Mapping[str, str]) -> Part:
    """Returns an empty layer that defines the colours, which `colour_of` cannot do itself."""
    return rows([]) | layer("circle", color=colour_by("name", colours))


def cycled(names: Sequence[str]) -> dict[str, str]:
    return {name: PALETTE[at % len(PALETTE)] for at, name in enumerate(names)}


def layer(mark: str, style: Mapping[str, Any] | None = None, **encoding: Any) -> Part:
    return {"mark": {"type": mark, **(style or {})}, "encoding": encoding}


def guide(channel: str, value: float) -> Part:
    """Returns a dashed line across the chart, at a value of `x` or `y`."""
    line = layer("rule", {"color": BLACK, "strokeDash": [4, 3], "opacity": 0.7}, **{channel: same("at")})
    return rows([{"at": value}]) | line


def diagonal() -> Part:
    line = layer("line", {"color": GREY, "strokeDash": [4, 3], "strokeWidth": 1}, x=same("at"), y=same("at"))
    return rows([{"at": 0}, {"at": 1}]) | line


def tips(**titles: str) -> list[Part]:
    """Returns a tooltip from each field's title. The first field holds a name."""
    name, *figures = ({"field": field, "title": title} for field, title in titles.items())
    return [name, *(each | {"type": "quantitative", "format": ".4~g"} for each in figures)]


def view(*layers: Part, width: int = WIDTH, height: int = HEIGHT) -> Part:
    return {"width": width, "height": height, "layer": list(layers)}


def panel(title: str, *layers: Part, width: int = PANEL_WIDTH, height: int = PANEL_HEIGHT) -> Part:
    heading = {
        "text": short(title, width // 5),
        "fontSize": 11,
        "offset": 4,
        "anchor": "start",
        "frame": "group",
    }
    return {"title": heading, **view(*layers, width=width, height=height)}


def grid(panels: Sequence[Part], across: int = PANEL_COLUMNS, shared: Sequence[str] = ()) -> Part:
    """Lays out panels. `shared` names the channels whose scale is the same in all of them."""
    resolve = {"resolve": {"scale": dict.fromkeys(shared, "shared")}} if shared else {}
    return {"concat": list(panels), "columns": across, "spacing": 18, **resolve}
