"""The same model again, on other data or under other priors."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from riskfit.analyses import all_kinds
from riskfit.errors import InputError
from riskfit.jobs import Sampler
from service.api.creation import Creator
from service.api.dependencies import JobReference, find_job, read_job
from service.api.openapi import example
from service.api.samples import JOB_ID, sample_job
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
    data: dict[str, Any] | None = Field(
        None, description="For a Stan program: laid over the `data` that it was submitted with, likewise."
    )
    sampler: Sampler | None = Field(None, description="By default the parent's, seed included.")


_UNCHANGED = RefitRequest()


def _revised(parent: Job, body: RefitRequest) -> dict[str, Any]:
    model = parent.model_as_submitted
    for field, changes in (("priors", body.priors), ("data", body.data)):
        if not changes:
            continue
        if field not in all_kinds()[parent.kind].spec.model_fields:
            detail = f"A {parent.kind} job takes no {field}. Leave them out."
            raise InputError("no_priors" if field == "priors" else "bad_option", detail, f"/{field}")
        merged = (model.get(field) or {}) | changes
        model = model | {field: {key: value for key, value in merged.items() if value is not None}}
    return model


@router.post(
    "/jobs/{job_id}/refits", status_code=202, responses=example(sample_job() | {"parent": JOB_ID}, 202)
)
def refit_job(
    creator: Creator, job_id: JobReference, response: Response, body: RefitRequest = _UNCHANGED
) -> Job:
    """A new job from `model_as_submitted`, so that defaults are worked out afresh from the data."""
    parent = read_job(creator.caller, find_job(creator.caller, job_id))
    dataset = parent.dataset if body.dataset is None else body.dataset
    model, sampler = _revised(parent, body), body.sampler or parent.sampler
    job = submit(creator, dataset, model, sampler, body, refit_of=parent.id)
    response.headers["Location"] = job.links["self"]
    return job
