"""`group_mean(x, g)`: the mean of x in each level of a group.

Beside x itself, it takes up whatever the levels' effects share with their usual x. The coefficient of x is
then its effect within a level (Mundlak 1978).
"""

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.design.design import GroupMeans, Variable
from riskfit.design.groups import memberships
from riskfit.design.limits import MAX_CELLS, check_size
from riskfit.design.rows import Rows
from riskfit.design.variables import learn_variable, variable_values
from riskfit.errors import InputError
from riskfit.formula.variables import Variable as Written


def _columns(variable: Variable, rows: Rows) -> Floats:
    """A number as one column, and a factor as a column of 0 and 1 for each level but the reference."""
    values = variable_values(variable, rows)
    if variable.levels is None:
        return values.astype(float)
    count = len(variable.levels.labels)
    check_size(len(rows) * count, MAX_CELLS, "values (rows × levels)", "Use a factor with fewer levels.")
    return (values[:, None] == np.arange(1, count)).astype(float)


def learn_group_means(
    written: Written, groups: dict[str, Variable], rows: Rows, weights: Floats, missing_level: bool
) -> Variable:
    """`groups` holds the group's variables by key."""
    assert written.averaged
    averaged = learn_variable(written.averaged, rows, weights, missing_level)
    x, (level, names) = _columns(averaged, rows), memberships(list(groups.values()), rows)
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
        group=tuple(groups),
        by_level=dict(zip(names, map(tuple, (overall + offsets).tolist()), strict=True)),
        overall=tuple(overall),
        share_between=tuple(sizes @ offsets**2 / np.where(variances > 0, variances, 1)),
    )
    return Variable(
        label=written.label, expression=averaged.expression, columns=averaged.columns, means=means
    )


def group_mean_values(means: GroupMeans, members: tuple[Ints, list[str]], rows: Rows) -> Floats:
    """A fitted level keeps its training mean. A new one's is guessed from the row alone, by regression."""
    level, names = members
    values = np.array([means.by_level.get(name, means.overall) for name in names])[level]
    if (is_new := np.array([name not in means.by_level for name in names])[level]).any():
        values[is_new] += (_columns(means.of, rows)[is_new] - means.overall) * means.share_between
    return values
