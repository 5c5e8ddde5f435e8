"""The queue, as workers see it: claim a job, hold its lease, and end it once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Interval,
    bindparam,
    column,
    exists,
    func,
    select,
    table,
    update,
)

from riskfit.jobs import Failure, Result
from service.store.database import new_id
from service.store.events import JOB, Change, Steps
from service.store.jobs import QUEUED, insert_job, job_record
from service.store.records import UNFINISHED, Job, JobProgress
from service.store.results import insert_result
from service.store.schema import jobs

# The name that a worker which takes jobs gives its connection, by which the API knows that there is one.
WORKER_CONNECTION = "riskfit worker"

_owned = jobs.alias("owned")
# A job whose children have all ended. No child tells its owner so: two that ended at once could each
# think the other still running.
_RESUMABLE = (
    (jobs.c.status == "running")
    & jobs.c.lease_until.is_(None)
    & ~exists().where(_owned.c.owner_id == jobs.c.id, _owned.c.status.in_(UNFINISHED))
)
_waiting = select(jobs.c.project).filter_by(status="queued").distinct().subquery()
_theirs = jobs.c.project == _waiting.c.project
_last_served = select(func.max(jobs.c.started_at)).where(_theirs).scalar_subquery().nulls_first()
_running = jobs.alias("running")
_their_next = select(jobs).where(_theirs, jobs.c.status == "queued").order_by(jobs.c.created_at).limit(1)
_next_is_new = _their_next.with_only_columns(jobs.c.attempt == 0).scalar_subquery()


def _count_running(project: ColumnElement[str]) -> ColumnElement[int]:
    theirs = (_running.c.project == project) & (_running.c.status == "running")
    return select(func.count(_running.c.lease_until)).where(theirs).scalar_subquery()


# Whoever has the fewest jobs running goes first, and then whoever was served longest ago.
_PROJECTS_IN_TURN = select(_waiting.c.project).order_by(_count_running(_waiting.c.project), _last_served)
# A spare slot is for projects with nothing running. A job that has never started goes first.
_IDLE_PROJECTS = select(_waiting.c.project).where(_count_running(_waiting.c.project) == 0)
_IDLE_PROJECTS_IN_TURN = _IDLE_PROJECTS.order_by(_next_is_new.desc(), _last_served)
_FREE = select(jobs.c.id).limit(1).with_for_update(skip_locked=True, key_share=True)
_OLDEST = _FREE.filter_by(status="queued", project=bindparam("its_project")).order_by(jobs.c.created_at)
_TO_RESUME = _FREE.where(_RESUMABLE)
_IDLE_TO_RESUME = _TO_RESUME.where(_count_running(jobs.c.project) == 0)
# A job to resume, and the projects that wait: for an ordinary slot, and for a spare one.
_NEXT, _NEXT_IN_SPARE = (
    select(resumed.scalar_subquery(), func.array(projects.scalar_subquery()))
    for resumed, projects in ((_TO_RESUME, _PROJECTS_IN_TURN), (_IDLE_TO_RESUME, _IDLE_PROJECTS_IN_TURN))
)
# An idle worker has taken a job by the time that it is this old.
_UNCLAIMED_S = 0.1

_LEASE_END = func.clock_timestamp() + bindparam("lease", type_=Interval)
_TAKEN: dict[str, Any] = {"attempt": jobs.c.attempt + 1, "lease_until": _LEASE_END}
_RESUME = update(jobs).where(jobs.c.id == JOB, _RESUMABLE).values(_TAKEN).returning(jobs)
_START = Change(
    jobs.c.id == _OLDEST.correlate(None).scalar_subquery(),
    "running",
    progress={"stage": "starting", "fraction": 0.0},
    started_at=func.clock_timestamp(),
    **_TAKEN,
)
# It is false once the job has ended, is waiting or has gone to another worker.
_HELD = (jobs.c.id == JOB) & (jobs.c.attempt == bindparam("its_attempt")) & jobs.c.lease_until.is_not(None)
_LOCK = select(jobs.c.id).where(_HELD).with_for_update(key_share=True)
_RENEW = update(jobs).where(_HELD).values(lease_until=_LEASE_END)
_STEPS = Steps(_HELD)
_OUTCOME: dict[str, Any] = {
    name: bindparam(f"its_{name}") for name in ("error", "timings", "versions", "bytes")
}
_SUCCEED = Change(_HELD, "succeeded", progress={"stage": "done", "fraction": 1.0}, **_OUTCOME)
_FAIL = Change(_HELD, "failed", **_OUTCOME)
_REFUSE = Change(jobs.c.id == JOB, "failed", error=bindparam("its_error"))
_HAND_BACK = Change(
    _HELD, "queued", progress=QUEUED, lease_until=None, losses=jobs.c.losses + bindparam("lost")
)


@dataclass(frozen=True)
class Lease:
    job_id: str
    attempt: int

    @property
    def held(self) -> dict[str, Any]:
        """The parameters of a statement that holds only while the lease does."""
        return {"job": self.job_id, "its_attempt": self.attempt}


def _from_now(seconds: float) -> ColumnElement[Any]:
    return func.clock_timestamp() + timedelta(seconds=seconds)


def claim(connection: Connection, lease_s: float, is_spare_slot: bool = False) -> tuple[str, Job] | None:
    """Starts the next job, and gives its project and record. One that has waited for others goes first."""
    lease = timedelta(seconds=lease_s)
    job_id, projects = connection.execute(_NEXT_IN_SPARE if is_spare_slot else _NEXT).one()
    # Asked again under the lock: another worker may have run a whole round since the first look.
    if job_id and (row := connection.execute(_RESUME, {"job": job_id, "lease": lease}).first()):
        return row.project, job_record(row)
    for project in projects:
        if row := _START.make(connection, its_project=project, lease=lease):
            return project, job_record(row)
    return None


def is_spare_slot_wanted(connection: Connection) -> bool:
    """Only a job that has never started may displace another, so no two displace each other for ever."""
    created_at = _their_next.with_only_columns(jobs.c.created_at).scalar_subquery()
    wanting = _IDLE_PROJECTS.where(_next_is_new, created_at < _from_now(-_UNCLAIMED_S))
    return connection.scalar(wanting.limit(1)) is not None


def add_progress(connection: Connection, lease: Lease, steps: Sequence[JobProgress]) -> None:
    _STEPS.add(connection, steps, **lease.held)


def renew(connection: Connection, lease: Lease, lease_s: float, steps: Sequence[JobProgress] = ()) -> bool:
    add_progress(connection, lease, steps)
    return connection.execute(_RENEW, {"lease": timedelta(seconds=lease_s), **lease.held}).rowcount > 0


def _lock(connection: Connection, lease: Lease) -> bool:
    return connection.scalar(_LOCK, lease.held) is not None


def wait_for(
    connection: Connection, lease: Lease, children: Sequence[tuple[Mapping[str, Any], Failure | None]]
) -> None:
    """Adds child jobs and gives up the lease until they end. A child with a failure ends at once."""
    if not _lock(connection, lease):
        return
    for columns, failure in children:
        insert_job(connection, job_id := new_id("job"), {**columns, "owner_id": lease.job_id})
        if failure is not None:
            _REFUSE.make(connection, job=job_id, its_error=failure.model_dump())
    connection.execute(update(jobs).where(_HELD).values(lease_until=None), lease.held)


def finish(
    connection: Connection,
    lease: Lease,
    result: Result,
    timings: Mapping[str, float] | None = None,
    versions: Mapping[str, str] | None = None,
    drafted: int = 0,
) -> bool:
    """Stores the result with the final state, unless the lease is lost. `drafted` bytes are there already."""
    if not _lock(connection, lease):
        return False
    ended = (_SUCCEED if result.failure is None else _FAIL).make(
        connection,
        its_bytes=drafted + insert_result(connection, lease.job_id, result),
        its_error=result.failure and result.failure.model_dump(),
        its_timings=timings or {},
        its_versions=versions,
        **lease.held,
    )
    return ended is not None


def hand_back(connection: Connection, lease: Lease, lost: bool = False) -> bool:
    """Gives up the lease, and puts the job back in its old place in the queue."""
    return _HAND_BACK.make(connection, lost=int(lost), **lease.held) is not None


def rehearse_statements(connection: Connection) -> None:
    """Runs a job's statements on no job, so that the first job does not wait while they are compiled."""
    nobody = Lease("", 0)
    _START.make(connection, its_project="", lease=timedelta())
    renew(connection, nobody, 0, [JobProgress(stage="", fraction=0)])
    _lock(connection, nobody)
    _SUCCEED.make(connection, **{each.key: None for each in _OUTCOME.values()}, **nobody.held)


