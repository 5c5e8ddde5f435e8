"""Checks for a season, for shocks that a period's rows share, and for errors that linger over time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.cycles import lag_correlation, without_season
from riskfit.analyses.regression.checks import remedies
from riskfit.analyses.regression.checks.patterns import between_levels
from riskfit.analyses.regression.checks.remedies import CheckedModel, Remedy, finding
from riskfit.analyses.regression.checks.scores import RowScores
from riskfit.analyses.regression.checks.structure import FALSE_ALARMS
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.expressions.tree import quoted_name
from riskfit.findings import Finding
from riskfit.model.design import MAX_SERIES_EFFECTS, Design
from riskfit.model.formula import editing
from riskfit.tables.periods import holds_years, period_starts
from riskfit.tables.timeline import Timeline, as_times, fitting_timeline
from riskfit.wording import quoted

_COUNTS_PERIODS = re.compile(r"t|time|periods?|quarter|month|weeks?|days?", re.IGNORECASE)
# These date a person or a thing, and not what befell it.
_DATES_AN_ORIGIN = re.compile(
    r"birth|born|buil[dt]|manufact|(?<![a-z])[dy]ob(?![a-z])|^(veh(icle)?|model|car)[\W_]*(year|yr)$"
    r"|^(year|yr)[\W_]*(of[\W_]*)?(veh(icle)?|model|car)$",
    re.IGNORECASE,
)
_LOOKS_LIKE_A_DATE = re.compile(r"[0-9]{4}(-[0-9]{2}.*|[- ]?Q[1-4])")
_FEWEST_PERIODS = 4
# Days or weeks that are more than this many, or mostly empty, are taken month by month.
_MOST_PERIODS, _LEAST_FILLED = 1500, 0.4
# Short series give weak evidence, and missing their correlation gives a false trend.
_FALSE_ALARMS_OF_SERIES = 0.01
# The smallest faults that matter: a correlation from one period to the next, the variance that shared shocks
# add to a period's total as a share of what the model allows, and a season's share of the errors' variance.
_LEAST_CORRELATION, _LEAST_EXCESS, _LEAST_SEASONAL_SHARE = 0.15, 0.5, 0.05


@dataclass(frozen=True)
class Periods:
    """A table's time, on a regular grid."""

    columns: tuple[str, ...]
    expression: str  # gives each row's period in a formula
    timeline: Timeline
    positions: Ints  # of each row, or -1 where it has no time

    @property
    def seasons(self) -> dict[str, float]:
        """The terms for the cycles that the times cover twice, each with its length in periods."""
        cycles = {f"season({self.expression})": self.timeline.per_year or 0}
        if self.timeline.period == "day":
            cycles[f'season({self.expression}, period="week")'] = 7
        return {term: length for term, length in cycles.items() if 4 <= length <= self.timeline.count / 2}


def periods_of(columns: tuple[str, ...], expression: str, values: pl.Series) -> Periods | None:
    """Returns None where the values are no times, or lie on no useful grid."""
    name, values = columns[0], values.alias("")
    is_known = values.is_not_null()
    try:
        times = as_times(name, values.filter(is_known))
        if times.n_unique() < _FEWEST_PERIODS or not (timeline := fitting_timeline(name, times)):
            return None
        is_dense = times.n_unique() >= _LEAST_FILLED * timeline.count
        if timeline.unit == "day" and (timeline.count > _MOST_PERIODS or not is_dense):
            months = f"date(year({expression}), month({expression}), 1)"
            starts = pl.Series([None] * len(values), dtype=pl.Date)
            return periods_of(
                columns, months, starts.scatter(is_known.arg_true(), period_starts(times, "month"))
            )
        if not is_dense or timeline.count > MAX_SERIES_EFFECTS // 2:
            return None
        positions = np.full(len(values), -1)
        positions[is_known.to_numpy()] = timeline.positions(name, times)
    except InputError:
        return None
    return Periods(columns, expression, timeline, positions)


def _holds_whole_years(values: pl.Series) -> bool:
    return values.dtype.is_integer() and holds_years(values)


def _is_time(values: pl.Series) -> bool:
    if _DATES_AN_ORIGIN.search(values.name):
        return False
    if values.dtype == pl.String:
        known = values.alias("").drop_nulls() if values.has_nulls() else values
        return bool(len(known) and _LOOKS_LIKE_A_DATE.fullmatch(known[0]))
    if values.dtype.is_integer() and _COUNTS_PERIODS.fullmatch(values.name):
        # Months up to 12 and days up to 31 come round again, and count no time by themselves.
        highest = {"quarter": 4, "month": 12, "week": 53, "day": 31}.get(values.name.lower(), 0)
        return bool((values > highest).any())
    return values.dtype == pl.Date or _holds_whole_years(values)


