"""Predictions for new rows, and the answers to questions that became jobs."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import or_
from typing import Annotated, Any, Literal, Self, cast

from fastapi import APIRouter, Response
from pydantic import Field, create_model, model_validator
from starlette.concurrency import run_in_threadpool

from riskfit.analyses import all_kinds
from riskfit.analyses.predictions import PredictionOptions, Predictions
from riskfit.analyses.questions import PREDICTION, Question, stored_answer
from riskfit.analyses.stan_programs.predictions import GENERATED_QUANTITY, ProgramOptions
from riskfit.errors import InputError
from riskfit.posterior.stored import fit_findings
from service.api.answers import DEFERRED, MOST_LIGHT_CELLS, answer, ask, json_response, paged
from service.api.computing.dispatch import light
from service.api.creation import Creation, PossibleCreator
from service.api.dependencies import FinishedJob, finished_job
from service.api.new_rows import Rows, are_few, batch_key, table_for
from service.api.openapi import example
from service.api.paging import DataPaging, Paging, paging
from service.api.samples import JOB_ID
from service.store.allowance import is_light, leave_light_work

router = APIRouter(tags=["results"])

_ESTIMATE = {"mean": 3.2, "sd": 0.4, "median": 3.2, "lower": 2.5, "upper": 4.0}
_ANSWER = {"job": JOB_ID, "type": "mean", "data": [_ESTIMATE], "findings": []}


def _kind_field(name: str) -> Any:
    return Literal[name], Field(description="The kind of question that this answers.")


_RESULTS = [
    create_model(f"{record.__name__}Result", __base__=paged(record), kind=_kind_field(kind.name))
    for kind in all_kinds().values()
    if isinstance(kind, Question)
    for record in kind.records()
]


class PredictionRequest(PredictionOptions, ProgramOptions):
    rows: list[dict[str, Any]] | None = Field(
        None, min_length=1, description="Objects keyed by column.", examples=[[{"lit": 1, "region": "North"}]]
    )
    dataset: str | None = Field(None, description="A dataset's ID, in place of `rows`.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        # A program's own rows, or its `data`, can take their place.
        sources = (self.rows is not None) + (self.dataset is not None)
        if sources > 1 or not (sources or self.data or self.variable):
            raise ValueError("Give either `rows` or `dataset`.")
        return self


def _is_small(job: FinishedJob, body: PredictionRequest) -> bool:
    method, sampler = job.kind.prediction, job.record.sampler
    if method is None or not method.is_batchable or not are_few(body.rows) or body.aggregate:
        return False
    layers = 1 + len(job.record.model.get("levels") or ())
    return len(body.rows or ()) * layers * sampler.chains * sampler.draws <= MOST_LIGHT_CELLS


def _predict(creation: Creation, job: FinishedJob, body: PredictionRequest, page: Paging) -> Response:
    data = body.dataset if body.rows is None else table_for(job, body.rows)
    question: Question[Any] = GENERATED_QUANTITY if "program" in job.record.model else PREDICTION
    options = body.model_dump(include=set(question.spec.model_fields), exclude_unset=True)
    return ask(creation, job, question, options, data, page=page)


def _predict_batch(job: FinishedJob, options: PredictionOptions, rows: Rows) -> Sequence[Predictions | None]:
    """Predicts several callers' rows. If there is an error or a finding, each row must be redone alone."""
    assert job.kind.prediction is not None
    try:
        found = cast(Predictions, job.kind.prediction.answer(job.as_parent(), table_for(job, rows), options))
    except InputError:
        return [None] * len(rows)
    if len(rows) > 1 and found.findings != fit_findings(job.results):
        return [None] * len(rows)
    return [found.model_copy(update={"data": [each]}) for each in found.data]


async def _predict_in_batch(job: FinishedJob, body: PredictionRequest) -> Predictions | None:
    """Predicts a single row in a batch with other callers' rows, or gives None if it must go alone."""
    is_random = body.type == "outcome" or body.new_groups == "sample"
    if is_random or not body.rows or len(body.rows) > 1 or not (columns := batch_key(job, body.rows[0])):
        return None
    key = job.id, body.model_dump_json(exclude={"rows"}), columns
    work = partial(_predict_batch, job, body)
    return await job.caller.backend.batcher.run_batched(job.caller.project, key, body.rows[0], work)


@router.post(
    "/jobs/{job_id}/predictions",
    response_model=paged(*PREDICTION.records()),
    responses=example(_ANSWER) | DEFERRED,
)
@light
async def predict(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("predictions")],
    body: PredictionRequest,
    page: DataPaging,
) -> Response:
    """What the model expects for each row, or for totals of rows. A Stan program's answer is always a job."""
    if (body.data or body.variable) and "program" not in job.record.model:
        name = "data" if body.data else "variable"
        raise InputError("bad_option", f"Only a Stan program takes `{name}`.", f"/{name}")
    if not is_light() or not _is_small(job, body):
        leave_light_work()
        return await run_in_threadpool(_predict, creation, job, body, page)
    if shared := await _predict_in_batch(job, body):
        return answer(job, shared, page)
    return await job.caller.backend.batcher.run(
        job.caller.project, partial(_predict, creation, job, body, page)
    )


@router.get(
    "/jobs/{job_id}/result",
    response_model=reduce(or_, _RESULTS),
    responses=example({"kind": "prediction", **_ANSWER}),
)
@light
def get_result(
    job: Annotated[FinishedJob, finished_job("result")],
    page: Annotated[Paging, paging("data", "parameters", "groups")],
) -> Response:
    """The answer to a question too large to answer at once. `kind` says of what, and `job` of whom."""
    return json_response({"kind": job.record.kind, **page.of(stored_answer(job.results))})
