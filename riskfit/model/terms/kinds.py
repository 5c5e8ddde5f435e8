"""The kinds of variable, and which of them a written or a stored variable is."""

from collections.abc import Mapping
from dataclasses import replace

from riskfit.arrays import Floats
from riskfit.errors import pointing
from riskfit.expressions.tree import Call, Name
from riskfit.expressions.values import are_months
from riskfit.model.design import MAX_EFFECTS, Variable, check_size
from riskfit.model.formula.terms import Side
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.levels import levels_of
from riskfit.model.neighbours import Neighbours
from riskfit.model.rows import Rows
from riskfit.model.spec import formula_path
from riskfit.model.terms.ar1 import AR1
from riskfit.model.terms.bym2 import BYM2
from riskfit.model.terms.factor import FACTOR
from riskfit.model.terms.group_mean import GROUP_MEAN
from riskfit.model.terms.poly import POLY
from riskfit.model.terms.rw1 import RW1
from riskfit.model.terms.season import SEASON
from riskfit.model.terms.smooth import SMOOTH
from riskfit.model.terms.term import NUMBER, Learning, Penalty, Scope, TermKind, Values, group_key

# By the form that the formula gives. A plain column is a factor or a number, as its type decides.
KINDS = {
    "plain": FACTOR,
    "factor": FACTOR,
    "poly": POLY,
    "smooth": SMOOTH,
    "group_mean": GROUP_MEAN,
    "ar1": AR1,
    "rw1": RW1,
    "season": SEASON,
    "bym2": BYM2,
}


def kind_of(variable: Variable) -> TermKind:
    return next((kind for kind in KINDS.values() if kind.holds(variable)), NUMBER)


def penalty_of(variable: Variable) -> Penalty:
    penalty = kind_of(variable).penalty
    assert penalty
    return penalty


def variable_values(variable: Variable, rows: Rows) -> Values:
    """Works out one variable without the others."""
    return kind_of(variable).values(variable, Scope({}, rows))


def learn_variables(
    sides: Mapping[str, Side],
    rows: Rows,
    weights: Floats,
    sizes: Floats,
    missing_level: bool,
    known: Mapping[str, Variable],
    neighbours: Neighbours | None,
) -> dict[str, Variable]:
    """Returns the variables of every formula, by key. Those in `known` are not learnt again."""
    variables = dict(known)
    scope = Scope(variables, rows)
    for parameter, side in sides.items():
        learning = Learning(scope, side, weights, sizes, missing_level, neighbours)
        learners = [
            *((each.key, _learn, each) for each in side.variables() if not each.group),
            *((group_key(each), _learn_group, each) for each in side.groups()),
            # These are worked out within groups, which must be known by then.
            *((each.key, _learn, each) for each in side.variables() if each.group),
        ]
        with pointing(*formula_path(parameter)):
            for key, learn, written in learners:
                if key not in variables:
                    variables[key] = learn(written, learning)
    return variables


def _dated(written: Written, rows: Rows) -> Written:
    """Where a number could stand, a column of months stands for their first days."""
    node = written.expression
    if written.averaged:
        return replace(written, averaged=_dated(written.averaged, rows))
    if (
        written.form in ("plain", "poly", "smooth")
        and isinstance(node, Name)
        and are_months(rows.labels(node))
    ):
        return replace(written, expression=Call("date", (node,), position=node.position))
    return written


def _learn(written: Written, learning: Learning) -> Variable:
    return KINDS[written.form].learn(_dated(written, learning.scope.rows), learning)


def _learn_group(written: Written, learning: Learning) -> Variable:
    node, rows = learning.frozen(written), learning.scope.rows
    values = rows.labels(node)
    if not learning.missing_level:
        rows.require_present(node, values)
    check_size(values.n_unique(), MAX_EFFECTS, f"effects for '{written.label}'", "Use coarser groups.")
    return learning.number(written).model_copy(update={"levels": levels_of(values)})
