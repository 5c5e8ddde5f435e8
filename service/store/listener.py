"""Listening for changes to jobs, on one connection that all waiting requests share."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from service.store.database import TIMEOUTS
from service.store.events import CHANGED, ENDED

_RECONNECT_S = 0.5

log = logging.getLogger(__name__)


class Listener:
    def __init__(self, database_url: str) -> None:
        self._url = database_url
        self._waiters: dict[str, dict[asyncio.Event, bool]] = {}

    @contextmanager
    def watching(self, topic: str, ends_only: bool = False) -> Iterator[asyncio.Event]:
        """The topic is a job's ID or a `project_topic`.

        The event is set whenever that may have changed. Clear it, then read, then wait.
        """
        changed = asyncio.Event()
        waiters = self._waiters.setdefault(topic, {})
        waiters[changed] = ends_only
        try:
            yield changed
        finally:
            del waiters[changed]
            if not waiters:
                del self._waiters[topic]

    def _wake(self, topic: str, ended: bool) -> None:
        for changed, ends_only in self._waiters.get(topic, {}).items():
            if ended or not ends_only:
                changed.set()

    async def listen(self) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(
                    self._url, autocommit=True, **TIMEOUTS
                ) as connection:
                    await connection.execute(f"LISTEN {CHANGED}; LISTEN {ENDED}")
                    # Anything may have happened while nobody listened.
                    for topic in self._waiters:
                        self._wake(topic, ended=True)
                    async for notice in connection.notifies():
                        self._wake(notice.payload, ended=notice.channel == ENDED)
            except psycopg.Error as error:
                log.debug("Not listening to Postgres: %s", error)
                await asyncio.sleep(_RECONNECT_S)
