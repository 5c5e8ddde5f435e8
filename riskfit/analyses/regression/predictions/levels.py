"""A new outcome that is one of a few levels, summarised from their probabilities with no simulation."""

from collections.abc import Sequence

import numpy as np

from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.distributions import Distributions, in_threads
from riskfit.analyses.regression.link_sums import link_means
from riskfit.arrays import Floats
from riskfit.model.families.family import Family
from riskfit.posterior.estimates import Interval


def is_exact(family: Family, options: PredictionOptions) -> bool:
    """A total of outcomes has too many possible values, and is simulated. So are any with `draws`."""
    is_simulated = options.aggregate or options.draws
    return options.type == "outcome" and not is_simulated and family.support in ("binary", "ordered")


def level_chances(fitted: Distributions) -> Floats:
    """Returns each level's probability, averaged over the draws, as rows × levels."""
    even = np.full(fitted.draws, 1 / fitted.draws)

    def of_chunk(rows: slice) -> Floats:
        predicted = fitted.at(rows)
        if fitted.family.ordinal:
            return (fitted.family.probabilities(predicted) @ even).T
        return (fitted.family.mean(predicted) @ even)[:, None]

    is_plain = not (fitted.family.ordinal or fitted.predictors["mu"].new_levels)
    parts = [link_means(fitted)[:, None]] if is_plain else list(in_threads(of_chunk, fitted.chunks()))
    chances = np.concatenate(parts).clip(0, 1)
    return chances if fitted.family.ordinal else np.hstack([1 - chances, chances])


def _quantile(chances: Floats, values: Floats, share: float) -> Floats:
    """Returns the lowest possible value that has at least this share at or below it."""
    at_most = chances.cumsum(axis=1)
    return values[((at_most >= share * at_most[:, -1:]) & (chances > 0)).argmax(axis=1)]


def _narrowest(chances: Floats, values: Floats, level: float) -> tuple[Floats, Floats]:
    """Of equally narrow intervals that hold the level, takes the one that holds most."""
    below = np.hstack([np.zeros((len(chances), 1)), chances.cumsum(axis=1)])
    lower, upper = np.full(len(chances), values[0]), np.full(len(chances), values[-1])
    held = np.ones(len(chances))
    for start, value in enumerate(values):
        masses = below[:, start + 1 :] - below[:, start, None]
        end = (masses >= level).argmax(axis=1)
        mass, width = masses[np.arange(len(end)), end], values[start + end] - value
        is_better = (mass >= level) & ((width < upper - lower) | ((width == upper - lower) & (mass > held)))
        lower[is_better], upper[is_better], held[is_better] = (
            value,
            values[start + end[is_better]],
            mass[is_better],
        )
    return lower, upper


def _estimate(chances: Floats, values: Floats, interval: Interval) -> list[Floats]:
    mean, tail = chances @ values, (1 - interval.level) / 2
    sd = np.sqrt((chances * (values - mean[:, None]) ** 2).sum(axis=1))
    if interval.interval == "hdi":
        lower, upper = _narrowest(chances, values, interval.level)
    else:
        lower, upper = _quantile(chances, values, tail), _quantile(chances, values, 1 - tail)
    return [mean, sd, _quantile(chances, values, 0.5), lower, upper]


def exact_figures(
    chances: Floats, scores: Sequence[float], options: PredictionOptions, limits: Floats | None = None
) -> Floats:
    """Gives what `prediction_figures` would for endless draws. A yes or no has no `scores`."""
    yes_or_no = np.arange(2.0)
    values = np.array(scores, dtype=float) if scores else yes_or_no
    rising, values = chances[:, np.argsort(values)], np.sort(values)
    figures = _estimate(rising, values, options)
    figures += [_quantile(rising, values, share) for share in options.quantiles]
    if options.threshold:
        passes = [options.threshold.probability(np.full((len(rising), 1), each), limits) for each in values]
        figures.append((rising * np.column_stack(passes)).sum(axis=1).clip(0, 1))
    for chance in chances.T[: len(scores)]:
        figures += _estimate(np.column_stack([1 - chance, chance]), yes_or_no, options)
    return np.where(np.isnan(chances).any(axis=1, keepdims=True), np.nan, np.column_stack(figures))
