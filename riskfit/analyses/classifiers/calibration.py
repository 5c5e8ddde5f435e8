"""Calibration: correcting a model's probabilities, and choosing the thresholds that turn them into labels."""

import numpy as np
from scipy.special import softmax

from riskfit.analyses.classifiers.metrics import f_beta
from riskfit.arrays import Floats, Ints
from riskfit.records import Record

# This keeps a class that no tree voted for from being impossible.
_FLOOR = 1e-4
# The slope is positive, so that noise cannot reverse a model's ranking.
_SLOPES = (0.01, 20.0)
_SWEEPS = 4


class Calibration(Record):
    """Temperature scaling with a bias for each class; for two classes, Platt scaling of the log odds."""

    slope: float
    biases: list[float]

    def apply(self, raw: Floats) -> Floats:
        return softmax(self.slope * np.log(raw + _FLOOR) + self.biases, axis=1)


def fit_calibration(raw: Floats, labels: Ints) -> Calibration:
    """Fits the correction to out-of-fold probabilities, which are rows × classes."""
    from scipy.optimize import minimize

    class_count = raw.shape[1]
    logs = np.log(raw + _FLOOR)
    # Platt's label smoothing keeps a few perfectly separated rows from giving probabilities of 0 and 1.
    smoothing = (1 / (np.bincount(labels) + 2))[labels, None]
    targets = np.where(np.eye(class_count, dtype=bool)[labels], 1 - smoothing, smoothing / (class_count - 1))

    def loss(point: Floats) -> tuple[float, Floats]:
        fitted = softmax(point[0] * logs + point[1:], axis=1)
        error = fitted - targets
        return -np.sum(targets * np.log(fitted)), np.r_[np.sum(error * logs), error.sum(axis=0)]

    bounds = [_SLOPES] + [(-50.0, 50.0)] * class_count
    best = minimize(loss, np.r_[1.0, np.zeros(class_count)], jac=True, bounds=bounds, method="L-BFGS-B").x
    return Calibration(slope=best[0], biases=best[1:].tolist())


def calibrated(out_of_fold: Floats, labels: Ints) -> Floats:
    return fit_calibration(out_of_fold, labels).apply(out_of_fold)


def decide(probabilities: Floats, weights: Floats) -> Ints:
    return np.argmax(probabilities * weights, axis=1)


def _best_offset(probabilities: Floats, scores: Floats, label: int, beta: float) -> float:
    """Finds the best amount to add to one class's log scores, by trying every threshold between rows."""
    others = scores.copy()
    others[:, label] = -np.inf
    margins = others.max(axis=1) - scores[:, label]
    order = np.argsort(margins, kind="stable")
    margins, probabilities = margins[order], probabilities[order]
    before = np.eye(scores.shape[1])[others.argmax(axis=1)[order]]
    moves = -before
    moves[:, label] = 1
    chosen = before.sum(axis=0) + np.cumsum(moves, axis=0)
    hits = (before * probabilities).sum(axis=0) + np.cumsum(moves * probabilities, axis=0)
    macro = f_beta(hits, chosen, probabilities.sum(axis=0), beta).mean(axis=1)
    cuts = np.flatnonzero(np.diff(margins) > 1e-9)
    if not len(cuts):
        return 0.0
    best = cuts[np.argmax(macro[cuts])]
    # Any threshold in a gap between rows gives the same labels, so take the one nearest to no change.
    inset = min((margins[best + 1] - margins[best]) / 2, 0.5)
    return float(np.clip(0, margins[best] + inset, margins[best + 1] - inset))


def tune_weights(probabilities: Floats, beta: float) -> Floats:
    """The class weights that maximise macro F-beta, if the probabilities are calibrated.

    Hits are counted in expectation and not from labels, since a rare class has too few to place a threshold.
    """
    logs = np.log(np.maximum(probabilities, 1e-12))
    offsets = np.zeros(logs.shape[1])
    for _ in range(_SWEEPS):
        for label in np.argsort(probabilities.sum(axis=0)):
            offsets[label] += _best_offset(probabilities, logs + offsets, label, beta)
    weights = np.exp(offsets - offsets.max())
    return weights / weights.sum()
