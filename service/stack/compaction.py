"""Gives the space of deleted tables and results back to the embedded database's disk.

Postgres keeps blobs in a TOAST file, which VACUUM shortens only at its end. VACUUM FULL would need room for a
copy, and would stop all reading. So the last blobs are written again, one by one, into the holes before them.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from sqlalchemy import Column, Connection, Table, func, select, text
from sqlalchemy.exc import SQLAlchemyError

from service.store.database import Database, connect, is_outage
from service.store.disk import AMPLE_BYTES, WAL_SEGMENT_BYTES, Disk
from service.store.room import pace
from service.store.schema import dataset_chunks, datasets, jobs, metadata, results

_PAGE_BYTES, _BLOB_BYTES_PER_PAGE = 8192, 4 * 1996
# Holes are left for Postgres to reuse while they are under this share of the free space.
_TOLERATED_SHARE, _TOLERATED_BYTES = 0.1, 2**19
_AUTOVACUUM_COST, _HIGHEST_COST = 200, 10_000
_ROUND_S, _ROOMY_ROUND_S = 0.5, 10
# A backup or another long transaction keeps deleted rows alive for a time.
_FIRST_RETRY_S, _LAST_RETRY_S = 1, 60


def _vacuum(connection: Connection, disk: Disk) -> None:
    # A vacuum writes every deleted page to the WAL. At autovacuum's pace it takes about a second to fill
    # the WAL's two spare files, by when a checkpoint has freed the others. Free space lets it go faster.
    limit = min(_AUTOVACUUM_COST * (1 + disk.free() // (2 * WAL_SEGMENT_BYTES)), _HIGHEST_COST)
    connection.execute(text("SET vacuum_cost_delay = 2"))
    connection.execute(text(f"SET vacuum_cost_limit = {limit}"))
    # Recovery from a crash would lengthen a file again to replay changes to its old end, and by then the
    # room may be gone. A checkpoint before the cut leaves no such change to replay.
    for option in ("INDEX_CLEANUP ON", "TRUNCATE ON"):
        connection.execute(text(f"VACUUM ({option}) {', '.join(metadata.tables)}"))
        connection.execute(text("CHECKPOINT"))


@dataclass
class _BlobFile:
    database: Database
    disk: Disk
    table: Table
    owners_bytes: Column[int]
    seen: tuple[int, int] | None = None
    retry_s: float = _FIRST_RETRY_S
    retry_at: float = math.inf
    looked_at: float = -math.inf

    def _toast(self, connection: Connection) -> tuple[str, int]:
        """The file's name in SQL, and its pages."""
        query = (
            "SELECT reltoastrelid::regclass::text, pg_relation_size(reltoastrelid)"
            " FROM pg_class WHERE oid = to_regclass(:name)"
        )
        name, size = connection.execute(text(query), {"name": self.table.name}).one()
        return name, size // _PAGE_BYTES

    def _needed_pages(self, connection: Connection) -> int:
        data = self.table.c.data
        query = select(func.sum(func.octet_length(data))).where(
            func.pg_column_toast_chunk_id(data).is_not(None)
        )
        return math.ceil((connection.scalar(query) or 0) / _BLOB_BYTES_PER_PAGE)

    def _is_wasteful(self, connection: Connection) -> bool:
        holes = (self._toast(connection)[1] - self._needed_pages(connection)) * _PAGE_BYTES
        return holes > max(_TOLERATED_SHARE * self.disk.free(), _TOLERATED_BYTES)

    def _move(self, toast: str, place: str, blob_id: int, last_chunk: str) -> bool:
        """Gives False if no hole before the blob could take it."""
        with self.database.write() as connection:
            pace(connection)
            name, at = self.table.name, "WHERE ctid = CAST(:place AS tid)"
            # One that is locked is being deleted.
            locking = (
                f"SELECT ctid FROM {name} {at} AND pg_column_toast_chunk_id(data) = CAST(:id AS oid)"
                " FOR UPDATE SKIP LOCKED"
            )
            rewriting = f"UPDATE {name} SET data = data || ''::bytea WHERE ctid = ({locking}) RETURNING ctid"
            if (moved := connection.scalar(text(rewriting), {"place": place, "id": blob_id})) is None:
                return True
            new_id = f"SELECT pg_column_toast_chunk_id(data) FROM {name} {at}"
            asking = f"SELECT max(ctid) < CAST(:last AS tid) FROM {toast} WHERE chunk_id = ({new_id})"
            if not (is_earlier := connection.scalar(text(asking), {"place": moved, "last": last_chunk})):
                connection.rollback()
            return bool(is_earlier)

    def _compact(self, connection: Connection) -> None:
        _vacuum(connection, self.disk)
        if not self._is_wasteful(connection):
            return
        toast = self._toast(connection)[0]
        last_first = text(f"""
            SELECT blob.ctid, chunk_id, last_chunk
            FROM (
                SELECT chunk_id, max(ctid) AS last_chunk FROM {toast}
                WHERE ctid >= CAST(:start AS tid) GROUP BY chunk_id
            ) AS tail
            JOIN {self.table.name} AS blob ON pg_column_toast_chunk_id(blob.data) = chunk_id
            ORDER BY last_chunk DESC
        """)
        for blob in connection.execute(last_first, {"start": f"({self._needed_pages(connection)},0)"}).all():
            if not self._move(toast, *blob):
                break
        _vacuum(connection, self.disk)

    def tend(self) -> None:
        if self.disk.free() > AMPLE_BYTES and time.monotonic() < self.looked_at + _ROOMY_ROUND_S:
            return
        self.looked_at = time.monotonic()
        with self.database.read() as connection:
            pages = self._toast(connection)[1]
            if pages * _PAGE_BYTES < _TOLERATED_SHARE * self.disk.free():
                return
            # Counting the holes reads the whole table, so it waits for a change.
            state = (pages, connection.scalar(select(func.sum(self.owners_bytes))) or 0)
            if state == self.seen and time.monotonic() < self.retry_at:
                return
            self.retry_s = min(2 * self.retry_s, _LAST_RETRY_S) if state == self.seen else _FIRST_RETRY_S
            self.seen, self.retry_at = state, time.monotonic() + self.retry_s
            if self._is_wasteful(connection):
                self._compact(connection)


@contextmanager
def compacting(database_url: str, disk: Disk, say: Callable[[str], None]) -> Iterator[None]:
    """Runs in a thread. A step that is under way at the end stops when Postgres does."""
    ended = threading.Event()

    def run() -> None:
        with closing(connect(database_url, connections=2)) as database:
            files = [
                _BlobFile(database, disk, dataset_chunks, datasets.c.bytes),
                _BlobFile(database, disk, results, jobs.c.bytes),
            ]
            while not ended.wait(_ROUND_S):
                for file in files:
                    try:
                        file.tend()
                    except SQLAlchemyError as error:
                        if not is_outage(error):
                            say(f"Could not give back the space of deleted {file.table.name}: {error}")

    threading.Thread(target=run, name="compaction", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
