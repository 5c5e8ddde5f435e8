"""What `ar1()` and `rw1()` share: an effect for every period, in one series or in each level of `by`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Node, source
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import MAX_SERIES_EFFECTS, Series, Variable, check_size
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.layout import PenalisedTerm, Powers, Precision, PrecisionPart
from riskfit.model.matrices import PooledColumns
from riskfit.model.priors import Register
from riskfit.model.rows import Rows
from riskfit.model.terms.term import Learning, Scope, group_key
from riskfit.tables.timeline import timeline_of

_FEWEST_PERIODS = 3


@dataclass(frozen=True)
class SeriesColumns(PooledColumns):
    """Levels run period by period within each series. New series are numbered on from the fitted ones."""

    names: tuple[str, ...] = ()  # of the fitted series, and then the new ones
    periods: int = 0  # of training
    new_places: tuple[tuple[int, int], ...] = ()  # the series and period of each new level


def time_values(node: Node, rows: Rows, is_number: bool = False) -> pl.Series:
    """Evaluates a time. Where training held numbers, new rows may give them as text."""
    if is_number:
        return pl.Series(rows.numbers(node))
    rows.require_present(node, values := rows.labels(node))
    return values


def learn(written: Written, learning: Learning) -> Variable:
    node, scope = learning.frozen(written), learning.scope
    times = time_values(node, scope.rows)
    timeline = timeline_of(source(written.expression, backticks=False), times)
    if (count := times.n_unique()) < _FEWEST_PERIODS:
        detail = (
            f"'{written.label}' needs at least {_FEWEST_PERIODS} periods with rows, and there are {count}."
        )
        raise InputError("too_few_values", f"{detail} Use factor() for so few.")
    by = tuple(map(group_key, written.group))
    names = scope.members(by)[1]
    advice = "Use longer periods, such as months in place of days."
    check_size(len(names) * timeline.count, MAX_SERIES_EFFECTS, f"effects for '{written.label}'", advice)
    series = Series(form=written.form, timeline=timeline, by=by, names=tuple(names))
    return learning.number(written).model_copy(update={"series": series})


def holds(form: str) -> Callable[[Variable], bool]:
    return lambda variable: variable.series is not None and variable.series.form == form


def shape(variable: Variable) -> tuple[int, int]:
    assert variable.series
    return len(variable.series.names) * variable.series.timeline.count, 1


def _labels(series: Series, names: tuple[str, ...], member: Ints, period: Ints) -> list[str]:
    periods = series.timeline.labels(period)
    return [f"{names[at]},{time}" for at, time in zip(member, periods, strict=True)] if series.by else periods


def columns(variable: Variable, scope: Scope, allow_new_groups: bool) -> SeriesColumns:
    series = variable.series
    assert series
    node, timeline, count = parse(variable.expression), series.timeline, series.timeline.count
    times = time_values(node, scope.timed_rows, timeline.unit == "own")
    period = timeline.positions(source(node, backticks=False), times)
    member, new_names = scope.levels(series.by, series.names, allow_new_groups)
    level, names = member * count + period, series.names + new_names
    is_new = (member >= len(series.names)) | (period < 0) | (period >= count)
    places, position = np.unique(np.column_stack([member, period])[is_new], axis=0, return_inverse=True)
    level[is_new] = len(series.names) * count + position.ravel()
    new_levels = tuple(f"{names[at]} at step {step}" for at, step in places.tolist())
    return SeriesColumns(
        level, np.ones((len(level), 1)), new_levels, names, count, tuple(map(tuple, places.tolist()))
    )


def band(series: Series, periods: range, lag: int, value: float, powers: Powers = (0, 0, 0)) -> PrecisionPart:
    """Puts the value in every series at these periods' rows, `lag` places left of the diagonal."""
    rows = (np.arange(len(series.names))[:, None] * series.timeline.count + periods).ravel()
    return PrecisionPart(
        rows=rows.tolist(), columns=(rows - lag).tolist(), values=(value,) * len(rows), powers=powers
    )


def lay_out(
    variable: Variable, register: Register, scale: Scale, tag: str, precision: Precision
) -> PenalisedTerm:
    series, name = variable.series, f"{tag}_{variable.label}"
    assert series
    labels = _labels(series, series.names, *np.divmod(np.arange(shape(variable)[0]), series.timeline.count))
    return PenalisedTerm(
        form=series.form,
        sd=register.add(f"sd{name}", [f"sd{tag}"], "positive", defaults.time_prior(scale)),
        weights=tuple(register.name(f"u{name}[{each}]") for each in labels),
        levels=len(labels),
        precision=precision,
        classes=("sd", "u"),
    )
