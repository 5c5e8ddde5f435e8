"""Sums of the rows' inverse links, by the kernel in `stan/sums.cpp`, which explains the terms used here."""

from functools import partial

import numpy as np
from scipy.sparse import csc_array

from riskfit.analyses.regression.distributions import MOST_THREADS, Distributions, in_threads, touched_sets
from riskfit.arrays import Floats, Ints
from riskfit.compiled import Word, by_rows, call_kernel, struct
from riskfit.engine.bundle import LINKS
from riskfit.engine.cores import cores
from riskfit.posterior.chunks import chunks, map_pieces, portion

# The draws that the kernel takes at once, and the cells that take it about a millisecond.
_BATCH, _KERNEL_CELLS, _MEAN_CELLS = 32, 2**23, 2**21
# Each call plans its rows afresh, so it gets as much work as may go by before a job can be cancelled.
_CELLS_A_CALL = 2**5 * _KERNEL_CELLS
# The kernel holds a batch of draws for each level in a window, and for each pattern in a block.
_MOST_ROWS, _BLOCK = 2**17, 2048


def _window_sums(
    rows: Distributions, window: slice, factors: csc_array, shifts: Floats, weights: Floats | None
) -> Floats:
    mean = rows.predictors["mu"]
    columns = mean.columns if window == slice(0, len(mean.offset)) else mean.columns[window]
    offset = np.ascontiguousarray(mean.offset[window], float)
    used = np.flatnonzero(np.bincount(columns.indices))
    is_effect = (mean.largest_term.start <= used) & (used < mean.largest_term.stop)
    parts, place = (used[~is_effect], used[is_effect]), np.empty(len(mean.names), np.int64)
    place[np.concatenate(parts)] = np.arange(len(used))
    totals = np.empty((len(shifts) if weights is None else 1, factors.shape[0], rows.draws))
    members: list[Word] = [LINKS.index(rows.link), len(offset), factors.shape[0], _BLOCK, len(shifts)]
    members += [weights is not None, rows.draws, *map(len, parts), *by_rows(columns), offset, place]
    members += [mean.draws_of([mean.names[at] for at in part.tolist()]) for part in parts]
    members += by_rows(factors)
    members += [
        np.ascontiguousarray(each, float) for each in (shifts, shifts if weights is None else weights)
    ]
    sums, cells = struct([*members, totals]), len(shifts) * max(factors.nnz, len(offset))
    with cores(min(1 + cells * rows.draws // _KERNEL_CELLS, MOST_THREADS)) as threads:
        pieces = chunks(rows.draws, 1, _BATCH * max(_CELLS_A_CALL // (_BATCH * cells), threads))
        list(map_pieces(lambda part: call_kernel("link_sums", sums, part.start, part.stop, threads), pieces))
    return totals


def link_sums(
    rows: Distributions, factors: csc_array, shifts: Floats, weights: Floats | None = None
) -> Floats:
    """Sums the inverse links of fitted levels' rows into shifts × sets × draws. `factors` is sets × rows.

    Each of `shifts` × draws is added in turn to every row's linear predictor. Given `weights` of the same
    shape, there is one result, which is their weighted sum.
    """
    mean, start, height = rows.predictors["mu"], 0, factors.shape[1]
    if 0 < height <= min(mean.window_end(range(1)), _MOST_ROWS):
        return _window_sums(rows, slice(0, height), factors, shifts, weights)
    totals = np.zeros((len(shifts) if weights is None else 1, factors.shape[0], rows.draws))
    while start < height:
        window = slice(start, min(mean.window_end(range(start, start + 1)), start + _MOST_ROWS))
        (touched, shares), size = touched_sets(factors, window), window.stop - start
        with portion(start / size, height / size):
            totals[:, touched] += _window_sums(rows, window, shares, shifts, weights)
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
