"""Held-out scores with their intervals, their curves and the baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np

from riskfit.arrays import Bools, Floats, Ints
from riskfit.classifiers.clusters import cluster_totals
from riskfit.classifiers.evaluation import (
    Baseline,
    CalibrationBin,
    CalibrationCurve,
    ClassReport,
    ClassScores,
    Curves,
    Limits,
    LossCurves,
    PrecisionRecallCurve,
    RocCurve,
)
from riskfit.classifiers.metrics import Answers, class_scores, overall_scores, plain_scores

_RESAMPLES = 500
_CURVE_POINTS = 500
_CALIBRATION_BINS = 10
_Z = 1.959964


def wilson_limits(hits: float, rows: float) -> Limits:
    centre = (hits + _Z**2 / 2) / (rows + _Z**2)
    margin = _Z * np.sqrt(hits * (rows - hits) / max(rows, 1) + _Z**2 / 4) / (rows + _Z**2)
    return Limits(lower=0 if hits == 0 else centre - margin, upper=1 if hits == rows else centre + margin)


def share_limits(hits: Bools, clusters: Ints) -> Limits:
    """Wilson's interval at the effective number of rows, after Korn and Graubard (1998)."""
    if not len(hits):
        return Limits(lower=0, upper=1)
    share, sizes = hits.mean(), cluster_totals(np.ones(len(hits)), clusters)
    # If the outcomes do not vary, nothing shows that a cluster's rows are worth more than one.
    rows = len(hits) ** 2 / float(sizes @ sizes)
    if 0 < share < 1:
        totals = cluster_totals(hits - share, clusters)
        rows = min(len(hits), share * (1 - share) * len(hits) ** 2 / max(float(totals @ totals), 1e-12))
    return wilson_limits(share * rows, rows)


def _limits(resampled: list[float], at_least: Limits | None) -> Limits:
    lower, upper = np.quantile(resampled, [0.025, 0.975])
    if at_least is None:
        return Limits(lower=lower, upper=upper)
    return Limits(lower=min(lower, at_least.lower), upper=max(upper, at_least.upper))


def _by_class(answers: Answers, classes: list[str], beta: float) -> list[dict[str, Any]]:
    scores = class_scores(answers, np.ones(len(answers.labels)), beta)
    support = np.bincount(answers.labels)
    return [
        {"label": label, "support": support[place], **{name: scores[name][place] for name in scores}}
        for place, label in enumerate(classes)
    ]


def bootstrap(
    answers: Answers, classes: list[str], units: Ints, beta: float, seed: int, tick: Callable[[], None]
) -> tuple[dict[str, Limits], list[ClassReport]]:
    """Rubin's Bayesian bootstrap over `units` (rows or groups), in which a rare class never drops out.

    No resampling of five hits in five can show a miss, so a share's interval is at least Wilson's.
    """
    rng = np.random.default_rng(seed)
    overall, by_class = [], []
    for _ in range(_RESAMPLES):
        tick()
        weights = rng.exponential(size=units.max() + 1)[units]
        by_class.append(class_scores(answers, weights, beta))
        overall.append(overall_scores(answers, weights, by_class[-1]))
    hits = answers.labels == answers.chosen
    floors = {"accuracy": share_limits(hits, units)}
    intervals = {name: _limits([one[name] for one in overall], floors.get(name)) for name in overall[0]}
    reports = []
    for place, scores in enumerate(_by_class(answers, classes, beta)):
        among = {"precision": answers.chosen == place, "recall": answers.labels == place}
        floors = {name: share_limits(hits[rows], units[rows]) for name, rows in among.items()}
        limits = {
            name: _limits([one[name][place] for one in by_class], floors.get(name)) for name in by_class[0]
        }
        reports.append(ClassReport(**scores, intervals=limits))
    return intervals, reports


def baseline(training_labels: Ints, test_labels: Ints, classes: list[str], beta: float) -> Baseline:
    shares = np.bincount(training_labels) / len(training_labels)
    commonest = int(np.argmax(shares))
    count = len(test_labels)
    answers = Answers.of(test_labels, np.full(count, commonest), np.tile(shares, (count, 1)))
    by_class = [ClassScores(**scores) for scores in _by_class(answers, classes, beta)]
    return Baseline(label=classes[commonest], classes=by_class, **plain_scores(answers, beta))


def _calibration_curve(label: str, predicted: Floats, member: Bools, clusters: Ints) -> CalibrationCurve:
    """Bins of about equal numbers of rows, with equal probabilities kept together."""
    count = int(np.clip(len(predicted) // 20, 2, _CALIBRATION_BINS))
    places = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    bins = [
        CalibrationBin(
            rows=rows.sum(),
            predicted=predicted[rows].mean(),
            observed=member[rows].mean(),
            **share_limits(member[rows], clusters[rows]).model_dump(),
        )
        for rows in (places == place for place in np.unique(places))
    ]
    return CalibrationCurve(label=label, bins=bins)


def curves(answers: Answers, classes: list[str], clusters: Ints, loss: LossCurves | None) -> Curves:
    roc, precision_recall, calibration = [], [], []
    for place, label in enumerate(classes):
        predicted = answers.probabilities[:, place].round(12)
        members, others = answers.tallies(place, np.ones(len(predicted)))
        kept = np.unique(np.linspace(0, len(members) - 1, _CURVE_POINTS).round().astype(int))
        members, others, thresholds = members[kept], others[kept], np.unique(predicted)[::-1][kept].tolist()
        recall = (members / members[-1]).tolist()
        roc.append(
            RocCurve(
                label=label,
                threshold=[None, *thresholds],
                false_positive_rate=[0, *(others / others[-1])],
                true_positive_rate=[0, *recall],
            )
        )
        precision = (members / (members + others)).tolist()
        precision_recall.append(
            PrecisionRecallCurve(label=label, threshold=thresholds, precision=precision, recall=recall)
        )
        calibration.append(_calibration_curve(label, predicted, answers.labels == place, clusters))
    return Curves(roc=roc, precision_recall=precision_recall, calibration=calibration, loss=loss)
