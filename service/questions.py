"""Putting a question to a job: a 200 with the answer or, past the limit of size, a 202 with a job."""

from typing import Any

import polars as pl
from fastapi import Response

from riskfit.posterior.questions import MOST_CELLS_AT_ONCE, Question, Spec
from riskfit.tables.keys import check_codes
from service.answers import answer
from service.creation import Creation
from service.dependencies import FinishedJob, load_table, merged_spellings
from service.openapi import Responses, example
from service.problems import ProblemError
from service.samples import sample_job
from service.store.records import Job
from service.submission import submit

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
) -> Response:
    """`options` fill the question's spec. `data` is a dataset's ID or a table; by default the job's own.

    `smaller` tells a caller how to make the question smaller, where that can be done.
    """
    parent, spec = job.as_parent(), question.spec.model_validate({**options, "parent": job.id})
    if data is None:
        data, table = job.record.dataset, job.table()
    else:
        table = load_table(job.caller, data) if isinstance(data, str) else data
        if isinstance(data, str):
            labels = [
                each.name for each in job.record.inputs if each.levels is not None or each.type == "text"
            ]
            check_codes(labels, merged_spellings(job.caller, data), "/dataset")
    if (cells := question.cells(parent, table, spec)) <= MOST_CELLS_AT_ONCE:
        return answer(job, question.answer(parent, table, spec))
    if job.caller.read_only:
        detail = (
            f"This question is {cells / MOST_CELLS_AT_ONCE:,.0%} of the largest that is answered at once, so "
            "it needs a job, which a read-only key cannot create. "
            f"Use a key that can write{f', or {smaller}' if smaller else ''}."
        )
        raise ProblemError(403, "read_only", detail)
    queued = submit(creation, data, spec, job.record.sampler)
    return Response(queued.model_dump_json(), 202, {"Location": queued.links["self"]}, "application/json")
