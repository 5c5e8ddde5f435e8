"""A Gaussian likelihood as cross-products, which spare each gradient its pass over the rows."""

import numpy as np
from scipy.linalg.lapack import dpotrf
from scipy.sparse import csr_array, diags_array, tril

from riskfit.engine.bundle import DISPERSION, MU, Arrays, matrix_data
from riskfit.engine.curvature import Linear
from riskfit.engine.latent import Latent
from riskfit.engine.mode import Mode

# Where one direction is this much stiffer than another, the products' rounding would show: an effect's data
# against its prior, or a coefficient against a combination of nearly collinear ones.
_MOST_STIFFNESS = 1e7
_FEWEST_CELLS = 256


def _is_stiff(latent: Latent, mode: Mode) -> bool:
    prior, count = mode.effect_precision.diagonal(), len(latent.coefficients)
    if (mode.information.diagonal() > _MOST_STIFFNESS * prior)[prior > 0].any():
        return True
    precision = mode.precision[:count, :count].toarray()
    _, failed_column = dpotrf(precision - np.diag(precision.diagonal() / _MOST_STIFFNESS))
    return bool(failed_column)


def products_data(predictors: Linear, latent: Latent, mode: Mode) -> Arrays | None:
    """Returns the data of `OverProducts` in `stan/likelihood.cpp`, where that is exact and the quicker."""
    cells = predictors.cells
    has_one_sigma = cells.family.kernel == "gaussian" and cells.channels[DISPERSION].intercept == latent.size
    if not (has_one_sigma and latent.constants and cells.link == "identity") or len(cells.y) < _FEWEST_CELLS:
        return None
    if cells.bounds or _is_stiff(latent, mode):
        return None
    design, point = predictors.matrices[MU][:, : latent.size], mode.point[: latent.size]
    products = csr_array(design.T @ diags_array(cells.weight) @ design)
    if products.nnz > 2 * design.nnz:
        return None
    residuals = cells.y - predictors.offsets[MU] - design @ point
    # Each pair goes in the column of the one that meets more others, so that the dense columns take the most.
    pairs, degrees = tril(products, -1, "coo"), np.diff(products.indptr)
    swaps = degrees[pairs.row] > degrees[pairs.col]
    places = np.where(swaps, pairs.col, pairs.row), np.where(swaps, pairs.row, pairs.col)
    return {
        "products.rows": float(cells.weight.sum()),
        "products.squares": float(cells.weight @ (residuals**2 + cells.n)),
        "products.point": point,
        "products.score": (cells.weight * residuals) @ design,
        "products.diagonal": products.diagonal(),
        **matrix_data("products.half.", csr_array((pairs.data, places), products.shape)),
    }
