"""The probability integral transform of each outcome under the fit that leaves it out."""

import numpy as np
from scipy.special import smirnov, smirnovi

from riskfit.analyses.regression.checks.records import LooPit, PitPoint
from riskfit.analyses.regression.distributions import in_threads, likelihood
from riskfit.analyses.regression.sample import Sample, thinned
from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.layout import Layout
from riskfit.posterior.loo import RELIABLE_HIGH_K_SHARE
from riskfit.posterior.psis import HIGH_K, smoothed_log_weights

_GRID = np.arange(1, 20) / 20


def pit_values(layout: Layout, sample: Sample, read: DrawReader, draws: int, seed: int) -> Floats:
    """Returns each observation's PIT and Pareto k. That of a count or a censored value is randomised."""
    pointwise = likelihood(layout, sample, np.arange(len(sample)), thinned(read, draws), draws)
    fitted = pointwise.fitted

    def of_chunk(rows: slice) -> Floats:
        rng, y, predicted = (
            np.random.default_rng([seed, rows.start]),
            sample.response[rows, None],
            fitted.at(rows),
        )
        log_weights, k = smoothed_log_weights(-pointwise.at(rows, predicted))
        outcomes = fitted.family.sample(rng, predicted)
        below = (outcomes < y) + rng.random(y.shape) * (outcomes == y)
        if sample.bounds:
            lower, upper = sample.bounds.lower[rows, None], sample.bounds.upper[rows, None]
            within = (outcomes <= lower) + rng.random(y.shape) * ((outcomes > lower) & (outcomes <= upper))
            below = np.where(lower == upper, below, within)
        return np.stack([(np.exp(log_weights) * below).sum(axis=1), k])

    return np.concatenate(list(in_threads(of_chunk, fitted.chunks())), axis=1)


def loo_pit(values: Floats, k: Floats) -> LooPit:
    """Tests the PITs for uniformity by Kolmogorov's test, taking twice the exact one-sided tail."""
    count, high_k = len(values), int(((k > HIGH_K) | np.isnan(values)).sum())
    ordered = np.sort(np.nan_to_num(values, nan=0.5))
    gaps = np.arange(1, count + 1) / count - ordered
    distance, margin = float(max(gaps.max(), 1 / count - gaps.min())), float(smirnovi(count, 0.025))
    shares = np.searchsorted(ordered, _GRID, side="right") / count
    return LooPit(
        observations=count,
        distance=distance,
        p=min(1, 2 * smirnov(count, min(distance, 1))),
        high_k=high_k,
        reliable=high_k <= RELIABLE_HIGH_K_SHARE * count,
        ecdf=[
            PitPoint(value=value, observed=share, lower=max(value - margin, 0), upper=min(value + margin, 1))
            for value, share in zip(_GRID, shares, strict=True)
        ],
    )
