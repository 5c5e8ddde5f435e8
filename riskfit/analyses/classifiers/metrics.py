"""Scores of predictions against the truth. Rows carry weights, so that the bootstrap shares the code."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats, Ints


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """Divides, giving zero for a zero denominator, as in the precision of a class that is never chosen."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)


def f_beta(hits: Floats, chosen: Floats, actual: Floats, beta: float) -> Floats:
    return _ratio((1 + beta**2) * hits, beta**2 * actual + chosen)


def row_losses(probabilities: Floats, labels: Ints) -> Floats:
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-15))


@dataclass(frozen=True)
class Classification:
    """The true labels of some rows, with their predicted labels and probabilities."""

    labels: Ints
    chosen: Ints
    probabilities: Floats  # rows × classes
    ranks: list[Ints]  # for each class, the rank of each row's probability, from the highest

    @staticmethod
    def of(labels: Ints, chosen: Ints, probabilities: Floats) -> "Classification":
        # Rounded, so that equal rows tie whatever order their sums were taken in.
        ranks = [np.unique(-column.round(12), return_inverse=True)[1] for column in probabilities.T]
        return Classification(labels, chosen, probabilities, ranks)

    def confusion(self, weights: Floats) -> Floats:
        """Returns the weighted confusion matrix, actual × predicted."""
        count = len(self.ranks)
        cells = np.bincount(self.labels * count + self.chosen, weights, count**2)
        return cells.astype(np.float64).reshape(count, count)

    def cumulative_counts(self, label: int, weights: Floats) -> tuple[Floats, Floats]:
        """Counts a class's true and false positives at each threshold, from the highest down."""
        member = self.labels == label
        ranks = self.ranks[label]
        return np.cumsum(np.bincount(ranks, weights * member)), np.cumsum(
            np.bincount(ranks, weights * ~member)
        )


def _areas(members: Floats, others: Floats) -> tuple[float, float]:
    """The area under the ROC curve, and average precision."""
    gained = np.diff(members, prepend=0)
    area = np.diff(others, prepend=0) @ (members - gained / 2) / (members[-1] * others[-1])
    return area, gained @ (members / (members + others)) / members[-1]


def class_scores(predicted: Classification, weights: Floats, beta: float) -> dict[str, Floats]:
    """Scores each class against the rest."""
    confusion = predicted.confusion(weights)
    hits, chosen, actual = np.diag(confusion), confusion.sum(axis=0), confusion.sum(axis=1)
    areas = np.array([_areas(*predicted.cumulative_counts(label, weights)) for label in range(len(hits))])
    return {
        "precision": _ratio(hits, chosen),
        "recall": _ratio(hits, actual),
        "f1": f_beta(hits, chosen, actual, 1),
        "f_beta": f_beta(hits, chosen, actual, beta),
        "roc_auc": areas[:, 0],
        "average_precision": areas[:, 1],
    }


def overall_scores(
    predicted: Classification, weights: Floats, by_class: dict[str, Floats]
) -> dict[str, float]:
    shares = weights / weights.sum()
    class_shares = np.bincount(predicted.labels, shares)
    squares = np.sum((predicted.probabilities - np.eye(len(class_shares))[predicted.labels]) ** 2, axis=1)
    averaged = ("precision", "recall", "f1", "f_beta")
    return {
        "accuracy": np.average(predicted.labels == predicted.chosen, weights=weights),
        **{f"macro_{name}": by_class[name].mean() for name in averaged},
        **{f"weighted_{name}": class_shares @ by_class[name] for name in averaged},
        "roc_auc": by_class["roc_auc"].mean(),
        # With two classes, both columns hold the same error, and convention counts it once.
        "brier": shares @ squares / (2 if len(class_shares) == 2 else 1),
        "log_loss": shares @ row_losses(predicted.probabilities, predicted.labels),
    }


def unweighted_scores(predicted: Classification, beta: float = 1) -> dict[str, float]:
    ones = np.ones(len(predicted.labels))
    return overall_scores(predicted, ones, class_scores(predicted, ones, beta))
