"""Forecasts of new counts, by period and in total, from the exact fit."""

from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.questions import QuestionSpec
from riskfit.analyses.time_series.backtest import Backtest, read_backtest
from riskfit.analyses.time_series.counts import Counts, counts_of, read_sizes
from riskfit.analyses.time_series.model import Cells, check_cells, predictive
from riskfit.arrays import Floats, Ints
from riskfit.charts.figures import spread
from riskfit.codes import ProblemCode
from riskfit.errors import InputError, pointing
from riskfit.expressions.values import ValueType, as_text, type_of
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.model.design import stored_design
from riskfit.model.spec import Label
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.estimates import Estimate, Interval, estimate, estimates
from riskfit.posterior.stored import draw_count, fit_findings, stored_draws
from riskfit.records import Record
from riskfit.tables.keys import table_of
from riskfit.tables.reading.json_rows import table_from_rows
from riskfit.tables.roles import Time, refuse_rows
from riskfit.wording import chance, counted, listed, quoted

MOST_FORECASTS = 50_000
_FAR_OUTSIDE = 3


class ForecastOptions(Interval):
    horizon: int = Field(
        ge=1, le=1000, description="How many periods to forecast, from the end of the series."
    )
    rows: list[dict[str, Any]] | None = Field(
        None,
        max_length=MOST_FORECASTS,
        description="The exposure, trials and predictors of each period of each series. Without the time, "
        "a series' rows are taken in order.",
    )
    target: float | None = Field(None, ge=0, description="The most events that there should be in total.")


class ForecastSpec(QuestionSpec, ForecastOptions):
    kind: Literal["forecast"] = Field("forecast", description="A large request for a forecast.")


class PeriodForecast(Estimate):
    time: Time = Field(description="The period.")
    by: Label | None = Field(description="The series. Null without `by`.")


class SeriesForecast(Estimate):
    by: Label = Field(description="The series.")


