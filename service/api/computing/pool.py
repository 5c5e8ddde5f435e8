"""The computing processes of one API, kept within its memory budget.

Nothing is estimated: memory is measured while requests run. When it runs short, idle processes are ended.
Then the largest request goes on, and others are stopped and begun again after it. One that does not fit even
by itself is left to a worker if it can be a job, and is otherwise refused.
"""

import asyncio
import itertools
import os
import secrets
from contextlib import suppress
from dataclasses import asdict

import psutil

from riskfit.engine.cores import core_count
from riskfit.errors import TooLargeError
from service.api.computing.messages import Attempt, Head, read_message, send_head, send_part
from service.api.computing.processes import Forker, Process, resident
from service.api.computing.spool import Spool
from service.api.computing.turns import Ticket, Turns
from service.settings import MB

_WATCH_S, _IDLE_WATCH_S = 0.01, 0.25
# Looking for what a process has started takes longer, and an interpreter needs this long to load anyway.
_WATCHES_PER_SEARCH = 10
# What requests can take between two measurements, and while a killed process gives its memory back.
_MARGIN_BYTES = 128 * MB
# A used process that holds less than this leaves a request as much room as a new one would.
_AS_NEW_BYTES = 64 * MB


def past_budget(budget_mb: float) -> TooLargeError:
    return TooLargeError(
        "memory_limit",
        f"Answering this takes more than the API's {budget_mb:,g} MB of memory. Send or ask for fewer rows, "
        "columns or parameters at once, or raise RISKFIT_API_MEMORY_MB on the service.",
    )


class Pool:
    def __init__(self, forker: Forker, budget_mb: float) -> None:
        self._forker, self._budget_mb = forker, budget_mb
        self.turns = Turns(min(max(core_count() // 2, 2), 4))
        self._idle: list[Process] = []  # the one used last comes last
        self._busy: dict[Ticket, Process] = {}
        self._has_work = asyncio.Event()
        # Those that were stopped for want of memory, and whether each had all of it.
        self._stopped: dict[Ticket, bool] = {}

    def memory(self) -> float:
        """The bytes of the API and of all that it has started. What they share counts once."""
        processes = [*self._idle, *self._busy.values()]
        libraries = max(resident(pid)[1] for pid in (os.getpid(), *(each.pid for each in processes)))
        helpers = sum(resident(pid)[1] for each in processes for pid in each.members)
        own = resident(os.getpid())[0] + self._forker.copied
        return own + libraries + helpers + sum(each.memory() for each in processes)

    def _find_members(self) -> None:
        members: dict[int, list[int]] = {}
        for pid in psutil.pids():
            with suppress(OSError):
                members.setdefault(os.getpgid(pid), []).append(pid)
        for process in (*self._idle, *self._busy.values()):
            process.members = [pid for pid in members.get(process.pid, ()) if pid != process.pid]

    def _free_memory(self) -> None:
        if self._idle:
            self._idle.remove(largest := max(self._idle, key=Process.memory))
            return largest.kill()
        *others, leader = sorted(self._busy, key=lambda each: (each.is_large, self._busy[each].memory()))
        ticket = others[-1] if others else leader
        leader.is_large = True
        self._stopped[ticket] = not others
        self._busy.pop(ticket).kill()

    async def watch(self) -> None:
        for count in itertools.count(1):
            if not self._busy:
                self._has_work.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_WATCH_S):
                        await self._has_work.wait()
            await asyncio.sleep(_WATCH_S)
            if count % _WATCHES_PER_SEARCH == 0:
                with suppress(OSError):  # Such as a passing lack of files, which must not end the watch.
                    self._find_members()
            while (self._idle or self._busy) and self.memory() > self._budget_mb * MB - _MARGIN_BYTES:
                self._free_memory()

    def _idle_process(self, ticket: Ticket) -> Process | None:
        """Prefers one whose cache may hold what the request needs."""
        for process in [each for each in self._idle if each.reader.at_eof()]:
            self._idle.remove(process)
            process.writer.close()
        if not self._idle:
            return None

        def affinity(process: Process) -> tuple[bool, bool]:
            is_own = process.project == ticket.project
            return is_own, is_own and process.subject == ticket.subject

        self._idle.remove(best := max(reversed(self._idle), key=affinity))
        return best

    async def _exchange(
        self, ticket: Ticket, process: Process, request: Head, body: Spool, answer: Spool
    ) -> Head | None:
        """Gives None if the process was stopped or died. Cancelling this kills it."""
        process.project, process.subject = ticket.project, ticket.subject
        self._busy[ticket] = process
        self._has_work.set()
        head = None
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                async for part in body.parts():
                    await send_part(process.writer, part)
                await send_head(process.writer, request)
                head = await read_message(process.reader, answer)
        finally:
            if self._busy.pop(ticket, None) and head:
                self._idle.append(process)
            else:
                process.kill()
        return head

    async def answer(self, ticket: Ticket, request: Head, body: Spool, answer: Spool) -> Head:
        """Waits for a turn and has the request answered. The answer's body is written to `answer`."""
        attempt = Attempt(secrets.token_hex(12))
        while True:
            async with self.turns.turn(ticket, attempt.is_repeat):
                # What a used process still holds must not count against a request that is short of memory.
                used = None if attempt.is_repeat else self._idle_process(ticket)
                is_as_new = used is None or used.memory() < _AS_NEW_BYTES
                process = used or await self._forker.start()
                try:
                    head = await self._exchange(
                        ticket, process, request | {"attempt": asdict(attempt)}, body, answer
                    )
                finally:
                    had_all = self._stopped.pop(ticket, None)
            if head:
                return head
            if had_all and attempt.is_lean:
                raise past_budget(self._budget_mb)
            if had_all is None and attempt.is_repeat:
                raise RuntimeError("A computing process died while it was answering.")
            is_lean = attempt.is_lean or bool(had_all and is_as_new)
            attempt = Attempt(attempt.nonce, is_repeat=True, is_lean=is_lean)
            ticket.is_large = had_all is not None and not is_lean
            answer.clear()

    def close(self) -> None:
        self._forker.close()