def table_periods(design: Design, table: pl.DataFrame) -> Periods | None:
    """Finds the table's time. A column that the model reads is preferred, then a date, then the first."""
    sizes = {each.name for each in design.inputs} - {
        c for each in design.variables.values() for c in each.columns
    }
    timed = {column for each in design.variables.values() if each.is_over_time for column in each.columns}
    taken = sizes | set(design.response.columns)
    columns = [each for each in table if each.name not in taken and (each.name in timed or _is_time(each))]
    columns.sort(
        key=lambda each: (each.name not in timed, each.name not in design.types, each.dtype.is_numeric())
    )
    months = [each for each in table if each.name.lower() == "month" and each.dtype.is_integer()]
    for values in columns:
        names, expression = (values.name,), quoted_name(values.name)
        if months and _holds_whole_years(values) and months[0].is_between(1, 12).all():
            dates = pl.select(pl.date(pl.lit(values.alias("")), pl.lit(months[0]), 1)).to_series()
            month = months[0].name
            found = periods_of((*names, month), f"date({expression}, {quoted_name(month)}, 1)", dates)
        else:
            found = periods_of(names, expression, values)
        if found:
            return found
    return None


def _errors(cells: Ints, scores: Floats, information: Floats, size: int) -> Floats:
    """Returns each cell's total score in its own SDs, or NaN for a cell with no rows."""
    variances = np.bincount(cells, information, size)
    return np.bincount(cells, scores, size) / np.sqrt(np.where(variances > 0, variances, np.nan))


def _adding(model: CheckedModel, periods: Periods, term: str) -> Remedy:
    """Adds a term over time, and leaves out any rows that have no time."""
    remedy = remedies.with_terms(model, [term])
    if (periods.positions[model.observations.rows] >= 0).all():
        return remedy
    is_dated = " and ".join(f"not is_missing({quoted_name(name)})" for name in periods.columns)
    # The weights also tell a study that this model's score compares with no other.
    changes = {"formula": editing.only_where(remedy.model["formula"], is_dated), "missing": "drop"}
    return Remedy(f"{remedy.action} and leaves out rows that lack a value", remedy.model | changes)


def period_findings(
    model: CheckedModel, sample: Sample, periods: Periods, scored: RowScores
) -> Iterator[Finding]:
    design, count, name = model.design, periods.timeline.count, quoted(periods.columns[0])
    if not (is_dated := periods.positions[sample.rows] >= 0).any():
        return
    positions = periods.positions[sample.rows][is_dated]
    scores, information = scored.observed["mu"][is_dated], scored.information["mu", "mu"][is_dated]
    own = [each for each in design.variables.values() if set(each.columns) & set(periods.columns)]
    series = [each.series.by for each in own if each.series]
    errors = _errors(positions, scores, information, count)
    # Where each period has a coefficient, what is left of its errors is rounding.
    is_free = any(each.levels and len(each.levels.names) >= (~np.isnan(errors)).sum() for each in own)
    is_grouped = any(each.columns == periods.columns for each in design.recipes[0].groupings)
    for term, length in periods.seasons.items() if not is_free or is_grouped else ():
        if any(each.cycle and (each.cycle.length == 7) == (length == 7) for each in own):
            continue
        rest, chance = without_season(errors, length)
        if chance <= FALSE_ALARMS and np.nanvar(rest) <= (1 - _LEAST_SEASONAL_SHARE) * np.nanvar(errors):
            detail = (
                f"The outcomes rise and fall with the {'day of the week' if length == 7 else 'season'} in "
                f"{name}, which the model leaves out. Its predictions, and any effect over time, can be off."
            )
            yield finding("seasonality", detail, _adding(model, periods, term))
            # A season that is left out looks like every other fault.
            return

    has_faults = False
    if () not in series and (not is_free or is_grouped):
        term = f"ar1({periods.expression})"
        correlation, chance = lag_correlation(errors[None])
        if chance <= _FALSE_ALARMS_OF_SERIES and correlation >= _LEAST_CORRELATION:
            has_faults = True
            detail = (
                f"A period of {name} that lies above the fit tends to be followed by another, and likewise "
                f"below it: the correlation is {min(correlation, 0.99):.2f}. The model counts each period as "
                "fresh evidence, so it can take a level that merely wanders for a trend or an effect."
            )
            yield finding("autocorrelation", detail, _adding(model, periods, term))
        chance, variance = between_levels(positions, scores, information)
        excess = variance * information.sum() / (~np.isnan(errors)).sum() / scored.dispersion("mu")
        if chance <= FALSE_ALARMS and excess >= _LEAST_EXCESS:
            has_faults = True
            detail = (
                f"Rows of the same {name} rise and fall together, so a period's total varies "
                f"{1 + excess:,.1f} times as much as the model allows. It is too sure of trends, and of "
                "anything else that changes over time."
            )
            yield finding("shared_periods", detail, _adding(model, periods, term))

    for grouping, group in zip(
        design.recipes[0].groupings, sample.matrices.predictors[0].groups, strict=True
    ):
        size = len(grouping.levels) * count
        is_taken = any(by for by in series) or set(grouping.columns) & set(periods.columns)
        if has_faults or is_taken or size > MAX_SERIES_EFFECTS // 2:
            continue
        cells = _errors(group.level[is_dated] * count + positions, scores, information, size)
        correlation, chance = lag_correlation(cells.reshape(-1, count))
        if chance <= FALSE_ALARMS and correlation >= _LEAST_CORRELATION:
            detail = (
                f"Each {quoted(grouping.name)} drifts above or below the fit for several periods of {name} "
                "at a time. The model counts each period as fresh evidence, so it is too sure of trends."
            )
            term = f"ar1({periods.expression}, by={remedies.group_text(grouping)})"
            yield finding("autocorrelation", detail, _adding(model, periods, term))
            return
