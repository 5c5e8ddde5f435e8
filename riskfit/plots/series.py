"""Rates over time: as they were observed, and with their change points."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from scipy.special import expit

from riskfit.analyses.change_points.changes import Changes
from riskfit.analyses.change_points.model import Model
from riskfit.analyses.change_points.paths import Paths
from riskfit.analyses.rates.records import Rate, Rates, RatesQuestion
from riskfit.charts import chart as c
from riskfit.charts.intervals import MOST_DRAWN, Span, highest_first, interval_chart
from riskfit.expressions.values import label
from riskfit.jobs import Stored
from riskfit.plots.parameters import USUAL_PANELS
from riskfit.tables.roles import positions

_BAND_DRAWS = 2000


def rate_name(events: str | None, trials: str | None, exposure: str | None, scale: float = 1) -> str:
    events, size = c.short(events or "rows", 28), c.short(trials or exposure or "", 28)
    if not size:
        return events if scale == 1 else f"{events} × {scale:,g}"
    if scale != 1:
        return f"{events} per {scale:,.15g} {size}"
    return f"{events} as a share of {size}" if trials else f"{events} per unit of {size}"


def changes(model: Model, stored: Stored, found: Changes) -> c.Chart:
    series, spec, colours = model.series, model.spec, {"Observed": c.BLACK, "Fitted, with 95% band": c.BLUE}
    times, places, paths = series.times.to_list(), positions(series.times), stored.frame("paths")
    eta = Paths.from_frame(paths.head(_BAND_DRAWS)).eta(places, (places[0], places[-1]))
    low, middle, high = (expit if series.has_trials else np.exp)(
        np.quantile(eta, [0.025, 0.5, 0.975], axis=1)
    )
    x = c.along("x", spec.time, times)
    y = c.number("y", rate_name(spec.count, spec.trials, spec.exposure), series.has_trials, zero=True)
    observed, fitted = (c.colour_of(name) for name in colours)
    data = c.columns(x=times, y=series.counts / series.sizes, low=low, middle=middle, high=high)
    dots = {"size": 24 if len(times) <= 200 else 6, "opacity": 0.7}
    views = [
        data
        | c.view(
            c.legend(colours),
            c.layer("circle", dots, x=x, y=y, color=observed),
            c.layer(
                "area", {"opacity": 0.25}, x=x, y=y | {"field": "low"}, y2={"field": "high"}, color=fitted
            ),
            c.layer("line", x=x, y=y | {"field": "middle"}, color=fitted),
            height=240,
        )
    ]
    notes = [found.verdict]
    if found.data:
        chances = np.sum(
            [[each.probability for each in change.probabilities] for change in found.data], axis=0
        )
        up = c.number("y", "Probability", percent=True, ticks=3, zero=True)
        style = {"color": c.VERMILLION, "strokeWidth": min(max(0.7 * c.WIDTH / len(times), 1), 12)}
        bars = c.layer("rule", style, x=x, y=up, y2={"datum": 0})
        views.append(c.columns(x=times[:-1], y=chances) | c.view(bars, height=80))
        notes.append("The bars give each period's probability of being the last of an old rate.")
    if spec.changes == "auto":
        notes.append("The fitted line averages over all the explanations.")
    return c.chart("Change points", notes, c.grid(views, 1, shared=["x"]))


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


def rates(found: Rates, question: RatesQuestion) -> c.Chart:
    name, time = rate_name(question.events, question.trials, question.exposure, found.scale), found.time
    name += " per row" * bool(question.events and not (question.trials or question.exposure))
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
        y, [0, *(each.upper for each in drawn)], [each.trend.upper for each in drawn if each.trend]
    )
    if len(every) == 1:
        return c.chart("Rates over time", notes, c.view(*_over_time(found.data[::step], time, x, y)))
    y["title"] = c.wrapped(y["title"])
    panels = [c.panel(key, *_over_time(points[::step], time, x, y), height=125) for key, points in shown]
    return c.chart("Rates over time", notes, c.grid(panels, shared=("x", "y")))
