"""Rows of a table as the numbers that a layout's parameters multiply."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class GroupColumns:
    # A position in the term's levels. New groups are numbered on from there, in the order of `new_levels`.
    level: Ints
    values: Floats  # rows × varying coefficients
    new_levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class PredictorColumns:
    population: csr_array  # rows × coefficients: not centred, and with no column for the intercept
    groups: tuple[GroupColumns, ...]
    smooths: tuple[Floats, ...]  # rows × weights
    offset: Floats  # minus infinity where the exposure is zero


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
    """Rows with no trials, no exposure or no weight say nothing."""
    matrices = observations.matrices
    return (matrices.trials > 0) & (matrices.predictors[0].offset > -np.inf) & (observations.weights > 0)
