"""The reports of a classifier, of its predictions and queries, and of an active-learning replay."""

from collections.abc import Sequence
from itertools import takewhile

from riskfit.analyses.classifiers.classifier import has_classifier
from riskfit.analyses.classifiers.evaluation import Evaluation, FeatureImportance, Limits
from riskfit.analyses.classifiers.learning_curve import Average, LearningCurve
from riskfit.analyses.classifiers.plots import LEARNING_CURVE, PLOTS
from riskfit.analyses.classifiers.predictions import ClassPrediction, ClassPredictions, Queries
from riskfit.analyses.questions import result_of
from riskfit.analyses.regression.predictions.report import row_name
from riskfit.charts.chart import short
from riskfit.charts.figures import fixed
from riskfit.charts.labels import called
from riskfit.charts.report import MOST_TABLE_ROWS, Report, Section, Table, table
from riskfit.jobs import Parent
from riskfit.wording import chance, listed

_SCORES = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "weighted_f1": "Weighted F1", "roc_auc": "ROC AUC"}
_SCORES |= {"log_loss": "Log loss (lower is better)"}
_CLASS_SCORES = {"precision": "Precision", "recall": "Recall", "f1": "F1", "roc_auc": "ROC AUC"}
_LEADING = 4
_SPLITS = {
    "stratified": "chosen at random within each class",
    "group": "in whole groups",
    "time": "the latest in time",
}


def _score(value: float, limits: Limits | None) -> str:
    return fixed(value, 2) + (f" ({fixed(limits.lower, 2)} to {fixed(limits.upper, 2)})" if limits else "")


def _direction(feature: FeatureImportance, target: str) -> str:
    direction, name = feature.direction, called(feature.feature)
    if direction is None:
        return ""
    if direction.more_likely == "mixed":
        return f"'{name}' does not work in one direction."
    state = {"level": "empty" if direction.level is None else f"'{short(direction.level)}'"}
    degree = "most" if direction.more_likely == "level" else "more"
    return (
        f"'{target}' is {degree} likely to be '{short(direction.label)}' where '{name}' is "
        f"{state.get(direction.more_likely, direction.more_likely)}."
    )


def _leading_features(found: Evaluation, target: str) -> list[str]:
    """The top of the importance plot, as far down as it is clearly above zero."""
    leading = list(takewhile(lambda each: each.lower > 0, found.importances[:_LEADING]))
    if not leading:
        return ["No single feature stands out as the one that its predictions rest on."]
    directions = " ".join(filter(None, (_direction(each, target) for each in leading)))
    return [f"Its predictions rest most on {listed(each.feature for each in leading)}. {directions}".strip()]


def classifier_report(job: Parent) -> Report:
    found, target = Evaluation.model_validate(job.results.document("evaluation")), called(job.model["target"])
    baseline, split, limits = found.baseline, found.split, found.intervals
    has_skill = limits["roc_auc"].lower > 0.5
    answer = [
        f"The features {'predict' if has_skill else 'are not shown to predict'} {target} better than "
        f"guessing: the area under the ROC curve is {_score(found.roc_auc, limits['roc_auc'])}, where "
        "guessing gives 0.5 and perfection 1.",
        f"Of {split.test_rows:,} rows that it never saw, the classifier labelled {found.accuracy:.0%} "
        f"rightly; always saying '{short(baseline.label)}' gets {baseline.accuracy:.0%}. Its macro F1, "
        "which counts rare classes as much as common ones, is "
        f"{_score(found.macro_f1, limits.get('macro_f1'))} against {baseline.macro_f1:.2f}.",
        *(_leading_features(found, target) if has_skill else []),
    ]
    overall = [
        [name, _score(getattr(found, key), limits.get(key)), fixed(getattr(baseline, key), 2)]
        for key, name in _SCORES.items()
    ]
    by_class = [
        [
            each.label,
            f"{each.support:,}",
            *(_score(getattr(each, key), each.intervals.get(key)) for key in _CLASS_SCORES),
        ]
        for each in found.classes
    ]
    algorithms = listed(dict.fromkeys(each.algorithm for each in found.members), quote=False)
    algorithms = algorithms or job.model["algorithm"]
    method = (
        f"The classifier ({algorithms}) learnt from {split.training_rows:,} rows, and was scored on "
        f"{split.test_rows:,} others, {_SPLITS[split.method]}."
    )
    if split.cluster_columns:
        method += f" Rows that match in {listed(split.cluster_columns)} were kept together."
    tables = [
        table(["Score", "Classifier", "Always the commonest class"], overall, len(overall)),
        table(["Class", "Rows", *_CLASS_SCORES.values()], by_class, len(by_class)),
    ]
    return Report(
        f"Predicting {target}",
        answer,
        [
            Section("Scores", [method, *tables]),
            Section("In detail", [each.chart(job) for each in PLOTS if each.applies(job)]),
        ],
        found.findings,
        [
            "Ranges in brackets are 95% intervals. The scores hold for rows like these, and a predictor "
            "need not be a cause."
        ],
    )


