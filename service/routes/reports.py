"""A job's report, and the sentences that open it."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from riskfit.charts.caveats import caveats
from riskfit.charts.labels import labelled, relabelled
from riskfit.charts.report import POLICY, Provenance, Report, drawing_ahead, opening, page
from riskfit.findings import Finding
from riskfit.jobs import Parent
from riskfit.records import Record
from service.api.answers import answer, named
from service.api.auth import Identity
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.samples import JOB_ID
from service.store import datasets, jobs
from service.store.database import NotFoundError
from service.store.results import StoredResults

router = APIRouter(tags=["plots and reports"])


class Answer(Record):
    sentences: list[str] = Field(description="Plain text, a paragraph each. They also open the report.")
    findings: list[Finding] = Field(description="The report's caveats, gravest first and in its plain words.")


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


def _cited_jobs(job: FinishedJob) -> list[Parent]:
    cited_ids = job.kind.cited_jobs(job.results.document)
    return [found for job_id in cited_ids if (found := _cited(job.caller, job_id))]


def _report(job: FinishedJob, cited: list[Parent]) -> Report:
    assert job.kind.report is not None
    return job.kind.report(job.as_parent(), *cited)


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
    renderer, origin, cited = job.caller.backend.renderer, _origin(job), _cited_jobs(job)

    def write() -> tuple[bytes, int]:
        renderer.start()
        with labelled(job.record.model), drawing_ahead(lambda chart: renderer.render(chart, "svg")) as to_svg:
            body = page(_report(job, cited), origin, to_svg).encode()
        return body, len(body)

    body = job.results.remember(
        f"report of {origin.name, origin.dataset_name} with {[each.id for each in cited]}", write
    )
    return HTMLResponse(body, headers={"Content-Security-Policy": POLICY})


@router.get(
    "/jobs/{job_id}/answer",
    response_model=named(Answer),
    responses=example(
        {"job": JOB_ID, "sentences": ["Overall, there are 66 deaths per 100 people aboard."], "findings": []}
    ),
)
def get_answer(job: Annotated[FinishedJob, finished_job("report")]) -> Response:
    """The result in a few plain sentences, without the report's plots and tables."""
    cited = _cited_jobs(job)

    def write() -> tuple[Answer, int]:
        with labelled(job.record.model):
            report = _report(job, cited)
            findings = [
                each.finding.model_copy(
                    update={"detail": each.detail, "advice": relabelled(each.finding.advice)}
                )
                for each in caveats(report.findings)
                if not each.is_about_methods
            ]
            found = Answer(sentences=opening(report), findings=findings)
        return found, len(found.model_dump_json())

    return answer(job, job.results.remember(f"answer with {[each.id for each in cited]}", write))
