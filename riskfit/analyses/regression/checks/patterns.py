"""Statistics that show whether residuals follow a group or the predicted rate."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from riskfit.analyses.regression.checks.replication import Batch, Statistic
from riskfit.analyses.regression.checks.statistics import CLIP, residuals
from riskfit.arrays import Floats, Ints

_TINY = 1e-300
# Rows count as alike on weak evidence, since that only makes a test cautious.
_ALIKE = 0.05


def membership(labels: Ints, count: int) -> sparse.csr_array:
    """Returns an indicator matrix of labels × observations."""
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (count, len(labels)))


def _scores(batch: Batch, y: Floats) -> tuple[Floats, Floats]:
    """Approximates each observation's score and information for a shift on the link's scale, or in SDs."""
    if not batch.family.is_discrete:
        return residuals(batch, y).clip(-CLIP, CLIP), np.ones_like(batch.predicted.eta)
    if batch.family.support == "ordered":
        slope = batch.variance / np.sqrt(1 + 3 * np.abs(batch.variance))
    elif batch.family.support == "count":
        slope = batch.mean
    else:
        slope = batch.mean * (1 - batch.mean / batch.predicted.trials)
    weight = slope / np.maximum(batch.variance, _TINY)
    return weight * (y - batch.mean), weight * slope


def _mean_square(scores: Floats, information: Floats) -> Floats:
    """Returns the mean square of the bins' estimated shifts, from their totals along the last axis."""
    # The one keeps a bin where next to nothing is expected from outweighing the rest.
    return (scores**2 / (information + 1)).sum(axis=-1) / (information.sum(axis=-1) + 1)


def shifts_by(labellings: Sequence[Ints]) -> Statistic:
    """Measures how far the parts of each labelling lie from the fit, as draws × labellings."""
    count = 1 + max(int(labels.max()) for labels in labellings)
    members = sparse.vstack([membership(labels, count) for labels in labellings], format="csr")

    def statistic(batch: Batch, y: Floats) -> Floats:
        totals = ((members @ each.T).T.reshape(-1, len(labellings), count) for each in _scores(batch, y))
        return _mean_square(*totals)

    return statistic


def totals_by_rate(batch: Batch, values: Floats) -> Floats:
    """Sums over tenths of the observations, from the least likely to the most: draws × bins.

    Each draw ranks them afresh. A ranking by the posterior mean would lean on each one's own outcome, and
    make a sound model with group effects look too timid.
    """
    order = batch.by_rate
    bins = int(np.clip(order.shape[1] // 10, 1, 10))
    # `take_along_axis` takes several times as long.
    ranked = np.broadcast_to(values, order.shape).take(
        order + order.shape[1] * np.arange(len(order))[:, None]
    )
    return np.add.reduceat(ranked, np.arange(bins) * order.shape[1] // bins, axis=1)


def shifts_by_rate(batch: Batch, y: Floats) -> Floats:
    return _mean_square(*(totals_by_rate(batch, each) for each in _scores(batch, y)))


def over_pairs(levels: Ints, values: Floats) -> Floats:
    """Sums, for each level, the products of the values of two different rows."""
    return (np.bincount(levels, values) ** 2 - np.bincount(levels, values**2)).astype(float)


def between_levels(levels: Ints, scores: Floats, information: Floats) -> tuple[float, float]:
    """Returns the p-value of the scores' agreement within levels, and the variance between levels."""
    agreement, variance = over_pairs(levels, scores).sum(), 2 * over_pairs(levels, scores**2)
    if not (agreement > 0 and variance.sum() > 0):
        return 1.0, 0.0
    # A sum of squares, taken as a chi-squared variable with the same skewness.
    degrees = variance.sum() ** 3 / (variance**1.5).sum() ** 2
    chance = chdtrc(degrees, degrees + agreement * np.sqrt(2 * degrees / variance.sum()))
    return float(chance), float(agreement / over_pairs(levels, information).sum())


def shared_variance(
    clusterings: Sequence[Ints], scores: Floats, information: Floats, explained: Floats
) -> float:
    """What rows that err together add to the variance of a score test, under the worst clustering.

    `explained` is the part of the scores that the tested columns fit, which must not pass for clusters.
    """
    found = ((levels, *between_levels(levels, scores - explained, information)) for levels in clusterings)
    shared = (variance * over_pairs(levels, explained).sum() for levels, p, variance in found if p <= _ALIKE)
    return float(max([0, *shared]))
