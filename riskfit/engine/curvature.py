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
from riskfit.posterior.chunks import chunks

# Each channel's linear predictor, by cell.
Etas = dict[int, Floats]
_STEP = 5e-3
# Stands in for the infinite thresholds beyond the first and last levels.
_FAR = 500.0
# A call of a density has a fixed cost, so few cells are taken at several points at once.
_CELLS_A_CALL = 2**13


class Stacked:
    """The design matrices of a few channels, one above another, for products with their cells' figures."""

    def __init__(self, matrix: csr_array, channels: int = 1) -> None:
        self.matrix, self.transposed, self._channels = matrix, matrix.T.tocsr(), channels
        self._members = by_rows(matrix), by_rows(self.transposed)
        self._both = [*map(struct, self._members)]
        by_cell = np.diff(matrix.indptr).reshape(channels, -1).sum(axis=0)
        partners = np.repeat(np.tile(by_cell, channels), np.diff(matrix.indptr))
        self._most_entries = int(np.minimum(np.bincount(matrix.indices, partners), matrix.shape[1]).sum())

    def products(self, weights: Floats) -> csr_array:
        """Returns X'WX from channels × channels × cells. scipy takes several times as long."""
        size, cells = self.matrix.shape[1], self.matrix.shape[0] // self._channels
        starts, columns = np.empty(size + 1, dtype=np.int64), np.empty(self._most_entries, dtype=np.int64)
        values, weights = np.empty(self._most_entries), np.ascontiguousarray(weights)
        call_kernel(
            "weighted_products", size, self._channels, cells, *self._both, weights, starts, columns, values
        )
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


def _repeated(cells: Cells, times: int) -> Cells:
    if times == 1:
        return cells
    return replace(cells, channels={}).take(np.arange(times * len(cells.y)) % max(len(cells.y), 1))


def _around(
    function: Callable[[Cells, Etas], Floats], cells: Cells, etas: Etas, steps: Etas, crossed: bool
) -> Floats:
    """Points × cells: at `etas`, a step above and below in each channel, and so in the first two at once."""
    moved = [*((channel,) for channel in etas), *[(MU, DISPERSION)] * crossed]
    signs = {c: np.array([0, *(sign * (c in each) for each in moved for sign in (1, -1))]) for c in etas}
    values = np.empty((1 + 2 * len(moved), len(cells.y)))
    for points in chunks(len(values), len(cells.y) or 1, _CELLS_A_CALL):
        at = {c: (eta + signs[c][points, None] * steps[c]).ravel() for c, eta in etas.items()}
        values[points].ravel()[:] = function(_repeated(cells, points.stop - points.start), at)
    return values


def _differences(values: Floats, steps: Etas) -> tuple[Floats, Floats]:
    """Slopes (channels × cells) and curvatures (channels × channels × cells), indexed by channel number."""
    value, aboves, belows = values[0], values[1::2], values[2::2]
    slopes, curvatures = np.zeros((3, len(value))), np.zeros((3, 3, len(value)))
    for (channel, step), above, below in zip(steps.items(), aboves, belows, strict=False):
        slopes[channel] = (above - below) / (2 * step)
        curvatures[channel, channel] = (2 * value - above - below) / step**2
    if len(aboves) > len(steps):
        both = 2 * value - aboves[-1] - belows[-1]
        both -= sum(curvatures[channel, channel] * steps[channel] ** 2 for channel in (MU, DISPERSION))
        curvatures[MU, DISPERSION] = both / (2 * steps[MU] * steps[DISPERSION])
    return slopes, curvatures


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

    def of_counts(values: Etas) -> Etas:
        return {channel: by_cell[rows] for channel, by_cell in values.items()}

    of_zero = _around(log_zero, cells, etas, steps, crossed)
    log_p, slopes = of_zero[0], _differences(of_zero, steps)[0]
    odds = np.exp(log_p) / np.maximum(-np.expm1(log_p), 1e-12)
    curvatures = slopes[:, None] * slopes[None, :] * odds
    of_count = _around(log_density, counts, of_counts(etas), of_counts(steps), crossed)
    of_count -= np.log(np.maximum(-np.expm1(of_zero[:, rows]), 1e-300))
    count_slopes, count_curvatures = _differences(of_count, of_counts(steps))
    slopes[:, rows] = count_slopes - slopes[:, rows] * odds[rows]
    curvatures[..., rows] += _semi_definite(count_curvatures)
    return slopes, curvatures


def derivatives(cells: Cells, etas: Etas) -> tuple[Floats, Floats]:
    """Slopes (channels × cells) and curvatures (channels × channels × cells), weights included."""
    family, steps = cells.family, _steps(cells, etas)
    crossed = DISPERSION in etas and (cells.bounds is not None or not family.fitting.is_orthogonal)
    if family.zeros != "inflated" or cells.bounds:
        slopes, curvatures = _differences(_around(log_density, cells, etas, steps, crossed), steps)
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
