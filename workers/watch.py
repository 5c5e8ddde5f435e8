"""The threads beside a running job: they renew its lease, report its progress and hold it to its limits."""

import contextvars
import faulthandler
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil
from sqlalchemy.exc import SQLAlchemyError

from riskfit.jobs import Failure, Result
from riskfit.timing import CLOCK
from service.settings import MB, Settings
from service.store import queue
from service.store.database import Database
from service.store.queue import Lease
from service.store.records import JobProgress
from workers.lifecycle import Lifecycle
from workers.scheduling import Contention, give_way_to_new_jobs
from workers.slots import Slot

SHUTTING_DOWN = "the worker is shutting down"
_TICK_S = 0.25
_RENEW_S = 0.5
_SHARE_S = 0.1
# How long a job that has been told to stop may take to notice, before its process is ended.
_GRACE_S = 3
# A job that has lasted this long gives way to those that may be short.
_SHORT_S = 3

log = logging.getLogger(__name__)


def job_processes() -> list[psutil.Process]:
    """This process, and then all that it has started."""
    own = psutil.Process()
    return [own, *own.children(recursive=True)]


def resident_bytes(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):  # It has just ended.
            total += process.memory_info().rss
    return total


def kill_descendants() -> None:
    for process in job_processes()[1:]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _in_background(duty: Callable[[], None]) -> None:
    threading.Thread(target=contextvars.copy_context().run, args=(duty,), daemon=True).start()


class Stop(BaseException):
    """Stops a job, which is requeued if there is no failure. No `except Exception` can swallow it."""

    def __init__(self, reason: str, failure: Failure | None = None) -> None:
        super().__init__(reason)
        self.failure = failure


def out_of_memory(settings: Settings) -> Failure:
    return Failure(
        code="memory_limit",
        detail=f"The job needed more memory than it may have (at most {settings.job_memory_limit_mb:,g} MB). "
        "Use fewer rows, groups or draws, or ask the operator to raise RISKFIT_JOB_MEMORY_LIMIT_MB.",
    )


def _out_of_time(settings: Settings) -> Failure:
    return Failure(
        code="time_limit",
        detail=f"The job ran past its limit of {settings.job_time_limit_s:,g} seconds. "
        "Use a simpler model or fewer draws, or ask the operator to raise RISKFIT_JOB_TIME_LIMIT_S.",
    )


