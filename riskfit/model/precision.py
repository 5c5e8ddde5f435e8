"""A penalised term's precision as a matrix, and the directions in which its weights are freest to move."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.layout import PenalisedTerm, Powers, Precision

_MOST_DENSE = 400
# Below this share of the diagonal, an eigenvalue is that of a sum that is held at zero.
_NULL = 1e-11


def at_rho(powers: Powers, rho: float) -> float:
    return float(np.prod(np.power([rho, 1 - rho, 1 + rho], powers)))


def precision_matrix(precision: Precision, size: int, rho: float) -> sparse.csr_array:
    """Returns both triangles, for weights whose SD is 1."""
    lower = sparse.csr_array((size, size))
    for part in precision.parts:
        entries = sparse.csr_array((part.values, (part.rows, part.columns)), (size, size), dtype=float)
        lower += at_rho(part.powers, rho) * entries
    return sparse.csr_array(lower + sparse.tril(lower, -1).T)


def _median_rho(term: PenalisedTerm, read: DrawReader) -> float:
    return float(np.median(read([term.precision.rho.name]))) if term.precision and term.precision.rho else 0


def unit_precision(term: PenalisedTerm, read: DrawReader) -> sparse.csr_array:
    """Returns a structured term's precision matrix with rho at its posterior median."""
    assert term.precision
    return precision_matrix(term.precision, len(term.weights), _median_rho(term, read))


def smooth_share(term: PenalisedTerm, read: DrawReader) -> float:
    """The share of the variance that follows that matrix. In `bym2()` the rest is independent."""
    return _median_rho(term, read) if term.is_over_areas else 1


def _freest(block: sparse.csr_array, share: float, most: int) -> Floats:
    floor = _NULL * block.diagonal().max()
    if block.shape[0] <= max(_MOST_DENSE, 2 * most):
        values, vectors = np.linalg.eigh(block.toarray())
    else:
        start = np.random.default_rng(0).normal(size=block.shape[0])
        values, vectors = eigsh(block.tocsc(), most + 1, sigma=-100 * floor, v0=start)
    kept = [at for at in np.argsort(values) if values[at] > floor][:most]
    return np.asarray(vectors[:, kept] * np.sqrt(share / values[kept] + 1 - share))


def freest_directions(term: PenalisedTerm, read: DrawReader, most: int) -> sparse.csr_array:
    """Returns orthogonal weights × directions, whose multipliers are standard normals under a prior SD of 1.

    Each series keeps its `most` directions of greatest variance. With all of them, R R' is the covariance.
    """
    precision, share = unit_precision(term, read), smooth_share(term, read)
    _, series = connected_components(precision, directed=False)
    order = np.argsort(series, kind="stable")
    ordered, edges = precision[order][:, order], np.r_[0, np.bincount(series).cumsum()]
    blocks = [sparse.csr_array(_freest(ordered[a:b, a:b], share, most)) for a, b in pairwise(edges)]
    return sparse.csr_array(sparse.block_diag(blocks, format="csr")[np.argsort(order)])
