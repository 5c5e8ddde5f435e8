"""Changes to a job. Each is an event, and wakes whoever waits on that job."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, literal, select, update

from service.store import aliases
from service.store.records import UNFINISHED, Event, JobProgress
from service.store.schema import events, jobs, webhooks

CHANGED, ENDED = "riskfit_job_changed", "riskfit_job_ended"

# Made once, since making a statement takes longer than running it.
_JOB = bindparam("job", type_=jobs.c.id.type)
_NOTIFY = select(func.pg_notify(bindparam("channel"), _JOB))
_STATE = select(jobs.c.id, jobs.c.last_event, literal("status"), jobs.c.status, jobs.c.progress, jobs.c.error)
_STATUS_EVENT = insert(events).from_select(
    ["job_id", "number", "type", "status", "progress", "error"], _STATE.where(jobs.c.id == _JOB)
)
_ANNOUNCE = _NOTIFY.add_cte(_STATUS_EVENT.cte())
_ANNOUNCE_END = _ANNOUNCE.add_cte(
    update(webhooks).where(webhooks.c.job_id == _JOB).values(due_at=func.now()).cte()
)


def notify(connection: Connection, job_id: str, ended: bool) -> None:
    """Notifies those who wait on the job. Postgres sends the notice at the commit."""
    connection.execute(_NOTIFY, {"channel": ENDED if ended else CHANGED, "job": job_id})


def change_job(connection: Connection, job_id: str, only_if: ColumnElement[bool], **values: Any) -> bool:
    """Changes a job's status, as nothing else may. Gives False if `only_if` does not hold.

    The update locks the job's row, so its events are numbered in the order in which they commit.
    """
    status = values.get("status")
    ends = status is not None and status not in UNFINISHED
    if ends:
        values |= {"finished_at": func.clock_timestamp(), "lease_until": None}
    change = update(jobs).where(jobs.c.id == job_id, only_if)
    if not connection.execute(change.values(last_event=jobs.c.last_event + 1, **values)).rowcount:
        return False
    if ends:
        aliases.settle(connection, job_id, succeeded=status == "succeeded")
    if ends and status != "succeeded":
        cancel_owned(connection, job_id)
    notice = {"channel": ENDED if ends else CHANGED, "job": job_id}
    connection.execute(_ANNOUNCE_END if ends else _ANNOUNCE, notice)
    return True


def add_progress(
    connection: Connection, job_id: str, only_if: ColumnElement[bool], steps: Sequence[JobProgress]
) -> None:
    """Gives each step its event, in as many statements as one step would take."""
    if not steps:
        return
    change = update(jobs).where(jobs.c.id == job_id, only_if).returning(jobs.c.last_event, jobs.c.status)
    values = {"last_event": jobs.c.last_event + len(steps), "progress": steps[-1].model_dump()}
    if (job := connection.execute(change.values(values)).first()) is None:
        return
    shared = {"job_id": job_id, "type": "progress", "status": job.status}
    numbered = enumerate(steps, job.last_event - len(steps) + 1)
    rows = [{**shared, "number": number, "progress": step.model_dump()} for number, step in numbered]
    connection.execute(insert(events), rows)
    notify(connection, job_id, ended=False)


def cancel_owned(connection: Connection, owner_id: str) -> None:
    """Cancels a job's unfinished children. Hold its row's lock, so that none is added meanwhile."""
    is_unfinished = jobs.c.status.in_(UNFINISHED)
    for job_id in connection.scalars(
        select(jobs.c.id).filter_by(owner_id=owner_id).where(is_unfinished)
    ).all():
        change_job(connection, job_id, is_unfinished, status="cancelled")


def project_topic(project: str) -> str:
    """What the trigger on `events` notifies, in place of a job's ID, for any event of the project."""
    return f"project {project}"


_SHOWN = [events.c.job_id.label(name) if name == "job" else events.c[name] for name in Event.model_fields]


def read_events(connection: Connection, job_id: str, after: int) -> list[Event]:
    query = select(*_SHOWN).where(events.c.job_id == job_id, events.c.number > after)
    return [Event(**row._mapping) for row in connection.execute(query.order_by(events.c.number))]


def last_position(connection: Connection, project: str) -> int:
    return connection.scalar(select(func.max(events.c.position)).filter_by(project=project)) or 0


def read_project_events(connection: Connection, project: str, after: int, most: int) -> dict[int, Event]:
    """The next events of any of a project's jobs, by position."""
    query = select(events.c.position, *_SHOWN).where(events.c.project == project, events.c.position > after)
    rows = connection.execute(query.order_by(events.c.position).limit(most))
    return {position: Event(**dict(zip(Event.model_fields, row, strict=True))) for position, *row in rows}
