"""`poly(x, degree)`: polynomials that are orthonormal over the training rows, as R's are."""

import numpy as np

from riskfit.expressions.parser import parse
from riskfit.expressions.summaries import mean
from riskfit.model.design import Polynomial, Variable
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.terms.term import Learning, Scope, TermKind, Values


def _learn(written: Written, learning: Learning) -> Variable:
    assert written.size
    x, weights = learning.curve_points(written, written.size + 1)
    centres, norms = [], [float(np.sqrt(weights.sum()))]
    before, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(written.size):
        centres.append(mean(x, weights * current**2))
        raised = (x - centres[-1]) * current - norms[-1] * before
        norms.append(float(np.sqrt(np.sum(weights * raised**2))))
        before, current = current, raised / norms[-1]
    polynomial = Polynomial(centres=tuple(centres), norms=tuple(norms))
    return learning.number(written).model_copy(update={"polynomial": polynomial})


def _values(variable: Variable, scope: Scope) -> Values:
    assert variable.polynomial
    x, polynomial = scope.rows.numbers(parse(variable.expression)), variable.polynomial
    norms = polynomial.norms
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for j, centre in enumerate(polynomial.centres):
        columns.append(((x - centre) * columns[-1] - norms[j] * columns[-2]) / norms[j + 1])
    return np.stack(columns[2:], axis=1)


def _suffixes(variable: Variable) -> list[str]:
    assert variable.polynomial
    return [f"[{power + 1}]" for power in range(len(variable.polynomial.centres))]


POLY = TermKind(lambda variable: variable.polynomial is not None, _learn, _values, _suffixes)
