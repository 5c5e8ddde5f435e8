"""A worker's slots: one for each job that it runs at once, and a spare.

The spare lets a project that has nothing running get past others' long jobs. Whichever job started last while
all the others were busy is in it, so that job moves to an ordinary slot as soon as an older one ends.

A slot is a lock on a directory, so the kernel frees it however its holder ends, and it needs no disk space.
"""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fcntl import LOCK_SH
from pathlib import Path

from workers.scratch import locked

SPARE_SLOTS = 1


def _directories(home: Path, concurrency: int) -> list[Path]:
    return [home / f"slot-{number}" for number in range(concurrency + SPARE_SLOTS)]


def make_slots(home: Path, concurrency: int) -> None:
    for directory in _directories(home, concurrency):
        directory.mkdir()


def _is_held(directory: Path) -> bool:
    try:
        with locked(directory, LOCK_SH):
            return False
    except BlockingIOError:
        return True


def _seniority(directory: Path) -> tuple[int, Path]:
    return directory.stat().st_mtime_ns, directory


@dataclass(frozen=True)
class Slot:
    directory: Path
    concurrency: int

    @property
    def is_spare(self) -> bool:
        own = _seniority(self.directory)
        older = [
            each for each in _directories(self.directory.parent, self.concurrency) if _seniority(each) < own
        ]
        return len(older) >= self.concurrency and sum(map(_is_held, older)) >= self.concurrency


@contextmanager
def taken_slot(home: Path, concurrency: int) -> Iterator[Slot]:
    """Each process of the pool finds one, though a free one is locked for a moment by whoever looks."""
    with ExitStack() as held:
        for directory in itertools.cycle(_directories(home, concurrency)):
            with suppress(BlockingIOError):
                held.enter_context(locked(directory))
                break
            time.sleep(0.0001)
        # Not the time of day, which can be set back.
        os.utime(directory, ns=(time.monotonic_ns(),) * 2)
        yield Slot(directory, concurrency)
