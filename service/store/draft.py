"""The transaction that ends a job, begun early so that Postgres stores draws while the job computes."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import polars as pl
from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.exc import SQLAlchemyError

from riskfit.jobs import Result
from riskfit.posterior.chunks import meanwhile
from service.store.database import Database, DiskFullError
from service.store.results import insert_result
from service.store.room import is_ample

_LIMIT_IDLING = select(func.set_config("idle_in_transaction_session_timeout", bindparam("ms"), True))

log = logging.getLogger(__name__)


def _undo(connection: Connection) -> None:
    with connection, suppress(SQLAlchemyError):  # A lost connection has been undone already.
        connection.rollback()


class Draft(ExitStack):
    """Nobody sees it before `commit`, and leaving undoes it. It is only a head start, so it may be lost.

    It does not lock the job, which can still be cancelled or deleted. Its rows would hold up a later
    attempt's, so Postgres ends it once it has been idle for as long as a lease.
    """

    def __init__(self, database: Database, job_id: str, lease_s: float) -> None:
        super().__init__()
        self._database, self._job_id, self._lease_s = database, job_id, lease_s
        self._frames: Mapping[str, pl.DataFrame] = {}
        self._written: Callable[[], tuple[Connection, int] | None] = lambda: None

    def begin(self, frames: Mapping[str, pl.DataFrame]) -> None:
        """The job's `riskfit.jobs.Keep`."""
        self.close()
        held = self.enter_context(ExitStack())
        self._frames, self._written = (
            frames,
            self.enter_context(meanwhile(partial(self._write, held, frames))),
        )

    def _write(self, held: ExitStack, frames: Mapping[str, pl.DataFrame]) -> tuple[Connection, int] | None:
        held.callback(_undo, connection := self._database.engine.connect())
        # Where room is short, writers take turns, and this one would keep its turn while the job computes.
        if not is_ample(connection, sum(frame.estimated_size() for frame in frames.values())):
            return None
        connection.execute(_LIMIT_IDLING, {"ms": str(round(1000 * self._lease_s))})
        return connection, insert_result(connection, self._job_id, Result({}, frames))

    def commit(self, result: Result, finish: Callable[[Connection, Result, int], bool]) -> bool:
        """Gives False if the caller has yet to store the whole result.

        `finish` gets the rest of the result and the bytes written so far, and says whether the job is ours.
        """
        rest = {name: frame for name, frame in result.frames.items() if self._frames.get(name) is not frame}
        try:
            with self:
                if len(rest) + len(self._frames) > len(result.frames) or not (written := self._written()):
                    return False
                connection, size = written
                if finish(connection, replace(result, frames=rest), size):
                    connection.commit()
                return True
        except (SQLAlchemyError, DiskFullError) as error:
            log.info("Storing the result afresh: %s", getattr(error, "orig", error))
            return False
