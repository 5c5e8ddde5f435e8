"""The Celery app. Its one task takes jobs from Postgres until none is left."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from celery import signals

from riskfit.analyses import all_kinds
from service.logs import configure_logs
from service.settings import MB, Settings
from service.store.broker import WAKE_TASK, celery_app, wake_worker
from service.store.database import Database, connect
from workers.attempt import run_next
from workers.lifecycle import Lifecycle
from workers.watch import resident_bytes

HOME_VARIABLE = "_RISKFIT_WORKER_HOME"

settings = Settings()
database_url, redis_url = settings.server_urls()
# A process that has grown past this is replaced, so that what it keeps does not count against later jobs.
_RECYCLE_MB = min(2048, settings.job_memory_limit_mb / 2)

app = celery_app(redis_url)
app.conf.update(
    include=[__name__],
    # polars is not safe across a fork.
    worker_pool_start_method="spawn",
    worker_concurrency=settings.worker_concurrency,
    worker_proc_alive_timeout=300,
    worker_max_memory_per_child=int(_RECYCLE_MB * 1024),
    # A busy worker leaves messages to idle ones. They are acknowledged on receipt and never delivered
    # again, however long a job takes: it is the lease in Postgres that brings a lost job back.
    worker_disable_prefetch=True,
    worker_enable_remote_control=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_redirect_stdouts=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
)


@cache
def _database() -> Database:
    return connect(database_url, connections=3)


def _lifecycle() -> Lifecycle:
    return Lifecycle(Path(os.environ[HOME_VARIABLE]))


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _configure_logs(**_: Any) -> None:
    configure_logs(settings.log_level)


@signals.worker_process_init.connect  # type: ignore[untyped-decorator]
def _warm_up(**_: Any) -> None:
    all_kinds()
    _lifecycle().report_ready()


@app.task(name=WAKE_TASK)  # type: ignore[untyped-decorator]
def wake() -> None:
    lifecycle = _lifecycle()
    while not lifecycle.is_stopping and run_next(_database(), settings, lifecycle, lambda: wake_worker(app)):
        if resident_bytes() > _RECYCLE_MB * MB:
            return
