"""Whether a worker is ready or stopping, and a bound on how long it takes to stop."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from service.settings import Settings


@dataclass(frozen=True)
class Lifecycle:
    """A worker's state, which its main process and its pool share through marks in a directory."""

    home: Path

    def start(self) -> None:
        (self.home / "open").mkdir()

    def stop(self) -> None:
        # Taking a mark away works on a full disk too.
        with suppress(FileNotFoundError):
            (self.home / "open").rmdir()

    @property
    def is_stopping(self) -> bool:
        return not (self.home / "open").exists()

    def report_ready(self) -> None:
        (self.home / "ready").mkdir(exist_ok=True)

    @property
    def is_ready(self) -> bool:
        """Whether a process of the pool has done its imports."""
        return (self.home / "ready").exists()


_TICK_S = 0.25

log = logging.getLogger(__name__)


def enforce_shutdown(settings: Settings, lifecycle: Lifecycle, clean_up: Callable[[], None]) -> None:
    """Ends the process if it has not stopped in time. Run it in a daemon thread.

    Celery's warm shutdown has no time limit. It waits for a process of the pool that hangs, and such a
    process waits half a minute for its last result to be read if Redis went away at the wrong moment.
    The pool dies with this process, and a job that was not handed back loses its lease.
    """
    while not lifecycle.is_stopping:
        time.sleep(_TICK_S)
    time.sleep(settings.shutdown_s)
    try:
        log.warning("Ending the worker, which has not stopped in %g seconds", settings.shutdown_s)
        clean_up()
    finally:
        os._exit(0)
