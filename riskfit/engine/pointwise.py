"""Each row's log-likelihood under every draw, from the kernels in `stan/pointwise.cpp`.

The kernels leave out the terms that hold no parameter, so each row's values are off by a constant.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from riskfit.arrays import Floats, Ints, Singles
from riskfit.draws import Draws
from riskfit.engine.build import pointwise_library
from riskfit.engine.cells import family_codes, kernel_outcomes, row_cells
from riskfit.engine.channels import Channel
from riskfit.engine.latent import Latent, arrange, rough_names
from riskfit.engine.zero_sums import run_of
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, select_rows


@cache
def _kernel() -> ctypes.CDLL:
    library = ctypes.CDLL(str(pointwise_library()))
    library.log_likelihoods.restype = ctypes.c_bool
    library.log_likelihoods.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 2]
    return library


def _sampled_forms(layout: Layout, draws: Draws) -> dict[str, Floats]:
    """The parameters that the kernel takes in another form than the stored one."""
    family = FAMILIES[layout.family]
    forms = {each.name: family.on_link(each.name, draws.of([each.name])[0]) for each in layout.constants}
    for term in (term for predictor in layout.predictors for term in predictor.penalised):
        forms |= dict.fromkeys(rough_names(term), np.zeros(draws.count))
        if run := run_of(term):
            totals = draws.of(term.weights).reshape(-1, run, draws.count).cumsum(axis=1)
            forms |= zip(term.weights, totals.reshape(-1, draws.count), strict=True)
    return forms


def _channel_fields(channel: Channel | None, cells: int, end: int) -> list[NDArray[np.generic] | int]:
    matrix = channel.matrix(end) if channel else csr_array((cells, end))
    matrix.eliminate_zeros()
    offset = np.ascontiguousarray(channel.offset) if channel else np.zeros(cells)
    varies = bool(channel and (channel.dense.size or channel.lookups or offset.any()))
    return [matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, offset, varies]


def _words(fields: Sequence[NDArray[np.generic] | int]) -> Ints:
    """Lays out a struct whose members are all 64-bit integers or pointers."""
    return np.array([each if isinstance(each, int) else each.ctypes.data for each in fields], dtype=np.int64)


class Pointwise:
    """Some of a model's rows, each of which must add to the likelihood, in the order that `rows` gives.

    The kernel is quickest where rows with the same outcome and the same groups follow each other.
    """

    def __init__(self, layout: Layout, observations: Observations, rows: Ints) -> None:
        self._layout = layout
        self._latent: Latent = arrange(layout)
        chosen = replace(
            observations,
            matrices=select_rows(observations.matrices, rows),
            response=observations.response[rows],
            weights=np.ones(len(rows)),
            bounds=observations.bounds and observations.bounds[rows],
        )
        cells, owners = row_cells(layout, chosen, self._latent, np.zeros(len(self._latent.coefficients)))
        y, n, is_zero, censoring = kernel_outcomes(cells)
        self._codes = list(family_codes(cells).values())
        self._cells: list[NDArray[np.generic] | int] = [
            np.searchsorted(owners, np.arange(len(rows) + 1)),
            *(np.ascontiguousarray(each, float) for each in (y, n)),
            is_zero,
            censoring,
        ]
        for number in range(3):
            self._cells += _channel_fields(cells.channels.get(number), len(y), self._latent.end)

    def under(self, draws: Draws) -> "Bound":
        forms = _sampled_forms(self._layout, draws)
        columns = [forms[name] if name in forms else draws.view(name) for name in self._latent.positions]
        is_single = np.array([column.dtype == np.float32 for column in columns])
        return Bound(
            [*self._codes, draws.count, _words(columns), is_single, *self._cells], columns, draws.count
        )


class Bound:
    """Rows with their draws. It holds every array that the kernel has a pointer to."""

    def __init__(self, fields: Sequence[NDArray[np.generic] | int], columns: object, draws: int) -> None:
        self._held, self._problem, self._draws = (fields, columns), _words(fields), draws

    def at(self, rows: slice) -> tuple[Floats, Singles]:
        """Returns each row's largest value, and the rows × draws of differences from that."""
        largest = np.empty(rows.stop - rows.start)
        below = np.empty((len(largest), self._draws), dtype=np.float32)
        arguments = self._problem.ctypes.data, rows.start, rows.stop, below.ctypes.data, largest.ctypes.data
        if not _kernel().log_likelihoods(*arguments):
            raise MemoryError
        return largest, below
