"""The order in which effects are eliminated from a precision matrix, and what that costs."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import block_array, csr_array
from scipy.sparse.linalg import cg, minres

from riskfit.arrays import Floats, Ints
from riskfit.engine.bundle import ABREAST
from riskfit.engine.latent import Block
from riskfit.engine.sparse import submatrix
from riskfit.model.factoring import MOST_FOR_A_FACTOR, counted_cost, factorise, least_degree_first

NO_POSITIONS = np.empty(0, dtype=np.int64)
# LAPACK beats SuperLU on a matrix that is this small, or this full.
_SMALL, _FULL = 150, 0.1


def largest_first(blocks: Sequence[Block]) -> list[Block]:
    """Puts children before their parents, so that nested terms fill nothing in."""
    return sorted(blocks, key=lambda block: -block.levels)


def _abreast(block: Block) -> Ints:
    """Orders a term's effects for `stan/levels.hpp`: one effect of a few levels, then their next effect."""
    positions, whole = block.positions, block.levels // ABREAST * ABREAST * block.size
    positions[:whole] = positions[:whole].reshape(-1, ABREAST, block.size).swapaxes(1, 2).ravel()
    return positions


def elimination_order(matrix: csr_array, blocks: Sequence[Block], rest: Ints) -> Ints:
    """Takes term after term, but interleaves them where a chain of periods would tie later ones together."""
    effects = [_abreast(block) for block in largest_first(blocks)]
    if len(blocks) > 1 and any(block.precision for block in blocks):
        every = np.concatenate(effects)
        effects = [every[least_degree_first(submatrix(matrix, every, every))]]
    return np.concatenate([*effects, rest[::-1]])


def factor_cost(matrix: csr_array, blocks: Sequence[Block], rest: Ints, limit: float) -> float:
    """About how many multiplications a Cholesky factor takes, or some number past `limit`."""
    order = elimination_order(matrix, blocks, rest)
    pattern = (submatrix(matrix, order, order) != 0).astype(float)
    if any(block.precision for block in blocks):
        return counted_cost(pattern, limit)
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
    is_small = matrix.shape[0] ** 3 / 6 < MOST_FOR_A_FACTOR
    return is_small or factor_cost(matrix, blocks, rest, MOST_FOR_A_FACTOR) < MOST_FOR_A_FACTOR


def _unit_scale(diagonal: Floats) -> Floats:
    return 1 / np.sqrt(np.where(diagonal, np.abs(diagonal), 1))[:, None]


def _dense_solver(matrix: Floats) -> Callable[[Floats], Floats]:
    scale = _unit_scale(matrix.diagonal())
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
        inverse, last = 1 / matrix.diagonal()[:count, None], matrix[count:]
        is_full = last.nnz > _FULL * (size - count) * size
        rows = last.toarray() if is_full else last
        across = rows[:, :count]
        regression = across.T * inverse
        reduced = rows[:, count:] - across @ regression
        solve_rest = _dense_solver(reduced) if is_full else _sparse_solver(csr_array(reduced), factors)

        def solve(sides: Floats) -> Floats:
            rest = solve_rest(sides[count:] - across @ (inverse * sides[:count]))
            return np.vstack([inverse * sides[:count] - regression @ rest, rest])

        return solve
    scale = _unit_scale(matrix.diagonal())
    unit = csr_array(matrix.multiply(scale).multiply(scale.T))
    if factors:
        factored = factorise(unit)
        return lambda sides: scale * factored.solve(scale * sides)
    iterate = cg if (matrix.diagonal() > 0).all() else minres
    return lambda sides: (
        scale
        * np.column_stack([iterate(unit, side, rtol=1e-9, maxiter=1000)[0] for side in (scale * sides).T])
    )


def _zero_sum_solver(matrix: csr_array, sums: Ints, factors: bool) -> Callable[[Floats], Floats]:
    """Adds a Lagrange multiplier for each sum, straight after the last of its members."""
    members, size = np.flatnonzero(sums >= 0), len(sums)
    sum_of = np.unique(sums[members], return_inverse=True)[1]
    lengths = np.sqrt(np.bincount(sum_of, 1 / matrix.diagonal()[members]))
    border = csr_array((1 / lengths[sum_of], (members, sum_of)), (size, len(lengths)))
    lasts = np.zeros(len(lengths))
    lasts[sum_of] = members
    order = np.argsort(np.r_[:size, lasts + 0.5])
    bordered = block_array([[matrix, border], [border.T, None]], format="csr")
    solve, places = _sparse_solver(submatrix(bordered, order, order), factors), np.argsort(order)[:size]
    return lambda sides: solve(np.pad(sides, ((0, len(lengths)), (0, 0)))[order])[places]


def solver(matrix: csr_array, order: Ints, factors: bool, sums: Ints) -> Callable[[Floats], Floats]:
    """Solves the part of a precision matrix that `order` picks. Both sides are all positions × columns.

    Positions that have the same number in `sums`, other than -1, are held to a sum of zero.
    """
    if (sums[order] >= 0).any():
        solve = _zero_sum_solver(submatrix(matrix, order, order), sums[order], factors)
    elif matrix.shape[0] <= _SMALL:
        solve = _dense_solver(matrix.toarray()[np.ix_(order, order)])
    else:
        solve = _sparse_solver(submatrix(matrix, order, order), factors)

    def solve_in_place(sides: Floats) -> Floats:
        solution = np.zeros(sides.shape)
        solution[order] = solve(sides[order])
        return solution

    return solve_in_place
