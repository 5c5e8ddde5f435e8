"""`rw1(t)` and `rw1(t, by=g)`: a level that takes a normal step in each period, and never returns.

Each series sums to zero over the training periods, so that the intercept and the groups keep their meaning.
"""

import numpy as np

from riskfit.draws import DrawReader
from riskfit.model.defaults import Scale
from riskfit.model.design import Variable, check_size
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.layout import PenalisedTerm, Precision
from riskfit.model.matrices import PooledColumns
from riskfit.model.priors import Register
from riskfit.model.terms import onward, series
from riskfit.model.terms.term import Learning, NewEffects, Penalty, Seeds, without_coefficients

# The engine samples a walk's running totals, whose condition number grows with the fourth power of this.
MAX_PERIODS = 5000


def _learn(written: Written, learning: Learning) -> Variable:
    variable = series.learn(written, learning)
    assert variable.series
    advice = "Use longer periods, or ar1()."
    check_size(variable.series.timeline.count, MAX_PERIODS, f"periods for '{written.label}'", advice)
    return variable


def _lay_out(variable: Variable, register: Register, scale: Scale, tag: str) -> PenalisedTerm:
    """Each step adds one to the precision of both its ends, and takes one from between them."""
    own = variable.series
    assert own
    count = own.timeline.count
    earlier, later = range(count - 1), range(1, count)
    precision = Precision(
        parts=(
            series.band(own, earlier, 0, 1),
            series.band(own, later, 0, 1),
            series.band(own, later, 1, -1),
        ),
        rank=len(own.names) * (count - 1),
        zero_sum=count,
    )
    return series.lay_out(variable, register, scale, tag, precision)


def _new_effects(term: PenalisedTerm, given: PooledColumns, read: DrawReader, seeds: Seeds) -> NewEffects:
    sd = read([term.sd.name])[0]
    process = onward.Process(
        carried=lambda periods: np.ones_like(sd), variance=lambda periods: periods * sd**2, stationary=None
    )
    return onward.new_effects(process, term, given, read, seeds)


RW1 = without_coefficients(
    holds=series.holds("rw1"),
    learn=_learn,
    penalty=Penalty(series.shape, series.columns, _lay_out, _new_effects),
)
