"""A job's report."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from riskfit.charts.report import POLICY, Provenance, drawing_ahead, page
from riskfit.jobs import Parent
from service.api.auth import Identity
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.store import datasets, jobs
from service.store.database import NotFoundError
from service.store.results import StoredResults

router = APIRouter(tags=["plots and reports"])


def _cited(caller: Identity, job_id: str) -> Parent | None:
    """Returns a job that a report describes, unless it has been deleted."""
    try:
        with caller.database.read() as connection:
            record = jobs.get_job(connection, caller.project, job_id)
    except NotFoundError:
        return None
    return FinishedJob(
        caller, record, StoredResults(caller.database, caller.backend.cache, job_id)
    ).as_parent()


def _origin(job: FinishedJob) -> Provenance:
    record = job.record
    dataset = None
    if record.dataset is not None:
        with job.caller.database.read() as connection:
            dataset = datasets.get_dataset(connection, job.caller.project, record.dataset)
    assert record.finished_at is not None
    return Provenance(
        job=job.as_parent(),
        name=record.name,
        finished_at=record.finished_at,
        versions=record.versions or {},
        dataset=record.dataset,
        dataset_name=dataset.name if dataset else None,
        rows=dataset.rows if dataset else 0,
        reading_notes=dataset.notes if dataset else (),
    )


@router.get(
    "/jobs/{job_id}/report",
    response_class=HTMLResponse,
    responses=example("<!doctype html>…", 200, "text/html"),
)
def get_report(job: Annotated[FinishedJob, finished_job("report")]) -> Response:
    """One HTML page that needs no other file: the answer, the evidence, the caveats and how to repeat it."""
    parent, renderer, origin = job.as_parent(), job.caller.backend.renderer, _origin(job)
    cited_ids = job.kind.cited_jobs(job.results.document)
    cited = [found for job_id in cited_ids if (found := _cited(job.caller, job_id))]

    def write() -> tuple[bytes, int]:
        assert job.kind.report is not None
        with drawing_ahead(lambda chart: renderer.render(chart, "svg")) as to_svg:
            body = page(job.kind.report(parent, *cited), origin, to_svg).encode()
        return body, len(body)

    body = job.results.remember(
        f"report of {origin.name, origin.dataset_name} with {[each.id for each in cited]}", write
    )
    return HTMLResponse(body, headers={"Content-Security-Policy": POLICY})
