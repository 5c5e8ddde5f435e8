"""What one API process holds for all its requests."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from redis import Redis

from service.api.batching import Batcher
from service.api.errors import ProblemError
from service.api.renderer import Renderer
from service.settings import MB, Settings
from service.store.blobs import Cache
from service.store.broker import Waker
from service.store.database import Database, connect
from service.store.listener import Listener
from service.store.room import check_disk


class Throttle:
    def __init__(self, requests_per_minute: int, max_streams: int) -> None:
        self._per_minute, self._max_streams = requests_per_minute, max_streams
        self._buckets: dict[str, tuple[float, float]] = {}  # requests left, and when that was so
        self.streams: Counter[str] = Counter()

    def count_request(self, project: str) -> None:
        now, per_second = time.monotonic(), self._per_minute / 60
        left, then = self._buckets.get(project, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * per_second)
        if left < 1:
            detail = f"This project is past its limit of {self._per_minute:,} requests a minute. Slow down."
            raise ProblemError(429, "rate_limited", detail, retry_after=math.ceil((1 - left) / per_second))
        self._buckets[project] = (left - 1, now)

    @contextmanager
    def stream(self, project: str) -> Iterator[None]:
        if self.streams[project] >= self._max_streams:
            detail = (
                f"This project has {self._max_streams:,} event streams and waiting requests open, "
                "which is its limit. Close some."
            )
            raise ProblemError(429, "too_many_streams", detail, retry_after=1)
        self.streams[project] += 1
        try:
            yield
        finally:
            self.streams[project] -= 1


@dataclass(frozen=True)
class Backend:
    settings: Settings
    database: Database
    redis: Redis
    cache: Cache
    waker: Waker
    listener: Listener
    throttle: Throttle
    batcher: Batcher
    renderer: Renderer

    def check_disk(self) -> None:
        with self.database.read() as connection:
            check_disk(connection)


def open_backend(settings: Settings) -> Backend:
    database_url, redis_url = settings.server_urls()
    return Backend(
        settings,
        connect(database_url),
        Redis.from_url(redis_url, socket_timeout=2, socket_connect_timeout=2),
        Cache(settings.cache_mb * MB),
        Waker(redis_url),
        Listener(database_url),
        Throttle(settings.max_requests_per_minute, settings.max_streams),
        Batcher(),
        Renderer(),
    )
