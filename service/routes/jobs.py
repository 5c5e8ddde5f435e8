"""Submitting, following, listing, renaming, cancelling and deleting jobs."""

import asyncio
import json
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, Field, StringConstraints
from starlette.concurrency import run_in_threadpool

from riskfit.findings import Finding
from riskfit.jobs import Input, Sampler
from riskfit.records import Record
from service.api.auth import Identity
from service.api.computing.dispatch import light, until_disconnected
from service.api.creation import Creator
from service.api.dependencies import (
    After,
    AskedNaming,
    Caller,
    JobReference,
    Limit,
    Writer,
    find_job,
    read_job,
)
from service.api.openapi import example
from service.api.samples import DATASET_ID, INPUTS, MODEL, SAMPLER, sample_job
from service.api.submission import JobOptions, check, submit
from service.store import datasets, deletion, jobs
from service.store.allowance import is_light
from service.store.jobs import JobState
from service.store.pages import Page
from service.store.records import Job, JobModel, Renaming, Status

router = APIRouter(prefix="/jobs", tags=["jobs"])


class JobRequest(JobOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"dataset": DATASET_ID, "model": dict(MODEL)}]})

    dataset: str | None = Field(None, description="A dataset's ID. Only a Stan program can do without one.")
    model: JobModel = Field(description="What to fit. Its `kind` is `regression` unless given.")
    sampler: Sampler | None = Field(None, description="The seed, and how many draws to take.")


class Validation(Record):
    model: JobModel = Field(description="With every default filled in.")
    sampler: Sampler = Field(description="With every default filled in.")
    parameters: list[str] = Field(description="The names of the parameters that the fit would have.")
    inputs: list[Input] = Field(description="The columns, levels and ranges that prediction would take.")
    findings: list[Finding] = Field(description="What can be told before fitting.")


@router.post("", status_code=202, responses=example(sample_job(), 202))
def create_job(creator: Creator, body: JobRequest, response: Response) -> Job:
    """Checks the model against the data and queues it."""
    job = submit(creator, body.dataset, body.model, body.sampler, body, pointer="/model")
    response.headers["Location"] = job.links["self"]
    return job


@router.post(
    "/validate",
    responses=example(
        {"model": MODEL, "sampler": SAMPLER, "parameters": ["b_Intercept"], "inputs": INPUTS, "findings": []}
    ),
)
def validate_job(caller: Caller, body: JobRequest) -> Validation:
    """Makes the same checks as creating a job, and queues nothing."""
    checked = check(
        caller, body.dataset, body.model, body.sampler, body, pointer="/model", is_validation=True
    )
    return Validation(
        model=checked.resolved.spec.model_dump(mode="json"),
        sampler=checked.sampler,
        parameters=list(checked.resolved.parameters),
        inputs=list(checked.resolved.inputs),
        findings=list(checked.resolved.findings),
    )


def _metadata_filter(pair: str) -> tuple[str, list[Any]]:
    """Reads `key:value`. A URL cannot tell the text "7" from the number 7, so either matches."""
    key, text = pair.split(":", 1)
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # Raises for what none can hold.
        return key, [text, value]
    return key, [text]


@router.get("", responses=example({"data": [sample_job()], "next": None}))
@light
def list_jobs(
    caller: Caller,
    naming: AskedNaming,
    status: Annotated[Status | None, Query(description="Only the jobs in this state.")] = None,
    dataset: Annotated[str | None, Query(description="Only the jobs that run on this dataset.")] = None,
    kind: Annotated[str | None, Query(description="Only the jobs of this kind, such as `study`.")] = None,
    parent: Annotated[str | None, Query(description="Only the jobs that started from this one.")] = None,
    study: Annotated[str | None, Query(description="Only the jobs that this study asked for.")] = None,
    metadata: Annotated[
        list[Annotated[str, StringConstraints(pattern=":")]] | None,
        Query(max_length=20, description="`key:value`. Repeat it to ask for several at once."),
    ] = None,
    limit: Limit = 50,
    after: After = None,
) -> Page[Job]:
    """Newest first."""
    parent_id, owner_id = (reference and find_job(caller, reference).id for reference in (parent, study))
    asked = {
        "status": status,
        "dataset_id": dataset,
        "kind": kind,
        "parent_id": parent_id,
        "owner_id": owner_id,
    }
    equal = {column: value for column, value in asked.items() if value is not None}
    labels = [_metadata_filter(pair) for pair in metadata or ()]
    with caller.database.read() as connection:
        if dataset is not None:
            datasets.require_dataset(connection, caller.project, dataset)
        return jobs.list_jobs(connection, caller.project, equal, labels, naming, limit, after)


def _read_if_unrevoked(caller: Identity, state: JobState) -> Job:
    caller.require_unrevoked()
    return read_job(caller, state)


def _read_if_ended(caller: Identity, job_id: str) -> Job | None:
    return _read_if_unrevoked(caller, state) if (state := find_job(caller, job_id)).ended else None


async def _until_ended(caller: Identity, job_id: str) -> Job:
    with caller.backend.listener.watching(job_id, ends_only=True) as changed:
        while not (job := await run_in_threadpool(_read_if_ended, caller, job_id)):
            await changed.wait()
            changed.clear()
    return job


async def _wait(request: Request, caller: Identity, state: JobState, seconds: float) -> Job | None:
    with caller.backend.throttle.stream(caller.project):
        ended = asyncio.create_task(_until_ended(caller, state.id))
        abandoned = asyncio.create_task(until_disconnected(request.receive))
        try:
            await asyncio.wait([ended, abandoned], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return ended.result() if ended.done() else None
        finally:
            ended.cancel()
            abandoned.cancel()


@router.get("/{job_id}", responses=example(sample_job()))
@light
async def get_job(
    request: Request,
    caller: Caller,
    job_id: JobReference,
    wait: Annotated[
        float, Query(ge=0, le=60, description="Seconds to hold the answer until the job ends.")
    ] = 0,
) -> Job:
    """A job's status and progress. Once it has succeeded, `links` leads to its results."""
    state = await run_in_threadpool(find_job, caller, job_id)
    # A record that is too large to read here is read by a computing process, once the wait is over.
    if wait and not state.ended and is_light():
        ended = await _wait(request, caller, state, wait)
        return ended or await run_in_threadpool(_read_if_unrevoked, caller, state)
    return await run_in_threadpool(read_job, caller, state)


@router.patch("/{job_id}", responses=example(sample_job()))
@light
def rename_job(caller: Writer, job_id: JobReference, body: Renaming) -> Job:
    """Changes its `name`, in any state. Its ID and aliases stay."""
    state = find_job(caller, job_id)
    with caller.database.write() as connection:
        return jobs.rename_job(connection, caller.project, state.id, body.name)


@router.post("/{job_id}/cancel", responses=example(sample_job("cancelled")))
@light
def cancel_job(caller: Writer, job_id: JobReference) -> Job:
    """Stops a queued or running job for good, and a study's jobs with it. A repeat changes nothing."""
    state = find_job(caller, job_id)
    with caller.database.write() as connection:
        return jobs.cancel_job(connection, caller.project, state.id)


@router.delete("/{job_id}", status_code=204)
@light
def delete_job(
    caller: Writer,
    job_id: JobReference,
    cascade: Annotated[
        bool, Query(description="Also delete its aliases, unfinished jobs that need it, and a study's jobs.")
    ] = False,
) -> None:
    """Deletes a job with its results, stopping it if it runs."""
    state = find_job(caller, job_id)
    with caller.database.write() as connection:
        deletion.delete_job(connection, caller.project, state.id, cascade)
