"""The records of a classifier's evaluation and trials."""

from typing import Any, Literal

from pydantic import Field

from riskfit.analyses.classifiers.importance import Direction, Importance
from riskfit.analyses.classifiers.spec import Algorithm
from riskfit.findings import Finding
from riskfit.records import Record


class Limits(Record):
    """A 95% interval."""

    lower: float = Field(description="The lower limit of the 95% interval.")
    upper: float = Field(description="The upper limit of the 95% interval.")


class Scores(Record):
    accuracy: float = Field(description="The share of rows given the right label.")
    macro_precision: float = Field(description="The classes' mean precision, each class counting alike.")
    macro_recall: float = Field(description="The classes' mean recall, each class counting alike.")
    macro_f1: float = Field(description="The classes' mean F1, each class counting alike.")
    macro_f_beta: float = Field(description="The classes' mean F-beta, each class counting alike.")
    weighted_precision: float = Field(description="The classes' mean precision, weighted by their rows.")
    weighted_recall: float = Field(description="The classes' mean recall, weighted by their rows.")
    weighted_f1: float = Field(description="The classes' mean F1, weighted by their rows.")
    weighted_f_beta: float = Field(description="The classes' mean F-beta, weighted by their rows.")
    roc_auc: float = Field(description="The mean over classes, each against the rest.")
    brier: float = Field(description="The mean squared error of the probabilities. Lower is better.")
    log_loss: float = Field(description="The mean of −log(the true class's probability). Lower is better.")


class ClassScores(Record):
    label: str = Field(description="The class.")
    support: int = Field(description="Its held-out rows.")
    precision: float = Field(description="Of the rows given this label, the share that were right.")
    recall: float = Field(description="Of the rows of this class, the share that were found.")
    f1: float = Field(description="The harmonic mean of precision and recall.")
    f_beta: float = Field(description="The same, with recall counting `beta` times as much.")
    roc_auc: float = Field(description="How well it is ranked above the rest: 0.5 is chance, 1 perfect.")
    average_precision: float = Field(description="The area under its precision-recall curve.")


class ClassReport(ClassScores):
    intervals: dict[str, Limits] = Field(description="A 95% interval for each score, by its name.")


class MajorityBaseline(Scores):
    """Always choosing the commonest class of the training rows, with their shares as probabilities."""

    label: str = Field(description="The commonest class.")
    classes: list[ClassScores] = Field(description="The scores of each class.")


class Confusion(Record):
    labels: list[str] = Field(description="The classes, in the order of the rows and columns.")
    matrix: list[list[int]] = Field(description="A row for each actual class, a column for each predicted.")


class RocCurve(Record):
    label: str = Field(description="The class.")
    threshold: list[float | None] = Field(description="Null where no row is called a member.")
    false_positive_rate: list[float] = Field(
        description="At each threshold, the share of other rows called members."
    )
    true_positive_rate: list[float] = Field(
        description="At each threshold, the share of the class that is found."
    )


class PrecisionRecallCurve(Record):
    label: str = Field(description="The class.")
    threshold: list[float] = Field(description="The probabilities from which a row is called a member.")
    precision: list[float] = Field(description="At each threshold, the share of those calls that are right.")
    recall: list[float] = Field(description="At each threshold, the share of the class that is found.")


class ClassCalibrationBin(Limits):
    rows: int = Field(description="How many held-out rows are in the bin.")
    predicted: float = Field(description="Their mean predicted probability.")
    observed: float = Field(description="The share that were of the class. The limits are of this.")


class CalibrationCurve(Record):
    label: str = Field(description="The class.")
    bins: list[ClassCalibrationBin] = Field(
        description="Rows grouped by their predicted probability of the class."
    )


class LossCurves(Record):
    """The network's log loss and accuracy after each epoch, averaged over the folds of the training rows."""

    training: list[float] = Field(description="The log loss on the rows that it learnt from.")
    validation: list[float] = Field(description="The log loss on the rows that each fold held out.")
    training_accuracy: list[float] = Field(
        [], description="The share of the rows that it learnt from whose most probable class was right."
    )
    validation_accuracy: list[float] = Field(
        [], description="The same for the rows that each fold held out. Both are empty in a job of 0.1.0."
    )
    best_epoch: int = Field(description="The epoch whose networks were kept.")


class Curves(Record):
    roc: list[RocCurve] = Field(description="For each class, against the rest.")
    precision_recall: list[PrecisionRecallCurve] = Field(description="For each class, against the rest.")
    calibration: list[CalibrationCurve] = Field(
        description="For each class, its predicted and observed shares."
    )
    loss: LossCurves | None = Field(description="Null where no network was tried.")


class FeatureImportance(Importance):
    feature: str = Field(description="The column.")
    direction: Direction | None = Field(None, description="Null where the feature changes nothing.")


class Trial(Record):
    """Scores are cross-validated on the training rows. The lowest log loss wins."""

    number: int = Field(description="Its place in the order of trials.")
    algorithm: Algorithm = Field(description="The kind of model that was tried.")
    parameters: dict[str, Any] = Field(description="Its settings, by scikit-learn's names.")
    log_loss: float = Field(description="After calibration. Lower is better.")
    macro_f1: float = Field(description="The classes' mean F1, each class counting alike.")
    roc_auc: float = Field(description="The mean over classes, each against the rest.")
    chosen: bool = Field(description="Whether it is part of the final model.")


class Trials(Record):
    method: Literal["defaults", "random", "bayesian"] = Field(
        description="How settings were picked. `defaults` means that no search was asked for."
    )
    data: list[Trial] = Field(description="In the order that they were tried.")


class SplitReport(Record):
    method: Literal["stratified", "group", "time"] = Field(
        description="What was held out: a share of each class, groups or the latest times."
    )
    training_rows: int = Field(description="How many labelled rows it learnt from.")
    test_rows: int = Field(description="How many rows were held out.")
    cluster_columns: list[str] = Field([], description="Rows that match in these were kept together.")
    test_clusters: int | None = Field(None, description="Null where there are no such columns.")


class Evaluation(Scores):
    """Every score is of rows that played no part in training."""

    beta: float = Field(description="F-beta counts recall this many times as much as precision.")
    intervals: dict[str, Limits] = Field(description="A 95% interval for each score, by its name.")
    baseline: MajorityBaseline = Field(description="The scores to beat.")
    classes: list[ClassReport] = Field(description="The scores of each class.")
    confusion: Confusion = Field(description="Counts of rows by actual and predicted class.")
    curves: Curves = Field(description="Points for drawing.")
    importances: list[FeatureImportance] = Field(description="How much each feature matters, highest first.")
    split: SplitReport = Field(description="How the rows were divided for training and testing.")
    members: list[Trial] = Field(description="The models whose probabilities are averaged.")
    decision_weights: dict[str, float] = Field(
        description="The label is the class with the highest probability times weight."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")
