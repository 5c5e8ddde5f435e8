"""Sparse symmetric matrices: an order that keeps their factor sparse, its cost, and what it gives."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array, csr_array, diags_array, triu
from scipy.sparse.linalg import SuperLU, spilu, splu

from riskfit.arrays import Floats, Ints

# The most multiplications that a factorisation may take. A map of 50,000 areas needs about half as many, and
# areas joined at random need far more.
MOST_FOR_A_FACTOR = 3e8
# Times the square root of the matrix's size, as in Amestoy, Davis and Duff's AMD.
_DENSE_ROW = 10


def least_degree_first(matrix: csr_array) -> Ints:
    """Orders by SuperLU's minimum degree. Rows that touch very many others would slow it, and go last."""
    pattern = (matrix != 0).astype(float)
    degrees = np.diff(pattern.indptr)
    is_dense = degrees > max(_DENSE_ROW * np.sqrt(len(degrees)), np.median(degrees))
    dominant = (pattern + diags_array(degrees + 1.0))[~is_dense][:, ~is_dense].tocsc()
    # An incomplete factor that drops everything gives the order without the cost of its fill.
    factor = spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.concatenate([np.flatnonzero(~is_dense)[np.argsort(factor.perm_c)], np.flatnonzero(is_dense)])


def counted_cost(pattern: csr_array, limit: float) -> float:
    """Counts a Cholesky factor's multiplications, until they pass `limit`.

    It follows the fill column by column: what is left of one joins that of its first row.
    """
    upper, cost = triu(pattern, 1, "csr"), 0.0
    inherited: dict[int, set[int]] = {}
    for column, (first, end) in enumerate(pairwise(upper.indptr.tolist())):
        rows = inherited.pop(column, set())
        rows.update(upper.indices[first:end].tolist())
        cost += (len(rows) + 0.5) ** 2 / 2
        if cost > limit:
            break
        if rows:
            rows.remove(parent := min(rows))
            if inherited.setdefault(parent, rows) is not rows:
                inherited[parent] |= rows
    return cost


def factorise(matrix: csr_array | csc_array) -> SuperLU:
    """Keeps the matrix's own order, so U's diagonal holds the pivots of L D L'."""
    return splu(matrix.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def cholesky(matrix: csr_array) -> csr_array:
    factors = factorise(matrix)
    return csr_array(factors.L @ diags_array(np.sqrt(factors.U.diagonal())))


def inverse_diagonal(factors: SuperLU) -> Floats:
    """Works back from the last column, and needs the inverse only where L has entries (Takahashi 1973)."""
    lower, diagonal = factors.L, 1 / factors.U.diagonal()
    lower.sort_indices()
    starts, rows = lower.indptr.tolist(), lower.indices
    parents = rows[lower.indptr[:-1][np.diff(lower.indptr) > 1] + 1]
    children_left = np.bincount(parents, minlength=len(diagonal)).tolist()
    # The inverse among a column's rows, which include all those of its children.
    fronts: dict[int, Floats] = {}
    for column in reversed(range(len(diagonal))):
        first, end = starts[column] + 1, starts[column + 1]
        front = np.empty((end - first + 1,) * 2)
        if first < end:
            parent, below = int(rows[first]), lower.data[first:end]
            places = rows[starts[parent] : starts[parent + 1]].searchsorted(rows[first:end])
            front[1:, 1:] = among = fronts[parent].take(places, 0).take(places, 1)
            front[0, 1:] = front[1:, 0] = across = -(among @ below)
            diagonal[column] -= across @ below
            children_left[parent] -= 1
            if not children_left[parent]:
                del fronts[parent]
        if children_left[column]:
            front[0, 0], fronts[column] = diagonal[column], front
    return np.asarray(diagonal)
