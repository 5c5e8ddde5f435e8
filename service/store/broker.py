"""Waking workers through Celery. A message names no job, so losing one loses nothing."""

import logging
import os
import threading
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError
from kombu.transport import redis as kombu_redis
from redis.connection import Connection, parse_url

WAKE_TASK = "riskfit.wake"
QUEUE = "riskfit"
# What kombu decides, unless the URL does.
_KOMBUS_OPTIONS = (
    "connection_class",
    "db",
    "max_connections",
    "socket_timeout",
    "socket_connect_timeout",
    "health_check_interval",
)

log = logging.getLogger(__name__)


class _Channel(kombu_redis.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        given: dict[str, Any] = parse_url(self.connection.client.transport_options["url"])  # type: ignore[no-untyped-call]
        # kombu derives a class of its own from this one.
        self.connection_class = given.pop("connection_class", Connection)
        usual = super()._connparams(asynchronous)  # type: ignore[no-untyped-call]
        return {name: usual[name] for name in _KOMBUS_OPTIONS} | given


class Transport(kombu_redis.Transport):
    """Connects as redis-py does. kombu would read the URL in its own way, and check no certificate."""

    Channel = _Channel


def celery_app(redis_url: str) -> Celery:
    # Celery puts these, which may be meant for another program, above all that it is told.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    # The transport has the real URL. This one is for Celery's log lines.
    app = Celery("riskfit", broker="redis://RISKFIT_REDIS_URL")
    app.conf.update(
        broker_transport=f"{__name__}:{Transport.__name__}",
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        broker_transport_options={
            "url": redis_url,
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "max_retries": 0,
        },
    )
    return app


def wake_worker(app: Celery, passes: int = 0) -> None:
    try:
        app.send_task(WAKE_TASK, [passes] if passes else [])
    except OperationalError as error:
        log.warning("Redis is unreachable, so queued jobs wait until it is back: %s", error)


class Waker:
    """Publishes from a thread of the API, so that a slow or absent Redis holds up no request.

    What is owed is counted in the kernel, so a fork that keeps `descriptor` can wake a worker too.
    """

    def __init__(self) -> None:
        # One is owed at once, so that the first job does not wait for Celery to load and connect.
        self.descriptor = os.eventfd(1, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)

    def start(self, redis_url: str) -> None:
        app = celery_app(redis_url)
        threading.Thread(target=self._publish, args=(app,), name="waker", daemon=True).start()

    def wake(self) -> None:
        os.eventfd_write(self.descriptor, 1)

    def _publish(self, app: Celery) -> None:
        while True:
            os.eventfd_read(self.descriptor)
            try:
                wake_worker(app)
            except Exception:
                log.exception("Could not wake a worker")
