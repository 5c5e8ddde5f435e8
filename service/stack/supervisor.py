"""Starts the parts of the service in order, restarts any that dies, and stops them in reverse."""

import errno
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import httpx

from service.settings import Settings
from service.stack import NoRoomError, StackError
from service.stack.compaction import compacting
from service.stack.data_directory import DataDirectory
from service.stack.database import migrate_or_explain
from service.stack.processes import PYTHON, WORKER, ChildProgram, eventually
from service.stack.servers import Server
from service.store.disk import Disk

# A service on every interface is reached from its own machine through loopback.
LOCAL_NAMES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    """Opens the API's listening socket. Port 0 takes any free port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StackError(
                f"Port {port} is in use by another program. Choose another with --port or RISKFIT_PORT."
            ) from error
        raise StackError(f"Cannot listen on {host}:{port}: {error.strerror}.") from error


def url_of(listener: socket.socket) -> str:
    bound, port = listener.getsockname()[:2]
    host = LOCAL_NAMES.get(bound, bound)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


READY_PATIENCE_S = 120
STOP_PATIENCE_S = 15
# A part that dies this often is broken, and restarting it again would only hide that.
MOST_DEATHS, DEATHS_WINDOW_S = 10, 60
FULL_DISK_PAUSE_S = 2
FULL = (
    "The data directory's disk is full, so new datasets and jobs are refused. Reading and deleting work, and "
    "the service goes on by itself once there is room."
)

Part = Server | ChildProgram


def _dead(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.process is None or part.process.poll() is not None]


@dataclass(frozen=True)
class Stack:
    url: str
    key: str
    parts: Sequence[Part]
    disk: Disk | None  # The embedded database's.

    def _is_full(self) -> bool:
        return self.disk is not None and self.disk.is_full()

    def supervise(self, say: Callable[[str], None]) -> None:
        """Runs until interrupted."""
        deaths: deque[float] = deque(maxlen=MOST_DEATHS)
        was_full = False
        while True:
            for part in self.parts:
                if isinstance(part, Server):
                    part.tend()
            if (is_full := self._is_full()) != was_full:
                say(FULL if is_full else "The disk has room again.")
                was_full = is_full
            for part in _dead(self.parts):
                if is_full:
                    time.sleep(FULL_DISK_PAUSE_S)  # The part may well work once there is room.
                else:
                    deaths.append(time.monotonic())
                    if len(deaths) == MOST_DEATHS and deaths[-1] - deaths[0] < DEATHS_WINDOW_S:
                        raise StackError(f"{part.name} keeps stopping, so the service has been shut down.")
                say(f"{part.name} stopped; starting it again")
                with suppress(NoRoomError):
                    part.start()
            time.sleep(0.25)


def _await_ready(stack: Stack, where_logs_are: str) -> None:
    last_answer = "no answer"

    def is_ready() -> bool:
        nonlocal last_answer
        if dead := _dead(stack.parts):
            raise StackError(f"{dead[0].name} stopped while starting. See {where_logs_are}.")
        try:
            response = http.get(f"{stack.url}/readyz")
        except httpx.TransportError:
            return False
        last_answer = response.text
        # A service with a full disk is needed all the more, to read from and to delete.
        return response.is_success or response.json()["code"] == "disk_full"

    with httpx.Client(trust_env=False, timeout=2) as http:
        if not eventually(is_ready, READY_PATIENCE_S, pause_s=0.2):
            raise StackError(f"The service did not become ready: {last_answer}. See {where_logs_are}.")


@contextmanager
def started(
    settings: Settings, listener: socket.socket, say: Callable[[str], None], log: IO[bytes] | None = None
) -> Iterator[Stack]:
    """A service that is ready for jobs. The caller holds the data directory's lock."""
    with ExitStack() as cleanup:
        servers: list[Server] = []

        def embedded(server: Server) -> str:
            servers.append(cleanup.enter_context(server))
            return server.url

        directory = DataDirectory.at(settings.data_dir)
        # Postgres comes first, since it makes the room that the rest need on a full disk.
        database_url = settings.database_url or embedded(directory.postgres)
        key = settings.api_key or directory.key()
        shared = {
            "RISKFIT_DATABASE_URL": database_url,
            "RISKFIT_REDIS_URL": settings.redis_url or embedded(directory.redis),
        }
        migrate_or_explain(database_url)
        if disk := None if settings.database_url else directory.postgres.disk:
            cleanup.enter_context(compacting(database_url, disk, say))
        fd = listener.fileno()
        api = (*PYTHON, "service.cli", "api", f"--fd={fd}")
        programs = [
            ChildProgram("The worker", WORKER, shared, log, settings.drain_s + STOP_PATIENCE_S),
            ChildProgram("The API", api, {**shared, "RISKFIT_API_KEY": key}, log, STOP_PATIENCE_S, [fd]),
        ]
        for program in programs:
            cleanup.callback(program.stop)
            program.start()
        stack = Stack(url_of(listener), key, [*servers, *programs], disk)
        _await_ready(stack, log.name if log else "the messages above")
        yield stack
