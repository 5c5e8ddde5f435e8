"""Each row's log density when it is left out: alone, or with the rest of its fold."""

import heapq
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from riskfit.analyses.regression.cross_validation.folds import Folds
from riskfit.analyses.regression.cross_validation.refits import LEAST_EFFECTIVE_DRAWS, Refitter
from riskfit.analyses.regression.loo import mean_likelihoods
from riskfit.arrays import Bools, Floats, Ints
from riskfit.engine.cores import cores
from riskfit.jobs import Stored
from riskfit.model.matrices import Observations, distinct_observations, informative
from riskfit.posterior.stored import draw_count, stored_draws

# An average that rests on fewer draws than this may be too low by any amount.
_HOPELESS_DRAWS = 5
_FOLDS_SHARE = 0.6


class UnconvergedFoldError(Exception):
    """Its argument is the fold's number, from 1."""


@dataclass(frozen=True)
class HeldOutScores:
    elpd: Floats  # for one observation of each row
    doubtful: Bools
    repaired: Bools
    variance: float  # of the total's Monte Carlo error, from the figures that refits gave


@dataclass(order=True)
class _Score:
    """The doubtful score of a set of equal rows in one fold. Scores sort by their uncertainty."""

    uncertainty: float  # one over the effective number of draws
    fold: int
    rows: Ints = field(compare=False)
    held: Floats = field(compare=False)  # how many observations of each
    elpd: float = field(compare=False)
    log_likelihood: Floats | None = field(default=None, compare=False)


def _sorts(observations: Observations) -> Ints:
    """Numbers the rows so that equal ones have the same number and can share their work."""
    return distinct_observations(observations)[1]


def repair_loo(refitter: Refitter, parent: Stored) -> HeldOutScores:
    """Returns the parent's scores after refitting for the rows with a high Pareto k, highest first."""
    observations, pointwise = refitter.observations, parent.frame("pointwise")
    elpd, doubtful = (pointwise[name].to_numpy(writable=True) for name in ("elpd", "high_k"))
    sorts, repaired, variance = _sorts(observations), np.zeros(len(elpd), dtype=bool), 0.0
    worst_first = np.argsort(-pointwise["pareto_k"].fill_null(np.inf).to_numpy(), kind="stable")
    waiting = list({sorts[row]: row for row in worst_first[doubtful[worst_first]]}.values())
    for place, row in enumerate(waiting):
        if not refitter.repair_refits_left:
            break
        within = refitter.log_likelihood(np.array([row]), stored_draws(parent), draw_count(parent))[0]
        training = observations.weights.copy()
        training[row] -= 1
        if found := refitter.repair(row, training, place / len(waiting), None, within):
            alike = sorts == sorts[row]
            elpd[alike], repaired[alike] = found.log_density, True
            variance += found.variance * observations.weights[alike].sum() ** 2
    return HeldOutScores(elpd, doubtful & ~repaired, repaired, variance)


def score_folds(refitter: Refitter, folds: Folds, parent: pl.DataFrame) -> HeldOutScores:
    """`parent` is the parent's pointwise frame. Raises UnconvergedFoldError."""
    observations = refitter.observations
    sorts, counted, flattering = _sorts(observations), informative(observations), parent["elpd"].to_numpy()
    totals, variance = np.zeros(len(sorts)), 0.0
    doubtful, repaired = np.zeros((2, len(sorts)), dtype=bool)
    # Only as many as the budget could repair keep their draws.
    waiting: list[_Score] = []

    def settle(score: _Score, elpd: float, its_variance: float) -> float:
        totals[score.rows] += score.held * elpd
        return float(its_variance * score.held.sum() ** 2)

    def give_up(score: _Score) -> float:
        doubtful[score.rows] = True
        # Comparisons take a doubtful figure to flatter its model, as the parent's own does.
        floor = flattering[score.rows[0]] if score.uncertainty > 1 / _HOPELESS_DRAWS else -np.inf
        return settle(score, np.fmax(score.elpd, floor), score.uncertainty)

    for fold, draws in enumerate(refits := refitter.each_fold(folds, _FOLDS_SHARE)):
        held = folds.held_out(fold)
        if draws is None:
            refits.close()
            raise UnconvergedFoldError(fold + 1)
        rows = np.flatnonzero(counted & (held > 0))
        _, first, position = np.unique(sorts[rows], return_index=True, return_inverse=True)
        counts = np.bincount(position, held[rows]).astype(float)
        with cores() as threads:
            elpd, uncertainty = mean_likelihoods(refitter.layout, observations, rows[first], draws, threads)
        for sort in np.flatnonzero(uncertainty > 1 / LEAST_EFFECTIVE_DRAWS):
            alike = rows[position == sort]
            heapq.heappush(waiting, _Score(uncertainty[sort], fold, alike, held[alike], elpd[sort]))
            if len(waiting) > refitter.repair_refits_left:
                variance += give_up(heapq.heappop(waiting))
        if own := [score for score in waiting if score.fold == fold]:
            firsts = np.array([score.rows[0] for score in own])
            for score, values in zip(
                own, refitter.log_likelihood(firsts, draws.of, draws.count), strict=True
            ):
                score.log_likelihood = values.copy()
        sure = uncertainty <= 1 / LEAST_EFFECTIVE_DRAWS
        totals[rows] += held[rows] * np.where(sure, elpd, 0)[position]
        variance += (counts**2 * (uncertainty - 1 / draws.count))[sure].sum()

    for place, score in enumerate(sorted(waiting, reverse=True)):
        training = folds.training(score.fold)
        done = _FOLDS_SHARE + (1 - _FOLDS_SHARE) * place / len(waiting)
        if found := refitter.repair(score.rows[0], training, done, score.log_likelihood, None):
            repaired[score.rows] = True
            variance += settle(score, found.log_density, found.variance)
        else:
            variance += give_up(score)
    return HeldOutScores(totals / observations.weights, doubtful, repaired & ~doubtful, variance)
