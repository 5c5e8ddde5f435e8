"""The order in which effects are eliminated from a precision matrix, and what that costs."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, diags_array, triu
from scipy.sparse.linalg import SuperLU, cg, spilu, splu

from riskfit.arrays import Floats, Ints
from riskfit.engine.latent import Block

# Past this many multiplications a factorisation gives way to conjugate gradients.
_MOST_FOR_A_FACTOR = 3e8
# Times the square root of the matrix's size, as in Amestoy, Davis and Duff's AMD.
_DENSE_ROW = 10


def largest_first(blocks: Sequence[Block]) -> list[Block]:
    """Puts children before their parents, so that nested terms fill nothing in."""
    return sorted(blocks, key=lambda block: -block.levels)


def _least_degree_first(matrix: csr_array, positions: Ints) -> Ints:
    """Orders by SuperLU's minimum degree. Rows that touch very many others would slow it, and go last."""
    pattern = (matrix[positions][:, positions] != 0).astype(float)
    degrees = np.diff(pattern.indptr)
    is_dense = degrees > max(_DENSE_ROW * np.sqrt(len(positions)), np.median(degrees))
    dominant = (pattern + diags_array(degrees + 1.0))[~is_dense][:, ~is_dense].tocsc()
    # An incomplete factor that drops everything gives the order without the cost of its fill.
    factor = spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True})
    return np.concatenate([positions[~is_dense][np.argsort(factor.perm_c)], positions[is_dense]])


def elimination_order(matrix: csr_array, blocks: Sequence[Block], rest: Ints) -> Ints:
    """Takes term after term, but interleaves them where a chain of periods would tie later ones together."""
    effects = [block.positions for block in largest_first(blocks)]
    if len(blocks) > 1 and any(block.precision for block in blocks):
        effects = [_least_degree_first(matrix, np.concatenate(effects))]
    return np.concatenate([*effects, rest[::-1]])


def _counted_cost(pattern: csr_array, limit: float) -> float:
    """Follows the fill column by column: what is left of one joins that of its first row."""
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


def factor_cost(matrix: csr_array, blocks: Sequence[Block], rest: Ints, limit: float) -> float:
    """About how many multiplications a Cholesky factor takes, or some number past `limit`."""
    order = elimination_order(matrix, blocks, rest)
    pattern = (matrix[order][:, order] != 0).astype(float)
    if any(block.precision for block in blocks):
        return _counted_cost(pattern, limit)
    cost = 0.0
    for block in largest_first(blocks):
        count = len(block.names)
        if pattern[:count, :count].nnz > count * block.size:
            break
        below = pattern[:count, count:]
        cost += float(np.sum((np.diff(below.indptr) + block.size / 2) ** 2)) / 2
        if cost > limit:
            return cost
        pattern = pattern[count:, count:] + below.T @ below
    return cost + pattern.shape[0] ** 3 / 6


def can_factor(matrix: csr_array, blocks: Sequence[Block], rest: Ints) -> bool:
    is_small = matrix.shape[0] ** 3 / 6 < _MOST_FOR_A_FACTOR
    return is_small or factor_cost(matrix, blocks, rest, _MOST_FOR_A_FACTOR) < _MOST_FOR_A_FACTOR


def _factorise(matrix: csr_array) -> SuperLU:
    return splu(matrix.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def cholesky(matrix: csr_array) -> csr_array:
    factors = _factorise(matrix)
    return csr_array(factors.L @ diags_array(np.sqrt(factors.U.diagonal())))


def solver(matrix: csr_array, order: Ints, factors: bool) -> Callable[[Floats], Floats]:
    """Solves the part of a precision matrix that `order` picks. Both sides are all positions × columns."""
    part = matrix[order][:, order]
    scale = 1 / np.sqrt(part.diagonal())
    unit = diags_array(scale) @ part @ diags_array(scale)
    solve: Callable[[Floats], Floats]
    if factors:
        solve = _factorise(unit).solve
    else:

        def solve(sides: Floats) -> Floats:
            return np.column_stack([cg(unit, side, rtol=1e-9, maxiter=1000)[0] for side in sides.T])

    def solve_scaled(sides: Floats) -> Floats:
        solution = np.zeros(sides.shape)
        solution[order] = scale[:, None] * solve(scale[:, None] * sides[order])
        return solution

    return solve_scaled
