"""Whose request is computed next."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

# Places beyond the shared ones, each for a project that has nothing else running.
_RESERVED_PLACES = 4
# Answers wait on disk, so a project that leaves this much unread gets no more turns until it has read some.
MOST_UNREAD_BYTES = 2**30


@dataclass(eq=False)
class Ticket:
    project: str
    # The dataset or job that it is about. Requests about one go in turn, and so share what is loaded.
    subject: str | None
    # It was stopped to leave its memory to another request. Only one such runs at a time.
    is_large: bool = False
    called: asyncio.Event = field(default_factory=asyncio.Event)


class Turns:
    """The project with the fewest requests running goes first, and then the one served longest ago."""

    def __init__(self, shared_places: int) -> None:
        self._shared = shared_places
        self.waiting: dict[str, list[Ticket]] = {}
        self.running: list[Ticket] = []
        self._served: dict[str, int] = {}
        self._unread: Counter[str] = Counter()
        self._clock = itertools.count(1)

    def _may_start(self, ticket: Ticket) -> bool:
        for other in self.running:
            if other.is_large and ticket.is_large:
                return False
            if ticket.subject and (other.project, other.subject) == (ticket.project, ticket.subject):
                return False
        return True

    def _next(self) -> Ticket | None:
        counts = Counter(ticket.project for ticket in self.running)
        for project in sorted(self.waiting, key=lambda each: (counts[each], self._served.get(each, 0))):
            if self._unread[project] > MOST_UNREAD_BYTES:
                continue
            has_place = len(self.running) < self._shared + (0 if counts[project] else _RESERVED_PLACES)
            if has_place and (ticket := next(filter(self._may_start, self.waiting[project]), None)):
                return ticket
        return None

    def _stop_waiting(self, ticket: Ticket) -> None:
        self.waiting[ticket.project].remove(ticket)
        if not self.waiting[ticket.project]:
            del self.waiting[ticket.project]

    def _call(self) -> None:
        while ticket := self._next():
            self._stop_waiting(ticket)
            self.running.append(ticket)
            self._served[ticket.project] = next(self._clock)
            ticket.called.set()

    @contextmanager
    def sending(self, project: str, size: int) -> Iterator[None]:
        self._unread[project] += size
        try:
            yield
        finally:
            self._unread[project] -= size
            self._call()

    @asynccontextmanager
    async def turn(self, ticket: Ticket, is_repeat: bool = False) -> AsyncIterator[None]:
        ticket.called.clear()
        queue = self.waiting.setdefault(ticket.project, [])
        queue.insert(0 if is_repeat else len(queue), ticket)
        try:
            self._call()
            await ticket.called.wait()
            yield
        finally:
            if ticket.called.is_set():
                self.running.remove(ticket)
            else:
                self._stop_waiting(ticket)
            self._call()
