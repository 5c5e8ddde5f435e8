"""The plot of observed rates, by group or over time."""

from collections.abc import Sequence
from itertools import groupby

from riskfit.analyses.rates.question import Rate, Rates, RatesQuestion
from riskfit.charts import chart as c
from riskfit.charts.chart import USUAL_PANELS
from riskfit.charts.figures import rate_name
from riskfit.charts.intervals import MOST_DRAWN, Span, highest_first, interval_chart
from riskfit.expressions.values import label


def _over_time(points: Sequence[Rate], time: str, x: c.Part, y: c.Part) -> list[c.Part]:
    colours = {"Observed, with interval": c.BLACK, "Trend": c.BLUE}
    observed, smooth = (c.colour_of(name) for name in colours)
    data = c.rows(
        [{"x": each.group[time], **each.model_dump(include={"rate", "lower", "upper"})} for each in points]
    )
    ends = {"x": x, "y": y | {"field": "lower"}, "y2": {"field": "upper"}}
    trend = c.rows([{"x": each.group[time], **each.trend.model_dump()} for each in points if each.trend])
    return [
        c.legend(colours),
        data | c.layer("rule", {"opacity": 0.3}, **ends, color=observed),
        data
        | c.layer(
            "circle", {"size": 20 if len(points) <= 200 else 6, "opacity": 0.8}, x=x, y=y, color=observed
        ),
        trend | c.layer("area", {"opacity": 0.25, "clip": True}, **ends, color=smooth),
        trend | c.layer("line", {"clip": True}, x=x, y=y, color=smooth),
    ]


def rates_chart(found: Rates, question: RatesQuestion) -> c.Chart:
    name, time = rate_name(question.events, question.trials, question.exposure, found.scale), found.time
    if question.events and not (question.trials or question.exposure):
        name += " per row"
    is_share = question.trials is not None and found.scale == 1
    notes = [f"With {found.level * 100:g}% intervals that allow for overdispersion."]

    def others(each: Rate) -> str:
        return ", ".join(label(value) for key, value in each.group.items() if key != time) or "All rows"

    if time is None:
        spans = highest_first([Span(others(each), each.rate, each.lower, each.upper) for each in found.data])
        return interval_chart(
            "Rates", notes, spans, c.number("centre", name, is_share, zero=True), noun="Groups"
        )
    every = [(key, list(points)) for key, points in groupby(found.data, others)]
    shown = sorted(every, key=lambda pair: -sum(each.events for each in pair[1]))[:USUAL_PANELS]
    if len(shown) < len(every):
        notes.append(f"These {len(shown)} of {len(every):,} groups have most events.")
    if (step := -(-sum(len(points) for _, points in shown) // (4 * MOST_DRAWN))) > 1:
        notes.append(f"One period in {step} is drawn.")
    ticks = 7 if len(every) == 1 else 4
    x = c.along("x", time, [each.group[time] for each in found.data], ticks)
    y = c.number("rate", name, is_share, ticks, zero=True)
    drawn = [each for _, points in shown for each in points]
    notes += c.capped(
        y,
        [0, *(each.upper or each.rate for each in drawn)],
        [each.trend.upper for each in drawn if each.trend],
    )
    if len(every) == 1:
        return c.chart("Rates over time", notes, c.view(*_over_time(found.data[::step], time, x, y)))
    y["title"] = c.wrapped(y["title"])
    panels = [c.panel(key, *_over_time(points[::step], time, x, y), height=125) for key, points in shown]
    return c.chart("Rates over time", notes, c.grid(panels, shared=("x", "y")))
