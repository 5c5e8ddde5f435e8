"""What Python and the compiled program send each other: named arrays as bytes, and codes by position.

The enums are read from the sources in `stan/`, and a test holds the other codes to them.
"""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from riskfit.compiled import SOURCE
from riskfit.engine.sparse import submatrix

Arrays = Mapping[str, ArrayLike]
END = b"\n"


def _members(file: str, enum: str) -> tuple[str, ...]:
    (members,) = re.findall(rf"enum class {enum} {{([^}}]*)}}", (SOURCE / file).read_text())
    return tuple(re.findall(r"\w+", members))


KERNELS = _members("families.hpp", "Kernel")
ZEROS = _members("families.hpp", "Zeros")
LINKS = _members("special.hpp", "Link")
# The kernel's linear predictors. An ordered response has thresholds in the last two.
MU, DISPERSION, MIXING = range(3)
# The most cells that the kernel takes at a time.
BATCH = 32
# The levels that stan/levels.hpp eliminates at a time.
ABREAST = 4
# An entry of a sparse matrix costs about as much as this many of a dense one.
_SPARSE_COST = 6
# The branches of `log_prior` in stan/regression.stan, which counts from 1.
PRIORS = (
    "normal",
    "student_t",
    "cauchy",
    "logistic",
    "exponential",
    "gamma",
    "inv_gamma",
    "lognormal",
    "beta",
    "double_exponential",
    "uniform",
)
# What stan/chain.cpp writes before each draw, under ArviZ's names.
STATS = ("lp", "diverging", "energy", "n_steps", "tree_depth", "step_size", "acceptance_rate")


def matrix_data(prefix: str, matrix: csr_array) -> Arrays:
    """Lays a matrix out for `stan/sparse.hpp`."""
    is_dense = np.bincount(matrix.indices, minlength=matrix.shape[1]) * _SPARSE_COST > matrix.shape[0]
    every = np.arange(matrix.shape[0])
    rest = submatrix(matrix, every, np.flatnonzero(~is_dense))
    rows = np.flatnonzero(np.diff(rest.indptr))
    arrays = {
        "dense_column": np.flatnonzero(is_dense),
        "dense": submatrix(matrix, every, np.flatnonzero(is_dense)).toarray().astype(float),
        "row": rows,
        "start": np.append(rest.indptr[rows], rest.nnz),
        "column": np.flatnonzero(~is_dense)[rest.indices],
        "value": rest.data.astype(float),
    }
    return {prefix + name: array for name, array in arrays.items()}


def pack(arrays: Arrays) -> bytes:
    """Writes named arrays as bytes. Packs may be joined, and the last is followed by `END`."""
    parts = []
    for name, values in arrays.items():
        array = np.asarray(values)
        kind, stored = ("real", np.float64) if array.dtype.kind == "f" else ("int", np.int32)
        parts.append(f"{name} {kind} {' '.join(map(str, array.shape))}\n".encode())
        parts.append(array.astype(stored, copy=False).tobytes(order="F"))
    return b"".join(parts)
