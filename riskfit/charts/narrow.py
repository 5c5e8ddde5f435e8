"""A chart laid out for a report, whose one image must serve a phone, a desk and a printed page."""

import textwrap
from typing import Any

from riskfit.charts.chart import Chart, Part

# Of the whole image, so that labels are 10 pixels high on a screen of 390.
_WIDTH = 400
_PANEL_WIDTH, _ALONE_WIDTH, _MAP_SIDE = 125, 290, 310
_TITLE_LETTERS, _NOTE_LETTERS, _AXIS_LETTERS = 38, 56, 34
_NAME_WIDTH, _ROW_HEIGHT, _MOST_HEIGHT = 165, 13, 240
_PANEL_LETTERS, _NAME_LETTERS, _MOST_TALL_ROWS = 20, 30, 30
_AXIS_ROOM, _MOST_PADDING, _CELL_NAME_WIDTH = 55, 60, 90
# A name breaks before its values, as in "speed: 50 → 80", or else at a space if it is long.
_TWO_LINES = (
    rf"split(replace(datum.label, regexp('^(.{{1,{_NAME_LETTERS}}}): |^(?=.{{{_NAME_LETTERS + 1}}})"
    rf"(.{{1,{_NAME_LETTERS - 2}}}) '), '$1$2\t'), '\t')"
)
_PADDING = {"left": 28, "top": 8, "right": 16, "bottom": 8}


def _image_copy(part: Any) -> Any:
    """Copies all but the data. It drops tooltips, which Vega would work out though no image shows them."""
    if isinstance(part, dict):
        return {
            key: each if key == "data" else _image_copy(each)
            for key, each in part.items()
            if key != "tooltip"
        }
    return [_image_copy(each) for each in part] if isinstance(part, list) else part


def _layers(view: Part) -> list[Part]:
    return [view, *(each for layer in view.get("layer", ()) for each in _layers(layer))]


def _fit_text(view: Part, letters: int) -> bool:
    """Wraps the axes' titles and limits their names. Tells whether the view has a row for each name."""
    has_rows = False
    for layer in _layers(view):
        for name, channel in layer.get("encoding", {}).items():
            if name not in ("x", "y"):
                continue
            if isinstance(channel.get("title"), str):
                channel["title"] = textwrap.wrap(channel["title"], letters)
            if not (axis := channel.get("axis")):
                continue
            if channel["type"] == "nominal":
                axis["labelLimit"] = min(axis.get("labelLimit", _NAME_WIDTH), _NAME_WIDTH)
                has_rows |= name == "y"
            elif name == "x":
                axis |= {"tickCount": min(axis.get("tickCount", 4), 4), "labelSeparation": 8}
    return has_rows


def _break_names(view: Part) -> bool:
    """Puts names on two lines where the limit would cut off their ends, and makes room for that."""
    names = [row.get("name") for row in view.get("data", {}).get("values", ())]
    texts = {name for name in names if isinstance(name, str)}
    is_long = len(texts) <= _MOST_TALL_ROWS and any(
        len(each) > _NAME_LETTERS and " " in each for each in texts
    )
    if not (is_long or any(": " in each for each in texts)):
        return False
    for layer in _layers(view):
        if (y := layer.get("encoding", {}).get("y", {})).get("type") == "nominal":
            y["axis"]["labelExpr"] = _TWO_LINES
    view["height"] = view["height"] * 3 // 2
    return True


def _fit_cells(view: Part) -> None:
    """A grid of cells has little room for each. Many columns go by the numbers that start their names."""
    x = view["layer"][0]["encoding"]["x"]
    count = len(x.get("scale", {}).get("domain") or {row[x["field"]] for row in view["data"]["values"]})
    for layer in view["layer"]:
        across, down = (layer["encoding"][axis]["axis"] for axis in "xy")
        if count > 10 and "domain" in x.get("scale", {}):
            across |= {"labelExpr": "split(datum.label, '.')[0]", "labelAngle": 0, "labelOverlap": True}
            across["labelSeparation"] = 4
        elif count > 3:
            across |= {
                "labelAngle": -90 if across.get("orient") == "top" else -45,
                "labelLimit": _CELL_NAME_WIDTH,
            }
            down["labelLimit"] = _CELL_NAME_WIDTH
        if layer["mark"]["type"] == "text" and count > 3:
            layer["mark"] |= {"fontSize": 9 if count <= 10 else 6, "limit": max(250 // count, 24)}


def _shrink_map(panel: Part) -> None:
    factor = min(_MAP_SIDE / max(panel["width"], panel["height"]), 1)
    panel |= {name: max(round(factor * panel[name]), 1) for name in ("width", "height")}
    if projection := panel.get("projection"):
        fitted = {"scale": factor * projection["scale"], "translate": [0, panel["height"]]}
        panel["projection"] = projection | fitted


def _fit_panels(chart: Part) -> None:
    panels, has_names = chart["concat"], False
    if "fill" in chart.get("resolve", {}).get("scale", {}):
        chart["columns"] = 1
        for panel in panels:
            _shrink_map(panel)
    else:
        has_names = sum(_fit_text(panel, _AXIS_LETTERS * 2 // 3) for panel in panels) > 0
        chart["columns"] = 1 if has_names else min(chart["columns"], 2)
        width = _PANEL_WIDTH if chart["columns"] == 2 else _NAME_WIDTH if has_names else _ALONE_WIDTH
        for panel in panels:
            panel["width"] = width
            if has_names:
                _break_names(panel)
            if title := panel.get("title"):
                title["text"] = textwrap.wrap(title["text"], _PANEL_LETTERS * width // _PANEL_WIDTH)
    # Where the text is wider than the panels, it needs room to grow in a reader's wider font.
    has_axis = any(layer.get("encoding", {}).get("y", {}).get("title") for layer in _layers(panels[0]))
    beside = 2 * _AXIS_ROOM if has_names else _AXIS_ROOM * has_axis
    taken = chart["columns"] * (panels[0]["width"] + beside) + _PADDING["left"]
    chart["padding"] = _PADDING | {"right": min(max(_WIDTH - taken, _PADDING["right"]), _MOST_PADDING)}


def narrowed(drawn: Chart) -> Chart:
    chart = _image_copy(drawn)
    chart["title"] |= {
        "text": textwrap.wrap(chart["title"]["text"], _TITLE_LETTERS),
        "subtitle": textwrap.wrap(" ".join(chart["title"]["subtitle"]), _NOTE_LETTERS),
        "fontSize": 14,
    }
    chart["config"]["legend"] |= {"columns": 1, "labelLimit": _NAME_WIDTH}
    chart["padding"] = _PADDING
    if "concat" not in chart:
        height = chart.get("height", _MOST_HEIGHT)
        if not _fit_text(chart, _AXIS_LETTERS):
            chart["height"] = min(height, _MOST_HEIGHT)
        elif chart["layer"][0]["mark"]["type"] == "rect":
            _fit_cells(chart)
        elif not _break_names(chart) and height > 2 * _MOST_HEIGHT:
            chart["height"] = height * _ROW_HEIGHT // 18
        return chart | {"width": _WIDTH, "autosize": {"type": "fit-x", "contains": "padding"}}
    _fit_panels(chart)
    return chart
