"""Connections to Postgres, and the errors with which the store refuses a request.

Making a statement takes longer than running it, so the store makes those that every job needs only once.
"""

import secrets
import selectors
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVarTuple

import psycopg
from sqlalchemy import Connection, Engine, Row, Select, create_engine, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from riskfit.codes import ProblemCode


class RefusedError(Exception):
    def __init__(self, code: ProblemCode, detail: str) -> None:
        super().__init__(detail)
        self.code, self.detail = code, detail


class NotFoundError(RefusedError):
    """There is no such resource, or it belongs to another project. The two must look the same."""

    def __init__(self, noun: str, name: str) -> None:
        super().__init__("not_found", f"There is no {noun} '{name[:100]}' in this project.")


class ConflictError(RefusedError):
    """The present state of a resource does not allow the request."""


class BusyError(RefusedError):
    """A project is at a limit for now, and the same request may succeed later."""


class DiskFullError(RefusedError):
    """`is_for_all` says that new work of any size is refused, and not only a write as large as this."""

    def __init__(self, detail: str, is_for_all: bool) -> None:
        super().__init__("disk_full", detail)
        self.is_for_all = is_for_all


Columns = TypeVarTuple("Columns")

# SQLSTATE classes: connection, rolled back, out of resources (a full disk), shutting down, I/O.
_PASSING_STATES = ("08", "40", "53", "57", "58")
_LOOK_UP_CONNECTIONS = 8
_RECENT_S = 1
# Without these a server that vanishes from the network would hold its callers for many minutes.
TIMEOUTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}


@dataclass(frozen=True)
class Database:
    engine: Engine
    _autocommit: Engine
    _unchecked: Engine

    def read(self) -> Connection:
        """Gives a connection in autocommit mode, which saves the round trips of a transaction."""
        return self._autocommit.connect()

    def first(self, query: Select[*Columns], parameters: Mapping[str, Any]) -> Row[*Columns] | None:
        """Fetches one row in one round trip. It does not ping first, and retries if the link was lost."""

        def ask() -> Row[*Columns] | None:
            with self._unchecked.connect() as connection:
                return connection.execute(query, parameters).first()

        try:
            return ask()
        except exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
        # One lost connection makes the pool replace them all.
        return ask()

    def write(self) -> AbstractContextManager[Connection]:
        """One transaction, committed when the block ends."""
        return self.engine.begin()

    def close(self) -> None:
        self.engine.dispose()
        self._unchecked.dispose()


def _note_use(_: object, entry: ConnectionPoolEntry) -> None:
    entry.info["used_at"] = time.monotonic()


def _ping_if_doubtful(engine: Engine, connection: Any, entry: ConnectionPoolEntry, _: object) -> None:
    """A server that has hung up leaves the socket readable, so one that answered just now needs no ping."""
    try:
        with selectors.PollSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            if selector.select(0) or time.monotonic() - entry.info["used_at"] > _RECENT_S:
                engine.dialect.do_ping(connection)
    except psycopg.Error as error:
        raise exc.InvalidatePoolError from error


def connect(url: str, name: str = "riskfit", connections: int = 10) -> Database:
    """`url` is whatever libpq takes. Nothing connects until it is used."""
    pool = partial(
        create_engine,
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(url, application_name=name, client_encoding="utf8", **TIMEOUTS),
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
    )
    engine = pool(pool_size=connections)
    event.listen(engine, "connect", _note_use)
    event.listen(engine, "checkin", _note_use)
    event.listen(engine, "checkout", partial(_ping_if_doubtful, engine))
    unchecked = pool(pool_size=_LOOK_UP_CONNECTIONS, isolation_level="AUTOCOMMIT", pool_reset_on_return=None)
    return Database(engine, engine.execution_options(isolation_level="AUTOCOMMIT"), unchecked)


def _in_binary(connection: Connection, cursor: Any, *_: object) -> None:
    cursor.format = psycopg.pq.Format.BINARY


def read_blobs(connection: Connection, query: Select[Any], **parameters: Any) -> Sequence[Row[Any]]:
    """As text, bytes are sent in hexadecimal, which takes four times as long."""
    event.listen(connection, "before_cursor_execute", _in_binary)
    return connection.execute(query, parameters).all()


def is_outage(error: BaseException) -> bool:
    """Whether the same call may well succeed later."""
    if isinstance(error, exc.DBAPIError) and isinstance(error.orig, psycopg.OperationalError):
        return error.orig.sqlstate is None or error.orig.sqlstate.startswith(_PASSING_STATES)
    return isinstance(error, exc.TimeoutError | DiskFullError)


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
