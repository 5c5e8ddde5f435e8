"""Chooses the values of a predictor that a report compares, when nobody has named any."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
import polars as pl

from riskfit.analyses.regression.effects.derived import derivations
from riskfit.analyses.regression.effects.predictors import variables_reading
from riskfit.analyses.regression.effects.values import Value
from riskfit.analyses.regression.fitted import Fitted
from riskfit.arrays import Floats, Ints
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Chain, quoted_name, walk
from riskfit.jobs import Input
from riskfit.model.design import Design, Variable
from riskfit.model.levels import Levels, positions
from riskfit.model.rows import rows_of
from riskfit.model.variables import variable_values

_BENDS = ("^", "*", "abs(", "sin(", "cos(", "else(")
_CYCLES = ("quarter", "month", "day", "weekday", "day_of_year", "hour", "sin", "cos")
# In standard deviations of a seasonal term, tried in turn. The last is about three days of a yearly wave.
_SEASON_TOLERANCES = (1e-6, 0.02, 0.07)
_STARTS_TRIED = 20


def _is_seasonal(variable: Variable) -> bool:
    parts = list(walk(parse(variable.expression)))
    functions = {part.function for part in parts if isinstance(part, Call)}
    wraps = any(isinstance(part, Chain) and "%%" in part.operators for part in parts)
    return (
        len(variable.columns) == 1
        and "year" not in functions
        and (wraps or not functions.isdisjoint(_CYCLES))
    )


def seasons_beside_trend(design: Design, column: str) -> list[Variable]:
    """Returns the column's cyclic terms, such as `month(date)`, if it also enters as a trend."""
    readers = variables_reading(design, column)
    seasons = list(filter(_is_seasonal, readers))
    return seasons if len(seasons) < len(readers) else []


def contrasts_of(fitted: Fitted, column: Input) -> list[tuple[Value, Value]]:
    """Sets other levels against the reference, or a number's higher quantiles against its lower.

    The most telling contrasts come first, so that a caller who has room for only some can take those.
    """
    seasons = seasons_beside_trend(fitted.design, column.name)
    readers = [each for each in variables_reading(fitted.design, column.name) if each not in seasons]
    values = fitted.table.get_column(column.name).alias("").gather(fitted.observations.rows)
    values, weights = values.drop_nulls(), fitted.observations.weights[values.is_not_null().to_numpy()]
    if not len(values):
        return []
    levels = next((each.levels for each in readers if each.expression == quoted_name(column.name)), None)
    # Months written as text can enter as a trend.
    is_time = all(not each.levels and "date(" in each.expression for each in readers)
    if levels or (column.levels and not is_time):
        return _of_levels(
            levels or Levels(type=column.type, labels=tuple(column.levels or ())), values, weights
        )
    if column.type == "text" and not is_time:
        return []

    distinct = values.unique().sort()
    written = distinct.cast(pl.String) if column.type == "date" else distinct
    if len(readers) == 1 and readers[0].levels and _is_seasonal(readers[0]):
        # With no trend, the first value in each season stands for it.
        [season] = _values(fitted.design, readers, distinct)
        first, *others = written.gather(np.unique(season, return_index=True)[1])
        return [(first, each) for each in others]
    running = np.cumsum(np.bincount(values.rank("dense").to_numpy() - 1, weights))
    shares = np.array([0.1, 0.5, 0.9] if _can_bend(fitted, column.name, readers) else [0.25, 0.75])
    stops = np.unique(np.searchsorted(running, shares * running[-1]))
    # A threshold or a hinge can lie beyond all the stops, where it would seem to have no effect.
    own = [each for each in readers if each.columns == (column.name,)]
    if len(stops) == 1 or not all(
        np.ptp(each, axis=0).any() for each in _values(fitted.design, own, distinct[stops])
    ):
        stops = np.unique([0, *stops[1:-1], len(distinct) - 1])
    if seasons:
        stops = _in_one_season(fitted.design, seasons, distinct, stops)
    return list(pairwise(written.gather(stops)))


def _can_bend(fitted: Fitted, column: str, readers: list[Variable]) -> bool:
    """Tells whether the effect may have a peak or a step, which the quartiles alone could miss."""
    has_curve = any(each.sources == (column,) for each in derivations(fitted))
    return (
        has_curve
        or len(readers) > 1
        or any(each.polynomial or each.spline or each.levels for each in readers)
        or any(mark in each.expression for each in readers for mark in _BENDS)
    )


def _values(design: Design, variables: list[Variable], values: pl.Series) -> Iterator[Floats | Ints]:
    """Yields values × columns for each variable. They all read one column, which takes these values."""
    for each in variables:
        rows = rows_of(pl.DataFrame({each.columns[0]: values}), each.columns, design.types)
        yield variable_values(each, rows).reshape(len(values), -1)


def _of_levels(levels: Levels, values: pl.Series, weights: Floats) -> list[tuple[Value, Value]]:
    """Takes the commonest levels first, but the highest of a number's levels before any."""
    sizes = np.bincount(positions(levels, values)[0], weights, len(levels.labels)).astype(float)
    named = [at for at, name in enumerate(levels.labels) if name is not None]
    if levels.type in ("integer", "number"):
        sizes[named[-1]] = np.inf
    reference, *others = named
    return [(levels.names[reference], levels.names[at]) for at in sorted(others, key=lambda at: -sizes[at])]


def _in_one_season(design: Design, seasons: list[Variable], distinct: pl.Series, stops: Ints) -> Ints:
    """Moves the stops to the nearest fitted values at which every seasonal term is the same.

    It returns none where no season comes twice, since the trend cannot then be told from the cycle.
    """
    terms = list(_values(design, seasons, distinct))
    # Levels are whole positions, so a difference in any of them is far past every tolerance.
    units = [
        1 if each.levels else term.std(axis=0) + 1e-300 for each, term in zip(seasons, terms, strict=True)
    ]
    scaled = np.hstack([term / unit for term, unit in zip(terms, units, strict=True)])
    for tolerance, start in product(_SEASON_TOLERANCES, np.linspace(stops[0], 0, _STARTS_TRIED).astype(int)):
        alike = np.flatnonzero((np.abs(scaled - scaled[start]) <= tolerance).all(axis=1))
        nearest = np.unique(alike[np.abs(alike - stops[:, None]).argmin(axis=1)])
        if len(nearest) > 1 and np.ptp(nearest) >= np.ptp(stops) / 2:
            return nearest
    return stops[:0]
