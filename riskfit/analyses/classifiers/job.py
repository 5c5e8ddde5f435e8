"""The classifier job, the active-learning replay, and the question of which rows to label next."""

from typing import Literal

import polars as pl
from pydantic import Field

from riskfit.analyses import Kind, PredictionMethod
from riskfit.analyses.classifiers.checks import check
from riskfit.analyses.classifiers.classifier import Classifier, load_classifier
from riskfit.analyses.classifiers.labelled_table import check_parameters, resolve_split
from riskfit.analyses.classifiers.learning_curve import plan_replay
from riskfit.analyses.classifiers.plots import LEARNING_CURVE, PLOTS
from riskfit.analyses.classifiers.predictions import (
    ClassPredictions,
    Queries,
    QueryOptions,
    check_rows,
    predict,
    rank_queries,
)
from riskfit.analyses.classifiers.report import (
    class_predictions_report,
    classifier_report,
    queries_report,
    replay_report,
)
from riskfit.analyses.classifiers.spec import CLASSIFYING, ActiveLearningSpec, ClassifierSpec
from riskfit.analyses.questions import QuestionSpec, question
from riskfit.errors import InputError
from riskfit.jobs import Parent, Resolved, Result, Task

# A row's walk down one tree costs about as much as this many draws of a regression.
_DRAWS_PER_TREE = 4
_LEAST_DRAWS = 100


def _resolve_classifier(task: Task[ClassifierSpec]) -> Resolved[ClassifierSpec]:
    check_parameters(task.spec, task.spec.algorithms)
    spec = resolve_split(task.table, task.spec)
    prepared = check(task.table, spec, task.sampler.seed)
    return Resolved(spec, inputs=prepared.inputs, findings=prepared.findings)


def _run_classifier(task: Task[ClassifierSpec]) -> Result:
    from threadpoolctl import threadpool_limits

    from riskfit.analyses.classifiers.training import train_and_evaluate

    # One thread leaves the other cores to other jobs, and keeps sums, and so results, the same for a seed.
    with threadpool_limits(1):
        return train_and_evaluate(task)


def _resolve_replay(task: Task[ActiveLearningSpec]) -> Resolved[ActiveLearningSpec]:
    check_parameters(task.spec, [task.spec.algorithm])
    spec = resolve_split(task.table, task.spec)
    prepared = plan_replay(task.table, spec, task.sampler.seed).prepared
    return Resolved(spec, inputs=prepared.inputs, findings=prepared.findings)


def _run_replay(task: Task[ActiveLearningSpec]) -> Result:
    from threadpoolctl import threadpool_limits

    from riskfit.analyses.classifiers.replay import replay

    with threadpool_limits(1):
        return replay(task)


class QueriesSpec(QuestionSpec, QueryOptions):
    kind: Literal["queries"] = Field("queries", description="A large request for the rows to label next.")


def _classifier(parent: Parent) -> Classifier:
    if parent.model["kind"] not in CLASSIFYING:
        detail = f"Job {parent.id} is a {parent.model['kind']} job, and only a classifier answers queries."
        raise InputError("not_a_classifier", detail, "/parent")
    return load_classifier(parent.results)


def _queries(parent: Parent, table: pl.DataFrame, spec: QueriesSpec) -> Queries:
    return rank_queries(_classifier(parent), table, spec)


def _check_queries(parent: Parent, table: pl.DataFrame, spec: QueriesSpec) -> None:
    check_rows(_classifier(parent).recipe, table, spec.keep)


def _query_cells(parent: Parent, table: pl.DataFrame, spec: QueriesSpec) -> int:
    return table.height * max(_DRAWS_PER_TREE * _classifier(parent).trees, _LEAST_DRAWS)


CLASSIFIER = Kind(
    name="classifier",
    spec=ClassifierSpec,
    resolve=_resolve_classifier,
    run=_run_classifier,
    routes=("evaluation", "trials", "predictions", "queries", "hfacs"),
    plots=PLOTS,
    report=classifier_report,
    prediction=PredictionMethod(ClassPredictions, predict, class_predictions_report),
)
ACTIVE_LEARNING = Kind(
    name="active_learning",
    spec=ActiveLearningSpec,
    resolve=_resolve_replay,
    run=_run_replay,
    routes=("learning-curve", "evaluation", "predictions", "queries", "hfacs"),
    plots=(LEARNING_CURVE, *PLOTS),
    report=replay_report,
    prediction=CLASSIFIER.prediction,
)
QUERIES = question(QueriesSpec, _queries, lambda: [Queries], queries_report, _check_queries, _query_cells)
KINDS = (CLASSIFIER, ACTIVE_LEARNING, QUERIES)
