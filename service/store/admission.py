"""The checks that precede creating anything: the project's quotas, and the `Idempotency-Key`."""

import math

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.dialects.postgresql import insert

from riskfit.errors import InputError, TooLargeError
from service.settings import MB
from service.store.database import BusyError
from service.store.schema import datasets, idempotency_keys, jobs, programs

_PROJECT = bindparam("project", type_=jobs.c.project.type)
_LOCK = select(func.pg_advisory_xact_lock(1, func.hashtext(_PROJECT)))
_OF_DATASETS, _OF_JOBS, _OF_PROGRAMS = (
    select(func.coalesce(func.sum(table.c.bytes), 0)).where(table.c.project == _PROJECT).scalar_subquery()
    for table in (datasets, jobs, programs)
)
_STORED = _OF_DATASETS + _OF_JOBS + _OF_PROGRAMS
_QUEUED = select(func.count()).where(jobs.c.project == _PROJECT, jobs.c.status == "queued")
_USE = select(_STORED, _QUEUED.scalar_subquery())


def lock_project(connection: Connection, project: str) -> None:
    """Locks the project until the commit, so that its creations and deletions take turns."""
    connection.execute(_LOCK, {"project": project})


def try_lock_project(connection: Connection, project: str) -> bool:
    return connection.execute(select(func.pg_try_advisory_xact_lock(1, func.hashtext(project)))).scalar_one()


def check_quotas(
    connection: Connection, project: str, adding: int, limit_mb: float, most_queued: float = math.inf
) -> None:
    """Raises unless the project may store `adding` more bytes, and has fewer jobs queued than the most."""
    lock_project(connection, project)
    stored, queued = map(int, connection.execute(_USE, {"project": project}).one())
    if queued >= most_queued:
        raise BusyError(
            "queue_full",
            f"This project has {most_queued:,} jobs queued, which is its limit. Wait, or cancel some.",
        )
    if stored + adding > limit_mb * MB:
        raise TooLargeError(
            "storage_limit",
            f"This project stores {stored / MB:,.1f} MB, and this would take it past its limit of "
            f"{limit_mb:,g} MB. Delete jobs or datasets that you no longer need.",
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
