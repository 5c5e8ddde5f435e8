"""Health checks and Prometheus metrics, for whoever runs the service. They need no key.

No label of a metric holds a project, an ID or anything else that a caller wrote.
"""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from pydantic import Field
from redis import RedisError
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from riskfit.records import Record
from service.api.backend import Backend
from service.api.computing.pool import Pool
from service.api.errors import ProblemError
from service.api.openapi import example
from service.store.queue import count_unfinished, count_workers

_registry = CollectorRegistry()
ProcessCollector(registry=_registry)
_requests = Counter("riskfit_requests", "Requests answered.", ["operation", "status"], registry=_registry)
_seconds = Histogram("riskfit_request_seconds", "Time to answer.", ["operation"], registry=_registry)
_jobs = Gauge("riskfit_jobs", "Unfinished jobs of all projects.", ["status"], registry=_registry)
_workers = Gauge("riskfit_workers", "Workers that take jobs.", registry=_registry)
_database_up = Gauge("riskfit_database_up", "Whether Postgres answers.", registry=_registry)
_streams = Gauge("riskfit_open_streams", "Event streams and waiting requests.", registry=_registry)
_cached = Gauge("riskfit_cache_bytes", "Tables and results held in memory.", registry=_registry)
_memory = Gauge("riskfit_memory_bytes", "The API and its computing processes.", registry=_registry)
_computing = Gauge("riskfit_computations", "Requests that compute.", ["state"], registry=_registry)


def observe_pool(pool: Pool) -> None:
    _memory.set(pool.memory())
    _computing.labels("running").set(len(pool.turns.running))
    _computing.labels("waiting").set(sum(map(len, pool.turns.waiting.values())))


def observe_request(operation: str, status: int, seconds: float) -> None:
    _requests.labels(operation, status).inc()
    _seconds.labels(operation).observe(seconds)


def exposition(backend: Backend) -> bytes:
    _streams.set(sum(list(backend.throttle.streams.values())))
    _cached.set(backend.cache.size)
    try:
        with backend.database.read() as connection:
            _workers.set(count_workers(connection))
            for status, count in count_unfinished(connection).items():
                _jobs.labels(status).set(count)
        _database_up.set(1)
    except SQLAlchemyError:
        _database_up.set(0)
    return generate_latest(_registry)


router = APIRouter(tags=["operations"])


class Health(Record):
    status: Literal["ok"] = Field(description="Anything else is answered with a problem.")


@router.get("/healthz", responses=example({"status": "ok"}))
async def check_alive() -> Health:
    """Answers while the API's process does."""
    return Health(status="ok")


@router.get("/readyz", responses=example({"status": "ok"}))
def check_ready(request: Request) -> Health:
    """200 once a job could run: Postgres and Redis answer, a worker takes jobs, and the disk has room."""
    backend: Backend = request.app.state.backend
    with backend.database.read() as connection:
        if not count_workers(connection):
            raise ProblemError(503, "no_worker", "No worker is taking jobs yet.", retry_after=1)
    try:
        backend.redis.ping()
    except RedisError:
        raise ProblemError(503, "no_broker", "Redis is unreachable, so jobs wait.", retry_after=1) from None
    # Last, so that `disk_full` also says that all else is well.
    backend.check_disk()
    return Health(status="ok")


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=example('riskfit_jobs{status="queued"} 3.0\n', media_type="text/plain"),
)
async def get_metrics(request: Request) -> PlainTextResponse:
    """In Prometheus's text format."""
    observe_pool(request.app.state.pool)
    text = await run_in_threadpool(exposition, request.app.state.backend)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_LATEST)
