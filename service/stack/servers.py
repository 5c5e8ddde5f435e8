"""The embedded Postgres and Redis. Each has a private directory, a Unix socket and a process."""

import hashlib
import os
import pwd
import shutil
import signal
import socket
import stat
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, ClassVar, Self

import psutil

from riskfit.toolchain import POSTGRES_VERSION, tools
from service.stack import NoRoomError, StackError, processes
from service.stack.processes import Process, eventually, log_tail, trim_log, try_lock
from service.stack.reserves import RECOVERY_BYTES, WORKING_BYTES, Reserve, preallocate_wal
from service.store.disk import DIRECTORY_SETTING, WAL_SEGMENT_BYTES, WAL_SEGMENTS, Disk

# A child's name for its working directory. Unlike the real path, it works under a parent of mode 0700.
WORKING_DIRECTORY = "/proc/self/cwd"
START_PATIENCE_S = 300
STOP_PATIENCE_S = 60


def _account() -> tuple[int, int]:
    """The user and group that the servers run as. Postgres refuses to be root."""
    if os.geteuid() != 0:
        return os.geteuid(), os.getegid()
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def make_private(directory: Path) -> None:
    user, group = _account()
    try:
        directory.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        found = directory.lstat()
        if found.st_uid != user or not stat.S_ISDIR(found.st_mode):
            raise StackError(
                f"{directory} is not a directory of the user '{pwd.getpwuid(user).pw_name}', who runs the "
                "embedded servers here. Run riskfit as the user who made it, or change its owner."
            ) from None
        directory.chmod(0o700)
    else:
        os.chown(directory, user, group)


