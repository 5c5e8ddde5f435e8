"""Jobs, as the API adds, finds and cancels them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, func, insert, or_, select, update

from riskfit.analyses import Kind
from riskfit.jobs import Resolved, Sampler
from service.store.database import ConflictError, Database, NotFoundError
from service.store.events import IS_UNFINISHED, Change, with_event
from service.store.pages import Naming, Page, read_page
from service.store.records import UNFINISHED, Job, Status
from service.store.schema import aliases, jobs

QUEUED = {"stage": "queued", "fraction": 0.0}
# Every kind has links, so a job without any is one that its worker has yet to check against its table.
UNRESOLVED: dict[str, Any] = {"links": []}
# What a fit that did not converge still serves, since these show why.
KEPT_WHEN_NOT_CONVERGED = ("diagnostics", "draws", "plots", "messages")

_FIELDS = frozenset(Job.model_fields)
STATE_COLUMNS = (jobs.c.id, jobs.c.status, jobs.c.parent_id, jobs.c.owner_id, jobs.c.last_event, jobs.c.name)


def is_referred_to(project: ColumnElement[str]) -> ColumnElement[bool]:
    """Whether a job is the project's, and has the parameter `reference` as its ID or alias."""
    aliased = (
        select(func.coalesce(aliases.c.job_id, aliases.c.pending_id))
        .where(aliases.c.project == project, aliases.c.name == bindparam("reference"))
        .correlate_except(aliases)
        .scalar_subquery()
    )
    return (jobs.c.project == project) & (jobs.c.id == func.coalesce(aliased, bindparam("reference")))


_FIND = select(*STATE_COLUMNS).where(is_referred_to(bindparam("project")))
_GET = select(jobs).filter_by(project=bindparam("project"), id=bindparam("id"))
_CANCEL = Change(IS_UNFINISHED & (jobs.c.project == bindparam("its_project")), "cancelled")


@dataclass(frozen=True)
class JobState:
    """The few fields of a job that change. They are cheap to read."""

    id: str
    status: Status
    parent_id: str | None
    owner_id: str | None
    last_event: int
    name: str | None

    @property
    def ended(self) -> bool:
        return self.status not in UNFINISHED


def job_record(row: Row[Any]) -> Job:
    served = row.links if row.status == "succeeded" else []
    if row.error is not None and row.error["code"] == "not_converged":
        served = [link for link in row.links if link in KEPT_WHEN_NOT_CONVERGED]
    path = f"/v1/jobs/{row.id}"
    fields = {name: value for name, value in row._asdict().items() if name in _FIELDS}
    fields["links"] = {"self": path} | {link: f"{path}/{link}" for link in ("events", *served)}
    return Job(
        **fields, dataset=row.dataset_id, parent=row.parent_id, study=row.owner_id, attempts=row.attempt
    )


def model_columns(
    kind: Kind[Any], submitted: Mapping[str, Any], resolved: Resolved[Any], sampler: Sampler
) -> dict[str, Any]:
    return {
        "kind": kind.name,
        "model": resolved.spec.model_dump(mode="json"),
        "model_as_submitted": submitted,
        "sampler": sampler.model_dump(),
        "inputs": [column.model_dump(mode="json") for column in resolved.inputs],
        "links": (*kind.links, *resolved.routes),
        "neighbours_id": getattr(resolved.spec, "neighbours", None),
        "program_id": getattr(resolved.spec, "program", None),
        "needs_parent": getattr(resolved.spec, "parent", None) is not None,
    }


def hold_job(connection: Connection, job_id: str) -> None:
    """Prevents the job's deletion until the commit, or raises if it has gone."""
    holding = select(jobs.c.id).filter_by(id=job_id).with_for_update(read=True, key_share=True)
    if not connection.scalar(holding):
        raise NotFoundError("job", job_id)


def is_unresolved(connection: Connection, job_id: str) -> bool:
    return connection.scalar(select(jobs.c.links).filter_by(id=job_id)) == UNRESOLVED["links"]


def set_model(connection: Connection, job_id: str, columns: Mapping[str, Any]) -> None:
    connection.execute(update(jobs).filter_by(id=job_id, status="running").values(**columns))


@cache
def _inserting(names: tuple[str, ...]) -> Select[Any]:
    return with_event(insert(jobs).values({name: bindparam(f"new_{name}") for name in names}))


def insert_job(connection: Connection, job_id: str, columns: Mapping[str, Any]) -> Job:
    if (parent_id := columns["parent_id"]) is not None:
        hold_job(connection, parent_id)
    row = {"id": job_id, "status": "queued", "progress": QUEUED, "timings": {}, **columns, "last_event": 1}
    values = {f"new_{name}": value for name, value in row.items()}
    return job_record(connection.execute(_inserting(tuple(row)), values).one())


def find_job(database: Database, project: str, reference: str) -> JobState:
    """`reference` is an ID or an alias."""
    if (row := database.first(_FIND, {"project": project, "reference": reference})) is None:
        raise NotFoundError("job or alias", reference)
    return JobState(*row)


def get_job(connection: Connection, project: str, job_id: str) -> Job:
    if (row := connection.execute(_GET, {"project": project, "id": job_id}).first()) is None:
        raise NotFoundError("job", job_id)
    return job_record(row)


def owned_jobs(connection: Connection, owner_id: str) -> list[Job]:
    query = select(jobs).filter_by(owner_id=owner_id).order_by(jobs.c.created_at, jobs.c.id)
    return [job_record(row) for row in connection.execute(query)]


def same_question(connection: Connection, parent_id: str, model: Mapping[str, Any]) -> Job | None:
    """Finds the first job that has answered this question of the parent, or is still to."""
    query = select(jobs).filter_by(parent_id=parent_id, kind=model["kind"]).order_by(jobs.c.created_at)
    rows = connection.execute(query.where(jobs.c.status.in_([*UNFINISHED, "succeeded"])))
    return next((job_record(row) for row in rows if row.model == model), None)


def list_jobs(
    connection: Connection,
    project: str,
    equal: Mapping[str, str],
    metadata: Sequence[tuple[str, Sequence[Any]]],
    naming: Naming,
    limit: int,
    after: str | None,
) -> Page[Job]:
    """`equal` maps columns to values. Each key in `metadata` must have one of the values beside it."""
    query = select(jobs).filter_by(project=project, **equal).where(*naming.conditions(jobs.c.name))
    for key, values in metadata:
        query = query.where(or_(*(jobs.c.metadata.contains({key: value}) for value in values)))
    return read_page(connection, query, jobs.c.id, job_record, limit, after)


def rename_job(connection: Connection, project: str, job_id: str, name: str | None) -> Job:
    connection.execute(update(jobs).filter_by(project=project, id=job_id).values(name=name))
    return get_job(connection, project, job_id)


def cancel_job(connection: Connection, project: str, job_id: str) -> Job:
    """Takes effect at once: a worker that has the job finds its lease gone, and stops."""
    _CANCEL.make(connection, job=job_id, its_project=project)
    job = get_job(connection, project, job_id)
    if job.status != "cancelled":
        raise ConflictError("already_finished", f"Job {job_id} has already {job.status}. Delete it instead.")
    return job
