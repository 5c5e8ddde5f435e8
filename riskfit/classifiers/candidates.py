"""An algorithm with its settings, scored by cross-validation on the training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.classifiers.calibration import fit_calibration
from riskfit.classifiers.evaluation import LossCurves
from riskfit.classifiers.importance import MAX_FOLD_ROWS
from riskfit.classifiers.learners import (
    Learnt,
    Tick,
    fit_forest,
    fit_logistic,
    forest_probabilities,
    grow_forest,
)
from riskfit.classifiers.metrics import row_losses
from riskfit.classifiers.models import Predictor
from riskfit.classifiers.networks import fit_fold_networks, fit_network
from riskfit.classifiers.spec import Algorithm, Settings
from riskfit.classifiers.splits import Sample

# Enough to rank settings and to calibrate; only the final forest is grown in full.
_TREES_PER_FOLD = 100


@dataclass(frozen=True)
class Candidate:
    algorithm: Algorithm
    settings: Settings
    out_of_fold: Floats  # training rows × classes
    fold_predictors: list[Predictor]  # each trained without its fold; not kept for a large table
    finish: Callable[[Tick], Learnt]  # gives the model to keep
    curves: LossCurves | None = None


def fit_once(algorithm: Algorithm, sample: Sample, settings: Settings, seed: int, tick: Tick) -> Learnt:
    tick()
    if algorithm == "logistic":
        return fit_logistic(sample, settings)
    return (fit_network if algorithm == "mlp" else fit_forest)(sample, settings, seed, tick)


def cross_validate(
    algorithm: Algorithm, sample: Sample, folds: Ints, settings: Settings, seed: int, tick: Tick
) -> Candidate:
    if algorithm == "mlp":
        # The folds' networks, averaged, are steadier than one more network trained on every row.
        networks = fit_fold_networks(sample, folds, settings, seed, tick)
        predictors: list[Predictor] = [network.probabilities for network in networks.learnt.models]
        return Candidate(
            algorithm, settings, networks.out_of_fold, predictors, lambda _: networks.learnt, networks.curves
        )
    out_of_fold, predictors = np.empty((len(folds), sample.class_count)), []
    for fold in np.unique(folds):
        held, rest = folds == fold, sample.take(folds != fold)
        if algorithm == "random_forest":
            fewer = settings | {"n_estimators": min(settings["n_estimators"], _TREES_PER_FOLD)}
            predict: Predictor = partial(forest_probabilities, grow_forest(rest, fewer, seed + fold, tick))
        else:
            predict = fit_once(algorithm, rest, settings, seed, tick).probabilities
        out_of_fold[held] = predict(sample.matrix[held])
        if len(folds) <= MAX_FOLD_ROWS:
            predictors.append(predict)
    return Candidate(
        algorithm,
        settings,
        out_of_fold,
        predictors,
        lambda later: fit_once(algorithm, sample, settings, seed, later),
    )


def calibrated(out_of_fold: Floats, labels: Ints) -> Floats:
    return fit_calibration(out_of_fold, labels).apply(out_of_fold)


def calibrated_losses(out_of_fold: Floats, labels: Ints) -> Floats:
    """Candidates are judged as they would be served, so none loses for a fault that calibration mends."""
    return row_losses(calibrated(out_of_fold, labels), labels)