def retry_or_fail(connection: Connection, lease: Lease, failure: Failure, max_attempts: int) -> None:
    losses = connection.scalar(select(jobs.c.losses).where(_HELD), lease.held)
    if losses is not None and losses + 1 >= max_attempts:
        finish(connection, lease, Result({}, failure=failure))
    else:
        hand_back(connection, lease, lost=True)


def expired_leases(connection: Connection, lease_s: float) -> list[Lease]:
    """Locks the expired leases. After Postgres starts, workers first get one lease's time to renew."""
    query = select(jobs.c.id, jobs.c.attempt).where(
        jobs.c.status == "running",
        jobs.c.lease_until < func.now(),
        func.pg_postmaster_start_time() < _from_now(-lease_s),
    )
    return [
        Lease(*row) for row in connection.execute(query.with_for_update(skip_locked=True, key_share=True))
    ]


def count_unfinished(connection: Connection) -> dict[str, int]:
    query = select(jobs.c.status, func.count()).where(jobs.c.status.in_(UNFINISHED)).group_by(jobs.c.status)
    return dict.fromkeys(UNFINISHED, 0) | {row[0]: row[1] for row in connection.execute(query)}


def count_claimable(connection: Connection) -> int:
    return connection.execute(
        select(func.count()).where((jobs.c.status == "queued") | _RESUMABLE)
    ).scalar_one()


def count_workers(connection: Connection) -> int:
    activity = table("pg_stat_activity", column("application_name"), column("datname"))
    ours = (activity.c.application_name == WORKER_CONNECTION) & (
        activity.c.datname == func.current_database()
    )
    return connection.execute(select(func.count()).where(ours)).scalar_one()
