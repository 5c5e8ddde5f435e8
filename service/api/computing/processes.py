"""Computing processes, each forked from a copy of the API that was set aside before it served anything.

A fork takes milliseconds and shares the libraries' memory, so killing a process is a cheap way to stop its
work. The copy must be made before polars has started its threads, which a fork would leave behind.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

# The API's own process comes first for a core, and these are level with a worker.
_NICENESS = 5
# How much of the memory that a fork inherits it is taken to copy, by writing to it.
_COPIED_SHARE = 0.35
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")

log = logging.getLogger(__name__)


def resident(pid: int) -> tuple[int, int]:
    """A process's own bytes, and those of the files that it has mapped. Both are 0 once it has ended."""
    try:
        _, total, mapped, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
    except OSError:
        return 0, 0
    return (int(total) - int(mapped)) * _PAGE_BYTES, int(mapped) * _PAGE_BYTES


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


@dataclass(eq=False)
class Process:
    """It leads a process group, which holds whatever it starts."""

    pid: int
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    shared: float  # bytes, with the API
    members: list[int] = field(default_factory=list)  # the rest of its group
    # Of the last request that it was given, which tells what its cache holds.
    project: str | None = None
    subject: str | None = None

    def memory(self) -> float:
        return max(resident(self.pid)[0] - self.shared, 0) + sum(resident(pid)[0] for pid in self.members)

    def kill(self) -> None:
        if not self.writer.is_closing():
            _kill_group(self.pid)
            self.writer.close()


def _run_and_exit(work: Callable[[], None]) -> NoReturn:
    """A fork must never return into the code that its parent was running."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _detach(kept: Sequence[int]) -> None:
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Such as the API's port. They are not closed, since objects that still name them could close them again.
    with Path(os.devnull).open() as nothing:
        for descriptor in [int(each.name) for each in Path("/proc/self/fd").iterdir()]:
            if descriptor > 2 and descriptor not in (*kept, nothing.fileno()):
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _fork_on_request(
    requests: socket.socket, serve: Callable[[socket.socket], None], kept: Sequence[int]
) -> None:
    _detach([requests.fileno(), *kept])

    def become_process(channel: socket.socket) -> None:
        requests.close()
        os.setpgid(0, 0)
        os.nice(_NICENESS)
        # If a container runs out of memory all the same, the kernel takes this and not the API.
        Path("/proc/self/oom_score_adj").write_text("1000")
        channel.sendall(os.getpid().to_bytes(4))
        serve(channel)

    living = set[int]()
    try:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            living = {pid for pid in living if not os.waitpid(pid, os.WNOHANG)[0]}
            with socket.socket(fileno=descriptors[0]) as channel:
                channel.set_inheritable(False)
                if not (pid := os.fork()):
                    _run_and_exit(lambda: become_process(channel))
                living.add(pid)
    finally:
        # The API has ended, however it did.
        for pid in living:
            _kill_group(pid)


class Forker:
    """`serve` runs in each new process, with its end of a socket and the descriptors in `kept`."""

    def __init__(self, serve: Callable[[socket.socket], None], kept: Sequence[int]) -> None:
        self._requests, theirs = socket.socketpair()
        # Collections write to every object, which would make each fork copy them all.
        gc.freeze()
        inherited = resident(os.getpid())[0]
        self.copied, self._shared = _COPIED_SHARE * inherited, (1 - _COPIED_SHARE) * inherited
        with theirs:
            if not os.fork():
                _run_and_exit(lambda: _fork_on_request(theirs, serve, kept))

    async def start(self) -> Process:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._requests, [b"f"], [theirs.fileno()])
            except BrokenPipeError:
                # Only a new API can make another copy that is safe to fork.
                log.critical("The process that starts computing processes has died, so the API stops")
                signal.raise_signal(signal.SIGTERM)
                raise
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=2**20)
        try:
            return Process(int.from_bytes(await reader.readexactly(4)), reader, writer, self._shared)
        except BaseException:
            writer.close()
            raise

    def close(self) -> None:
        self._requests.close()
