"""The HFACS hierarchy, reports on data that is coded with it, and the factors that occur together."""

from typing import Annotated

from fastapi import APIRouter, Response

from riskfit.analyses.classifiers.co_occurrence import (
    CoOccurrence,
    CoOccurrenceQuestion,
    co_occurrence,
    co_occurrence_chart,
)
from riskfit.analyses.classifiers.hfacs import HfacsQuestion, HfacsReport, Taxonomy, hfacs_report, taxonomy
from riskfit.charts.labels import labelled
from service.api.answers import answer, json_response, named
from service.api.charts import CHART, ChartFormat, VegaLite, drawn
from service.api.computing.dispatch import light
from service.api.dependencies import Caller, DatasetId, FinishedJob, finished_job, load_table
from service.api.openapi import example
from service.api.paging import DataPaging, NextPage
from service.api.samples import JOB_ID

router = APIRouter(tags=["hfacs"])

_NODE = {
    "id": "hfacs",
    "rank": "framework",
    "name": "HFACS",
    "description": "Why operators err.",
    "children": [],
}
_SHARE = {"mean": 0.2, "sd": 0.02, "median": 0.2, "lower": 0.16, "upper": 0.24}
_FACTOR = {
    "id": "decision_error",
    "name": "Decision error",
    "framework": "hfacs",
    "level": "unsafe_acts",
    "columns": ["poor_judgement"],
    "rows": 400,
    "frequency": 0.5,
    "fatal_rows": 80,
    "fatal_share": _SHARE,
    "fatal_share_without": _SHARE,
}
_REPORT = {
    "rows": 800,
    "outcome": "fatal",
    "event": ["1"],
    "fatal_share": _SHARE,
    "levels": [],
    "groups": [],
    "categories": [_FACTOR],
    "findings": [],
}
_IMPORTANT = _FACTOR | {"importance": {"importance": 0.002, "lower": -0.004, "upper": 0.008}}
_PAIR = {"first": "fatigue", "second": "night", "rows": 60, "expected": 25, "adjusted_expected": 28}
_LINK = {"correlation": 0.32, "odds_ratio": 6, "lower": 3.9, "upper": 9.3}
_PAIRS = {
    "rows": 800,
    "factors": {"fatigue": 100, "night": 200},
    "data": [_PAIR | _LINK | {"link": "together", "adjusted_link": "together"}],
    "findings": [],
}


class CoOccurrencePage(CoOccurrence):
    next: NextPage = None


@router.get("/taxonomies/hfacs", responses=example({"data": [_NODE]}))
@light
def get_hfacs_taxonomy() -> Taxonomy:
    """HFACS and its maintenance extension, as trees of levels, groups and categories."""
    return taxonomy()


@router.post("/datasets/{dataset_id}/hfacs", responses=example(_REPORT))
def report_dataset_hfacs(caller: Caller, dataset_id: DatasetId, body: HfacsQuestion) -> HfacsReport:
    """Frequency and fatal share by category and level."""
    return hfacs_report(load_table(caller, dataset_id), body)


@router.post(
    "/jobs/{job_id}/hfacs",
    response_model=named(HfacsReport),
    responses=example(_REPORT | {"job": JOB_ID, "categories": [_IMPORTANT]}),
)
def report_job_hfacs(job: Annotated[FinishedJob, finished_job("hfacs")], body: HfacsQuestion) -> Response:
    """The same for a classifier's dataset, with the importance of each category and level to it."""
    return answer(job, hfacs_report(job.table(), body, job.results, job.record.sampler.seed))


@router.post(
    "/datasets/{dataset_id}/co-occurrence", response_model=CoOccurrencePage, responses=example(_PAIRS)
)
def get_co_occurrence(
    caller: Caller, dataset_id: DatasetId, body: CoOccurrenceQuestion, page: DataPaging
) -> Response:
    """Which factors are cited together more or less often than by chance. They need not be HFACS's."""
    return json_response(page.of(dict(co_occurrence(load_table(caller, dataset_id), body))))


@router.post(
    "/datasets/{dataset_id}/co-occurrence/plot",
    response_model=VegaLite,
    responses=CHART,
    tags=["plots and reports"],
)
def plot_co_occurrence(
    caller: Caller, dataset_id: DatasetId, body: CoOccurrenceQuestion, format: ChartFormat = "vega-lite"
) -> Response:
    """The same pairs as a heat map."""
    with labelled(dict(body)):
        chart = co_occurrence_chart(co_occurrence(load_table(caller, dataset_id), body))
    return drawn(caller.backend, chart, format)
