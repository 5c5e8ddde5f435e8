import numpy as np
import pytest
from scipy.sparse import random_array

from riskfit.engine.sparse import lower_entries, submatrix


@pytest.mark.parametrize(("size", "density"), [(1, 1), (30, 0), (30, 0.1), (100, 0.9)])
def test_parts_of_a_sparse_matrix_are_those_of_the_dense_one(size, density):
    rng = np.random.default_rng(size)
    matrix = random_array((size, size + 2), density=density, format="csr", rng=rng)
    dense = matrix.toarray()
    for height, width in (size, size // 2), (0, size), (2 * size, size + 2):
        rows, columns = rng.integers(size, size=height), rng.permutation(size + 2)[:width]
        assert np.array_equal(submatrix(matrix, rows, columns).toarray(), dense[np.ix_(rows, columns)])
    values, *places = lower_entries(matrix)
    lower = np.zeros_like(dense)
    lower[*places] = values
    assert np.array_equal(lower, np.tril(dense))
