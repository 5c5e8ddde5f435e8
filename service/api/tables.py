"""Questions whose answer is a long table, which is worked out once and then served as pages or as CSV."""

from typing import Any, TypeVar, cast

import polars as pl
from fastapi import Request, Response

from riskfit.analyses.questions import MOST_CELLS_AT_ONCE, Question, Spec, result_of
from riskfit.jobs import Parent
from riskfit.listing import as_columns, as_content
from riskfit.records import Record
from riskfit.tables.export import MEDIA_TYPES, exported
from service.api.answers import ask, deferred
from service.api.creation import Creation
from service.api.dependencies import FinishedJob, load_finished
from service.store.jobs import same_question

Table = TypeVar("Table", bound=Record)

# Pages are wanted most where rows are many, and a job for each page would work them all out again.
_MOST_CELLS_KEPT = 10 * MOST_CELLS_AT_ONCE
_BYTES_BESIDE_ROWS = 4000


def whole_table(
    creation: Creation,
    job: FinishedJob,
    question: Question[Spec],
    options: dict[str, Any],
    record: type[Table],
) -> Table | Response:
    """Returns the table from its job or the cache. Where it needs a job that is not done, returns the 202."""
    # A question's job takes its parent's labels, so it is found again only with them.
    inherited = {"parent": job.id, "labels": job.record.model.get("labels", {})}
    parent, spec = job.as_parent(), question.spec.model_validate(options | inherited)
    with job.caller.database.read() as connection:
        asked = same_question(connection, job.id, spec.model_dump(mode="json"))
    if asked and asked.status == "succeeded":
        return result_of(load_finished(job.caller, asked.id).as_parent(), record)

    def fits() -> tuple[bool, float]:
        return question.cells(parent, job.table(), spec) <= _MOST_CELLS_KEPT, _BYTES_BESIDE_ROWS

    if not creation.is_lean and job.results.remember(f"size of {spec.model_dump_json()}", fits):
        return cast(Table, kept_table(parent, question, spec))
    return deferred(asked) if asked else ask(creation, job, question, options, smaller=None)


def kept_table(parent: Parent, question: Question[Spec], spec: Spec) -> Record:
    def build() -> tuple[Record, float]:
        table = question.answer(parent, parent.table(), spec)
        return table, _BYTES_BESIDE_ROWS + as_content(table)["data"].estimated_size()

    return parent.results.remember(f"table {spec.model_dump_json()}", build)


def file_headers(request: Request, filename: str, after: str | None) -> dict[str, str]:
    """Names a page that is sent as a file, and links to any next one."""
    link = {"Link": f'<?{request.url.include_query_params(after=after).query}>; rel="next"'} if after else {}
    return {"Content-Disposition": f'attachment; filename="{filename}"', **link}


def csv_response(rows: pl.DataFrame, headers: dict[str, str]) -> Response:
    return Response(b"".join(exported(as_columns(rows), "csv")), 200, headers, MEDIA_TYPES["csv"])
