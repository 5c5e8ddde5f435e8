"""What a reader should know before trusting a classifier's scores."""

from collections.abc import Iterator

import numpy as np

from riskfit.arrays import Ints
from riskfit.classifiers.clusters import standard_error
from riskfit.classifiers.copies import copy_sets
from riskfit.classifiers.evaluation import Evaluation
from riskfit.classifiers.metrics import Answers
from riskfit.classifiers.problem import Problem
from riskfit.classifiers.spec import LabelledSpec
from riskfit.classifiers.splits import Split
from riskfit.design.wording import listed
from riskfit.findings import Finding

_FEW = 10
_MANY_COPIES = 0.1


def _copy_findings(problem: Problem, spec: LabelledSpec, split: Split) -> Iterator[Finding]:
    sets = copy_sets(problem.features, problem.labels, problem.features)
    if sets is None:
        return
    originals = problem.labels[np.unique(sets, return_index=True)[1]]
    repeated = 1 - np.bincount(originals, minlength=len(problem.classes)) / np.bincount(problem.labels)
    if (copied := np.isin(sets[split.test], sets[split.training]).mean()) > _MANY_COPIES:
        yield Finding(
            code="duplicate_rows",
            severity="warning",
            detail=f"{copied:.0%} of the held-out rows have an exact copy among the training rows, so the "
            "scores may measure memory.",
            advice="Remove the copies, or set `clusters` to the columns that say which rows are one case.",
        )
    elif not spec.split_by and repeated.max() > _MANY_COPIES:
        yield Finding(
            code="duplicate_rows",
            severity="warning",
            detail=f"{repeated.max():.0%} of the rows of class '{problem.classes[repeated.argmax()]}' repeat "
            "an earlier row. The probabilities count each copy as a case.",
            advice="Remove copies that are not cases of their own. A rare class needs no oversampling.",
        )


def split_findings(problem: Problem, spec: LabelledSpec, split: Split) -> Iterator[Finding]:
    tested = np.bincount(problem.labels[split.test])
    if tested.min() < _FEW:
        yield Finding(
            code="few_test_rows",
            severity="warning",
            detail=f"Class '{problem.classes[tested.argmin()]}' has only {tested.min()} held-out rows, so "
            "its scores and the macro averages are rough, and their intervals may be too narrow.",
            advice="Merge it with another class or gather more rows.",
        )
    groups = len(np.unique(problem.clusters.codes[split.test]))
    if problem.clusters.columns and groups < _FEW:
        yield Finding(
            code="few_test_groups",
            severity="warning",
            detail=f"Only {groups} of the groups of {listed(problem.clusters.columns)} are held out, so "
            "the intervals understate how much the scores vary between groups.",
            advice="Fit again with other seeds and compare the scores.",
        )
    yield from _copy_findings(problem, spec, split)


def _calibration_findings(answers: Answers, clusters: Ints, classes: list[str]) -> Iterator[Finding]:
    expected, observed = answers.probabilities.sum(axis=0), np.bincount(answers.labels)
    spread = np.sqrt(np.sum(answers.probabilities * (1 - answers.probabilities), axis=0))
    errors = np.eye(len(classes))[answers.labels] - answers.probabilities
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


def score_findings(evaluation: Evaluation, answers: Answers, clusters: Ints) -> Iterator[Finding]:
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
            advice="Compare macro F1 and recall. If only accuracy matters, use `decision: most_probable`.",
        )
    if evaluation.roc_auc > 0.995 and all(finding.severity != "critical" for finding in evaluation.findings):
        yield Finding(
            code="near_perfect",
            severity="warning",
            detail=f"An AUC of {evaluation.roc_auc:.3f} is rare for real outcomes. Several features together "
            "may give the target away.",
            advice="Check that the features at the top of `importances` are known before the outcome.",
        )
    yield from _calibration_findings(answers, clusters, evaluation.confusion.labels)
