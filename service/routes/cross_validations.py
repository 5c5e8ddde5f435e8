"""Scoring a regression by refitting it without some of its observations."""

from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from riskfit.analyses.regression.cross_validation.folds import CrossValidationOptions, CrossValidationSpec
from riskfit.analyses.regression.cross_validation.result import FoldRow, Work
from riskfit.jobs import Sampler
from service.api.answers import answer, paged
from service.api.creation import Creator
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import DataPaging
from service.api.samples import JOB_ID, sample_job
from service.api.submission import JobOptions, submit
from service.store.records import Job

router = APIRouter(tags=["results"])

_MODEL = {"kind": "cross_validation", "parent": JOB_ID, "folds": 10, "by": "region", "seed": 0}
_QUEUED = sample_job() | {
    "kind": _MODEL["kind"],
    "parent": JOB_ID,
    "model": _MODEL,
    "model_as_submitted": _MODEL,
}
_ROW = {"row": 1, "fold": 7, "elpd": -1.62, "repaired": False, "doubtful": False}
_FOLDS = {"refits": 12, "unconverged": 0, "repaired": 2, "unrepaired": 0, "mcse": 0.2, "data": [_ROW]}


class CrossValidationRequest(CrossValidationOptions, JobOptions):
    sampler: Sampler | None = Field(None, description="For each fold's refit. By default the parent's.")


class FoldRows(Work):
    data: list[FoldRow] = Field(description="A score for each row that was fitted.")


_DEFAULTS = CrossValidationRequest()


@router.post("/jobs/{job_id}/cross-validations", status_code=202, responses=example(_QUEUED, 202))
def cross_validate_job(
    creator: Creator,
    parent: Annotated[FinishedJob, finished_job("cross-validations")],
    response: Response,
    body: CrossValidationRequest = _DEFAULTS,
) -> Job:
    """A new job, whose `/loo` is the score. Jobs cross-validated alike can be compared."""
    options = body.model_dump(include=set(CrossValidationOptions.model_fields))
    spec = CrossValidationSpec(parent=parent.id, **options)
    job = submit(creator, parent.record.dataset, spec, body.sampler or parent.record.sampler, body)
    response.headers["Location"] = job.links["self"]
    return job


@router.get(
    "/jobs/{job_id}/folds", response_model=paged(FoldRows), responses=example({"job": JOB_ID} | _FOLDS)
)
def get_folds(job: Annotated[FinishedJob, finished_job("folds")], page: DataPaging) -> Response:
    """The work that a cross-validation took, and each row's fold and score."""
    return answer(job, {**job.results.document("work"), "data": job.results.frame("rows")}, page)
