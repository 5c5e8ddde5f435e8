"""Where the search for the mode begins."""

import numpy as np
from scipy.sparse.linalg import lsmr

from riskfit.arrays import Floats
from riskfit.engine.bundle import DISPERSION, MIXING, MU
from riskfit.engine.cells import Cells
from riskfit.engine.curvature import Linear
from riskfit.engine.latent import Latent
from riskfit.engine.mode_prior import ModePrior, log_prior_on_link
from riskfit.model.families.links import LINKS

_WIDE_GRID = np.arange(-40, 40, 0.25)


def _spread(cells: Cells) -> float:
    centre = np.average(cells.y, weights=cells.weight)
    within = cells.n if cells.family.fitting.sufficient == "moments" else 0
    return float(np.sqrt(np.average((cells.y - centre) ** 2 + within, weights=cells.weight))) or 1.0


def _flat_predictors(cells: Cells) -> dict[int, Floats]:
    """Estimates what each channel's linear predictor would be if it had no columns."""
    family, offset, total = cells.family, cells.channels[MU].offset, cells.weight @ cells.y
    if family.has_trials:
        level = LINKS[cells.link].forward((total + 0.5) / (cells.weight @ cells.n + 1)) - offset.mean()
    elif cells.link == "log":
        amount = cells.weight @ np.abs(cells.y) + 0.5 * family.is_discrete
        level = np.log(max(amount, 1e-300) / (cells.weight @ np.exp(offset - offset.max()))) - offset.max()
    else:
        level = np.average(cells.y - offset, weights=cells.weight)
    dispersion, mixing = (np.log(_spread(cells)), 2.0) if family.support == "real" else (0.5, -1.0)
    ones = np.ones(len(offset))
    return {MU: level + offset, DISPERSION: dispersion * ones, MIXING: mixing * ones}


def starting_point(linear: Linear, latent: Latent, prior: ModePrior) -> Floats:
    cells, point, count = linear.cells, np.zeros(latent.end), len(latent.coefficients)
    if cells.family.ordinal:
        rows = np.bincount(cells.y.astype(np.int64), cells.weight, latent.thresholds + 1).astype(float) + 0.5
        point[: latent.thresholds] = LINKS[cells.link].forward(cells.family.ordinal.threshold_shares(rows))
        point[: latent.thresholds] += cells.channels[MU].offset.mean() if len(cells.y) else 0
    if not len(cells.y):
        point[latent.thresholds : count] = prior.student_t[1, latent.thresholds :]
        for position, (constant, link) in enumerate(prior.constants, latent.size):
            point[position] = _WIDE_GRID[np.nanargmax(log_prior_on_link(constant, link, _WIDE_GRID))]
    elif not latent.thresholds:
        flat = _flat_predictors(cells)
        for number, channel in cells.channels.items():
            wanted = flat[number] - channel.offset
            if channel.intercept != latent.end:
                point[channel.intercept] = wanted.mean()
            elif count:
                point[:count] += lsmr(linear.matrices[number][:, :count], wanted)[0]
    return point


def starting_sds(linear: Linear, latent: Latent) -> Floats:
    """Picks SDs that make each term about half a unit of the linear predictor, if their priors allow."""
    cells = linear.cells
    squares = np.zeros(latent.end)
    for number, matrix in linear.matrices.items():
        has_units = number == MU and cells.link == "identity" and len(cells.y)
        squares += (
            matrix.power(2).sum(axis=0) / (_spread(cells) if has_units else 1) ** 2 / max(len(cells.y), 1)
        )
    sds = []
    for block in latent.blocks:
        for sd, square in zip(
            block.sds, squares[block.positions].reshape(-1, block.size).sum(axis=0), strict=True
        ):
            near_data = -np.abs(_WIDE_GRID - np.log(0.5 / np.sqrt(square))) * 3 if square else 0
            sds.append(np.exp(_WIDE_GRID[np.nanargmax(log_prior_on_link(sd, "log", _WIDE_GRID) + near_data)]))
    return np.array(sds)
