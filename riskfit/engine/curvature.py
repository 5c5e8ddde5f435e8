"""Each cell's slope and curvature in its linear predictors, by differences of the family's log density.

They only guide the whitening, so they may be rough, but each cell's curvature must be positive semi-definite.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from riskfit.arrays import Floats
from riskfit.compiled import by_rows, call_kernel, struct
from riskfit.engine.bundle import DISPERSION, MIXING, MU
from riskfit.engine.cells import Cells
from riskfit.engine.channels import channel_numbers
from riskfit.model.censoring.bounds import NONE, log_likelihood
from riskfit.model.families.family import Predicted

# Each channel's linear predictor, by cell.
Etas = dict[int, Floats]
_STEP = 5e-3
# Stands in for the infinite thresholds beyond the first and last levels.
_FAR = 500.0


class Stacked:
    """The design matrices of a few channels, one above another, for products with their cells' figures."""

    def __init__(self, matrix: csr_array, channels: int = 1) -> None:
        self.matrix, self.transposed, self._channels = matrix, matrix.T.tocsr(), channels
        self._members = by_rows(matrix), by_rows(self.transposed)
        by_cell = np.diff(matrix.indptr).reshape(channels, -1).sum(axis=0)
        partners = np.repeat(np.tile(by_cell, channels), np.diff(matrix.indptr))
        self._most_entries = int(np.minimum(np.bincount(matrix.indices, partners), matrix.shape[1]).sum())

    def products(self, weights: Floats) -> csr_array:
        """Returns X'WX from channels × channels × cells. scipy takes several times as long."""
        size, cells = self.matrix.shape[1], self.matrix.shape[0] // self._channels
        starts, columns = np.empty(size + 1, dtype=np.int64), np.empty(self._most_entries, dtype=np.int64)
        values, weights = np.empty(self._most_entries), np.ascontiguousarray(weights)
        both = map(struct, self._members)
        call_kernel("weighted_products", size, self._channels, cells, *both, weights, starts, columns, values)
        return csr_array((values[: starts[-1]], columns[: starts[-1]], starts), (size, size))


@dataclass(frozen=True)
class Linear:
    """The cells' linear predictors as matrices over the latent vector and the constants."""

    cells: Cells
    matrices: dict[int, csr_array]
    offsets: Etas

    def at(self, point: Floats) -> Etas:
        return {channel: matrix @ point + self.offsets[channel] for channel, matrix in self.matrices.items()}

    @cached_property
    def _stacked(self) -> Stacked:
        first, *others = self.matrices.values()
        return Stacked(vstack([first, *others], format="csr") if others else first, len(self.matrices))

    def gradient(self, slopes: Floats) -> Floats:
        return np.asarray(self._stacked.transposed @ slopes[[*self.matrices]].ravel())

    def information(self, curvatures: Floats) -> csr_array:
        return self._stacked.products(curvatures[np.ix_([*self.matrices], [*self.matrices])])

    @cached_property
    def squares(self) -> dict[int, csr_array]:
        """Each matrix transposed, with its entries squared."""
        return {channel: matrix.power(2).T for channel, matrix in self.matrices.items()}


def linear(cells: Cells, end: int) -> Linear:
    matrices = {number: channel.matrix(end) for number, channel in cells.channels.items()}
    offsets = {number: channel.offset for number, channel in cells.channels.items()}
    if not cells.family.ordinal:
        return Linear(cells, matrices, offsets)
    # The density depends only on the distances from eta to the two thresholds, so those are the channels.
    ends = {MU: np.where(cells.y == 0, -_FAR, 0), DISPERSION: np.where(cells.y == cells.n, _FAR, 0)}
    distances = {MU: matrices[DISPERSION] - matrices[MU], DISPERSION: matrices[MIXING] - matrices[MU]}
    return Linear(cells, distances, {channel: end - offsets[MU] for channel, end in ends.items()})


def _predicted(cells: Cells, etas: Etas) -> Predicted:
    numbers = channel_numbers(cells.family)
    extras = {extra.name: etas[numbers[extra.name]] for extra in cells.family.extras}
    return Predicted(cells.link, etas[MU], extras, cells.n)


def log_density(cells: Cells, etas: Etas) -> Floats:
    """Returns the log density of one row of each cell."""
    if cells.family.ordinal:
        between = Predicted(cells.link, np.zeros(len(cells.y)), thresholds=np.stack([*etas.values()]))
        return cells.family.log_density(np.ones(()), between)
    density = log_likelihood(cells.family, cells.y, cells.bounds, _predicted(cells, etas))
    if cells.family.fitting.sufficient == "moments":
        return density - 0.5 * cells.n * np.exp(-2 * etas[DISPERSION])
    return density


def _steps(cells: Cells, etas: Etas) -> Etas:
    steps: dict[int, Floats | float] = dict.fromkeys(etas, _STEP)
    if cells.family.fitting.resolution:
        steps[MU] = _STEP * cells.family.fitting.resolution(_predicted(cells, etas))
    if cells.family.has_baseline:
        steps[DISPERSION] = _STEP * np.minimum(etas[DISPERSION], 1)
    if cells.family.ordinal:
        steps = dict.fromkeys(etas, _STEP * np.minimum(etas[DISPERSION] - etas[MU], 1))
    # Rounded to what can be added exactly, which matters for a response far from zero.
    return {c: (eta + np.maximum(steps[c], np.abs(eta) * 1e-15)) - eta for c, eta in etas.items()}