class Server(ABC):
    """Can be started, stopped and started again at the same `url`. As a context manager it does both."""

    name: ClassVar[str]
    stop_signal: ClassVar[signal.Signals]

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.log = self.directory.with_name(f"{self.directory.name}.log")
        # A socket's path holds at most 107 bytes, which neither the data directory nor TMPDIR can promise.
        identity = hashlib.sha256(bytes(self.directory)).hexdigest()[:16]
        self.sockets = Path(f"/tmp/riskfit-{identity}")
        self.process: Process | None = None

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def _launch(self, lock: IO[bytes]) -> Process: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    def start(self) -> None:
        """Returns once the server answers."""
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        # The server's processes inherit this lock, so it is held until the last of an earlier run ends.
        with self.directory.with_name(f"{self.directory.name}.lock").open("wb") as lock:
            if not eventually(lambda: try_lock(lock), STOP_PATIENCE_S):
                raise StackError(f"Another {self.name} is still using {self.directory}. Stop it first.")
            make_private(self.sockets)
            for stale in self.sockets.iterdir():
                stale.unlink()
            process = self.process = self._launch(lock)
        ended_or_up = eventually(lambda: process.poll() is not None or self._answers(), START_PATIENCE_S)
        if not ended_or_up or process.poll() is not None:
            self.stop()
            raise StackError(f"{self.name} did not start. The end of {self.log}:\n{log_tail(self.log)}")

    def stop(self, how: signal.Signals | None = None) -> None:
        """Stops cleanly, unless given another signal."""
        if self.process:
            processes.stop(self.process, how or self.stop_signal, STOP_PATIENCE_S)
            self.process = None
            shutil.rmtree(self.sockets, ignore_errors=True)

    def tend(self) -> None:
        """Call it every so often while the server runs."""
        trim_log(self.log)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _spawn(self, program: str, arguments: Sequence[str], directory: Path, lock: IO[bytes]) -> Process:
        user, group = _account()
        identity = {"user": user, "group": group, "extra_groups": []} if os.geteuid() == 0 else {}
        executable = tools() / "bin" / program
        self.log.touch(0o600)
        with self.log.open("ab") as log:
            try:
                return processes.spawn(
                    [executable, *arguments],
                    self.stop_signal,
                    cwd=directory,
                    env={"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    **identity,
                )
            except PermissionError as error:
                closed = [parent for parent in executable.parents if not parent.stat().st_mode & stat.S_IXOTH]
                cause = f"{closed[-1]} is closed to other users" if identity and closed else error.strerror
                raise StackError(
                    f"{self.name} runs as the user '{pwd.getpwuid(user).pw_name}', who cannot run "
                    f"{executable}: {cause}. Set RISKFIT_CACHE_DIR to a directory that this user can reach."
                ) from error


ROOM_TO_START_BYTES = 64 * 2**20
USER = "riskfit"
PORT = 5432  # Only names the socket file.
CLUSTER = (
    f"--username={USER}",
    "--auth-local=trust",
    "--auth-host=reject",
    "--encoding=UTF8",
    "--locale=C",
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
)
_WAL_SIZE = f"{WAL_SEGMENTS * WAL_SEGMENT_BYTES}B"
# These keep Postgres within the files that it has.
BOUNDED_FILES = {
    "min_wal_size": _WAL_SIZE,
    "max_wal_size": _WAL_SIZE,
    # A checkpoint then starts when half of the files are used.
    "checkpoint_completion_target": 0.4,
    "checkpoint_warning": 0,
    # A restore then writes its tables once, and not to the WAL too.
    "wal_level": "minimal",
    "max_wal_senders": 0,
    # Otherwise each checkpoint makes a small file, and panics if it cannot.
    "max_active_replication_origins": 0,
    # Files are shortened by compaction.py, which does so safely.
    "vacuum_truncate": "off",
}


class Postgres(Server):
    name = "Postgres"
    stop_signal = signal.SIGINT  # A fast shutdown, which does not wait for clients.

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.disk = Disk(self.directory)
        self._reserve = Reserve(self.disk)

    @property
    def url(self) -> str:
        return f"postgresql://{USER}@/postgres?host={self.sockets}&port={PORT}"

    def start(self) -> None:
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        self._check_version()
        for needed in (WORKING_BYTES, RECOVERY_BYTES):
            self._reserve.release(needed)
            try:
                super().start()
                return self._reserve.refill(WORKING_BYTES)
            except (StackError, OSError) as error:
                if self.disk.free() >= ROOM_TO_START_BYTES:
                    raise
                cause = error
        raise NoRoomError(
            f"Postgres cannot start, since the disk of {self.directory.parent} is full. Make "
            f"{ROOM_TO_START_BYTES // 2**20} MB of room there, but delete nothing in {self.directory}.\n"
            f"{cause}"
        )

    def stop(self, how: signal.Signals | None = None) -> None:
        if self.process:
            self._reserve.release(WORKING_BYTES)
            super().stop(how)
            self._reserve.refill(0)

    def tend(self) -> None:
        super().tend()
        self._reserve.release(WORKING_BYTES, keep=RECOVERY_BYTES)
        self._reserve.refill(2 * WORKING_BYTES)

    def _check_version(self) -> None:
        file = self.directory / "PG_VERSION"
        if file.exists() and (found := file.read_text().strip()) != str(POSTGRES_VERSION):
            cure = (
                "Run `riskfit backup` with the riskfit that made it, and then `riskfit restore` with this "
                "one into a new --data-dir. If that riskfit is gone, see 'Another version of Postgres' in "
                "docs/how-to/deploy.md."
            )
            if found.isdecimal() and int(found) > POSTGRES_VERSION:
                cure = "It comes from a newer riskfit. Upgrade this one."
            raise StackError(
                f"The database in {self.directory} was made by Postgres {found}, and this riskfit has "
                f"Postgres {POSTGRES_VERSION}. Nothing was changed. {cure}"
            )

    def _launch(self, lock: IO[bytes]) -> Process:
        if not self.directory.exists():
            self._create_cluster(lock)
        make_private(self.directory)
        self._forget_dead_server()
        preallocate_wal(self.disk)
        settings = {
            "listen_addresses": "",
            "port": PORT,
            "unix_socket_directories": self.sockets,
            "max_connections": 200,
            "log_checkpoints": "off",
            DIRECTORY_SETTING: self.directory,
            **BOUNDED_FILES,
        }
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        return self._spawn("postgres", ["-D", WORKING_DIRECTORY, *arguments], self.directory, lock)

    def _create_cluster(self, lock: IO[bytes]) -> None:
        # Made aside and renamed, so that an interrupted start leaves no half of a cluster.
        draft = self.directory.with_name(f"{self.directory.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        make_private(draft)
        self.process = self._spawn("initdb", ["-D", WORKING_DIRECTORY, *CLUSTER], draft, lock)
        if self.process.wait():
            raise StackError(f"Could not create a database in {self.directory}:\n{log_tail(self.log)}")
        draft.rename(self.directory)

    def _pid_file_lines(self) -> list[str]:
        try:
            return (self.directory / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return []

    def _forget_dead_server(self) -> None:
        """Removes a stale PID file, since Postgres would take any process of that ID for a server."""
        lines = self._pid_file_lines()
        if not lines or not self._works_here(lines[0]):
            (self.directory / "postmaster.pid").unlink(missing_ok=True)

    def _works_here(self, pid: str) -> bool:
        try:
            return self.directory.samefile(psutil.Process(int(pid)).cwd())
        except (psutil.Error, OSError, ValueError):
            return False

    def _answers(self) -> bool:
        # As pg_ctl does: the first line is the server's process ID and the eighth its status.
        lines = [line.strip() for line in self._pid_file_lines()]
        return self.process is not None and lines[::7] == [str(self.process.pid), "ready"]


class Redis(Server):
    """Redis only wakes workers, so it saves nothing."""

    name = "Redis"
    stop_signal = signal.SIGTERM

    @property
    def _socket(self) -> Path:
        return self.sockets / "redis"

    @property
    def url(self) -> str:
        return f"unix://{self._socket}"

    def _launch(self, lock: IO[bytes]) -> Process:
        arguments = ["--port", "0", "--unixsocket", str(self._socket), "--save", "", "--loglevel", "warning"]
        return self._spawn(
            "redis-server", [*arguments, "--maxmemory-policy", "noeviction"], self.sockets, lock
        )

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0
