"""`ar1(t)` and `ar1(t, by=g)`: an effect for each period, which lingers and fades.

The effects are stationary. Each has the SD `sd`, and two that are k periods apart have the correlation rho^k.
"""

from riskfit.draws import DrawReader
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import Variable
from riskfit.model.layout import PenalisedTerm, Precision
from riskfit.model.matrices import PooledColumns
from riskfit.model.priors import Register
from riskfit.model.terms import onward, series
from riskfit.model.terms.term import NewEffects, Penalty, Seeds, without_coefficients


def _lay_out(variable: Variable, register: Register, scale: Scale, tag: str) -> PenalisedTerm:
    """Times 1 - rho², the precision has 1 + rho² on its diagonal, 1 at its two ends, and -rho beside it."""
    own = variable.series
    assert own
    count, copies = own.timeline.count, len(own.names)
    precision = Precision(
        parts=(
            series.band(own, range(count), 0, 1, (0, -1, -1)),
            series.band(own, range(1, count), 1, -1, (1, -1, -1)),
            series.band(own, range(1, count - 1), 0, 1, (2, -1, -1)),
        ),
        rank=copies * count,
        determinant=(0, copies * (1 - count), copies * (1 - count)),
        rho=register.add(f"rho{tag}_{variable.label}", [f"rho{tag}"], "real", defaults.RHO),
        least_rho=-1,
        sd_powers=(0, -0.5, -0.5),  # the data tell the SD of a period's new shock best
    )
    return series.lay_out(variable, register, scale, tag, precision)


def _new_effects(term: PenalisedTerm, given: PooledColumns, read: DrawReader, seeds: Seeds) -> NewEffects:
    assert term.precision
    assert term.precision.rho
    sd, rho = read([term.sd.name, term.precision.rho.name])
    process = onward.Process(
        carried=lambda periods: rho**periods,
        variance=lambda periods: sd**2 * (1 - rho ** (2 * periods)),
        stationary=sd**2,
    )
    return onward.new_effects(process, term, given, read, seeds)


AR1 = without_coefficients(
    holds=series.holds("ar1"),
    learn=series.learn,
    penalty=Penalty(series.shape, series.columns, _lay_out, _new_effects),
)
