"""A job and the kernel: how long it waits for a core, who goes first, and the size of its pages."""

import ctypes
import mmap
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from riskfit.engine.cores import core_count

# Five steps of niceness leave a process a third of the weight.
_NICER = 5
_HUGE_PAGE, _MADV_COLLAPSE = 2**21, 25
_FULL_ENOUGH = 0.75


def use_huge_pages() -> None:
    """Moves what this process has loaded into huge pages, where Linux 6.1 or later has them.

    A small job touches many objects once each, and in a virtual machine it is slow to find their pages.
    """
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(_HUGE_PAGE)
    in_use = ctypes.create_string_buffer(_HUGE_PAGE // mmap.PAGESIZE)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, rights, _, _, file, *_ = line.split()
        start, end = (int(each, 16) for each in span.split(b"-"))
        for page in range(-start % _HUGE_PAGE + start, end - _HUGE_PAGE + 1, _HUGE_PAGE):
            if (rights, file) != (b"rw-p", b"0") or libc.mincore(ctypes.c_void_p(page), size, in_use):
                break
            if in_use.raw.count(1) >= _FULL_ENOUGH * len(in_use):
                libc.madvise(ctypes.c_void_p(page), size, _MADV_COLLAPSE)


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
