"""The report of a time series, and that of a forecast which was large enough to become a job."""

from collections.abc import Mapping
from typing import Any

from riskfit.analyses.questions import result_of
from riskfit.analyses.time_series.alarms import Alarms, read_alarms
from riskfit.analyses.time_series.counts import Counts, counts_of
from riskfit.analyses.time_series.forecasts import Forecasts
from riskfit.analyses.time_series.impact import read_series_impact
from riskfit.analyses.time_series.plots import ALARMS, FORECAST, IMPACT, usual_forecast
from riskfit.charts.figures import spread, value_names
from riskfit.charts.labels import called
from riskfit.charts.parameters import parameters_section, sampling_section
from riskfit.charts.report import INTERVALS, Report, Section, Table, intervals_note, table
from riskfit.expressions.values import label
from riskfit.jobs import Parent
from riskfit.wording import capitalised, chance

_NO_SURPRISES = (
    "A forecast takes the series to go on changing as it has so far. It cannot foresee a new cause."
)


def _events(model: Mapping[str, Any]) -> str:
    """What is counted. A column's bare name, such as `n`, would read worse than "events"."""
    return str(model.get("labels", {}).get(model.get("count"), "events"))


def _verdict(found: Forecasts, events: str) -> str:
    return found.verdict.replace(" events in all", f" {events} in all", 1)


def _forecast_parts(found: Forecasts, events: str) -> list[str | Table]:
    if len(found.totals) > 1:
        ordered = sorted(found.totals, key=lambda each: -(each.median or 0))
        rows = [[label(each.by), spread(each)] for each in ordered]
        columns = ["Series", f"{capitalised(events)} over the periods"]
    else:
        periods = zip(value_names(*(each.time for each in found.data)), found.data, strict=True)
        rows, columns = [[name, spread(each)] for name, each in periods], ["Period", capitalised(events)]
    return [table(columns, rows, len(rows)), *([found.backtest.verdict] if found.backtest else [])]


def _alarm_parts(counts: Counts, found: Alarms) -> list[str | Table]:
    rate = f"With nothing amiss, about {found.false_alarm_rate:.0%} of periods raise an alarm"
    periods = list(zip(value_names(*(each.time for each in found.data)), found.data, strict=True))
    rows = [
        [
            name + ("" if each.by is None else f", {label(each.by)}"),
            "A sudden rise" if each.reason == "sudden" else f"A rise over {each.run} periods",
            f"{each.observed:,}",
            spread(each.expected),
        ]
        for name, each in reversed(periods)
        if each.alarm
    ]
    listed = [table(["Period", "Alarm", "Observed", "Expected"], rows, len(rows), 2)] if rows else []
    return [f"{rate}{' in any series' if len(counts.names) > 1 else ''}.", *listed]


def series_report(job: Parent) -> Report:
    counts, (coming, assumed) = counts_of(job), usual_forecast(job)
    alarms, events = read_alarms(counts, job.results), _events(job.model)
    answer, findings = [" ".join([_verdict(coming, events), *assumed]), alarms.verdict], coming.findings
    sections = [
        Section("What is coming", [FORECAST.chart(job), *_forecast_parts(coming, events)]),
        Section("Alarms", [ALARMS.chart(job), *_alarm_parts(counts, alarms)]),
    ]
    limits = [
        INTERVALS,
        _NO_SURPRISES,
        "An alarm does not say why a count rose. Fuller reporting looks the same.",
    ]
    if counts.start is not None:
        impact = read_series_impact(counts, job.results)
        sums = (
            f"There were {impact.observed:,} {events} under the intervention, and there would have been "
            f"{spread(impact.expected_without)} without it. The number prevented is "
            f"{spread(impact.prevented)}, and the probability that the risk fell is "
            f"{chance(impact.p_reduction)}."
        )
        rows = [
            [label(each.by), f"{each.observed:,}", spread(each.expected_without), spread(each.cmf)]
            for each in impact.series
        ]
        by_series = (
            [table(["Series", "Observed", "Expected without", "Ratio"], rows, len(rows))]
            if len(rows) > 1
            else []
        )
        answer, findings = [impact.verdict, sums, *answer], [*findings, *impact.findings]
        sections.insert(0, Section("The intervention", [IMPACT.chart(job), *by_series]))
        limits.append(
            "Whatever else began with the intervention, and spared the controls, counts as its effect."
        )
    title = f"{capitalised(called(counts.spec.count or 'events'))} by {counts.clock.noun}"
    return Report(
        title, answer, [*sections, parameters_section(job), sampling_section(job)], findings, limits
    )


def forecast_report(job: Parent, series: Parent | None = None) -> Report:
    found = result_of(job, Forecasts)
    events = _events({**job.model, "count": series and series.model.get("count")})
    sections = [Section("What is coming", _forecast_parts(found, events))]
    return Report(
        "Forecast",
        [_verdict(found, events)],
        sections,
        found.findings,
        [intervals_note(job.model["level"]), _NO_SURPRISES],
    )
