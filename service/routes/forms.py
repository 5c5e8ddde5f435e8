"""What a frontend's forms need: whose key this is, what a typed number means, and a fit's unit."""

from typing import Annotated

from fastapi import APIRouter, Body, Response
from pydantic import Field

from riskfit.analyses.event_map.job import EVENT_MAP, as_regression
from riskfit.analyses.regression.outcome import outcome_name, outcome_of, usual_risk_by
from riskfit.analyses.regression.units import scale_of, scaled_label
from riskfit.charts.labels import labelled
from riskfit.model.design import stored_design
from riskfit.records import Record, Request
from riskfit.tables.reading.numbers import typed_numbers
from service.api.answers import answer, named
from service.api.computing.dispatch import light
from service.api.dependencies import Caller, FinishedJob, finished_job
from service.api.openapi import example
from service.api.samples import JOB_ID

router = APIRouter()


class KeyRights(Record):
    project: str = Field(description="The project whose datasets and jobs it reaches.")
    read_only: bool = Field(description="Whether it is barred from storing or changing anything.")


@router.get("/key", tags=["tokens"], responses=example({"project": "default", "read_only": False}))
@light
async def get_key(caller: Caller) -> KeyRights:
    """What the key that was sent may do."""
    return KeyRights(project=caller.project, read_only=caller.read_only)


class TypedNumbers(Request):
    texts: list[Annotated[str, Field(max_length=100)]] = Field(
        min_length=1, max_length=1000, description="Each as it was typed, such as `0,43` or `12%`."
    )


class ReadNumbers(Record):
    numbers: list[float | None] = Field(
        description="In the same order. Null where a text is not plainly one number."
    )


@router.post("/numbers", tags=["datasets"], responses=example({"numbers": [0.43, 0.12, None]}))
def read_numbers(
    caller: Caller, body: Annotated[TypedNumbers, Body(examples=[{"texts": ["0,43", "12%", "many"]}])]
) -> ReadNumbers:
    """Reads each text alone, as a cell of a file is read. One such as `1,500`, which may be 1.5, is null."""
    return ReadNumbers(numbers=typed_numbers(body.texts))


class Unit(Record):
    name: str = Field(description="What the figures are, once they are multiplied by `scale`.")
    scale: int = Field(description="What the report and plots multiply the API's rates by. 100 for percent.")
    is_percent: bool = Field(description="Whether they are then written as percentages.")
    risk_by: float | None = Field(description="For times to an event, the time by which the risk is given.")


_UNIT = {
    "job": JOB_ID,
    "name": "rate of deaths per 100,000 miles",
    "scale": 100_000,
    "is_percent": False,
    "risk_by": None,
}


@router.get("/jobs/{job_id}/unit", tags=["results"], response_model=named(Unit), responses=example(_UNIT))
def get_unit(job: Annotated[FinishedJob, finished_job("groups")]) -> Response:
    """How to show a regression's or a map's rates so that they can be read, and agree with its plots."""
    fit = as_regression(job.as_parent()) if job.kind is EVENT_MAP else job.as_parent()
    design, scale = stored_design(fit.results), scale_of(fit)
    label = scaled_label(outcome_of(design, None, risk_by=usual_risk_by(design)).label, scale)
    with labelled(job.record.model):
        name = outcome_name(label, design).removesuffix(",")
    scale = 100 if label.is_risk else scale
    return answer(job, Unit(name=name, scale=scale, is_percent=label.is_risk, risk_by=label.risk_by))
