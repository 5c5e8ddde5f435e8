"""The time-series job, and the question that asks it for a forecast."""

from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.analyses import Kind
from riskfit.analyses.questions import citing_parent, question
from riskfit.analyses.regression.result import sampling_result
from riskfit.analyses.time_series.alarms import judge
from riskfit.analyses.time_series.backtest import backtest
from riskfit.analyses.time_series.counts import Counts, counts_of, read_counts
from riskfit.analyses.time_series.forecasts import Forecasts, ForecastSpec, coming_cells, forecast
from riskfit.analyses.time_series.impact import impact_result
from riskfit.analyses.time_series.model import build_model, cells_of, check_cells, state_space
from riskfit.analyses.time_series.plots import PLOTS
from riskfit.analyses.time_series.report import forecast_report, series_report
from riskfit.analyses.time_series.spec import TimeSeriesSpec
from riskfit.engine.cores import cores
from riskfit.engine.fit import check_room_for_draws, fit
from riskfit.errors import InputError, pointing
from riskfit.jobs import Parent, Progress, Resolved, Result, Task
from riskfit.model.build import Built
from riskfit.posterior.chunks import reporting
from riskfit.posterior.diagnostics import diagnose, failure
from riskfit.posterior.netcdf import Outcomes
from riskfit.timing import Stopwatch

_SAMPLED = 0.9


def without_intervention(counts: Counts) -> Built:
    built = build_model(counts, counts.seen & ~counts.under_intervention)
    with pointing("predictors"):
        check_cells(counts, built.design, cells_of(counts, counts.under_intervention))
    return built


def _resolve(task: Task[TimeSeriesSpec]) -> Resolved[TimeSeriesSpec]:
    counts = read_counts(task.table, task.spec)
    built = build_model(counts, counts.seen)
    if counts.start is not None:
        without_intervention(counts)
    parameters = list(built.design.layout.classes())
    check_room_for_draws(len(parameters), task.sampler)
    return Resolved(task.spec, parameters, findings=[*counts.findings, *built.findings])


def _share(progress: Progress, start: float, end: float) -> Progress:
    return lambda stage, done: progress(stage, start + done * (end - start))


def _estimate_impact(counts: Counts, task: Task[TimeSeriesSpec]) -> Result:
    built, stopwatch = without_intervention(counts), Stopwatch()
    with stopwatch.stage("impact_s"):
        sampled, convergence = fit(
            built.design.layout, built.observations, task.sampler, progress=task.progress
        )
        diagnostics = diagnose(
            sampled.draws, convergence, built.findings, int(sampled.sample_stats["diverging"].sum())
        )
        if failed := failure(diagnostics):
            return Result({"diagnostics": diagnostics.model_dump(mode="json")}, failure=failed)
        with reporting(task.progress, "impact", 1, 1):
            result = impact_result(
                counts, built.design, sampled.draws, task.sampler.seed, diagnostics.findings
            )
    return replace(result, timings=stopwatch.seconds)


def _run(task: Task[TimeSeriesSpec]) -> Result:
    counts, seed, stopwatch = read_counts(task.table, task.spec), task.sampler.seed, Stopwatch()
    built, fitted = build_model(counts, counts.seen), _SAMPLED if counts.start is None else _SAMPLED / 2
    sampled, convergence = fit(
        built.design.layout, built.observations, task.sampler, progress=_share(task.progress, 0, fitted)
    )
    with reporting(task.progress, "summary", fitted, fitted):
        result = sampling_result(built, sampled, convergence, [*counts.findings, *built.findings])
    if counts.start is not None and not result.failure:
        result |= _estimate_impact(counts, replace(task, progress=_share(task.progress, fitted, _SAMPLED)))
    if result.failure:
        return result
    space = state_space(counts, built)
    with cores(1):
        with stopwatch.stage("alarms_s"):
            result |= judge(counts, space, seed, _share(task.progress, _SAMPLED, 0.95))
        with stopwatch.stage("backtest_s"):
            result |= backtest(counts, space, seed, _share(task.progress, 0.95, 1))
    return result | Result({"design": built.design.model_dump(mode="json")}, timings=stopwatch.seconds)


def _outcomes(job: Parent) -> Outcomes:
    counts = counts_of(job)
    periods, series = np.nonzero(counts.seen)
    constants = {"period": np.array(counts.clock.timeline.labels(periods), dtype=object)}
    if counts.spec.by:
        constants[counts.spec.by] = np.array(counts.labels, dtype=object)[series]
    events = counts.events[counts.seen].astype(np.int64)
    return Outcomes(counts.spec.count or "events", np.arange(1, len(events) + 1), events, constants)


def _forecast_size(job: Parent, table: pl.DataFrame, spec: ForecastSpec) -> int:
    return spec.horizon * len(counts_of(job).names) * job.sampler.chains * job.sampler.draws


def _check_forecast(job: Parent, table: pl.DataFrame, spec: ForecastSpec) -> None:
    if job.model["kind"] != TIME_SERIES.name:
        raise InputError("no_forecasts", f"A {job.model['kind']} job makes no forecasts.", "/parent")
    coming_cells(job, spec)


TIME_SERIES = Kind(
    name="time_series",
    spec=TimeSeriesSpec,
    resolve=_resolve,
    run=_run,
    routes=("forecasts", "alarms", "impact", "summary", "diagnostics", "draws"),
    plots=PLOTS,
    report=series_report,
    outcomes=_outcomes,
)
FORECAST = citing_parent(
    question(
        ForecastSpec,
        lambda job, table, spec: forecast(job, spec),
        lambda: [Forecasts],
        forecast_report,
        _check_forecast,
        _forecast_size,
    )
)
KINDS = (TIME_SERIES, FORECAST)
