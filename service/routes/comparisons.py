"""Several models of the same observations, side by side."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from riskfit.charts.loo import comparison_chart
from riskfit.errors import InputError
from riskfit.posterior.comparison import Comparison, compare
from service.api.auth import Identity
from service.api.charts import CHART, ChartFormat, VegaLite, chart_bytes, chart_response
from service.api.dependencies import Caller, FinishedJob, load_finished
from service.api.openapi import COMPARISON, example
from service.store.records import Job

router = APIRouter(tags=["results"])

MOST_JOBS = 20


Jobs = Annotated[list[str], Query(description="IDs or aliases, between commas.")]


def _finished(caller: Identity, jobs: list[str]) -> list[FinishedJob]:
    references = {reference.strip() for listed in jobs for reference in listed.split(",")} - {""}
    if len(references) > MOST_JOBS:
        raise InputError("invalid_comparison", f"Compare at most {MOST_JOBS} jobs at a time.", "/jobs")
    return [load_finished(caller, reference) for reference in sorted(references)]


def _label(job: Job) -> str:
    model = job.model
    return job.name or (f"{model['family']}: {model['formula']}" if "formula" in model else job.id)


@router.get("/comparisons", responses=example(COMPARISON))
def compare_jobs(caller: Caller, jobs: Jobs) -> Comparison:
    """Which model best predicts observations that it has not seen, where the data can tell."""
    return compare({job.id: job.results for job in _finished(caller, jobs)})


@router.get("/comparisons/plot", response_model=VegaLite, responses=CHART, tags=["plots and reports"])
def plot_comparison(caller: Caller, jobs: Jobs, format: ChartFormat = "vega-lite") -> Response:
    """Each model's score less the highest. Models go by their jobs' names, or else their formulas."""
    finished = _finished(caller, jobs)
    found = compare({job.id: job.results for job in finished})
    chart = comparison_chart(found, {job.id: _label(job.record) for job in finished})
    return chart_response(chart_bytes(caller.backend, chart, format), format)
