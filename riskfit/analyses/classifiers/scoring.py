"""Held-out scores with their intervals, their curves and the baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from riskfit.analyses.classifiers.classifier import Callback
from riskfit.analyses.classifiers.clusters import cluster_totals, standard_error
from riskfit.analyses.classifiers.evaluation import (
    CalibrationCurve,
    ClassCalibrationBin,
    ClassReport,
    ClassScores,
    Curves,
    Evaluation,
    Limits,
    LossCurves,
    MajorityBaseline,
    PrecisionRecallCurve,
    RocCurve,
)
from riskfit.analyses.classifiers.metrics import (
    Classification,
    class_scores,
    overall_scores,
    unweighted_scores,
)
from riskfit.arrays import Bools, Floats, Ints
from riskfit.findings import Finding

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


def _by_class(predicted: Classification, classes: list[str], beta: float) -> list[dict[str, Any]]:
    scores = class_scores(predicted, np.ones(len(predicted.labels)), beta)
    support = np.bincount(predicted.labels)
    return [
        {"label": label, "support": support[place], **{name: scores[name][place] for name in scores}}
        for place, label in enumerate(classes)
    ]


def resampled_weights(clusters: Ints, seed: int) -> Iterator[Floats]:
    """Weights the rows by Rubin's Bayesian bootstrap over clusters, in which a rare class never drops out."""
    rng, (distinct, codes) = np.random.default_rng(seed), np.unique(clusters, return_inverse=True)
    return (rng.exponential(size=len(distinct))[codes] for _ in range(_RESAMPLES))


def bootstrap(
    predicted: Classification, classes: list[str], clusters: Ints, beta: float, seed: int, callback: Callback
) -> tuple[dict[str, Limits], list[ClassReport]]:
    """No resampling of five hits in five can show a miss, so a share's interval is at least Wilson's."""
    overall, by_class = [], []
    for weights in resampled_weights(clusters, seed):
        callback()
        by_class.append(class_scores(predicted, weights, beta))
        overall.append(overall_scores(predicted, weights, by_class[-1]))
    hits = predicted.labels == predicted.chosen
    floors = {"accuracy": share_limits(hits, clusters)}
    intervals = {name: _limits([one[name] for one in overall], floors.get(name)) for name in overall[0]}
    reports = []
    for place, scores in enumerate(_by_class(predicted, classes, beta)):
        among = {"precision": predicted.chosen == place, "recall": predicted.labels == place}
        floors = {name: share_limits(hits[rows], clusters[rows]) for name, rows in among.items()}
        limits = {
            name: _limits([one[name][place] for one in by_class], floors.get(name)) for name in by_class[0]
        }
        reports.append(ClassReport(**scores, intervals=limits))
    return intervals, reports


def baseline(training_labels: Ints, test_labels: Ints, classes: list[str], beta: float) -> MajorityBaseline:
    shares = np.bincount(training_labels) / len(training_labels)
    commonest = int(np.argmax(shares))
    count = len(test_labels)
    predicted = Classification.of(test_labels, np.full(count, commonest), np.tile(shares, (count, 1)))
    by_class = [ClassScores(**scores) for scores in _by_class(predicted, classes, beta)]
    return MajorityBaseline(label=classes[commonest], classes=by_class, **unweighted_scores(predicted, beta))


def _calibration_curve(label: str, predicted: Floats, member: Bools, clusters: Ints) -> CalibrationCurve:
    """Bins the rows by probability, in about equal numbers and with ties kept together."""
    count = int(np.clip(len(predicted) // 20, 2, _CALIBRATION_BINS))
    places = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    bins = [
        ClassCalibrationBin(
            rows=rows.sum(),
            predicted=predicted[rows].mean(),
            observed=member[rows].mean(),
            **share_limits(member[rows], clusters[rows]).model_dump(),
        )
        for rows in (places == place for place in np.unique(places))
    ]
    return CalibrationCurve(label=label, bins=bins)


def curves(predicted: Classification, classes: list[str], clusters: Ints, loss: LossCurves | None) -> Curves:
    roc, precision_recall, calibration = [], [], []
    for place, label in enumerate(classes):
        chances = predicted.probabilities[:, place].round(12)
        members, others = predicted.cumulative_counts(place, np.ones(len(chances)))
        kept = np.unique(np.linspace(0, len(members) - 1, _CURVE_POINTS).round().astype(int))
        members, others, thresholds = members[kept], others[kept], np.unique(chances)[::-1][kept].tolist()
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
        calibration.append(_calibration_curve(label, chances, predicted.labels == place, clusters))
    return Curves(roc=roc, precision_recall=precision_recall, calibration=calibration, loss=loss)


def _calibration_findings(predicted: Classification, clusters: Ints, classes: list[str]) -> Iterator[Finding]:
    expected, observed = predicted.probabilities.sum(axis=0), np.bincount(predicted.labels)
    spread = np.sqrt(np.sum(predicted.probabilities * (1 - predicted.probabilities), axis=0))
    errors = np.eye(len(classes))[predicted.labels] - predicted.probabilities
    spread = np.maximum(spread, [len(each) * standard_error(each, clusters) for each in errors.T])
    is_off = np.abs(observed - expected) > np.maximum(3.5 * spread, 0.1 * expected)
    if is_off.any():
        place = min(np.flatnonzero(is_off), key=lambda off: observed[off])
        yield Finding(
            code="miscalibrated",
            severity="warning",
            detail=f"The probabilities lead one to expect {expected[place]:,.0f} held-out rows of class "
            f"'{classes[place]}', and there are {observed[place]:,}.",
            advice="The held-out rows differ from the training rows. Use the probabilities to rank cases, "
            "and do not read them as rates.",
        )


def score_findings(evaluation: Evaluation, predicted: Classification, clusters: Ints) -> Iterator[Finding]:
    has_skill = evaluation.intervals["roc_auc"].lower > 0.5
    if not has_skill:
        yield Finding(
            code="no_skill",
            severity="warning",
            detail=f"On held-out rows the classifier is not clearly better than guessing: its AUC is "
            f"{evaluation.roc_auc:.2f}, and guessing scores 0.50.",
            advice="Do not act on its labels or importances. Try other features or more rows.",
        )
    if has_skill and evaluation.accuracy < evaluation.baseline.accuracy:
        yield Finding(
            code="accuracy_below_baseline",
            severity="info",
            detail=f"Always answering '{evaluation.baseline.label}' is right more often "
            f"({evaluation.baseline.accuracy:.1%} against {evaluation.accuracy:.1%}), but finds no case "
            "of any other class.",
            advice="Compare how much of each class is found. If only accuracy matters, use "
            "`decision: most_probable`.",
        )
    if evaluation.roc_auc > 0.995 and all(finding.severity != "critical" for finding in evaluation.findings):
        yield Finding(
            code="near_perfect",
            severity="warning",
            detail=f"An AUC of {evaluation.roc_auc:.3f} is rare for real outcomes. Several features together "
            "may give the target away.",
            advice="Check that the features at the top of `importances` are known before the outcome.",
        )
    yield from _calibration_findings(predicted, clusters, evaluation.confusion.labels)
