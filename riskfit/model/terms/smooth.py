"""`s(x)`: a penalised cubic spline. Its straight line is a coefficient, and its bends are pooled weights."""

import numpy as np

from riskfit.arrays import Floats
from riskfit.expressions.parser import parse
from riskfit.expressions.summaries import mean, sd
from riskfit.model import defaults
from riskfit.model.defaults import Scale
from riskfit.model.design import Spline, Variable
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.layout import PenalisedTerm
from riskfit.model.matrices import PooledColumns
from riskfit.model.priors import Register
from riskfit.model.terms.term import Learning, Penalty, Scope, TermKind, distinct_values

DEFAULT_KNOTS = 10


def _learn(written: Written, learning: Learning) -> Variable:
    x, weights = learning.curve_points(written, written.size or 3)
    spline = _spline(x, weights, written.size or min(DEFAULT_KNOTS, len(distinct_values(x))))
    return learning.number(written).model_copy(update={"spline": spline})


def _line(variable: Variable, scope: Scope) -> Floats:
    assert variable.spline
    return (scope.rows.numbers(parse(variable.expression)) - variable.spline.centre) / variable.spline.spread


def _shape(variable: Variable) -> tuple[int, int]:
    assert variable.spline
    return 1, len(variable.spline.knots) - 2


def _columns(variable: Variable, scope: Scope, allow_new_groups: bool) -> PooledColumns:
    assert variable.spline
    knots, values = np.array(variable.spline.knots), np.array(variable.spline.values)
    basis = _interpolate(knots, values, _line(variable, scope))
    return PooledColumns(np.zeros(len(basis), dtype=np.int64), basis)


def _lay_out(variable: Variable, register: Register, scale: Scale, tag: str) -> PenalisedTerm:
    name, (_, width) = f"{tag}_{variable.label}", _shape(variable)
    return PenalisedTerm(
        sd=register.add(f"sds{name}", [f"sds{tag}"], "positive", defaults.smooth_prior(scale)),
        weights=tuple(register.name(f"s{name}[{k + 1}]") for k in range(width)),
    )


SMOOTH = TermKind(
    holds=lambda variable: variable.spline is not None,
    learn=_learn,
    values=lambda variable, scope: _line(variable, scope)[:, None],
    penalty=Penalty(_shape, _columns, _lay_out),
)


def _spline(x: Floats, weights: Floats, count: int) -> Spline:
    """A basis on which independent weights of one SD give the penalty ∫ f''(x)² dx.

    The curves are orthogonal to 1 and x over the training rows, and their variances there sum to 1, so that
    SD is the typical distance of the curve from a straight line. See Wood (2017), Generalized Additive
    Models, on cubic regression splines and on smooths as random effects.
    """
    centre, spread = mean(x, weights), sd(x, weights)
    z, row_of = np.unique((x - centre) / spread, return_inverse=True)
    share = np.bincount(row_of, weights) / weights.sum()
    knots = np.quantile(distinct_values(z), np.linspace(0, 1, count))
    differences, overlap = _bands(knots)
    values = np.linalg.lstsq(differences, np.linalg.cholesky(overlap), rcond=1e-15)[0]
    curves = _interpolate(knots, values, z)
    level, slope = share @ curves, (share * z) @ curves / (share @ z**2)
    values, curves = values - level - np.outer(knots, slope), curves - level - np.outer(z, slope)
    # A rotation leaves the prior as it is, and makes the columns uncorrelated, smoothest first.
    variances, rotation = np.linalg.eigh(curves.T @ (share[:, None] * curves))
    values = values @ rotation[:, ::-1] / np.sqrt(variances.sum())
    values *= np.where(values[-1] < 0, -1, 1)
    return Spline(centre=centre, spread=spread, knots=tuple(knots), values=tuple(map(tuple, values)))


def _bands(knots: Floats) -> tuple[Floats, Floats]:
    """D and B such that B f'' = D f at the inner knots, and ∫ f''² = f'' B f''."""
    gaps = np.diff(knots)
    differences = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0)
    overlap = np.diag((gaps[:-1] + gaps[1:]) / 3) + (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)) / 6
    return differences, overlap


def _interpolate(knots: Floats, values: Floats, z: Floats) -> Floats:
    differences, overlap = _bands(knots)
    bends = np.pad(np.linalg.solve(overlap, differences @ values), ((1, 1), (0, 0)))
    gaps = np.diff(knots)[:, None]
    slopes = np.diff(values, axis=0) / gaps - gaps * (2 * bends[:-1] + bends[1:]) / 6
    last_slope = slopes[-1] + gaps[-1] * bends[-2] / 2
    # One cubic for each gap, with a straight piece before the first knot and another after the last.
    none = np.zeros_like(values[:1])
    cubics = (
        np.vstack([none, np.diff(bends, axis=0) / (6 * gaps), none]),
        np.vstack([none, bends / 2]),
        np.vstack([slopes[0], slopes, last_slope]),
        np.vstack([values[0], values]),
    )
    piece = np.searchsorted(knots, z, side="right")
    step = (z - knots[np.maximum(piece - 1, 0)])[:, None]
    result = cubics[0][piece]
    for coefficients in cubics[1:]:
        result *= step
        result += coefficients[piece]
    return result
