"""The plots of observed rates, by group or over time, and of their changes."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import inf, log10

from riskfit.analyses.rates.question import PeriodChange, Rate, Rates, RatesQuestion
from riskfit.charts import chart as c
from riskfit.charts.chart import USUAL_PANELS
from riskfit.charts.figures import rate_name, scale_name
from riskfit.charts.intervals import MOST_DRAWN, Span, highest_first, interval_chart
from riskfit.charts.labels import called
from riskfit.errors import InputError
from riskfit.expressions.values import label

Series = list[tuple[str, list[Rate]]]
_LEAP = 3  # a rise of 300%
_DIRECTIONS = {"Clear rise": c.VERMILLION, "No clear change": "#a0a0a0", "Clear fall": c.BLUE}


def rate_axis(field: str, question: RatesQuestion, ticks: int = 7, is_mean: bool = False) -> c.Part:
    name = rate_name(question.events, question.trials, question.exposure, question.scale)
    if question.events and not (question.trials or question.exposure):
        rows = "row" if question.scale == 1 else f"{scale_name(question.scale)} rows"
        name = f"{called(question.events)} per {rows}"
    is_share = question.trials is not None and question.scale == 1
    return c.number(field, f"mean of {name}" if is_mean else name, is_share, ticks, zero=True)


def series_name(rate: Rate, time: str | None) -> str:
    return ", ".join(label(value) for key, value in rate.group.items() if key != time) or "All rows"


def largest_series(found: Rates) -> tuple[Series, list[str]]:
    """Returns the series that get a panel, and a note if any are left out."""
    every = [
        (key, list(points)) for key, points in groupby(found.data, lambda each: series_name(each, found.time))
    ]
    shown = sorted(every, key=lambda pair: -sum(each.events for each in pair[1]))[:USUAL_PANELS]
    note = f"These {len(shown)} of {len(every):,} groups have most events."
    return shown, [note] if len(shown) < len(every) else []


def time_panels(
    found: Rates, shown: Series, y: c.Part, draw: Callable[[list[Rate], c.Part, c.Part], list[c.Part]]
) -> c.Part:
    """Lays out one series, or a panel for each. `draw` takes a series and the two axes, and gives layers."""
    time, ticks = str(found.time), 7 if len(shown) == 1 else 4
    x = c.along("x", time, [each.group[time] for each in found.data], ticks)
    if len(shown) == 1:
        return c.view(*draw(shown[0][1], x, y))
    y = y | {"title": c.wrapped(y["title"]), "axis": y["axis"] | {"tickCount": ticks}}
    return c.grid([c.panel(key, *draw(points, x, y), height=125) for key, points in shown], shared=("x", "y"))


def trend_layers(points: Sequence[Rate], time: str, x: c.Part, y: c.Part) -> list[c.Part]:
    trend = c.rows([{"x": each.group[time], **each.trend.model_dump()} for each in points if each.trend])
    ends, colour = {"x": x, "y": y | {"field": "lower"}, "y2": {"field": "upper"}}, c.colour_of("Trend")
    return [
        trend | c.layer("area", {"opacity": 0.25, "clip": True}, **ends, color=colour),
        trend | c.layer("line", {"clip": True}, x=x, y=y, color=colour),
    ]


def thinning_step(shown: Series, notes: list[str]) -> int:
    if (step := -(-sum(len(points) for _, points in shown) // (4 * MOST_DRAWN))) > 1:
        notes.append(f"One period in {step} is drawn.")
    return step


def _over_time(points: Sequence[Rate], time: str, x: c.Part, y: c.Part) -> list[c.Part]:
    colours = {"Observed, with interval": c.BLACK, "Trend": c.BLUE}
    observed = c.colour_of("Observed, with interval")
    data = c.rows(
        [{"x": each.group[time], **each.model_dump(include={"rate", "lower", "upper"})} for each in points]
    )
    dots = {"size": 20 if len(points) <= 200 else 6, "opacity": 0.8}
    return [
        c.legend(colours),
        data
        | c.layer(
            "rule", {"opacity": 0.3}, x=x, y=y | {"field": "lower"}, y2={"field": "upper"}, color=observed
        ),
        data | c.layer("circle", dots, x=x, y=y, color=observed),
        *trend_layers(points, time, x, y),
    ]


def rates_chart(found: Rates, question: RatesQuestion) -> c.Chart:
    time, is_mean = found.time, question.average == "rows" and bool(question.trials or question.exposure)
    notes = [f"With {found.level * 100:g}% intervals that allow for overdispersion."]
    if is_mean:
        notes.append("Each is the mean of its rows' own rates, so a small row counts as much as a large one.")
    if time is None:
        spans = [Span(series_name(each, time), each.rate, each.lower, each.upper) for each in found.data]
        axis = rate_axis("centre", question, is_mean=is_mean)
        return interval_chart("Rates", notes, highest_first(spans), axis, noun="Groups")
    shown, left_out = largest_series(found)
    notes += left_out
    step, y = thinning_step(shown, notes), rate_axis("rate", question, is_mean=is_mean)
    drawn = [each for _, points in shown for each in points]
    notes += c.capped(
        y,
        [0, *(each.upper or each.rate for each in drawn)],
        [each.trend.upper for each in drawn if each.trend],
    )
    body = time_panels(found, shown, y, lambda points, x, y: _over_time(points[::step], time, x, y))
    return c.chart("Rates over time", notes, body)


def _bars(points: Sequence[Rate], time: str, top: float) -> list[c.Part]:
    rise, neither, fall = _DIRECTIONS
    bars = []
    for each in points:
        if (change := each.change) and change.ratio is not None:
            lower, upper = (change.lower or 0) - 1, inf if change.upper is None else change.upper - 1
            direction = rise if lower > 0 else fall if upper < 0 else neither
            bar = {
                "x": each.group[time],
                "change": change.ratio - 1,
                "lower": lower,
                "upper": min(upper, top),
            }
            bars.append(bar | {"direction": direction, "zero": 0})
    return bars


def _change_axis(name: str, changes: Sequence[PeriodChange], notes: list[str]) -> tuple[c.Part, float]:
    """Returns the axis, and the height at which intervals are cut off."""
    y, highest = c.number("change", f"Change in {name}", True), max(each.ratio or 0 for each in changes) - 1
    top = max(3 * highest, 1)
    if any(each.upper is None or each.upper - 1 > top for each in changes):
        notes.append("Intervals run off the top where there is little to go on.")
        y["scale"]["domainMax"] = top
    # A fall is at most 100%, and one leap from next to nothing would flatten every other bar.
    if highest > _LEAP:
        y["scale"] |= {"type": "symlog", "nice": False}
        y["axis"]["values"] = [-1, 0, *(10**power for power in range(int(log10(top)) + 1))]
    return y, top


def changes_chart(found: Rates, question: RatesQuestion) -> c.Chart:
    """Draws each period's change on the one before as a bar, with its interval."""
    time, (shown, left_out) = found.time, largest_series(found)
    every = [each.change for _, points in shown for each in points if each.change]
    changes = [each for each in every if each.ratio is not None]
    if time is None or not changes:
        detail = "A change needs a `time` with two periods in a row, of which the first has events."
        raise InputError("no_changes", detail, "/time")
    notes = [f"Each period on the one before, with {found.level * 100:g}% intervals.", *left_out]
    if len(changes) < len(every):
        notes.append("There is no bar after a period without events.")
    step, name = thinning_step(shown, notes), rate_axis("rate", question)["title"]
    is_total = all(each.rows == 1 for each in found.data)
    y, top = _change_axis(name.removesuffix(" per row") if is_total else name, changes, notes)
    longest = max(len(points[::step]) for _, points in shown)
    width = min(max(0.7 * (c.WIDTH if len(shown) == 1 else c.PANEL_WIDTH) / longest, 0.5), 30)

    def draw(points: list[Rate], x: c.Part, y: c.Part) -> list[c.Part]:
        data, x = c.rows(_bars(points[::step], time, top)), x | {"scale": x["scale"] | {"padding": width}}
        colour = c.colour_by("direction", _DIRECTIONS)
        whisker = {"opacity": 0.5, "strokeWidth": min(width / 4, 1)}
        return [
            data | c.layer("rule", {"strokeWidth": width}, x=x, y=y, y2={"field": "zero"}, color=colour),
            data | c.layer("rule", whisker, x=x, y=y | {"field": "lower"}, y2={"field": "upper"}),
            c.guide("y", 0),
        ]

    return c.chart("Change from period to period", notes, time_panels(found, shown, y, draw))
