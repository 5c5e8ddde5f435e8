"""One attempt at one job: claim it, run its kind, and store how it ended."""

import errno
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlalchemy import Connection

from riskfit.analyses import all_kinds
from riskfit.engine.chains import ChainLostError
from riskfit.errors import InputError
from riskfit.jobs import Failure, NeedsChildren, Result
from riskfit.toolchain import versions
from service.logs import log_context
from service.settings import Settings
from service.store import queue
from service.store.database import Database, DiskFullError, NotFoundError, is_outage
from service.store.draft import Draft
from service.store.queue import Lease
from service.store.records import Job
from service.store.room import has_room
from workers.lifecycle import Lifecycle
from workers.scratch import job_scratch
from workers.slots import Slot
from workers.tasks import TaskSource
from workers.watch import SHUTTING_DOWN, Stop, Watch, kill_descendants, out_of_memory, record_stop

_RETRY_S = 0.5
# A result that is too large for the disk keeps smaller jobs from its place for no longer than this.
_ROOM_PATIENCE_S = 600
_PARENT_DELETED = Failure(code="parent_deleted", detail="The job that this one starts from has been deleted.")
_CHAIN_LOST = Failure(
    code="chain_lost",
    detail="The sampler's process was killed or crashed, and trying again did not help. "
    "The usual cause is that the worker's machine ran out of memory. "
    "Use fewer rows, groups or draws, or a worker with more memory.",
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    database: Database
    settings: Settings
    lifecycle: Lifecycle
    wake: Callable[[], None]  # another worker
    project: str
    job: Job

    @property
    def lease(self) -> Lease:
        return Lease(self.job.id, self.job.attempts)

    def insist(self, action: Callable[[], object]) -> None:
        """Waits out an outage or a full disk, for as long as the worker lives."""
        deadline = time.monotonic() + min(_ROOM_PATIENCE_S, self.settings.job_time_limit_s)
        while True:
            try:
                action()
                return
            except Exception as error:
                if isinstance(error, DiskFullError) and not error.is_for_all and time.monotonic() > deadline:
                    failure = Failure(code=error.code, detail=error.detail)
                    raise Stop("its result does not fit on the disk", failure) from error
                if not is_outage(error) or self.lifecycle.is_stopping:
                    raise
                log.warning("Waiting for the database: %s", getattr(error, "orig", error))
                time.sleep(_RETRY_S)

    def commit(self, write: Callable[[Connection], object]) -> None:
        def transaction() -> None:
            with self.database.write() as connection:
                write(connection)

        self.insist(transaction)


def _timings(job: Job, result: Result, watch: Watch) -> dict[str, float]:
    assert job.started_at is not None
    timings = {
        "queued_s": (job.started_at - job.created_at).total_seconds(),
        "run_s": watch.run_s,
        "waited_s": watch.waited_s,
        **result.timings,
    }
    return {stage: float(seconds) for stage, seconds in timings.items() if math.isfinite(seconds)}


def _stop_watching(attempt: Attempt, watch: Watch) -> Callable[[Connection], object]:
    """Ends the limits, and gives the write that stores the last of the progress."""
    watch.end_limits()
    steps = watch.unsent_progress()
    return lambda connection: queue.add_progress(connection, attempt.lease, steps)


def _wait_for(attempt: Attempt, watch: Watch, source: TaskSource, needs: NeedsChildren) -> None:
    children = [source.child_columns(attempt.job, name, model) for name, model in needs.models]
    add_progress = _stop_watching(attempt, watch)

    def wait(connection: Connection) -> None:
        add_progress(connection)
        queue.wait_for(connection, attempt.lease, children)

    attempt.commit(wait)
    log.info("Waiting for %d jobs", len(children))
    for _ in children[1:]:
        attempt.wake()


def _finish(attempt: Attempt, watch: Watch, draft: Draft, result: Result) -> None:
    timings, add_progress = _timings(attempt.job, result, watch), _stop_watching(attempt, watch)

    def finish(connection: Connection, rest: Result = result, drafted: int = 0) -> bool:
        add_progress(connection)
        return queue.finish(connection, attempt.lease, rest, timings, versions(), drafted)

    if not draft.commit(result, finish):
        attempt.commit(finish)
    log.info("Finished" if result.failure is None else f"Failed: {result.failure.code}")


def _run(attempt: Attempt, watch: Watch) -> None:
    job, source = attempt.job, TaskSource(attempt.database, attempt.project)
    try:
        with Draft(attempt.database, job.id, attempt.settings.lease_s) as draft:
            with job_scratch():
                result = all_kinds()[job.kind].run(source.task(job, watch.progress, draft.begin))
            _finish(attempt, watch, draft, result)
    except NeedsChildren as needs:
        _wait_for(attempt, watch, source, needs)


def _stop_for(error: BaseException, attempt: Attempt) -> Stop | None:
    """Says why the job stopped. It gives None for an unknown cause, which another attempt may escape."""
    if isinstance(error, Stop):
        return error
    if isinstance(error, InputError):
        return Stop(f"its input is at fault ({error.code})", Failure(code=error.code, detail=error.detail))
    if isinstance(error, NotFoundError):
        return Stop("its parent is gone", _PARENT_DELETED)
    if isinstance(error, MemoryError):
        return Stop("it ran out of memory", out_of_memory(attempt.settings))
    if attempt.lifecycle.is_stopping:
        return Stop(SHUTTING_DOWN)  # The same signal may have reached the job's own processes.
    return Stop("the database is away") if is_outage(error) else None


def _unexpected(error: BaseException) -> Failure:
    if isinstance(error, ChainLostError):
        return _CHAIN_LOST
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure(code="disk_full", detail="The worker's disk is full. Tell the service's operator.")
    # The message may hold paths of the worker's host, so it goes to the log alone.
    detail = f"Every attempt at the job broke ({type(error).__name__}). The worker's log has the cause."
    return Failure(code="internal_error", detail=detail)


def _recover(attempt: Attempt, error: BaseException, told: Stop | None) -> None:
    if (stop := told or _stop_for(error, attempt)) is not None:
        log.info("Stopped, as %s", stop)
        attempt.insist(lambda: record_stop(attempt.database, attempt.lease, stop))
    else:
        log.error("The attempt broke", exc_info=error)
        limit = attempt.settings.max_attempts
        attempt.commit(
            lambda connection: queue.retry_or_fail(connection, attempt.lease, _unexpected(error), limit)
        )


def _claim(database: Database, settings: Settings, slot: Slot) -> tuple[str, Job] | None:
    try:
        with database.write() as connection:
            # On a full disk a job would spend its attempts on scratch files that cannot be written.
            return queue.claim(connection, settings.lease_s, slot.is_spare) if has_room(connection) else None
    except Exception as error:
        if not is_outage(error):
            raise
        return None


def run_next(
    database: Database, settings: Settings, lifecycle: Lifecycle, slot: Slot, wake: Callable[[], None]
) -> bool:
    """Claims and runs one job. Gives False if there was none to take."""
    if (claimed := _claim(database, settings, slot)) is None:
        return False
    attempt = Attempt(database, settings, lifecycle, wake, *claimed)
    fields: dict[str, Any] = {
        "job_id": attempt.job.id,
        "attempt": attempt.job.attempts,
        "project": attempt.project,
    }
    watch = Watch(database, settings, lifecycle, slot, attempt.lease, attempt.job.progress.fraction)
    with log_context(**fields), watch:
        log.info("Started")
        try:
            _run(attempt, watch)
        except (Exception, Stop, pl.exceptions.PanicException) as error:
            watch.end_limits()
            kill_descendants()
            _recover(attempt, error, watch.stop)
        except SystemExit:
            # SIGTERM was sent to the worker's whole process group, as systemd does.
            kill_descendants()
            record_stop(database, attempt.lease, Stop(SHUTTING_DOWN))
            raise
    return True
