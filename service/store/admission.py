"""The checks that precede creating anything: the project's quotas, and the `Idempotency-Key`."""

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.dialects.postgresql import insert

from riskfit.errors import InputError, TooLargeError
from service.settings import MB
from service.store.database import BusyError
from service.store.schema import datasets, idempotency_keys, jobs, programs

# Made once, since making a statement takes longer than running it.
_PROJECT = bindparam("project", type_=jobs.c.project.type)
_LOCK = select(func.pg_advisory_xact_lock(1, func.hashtext(_PROJECT)))
_OF_DATASETS, _OF_JOBS, _OF_PROGRAMS = (
    select(func.coalesce(func.sum(table.c.bytes), 0)).where(table.c.project == _PROJECT).scalar_subquery()
    for table in (datasets, jobs, programs)
)
_STORED = select(_OF_DATASETS + _OF_JOBS + _OF_PROGRAMS)
_QUEUED = select(func.count()).where(jobs.c.project == _PROJECT, jobs.c.status == "queued")


def lock_project(connection: Connection, project: str) -> None:
    """Locks the project until the commit, so that its creations and deletions take turns."""
    connection.execute(_LOCK, {"project": project})


def try_lock_project(connection: Connection, project: str) -> bool:
    return connection.execute(select(func.pg_try_advisory_xact_lock(1, func.hashtext(project)))).scalar_one()


def check_storage(connection: Connection, project: str, adding: int, limit_mb: float) -> None:
    lock_project(connection, project)
    used = int(connection.execute(_STORED, {"project": project}).scalar_one())
    if used + adding > limit_mb * MB:
        raise TooLargeError(
            "storage_limit",
            f"This project stores {used / MB:,.1f} MB, and this would take it past its limit of "
            f"{limit_mb:,g} MB. Delete jobs or datasets that you no longer need.",
        )


def check_queue(connection: Connection, project: str, limit: int) -> None:
    lock_project(connection, project)
    if connection.execute(_QUEUED, {"project": project}).scalar_one() >= limit:
        raise BusyError(
            "queue_full",
            f"This project has {limit:,} jobs queued, which is its limit. Wait, or cancel some.",
        )


def reserve_id(connection: Connection, project: str, key: str, fingerprint: bytes, new_id: str) -> str:
    """Gives `new_id` on a key's first use, and afterwards the ID that the first use was given.

    Call it in the transaction that creates the thing. A concurrent repeat then waits here on the
    primary key until that commits, or takes its place if it rolls back.
    """
    first = connection.execute(
        insert(idempotency_keys)
        .values(project=project, key=key, fingerprint=fingerprint, created_id=new_id)
        .on_conflict_do_update(index_elements=["project", "key"], set_={"key": key})
        .returning(idempotency_keys)
    ).one()
    if first.fingerprint != fingerprint:
        raise InputError(
            "idempotency_key_reused",
            "This Idempotency-Key was used for a different request. Send a new key with each new request.",
        )
    return first.created_id
