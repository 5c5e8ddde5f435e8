"""The plots of a time series: its forecast, its alarms and an intervention's impact."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from riskfit.analyses.time_series.alarms import read_alarms
from riskfit.analyses.time_series.counts import Counts, counts_of
from riskfit.analyses.time_series.forecasts import (
    MOST_FORECASTS,
    ForecastOptions,
    Forecasts,
    as_last_seen,
    forecast_cells,
    needed_columns,
)
from riskfit.analyses.time_series.impact import read_series_impact
from riskfit.arrays import Floats, Ints
from riskfit.charts import chart as c
from riskfit.charts.parameters import RANK, TRACE, design_plots
from riskfit.charts.plot import Plot, PlotOptions
from riskfit.jobs import Parent
from riskfit.model.design import stored_design
from riskfit.posterior.estimates import Estimate
from riskfit.wording import listed

_USUAL_HORIZONS = {"day": 28, "week": 26, "month": 12, "quarter": 4, "year": 3}
_PERIODS_ALONE, _PERIODS_IN_A_PANEL = 520, 60
_OBSERVED = "Observed"


def usual_forecast(job: Parent) -> tuple[Forecasts, list[str]]:
    """Returns the forecast of the plot and the report, with a note of anything that it assumes."""
    counts = counts_of(job)
    usual = _USUAL_HORIZONS.get(counts.clock.noun, counts.spec.cycle or 6)
    horizon = min(usual, counts.periods // 2, MOST_FORECASTS // 10 // len(counts.names))

    def build() -> tuple[Forecasts, float]:
        found = forecast_cells(job, as_last_seen(counts, horizon), ForecastOptions(horizon=horizon))
        return found, 1000 * len(found.data)

    needed = needed_columns(counts)
    notes = [f"This takes {listed(needed)} to stay as in the last period."] if needed else []
    return job.results.remember("usual_forecast", build), notes


def _layers(
    counts: Counts,
    past: Ints,
    events: Floats,
    periods: Ints,
    expected: Sequence[Estimate],
    band: str,
    is_small: bool,
) -> list[c.Part]:
    """Draws the counts of the `past` periods, over a band for some `periods`."""
    times, ticks = counts.clock.timeline.times, 3 if is_small else 7
    x = c.along("x", "" if is_small else counts.spec.time, times(np.union1d(past, periods)).to_list(), ticks)
    y = c.number("y", None if is_small else counts.spec.count or "Events", ticks=ticks)
    figures = {name: [getattr(each, name) for each in expected] for name in ("median", "lower", "upper")}
    c.capped(y, [*events, *figures["median"]], figures["upper"])
    foretold = c.columns(x=times(periods).to_list(), **figures)
    observed = c.columns(x=times(past).to_list(), y=events)
    blue, black = ({"x": x, "color": c.colour_of(name)} for name in (band, _OBSERVED))
    # One period has no width to fill.
    shade, line = ("area", "line") if len(periods) > 1 else ("rule", "circle")
    style: dict[str, Any] = {"opacity": 0.25, "clip": True} | ({"strokeWidth": 8} if shade == "rule" else {})
    return [
        foretold | c.layer(shade, style, y=y | {"field": "lower"}, y2={"field": "upper"}, **blue),
        foretold | c.layer(line, {"clip": True}, y=y | {"field": "median"}, **blue),
        observed | c.layer("circle", {"size": 10 if is_small or len(past) > 150 else 22}, y=y, **black),
    ]


def _chosen(counts: Counts, options: PlotOptions, scores: Floats) -> tuple[list[int], list[str]]:
    """Returns the series that were asked for, or else those with the highest scores, and notes."""
    chosen = [counts.series_named(name, "/levels") for name in dict.fromkeys(options.levels)][: c.MOST_PANELS]
    chosen = chosen or np.argsort(-scores, kind="stable")[: c.USUAL_PANELS].tolist()
    others = f"These are {len(chosen)} of {len(scores):,} series."
    return chosen, [others] if len(chosen) < len(scores) else []


def _laid_out(counts: Counts, drawn: dict[int, list[c.Part]], colours: dict[str, str]) -> c.Part:
    if len(counts.names) == 1:
        return c.view(c.legend(colours), *drawn[0])
    size = {} if len(drawn) > 1 else {"width": c.WIDTH, "height": c.HEIGHT}
    return c.grid(
        [c.panel(counts.labels[at], c.legend(colours), *layers, **size) for at, layers in drawn.items()]
    )


def _recent(counts: Counts, series: int, shown: int) -> Ints:
    return np.flatnonzero(counts.seen[:, series])[-(_PERIODS_IN_A_PANEL if shown > 1 else _PERIODS_ALONE) :]


def _forecast_chart(job: Parent, options: PlotOptions) -> c.Chart:
    counts, (found, assumed), band = counts_of(job), usual_forecast(job), "Forecast, with 95% band"
    width, (chosen, notes) = len(counts.names), _chosen(counts, options, counts.events.sum(axis=0))
    coming, drawn = counts.periods + np.arange(len(found.data) // width), {}
    for at in chosen:
        past = _recent(counts, at, len(chosen))
        drawn[at] = _layers(
            counts, past, counts.events[past, at], coming, found.data[at::width], band, len(chosen) > 1
        )
    return c.chart(
        "Forecast",
        [found.verdict, *assumed, *notes],
        _laid_out(counts, drawn, {_OBSERVED: c.BLACK, band: c.BLUE}),
    )


def _alarms_chart(job: Parent, options: PlotOptions) -> c.Chart:
    counts, band = counts_of(job), "Foretold, with 95% band"
    is_alone = len(counts.names) == 1 or len(options.levels) == 1
    found = read_alarms(counts, job.results, _PERIODS_ALONE if is_alone else _PERIODS_IN_A_PANEL)
    judged = job.results.frame("alarms").tail(len(found.data))
    periods, series = judged["period"].to_numpy(), judged["series"].to_numpy()
    is_alarm = np.array([each.alarm for each in found.data], dtype=bool)
    latest_alarm = np.zeros(len(counts.names))
    latest_alarm[series[is_alarm]] = periods[is_alarm]
    chosen, notes = _chosen(counts, options, latest_alarm + counts.events.sum(axis=0) / counts.events.sum())
    drawn = {}
    for at in chosen:
        own, past = np.flatnonzero(series == at), _recent(counts, at, len(chosen))
        expected, raised = [found.data[row].expected for row in own], periods[own][is_alarm[own]]
        layers = _layers(counts, past, counts.events[past, at], periods[own], expected, band, len(chosen) > 1)
        marks = c.columns(x=counts.clock.timeline.times(raised).to_list(), y=counts.events[raised, at])
        encoding = layers[-1]["encoding"] | {"color": c.colour_of("Alarm")}
        drawn[at] = [*layers, marks | c.layer("point", {"size": 70, "strokeWidth": 2}, **encoding)]
    reading = "Each period is foretold from those before it alone. A run can raise an alarm inside the band."
    colours = {_OBSERVED: c.BLACK, band: c.BLUE, "Alarm": c.VERMILLION}
    return c.chart("Alarms", [found.verdict, reading, *notes], _laid_out(counts, drawn, colours))


def _impact_chart(job: Parent, options: PlotOptions) -> c.Chart:
    counts, band = counts_of(job), "Without it, with 95% band"
    found = read_series_impact(counts, job.results)
    periods = np.flatnonzero(counts.under_intervention.any(axis=1))
    past = np.union1d(np.flatnonzero(counts.seen[:, counts.treated].all(axis=1)), periods)
    events = counts.events[past][:, counts.treated].sum(axis=1)
    expected = [each.expected_without for each in found.data]
    layers = _layers(counts, past, events, periods, expected, band, False)
    notes = [found.verdict, *(["The treated series are added together."] if counts.treated.sum() > 1 else [])]
    return c.chart(
        "What the intervention did", notes, c.view(c.legend({_OBSERVED: c.BLACK, band: c.BLUE}), *layers)
    )


IMPACT = Plot(
    "impact",
    "The counts under the intervention, and those expected without it",
    _impact_chart,
    applies=lambda job: job.model["intervention"] is not None,
)
FORECAST = Plot("forecast", "The series and its forecast", _forecast_chart, ("levels",))
ALARMS = Plot("alarms", "Each count against what earlier periods foretold", _alarms_chart, ("levels",))
_, DENSITY = design_plots(lambda job: stored_design(job.results))
PLOTS = (IMPACT, FORECAST, ALARMS, DENSITY, TRACE, RANK)
