"""What a change-point job found."""

from typing import Annotated

from fastapi import APIRouter, Response

from riskfit.analyses.change_points.changes import Changes, read_changes
from service.api.answers import answer, named
from service.api.dependencies import AskedInterval, FinishedJob, finished_job
from service.api.openapi import example
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_CHANGE = {
    "mode": 2001,
    "lower": 2000,
    "upper": 2001,
    "probabilities": [{"time": 2000, "probability": 0.1}, {"time": 2001, "probability": 0.9}],
    "before": {"mean": 3.0, "sd": 0.15, "median": 3.0, "lower": 2.7, "upper": 3.3},
    "after": {"mean": 1.5, "sd": 0.1, "median": 1.5, "lower": 1.3, "upper": 1.7},
    "ratio": {"mean": 0.5, "sd": 0.04, "median": 0.5, "lower": 0.42, "upper": 0.58},
}
_EXAMPLE = {
    "job": JOB_ID,
    "explanation": "changes",
    "verdict": "The rate changed abruptly (probability 98%).",
    "counts": [{"changes": 0, "probability": 0.02}, {"changes": 1, "probability": 0.98}],
    "trend_probability": 0.01,
    "wandering_probability": 0.01,
    "season_probability": None,
    "data": [_CHANGE],
    "trend": None,
    "rate": None,
    "findings": [],
}


@router.get("/jobs/{job_id}/changes", response_model=named(Changes), responses=example(_EXAMPLE))
def get_changes(job: Annotated[FinishedJob, finished_job("changes")], interval: AskedInterval) -> Response:
    """Whether the rate changed, when and by how much. A change's time is the last time of the old rate."""
    return answer(job, read_changes(job.results, interval))
