"""How much a fit owes to its priors."""

from typing import Annotated

from fastapi import APIRouter, Response

from riskfit.analyses.regression.sensitivity import question
from riskfit.analyses.regression.sensitivity.assessment import baseline_of
from riskfit.analyses.regression.sensitivity.result import Baseline, Sensitivity
from service.api.answers import DEFERRED, ask, paged
from service.api.creation import PossibleCreator
from service.api.dependencies import Classes, FinishedJob, find_job, finished_job, load_finished, read_job
from service.api.openapi import example
from service.api.paging import Paging, paging
from service.api.samples import JOB_ID, SENSITIVITY

router = APIRouter(tags=["results"])

_EXAMPLE = {"job": JOB_ID, **SENSITIVITY}


def _baseline(job: FinishedJob) -> Baseline | None:
    """None unless the job refits one that has succeeded, and that the caller may read."""
    if job.record.parent is None or job.caller.only_job is not None:
        return None
    parent = read_job(job.caller, find_job(job.caller, job.record.parent))
    if (parent.kind, parent.status) != (job.record.kind, "succeeded"):
        return None
    results = load_finished(job.caller, parent.id).results
    return baseline_of(parent.id, results, parent.dataset == job.record.dataset)


@router.get(
    "/jobs/{job_id}/sensitivity", response_model=paged(Sensitivity), responses=example(_EXAMPLE) | DEFERRED
)
def get_sensitivity(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("sensitivity")],
    classes: Classes,
    page: Annotated[Paging, paging("parameters")],
) -> Response:
    """Each parameter's sensitivity to the priors and the data and, for a refit, its shift from the parent."""
    options = {"classes": classes, "baseline": _baseline(job)}
    return ask(
        creation,
        job,
        question.SENSITIVITY,
        options,
        smaller="leave out any group effects with `class`",
        page=page,
    )
