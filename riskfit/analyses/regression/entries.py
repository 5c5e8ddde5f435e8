"""Sparse matrices as plain lists of their cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from riskfit.arrays import Bools, Floats, Ints
from riskfit.engine.sparse import entry_rows
from riskfit.model.matrices import PooledColumns

_MOST_CELLS_EACH = 4  # of a dense matrix, for each entry


class Entries(NamedTuple):
    """The cells of a sparse matrix. Joining and slicing scipy's own costs more than small algebra does."""

    rows: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Entries":
        return cls(entry_rows(matrix), matrix.indices, matrix.data)

    @classmethod
    def of_dense(cls, matrix: Floats) -> "Entries":
        rows, columns = np.nonzero(matrix)
        return cls(rows, columns, matrix[rows, columns])

    @classmethod
    def by_level(cls, term: PooledColumns) -> "Entries":
        """Gives each level its own copy of the term's columns."""
        height, width = term.values.shape
        places = term.level[:, None] * width + np.arange(width)
        return cls(np.arange(height).repeat(width), places.ravel(), term.values.ravel())

    @classmethod
    def joined(
        cls, parts: Sequence["Entries"], starts: Sequence[int], is_diagonal: bool = False
    ) -> "Entries":
        """Sets the parts side by side, or along a diagonal."""
        moved = [
            (rows + start * is_diagonal, columns + start, values)
            for (rows, columns, values), start in zip(parts, starts, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def by_rows(self, shape: tuple[int, int]) -> sparse.csr_array:
        """No two entries may share a cell, which spares scipy's search for such."""
        order, starts = self.rows.argsort(kind="stable"), np.bincount(self.rows + 1, minlength=shape[0] + 1)
        return sparse.csr_array((self.values[order], self.columns[order], starts.cumsum()), shape)

    def as_matrix(self, shape: tuple[int, int]) -> Floats | sparse.csr_array:
        """Does as `by_rows`, but gives a dense array where products with that are quicker."""
        if shape[0] * shape[1] > _MOST_CELLS_EACH * len(self.values):
            return self.by_rows(shape)
        dense = np.zeros(shape, order="F")
        dense.ravel("F")[self.columns * shape[0] + self.rows] = self.values
        return dense

    def where(self, kept: Bools) -> "Entries":
        if kept.all():
            return self
        # A mask would be searched once for each array, which takes longer than the copying.
        at = np.flatnonzero(kept)
        return Entries(self.rows[at], self.columns[at], self.values[at])

    def among(self, chosen: Bools) -> "Entries":
        """Keeps the chosen columns, and numbers them afresh."""
        if chosen.all():
            return self
        if not chosen.any():
            return Entries(self.rows[:0], self.columns[:0], self.values[:0])
        rows, columns, values = self.where(chosen[self.columns])
        return Entries(rows, (chosen.cumsum() - 1)[columns], values)

    def times(self, by_column: Floats, height: int) -> Floats:
        """Multiplies the matrix by a vector."""
        return np.bincount(self.rows, self.values * by_column[self.columns], height).astype(float, copy=False)

    def totals(self, by_row: Floats, width: int) -> Floats:
        """Multiplies a vector by the matrix."""
        return Entries(self.columns, self.rows, self.values).times(by_row, width)