class Forecasts(Record):
    verdict: str = Field(description="The answer in plain words.")
    data: list[PeriodForecast] = Field(description="The count in each coming period, for each series.")
    totals: list[SeriesForecast] = Field(description="For each series of `by`, over all the periods.")
    total: Estimate = Field(description="The count over all the periods and series.")
    p_below_target: float | None = Field(description="The probability that the total is at most `target`.")
    backtest: Backtest | None = Field(
        description="How such forecasts did in the past, where that could be tried."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def needed_columns(counts: Counts) -> list[str]:
    return [name for name in (counts.spec.size, *counts.spec.predictors) if name is not None]


def _grid(counts: Counts, horizon: int) -> tuple[Ints, Ints]:
    """Returns the period and the series of each forecast, in order of time."""
    ahead, series = np.divmod(np.arange(horizon * len(counts.names)), len(counts.names))
    return counts.periods + ahead, series


def as_last_seen(counts: Counts, horizon: int) -> Cells:
    """Gives the coming periods, with each series' exposure and predictors as they last were."""
    periods, series = _grid(counts, horizon)
    last = (counts.periods - 1 - counts.seen[::-1].argmax(axis=0))[series]
    predictors = table_of((each.name, each.gather(counts.rows[last, series])) for each in counts.predictors)
    return Cells(periods, series, counts.sizes[last, series], predictors)


def _typed(counts: Counts, rows: list[dict[str, Any]]) -> pl.DataFrame:
    spec = counts.spec
    types: dict[str, ValueType] = {
        each.name: type_of(each) for each in counts.predictors if each.dtype != pl.Int64
    }
    if spec.by is not None and isinstance(counts.names[0], str):
        types[spec.by] = "text"
    table = table_from_rows(rows, types).table
    for name in (*needed_columns(counts), *([spec.by] if spec.by and len(counts.names) > 1 else [])):
        absent = table.get_column(name).is_null().to_numpy() if name in table else np.ones(len(rows), bool)
        code: ProblemCode = "missing_exposure" if name == spec.size else "missing_values"
        refuse_rows(absent, code, f"{quoted(name)} is missing", "A forecast needs it for every period.", "")
    return table


def _places(counts: Counts, table: pl.DataFrame, horizon: int) -> Ints:
    """Finds the row for each forecast."""
    spec, clock, width = counts.spec, counts.clock, len(counts.names)
    series = np.zeros(table.height, dtype=np.int64)
    if spec.by is not None and spec.by in table:
        given = as_text(table.get_column(spec.by).alias(""))
        known = {name: counts.series_named(str(name)) for name in given.unique(maintain_order=True)}
        series = np.array([known[name] for name in given])
    if spec.time in table:
        ahead = clock.periods(spec.time, table.get_column(spec.time).alias(""), spec.every) - counts.periods
    else:
        ahead = (
            pl.DataFrame({"series": series})
            .select(pl.int_range(pl.len()).over("series"))
            .to_series()
            .to_numpy()
        )
    wanted = f"The forecast is for {clock.span(counts.periods, counts.periods + horizon - 1)}."
    refuse_rows(
        (ahead < 0) | (ahead >= horizon), "invalid_value", "The period is outside the horizon", wanted, ""
    )
    cells = ahead * width + series
    if (uneven := np.flatnonzero((found := np.bincount(cells, minlength=horizon * width)) != 1)).size:
        period, name = divmod(int(uneven[0]), width)
        whose = "" if spec.by is None else f" of {quoted(counts.labels[name])}"
        when = clock.label(counts.periods + period)
        detail = f"`rows` has {counted(found[uneven[0]], 'row')} for {when}{whose}."
        code: ProblemCode = (
            "duplicate_times" if found[uneven[0]] else "missing_exposure" if spec.size else "missing_values"
        )
        raise InputError(
            code, f"{detail} {wanted} Give one row for each period, with {listed(needed_columns(counts))}."
        )
    return cells.argsort()


def coming_cells(job: Parent, options: ForecastOptions) -> Cells:
    """Raises InputError unless the options say all that the forecast needs."""
    counts, horizon = counts_of(job), options.horizon
    if horizon * len(counts.names) > MOST_FORECASTS or horizon > 3 * counts.periods:
        most = min(MOST_FORECASTS // len(counts.names), 3 * counts.periods)
        raise InputError(
            "too_many_periods", f"This job can forecast at most {counted(most, 'period')}.", "/horizon"
        )
    if not (needed := needed_columns(counts)):
        if options.rows:
            raise InputError(
                "bad_option", "This job has no exposure, trials or predictors. Leave `rows` out.", "/rows"
            )
        return as_last_seen(counts, horizon)
    if not options.rows:
        denominator = "exposure" if counts.spec.trials is None else "trials"
        role = "predictors" if counts.spec.size is None else denominator
        detail = (
            f"A forecast needs the future {role}. Give {listed(needed)} in `rows`, for each of the "
            f"{counted(horizon, 'period')}{' of each series' if len(counts.names) > 1 else ''}."
        )
        raise InputError("missing_exposure" if counts.spec.size else "missing_values", detail, "/rows")
    with pointing("rows"):
        table = _typed(counts, options.rows)
        order, size = _places(counts, table, horizon), counts.spec.size
        sizes = np.ones(len(order)) if size is None else read_sizes(table.get_column(size), counts.spec, "")
        predictors = table_of((name, table.get_column(name).gather(order)) for name in counts.spec.predictors)
        cells = Cells(*_grid(counts, horizon), sizes[order], predictors)
        check_cells(counts, stored_design(job.results), cells)
    return cells


def _cautions(counts: Counts, cells: Cells, horizon: int) -> list[Finding]:
    far = []
    sizes, known = cells.sizes[cells.sizes > 0], cells.series[cells.sizes > 0]
    least = np.where(counts.seen, counts.sizes, np.inf).min(axis=0)
    if (
        (sizes > _FAR_OUTSIDE * counts.sizes.max(axis=0)[known]) | (_FAR_OUTSIDE * sizes < least[known])
    ).any():
        far.append(counts.spec.size)
    for past, coming in zip(counts.predictors, cells.predictors, strict=True):
        if past.dtype.is_numeric():
            seen = past.gather(counts.rows[counts.seen]).to_numpy()
            values = coming.cast(pl.Float64).to_numpy()
            if np.abs(values - values.clip(seen.min(), seen.max())).max() > np.ptp(seen) / 2:
                far.append(past.name)
    findings = []
    if far:
        detail = f"The values of {listed(far)} in `rows` reach far outside those that the series has had."
        advice = "Check their units. If they are right, the forecast rests on the model's form alone."
        findings.append(Finding(code="extrapolation", severity="warning", detail=detail, advice=advice))
    if horizon > counts.periods:
        detail = f"The forecast reaches {horizon:,} periods ahead from a series of only {counts.periods:,}."
        advice = "Its later periods rest on the priors as much as on the data."
        findings.append(Finding(code="long_horizon", severity="warning", detail=detail, advice=advice))
    return findings


def forecast_cells(job: Parent, cells: Cells, options: ForecastOptions) -> Forecasts:
    counts, draws, seed = counts_of(job), draw_count(job.results), job.sampler.seed
    clock = counts.clock
    fitted = predictive(counts, stored_design(job.results), cells, stored_draws(job.results), draws, seed)
    by_series, by_cell = np.zeros((len(counts.names), draws)), list[Estimate]()

    @np.errstate(all="ignore")
    def drawn(part: slice) -> Floats:
        # Each count has its own random numbers, so that its figures do not depend on the horizon.
        predicted, rows = fitted.at(part, is_batched=True), np.arange(part.start, part.stop)[:, None]
        return np.vstack(
            [
                fitted.family.sample(
                    np.random.default_rng([seed, cells.periods[row], cells.series[row]]),
                    predicted.where(rows == row),
                )
                for row in rows.flat
            ]
        )

    for part, events in zip(fitted.chunks(), map_pieces(drawn, fitted.chunks()), strict=True):
        by_cell += estimates(events, options)
        for series, row in zip(cells.series[part], events, strict=True):
            by_series[series] += row
    total = estimate(by_series.sum(axis=0), options)
    p = None if options.target is None else float((by_series.sum(axis=0) <= options.target).mean())
    verdict = (
        f"For {clock.span(counts.periods, counts.periods + options.horizon - 1)}, expect {spread(total)} "
        f"events in all, as a median and {options.level * 100:g}% interval."
    )
    if p is not None:
        verdict += f" The chance of {options.target:,.15g} or fewer is {chance(p)}."
    tried, of_backtest = read_backtest(counts, job.results, options.horizon, options.level)
    places = zip(clock.times(cells.periods), cells.series, by_cell, strict=True)
    totals = zip(counts.names, estimates(by_series, options), strict=True)
    return Forecasts(
        verdict=verdict,
        data=[
            PeriodForecast(time=time, by=counts.names[series], **dict(each)) for time, series, each in places
        ],
        totals=[SeriesForecast(by=name, **dict(each)) for name, each in totals if name is not None],
        total=total,
        p_below_target=p,
        backtest=tried,
        findings=[*fit_findings(job.results), *of_backtest, *_cautions(counts, cells, options.horizon)],
    )


def forecast(job: Parent, options: ForecastOptions) -> Forecasts:
    return forecast_cells(job, coming_cells(job, options), options)
