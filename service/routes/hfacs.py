"""The HFACS hierarchy, and reports on data that is coded with it."""

from typing import Annotated

from fastapi import APIRouter, Response

from riskfit.analyses.classifiers.hfacs import HfacsQuestion, HfacsReport, Taxonomy, hfacs_report, taxonomy
from service.api.answers import answer, named
from service.api.computing.dispatch import light
from service.api.dependencies import Caller, DatasetId, FinishedJob, finished_job, load_table
from service.api.openapi import JOB_ID, example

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
