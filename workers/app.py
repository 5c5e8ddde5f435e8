"""The Celery app. Its one task takes jobs from Postgres until none is left."""

import gc
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
import psutil
from celery import signals
from sqlalchemy.exc import SQLAlchemyError

from riskfit.analyses import all_kinds
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec
from riskfit.toolchain import versions
from service.logs import configure_logs
from service.settings import MB, Settings
from service.store.blobs import FRAME_FORMAT, pack_frame, unpack_frame
from service.store.broker import WAKE_TASK, celery_app, wake_worker
from service.store.database import Database, connect
from service.store.queue import count_workers, rehearse_statements
from workers.attempt import run_next
from workers.lifecycle import Lifecycle
from workers.scheduling import use_huge_pages
from workers.slots import SPARE_SLOTS, taken_slot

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
    worker_concurrency=settings.worker_concurrency + SPARE_SLOTS,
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
    versions()
    # The parser and parts of polars are made on their first use.
    table = pl.DataFrame({"y": [0, 1, 2, 4], "x": [1.0, 2, 4, 3], "g": list("abab"), "h": [1, 1, 2, 2]})
    stored = unpack_frame(FRAME_FORMAT, pack_frame(table, "zstd"))
    build_design(stored, RegressionSpec(formula="y ~ log(x) + g + (1 | h)", family="poisson"))
    with suppress(SQLAlchemyError), _database().read() as connection:
        rehearse_statements(connection)
    # A full collection would otherwise walk every module, which takes longer than a small fit.
    gc.freeze()
    use_huge_pages()
    _lifecycle().report_ready()


def _has_workers_left_to_try(passes: int) -> bool:
    with suppress(SQLAlchemyError), _database().read() as connection:
        return passes + 1 < count_workers(connection)
    return False


@app.task(name=WAKE_TASK)  # type: ignore[untyped-decorator]
def wake(passes: int = 0) -> None:
    """`passes` counts the workers that had only their spare slot free, and so left this message to others."""
    lifecycle, has_run = _lifecycle(), False
    while not lifecycle.is_stopping:
        with taken_slot(lifecycle.home, settings.worker_concurrency) as slot:
            if not has_run and slot.is_spare and _has_workers_left_to_try(passes):
                wake_worker(app, passes + 1)
                return
            has_run = run_next(_database(), settings, lifecycle, slot, lambda: wake_worker(app))
        if not has_run or psutil.Process().memory_info().rss > _RECYCLE_MB * MB:
            return
