"""Writing and deleting blobs in steps, within the room on the embedded database's disk.

The disk of an external Postgres cannot be seen from here, so nothing is refused for it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, delete, func, insert, select, text, tuple_

from service.settings import MB
from service.store.database import DiskFullError
from service.store.disk import AMPLE_BYTES, DIRECTORY_SETTING, WAL_SEGMENT_BYTES, Disk

Item = TypeVar("Item")

_STEP_ROWS, _DELETED_BYTES = 500, WAL_SEGMENT_BYTES // 4
# Small steps let Postgres store one while the next is being packed.
_INSERTED_BYTES = 2**19
# A blob's pages and index take this many times its bytes.
_GROWTH = 1.05
_WAL_SINCE_CHECKPOINT = text("SELECT pg_current_wal_insert_lsn() - redo_lsn FROM pg_control_checkpoint()")
_ADVICE = "Delete jobs or datasets that you no longer need, or ask the service's operator to make room."


def disk_of(connection: Connection) -> Disk | None:
    if DIRECTORY_SETTING not in connection.info:
        directory = connection.scalar(select(func.current_setting(DIRECTORY_SETTING, True)))
        connection.info[DIRECTORY_SETTING] = Disk(Path(directory)) if directory else None
    return connection.info[DIRECTORY_SETTING]


def check_disk(connection: Connection) -> None:
    """Raises while new datasets and jobs are refused."""
    if (disk := disk_of(connection)) and disk.is_full():
        detail = f"The service's disk is full, so it takes no new datasets or jobs. Reading works. {_ADVICE}"
        raise DiskFullError(detail, is_for_all=True)


def has_room(connection: Connection) -> bool:
    """Whether any result could be stored."""
    return (disk := disk_of(connection)) is None or disk.room() > 0


def is_ample(connection: Connection, adding: float) -> bool:
    return (disk := disk_of(connection)) is None or disk.room() - adding * _GROWTH >= AMPLE_BYTES


def pace(connection: Connection, remaining: int = 0) -> None:
    """Call it before each step of a large change. Even deleting a blob writes about its size to the WAL.

    Where room is short, the transaction waits for its turn and keeps it to the end. It then has Postgres
    make a checkpoint whenever the WAL would otherwise outgrow its files.
    """
    if not is_ample(connection, remaining):
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext("riskfit disk"))))
        if connection.execute(_WAL_SINCE_CHECKPOINT).scalar_one() > WAL_SEGMENT_BYTES:
            connection.execute(text("CHECKPOINT"))


def _steps(
    items: Iterable[Item], size_of: Callable[[Item], int], enough: int
) -> Iterator[tuple[list[Item], int]]:
    """Gives each step's items, with their bytes, as soon as those are `enough`."""
    step, size = list[Item](), 0
    for item in items:
        step.append(item)
        size += size_of(item)
        if size >= enough or len(step) == _STEP_ROWS:
            yield step, size
            step, size = [], 0
    if step:
        yield step, size


_inserting = cache(insert)


def insert_blobs(
    connection: Connection, table: Table, rows: Iterable[dict[str, Any]], expected: int, is_result: bool
) -> int:
    """Stores rows of about `expected` bytes as they are made, and returns their true size.

    Only a result may take the last of the room, since its job was accepted earlier.
    """
    disk, written = disk_of(connection), 0
    for step, size in _steps(rows, lambda row: len(row["data"]), _INSERTED_BYTES):
        if disk and not is_ample(connection, remaining := max(expected - written, size)):
            pace(connection, remaining)
            if remaining * _GROWTH > disk.room() - (0 if is_result else disk.headroom() // 4):
                needed = (written + remaining) / MB
                detail = f"The service's disk has no room for these {needed:,.1f} MB. {_ADVICE}"
                raise DiskFullError(detail, is_for_all=disk.is_full())
        connection.execute(_inserting(table), step)
        written += size
    return written


def delete_blobs(connection: Connection, table: Table, which: ColumnElement[bool]) -> None:
    found = connection.execute(select(func.octet_length(table.c.data), *table.primary_key).where(which)).all()
    remaining = sum(row[0] for row in found)
    for step, size in _steps(found, lambda row: row[0], _DELETED_BYTES):
        pace(connection, remaining)
        connection.execute(delete(table).where(tuple_(*table.primary_key).in_([row[1:] for row in step])))
        remaining -= size
