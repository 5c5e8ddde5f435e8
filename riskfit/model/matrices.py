"""Rows of a table as the numbers that a layout's parameters multiply."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class PooledColumns:
    """Each row adds its values, multiplied by the effects of its level, to the linear predictor."""

    # A position in the term's levels. New ones are numbered on from there, in the order of `new_levels`.
    level: Ints
    values: Floats  # rows × the effects of one level
    new_levels: tuple[str, ...] = ()

    def take(self, rows: Ints) -> "PooledColumns":
        return PooledColumns(self.level[rows], self.values[rows], self.new_levels)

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
    response: Floats  # an ordered response holds its level's position, from 0
    weights: Floats  # whole-number frequencies; ones where the formula has none
    rows: Ints  # each one's position in the table, from 0


def informative(observations: Observations) -> Bools:
    """Marks the rows that add to the likelihood, which are those with trials, exposure and weight."""
    matrices = observations.matrices
    return (matrices.trials > 0) & (matrices.predictors[0].offset > -np.inf) & (observations.weights > 0)
