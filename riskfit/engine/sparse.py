"""Sparse matrices, made and cut in one step.

scipy checks and converts each matrix that it makes on the way, which for a small model takes far longer than
the arithmetic.
"""

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Floats, Ints

# Past this many entries scipy's own loops make up for its checks.
_FEW = 2**12


def diagonal_matrix(values: Floats) -> csr_array:
    places = np.arange(len(values) + 1)
    return csr_array((values, places[:-1], places), (len(values), len(values)))


def from_entries(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """The entries must come row by row, and no two may have the same place."""
    return csr_array((values, columns, rows.searchsorted(np.arange(shape[0] + 1))), shape)


def entry_rows(matrix: csr_array) -> Ints:
    """The row of each entry, in the order of `matrix.data`."""
    return np.arange(matrix.shape[0]).repeat(matrix.indptr[1:] - matrix.indptr[:-1])


def lower_entries(matrix: csr_array) -> tuple[Floats, Ints, Ints]:
    """The values, rows and columns on and below the diagonal."""
    rows = entry_rows(matrix)
    is_lower = matrix.indices <= rows
    return matrix.data[is_lower], rows[is_lower], matrix.indices[is_lower]


def submatrix(matrix: csr_array, rows: Ints, columns: Ints) -> csr_array:
    """Picks rows, and columns that are all different."""
    if matrix.nnz > _FEW:
        return matrix[rows][:, columns]
    places = np.full(matrix.shape[1], -1)
    places[columns] = np.arange(len(columns))
    ends = matrix.indptr[rows + 1]
    counts = ends - matrix.indptr[rows]
    owners = np.arange(len(rows)).repeat(counts)
    entries = np.arange(len(owners)) + (ends - counts.cumsum())[owners]
    found = places[matrix.indices[entries]]
    is_kept = found >= 0
    return from_entries(
        matrix.data[entries[is_kept]], owners[is_kept], found[is_kept], (len(rows), len(columns))
    )
