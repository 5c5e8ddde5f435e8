"""The same model again, on other data or under other priors."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from riskfit.analyses import all_kinds
from riskfit.errors import InputError
from riskfit.jobs import Sampler
from service.api.creation import Creator
from service.api.dependencies import JobReference, find_job, read_job
from service.api.openapi import JOB_ID, example, sample_job
from service.api.submission import JobOptions, submit
from service.store.records import Job

router = APIRouter(tags=["jobs"])


class RefitRequest(JobOptions):
    dataset: str | None = Field(None, description="By default the parent's.")
    priors: dict[str, Any] | None = Field(
        None,
        description="Laid over the priors that the parent was submitted with. Null takes one away.",
        examples=[{"b": "normal(0, 2)"}],
    )
    sampler: Sampler | None = Field(None, description="By default the parent's, seed included.")


_UNCHANGED = RefitRequest()


def _with_priors(parent: Job, priors: dict[str, Any] | None) -> dict[str, Any]:
    model = parent.model_as_submitted
    if not priors:
        return model
    if "priors" not in all_kinds()[parent.kind].spec.model_fields:
        raise InputError("no_priors", f"A {parent.kind} job takes no priors. Leave them out.", "/priors")
    merged = (model.get("priors") or {}) | priors
    return model | {"priors": {key: prior for key, prior in merged.items() if prior is not None}}


@router.post(
    "/jobs/{job_id}/refits", status_code=202, responses=example(sample_job() | {"parent": JOB_ID}, 202)
)
def refit_job(
    creator: Creator, job_id: JobReference, response: Response, body: RefitRequest = _UNCHANGED
) -> Job:
    """A new job from `model_as_submitted`, so that defaults are worked out afresh from the data."""
    parent = read_job(creator.caller, find_job(creator.caller, job_id))
    dataset = parent.dataset if body.dataset is None else body.dataset
    model, sampler = _with_priors(parent, body.priors), body.sampler or parent.sampler
    job = submit(creator, dataset, model, sampler, body, refit_of=parent.id)
    response.headers["Location"] = job.links["self"]
    return job
