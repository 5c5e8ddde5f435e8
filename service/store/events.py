"""Changes to a job. Each is an event, and wakes whoever waits on that job."""

from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from service.store import aliases
from service.store.records import UNFINISHED, Event
from service.store.schema import events, jobs, webhooks

CHANGED, ENDED = "riskfit_job_changed", "riskfit_job_ended"


def notify(connection: Connection, job_id: str, ended: bool) -> None:
    """Notifies those who wait on the job. Postgres sends the notice at the commit."""
    connection.execute(select(func.pg_notify(ENDED if ended else CHANGED, job_id)))


def change_job(
    connection: Connection,
    job_id: str,
    only_if: ColumnElement[bool],
    event: Literal["status", "progress"] = "status",
    **values: Any,
) -> bool:
    """Changes a job's state, as nothing else may. Gives False if `only_if` does not hold.

    The update locks the job's row, so its events are numbered in the order in which they commit.
    """
    status = values.get("status")
    ends = status is not None and status not in UNFINISHED
    if ends:
        values |= {"finished_at": func.clock_timestamp(), "lease_until": None}
    job = connection.execute(
        update(jobs)
        .where(jobs.c.id == job_id, only_if)
        .values(last_event=jobs.c.last_event + 1, **values)
        .returning(jobs.c.last_event.label("number"), jobs.c.status, jobs.c.progress, jobs.c.error)
    ).first()
    if job is None:
        return False
    connection.execute(insert(events), {"job_id": job_id, "type": event, **job._mapping})
    if ends:
        aliases.settle(connection, job_id, succeeded=status == "succeeded")
        connection.execute(update(webhooks).filter_by(job_id=job_id).values(due_at=func.now()))
    if ends and status != "succeeded":
        cancel_owned(connection, job_id)
    notify(connection, job_id, ends)
    return True


def cancel_owned(connection: Connection, owner_id: str) -> None:
    """Cancels a job's unfinished children. Hold its row's lock, so that none is added meanwhile."""
    is_unfinished = jobs.c.status.in_(UNFINISHED)
    for job_id in connection.scalars(
        select(jobs.c.id).filter_by(owner_id=owner_id).where(is_unfinished)
    ).all():
        change_job(connection, job_id, is_unfinished, status="cancelled")


def read_events(connection: Connection, job_id: str, after: int) -> list[Event]:
    columns = [column.label("job") if column.name == "job_id" else column for column in events.c]
    query = select(*columns).where(events.c.job_id == job_id, events.c.number > after)
    return [Event(**row._mapping) for row in connection.execute(query.order_by(events.c.number))]
