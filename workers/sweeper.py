"""The sweeper, a thread that requeues lost jobs, takes missed ones and deletes what has expired."""

import logging
import math
import time
from datetime import timedelta

from celery import Celery
from celery.worker import state

from riskfit.jobs import Failure
from service.settings import Settings
from service.store import deletion, queue
from service.store.broker import wake_worker
from service.store.database import Database, connect, is_outage
from workers.lifecycle import Lifecycle
from workers.scratch import remove_abandoned
from workers.slots import SPARE_SLOTS

_ROUND_S = 1
_CLEARING_S = 5

log = logging.getLogger(__name__)


def _recover_lost(database: Database, settings: Settings) -> None:
    failure = Failure(
        code="worker_lost",
        detail=f"The job's process died {settings.max_attempts} times, probably for lack of memory. "
        "Use fewer rows, groups or draws, or a worker with more memory.",
    )
    with database.write() as connection:
        for lease in queue.expired_leases(connection, settings.lease_s):
            log.warning("The lease on %s ran out in attempt %d", lease.job_id, lease.attempt)
            queue.retry_or_fail(connection, lease, failure, settings.max_attempts)


def _wake_for_missed(app: Celery, database: Database, settings: Settings) -> None:
    with database.read() as connection:
        claimable = queue.count_claimable(connection)
    for _ in range(min(claimable, settings.worker_concurrency + SPARE_SLOTS - len(state.reserved_requests))):
        wake_worker(app)


def _clear(database: Database, settings: Settings) -> None:
    with database.write() as connection:
        deletion.delete_expired(connection)
        if settings.retention_days is not None:
            deletion.delete_old(connection, timedelta(days=settings.retention_days))


def sweep(app: Celery, settings: Settings, lifecycle: Lifecycle) -> None:
    while not lifecycle.is_ready:
        time.sleep(0.05)
    database = connect(settings.server_urls()[0], queue.WORKER_CONNECTION, connections=1)
    last_outage = last_cleared = -math.inf
    while not lifecycle.is_stopping:
        remove_abandoned()
        try:
            # After an outage every running job has a whole lease in which to show that it is alive.
            if time.monotonic() - last_outage > settings.lease_s:
                _recover_lost(database, settings)
            _wake_for_missed(app, database, settings)
            if time.monotonic() - last_cleared > _CLEARING_S:
                last_cleared = time.monotonic()
                _clear(database, settings)
        except Exception as error:
            if is_outage(error):
                last_outage = time.monotonic()
                log.warning("The database is away: %s", getattr(error, "orig", error))
            else:
                log.exception("A round of sweeping broke")
        time.sleep(_ROUND_S)
    database.close()
