"""Limits on how often a project may call, and on how many of its requests may be open at once."""

import math
import resource
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from riskfit.codes import ProblemCode
from service.api.errors import ProblemError
from service.settings import Settings

# For Postgres, the computing processes, probes, and callers that are being refused.
_RESERVED_FILES = 128
# An open request has its connection, and may have a body on disk.
_FILES_PER_REQUEST = 2
_REQUESTS_PER_MB = 2
# What is left lets a project whose streams are at their limit still make other calls.
_STREAMS_SHARE = 0.75


def raise_open_file_limit() -> int:
    """The usual soft limit of 1,024 is kept only for programs that call select(2)."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def _too_many(code: ProblemCode, count: int, what: str) -> ProblemError:
    detail = f"This project has {count:,} {what} open, which is its limit. Close some, or let them end."
    problem = ProblemError(429, code, detail, retry_after=1)
    problem.headers = {**(problem.headers or {}), "Connection": "close"}
    return problem


class Throttle:
    def __init__(self, settings: Settings, open_files: int) -> None:
        self._per_minute, self._max_streams = settings.max_requests_per_minute, settings.max_streams
        self._buckets: dict[str, tuple[float, float]] = {}  # requests left, and when that was so
        self._free = min(
            (open_files - _RESERVED_FILES) / _FILES_PER_REQUEST, settings.api_memory_mb * _REQUESTS_PER_MB
        )
        self._requests: Counter[str] = Counter()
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
    def request(self, project: str) -> Iterator[None]:
        """A project may hold no more places than are still free, so there are always some for the next."""
        if self._requests[project] >= self._free:
            raise _too_many("too_many_requests", self._requests[project], "requests")
        self._requests[project] += 1
        self._free -= 1
        try:
            yield
        finally:
            self._requests[project] -= 1
            self._free += 1

    @contextmanager
    def stream(self, project: str) -> Iterator[None]:
        if self.streams[project] >= min(self._max_streams, _STREAMS_SHARE * self._free):
            raise _too_many("too_many_streams", self.streams[project], "event streams and waiting requests")
        self.streams[project] += 1
        try:
            yield
        finally:
            self.streams[project] -= 1
