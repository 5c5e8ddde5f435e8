"""What a time series will bring, and which of its recent periods are unusual."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from riskfit.analyses.time_series.alarms import FALSE_ALARM_RATE, USUAL_LAST, Alarms, read_alarms
from riskfit.analyses.time_series.clock import MOST_PERIODS
from riskfit.analyses.time_series.counts import counts_of
from riskfit.analyses.time_series.forecasts import ForecastOptions, Forecasts
from riskfit.analyses.time_series.job import FORECAST
from service.api.answers import DEFERRED, answer, ask, paged
from service.api.creation import PossibleCreator
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import DataPaging
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_COUNT = {"mean": 20.4, "sd": 5.1, "median": 20.0, "lower": 11.0, "upper": 31.0}
_FORECASTS = {
    "job": JOB_ID,
    "verdict": "For 2026-01, expect 20 (11 to 31) events in all, as a median and 95% interval. "
    "The chance of 25 or fewer is 84%.",
    "data": [{"time": "2026-01-01", "by": None, **_COUNT}],
    "totals": [],
    "total": _COUNT,
    "p_below_target": 0.84,
    "backtest": {
        "forecasts": 48,
        "horizon": 1,
        "level": 0.95,
        "coverage": 0.96,
        "mean_absolute_error": 4.1,
        "naive_error": 5.9,
        "verdict": "Tried on the past of this series, up to 1 month ahead, 95% intervals held 96% of 48 "
        "forecast counts.",
    },
    "findings": [],
}
_ALARM = {"time": "2025-12-01", "by": None, "observed": 39, "expected": _COUNT, "p": 0.002}
_ALARMS = {
    "job": JOB_ID,
    "verdict": "The counts for 2025-12 raise 1 alarm: 2025-12.",
    "false_alarm_rate": FALSE_ALARM_RATE,
    "data": [_ALARM | {"p_sustained": 0.03, "run": 3, "alarm": True, "reason": "sudden"}],
    "findings": [],
}


@router.post(
    "/jobs/{job_id}/forecasts", response_model=paged(Forecasts), responses=example(_FORECASTS) | DEFERRED
)
def forecast(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("forecasts")],
    body: Annotated[ForecastOptions, Body(examples=[{"horizon": 1, "target": 25}])],
    page: DataPaging,
) -> Response:
    """The counts of the coming periods and their total, with a back-test on the series' own past."""
    return ask(creation, job, FORECAST, body.model_dump(), smaller="ask for a shorter horizon", page=page)


@router.get("/jobs/{job_id}/alarms", response_model=paged(Alarms), responses=example(_ALARMS))
def get_alarms(
    job: Annotated[FinishedJob, finished_job("alarms")],
    page: DataPaging,
    last: Annotated[int, Query(ge=1, le=MOST_PERIODS, description="How many periods to give.")] = USUAL_LAST,
    false_alarm_rate: Annotated[
        float,
        Query(ge=0.001, le=0.5, description="The chance that an ordinary period has an alarm in any series."),
    ] = FALSE_ALARM_RATE,
) -> Response:
    """Each recent count against what the periods before it foretold."""
    return answer(job, read_alarms(counts_of(job.as_parent()), job.results, last, false_alarm_rate), page)
