"""Answers to questions about a finished job. Each names the job that gave it.

@router.get("/jobs/{job_id}/checks", response_model=named(Checks), responses=example({...}))
def get_checks(job: Annotated[FinishedJob, finished_job("checks")]) -> Response:
    return answer(job, job.results.document("checks"))
"""

from collections.abc import Mapping
from functools import cache, reduce
from operator import or_
from typing import Any

import polars as pl
from fastapi import Response
from pydantic import Field, create_model
from pydantic_core import to_json

from riskfit.analyses.questions import MOST_CELLS_AT_ONCE, Question, Spec
from riskfit.listing import as_content
from riskfit.records import Record, json_parts
from riskfit.tables.keys import check_codes
from service.api.creation import Creation
from service.api.dependencies import FinishedJob, load_table, merged_spellings
from service.api.errors import ProblemError
from service.api.openapi import Responses, example
from service.api.paging import WHOLE, NextPage, Paging
from service.api.samples import sample_job
from service.api.submission import submit
from service.store.allowance import leave_light_work
from service.store.records import Job

# Rows × draws that take about a millisecond.
MOST_LIGHT_CELLS = 50_000


@cache
def _named(record: type[Record], is_paged: bool = False) -> type[Record]:
    job = Field(description="The ID of the job that gave this answer, even where an alias was asked.")
    fields: dict[str, Any] = {"job": (str, job)} | ({"next": (NextPage, None)} if is_paged else {})
    return create_model(f"{record.__name__}Answer", __base__=record, __doc__=record.__doc__, **fields)


def named(*records: type[Record]) -> Any:
    """A route's `response_model`: any of these records, with a field `job`."""
    return reduce(or_, map(_named, records))


def paged(*records: type[Record]) -> Any:
    """The same with a field `next`, for a route that takes a `Paging`."""
    return reduce(or_, (_named(record, True) for record in records))


def json_response(content: Any) -> Response:
    """Sends JSON without validating it, which was done when it was made and is slow for a large answer."""
    has_frames = isinstance(content, dict) and any(
        isinstance(each, pl.DataFrame) for each in content.values()
    )
    body = b"".join(json_parts(content)) if has_frames else to_json(content, inf_nan_mode="null")
    return Response(body, media_type="application/json")


def answer(job: FinishedJob, content: Record | Mapping[str, Any], page: Paging = WHOLE) -> Response:
    """The content may hold data frames, each of which becomes a list of rows."""
    whole = as_content(content) if isinstance(content, Record) else content
    return json_response({"job": job.id, **page.of(whole)})


_BECOMES_A_JOB = "A question too large to answer at once becomes a job, whose `/result` is the answer."

# For the `responses=` of a route that calls `ask`.
DEFERRED: Responses = {202: {"model": Job, "description": _BECOMES_A_JOB, **example(sample_job(), 202)[202]}}


def ask(
    creation: Creation,
    job: FinishedJob,
    question: Question[Spec],
    options: dict[str, Any],
    data: str | pl.DataFrame | None = None,
    smaller: str | None = "ask about fewer rows at a time",
    page: Paging = WHOLE,
) -> Response:
    """`options` fill the question's spec. `data` is a dataset's ID or a table; by default the job's own.

    `smaller` tells a caller how to make the question smaller, where that can be done.
    """
    parent, spec = job.as_parent(), question.spec.model_validate({**options, "parent": job.id})
    if isinstance(data, str):
        labels = [each.name for each in job.record.inputs if each.levels is not None or each.type == "text"]
        check_codes(labels, merged_spellings(job.caller, data), "/dataset")
    if question.needs_worker:
        excess, smaller = "runs a compiled program", None
    elif creation.is_lean:
        excess = "takes more memory than the API has"
    else:
        table = (
            job.table() if data is None else load_table(job.caller, data) if isinstance(data, str) else data
        )
        if (cells := question.cells(parent, table, spec)) > MOST_LIGHT_CELLS:
            leave_light_work()
        if cells <= MOST_CELLS_AT_ONCE:
            return answer(job, question.answer(parent, table, spec), page)
        excess = f"is {cells / MOST_CELLS_AT_ONCE:,.0%} of the largest that is answered at once"
    if job.caller.read_only:
        detail = (
            f"This question {excess}, so it needs a job, which a read-only key cannot create. "
            f"Use a key that can write{f', or {smaller}' if smaller else ''}."
        )
        raise ProblemError(403, "read_only", detail)
    return deferred(submit(creation, job.record.dataset if data is None else data, spec, job.record.sampler))


def deferred(queued: Job) -> Response:
    return Response(queued.model_dump_json(), 202, {"Location": queued.links["self"]}, "application/json")
