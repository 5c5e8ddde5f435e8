"""The reports of a classifier, of its predictions and queries, and of an active-learning replay."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from math import inf

from riskfit.analyses.classifiers.classifier import has_classifier
from riskfit.analyses.classifiers.evaluation import Evaluation, FeatureImportance, Limits
from riskfit.analyses.classifiers.learning_curve import Average, LearningCurve
from riskfit.analyses.classifiers.plots import LEARNING_CURVE, PLOTS
from riskfit.analyses.classifiers.predictions import ClassPrediction, ClassPredictions, Queries
from riskfit.analyses.questions import result_of
from riskfit.charts.figures import fixed, row_name
from riskfit.charts.labels import called, short
from riskfit.charts.plot import Plot
from riskfit.charts.report import MOST_TABLE_ROWS, Method, Report, Section, Table, table
from riskfit.jobs import Parent
from riskfit.wording import capitalised, chance, listed

_SCORES = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "weighted_f1": "Weighted F1", "roc_auc": "ROC AUC"}
_SCORES |= {"log_loss": "Log loss (lower is better)"}
_CLASS_SCORES = {"precision": "Precision", "recall": "Recall", "f1": "F1", "roc_auc": "ROC AUC"}
_LEADING = 4
_PLAIN_PLOTS = ("confusion", "importance")
_SPLITS = {
    "stratified": "chosen at random within each class",
    "group": "in whole groups",
    "time": "the latest in time",
}


def _score(value: float, limits: Limits | None) -> str:
    return fixed(value, 2) + (f" ({fixed(limits.lower, 2)} to {fixed(limits.upper, 2)})" if limits else "")


def _share(value: float, limits: Limits | None, unit: str = "%") -> str:
    low, high = (f"{100 * each:.0f}{unit}" for each in ((limits.lower, limits.upper) if limits else (0, 0)))
    return f"{100 * value:.0f}{unit}" + (f" ({low} to {high})" if limits else "")


def _directions(features: Sequence[FeatureImportance], target: str) -> Iterator[str]:
    """Says which way each feature works, with those that work alike in one sentence."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for each in features:
        if (direction := each.direction) is None:
            continue
        if direction.more_likely == "mixed":
            yield f"'{called(each.feature)}' does not work in one direction."
            continue
        state = {"level": "empty" if direction.level is None else f"'{short(direction.level)}'"}
        degree = "most" if direction.more_likely == "level" else "more"
        key = degree, direction.label, state.get(direction.more_likely, direction.more_likely)
        alike.setdefault(key, []).append(f"'{called(each.feature)}'")
    for (degree, label, value), names in alike.items():
        where = "any of them" if len(names) == len(features) > 1 else " or ".join(names)
        yield f"'{target}' is {degree} likely to be '{short(label)}' where {where} is {value}."


def _leading_features(found: Evaluation, target: str) -> str:
    """The top of the importance plot, as far down as it is clearly above zero."""
    leading = list(takewhile(lambda each: each.lower > 0, found.importances[:_LEADING]))
    if not leading:
        return "No single feature stands out as the one that its predictions rest on."
    opening = f"Its predictions rest most on {listed(each.feature for each in leading)}."
    return " ".join([opening, *_directions(leading, target)])


def _answer(found: Evaluation, target: str) -> list[str]:
    baseline, limits = found.baseline, found.intervals
    has_skill = limits["roc_auc"].lower > 0.5
    rarest = min(found.classes, key=lambda each: each.support or inf)
    is_ever_given = any(row[found.confusion.labels.index(rarest.label)] for row in found.confusion.matrix)
    precision = _share(rarest.precision, rarest.intervals.get("precision"))
    return [
        f"The classifier {'predicts' if has_skill else 'is not shown to predict'} '{target}' better than "
        "guessing. Shown one row of a class and one that is not, it picks the right one "
        f"{_share(found.roc_auc, limits['roc_auc'], '')} times in 100, where guessing gets 50.",
        f"Of {found.split.test_rows:,} rows that it never saw, it labelled "
        f"{_share(found.accuracy, limits.get('accuracy'))} rightly; always saying '{short(baseline.label)}' "
        f"gets {baseline.accuracy:.0%}. Of the {rarest.support:,} in the rarest class, "
        f"'{short(rarest.label)}', it found {_share(rarest.recall, rarest.intervals.get('recall'))}."
        + (f" When it gave that label, {precision} were right." if is_ever_given else ""),
        *([_leading_features(found, target)] if has_skill else []),
    ]


