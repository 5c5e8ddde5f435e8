"""What a classifier or an active-learning replay has found."""

from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from riskfit.analyses.classifiers.classifier import require_classifier
from riskfit.analyses.classifiers.evaluation import Evaluation, Scores, Trials
from riskfit.analyses.classifiers.job import QUERIES
from riskfit.analyses.classifiers.learning_curve import METRICS, LearningCurve
from riskfit.analyses.classifiers.predictions import Queries, QueryOptions
from service.api.answers import DEFERRED, answer, ask, named, paged
from service.api.computing.dispatch import light
from service.api.creation import PossibleCreator
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import DataPaging
from service.api.samples import DATASET_ID, JOB_ID

router = APIRouter(tags=["classifiers"])

_TRIAL = {
    "number": 1,
    "algorithm": "logistic",
    "parameters": {"C": 1.0},
    "log_loss": 0.41,
    "macro_f1": 0.72,
    "roc_auc": 0.82,
    "chosen": True,
}
_EVALUATION = {
    **dict.fromkeys(Scores.model_fields, 0.8) | {"brier": 0.15, "log_loss": 0.44},
    "beta": 1.0,
    "intervals": {"macro_f1": {"lower": 0.72, "upper": 0.87}},
    "baseline": {**dict.fromkeys(Scores.model_fields, 0.5), "label": "0", "classes": []},
    "classes": [],
    "confusion": {"labels": ["0", "1"], "matrix": [[40, 10], [10, 40]]},
    "curves": {
        "roc": [],
        "precision_recall": [],
        "calibration": [],
        "loss": {"training": [0.52, 0.4, 0.37], "validation": [0.53, 0.42, 0.43], "best_epoch": 2},
    },
    "importances": [{"feature": "violation", "importance": 0.11, "lower": 0.07, "upper": 0.15}],
    "split": {"method": "stratified", "training_rows": 300, "test_rows": 100},
    "members": [_TRIAL],
    "decision_weights": {"0": 0.5, "1": 0.5},
}
_QUERY = {"row": 17, "score": 0.69, "label": "1", "probabilities": {"0": 0.51, "1": 0.49}}
_SCORES = {name: {"mean": 0.7, "sd": 0.03, "lower": 0.68, "upper": 0.72} for name in METRICS}
_NO_GAIN = {name: {"mean": 0.0, "sd": 0.03, "lower": -0.02, "upper": 0.02} for name in METRICS}
_CURVE = {
    "strategy": "entropy",
    "algorithm": "logistic",
    "repeats": 10,
    "pool_rows": 1000,
    "data": [{"labels": 500, "share": 0.5, "active": _SCORES, "random": _SCORES, "gain": _NO_GAIN}],
    "gain": _NO_GAIN,
    "all_labels": _SCORES,
    "baseline": _SCORES,
}
_COMMON = {"job": JOB_ID, "findings": []}


class QueryRequest(QueryOptions):
    dataset: str = Field(description="The ID of the rows that await labels.", examples=[DATASET_ID])


@router.get(
    "/jobs/{job_id}/evaluation", response_model=named(Evaluation), responses=example(_COMMON | _EVALUATION)
)
@light
def get_evaluation(job: Annotated[FinishedJob, finished_job("evaluation")]) -> Response:
    """How well a classifier did on rows that it never saw, beside always choosing the commonest class."""
    require_classifier(job.results)
    return answer(job, job.results.document("evaluation"))


@router.get(
    "/jobs/{job_id}/trials",
    response_model=named(Trials),
    responses=example({"job": JOB_ID, "method": "bayesian", "data": [_TRIAL]}),
)
@light
def list_trials(job: Annotated[FinishedJob, finished_job("trials")]) -> Response:
    """Every algorithm and setting that was tried, in order."""
    return answer(job, job.results.document("trials"))


@router.post(
    "/jobs/{job_id}/queries",
    response_model=paged(Queries),
    responses=example(_COMMON | {"strategy": "entropy", "candidates": 800, "data": [_QUERY]}) | DEFERRED,
)
def query_rows(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("queries")],
    body: QueryRequest,
    page: DataPaging,
) -> Response:
    """The unlabelled rows that the classifier is least sure of."""
    return ask(creation, job, QUERIES, body.model_dump(exclude={"dataset"}), body.dataset, page=page)


@router.get(
    "/jobs/{job_id}/learning-curve", response_model=named(LearningCurve), responses=example(_COMMON | _CURVE)
)
@light
def get_learning_curve(job: Annotated[FinishedJob, finished_job("learning-curve")]) -> Response:
    """Scores by the number of labels, for active learning and for labelling at random."""
    return answer(job, job.results.document("learning_curve"))
