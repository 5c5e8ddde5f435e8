"""The directory of a local service: who is using it, where it listens, and its key."""

import fcntl
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Self

from riskfit.toolchain import ROOT_HOME
from service.stack import StackError
from service.stack.processes import try_lock
from service.stack.servers import Postgres, Redis


@dataclass(frozen=True)
class Announcement:
    url: str
    pid: int
    embedded_database: bool
    key_in_file: bool


def _default() -> Path:
    if os.geteuid() == 0:
        # Whatever root's umask, the servers' user must reach the tools installed beside the data.
        with suppress(OSError):
            ROOT_HOME.mkdir()
            ROOT_HOME.chmod(0o755)
        return ROOT_HOME / "data"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "riskfit"


@contextmanager
def _published(path: Path, text: str) -> Iterator[IO[str]]:
    """The file appears whole, already locked, and readable by its owner alone."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with draft.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(text, file=file, flush=True)
        os.fsync(file)
        draft.replace(path)
        yield file


@dataclass(frozen=True)
class DataDirectory:
    path: Path

    @classmethod
    def at(cls, chosen: Path | None) -> Self:
        return cls((chosen or _default()).expanduser().resolve())

    @property
    def postgres(self) -> Postgres:
        return Postgres(self.path / "postgres")

    @property
    def redis(self) -> Redis:
        return Redis(self.path / "redis")

    @property
    def key_file(self) -> Path:
        return self.path / "api-key"

    @property
    def _announcement_file(self) -> Path:
        return self.path / "service.json"

    def key(self) -> str:
        """Gives the service's own key, which is made on first use."""
        if self.key_file.exists() and (kept := self.key_file.read_text().strip()):
            return kept
        made = f"rf_{secrets.token_urlsafe(32)}"
        with _published(self.key_file, made):
            return made

    def running(self) -> Announcement | None:
        """Gives the service that runs here. Its file counts only while locked, since a crash leaves it."""
        try:
            with self._announcement_file.open() as file:
                return None if try_lock(file, fcntl.LOCK_SH) else Announcement(**json.load(file))
        except FileNotFoundError:
            return None

    @contextmanager
    def announced(self, announcement: Announcement) -> Iterator[None]:
        with _published(self._announcement_file, json.dumps(asdict(announcement))):
            try:
                yield
            finally:
                self._announcement_file.unlink(missing_ok=True)

    @contextmanager
    def locked_or_running(self, say: Callable[[str], None]) -> Iterator[Announcement | None]:
        """The service that runs here, or else None and the directory to ourselves.

        Any other holder is a service on its way up or a command that will end, so it is waited for.
        """
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.path / "lock").open("w")
        except OSError as error:
            raise StackError(
                f"Cannot use {self.path} as the data directory ({error.strerror}). "
                "Choose another with --data-dir or RISKFIT_DATA_DIR."
            ) from error
        with lock:
            waiting = False
            while not (running := self.running()) and not try_lock(lock):
                if not waiting:
                    say(f"Waiting for another riskfit command that is using {self.path}")
                    waiting = True
                time.sleep(0.1)
            yield running