def _average(average: Average) -> str:
    return f"{fixed(average.mean, 3)} ({fixed(average.lower, 3)} to {fixed(average.upper, 3)})"


def replay_report(job: Parent) -> Report:
    found = LearningCurve.model_validate(job.results.document("learning_curve"))
    *others, verdict = found.findings
    rows = [
        [f"{point.labels:,}", *(_average(each.macro_f1) for each in (point.active, point.random, point.gain))]
        for point in found.data
    ]
    scores = table(["Rows labelled", "Macro F1, chosen", "At random", "Gain"], rows, len(rows), 0)
    whole = f"With all {found.pool_rows:,} rows labelled, macro F1 is {_average(found.all_labels.macro_f1)}."
    answer = [f"{verdict.detail} {verdict.advice}", whole]
    sections = [Section("By the number of labels", [LEARNING_CURVE.chart(job), scores])]
    if has_classifier(job.results):
        kept = classifier_report(job)
        answer += [
            f"This job keeps a classifier that asked for {found.data[-1].labels:,} labels.",
            *kept.answer,
        ]
        sections, others = [*sections, *kept.evidence], list(kept.findings)
    return Report(
        f"Does choosing what to label help to predict {called(job.model['target'])}?",
        answer,
        sections,
        others,
        [
            "Ranges in brackets are 95% intervals, and speak of this table alone. Those of the learning "
            "curve are over the repeats."
        ],
    )


def _labels(numbered: Sequence[tuple[int, ClassPrediction]], total: int) -> Table:
    rows = (
        [row_name(number, each.keep), each.label, chance(each.probabilities[each.label])]
        for number, each in numbered
    )
    return table(["Row", "Label", "Its probability"], rows, total, 2)


def class_predictions_report(job: Parent) -> Report:
    found, every = result_of(job, ClassPredictions, MOST_TABLE_ROWS), job.results.document("result")["data"]
    counts = {name: sum(each["label"] == name for each in every) for name in found.decision_weights}
    shares = listed((f"{count:,} as '{short(name)}'" for name, count in counts.items()), quote=False)
    section = Section("The rows", [_labels(list(enumerate(found.data, 1)), len(every))])
    return Report(
        "Predicted classes", [f"Of {len(every):,} rows, it labels {shares}."], [section], found.findings
    )


def queries_report(job: Parent) -> Report:
    found = result_of(job, Queries)
    answer = (
        f"Of {found.candidates:,} rows, these {len(found.data):,} are the ones that the classifier is least "
        "sure of, and so most worth labelling: "
        f"{listed((f'{each.row:,}' for each in found.data), quote=False)}."
    )
    section = Section("The rows", [_labels([(each.row, each) for each in found.data], len(found.data))])
    return Report("Rows to label next", [answer], [section], found.findings)
