"""The priors `uniform()` and `constant()`, as the data of the maps that keep parameters within them.

A free value f becomes `f + softplus(lower - f) - softplus(f - upper)`, which is f itself well inside the
bounds and nears them exponentially outside. A constant keeps its coordinate, as a standard normal that
nothing reads, so that no position changes and a model may have nothing else.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Floats
from riskfit.engine.bundle import Arrays
from riskfit.model.families.links import LINKS
from riskfit.model.families.special import log1m_exp, softplus
from riskfit.model.layout import Parameter

# The SD of the normal that stands in for a constant coefficient, so that the others are whitened given it.
PINNED = 1e-30


@np.errstate(all="ignore")
def bounds_on_link(parameter: Parameter, link: str) -> Floats:
    return LINKS[link].forward(np.clip(parameter.prior.bounds, *LINKS[link].limits))


def inside(values: Floats, bounds: Floats, margin: Floats | float) -> Floats:
    """Moves values to within their bounds, which are values × 2, by the margin if there is room."""
    margin = np.minimum(margin, (bounds[..., 1] - bounds[..., 0]) / 4)
    return np.clip(values, bounds[..., 0] + margin, bounds[..., 1] - margin)


@np.errstate(all="ignore")
def confine(start: Floats, bounds: Floats) -> tuple[Floats, Arrays]:
    """For the leading coordinates: the free values that give `start`, or near it, and the program's data."""
    (lower, upper), within = bounds.T, inside(start, bounds, 0.05)
    free = np.where(lower == upper, 0, within + log1m_exp(lower - within) - log1m_exp(within - upper))
    at = np.flatnonzero(np.isfinite(bounds).any(axis=1))
    return np.where(np.isfinite(bounds).any(axis=1), free, start), {
        "n_confined": len(at),
        "confined_at": at + 1,
        "confined_bounds": bounds[at],
    }


def knee_data(start: Floats, bounds: Floats, sides: Floats, knees: Floats) -> Arrays:
    """Shortens the lower (-1) or upper (1) tail of each leading coordinate that has a side and no bounds.

    Where the data allow a parameter's limit, such as an SD of zero, its free value has an exponential tail
    that chains are slow to come back from. Past its knee, the program moves it four times as fast.
    """
    at = np.flatnonzero((sides != 0) & np.isinf(bounds).all(axis=1))
    columns = np.column_stack([sides, knees, softplus(3 * sides * (start - knees))])
    return {"n_knees": len(at), "knee_at": at + 1, "knees": columns[at]}


def coefficient_bounds(coefficients: Sequence[Parameter]) -> Floats:
    return np.reshape([each.prior.bounds for each in coefficients], (-1, 2))


def coefficient_data(
    coefficients: Sequence[Parameter], to_means: Floats, point: Floats, precision: csr_array
) -> Arrays:
    """Each bounded coefficient is bent in turn, and takes along those that are correlated with it.

    Otherwise they would go on following its free value past the bound. The nearest to a bound goes first.
    """
    bounds, count = coefficient_bounds(coefficients), len(coefficients)
    is_pinned = bounds[:, 0] == bounds[:, 1]
    at = np.flatnonzero(np.isfinite(bounds[:, 0]) & ~is_pinned)
    follow, scale = np.empty((count, 0)), np.empty(0)
    if len(at):
        # Priors are on the intercepts with the columns at their means, so all of this is in those terms.
        lever = np.eye(count) + np.pad(to_means, ((0, count - len(to_means)), (0, 0)))
        size = np.sqrt(precision.diagonal()[:count])
        unit = precision[:count, :count].toarray() / np.outer(size, size)
        covariance = (lever / size) @ np.linalg.solve(unit + 1e-12 * np.eye(count), (lever / size).T)
        room = np.abs(bounds - (lever @ point[:count])[:, None]).min(axis=1) / np.sqrt(covariance.diagonal())
        at = at[np.argsort(room[at], kind="stable")]
        factor = np.linalg.cholesky(covariance[np.ix_(at, at)])
        scale = factor.diagonal()
        follow = np.linalg.solve(factor, covariance[at]).T / scale
        follow[at] = factor / scale
    return {
        "n_bent": len(at),
        "bent_at": at + 1,
        "bent_bounds": bounds[at],
        "bent_scale": scale,
        "bent_follow": follow,
        "n_pinned": int(is_pinned.sum()),
        "pinned_at": np.flatnonzero(is_pinned) + 1,
        "pinned_value": bounds[is_pinned, 0],
        "pinned_scale": PINNED,
    }
