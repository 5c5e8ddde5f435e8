"""Several jobs side by side: how well they predict, and what they estimate."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Response

from riskfit.analyses.classifiers.comparison import (
    ClassifierComparison,
    classifiers_chart,
    compare_classifiers,
)
from riskfit.analyses.classifiers.spec import CLASSIFYING
from riskfit.analyses.side_by_side import SideBySide, side_by_side, side_by_side_chart
from riskfit.charts.job_labels import job_labels
from riskfit.charts.labels import labelled
from riskfit.charts.loo import comparison_chart
from riskfit.errors import InputError
from riskfit.posterior.comparison import Comparison, compare, require_several
from riskfit.posterior.estimates import Interval
from service.api.auth import Identity
from service.api.charts import CHART, ChartFormat, VegaLite, drawn
from service.api.dependencies import AskedInterval, Caller, FinishedJob, between_commas, load_finished
from service.api.openapi import example
from service.api.samples import COMPARISON, JOB_ID

router = APIRouter(tags=["results"])

MOST_JOBS = 20
_ESTIMATE = {"mean": 1.2, "sd": 0.15, "median": 1.2, "lower": 0.95, "upper": 1.5}
_PARAMETER = {"name": "sd_maker__Intercept", "job": JOB_ID, "label": "sd: normal(0, 0.6)", "shift": 0}

Jobs = Annotated[list[str], Query(description="IDs or aliases, between commas.")]
Parameters = Annotated[
    list[str] | None,
    Query(
        description="Names, or stems such as `r_site`. By default all but group effects and smooths' weights."
    ),
]


def _finished(caller: Identity, jobs: list[str], link: str | None = None) -> list[FinishedJob]:
    references = dict.fromkeys(between_commas(jobs))
    references.pop("", None)
    if len(references) > MOST_JOBS:
        raise InputError("invalid_comparison", f"Compare at most {MOST_JOBS} jobs at a time.", "/jobs")
    found = {job.id: job for job in (load_finished(caller, reference, link) for reference in references)}
    require_several(found)
    return list(found.values())


def _labels(finished: Sequence[FinishedJob]) -> dict[str, str]:
    return job_labels({job.id: (job.record.name, job.record.model_as_submitted) for job in finished})


def _scores(finished: Sequence[FinishedJob]) -> Comparison:
    ordered = sorted(finished, key=lambda job: job.id)
    if any(job.record.kind in CLASSIFYING for job in ordered):
        return compare_classifiers([job.as_parent() for job in ordered])
    return compare({job.id: job.results for job in ordered})


@router.get("/comparisons", responses=example(COMPARISON))
def compare_jobs(caller: Caller, jobs: Jobs) -> ClassifierComparison | Comparison:
    """Which model or classifier best predicts observations that it has not seen, where the data can tell."""
    return _scores(_finished(caller, jobs))


@router.get("/comparisons/plot", response_model=VegaLite, responses=CHART, tags=["plots and reports"])
def plot_comparison(caller: Caller, jobs: Jobs, format: ChartFormat = "vega-lite") -> Response:
    """Each one's score less the highest. Jobs go by their names, or else by what sets them apart."""
    finished = _finished(caller, jobs)
    found, labels = _scores(finished), _labels(finished)
    chart = (
        classifiers_chart(found, labels)
        if isinstance(found, ClassifierComparison)
        else comparison_chart(found, labels)
    )
    return drawn(caller.backend, chart, format)


def _side_by_side(
    caller: Identity, jobs: list[str], wanted: list[str] | None, interval: Interval
) -> SideBySide:
    finished = _finished(caller, jobs, "summary")
    return side_by_side([job.as_parent() for job in finished], _labels(finished), wanted or (), interval)


@router.get("/comparisons/parameters", responses=example({"data": [_PARAMETER | _ESTIMATE], "findings": []}))
def compare_parameters(
    caller: Caller, jobs: Jobs, interval: AskedInterval, parameters: Parameters = None
) -> SideBySide:
    """The parameters of several fits in one table, as under other priors, terms or data."""
    return _side_by_side(caller, jobs, parameters, interval)


@router.get(
    "/comparisons/parameters/plot", response_model=VegaLite, responses=CHART, tags=["plots and reports"]
)
def plot_parameters(
    caller: Caller,
    jobs: Jobs,
    interval: AskedInterval,
    parameters: Parameters = None,
    format: ChartFormat = "vega-lite",
) -> Response:
    """The same as a plot, with a panel for each parameter."""
    found = _side_by_side(caller, jobs, parameters, interval)
    with labelled(_finished(caller, jobs, "summary")[0].record.model):
        chart = side_by_side_chart(found, interval.level)
    return drawn(caller.backend, chart, format)
