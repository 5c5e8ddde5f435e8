"""The order in which effects are eliminated from a precision matrix, and what that costs."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csr_array, diags_array, triu
from scipy.sparse.linalg import SuperLU, cg, spilu, splu

from riskfit.arrays import Floats, Ints
from riskfit.engine.latent import Block

# Past this many multiplications a factorisation gives way to conjugate gradients.
_MOST_FOR_A_FACTOR = 3e8
# Times the square root of the matrix's size, as in Amestoy, Davis and Duff's AMD.
_DENSE_ROW = 10
# LAPACK beats SuperLU on a matrix that is this small, or this full.
_SMALL, _FULL = 150, 0.1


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


def _dense_solver(matrix: Floats) -> Callable[[Floats], Floats]:
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()))[:, None]
    factors = lu_factor(matrix * scale * scale.T, overwrite_a=True, check_finite=False)
    return lambda sides: scale * lu_solve(factors, scale * sides, check_finite=False)


def _independent(matrix: csr_array) -> int:
    """Counts the leading rows that share no entry with each other."""
    first_columns = np.minimum.reduceat(matrix.indices, matrix.indptr[:-1])
    return int(np.argmax(np.append(first_columns < np.arange(matrix.shape[0]), True)))


def _sparse_solver(matrix: csr_array, factors: bool) -> Callable[[Floats], Floats]:
    size = matrix.shape[0]
    if size <= _SMALL or matrix.nnz > _FULL * size**2:
        return _dense_solver(matrix.toarray())
    if factors and size > (count := _independent(matrix)) > size / 2:
        # The largest term is eliminated in one step, which leaves a far smaller system.
        inverse, across = 1 / matrix.diagonal()[:count, None], matrix[:count, count:]
        regression = csr_array(across.multiply(inverse))
        solve_rest = _sparse_solver(csr_array(matrix[count:, count:] - across.T @ regression), factors)

        def solve(sides: Floats) -> Floats:
            rest = solve_rest(sides[count:] - regression.T @ sides[:count])
            return np.vstack([inverse * sides[:count] - regression @ rest, rest])

        return solve
    scale = 1 / np.sqrt(matrix.diagonal())[:, None]
    unit = csr_array(matrix.multiply(scale).multiply(scale.T))
    if factors:
        factored = _factorise(unit)
        return lambda sides: scale * factored.solve(scale * sides)
    return lambda sides: (
        scale * np.column_stack([cg(unit, side, rtol=1e-9, maxiter=1000)[0] for side in (scale * sides).T])
    )


def solver(matrix: csr_array, order: Ints, factors: bool) -> Callable[[Floats], Floats]:
    """Solves the part of a precision matrix that `order` picks. Both sides are all positions × columns."""
    if matrix.shape[0] <= _SMALL:
        solve = _dense_solver(matrix.toarray()[np.ix_(order, order)])
    else:
        solve = _sparse_solver(matrix[order][:, order], factors)

    def solve_in_place(sides: Floats) -> Floats:
        solution = np.zeros(sides.shape)
        solution[order] = solve(sides[order])
        return solution

    return solve_in_place
