"""Survival curves, median times and the risk by a given time."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from riskfit.analyses.regression.survival.curves import MOST_TIMES, Survival, Time, survival
from service.api.answers import answer, named
from service.api.dependencies import AskedInterval, FinishedJob, finished_job
from service.api.openapi import example
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_POINT = {
    "time": 1825.0,
    "at_risk": 122.0,
    "survival": {"mean": 0.78, "sd": 0.025, "median": 0.78, "lower": 0.73, "upper": 0.83},
    "risk": {"mean": 0.22, "sd": 0.025, "median": 0.22, "lower": 0.17, "upper": 0.27},
    "kaplan_meier": {"value": 0.77, "lower": 0.7, "upper": 0.83},
}
_CURVE = {
    "band": None,
    "observations": 205.0,
    "events": 57.0,
    "median": {"mean": 5600.0, "sd": 900.0, "median": 5500.0, "lower": 4200.0, "upper": 7800.0},
    "observed_median": None,
    "times": [_POINT],
    "points": [_POINT],
    "kaplan_meier": [{"time": 185.0, "survival": 0.995}],
}
_EXAMPLE = {"job": JOB_ID, "response": "days", "by": None, "data": [_CURVE], "notes": [], "findings": []}


@router.get("/jobs/{job_id}/survival", response_model=named(Survival), responses=example(_EXAMPLE))
def get_survival(
    job: Annotated[FinishedJob, finished_job()],
    interval: AskedInterval,
    by: Annotated[
        str | None, Query(max_length=2000, description="A column whose values each get a curve.")
    ] = None,
    times: Annotated[
        list[Time] | None,
        Query(
            max_length=MOST_TIMES,
            description="Each time by which to give the risk. By default one late in follow-up.",
        ),
    ] = None,
) -> Response:
    """The share still without the event over time, beside Kaplan-Meier's, with the median time and risks."""
    return answer(job, survival(job.as_parent(), by, times or (), interval))
