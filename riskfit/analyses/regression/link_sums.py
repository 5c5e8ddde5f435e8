"""Sums of the rows' inverse links, by the kernel in `stan/sums.cpp`, which explains the terms used here."""

from functools import partial

import numpy as np
from scipy.sparse import csc_array, csr_array

from riskfit.analyses.regression.distributions import Distributions, in_threads, touched_sets
from riskfit.arrays import Bools, Floats, Ints
from riskfit.compiled import Word, by_rows, call_kernel, struct
from riskfit.engine.bundle import LINKS
from riskfit.model.matrices import equal_rows, sparse_hashes
from riskfit.posterior.chunks import chunks, portion

_LONGEST_RUN = 16
# The draws that the kernel takes at once, and the cells that take it about a millisecond.
_BATCH, _KERNEL_CELLS, _MEAN_CELLS = 32, 2**23, 2**21
# The kernel holds a batch of draws for each level in a window, and for each pattern in a block.
_MOST_ROWS, _BLOCK = 2**17, 2048


class _Part:
    """The distinct rows of some of the columns."""

    def __init__(self, columns: csr_array, is_kept: Bools, offset: Floats) -> None:
        kept = np.flatnonzero(is_kept[columns.indices])
        starts = np.append(0, is_kept[columns.indices].cumsum())[columns.indptr]
        matrix = csr_array((columns.data[kept], columns.indices[kept], starts), columns.shape)
        first, position = equal_rows([offset], sparse_hashes(matrix))
        # In the order of the rows, so that the kernel reads its tables from start to end.
        order = first.argsort()
        self.of_row, self.offset, matrix = (
            order.argsort()[position],
            offset[first[order]],
            matrix[first[order]],
        )
        self.used, local = np.unique(matrix.indices, return_inverse=True)
        self.design = csr_array((matrix.data, local, matrix.indptr), (len(first), len(self.used)))

    def members(self, parameters: Floats) -> list[Word]:
        return [*self.design.shape, *by_rows(self.design), self.offset, parameters, self.of_row]


def _runs(factors: csc_array, pattern: Ints, level: Ints) -> tuple[csr_array, Ints, Ints]:
    """Returns runs × patterns, and each run's level and set. `factors` is sets × rows."""
    row, sets, levels = (
        np.repeat(np.arange(len(level)), np.diff(factors.indptr)),
        factors.shape[0],
        len(level),
    )
    keys = (pattern // _BLOCK * levels + level)[row] * sets + factors.indices
    order = keys.argsort(kind="stable")
    keys, place = keys[order], np.arange(len(keys))
    place -= np.maximum.accumulate(place * (np.diff(keys, prepend=-1) > 0))
    starts = np.flatnonzero(place % _LONGEST_RUN == 0)
    cells = factors.data[order], pattern[row[order]], np.append(starts, len(keys))
    return csr_array(cells, (len(starts), len(pattern))), keys[starts] // sets % levels, keys[starts] % sets


def _window_sums(
    rows: Distributions, window: slice, factors: csc_array, shifts: Floats, weights: Floats | None
) -> Floats:
    mean = rows.predictors["mu"]
    columns = mean.columns if window == slice(0, len(mean.offset)) else mean.columns[window]
    is_level, offset = np.zeros(len(mean.names), bool), mean.offset[window]
    is_level[mean.largest_term] = True
    levels = _Part(columns, is_level, np.zeros_like(offset))
    if len(levels.offset) > max(len(offset) // 2, 1):
        # As with slopes on a measurement, the levels' own exponentials would be more work than they save.
        is_level[:] = False
        levels = _Part(columns, is_level, np.zeros_like(offset))
    parts = _Part(columns, ~is_level, offset), levels
    runs, *of_run = _runs(factors, *(part.of_row for part in parts))
    totals = np.empty((len(shifts) if weights is None else 1, factors.shape[0], rows.draws))
    members: list[Word] = [LINKS.index(rows.link), len(offset), factors.shape[0], runs.shape[0]]
    members += [min(len(parts[0].offset), _BLOCK), len(shifts), weights is not None, rows.draws]
    for part in parts:
        members += part.members(mean.draws_of([mean.names[at] for at in part.used.tolist()]))
    members += [*by_rows(factors.T), *by_rows(runs), *of_run]
    members += [
        np.ascontiguousarray(each, float) for each in (shifts, shifts if weights is None else weights)
    ]
    sums = struct([*members, totals])
    # Each piece is some whole batches of draws, so that threads add to no total together.
    step = _BATCH * max(_KERNEL_CELLS // (_BATCH * len(shifts) * max(factors.nnz, len(offset))), 1)
    pieces = chunks(rows.draws, 1, step)
    list(in_threads(lambda draws: call_kernel("link_sums", sums, draws.start, draws.stop), pieces))
    return totals


def link_sums(
    rows: Distributions, factors: csc_array, shifts: Floats, weights: Floats | None = None
) -> Floats:
    """Sums the inverse links of fitted levels' rows into shifts × sets × draws. `factors` is sets × rows.

    Each of `shifts` × draws is added in turn to every row's linear predictor. Given `weights` of the same
    shape, there is one result, which is their weighted sum.
    """
    mean, start, height = rows.predictors["mu"], 0, factors.shape[1]
    totals = np.zeros((len(shifts) if weights is None else 1, factors.shape[0], rows.draws))
    while start < height:
        window = slice(start, min(mean.window_end(range(start, start + 1)), start + _MOST_ROWS))
        (touched, shares), size = touched_sets(factors, window), window.stop - start
        with portion(start / size, height / size):
            found = _window_sums(rows, window, shares, shifts, weights)
        if size == height and found.shape == totals.shape:
            return found
        totals[:, touched] += found
        start = window.stop
    return totals


def link_means(rows: Distributions) -> Floats:
    """Averages the inverse link of each fitted level's row over the draws."""
    mean, start = rows.predictors["mu"], 0
    means = np.empty(height := len(mean.offset))
    while start < height:
        window = mean.window(range(start, start + 1))
        own = slice(window.rows.start, window.rows.stop)
        members: list[Word] = [LINKS.index(rows.link), rows.draws, *by_rows(window.columns)]
        members += np.ascontiguousarray(mean.offset[own], float), window.draws, means[own]
        pieces = chunks(len(window.rows), rows.draws, _MEAN_CELLS)
        with portion(start / len(window.rows), height / len(window.rows)):
            list(in_threads(partial(_fill_means, struct(members)), pieces))
        start = own.stop
    return means


def _fill_means(means: Ints, rows: slice) -> None:
    call_kernel("link_means", means, rows.start, rows.stop)
