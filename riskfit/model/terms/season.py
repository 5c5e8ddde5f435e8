"""`season(t)`: a smooth cycle, as a sum of sines and cosines whose weights are pooled.

The k-th harmonic's weights have 1/k of the first one's SD, so that the data must ask for any sharp turn. The
columns are scaled so that the term's SD is the typical distance of the cycle from its mean, which is zero.
"""

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import source
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import Cycle, Variable
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.layout import PenalisedTerm
from riskfit.model.matrices import PooledColumns
from riskfit.model.priors import Register
from riskfit.model.terms.series import time_values
from riskfit.model.terms.term import Learning, Penalty, Scope, without_coefficients
from riskfit.tables.roles import in_years
from riskfit.tables.timeline import Timeline, as_times, fitting_timeline, in_units

MAX_HARMONICS = 10


def _length(written: Written, timeline: Timeline | None) -> float | None:
    """Returns the cycle's length in the time's units, or None for the calendar year of a date."""
    period = written.period or "year"
    if not timeline or timeline.unit == "own":
        if isinstance(period, str):
            detail = f"'{written.label}' is of plain numbers, which have no {period}."
            advice = "Give the length of a cycle in their units, as in season(t, period=12), or use dates."
            raise InputError("bad_term", f"{detail} {advice}")
        return period
    if not isinstance(period, str):
        return period * timeline.step
    if period == "year":
        return 12 if timeline.unit == "month" else None
    return 7 if timeline.unit == "day" else 0


def _learn(written: Written, learning: Learning) -> Variable:
    times = time_values(learning.frozen(written), learning.scope.rows)
    timeline = fitting_timeline(source(written.expression, backticks=False), times)
    length, width = _length(written, timeline), 2 * MAX_HARMONICS
    if timeline:
        periods = (timeline.per_year or 0) if length is None else length / timeline.step
        if periods < 1.99:
            detail = f"'{written.label}' needs two or more periods in a cycle"
            step = f"but the times are in steps of {timeline.step_in_words}"
            raise InputError("too_few_values", f"{detail}, {step}. Remove it, or use finer times.")
        # A cycle of n periods has only n - 1 ways to differ from its mean. Faster waves would repeat them.
        width = min(width, round(periods) - 1)
    cycle = Cycle(
        unit=timeline.unit if timeline else "own",
        length=length,
        origin=timeline.first % timeline.step if timeline else 0,
        width=width,
    )
    return learning.number(written).model_copy(update={"cycle": cycle})


def waves(turns: Floats, width: int) -> Floats:
    """Returns times × waves: the first harmonic's cosine and sine, then half the second's, and so on."""
    harmonic, is_sine = np.arange(width) // 2 + 1, np.arange(width) % 2 == 1
    angles = 2 * np.pi * turns[:, None] * harmonic
    return np.where(is_sine, np.sin(angles), np.cos(angles)) / harmonic


def _basis(turns: Floats, width: int) -> Floats:
    # A last cosine with no sine flips between 1 and -1, so it has the variance of a pair by itself.
    return waves(turns, width) / np.sqrt(np.sum(1 / np.arange(1, (width + 1) // 2 + 1) ** 2))


def _columns(variable: Variable, scope: Scope, allow_new_groups: bool) -> PooledColumns:
    cycle, node = variable.cycle, parse(variable.expression)
    assert cycle
    name = source(node, backticks=False)
    times = as_times(name, time_values(node, scope.timed_rows, cycle.unit == "own"))
    if cycle.unit != "own" and times.dtype.is_numeric():
        raise InputError("wrong_type", f"The time '{name}' must hold dates or months, as it did in training.")
    units, row_of = np.unique(in_units(times, cycle.unit), return_inverse=True)
    turns = (
        in_years(units) % 1 if cycle.length is None else (units - cycle.origin) % cycle.length / cycle.length
    )
    return PooledColumns(np.zeros(len(row_of), dtype=np.int64), _basis(turns, cycle.width)[row_of])


def _shape(variable: Variable) -> tuple[int, int]:
    assert variable.cycle
    return 1, variable.cycle.width


def _lay_out(variable: Variable, register: Register, scale: Scale, tag: str) -> PenalisedTerm:
    name, (_, width) = f"{tag}_{variable.label}", _shape(variable)
    return PenalisedTerm(
        form="season",
        sd=register.add(f"sd{name}", [f"sd{tag}"], "positive", defaults.time_prior(scale)),
        weights=tuple(register.name(f"u{name}[{('cos', 'sin')[k % 2]}{k // 2 + 1}]") for k in range(width)),
        classes=("sd", "u"),
    )


SEASON = without_coefficients(
    holds=lambda variable: variable.cycle is not None,
    learn=_learn,
    penalty=Penalty(_shape, _columns, _lay_out),
)
