"""The machine's cores, shared out between the processes that fit models.

Nobody waits for a core: the kernel's scheduler shares them. Work that could use several threads takes only
as many as there are free cores, since threads that meet after each gradient are slow on a crowded machine.
A core is a file lock, so the kernel frees it however its holder ends.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from riskfit.toolchain import cache_dir


def core_count() -> int:
    if chosen := os.environ.get("RISKFIT_CORES"):
        return max(int(chosen), 1)
    return len(os.sched_getaffinity(0))


def _take(file: str, held: ExitStack) -> bool:
    held.callback(os.close, descriptor := os.open(file, os.O_WRONLY | os.O_CREAT, 0o666))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def cores(most: int | None = None) -> Iterator[int]:
    """Takes the cores that are free, and gives the number of threads to use: that many, and at least one."""
    if not (folder := cache_dir() / "cores").is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        count = 0
        for core in range(core_count()):
            count += count != most and _take(f"{folder}/{core}", held)
        yield max(count, 1)
