"""The data of `stan/field.hpp`: the smooth part of `bym2()`, whitened by one factor found at the mode.

With the rough effects integrated out, the field's precision is Q / a² + W, where W = 1 / (1 / h + b²) for
data of information h, a is the field's SD and b the rough effects'. At the mode that is U D U', and each
coordinate of z = sqrt(D) U'x has a precision of 1: a share from the prior, and the rest from the data.
Elsewhere, each share is scaled as its source is. The mean follows the data's share, as in any shrinkage, and
so vanishes with a. Two more terms make its slopes in a and b exact at the mode.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, diags_array, tril

from riskfit.arrays import Floats, Ints
from riskfit.engine.bundle import Arrays, matrix_data
from riskfit.engine.elimination import NO_POSITIONS, elimination_order
from riskfit.engine.latent import Block
from riskfit.engine.mode import Mode
from riskfit.model.factoring import factorise, least_degree_first

# A complex step gives a derivative with no rounding error.
_STEP = 1e-20
_LEAST_SHARE = 1e-12


def _order(field: Block) -> tuple[Ints, Ints]:
    """Returns the areas part by part, with the islands last, and where each part starts."""
    order, parts = least_degree_first(field.unit_precision), field.connected_parts
    count = parts.max() + 1
    order = order[np.argsort(parts[order] % (count + 1), kind="stable")]
    return order, np.r_[0, np.bincount(parts[parts >= 0], minlength=count).cumsum()]


def _information(mode: Mode, own: Ints, others: Sequence[Block]) -> Floats:
    """What the data tell of each area, less what the terms within it take up."""
    shared = mode.information[:, own]
    nested = [each for each in others if np.diff(shared[each.positions].indptr).max() <= 1]
    information = mode.information.diagonal()[own]
    if nested:
        solve = mode.solver(elimination_order(mode.precision, nested, NO_POSITIONS))
        information -= shared.T @ solve(shared.sum(axis=1)[:, None])[:, 0]
    return information.clip(0)


def _factor_and_slopes(matrix: csr_array, part: Floats) -> tuple[csc_array, NDArray[np.complex128]]:
    """Returns U and D, whose imaginary parts are `_STEP` times their slopes in the log of `part`."""
    factors = factorise(matrix + diags_array(1j * _STEP * part))
    return factors.L, factors.U.diagonal()


def field_data(
    mode: Mode, field: Block, later: Sequence[Block], solved: Ints, earlier: Ints, at_mode: Floats
) -> tuple[Arrays, csr_array]:
    """Returns the stage's data, and the regression of its coordinates on the `earlier` positions.

    `solved` holds the positions of this stage and of all those after it, in an order of elimination.
    """
    order, part_starts = _order(field)
    own, rough = field.start + order, next(each for each in later if each.start == field.positions[-1] + 1)
    unit, prior = field.unit_precision[order][:, order], mode.effect_precision[own][:, own]
    rough_precision = mode.effect_precision[rough.start, rough.start]
    data = _information(mode, own, [each for each in later if each is not rough and not each.is_field])
    rough_shares = data / (data + rough_precision)
    information = rough_precision * rough_shares
    matrix = csr_array(prior + diags_array(information))
    lower, pivots = _factor_and_slopes(matrix, information)
    rough_pivots = _factor_and_slopes(matrix, information * rough_shares)[1]
    upper = csr_array(diags_array(np.sqrt(pivots.real)) @ lower.T)
    data_share = (pivots.imag / _STEP / pivots.real).clip(0, 1 - _LEAST_SHARE)
    rough_share = rough_pivots.imag / _STEP / pivots.real / data_share.clip(_LEAST_SHARE)
    rough_share = rough_share.clip(0, 1 - _LEAST_SHARE)

    # How the field's mean moves with log a², with log b² and with each earlier position.
    pulls = np.zeros((len(at_mode), 2))
    pulls[own, 0] = prior @ at_mode[own]
    pulls[rough.positions, 1] = rough_precision * at_mode[rough.positions]
    moves = upper.real @ mode.solver(solved)(np.hstack([pulls, -mode.precision[:, earlier].toarray()]))[own]
    centre, regression = upper.real @ at_mode[own], moves[:, 2:]
    mean_rough_share = float(np.average(rough_shares, weights=information + 1e-300))
    moves[:, :2] += np.outer(upper.imag @ at_mode[own] / _STEP, [1, -mean_rough_share])

    # A part's sum is taken out along the direction that leaves the rest independent of it.
    direction = factorise(matrix).solve((field.connected_parts[order] >= 0).astype(float))
    sizes, sum_weight = np.diff(part_starts), (upper.real @ direction) ** 2
    direction[: part_starts[-1]] /= np.repeat(np.add.reduceat(direction, part_starts[:-1]), sizes)
    below = tril(lower, -1, "csc")
    return {
        "position": own,
        "part_start": part_starts,
        "precisions_at_mode": np.array([mode.sds_of(field)[0] ** -2, rough_precision]),
        "factor.start": below.indptr,
        "factor.row": below.indices,
        "factor.value": below.data.real,
        "factor.slope": below.data.imag / _STEP,
        "unit": pivots.real**-0.5,
        "prior_share": 1 - data_share,
        "rough_share": rough_share,
        "mean_rough_share": mean_rough_share,
        "centre": centre - regression @ at_mode[earlier],
        "bend": moves[:, 0] / (1 - data_share) - centre,
        "tilt": moves[:, 1] + rough_share * moves[:, 0],
        "direction": direction,
        "sum_weight": sum_weight,
        **matrix_data("half_prior.", csr_array(tril(unit, -1) + diags_array(unit.diagonal() / 2))),
    }, csr_array(regression)
