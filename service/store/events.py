"""Changes to a job. Each is an event, and wakes whoever waits on that job."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Insert,
    Row,
    Select,
    Update,
    bindparam,
    func,
    insert,
    literal,
    null,
    select,
    true,
    update,
)

from service.store import aliases
from service.store.records import UNFINISHED, Event, JobProgress, Status
from service.store.schema import events, jobs, webhooks

CHANGED, ENDED = "riskfit_job_changed", "riskfit_job_ended"

JOB = bindparam("job", type_=jobs.c.id.type)
_NOTIFY = select(func.pg_notify(bindparam("channel"), JOB))
_WEBHOOK_IS_DUE = update(webhooks).where(webhooks.c.job_id == JOB).values(due_at=func.now())
_EVENT_COLUMNS = ["job_id", "number", "type", "status", "progress", "error"]


def notify(connection: Connection, job_id: str, ended: bool) -> None:
    """Notifies those who wait on the job. Postgres sends the notice at the commit."""
    connection.execute(_NOTIFY, {"channel": ENDED if ended else CHANGED, "job": job_id})


def with_event(write: Insert | Update, channel: str = CHANGED) -> Select[Any]:
    """Writes a job's row, records its status as an event, and selects the row."""
    job = write.returning(jobs).cte()
    state = select(job.c.id, job.c.last_event, literal("status"), job.c.status, job.c.progress, job.c.error)
    event = insert(events).from_select(_EVENT_COLUMNS, state)
    return select(job, func.pg_notify(channel, job.c.id)).add_cte(event.cte())


class Change:
    """A change to the status of the job that `which` finds. Nothing else may change a status.

    The update locks the job's row, so its events are numbered in the order in which they commit.
    """

    def __init__(self, which: ColumnElement[bool], status: Status, **values: Any) -> None:
        self._status, self._ends = status, status not in UNFINISHED
        if self._ends:
            values |= {"finished_at": func.clock_timestamp(), "lease_until": None}
        change = update(jobs).where(which).values(status=status, last_event=jobs.c.last_event + 1, **values)
        self._change = with_event(change, ENDED if self._ends else CHANGED)
        # A statement of its own, so that it sees an alias whose setting the change had to wait for.
        self._sequel = aliases.settling(JOB, status == "succeeded").add_cte(_WEBHOOK_IS_DUE.cte())

    def make(self, connection: Connection, **parameters: Any) -> Row[Any] | None:
        """Gives the job's new row, or None if there is no such job."""
        if (job := connection.execute(self._change, parameters).first()) and self._ends:
            connection.execute(self._sequel, {"job": job.id})
            if self._status != "succeeded":
                cancel_owned(connection, job.id)
        return job


IS_UNFINISHED = (jobs.c.id == JOB) & jobs.c.status.in_(UNFINISHED)
_CANCEL = Change(IS_UNFINISHED, "cancelled")


def cancel_owned(connection: Connection, owner_id: str) -> None:
    """Cancels a job's unfinished children. Hold its row's lock, so that none is added meanwhile."""
    unfinished = select(jobs.c.id).filter_by(owner_id=owner_id).where(jobs.c.status.in_(UNFINISHED))
    for job_id in connection.scalars(unfinished).all():
        _CANCEL.make(connection, job=job_id)


class Steps:
    """Gives each step of progress its event, in the job that `which` finds."""

    def __init__(self, which: ColumnElement[bool]) -> None:
        steps = bindparam("steps", type_=jobs.c.progress.type)
        count, last = func.json_array_length(steps), bindparam("last_step", type_=steps.type)
        change = update(jobs).where(which).values(last_event=jobs.c.last_event + count, progress=last)
        job = change.returning(jobs.c.id, jobs.c.last_event, jobs.c.status).cte()
        step = func.json_array_elements(steps).table_valued("value", with_ordinality="ordinality")
        number = job.c.last_event - count + step.c.ordinality
        rows = select(job.c.id, number, literal("progress"), job.c.status, step.c.value, null())
        added = insert(events).from_select(_EVENT_COLUMNS, rows.join_from(job, step, true()).order_by(number))
        self._add = select(func.pg_notify(CHANGED, job.c.id)).add_cte(added.cte())

    def add(self, connection: Connection, steps: Sequence[JobProgress], **parameters: Any) -> None:
        if plain := [step.model_dump() for step in steps]:
            connection.execute(self._add, {"steps": plain, "last_step": plain[-1], **parameters})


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
