"""Deleting jobs and datasets, on request or with age.

A deletion locks its project first, then jobs from the oldest, and a dataset last. Workers lock a study before
its jobs and its dataset too, so nobody waits in a circle.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, exists, func, or_, select

from riskfit.analyses import all_kinds
from riskfit.wording import listed
from service.store.admission import lock_project, try_lock_project
from service.store.database import ConflictError, NotFoundError
from service.store.datasets import require_dataset
from service.store.events import cancel_owned, notify
from service.store.programs import hold_program
from service.store.records import UNFINISHED
from service.store.results import read_document
from service.store.room import delete_blobs
from service.store.schema import (
    aliases,
    dataset_chunks,
    datasets,
    idempotency_keys,
    jobs,
    programs,
    results,
    tokens,
)

IDEMPOTENCY_LIFETIME = timedelta(hours=24)
_BATCH = 200

_children = jobs.alias("children")
_owners = jobs.alias("owners")
_UNUSED = ~exists().where(jobs.c.dataset_id == datasets.c.id) & ~exists().where(
    jobs.c.neighbours_id == datasets.c.id
)
_STILL_NEEDS_PARENT = _children.c.needs_parent & _children.c.status.in_(UNFINISHED)


def _lock_jobs(connection: Connection, which: ColumnElement[bool]) -> Sequence[str]:
    oldest_first = select(jobs.c.id).where(which).order_by(jobs.c.created_at, jobs.c.id)
    return connection.scalars(oldest_first.with_for_update()).all()


def _remove_datasets(connection: Connection, which: ColumnElement[bool]) -> None:
    ids = connection.scalars(select(datasets.c.id).where(which)).all()
    delete_blobs(connection, dataset_chunks, dataset_chunks.c.dataset_id.in_(ids))
    connection.execute(delete(datasets).where(datasets.c.id.in_(ids)))


def _remove_jobs(connection: Connection, which: ColumnElement[bool]) -> None:
    ids = _lock_jobs(connection, which)
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        delete_blobs(connection, results, results.c.job_id.in_(batch))
        removed = connection.execute(
            delete(jobs).where(jobs.c.id.in_(batch)).returning(jobs.c.id, jobs.c.status, jobs.c.dataset_id)
        ).all()
        for job in removed:
            if job.status in UNFINISHED:
                notify(connection, job.id, ended=True)
        theirs = datasets.c.id.in_({job.dataset_id for job in removed})
        _remove_datasets(connection, theirs & datasets.c.inline & _UNUSED)
    connection.execute(delete(aliases).filter_by(job_id=None, pending_id=None))


def _check_is_not_cited(connection: Connection, owner: Row[Any, Any, Any], job_id: str) -> None:
    if job_id in all_kinds()[owner.kind].cited_jobs(partial(read_document, connection, owner.id)):
        raise ConflictError(
            "in_use",
            f"The report of {owner.id} takes its estimates and plots from job {job_id}, which that study "
            "recommends. Delete the study first, or add cascade=true to leave its report without them.",
        )


def delete_job(connection: Connection, project: str, job_id: str, cascade: bool) -> None:
    """Jobs that started from this one and have ended hold their own results, and stay.

    A study's own jobs go with it under `cascade`. Otherwise they stay, and any unfinished are cancelled.
    """
    lock_project(connection, project)
    owner_id = select(jobs.c.owner_id).filter_by(project=project, id=job_id).scalar_subquery()
    owning = select(_owners.c.id, _owners.c.kind, _owners.c.status).filter_by(id=owner_id)
    owner = connection.execute(owning).first()
    if owner is not None and owner.status in UNFINISHED:
        if not cascade:
            raise ConflictError(
                "in_use",
                f"Job {job_id} is needed by the unfinished study {owner.id}. "
                "Wait until that ends, or add cascade=true to delete the whole study.",
            )
        job_id = owner.id
    elif owner is not None and owner.status == "succeeded" and not cascade:
        _check_is_not_cited(connection, owner, job_id)
    # The lock keeps a new child or alias from slipping in after the checks.
    if not _lock_jobs(connection, (jobs.c.project == project) & (jobs.c.id == job_id)):
        raise NotFoundError("job", job_id)
    cancel_owned(connection, job_id)
    owned = connection.scalars(select(jobs.c.id).filter_by(owner_id=job_id)).all() if cascade else []
    names = connection.scalars(select(aliases.c.name).filter_by(job_id=job_id)).all()
    waiting = select(_children.c.id).where(_children.c.parent_id.in_([job_id, *owned]), _STILL_NEEDS_PARENT)
    children = connection.scalars(waiting).all()
    if names and not cascade:
        raise ConflictError(
            "in_use",
            f"Callers reach job {job_id} by the alias {listed(names, 3, quote=False)}. "
            "Move the alias first, or add cascade=true to delete it too.",
        )
    if children and not cascade:
        raise ConflictError(
            "in_use",
            f"Job {job_id} is needed by the unfinished {listed(children, 3, quote=False)}. "
            "Wait until that ends, or add cascade=true to delete it too.",
        )
    _remove_jobs(connection, jobs.c.id.in_([job_id, *owned, *children]))


def _refuse_if_used(connection: Connection, what: str, uses: ColumnElement[bool]) -> None:
    if users := connection.scalars(select(jobs.c.id).where(uses)).all():
        raise ConflictError(
            "in_use",
            f"{what} is used by {listed(users, 3, quote=False)}. "
            "Delete the jobs first, or add cascade=true to delete them with it.",
        )


def delete_dataset(connection: Connection, project: str, dataset_id: str, cascade: bool) -> None:
    lock_project(connection, project)
    require_dataset(connection, project, dataset_id)
    uses = (jobs.c.project == project) & or_(
        jobs.c.dataset_id == dataset_id, jobs.c.neighbours_id == dataset_id
    )
    if not cascade:
        _refuse_if_used(connection, f"Dataset {dataset_id}", uses)
    # A study may add jobs until it is locked, and `_remove_jobs` then finds those too.
    _lock_jobs(connection, uses)
    _remove_jobs(connection, uses)
    _remove_datasets(connection, datasets.c.id == dataset_id)


def delete_program(connection: Connection, project: str, program_id: str, cascade: bool) -> None:
    lock_project(connection, project)
    hold_program(connection, project, program_id)
    if not cascade:
        _refuse_if_used(connection, f"Program {program_id}", jobs.c.program_id == program_id)
    _remove_jobs(connection, jobs.c.program_id == program_id)
    connection.execute(delete(programs).filter_by(id=program_id))


def delete_expired(connection: Connection) -> None:
    connection.execute(delete(tokens).where(tokens.c.expires_at < func.now()))
    connection.execute(
        delete(idempotency_keys).where(idempotency_keys.c.created_at < func.now() - IDEMPOTENCY_LIFETIME)
    )


def delete_old(connection: Connection, age: timedelta) -> None:
    """Deletes a batch of the jobs that ended over `age` ago, and of unused datasets of that age."""
    spared = or_(
        exists().where(aliases.c.job_id == jobs.c.id),
        exists().where(_children.c.parent_id == jobs.c.id, _STILL_NEEDS_PARENT),
        jobs.c.owner_id.is_not(None),
    )
    for table, old in (
        (jobs, (jobs.c.finished_at < func.now() - age) & ~spared),
        (datasets, (datasets.c.created_at < func.now() - age) & _UNUSED),
    ):
        found = connection.execute(select(table.c.id, table.c.project).where(old).limit(_BATCH))
        batch = {row.id: row.project for row in found}
        free = {project for project in set(batch.values()) if try_lock_project(connection, project)}
        locking = select(table.c.id).where(table.c.id.in_(batch), table.c.project.in_(free))
        # Asked again under the locks, in case an alias or a job was committed just before they were taken.
        which = table.c.id.in_(connection.scalars(locking.with_for_update(skip_locked=True)).all()) & old
        if table is jobs:
            _remove_jobs(connection, which)
        else:
            _remove_datasets(connection, which)
