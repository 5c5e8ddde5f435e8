"""The memory of a process and all that it has started, as the kernel counts it."""

import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil

from harness.deployment import descendants


def tree_mb(pid):
    """The proportional set size, in which a page that several processes share counts once in all."""
    total = 0
    for each in (pid, *descendants(pid)):
        with suppress(psutil.Error):
            total += psutil.Process(each).memory_full_info().pss
    return total / 2**20


@contextmanager
def peak_memory(pid, pause_s=0.05):
    """Gives an object whose `mb` is the most that has been seen so far."""
    peak, is_over = SimpleNamespace(mb=tree_mb(pid)), threading.Event()

    def watch():
        while not is_over.wait(pause_s):
            peak.mb = max(peak.mb, tree_mb(pid))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        is_over.set()
        watcher.join()
