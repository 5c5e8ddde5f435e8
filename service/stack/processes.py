"""Child processes that end when their parent does, however it ends."""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

Process = subprocess.Popen[bytes]

PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
# The death signal comes when the spawning *thread* ends, so all children come from one that lives on.
_spawner = ThreadPoolExecutor(1, thread_name_prefix="spawner")


def spawn(command: Sequence[str | Path], on_parent_death: signal.Signals, **options: Any) -> Process:
    """The child has a session of its own: Ctrl-C reaches only the parent, which stops things in order."""
    parent = os.getpid()

    def follow_parent() -> None:
        # Runs after Popen has changed user, which would clear the setting.
        _prctl(PR_SET_PDEATHSIG, int(on_parent_death))
        if os.getppid() != parent:
            os._exit(1)

    def start() -> Process:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=follow_parent, **options
        )

    return _spawner.submit(start).result()


def stop(process: Process, polite: signal.Signals, patience_s: float) -> None:
    """Asks the process to end, and kills its group if it has not done so in time."""
    process.send_signal(polite)
    try:
        process.wait(patience_s)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def eventually(condition: Callable[[], bool], patience_s: float, pause_s: float = 0.03) -> bool:
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause_s)
    return True


def log_tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-12:])


_LOG_BYTES = 2**20


def trim_log(log: Path) -> None:
    """Keeps the end of a log that has grown large. Its writers append, and so go on at the new end."""
    with suppress(OSError):
        if log.stat().st_size > _LOG_BYTES:
            with log.open("rb") as file:
                file.seek(-_LOG_BYTES // 2, os.SEEK_END)
                end = file.read().partition(b"\n")[2]
            log.write_bytes(end)


def try_lock(file: IO[Any], mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


# -P keeps a `service` or `workers` folder in the user's working directory from being imported.
PYTHON = (sys.executable, "-P", "-m")
WORKER = (*PYTHON, "workers")


@dataclass
class ChildProgram:
    name: str
    command: Sequence[str]
    settings: Mapping[str, str]
    log: IO[bytes] | None  # None shares the parent's output.
    stop_patience_s: float
    shared_fds: Sequence[int] = ()
    process: Process | None = None

    def start(self) -> None:
        self.process = spawn(
            self.command,
            signal.SIGKILL,
            env={**os.environ, **self.settings},
            stdout=self.log,
            stderr=self.log,
            pass_fds=self.shared_fds,
        )

    def stop(self) -> None:
        if self.process:
            stop(self.process, signal.SIGTERM, self.stop_patience_s)
            self.process = None
