"""Temporary directories that are cleared even when their owner is killed."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "riskfit-scratch-"
_ROOT = Path(tempfile.gettempdir())
# A directory this new may not have been locked yet.
_YOUNG_S = 5


@contextmanager
def locked(directory: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Locks a directory, or raises BlockingIOError. The kernel releases the lock when its process dies."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch_directory() -> Iterator[Path]:
    directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_ROOT))
    with locked(directory):
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def job_scratch() -> Iterator[None]:
    """Whatever this process makes through `tempfile` meanwhile goes into one scratch directory."""
    with scratch_directory() as directory:
        tempfile.tempdir = str(directory)
        try:
            yield
        finally:
            tempfile.tempdir = str(_ROOT)


def remove_abandoned() -> None:
    for directory in _ROOT.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or already gone.
            status = directory.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _YOUNG_S:
                with locked(directory):
                    shutil.rmtree(directory)
