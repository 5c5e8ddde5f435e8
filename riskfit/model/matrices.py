"""Rows of a table as the numbers that a layout's parameters multiply, and which of those rows are equal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Bools, Floats, Ints
from riskfit.compiled import Word, by_rows, call_kernel, struct
from riskfit.model.censoring.bounds import Bounds


@dataclass(frozen=True)
class PooledColumns:
    """Each row adds its values, multiplied by the effects of its level, to the linear predictor."""

    # A position in the term's levels. New ones are numbered on from there, in the order of `new_levels`.
    level: Ints
    values: Floats  # rows × the effects of one level
    new_levels: tuple[str, ...] = ()

    def take(self, rows: Ints) -> "PooledColumns":
        return replace(self, level=self.level[rows], values=self.values[rows])

    def matrix(self, levels: int) -> csr_array:
        """Returns rows × effects, with the effects level by level."""
        height, width = self.values.shape
        places = (self.level[:, None] * width + np.arange(width)).ravel()
        return csr_array(
            (self.values.ravel(), places, np.arange(height + 1) * width), (height, levels * width)
        )


@dataclass(frozen=True)
class PredictorColumns:
    population: csr_array  # rows × coefficients: not centred, and with no column for the intercept
    groups: tuple[PooledColumns, ...]
    penalised: tuple[PooledColumns, ...]
    offset: Floats  # minus infinity where the exposure is zero

    @property
    def pooled(self) -> tuple[PooledColumns, ...]:
        return (*self.groups, *self.penalised)


@dataclass(frozen=True)
class Matrices:
    predictors: tuple[PredictorColumns, ...]  # in the layout's order
    trials: Floats  # ones where the family has none


@dataclass(frozen=True)
class Observations:
    matrices: Matrices
    response: Floats  # an ordered response holds its level's position, from 0; a censored one is NaN
    weights: Floats  # whole-number frequencies, or a survey's weights; ones where there are none
    rows: Ints  # each one's position in the table, from 0
    bounds: Bounds | None = None  # where any row is censored

    @property
    def known(self) -> Bounds:
        """The bounds of every row, whether or not any is censored."""
        return self.bounds or Bounds(self.response, self.response)

    def stand_ins(self, is_discrete: bool) -> Floats:
        return self.bounds.stand_ins(is_discrete) if self.bounds else self.response


def informative(observations: Observations) -> Bools:
    """Marks the rows that add to the likelihood, which are those with trials, exposure and weight."""
    matrices = observations.matrices
    return (matrices.trials > 0) & (matrices.predictors[0].offset > -np.inf) & (observations.weights > 0)


def equal_rows(columns: Sequence[Floats | Ints], matrices: Sequence[csr_array] = ()) -> tuple[Ints, Ints]:
    """Returns the first of each set of equal rows, in their order, and each row's position among those."""
    dense: list[Word] = [np.ascontiguousarray(each, float) for each in columns]
    sparse = [member for each in matrices for member in by_rows(each)]
    (rows,) = {*map(len, columns), *(each.shape[0] for each in matrices)}
    pointers = struct(dense), struct(sparse)
    position, first, count = (np.empty(size, np.int64) for size in (rows, rows, 1))
    call_kernel("equal_rows", struct([rows, len(dense), len(matrices), *pointers, position, first, count]))
    return first[: count[0]], position


def distinct_rows(matrices: Matrices, *others: Floats) -> tuple[Ints, Ints]:
    """Finds the equal rows of a model's matrices. `others` are further columns to match on."""
    if len(matrices.trials) == 1:
        return np.arange(1), np.arange(1)
    dense: list[Floats | Ints] = [matrices.trials, *others]
    for columns in matrices.predictors:
        dense += [columns.offset, *(column for term in columns.penalised for column in term.values.T)]
        dense += [term.level for term in columns.penalised if term.level.any()]
        dense += [column for group in columns.groups for column in (group.level, *group.values.T)]
    return equal_rows(dense, [columns.population for columns in matrices.predictors])


def distinct_observations(observations: Observations) -> tuple[Ints, Ints]:
    """Finds the rows that are equal in their outcomes too."""
    bounds = observations.bounds
    outcomes = (bounds.lower, bounds.upper) if bounds else (observations.response,)
    return distinct_rows(observations.matrices, *outcomes)


def select_rows(matrices: Matrices, rows: Ints) -> Matrices:
    if np.array_equal(rows, np.arange(len(matrices.trials))):
        return matrices
    predictors = tuple(
        PredictorColumns(
            columns.population[rows],
            tuple(term.take(rows) for term in columns.groups),
            tuple(term.take(rows) for term in columns.penalised),
            columns.offset[rows],
        )
        for columns in matrices.predictors
    )
    return Matrices(predictors, matrices.trials[rows])
