"""Published estimates, pooled."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from riskfit.analyses.regression.pooling.studies import Pooled, pooled
from service.api.answers import answer, paged
from service.api.dependencies import AskedInterval, FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import DataPaging
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_STUDY = {
    "row": 1,
    "name": "Aronson 1948",
    "published": {"value": -0.89, "lower": -2.01, "upper": 0.23},
    "shrunken": {"mean": -0.8, "sd": 0.42, "median": -0.8, "lower": -1.65, "upper": 0.02},
    "weight": 0.05,
}
_EXAMPLE = {
    "job": JOB_ID,
    "response": "log_rr",
    "pooled": {"mean": -0.71, "sd": 0.2, "median": -0.71, "lower": -1.11, "upper": -0.33},
    "p_above_zero": 0.001,
    "between_sd": {"mean": 0.6, "sd": 0.17, "median": 0.57, "lower": 0.35, "upper": 0.99},
    "i_squared": {"mean": 0.92, "sd": 0.04, "median": 0.93, "lower": 0.82, "upper": 0.97},
    "new_study": {"mean": -0.71, "sd": 0.65, "median": -0.71, "lower": -2.04, "upper": 0.59},
    "ratio": {
        "pooled": {"mean": 0.5, "sd": 0.1, "median": 0.49, "lower": 0.33, "upper": 0.72},
        "new_study": {"mean": 0.61, "sd": 0.5, "median": 0.49, "lower": 0.13, "upper": 1.8},
    },
    "data": [_STUDY],
    "findings": [],
}


@router.get("/jobs/{job_id}/pooled", response_model=paged(Pooled), responses=example(_EXAMPLE))
def get_pooled(
    job: Annotated[FinishedJob, finished_job()],
    interval: AskedInterval,
    page: DataPaging,
    log: Annotated[
        bool | None,
        Query(
            description="Whether the estimates are natural logarithms of ratios. "
            "By default their name decides."
        ),
    ] = None,
) -> Response:
    """For a model with `se()`: the pooled effect, the spread between studies, and a new study's effect."""
    return answer(job, pooled(job.as_parent(), log, interval), page)
