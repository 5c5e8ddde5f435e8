"""Test statistics of a set of outcomes."""

import numpy as np

from riskfit.analyses.regression.checks.replication import Batch, Statistic
from riskfit.arrays import Floats
from riskfit.model.families.family import Family

# Residuals are cut off here wherever a few outliers must not be taken for something else.
CLIP = 3.0


def residuals(batch: Batch, y: Floats) -> Floats:
    """Returns the residuals of a continuous outcome, on a scale where they are about standard normal."""
    assert batch.family.errors
    # Several statistics ask for those of the same two sets of outcomes. Holding `y` keeps its id its own.
    if id(y) not in batch.residuals:
        batch.residuals[id(y)] = y, batch.family.errors.normal_scores(y, batch.predicted)
    return batch.residuals[id(y)][1]


def dispersion(batch: Batch, y: Floats) -> Floats:
    """Squared errors over the variance that the model allows: about 1 where it is right."""
    if not batch.family.is_discrete:
        errors = residuals(batch, y)
        return np.vecdot(errors, errors) / errors.shape[1]
    mean, variance, weight = batch.spread
    if batch.family.zeros != "plain":
        weight = np.where(y == batch.family.pile(batch.predicted.trials), 0, weight)
    errors = y - mean
    errors *= errors
    errors, allowed = np.vecdot(weight, errors), np.vecdot(weight, variance)
    return np.where(allowed == 0, 1, errors / allowed)


def _standard_moment(values: Floats, power: int) -> Floats:
    centred = values - values.mean(axis=1, keepdims=True)
    squares, count = centred * centred, values.shape[1]
    highest = np.vecdot(squares, centred if power == 3 else squares) / count
    return highest / (np.vecdot(centred, centred) / count) ** (power / 2)


def skewness(batch: Batch, y: Floats) -> Floats:
    return _standard_moment(residuals(batch, y).clip(-CLIP, CLIP), 3)


def kurtosis(batch: Batch, y: Floats) -> Floats:
    return _standard_moment(residuals(batch, y), 4)


def zeros(batch: Batch, y: Floats) -> Floats:
    return (y == 0).mean(axis=1)


def at_upper_bound(batch: Batch, y: Floats) -> Floats:
    return (y == batch.predicted.trials).mean(axis=1)


@np.errstate(all="ignore")
def pit_distances(batch: Batch, y: Floats, seed: int) -> Floats:
    """Kolmogorov's distance from uniform of where the outcomes fall in their distributions."""
    values = batch.family.cdf(y, batch.predicted)
    if batch.family.is_discrete:
        # A count takes a random place within its own probability.
        places = np.random.default_rng(seed).random(y.shape[1])
        values = values - places * np.exp(batch.family.log_density(y, batch.predicted))
    return np.abs(np.sort(values) - (np.arange(y.shape[1]) + 0.5) / y.shape[1]).max(axis=1)


def shape_statistics(family: Family, trials: Floats) -> dict[str, Statistic]:
    """Returns the statistics that test the family's assumptions and that these rows can inform."""
    if not family.is_discrete:
        return {"dispersion": dispersion, "skewness": skewness, "kurtosis": kurtosis}
    if family.support == "count":
        return {"dispersion": dispersion, "zeros": zeros}
    if family.support == "successes" and (trials > 1).any():
        return {"dispersion": dispersion, "zeros": zeros, "at_upper_bound": at_upper_bound}
    return {}


def plain_statistics(scores: Floats) -> dict[str, Statistic]:
    """Returns the statistics of the outcomes alone. `scores` holds an ordered response's level values."""

    def scored(y: Floats) -> Floats:
        return scores[y.astype(np.int64)] if scores.size else y

    return {
        "mean": lambda batch, y: scored(y).mean(axis=1),
        "sd": lambda batch, y: scored(y).std(axis=1, ddof=int(y.shape[1] > 1)),
        "zeros": lambda batch, y: zeros(batch, scored(y)),
        "min": lambda batch, y: scored(y).min(axis=1),
        "max": lambda batch, y: scored(y).max(axis=1),
    }
