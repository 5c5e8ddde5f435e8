import numpy as np
import pytest
from scipy.sparse import csr_array

from riskfit.arrays import renumbered
from riskfit.model.matrices import equal_rows


@pytest.mark.parametrize("height", [0, 1, 2, 33, 5000])
def test_equal_rows_are_those_that_numpy_finds_in_the_order_of_their_first(height):
    rng = np.random.default_rng(height)
    cells = rng.choice([0.0, -0.0, 1, -1, 1 + 2**-52], (height, 6), p=[0.4, 0.2, 0.2, 0.1, 0.1])
    cells[:, 0] = rng.choice([-np.inf, 0, 7], height)
    first, position = equal_rows(cells.T[:2], [csr_array(cells[:, 2:4]), csr_array(cells[:, 4:])])
    assert np.array_equal(first, np.sort(np.unique(cells, axis=0, return_index=True)[1]))
    assert np.array_equal(cells[first][position], cells)


@pytest.mark.parametrize(("count", "bound"), [(0, 1), (1, 1), (300, 40), (300, 1000), (300, 10**15)])
def test_positions_are_renumbered_in_their_order_whether_dense_or_far_apart(count, bound):
    positions = np.random.default_rng(0).integers(bound, size=count)
    for found, plain in zip(renumbered(positions), np.unique(positions, return_inverse=True), strict=True):
        assert np.array_equal(found, plain)
