"""The means of a matrix's columns, and how far each is determined by the others."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Bools, Floats

_CHUNK_CELLS = 2_000_000
# An eigenvalue of the correlation matrix below this is rounding error.
_SINGULAR = 1e-12


@dataclass(frozen=True)
class Moments:
    means: Floats
    sds: Floats
    shares: Floats  # of the rows in which each column is not zero
    residual_sds: Floats  # given the other columns; the plain SD for one that they determine exactly
    # columns × relations: combinations of the standardised columns that are the same in every row.
    relations: Floats

    @property
    def distances(self) -> Floats:
        """The columns' distances from zero. Their squares sum, over a term, to that of a typical row."""
        return self.means / np.sqrt(np.where(self.shares > 0, self.shares, 1))

    @property
    def constant(self) -> Bools:
        return self.sds == 0


def moments(matrix: csr_array, weights: Floats) -> Moments:
    if not matrix.shape[1]:
        return Moments(np.empty(0), np.empty(0), np.empty(0), np.empty(0), np.empty((0, 0)))
    if not weights.all():
        matrix, weights = matrix[weights > 0], weights[weights > 0]
    share = weights / weights.sum()
    means, covariance = _covariance(matrix, share)
    present = csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), shape=matrix.shape)
    sds = np.sqrt(np.maximum(np.diag(covariance), 0))
    sds[sds <= 4 * np.spacing(np.abs(means))] = 0
    varies = sds > 0
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(sds[varies], sds[varies]))
    singular = values < _SINGULAR * values.max(initial=1)
    inflation = np.ones(len(sds))
    inflation[varies] = np.maximum((vectors[:, ~singular] ** 2 / values[~singular]).sum(axis=1), 1)
    relations = np.zeros((len(sds), singular.sum()))
    relations[varies] = vectors[:, singular]
    return Moments(means, sds, share @ present, sds / np.sqrt(inflation), relations)


def _covariance(matrix: csr_array, share: Floats) -> tuple[Floats, Floats]:
    """Well-filled columns are centred, for precision, a chunk of rows at a time. The rest stay sparse."""
    count, width = matrix.shape
    filled = np.bincount(matrix.indices, minlength=width) * 16 > count
    dense, sparse = np.flatnonzero(filled), np.flatnonzero(~filled)
    origin = np.where(filled, share @ matrix, 0)
    shift, products = np.zeros(width), np.zeros((width, width))
    step = _CHUNK_CELLS // max(len(dense), 1)
    for start in range(0, count, step):
        chunk, root = (
            matrix[start : start + step] if count > step else matrix,
            np.sqrt(share[start : start + step]),
        )
        centred = ((chunk[:, dense] if len(sparse) else chunk).toarray() - origin[dense]) * root[:, None]
        shift[dense] += root @ centred
        products[np.ix_(dense, dense)] += centred.T @ centred
        if len(sparse):
            rare = chunk[:, sparse]
            rare.data *= np.repeat(root, np.diff(rare.indptr))
            shift[sparse] += root @ rare
            products[np.ix_(sparse, dense)] += rare.T @ centred
            products[np.ix_(sparse, sparse)] += (rare.T @ rare).toarray()
    products[np.ix_(dense, sparse)] = products[np.ix_(sparse, dense)].T
    covariance = products - np.outer(shift, shift)
    # What is left of a constant column is rounding error in its first mean.
    flat = np.diag(covariance) <= 1e-9 * shift**2
    covariance[flat], covariance[:, flat] = 0, 0
    return origin + shift, covariance
