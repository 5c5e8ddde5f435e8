"""A chart laid out for a report, whose one image must serve a phone, a desk and a printed page."""

import textwrap
from copy import deepcopy

from riskfit.charts.chart import Chart, Part

# Of the whole image, so that labels are 10 pixels high on a screen of 390.
_WIDTH = 400
_PANEL_WIDTH, _ALONE_WIDTH = 125, 290
_TITLE_LETTERS, _NOTE_LETTERS, _AXIS_LETTERS = 38, 58, 34
_NAME_WIDTH, _ROW_HEIGHT, _MOST_HEIGHT = 165, 13, 240
_PADDING = {"left": 28, "top": 8, "right": 16, "bottom": 8}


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
    """Puts a name such as "speed: 50 → 80" on two lines, where the limit would cut off its values."""
    names = [row.get("name") for row in view.get("data", {}).get("values", ())]
    if not any(isinstance(name, str) and ": " in name for name in names):
        return False
    for layer in _layers(view):
        if (y := layer.get("encoding", {}).get("y", {})).get("type") == "nominal":
            y["axis"]["labelExpr"] = r"split(replace(datum.label, regexp('^(.*): '), '$1\t'), '\t')"
    return True


def narrowed(drawn: Chart) -> Chart:
    chart = deepcopy(drawn)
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
        elif _break_names(chart):
            chart["height"] = height * 3 // 2
        elif height > 2 * _MOST_HEIGHT:
            chart["height"] = height * _ROW_HEIGHT // 18
        return chart | {"width": _WIDTH, "autosize": {"type": "fit-x", "contains": "padding"}}
    # A map's panels keep their size, to which its projection is fitted.
    is_map = "fill" in chart.get("resolve", {}).get("scale", {})
    chart["columns"] = 1 if is_map else min(chart["columns"], 2)
    for panel in () if is_map else chart["concat"]:
        _fit_text(panel, _AXIS_LETTERS * 2 // 3)
        panel["width"] = _ALONE_WIDTH if chart["columns"] == 1 else _PANEL_WIDTH
    return chart
