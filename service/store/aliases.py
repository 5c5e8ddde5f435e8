"""Lasting names for jobs."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Update, delete, select, update
from sqlalchemy.dialects.postgresql import insert

from riskfit.errors import InputError
from service.store.database import ConflictError, NotFoundError
from service.store.pages import Page, read_page
from service.store.records import Alias
from service.store.schema import aliases, jobs

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"


def check_name(name: str, pointer: str) -> None:
    if name.startswith("job_") or name == "validate":
        detail = "An alias cannot start with 'job_' or be 'validate', which already mean something in a path."
        raise InputError("reserved_name", detail, pointer)


def _record(row: Row[Any]) -> Alias:
    return Alias(name=row.name, job=row.job_id, pending=row.pending_id, created_at=row.created_at)


def point_alias(connection: Connection, project: str, name: str, job_id: str) -> Alias:
    # The lock keeps the job from ending between this reading of its status and the commit.
    query = select(jobs.c.status).filter_by(project=project, id=job_id).with_for_update(read=True)
    if (status := connection.scalar(query)) is None:
        raise NotFoundError("job", job_id)
    if status in ("failed", "cancelled"):
        raise ConflictError(
            "job_failed" if status == "failed" else "job_cancelled",
            f"Job {job_id} is {status}, so an alias would never move to it.",
        )
    target = {"job_id": job_id, "pending_id": None} if status == "succeeded" else {"pending_id": job_id}
    pointing = insert(aliases).values(project=project, name=name, **target)
    pointing = pointing.on_conflict_do_update(index_elements=["project", "name"], set_=target)
    return _record(connection.execute(pointing.returning(aliases)).one())


def settling(job_id: ColumnElement[str], succeeded: bool) -> Update:
    """Moves the aliases that wait for a job that has just ended, or leaves them where they were."""
    waiting = update(aliases).filter_by(pending_id=job_id).values(pending_id=None)
    # A name that has no other job stays with the failed one, and so can say why it gives no answers.
    return waiting.values(job_id=job_id) if succeeded else waiting.where(aliases.c.job_id.is_not(None))


def get_alias(connection: Connection, project: str, name: str) -> Alias:
    if (row := connection.execute(select(aliases).filter_by(project=project, name=name)).first()) is None:
        raise NotFoundError("alias", name)
    return _record(row)


def list_aliases(connection: Connection, project: str, limit: int, after: str | None) -> Page[Alias]:
    query = select(aliases).filter_by(project=project)
    return read_page(connection, query, aliases.c.name, _record, limit, after)


def delete_alias(connection: Connection, project: str, name: str) -> None:
    if not connection.execute(delete(aliases).filter_by(project=project, name=name)).rowcount:
        raise NotFoundError("alias", name)
