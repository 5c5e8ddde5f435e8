"""The array types and the array arithmetic that are used throughout."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def log_sum_exp(values: Floats, axis: int = 0) -> Floats:
    """Returns log(sum(exp(values))) without overflow. scipy's `logsumexp` takes several times as long."""
    largest = values.max(axis=axis, keepdims=True)
    shifted = values - largest
    return np.asarray(largest.squeeze(axis) + np.log(np.exp(shifted, out=shifted).sum(axis=axis)))


def effective_count(log_weights: Floats) -> float:
    """Returns how many equally weighted points these are worth, by Kish's formula."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def evenly_spaced(available: int, count: int) -> Ints:
    """Returns `count` positions from the first to the last. They repeat if too few are available."""
    return np.linspace(0, available - 1, count).astype(np.int64)


def numbered(keys: Ints) -> Ints:
    """Numbers the distinct keys from 0, in the order of their first appearance."""
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]


def renumbered(positions: Ints) -> tuple[Ints, Ints]:
    """Returns the distinct positions in order, and each one's place among those."""
    if not len(positions) or positions.max() > max(8 * len(positions), 400):
        return np.unique(positions, return_inverse=True)
    # Counting takes a fifth of the time of sorting.
    is_used = np.bincount(positions) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1).take(positions)
