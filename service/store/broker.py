"""Waking workers through Celery. A message names no job, so losing one loses nothing."""

import logging
import threading
from queue import SimpleQueue
from urllib.parse import parse_qs, urlsplit

from celery import Celery
from kombu.exceptions import OperationalError

WAKE_TASK = "riskfit.wake"
QUEUE = "riskfit"

log = logging.getLogger(__name__)


def _broker_url(redis_url: str) -> str:
    """kombu spells a Unix socket in its own way."""
    url = urlsplit(redis_url)
    if url.scheme != "unix":
        return redis_url
    database = parse_qs(url.query).get("db", ["0"])[0]
    return f"redis+socket://{url.netloc}{url.path}?virtual_host={database}"


def celery_app(redis_url: str) -> Celery:
    app = Celery("riskfit", broker=_broker_url(redis_url))
    app.conf.update(
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        broker_transport_options={"socket_timeout": 5, "socket_connect_timeout": 2, "max_retries": 0},
    )
    return app


def wake_worker(app: Celery, passes: int = 0) -> None:
    try:
        app.send_task(WAKE_TASK, [passes] if passes else [])
    except OperationalError as error:
        log.warning("Redis is unreachable, so queued jobs wait until it is back: %s", error)


class Waker:
    """Publishes from its own thread, so that a slow or absent Redis holds up no request."""

    def __init__(self, redis_url: str) -> None:
        self._app = celery_app(redis_url)
        self._owed: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._publish, name="waker", daemon=True).start()
        # So that the first job does not wait for Celery to load and connect.
        self.wake()

    def wake(self) -> None:
        self._owed.put(None)

    def _publish(self) -> None:
        while True:
            self._owed.get()
            try:
                wake_worker(self._app)
            except Exception:
                log.exception("Could not wake a worker")
