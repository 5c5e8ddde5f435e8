"""Rates by group, with a trend and the change on the period before where a key is a time."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from riskfit.analyses.rates.estimation import Counts, Dispersion, dispersion, limits
from riskfit.analyses.rates.question import (
    Inputs,
    PeriodChange,
    Rate,
    Rates,
    RatesQuestion,
    TrendBand,
    inputs,
)
from riskfit.analyses.rates.survey import Kind, surveyed_ratios
from riskfit.analyses.rates.trend import FEWEST_PERIODS, trend
from riskfit.arrays import Bools, Floats, Ints
from riskfit.errors import InputError
from riskfit.model.survey import Survey, clusters_of, sampling_weights
from riskfit.records import finite
from riskfit.tables.periods import Calendar, calendar_of
from riskfit.tables.timeline import DAYS_A_YEAR
from riskfit.wording import counted

MOST_GROUPS = 50_000
MOST_TRENDS = 1_000


def _change(before: Rate, after: Rate, correlation: float) -> PeriodChange:
    """The ratio's interval is recovered from those of the two rates (MOVER-R, Donner and Zou 2012)."""

    def lower_limit(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
        product = max(top * bottom - correlation * (top - top_low) * (bottom_high - bottom), 0)
        near = top_low * (2 * top - top_low)
        far = bottom_high * (2 * bottom - bottom_high)
        return near / (product + math.sqrt(max(product**2 - near * far, 0))) if near > 0 else 0

    unit = max(before.upper or 0, after.upper or 0)
    old, new = (
        [(figure or 0) / unit for figure in (each.rate, each.lower, each.upper)] for each in (before, after)
    )
    inverse_upper = lower_limit(old[0], old[1], new[0], new[2])
    ratio = after.rate / before.rate if before.rate else None
    return PeriodChange(
        difference=after.rate - before.rate,
        percent=None if ratio is None else 100 * (ratio - 1),
        ratio=ratio,
        lower=lower_limit(new[0], new[1], old[0], old[2]),
        upper=1 / inverse_upper if inverse_upper else None,
    )


def _runs(rows: pl.DataFrame, keys: list[str]) -> Ints:
    """Numbers the groups of sorted rows from 0, and returns each row's number."""
    if not keys:
        return np.zeros(rows.height, np.int64)
    return rows.select(pl.struct(keys).rle_id()).to_series().to_numpy().astype(np.int64)


@dataclass(frozen=True)
class Totals:
    """The sums of each group, in the order of the keys."""

    keys: pl.DataFrame
    rows: Ints
    events: Floats  # with `size`, what the rate rests on: evened counts where rows are averaged
    size: Floats
    observed: tuple[Floats, Floats]  # the events and the size as the table has them
    row_rates: Floats
    within: Dispersion | None


def grouped(given: Inputs) -> tuple[pl.DataFrame, Ints, Ints]:
    """Sorts the rows by their keys, and gives each one's group and its position in the table."""
    keys, rows = given.rows.columns[:-2], given.rows.with_columns(position=given.positions)
    rows = rows.sort(keys, maintain_order=True) if keys else rows
    groups = _runs(rows, keys)
    if groups[-1] >= MOST_GROUPS:
        detail = f"by makes {groups[-1] + 1:,} groups, and the limit is {MOST_GROUPS:,}. Use coarser keys."
        raise InputError("too_many_groups", detail, "/by")
    return rows.drop("position"), groups, rows["position"].to_numpy()


def _counts(
    rows: pl.DataFrame, groups: Ints, binomial: bool, question: RatesQuestion
) -> tuple[Counts, Counts]:
    """Returns the rows' counts as they are, and as the rates are worked out from them."""
    counts = Counts(rows["events"].to_numpy(), rows["size"].to_numpy(), groups, binomial)
    return counts, counts.evened() if question.average == "rows" else counts


def _totals(given: Inputs, question: RatesQuestion) -> Totals:
    rows, groups, _ = grouped(given)
    counts, used = _counts(rows, groups, given.binomial, question)
    _, firsts, members = np.unique(groups, return_index=True, return_counts=True)
    events, total = counts.total(counts.events), counts.total
    if question.events is None:
        ones = np.ones(len(events))
        return Totals(rows[firsts], members, events, ones, (events, ones), events, None)
    observed = (events, total(counts.denominators))
    row_rates = total(counts.events / counts.denominators) / members
    return Totals(
        rows[firsts],
        members,
        total(used.events),
        total(used.denominators),
        observed,
        row_rates,
        dispersion(used),
    )


@dataclass(frozen=True)
class Trends:
    """The trends over time, and each group's scatter with what they add. Without a time there are none."""

    spread: Dispersion
    correlations: Floats  # of each group's luck with that of the period before
    bands: dict[int, TrendBand] = field(default_factory=dict)  # by group
    successors: frozenset[int] = frozenset()  # the groups that are one period after the group before
    notes: list[str] = field(default_factory=list)


def _cycles(calendar: Calendar) -> list[float]:
    """Returns the lengths in periods of the week and the year, where the calendar can show them."""
    lengths = {"own": (), "day": (7, DAYS_A_YEAR), "month": (12,)}[calendar.unit]
    return [length / calendar.step for length in lengths if length >= 4 * calendar.step]


def _periods(
    groups: pl.DataFrame, name: str, question: RatesQuestion
) -> tuple[Calendar, Ints, Bools, frozenset[int]]:
    """Returns the groups' calendar and times, which go on with a series, and which come one period on."""
    *keys, time = groups.columns[:-2]
    calendar = calendar_of(name, groups[time], question.every)
    times, continues = calendar.numbers(groups[time]), np.diff(_runs(groups, keys)) == 0
    successors = np.flatnonzero(continues & (np.diff(times) == calendar.step)) + 1
    return calendar, times, continues, frozenset(successors.tolist())


def _trends(totals: Totals, given: Inputs, question: RatesQuestion) -> Trends:
    count = len(totals.events)
    within = totals.within or Dispersion(np.ones(count), np.full(count, np.inf), np.ones(count))
    spread = Dispersion(within.effect.copy(), within.degrees.copy(), within.typical)
    correlations = np.zeros(count)
    if given.time is None:
        return Trends(spread, correlations)
    calendar, times, continues, successors = _periods(totals.keys, given.time, question)
    bands, notes, wandering, seasonal = {}, [], 0, 0
    cycles = _cycles(calendar)
    if gaps := int((np.diff(times)[continues] // calendar.step - 1).sum()):
        notes.append(
            f"{counted(gaps, 'period')} had no rows, and so no rate and no part in the trend. "
            "If there were truly no events then, add the zeros with derive (aggregate, then complete)."
        )
    series = np.split(np.arange(count), np.flatnonzero(~continues) + 1)
    if len(series) > MOST_TRENDS:
        return Trends(
            spread,
            correlations,
            {},
            successors,
            [*notes, f"No trends are fitted for over {MOST_TRENDS:,} groups."],
        )
    for groups in series:
        weight = 1 / within.typical[groups]
        if not given.binomial:  # a weight that fell with a period's own count would drag the trend down
            weight[:] = weight.mean()
        events, size = totals.events[groups] * weight, totals.size[groups] * weight
        periods = (times[groups] - times[groups[0]]) / calendar.step
        if found := trend(periods, events, size, given.binomial, question.level, cycles):
            # A shock that all of a period's rows share shows only in the scatter between periods.
            effect = found.dispersion / weight
            is_wider = (effect > within.effect[groups]) | (totals.within is None)
            wider = groups[is_wider]
            spread.effect[wider], spread.degrees[wider] = effect[is_wider], found.degrees
            correlations[groups] = found.correlation * effect / spread.effect[groups]
            wandering, seasonal = wandering + found.wanders, seasonal + found.has_season
            figures = question.scale * np.column_stack([found.rate, found.lower, found.upper])
            for group, (rate, lower, upper) in zip(groups.tolist(), figures.tolist(), strict=True):
                bands[group] = TrendBand(rate=rate, lower=lower, upper=upper)
    if len(bands) < count:
        notes.append(
            f"The trend is null where there are under {FEWEST_PERIODS} periods, or events in under 2."
        )

    def where(number: int) -> str:
        return "" if len(series) == 1 else f" in {number:,} of the {len(series):,} series"

    if seasonal:
        notes.append(
            f"The rate follows the season or the week{where(seasonal)}, and the trend leaves that out."
        )
    if wandering:
        notes.append(
            f"High and low periods may come in runs{where(wandering)}. Such runs can pass for a trend, so "
            "its band allows for them: read a rise or a fall only where no level line fits inside the band. "
            "For a sudden step, use a change_point job."
        )
    return Trends(spread, correlations, bands, successors, notes)


def _of_survey(table: pl.DataFrame, question: RatesQuestion, survey: Survey, given: Inputs) -> Rates:
    rows, groups, positions = grouped(given)
    clusters, weights = clusters_of(table, survey), sampling_weights(table, survey)[positions]
    counts, used = _counts(rows, groups, given.binomial, question)
    events, sizes = counts.events, counts.denominators
    kind: Kind = "total" if question.events is None else "risk" if given.binomial else "rate"
    found = surveyed_ratios(
        clusters, positions, weights, used.events, used.denominators, groups, kind, question.level
    )
    totals = counts.total(weights * events)
    denominators = found.sizes if kind == "total" else counts.total(weights * sizes)
    _, firsts, members = np.unique(groups, return_index=True, return_counts=True)
    row_rates = np.bincount(groups, weights * events / sizes) / np.bincount(groups, weights)
    successors = _periods(rows[firsts], given.time, question)[3] if given.time else frozenset()
    notes = [
        "All figures but `rows` are the population's, and the intervals allow for the survey's design.",
        *given.notes,
        *filter(None, [clusters.merger_note()]),
    ]
    if lone := int((found.degrees == 0).sum()):
        notes.append(f"The interval is null in {counted(lone, 'group')} whose rows are all in one cluster.")
    if given.time:
        notes.append(
            "A survey's periods share their clusters, so no trend is drawn. For one, fit a regression."
        )
    data: list[Rate] = []
    for at, key in enumerate(rows[firsts].iter_rows()):
        rate = Rate(
            group=dict(zip(given.names, key, strict=False)),
            rows=int(members[at]),
            events=totals[at],
            denominator=denominators[at],
            rate=question.scale * found.ratio[at],
            lower=finite(question.scale * found.lower[at]),
            upper=finite(question.scale * found.upper[at]),
            mean_row_rate=question.scale * (found.ratio if kind == "total" else row_rates)[at],
            dispersion=found.effect[at],
        )
        is_next = at in successors and found.degrees[at - 1 : at + 1].all()
        data.append(
            rate.model_copy(update={"change": _change(data[-1], rate, found.correlations[at])})
            if is_next
            else rate
        )
    return Rates(data=data, time=given.time, scale=question.scale, level=question.level, notes=notes)


def rates(table: pl.DataFrame, question: RatesQuestion) -> Rates:
    given = inputs(table, question)
    if question.survey:
        return _of_survey(table, question, question.survey, given)
    totals = _totals(given, question)
    trends = _trends(totals, given, question)
    spread, notes = trends.spread, given.notes + trends.notes
    if totals.within is None and len(trends.bands) < len(totals.events):
        notes.append(
            "With no scatter between rows or about a trend to judge overdispersion by, intervals allow for "
            f"{'binomial' if given.binomial else 'Poisson'} chance alone, and may be too narrow."
        )
    lower, upper = limits(totals.events, totals.size, spread, given.binomial, question.level)
    data: list[Rate] = []
    for at, key in enumerate(totals.keys.iter_rows()):
        rate = Rate(
            group=dict(zip(given.names, key, strict=False)),
            rows=int(totals.rows[at]),
            events=int(totals.observed[0][at]),
            denominator=totals.observed[1][at],
            rate=question.scale * (totals.events[at] / totals.size[at]),
            lower=question.scale * lower[at],
            upper=question.scale * upper[at],
            mean_row_rate=question.scale * totals.row_rates[at],
            dispersion=spread.effect[at],
            trend=trends.bands.get(at),
        )
        data.append(
            rate.model_copy(update={"change": _change(data[-1], rate, trends.correlations[at])})
            if at in trends.successors
            else rate
        )
    return Rates(data=data, time=given.time, scale=question.scale, level=question.level, notes=notes)
