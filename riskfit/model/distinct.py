"""Rows that a model cannot tell apart, found so that they are computed once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from riskfit.arrays import Floats, Ints
from riskfit.model.matrices import Matrices, PredictorColumns

Hashes = NDArray[np.uint64]


def _mixed(bits: Hashes) -> Hashes:
    """The finaliser of SplitMix64: one to one, and every input bit reaches every output bit."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def _sparse_hashes(columns: PredictorColumns) -> Hashes:
    matrix = columns.population
    salts = _mixed(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64))
    running = np.zeros(matrix.nnz + 1, dtype=np.uint64)
    np.cumsum(_mixed(np.asarray(matrix.data, float).view(np.uint64) ^ salts[matrix.indices]), out=running[1:])
    return np.diff(running[matrix.indptr])


def equal_rows(columns: Sequence[Floats | Ints], hashes: Hashes | None = None) -> tuple[Ints, Ints]:
    """Returns the first of each set of equal rows, and each row's position among those.

    Rows are matched by a 64-bit hash: among a million different rows the chance of any clash is 3 in 10^8.
    `hashes` stands for further columns.
    """
    hashes = np.zeros(len(columns[0]), dtype=np.uint64) if hashes is None else hashes
    for column in columns:
        # Adding zero makes -0.0 and 0.0 alike.
        hashes = _mixed(hashes ^ np.asarray(column + 0.0, float).view(np.uint64))
    _, first, position = np.unique(hashes, return_index=True, return_inverse=True)
    return first, position


def distinct_rows(matrices: Matrices, *others: Floats) -> tuple[Ints, Ints]:
    """Finds the equal rows of a model's matrices. `others` are further columns to match on."""
    if len(matrices.trials) == 1:
        return np.arange(1), np.arange(1)
    hashes = np.zeros(len(matrices.trials), dtype=np.uint64)
    dense: list[Floats | Ints] = [matrices.trials, *others]
    for columns in matrices.predictors:
        hashes = _mixed(hashes ^ _sparse_hashes(columns))
        dense += [columns.offset, *(column for term in columns.penalised for column in term.values.T)]
        dense += [term.level for term in columns.penalised if term.level.any()]
        dense += [column for group in columns.groups for column in (group.level, *group.values.T)]
    return equal_rows(dense, hashes)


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
