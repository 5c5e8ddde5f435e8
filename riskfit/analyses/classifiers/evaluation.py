"""The records of a classifier's evaluation and trials."""

from typing import Any, Literal

from pydantic import Field

from riskfit.analyses.classifiers.importance import Direction, Importance
from riskfit.analyses.classifiers.spec import Algorithm
from riskfit.findings import Finding
from riskfit.records import Record


class Limits(Record):
    """A 95% interval."""

    lower: float
    upper: float


class Scores(Record):
    accuracy: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    macro_f_beta: float
    weighted_precision: float
    weighted_recall: float
    weighted_f1: float
    weighted_f_beta: float
    roc_auc: float = Field(description="The mean over classes, each against the rest.")
    brier: float
    log_loss: float


class ClassScores(Record):
    label: str
    support: int = Field(description="Its held-out rows.")
    precision: float
    recall: float
    f1: float
    f_beta: float
    roc_auc: float
    average_precision: float


class ClassReport(ClassScores):
    intervals: dict[str, Limits]


class MajorityBaseline(Scores):
    """Always choosing the commonest class of the training rows, with their shares as probabilities."""

    label: str
    classes: list[ClassScores]


class Confusion(Record):
    labels: list[str]
    matrix: list[list[int]] = Field(description="A row for each actual class, a column for each predicted.")


class RocCurve(Record):
    label: str
    threshold: list[float | None] = Field(description="Null where no row is called a member.")
    false_positive_rate: list[float]
    true_positive_rate: list[float]


class PrecisionRecallCurve(Record):
    label: str
    threshold: list[float]
    precision: list[float]
    recall: list[float]


class ClassCalibrationBin(Limits):
    rows: int
    predicted: float
    observed: float


class CalibrationCurve(Record):
    label: str
    bins: list[ClassCalibrationBin]


class LossCurves(Record):
    """The network's log loss after each epoch, averaged over the folds of the training rows."""

    training: list[float]
    validation: list[float]
    best_epoch: int


class Curves(Record):
    roc: list[RocCurve]
    precision_recall: list[PrecisionRecallCurve]
    calibration: list[CalibrationCurve]
    loss: LossCurves | None = Field(description="Null where no network was tried.")


class FeatureImportance(Importance):
    feature: str
    direction: Direction | None = Field(None, description="Null where the feature changes nothing.")


class Trial(Record):
    """Scores are cross-validated on the training rows. The lowest log loss wins."""

    number: int
    algorithm: Algorithm
    parameters: dict[str, Any]
    log_loss: float
    macro_f1: float
    roc_auc: float
    chosen: bool


class Trials(Record):
    method: Literal["defaults", "random", "bayesian"]
    data: list[Trial]


class SplitReport(Record):
    method: Literal["stratified", "group", "time"]
    training_rows: int
    test_rows: int
    cluster_columns: list[str] = Field([], description="Rows that match in these were kept together.")
    test_clusters: int | None = Field(None, description="Null where there are no such columns.")


class Evaluation(Scores):
    """Every score is of rows that played no part in training."""

    beta: float
    intervals: dict[str, Limits]
    baseline: MajorityBaseline
    classes: list[ClassReport]
    confusion: Confusion
    curves: Curves
    importances: list[FeatureImportance]
    split: SplitReport
    members: list[Trial] = Field(description="The models whose probabilities are averaged.")
    decision_weights: dict[str, float] = Field(
        description="The label is the class with the highest probability times weight."
    )
    findings: list[Finding]
