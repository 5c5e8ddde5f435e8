"""A job's report."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from riskfit.charts.page import POLICY, Origin, page
from riskfit.jobs import Parent
from riskfit.reports.catalogue import report_of
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.store import datasets, jobs
from service.store.database import NotFoundError
from service.store.results import StoredResults

router = APIRouter(tags=["plots and reports"])


def _recommended(study: FinishedJob) -> Parent | None:
    """A study's report describes the model that it recommends, while that job exists."""
    if study.record.kind != "study":
        return None
    caller, job_id = study.caller, study.results.document("study")["recommended"]
    try:
        with caller.database.read() as connection:
            record = jobs.get_job(connection, caller.project, job_id)
    except NotFoundError:
        return None
    return FinishedJob(
        caller, record, StoredResults(caller.database, caller.backend.cache, job_id)
    ).as_parent()


def _origin(job: FinishedJob) -> Origin:
    record = job.record
    with job.caller.database.read() as connection:
        dataset = datasets.get_dataset(connection, job.caller.project, record.dataset)
    assert record.finished_at is not None
    return Origin(
        job=job.as_parent(),
        name=record.name,
        finished_at=record.finished_at,
        versions=record.versions or {},
        dataset=dataset.id,
        dataset_name=dataset.name,
        rows=dataset.rows,
        reading_notes=dataset.notes,
    )


@router.get(
    "/jobs/{job_id}/report",
    response_class=HTMLResponse,
    responses=example("<!doctype html>…", 200, "text/html"),
)
def get_report(job: Annotated[FinishedJob, finished_job("report")]) -> Response:
    """One HTML page that needs no other file: the answer, the evidence, the caveats and how to repeat it."""
    recommended, renderer = _recommended(job), job.caller.backend.renderer

    def write() -> tuple[bytes, int]:
        report = report_of(job.as_parent(), recommended)
        body = page(report, _origin(job), lambda chart: renderer.render(chart, "svg")).encode()
        return body, len(body)

    body = job.results.remember(f"report with {recommended and recommended.id}", write)
    return HTMLResponse(body, headers={"Content-Security-Policy": POLICY})
