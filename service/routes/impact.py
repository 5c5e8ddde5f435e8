"""What a measure did, as a before-and-after job or a time series found it."""

from typing import Annotated

from fastapi import APIRouter, Response

from riskfit.analyses.before_after.impact import Impact, read_impact
from riskfit.analyses.time_series.counts import counts_of
from riskfit.analyses.time_series.impact import SeriesImpact, read_series_impact
from riskfit.analyses.time_series.job import TIME_SERIES
from service.api.answers import answer, paged
from service.api.dependencies import AskedInterval, FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import Paging, paging
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_EFFECT = {
    "periods": 4,
    "observed": 70,
    "expected_without": {"mean": 100.6, "sd": 13.0, "median": 100.0, "lower": 77.0, "upper": 128.0},
    "cmf": {"mean": 0.71, "sd": 0.1, "median": 0.7, "lower": 0.52, "upper": 0.93},
    "prevented": {"mean": 30.6, "sd": 13.0, "median": 30.0, "lower": 7.0, "upper": 58.0},
    "p_reduction": 0.993,
}
_EXAMPLE = {
    "job": JOB_ID,
    **_EFFECT,
    "verdict": "Allowing for the general trend and for regression to the mean, the risk at the treated sites "
    "fell: -30% (95% interval -48% to -7%).",
    "reference_sites": 80,
    "sites": [{"site": "S014", **_EFFECT}],
    "findings": [],
}


@router.get("/jobs/{job_id}/impact", response_model=paged(Impact, SeriesImpact), responses=example(_EXAMPLE))
def get_impact(
    job: Annotated[FinishedJob, finished_job("impact")],
    interval: AskedInterval,
    page: Annotated[Paging, paging("sites", "data")],
) -> Response:
    """What the treated sites or series had against what they would have had, overall and for each."""
    if job.kind is TIME_SERIES:
        return answer(job, read_series_impact(counts_of(job.as_parent()), job.results, interval), page)
    return answer(job, read_impact(job.results, interval), page)