def _evidence(
    job: Parent, plots: Sequence[Plot], by_class: Table, scores: Sequence[str | Table]
) -> Iterator[Section]:
    plain = [each.chart(job) for each in plots if each.name in _PLAIN_PLOTS]
    yield Section("On rows that it never saw", [by_class, *plain])
    yield Method("Scores", [*scores, *(each.chart(job) for each in plots if each.name not in _PLAIN_PLOTS)])


def classifier_report(job: Parent) -> Report:
    found, target = Evaluation.model_validate(job.results.document("evaluation")), called(job.model["target"])
    baseline, split, limits = found.baseline, found.split, found.intervals
    plainly = [
        [
            each.label,
            f"{each.support:,}",
            *(_share(getattr(each, key), each.intervals.get(key)) for key in ("recall", "precision")),
        ]
        for each in found.classes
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
    plots = [each for each in PLOTS if each.applies(job)]
    columns = [capitalised(target), "Rows", "Found", "Right, when given this label"]
    return Report(
        f"Predicting '{target}'",
        _answer(found, target),
        _evidence(job, plots, table(columns, plainly, len(plainly)), [method, *tables]),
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
    scores = table(["Rows labelled", "Score, chosen", "At random", "Gain"], rows, len(rows), 0)
    gain = found.gain.macro_f1
    outcome = (
        "better than" if gain.lower > 0 else "worse than" if gain.upper < 0 else "not clearly do better than"
    )
    answer = [
        f"Letting the classifier choose which rows to label did {outcome} "
        "labelling at random. On a score from 0 to 1 that counts rare classes as much as common ones, the "
        f"gain is {_average(gain)}. With all {found.pool_rows:,} rows labelled, the score is "
        f"{_average(found.all_labels.macro_f1)}."
    ]
    sections: Iterable[Section] = [
        Section("By the number of labels", [LEARNING_CURVE.chart(job), scores]),
        Method("Choosing what to label", [verdict.detail, verdict.advice]),
    ]
    if has_classifier(job.results):
        kept = classifier_report(job)
        answer += [
            f"The classifier that is kept learnt from {found.data[-1].labels:,} rows that it chose.",
            *kept.answer,
        ]
        sections, others = chain(sections, kept.evidence), list(kept.findings)
    return Report(
        f"Does choosing what to label help to predict '{called(job.model['target'])}'?",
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


def class_predictions_report(job: Parent, fit: Parent | None = None) -> Report:
    found, every = result_of(job, ClassPredictions, MOST_TABLE_ROWS), job.results.document("result")["data"]
    counts = {name: sum(each["label"] == name for each in every) for name in found.decision_weights}
    shares = listed(
        (f"{count:,} as '{short(name)}'" for name, count in counts.items()), len(counts), quote=False
    )
    section = Section("The rows", [_labels(list(enumerate(found.data, 1)), len(every))])
    target = f" for '{called(fit.model['target'])}'" if fit else ""
    answer = f"Of {len(every):,} rows, the classifier{target} labels {shares}."
    return Report("Predicted classes", [answer], [section], found.findings)


def queries_report(job: Parent) -> Report:
    found = result_of(job, Queries)
    answer = (
        f"Of {found.candidates:,} rows, these {len(found.data):,} are the ones that the classifier is least "
        "sure of, and so most worth labelling: "
        f"rows {listed((each.row for each in found.data), len(found.data), quote=False)}."
    )
    section = Section("The rows", [_labels([(each.row, each) for each in found.data], len(found.data))])
    return Report("Rows to label next", [answer], [section], found.findings)
