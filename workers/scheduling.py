"""A job and the kernel's scheduler: how long it waits for a core, and who goes first."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from riskfit.engine.cores import core_count

# Five steps of niceness leave a process a third of the weight.
_NICER = 5


def give_way_to_the_api() -> None:
    """Lowers the priority of this thread, and so of every thread and process that it goes on to start."""
    os.nice(_NICER)


def _threads(processes: Sequence[psutil.Process]) -> list[Path]:
    threads: list[Path] = []
    for process in processes:
        with suppress(OSError):  # It has just ended.
            threads += Path(f"/proc/{process.pid}/task").iterdir()
    return threads


def give_way_to_new_jobs(processes: Sequence[psutil.Process]) -> None:
    """It is for a job's chains and not for its own process, since only root could raise that again."""
    niceness = os.nice(0) + _NICER
    for thread in _threads(processes):
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), niceness)


class Contention:
    """Compares the time for which a job's threads have run with the time for which they were ready to."""

    def __init__(self) -> None:
        self._seconds: dict[Path, tuple[float, float]] = {}
        self._read_at = time.monotonic()
        self.pace([psutil.Process()])

    def pace(self, processes: Sequence[psutil.Process]) -> float:
        """How fast the job has gone since the last call, as a fraction of its speed on an idle machine."""
        earlier, self._seconds = self._seconds, {}
        ran_s = waited_s = 0.0
        for thread in _threads(processes):
            with suppress(OSError):
                ran, waited, _ = (int(field) / 1e9 for field in (thread / "schedstat").read_bytes().split())
                ran_before, waited_before = earlier.get(thread, (0, 0))
                ran_s, waited_s = ran_s + ran - ran_before, waited_s + waited - waited_before
                self._seconds[thread] = ran, waited
        elapsed_s, self._read_at = time.monotonic() - self._read_at, time.monotonic()
        # Threads beyond the number of cores would wait for each other on an idle machine too.
        wanted_s = min(ran_s + waited_s, core_count() * elapsed_s)
        return 1 - max(wanted_s - max(ran_s, 0), 0) / max(wanted_s, elapsed_s)