class Watch:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        lifecycle: Lifecycle,
        slot: Slot,
        lease: Lease,
        done: float,
    ) -> None:
        """`done` is the fraction that earlier rounds of the job reached."""
        self._database, self._settings, self._lifecycle, self._lease = database, settings, lifecycle, lease
        self._slot, self._contention = slot, Contention()
        CLOCK.set_pace(1)
        self._started, self._started_by_wall = CLOCK.now(), time.perf_counter()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._sending = threading.RLock()
        self._unsent: dict[str, float] = {}  # the latest fraction of each stage
        self._reported = ("", done)
        self._computing = True
        self.stop: Stop | None = None

    @property
    def run_s(self) -> float:
        return CLOCK.now() - self._started

    @property
    def waited_s(self) -> float:
        """For a core, while other work had them."""
        return max(time.perf_counter() - self._started_by_wall - self.run_s, 0)

    @property
    def _is_long(self) -> bool:
        """A job that has been started before has had its chance to be short."""
        return self._lease.attempt > 1 or time.perf_counter() - self._started_by_wall > _SHORT_S

    def __enter__(self) -> "Watch":
        self._set_last_resort()
        _in_background(self._begin)
        return self

    def _begin(self) -> None:
        """No duty is due before a small job has ended, which is so spared the cost of their threads."""
        if not self._closed.wait(_SHARE_S):
            # Separate threads, so that a database which hangs does not suspend the limits.
            _in_background(self._keep_lease)
            _in_background(self._keep_limits)
            self._share_spare_slot()

    def __exit__(self, *_: object) -> None:
        self.end_limits()
        self._closed.set()

    def progress(self, stage: str, fraction: float) -> None:
        """The job's `riskfit.jobs.Progress`."""
        if self.stop is not None:
            raise self.stop
        last_stage, last = self._reported
        fraction = max(last, min(1.0, round(float(fraction), 3))) if math.isfinite(fraction) else last
        if stage != last_stage or fraction >= last + 0.01:
            with self._lock:
                self._reported = (stage, fraction)
                self._unsent.pop(stage, None)
                self._unsent[stage] = fraction

    def _set_last_resort(self) -> None:
        """For code that never lets another Python thread run. It ends the process, and the lease runs out."""
        left_s = max(self._settings.job_time_limit_s - self.run_s, 0)
        with self._lock:
            if self._computing:
                faulthandler.dump_traceback_later(left_s + 10 * _GRACE_S, exit=True, file=2)

    def end_limits(self) -> None:
        """Stops enforcing the limits, so that waiting for the database does not count against the job."""
        with self._lock:
            self._computing = False
            faulthandler.cancel_dump_traceback_later()

    def unsent_progress(self) -> list[JobProgress]:
        """Hands over the steps that are yet to be stored, once any earlier ones have been."""
        with self._sending, self._lock:
            unsent, self._unsent = self._unsent, {}
        return [JobProgress(stage=stage, fraction=fraction) for stage, fraction in unsent.items()]

    def _keep_lease(self) -> None:
        while not self._closed.wait(min(_RENEW_S, self._settings.lease_s / 4)):
            with self._sending, suppress(SQLAlchemyError), self._database.write() as connection:
                if not queue.renew(connection, self._lease, self._settings.lease_s, self.unsent_progress()):
                    self.stop = self.stop or Stop("it was cancelled, deleted or given to another worker")

    def _share_spare_slot(self) -> None:
        # A job that has left the spare slot never returns to it.
        while not self._closed.wait(_SHARE_S) and self._slot.is_spare:
            if self._computing and self._is_long:
                with suppress(SQLAlchemyError), self._database.read() as connection:
                    if queue.is_spare_slot_wanted(connection):
                        self.stop = self.stop or Stop("another project's new job needs the spare slot")

    def _keep_limits(self) -> None:
        settings = self._settings
        stopping, stopped = _Since(lambda: self._lifecycle.is_stopping), _Since(lambda: self.stop is not None)
        while not self._closed.wait(_TICK_S):
            if stopping.lasted(settings.drain_s):
                self.stop = self.stop or Stop(SHUTTING_DOWN)
            if not self._computing:
                continue
            processes = job_processes()
            CLOCK.set_pace(self._contention.pace(processes))
            self._set_last_resort()
            if self._is_long:
                give_way_to_new_jobs(processes[1:])
            if self.run_s > settings.job_time_limit_s:
                self.stop = self.stop or Stop("it ran out of time", _out_of_time(settings))
            if resident_bytes(processes) > settings.job_memory_limit_mb * MB:
                # No grace: memory can grow faster than a job reports progress.
                self._abort(self.stop or Stop("it ran out of memory", out_of_memory(settings)))
            if self.stop is not None and stopped.lasted(_GRACE_S):
                self._abort(self.stop)

    def _abort(self, stop: Stop) -> None:
        """Ends this process, which Celery replaces."""
        self.stop = stop
        try:
            kill_descendants()
            log.warning("Ending the job's process, as %s", stop)
            record_stop(self._database, self._lease, stop)
        finally:
            os._exit(1)


class _Since:
    """Times how long a condition has held, from the first time that it is seen to."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition, self._first = condition, math.inf

    def lasted(self, seconds: float) -> bool:
        if self._condition():
            self._first = min(self._first, time.monotonic())
        return time.monotonic() - self._first >= seconds


def record_stop(database: Database, lease: Lease, stop: Stop) -> None:
    with database.write() as connection:
        if stop.failure is None:
            queue.hand_back(connection, lease)
        else:
            queue.finish(connection, lease, Result({}, failure=stop.failure))
