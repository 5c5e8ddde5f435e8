"""The array types and the array arithmetic that are used throughout."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def log_sum_exp(values: Floats, axis: int = 0) -> Floats:
    """Returns log(sum(exp(values))) without overflow. scipy's `logsumexp` takes several times as long."""
    largest = values.max(axis=axis, keepdims=True)
    shifted = values - largest
    return np.asarray(largest.squeeze(axis) + np.log(np.exp(shifted, out=shifted).sum(axis=axis)))