def _differences(
    function: Callable[[Etas], Floats], etas: Etas, steps: Etas, crossed: bool
) -> tuple[Floats, Floats, Floats]:
    """Values, slopes (channels × …) and curvatures (channels × channels × …), indexed by channel number."""

    def moved(sign: int, *channels: int) -> Floats:
        return function(etas | {channel: etas[channel] + sign * steps[channel] for channel in channels})

    value = function(etas)
    slopes, curvatures = np.zeros((3, *value.shape)), np.zeros((3, 3, *value.shape))
    for channel, step in steps.items():
        above, below = moved(1, channel), moved(-1, channel)
        slopes[channel] = (above - below) / (2 * step)
        curvatures[channel, channel] = (2 * value - above - below) / step**2
    if crossed:
        both = 2 * value - moved(1, MU, DISPERSION) - moved(-1, MU, DISPERSION)
        both -= sum(curvatures[channel, channel] * steps[channel] ** 2 for channel in (MU, DISPERSION))
        curvatures[MU, DISPERSION] = both / (2 * steps[MU] * steps[DISPERSION])
    return value, slopes, curvatures


def _semi_definite(curvatures: Floats) -> Floats:
    for channel in range(3):
        curvatures[channel, channel] = np.maximum(curvatures[channel, channel], 0)
    bound = np.sqrt(curvatures[MU, MU] * curvatures[DISPERSION, DISPERSION])
    curvatures[MU, DISPERSION] = curvatures[DISPERSION, MU] = np.clip(
        curvatures[MU, DISPERSION], -bound, bound
    )
    return curvatures


def _inflated_derivatives(cells: Cells, etas: Etas, steps: Etas, crossed: bool) -> tuple[Floats, Floats]:
    """A zero's own curvature is often negative. So a count is split into "is it zero?", whose expected
    information is an outer product, and the count given that it is not.
    """
    rows = np.flatnonzero(cells.y != cells.family.pile(cells.n))
    counts = replace(cells, channels={}).take(rows)

    def log_zero(of: Cells, at: Etas) -> Floats:
        return cells.family.log_density(cells.family.pile(of.n), _predicted(of, at))

    def log_count(at: Etas) -> Floats:
        return log_density(counts, at) - np.log(np.maximum(-np.expm1(log_zero(counts, at)), 1e-300))

    def of_counts(values: Etas) -> Etas:
        return {channel: by_cell[rows] for channel, by_cell in values.items()}

    log_p, slopes, _ = _differences(lambda at: log_zero(cells, at), etas, steps, crossed=False)
    odds = np.exp(log_p) / np.maximum(-np.expm1(log_p), 1e-12)
    curvatures = slopes[:, None] * slopes[None, :] * odds
    _, count_slopes, count_curvatures = _differences(log_count, of_counts(etas), of_counts(steps), crossed)
    slopes[:, rows] = count_slopes - slopes[:, rows] * odds[rows]
    curvatures[..., rows] += _semi_definite(count_curvatures)
    return slopes, curvatures


def derivatives(cells: Cells, etas: Etas) -> tuple[Floats, Floats]:
    """Slopes (channels × cells) and curvatures (channels × channels × cells), weights included."""
    family, steps = cells.family, _steps(cells, etas)
    crossed = DISPERSION in etas and (cells.bounds is not None or not family.fitting.is_orthogonal)
    if family.zeros != "inflated" or cells.bounds:
        _, slopes, curvatures = _differences(lambda at: log_density(cells, at), etas, steps, crossed)
        curvatures = _semi_definite(curvatures)
    if family.zeros == "inflated":
        split = _inflated_derivatives(replace(cells, bounds=None), etas, steps, crossed)
        if cells.bounds:
            is_exact = cells.bounds.kind == NONE
            split = np.where(is_exact, split[0], slopes), np.where(is_exact, split[1], curvatures)
        slopes, curvatures = split
    weights = np.isfinite(slopes.sum(axis=0) + curvatures.sum(axis=(0, 1))) * cells.weight
    return np.where(weights, slopes * weights, 0), np.where(weights, curvatures * weights, 0)


def dispersion_shares(linear: Linear, etas: Etas, mu_curvature: Floats) -> tuple[float, Floats]:
    """How much of the variance is due to the dispersion parameter: in all the cells, and in each column's."""
    cells, squares = linear.cells, linear.squares[MU]
    if not cells.family.is_discrete:
        return 1 - 1e-12, np.full(squares.shape[0], 1 - 1e-12)
    variance = (cells.family.base or cells.family).variance
    wider = etas | {DISPERSION: etas[DISPERSION] - _STEP}
    shares = (variance(_predicted(cells, wider)) / variance(_predicted(cells, etas)) - 1) / _STEP
    owed = np.nan_to_num(shares * mu_curvature)
    overall = float(np.clip(owed.sum() / (mu_curvature.sum() + 1e-300), 0.02, 0.999))
    return overall, np.clip(squares @ owed / (squares @ mu_curvature + 1e-300), 0, 0.999)
