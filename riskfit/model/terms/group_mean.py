"""`group_mean(x, g)`: the mean of x in each level of a group.

Beside x itself, it takes up whatever the levels' effects share with their usual x. The coefficient of x is
then its effect within a level (Mundlak 1978). Rows count by their trials or exposure, so that totals give
the same answer as the cases written out.
"""

from collections.abc import Collection

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.expressions.tree import names_in, source
from riskfit.model.design import MAX_CELLS, Design, GroupMeans, Variable, check_size
from riskfit.model.formula.terms import Side
from riskfit.model.formula.variables import Variable as Written
from riskfit.model.terms.factor import FACTOR
from riskfit.model.terms.term import NUMBER, Learning, Scope, TermKind, group_key


def _columns(variable: Variable, scope: Scope) -> Floats:
    """A number as one column, and a factor as a column of 0 and 1 for each level but the reference."""
    if variable.levels is None:
        return NUMBER.values(variable, scope).astype(float)
    count = len(variable.levels.labels)
    check_size(
        len(scope.rows) * count, MAX_CELLS, "values (rows × levels)", "Use a factor with fewer levels."
    )
    return (FACTOR.values(variable, scope)[:, None] == np.arange(1, count)).astype(float)


def _averaged_over(written: Written, side: Side) -> tuple[str, ...]:
    for varying in side.varying:
        if set(varying.group) == set(written.group):
            return tuple(map(group_key, varying.group))
    for term, *_ in side.terms:
        if term.form == "bym2" and set(names_in(term.expression)) == {
            source(part.expression, backticks=False) for part in written.group
        }:
            return tuple(map(group_key, written.group))
    group = ":".join(part.key for part in written.group)
    raise InputError("bad_term", f"'{written.label[:80]}' needs its group in the formula. Add (1 | {group}).")


def is_over(design: Design, means: GroupMeans, group: Collection[str]) -> bool:
    """Whether these are the means of a group, given as its variables or as a spatial term's one."""
    if areas := next((each for key in group if (each := design.variables[key]).areas), None):
        return {name for key in means.group for name in design.variables[key].columns} == set(areas.columns)
    return set(means.group) == set(group)


def _learn(written: Written, learning: Learning) -> Variable:
    assert written.averaged
    group, weights = _averaged_over(written, learning.side), learning.weights * learning.sizes
    averaged = FACTOR.learn(written.averaged, learning)
    x, (level, names) = _columns(averaged, learning.scope), learning.scope.members(group)
    overall, sizes = weights @ x / weights.sum(), np.bincount(level, weights)
    centred = x - overall
    totals = np.column_stack([np.bincount(level, weights * column) for column in centred.T])
    offsets = totals / np.where(sizes > 0, sizes, 1)[:, None]
    variances = weights @ centred**2
    if not variances.any():
        detail = f"'{averaged.label}' is the same in every row, so '{written.label}' has nothing to estimate."
        raise InputError("constant_predictor", f"{detail} Remove it from the formula.")
    means = GroupMeans(
        of=averaged,
        group=group,
        by_level=dict(zip(names, map(tuple, (overall + offsets).tolist()), strict=True)),
        overall=tuple(overall),
        share_between=tuple(sizes @ offsets**2 / np.where(variances > 0, variances, 1)),
    )
    return Variable(
        label=written.label, expression=averaged.expression, columns=averaged.columns, means=means
    )


def _values(variable: Variable, scope: Scope) -> Floats:
    """A fitted level keeps its training mean. A new one's is guessed from the row alone, by regression."""
    means = variable.means
    assert means
    if not scope.variables:
        return _columns(means.of, scope)  # with no group to be in, a row is its own mean
    level, names = scope.members(means.group)
    values = np.array([means.by_level.get(name, means.overall) for name in names])[level]
    if (is_new := np.array([name not in means.by_level for name in names])[level]).any():
        values[is_new] += (_columns(means.of, scope)[is_new] - means.overall) * means.share_between
    return values


def _suffixes(variable: Variable) -> list[str]:
    assert variable.means
    return FACTOR.suffixes(variable.means.of)[1:] if variable.means.of.levels else [""]


GROUP_MEAN = TermKind(lambda variable: variable.means is not None, _learn, _values, _suffixes)
