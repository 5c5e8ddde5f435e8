"""A job's documents and frames. Frames are kept in chunks of columns, so a few can be read alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl
from pydantic_core import from_json
from sqlalchemy import Connection, Select, func, select

from riskfit.jobs import Result
from riskfit.posterior.chunks import map_pieces
from service.store.allowance import PARSED_JSON_GROWTH, charge, is_light
from service.store.blobs import (
    DOCUMENT_FORMAT,
    FRAME_FORMAT,
    Cache,
    is_plain,
    pack_document,
    pack_frame,
    pack_plain,
    unpack_document,
    unpack_frame,
)
from service.store.database import Database, NotFoundError, read_blobs
from service.store.room import insert_blobs
from service.store.schema import jobs, results

Value = TypeVar("Value")

_CHUNK_BYTES = 2**20
_CHUNK_COLUMNS = 512
_CHUNKS_PER_READ = 32
_PACKERS = 2
_FEW_COLUMNS = 64


def _blob(part: str, name: str, chunk: int, format: str, data: bytes) -> dict[str, Any]:
    return {"part": part, "name": name, "chunk": chunk, "format": format, "data": data}


def _frame_blobs(name: str, frame: pl.DataFrame) -> Iterator[dict[str, Any]]:
    fitting = int(frame.width * _CHUNK_BYTES / max(frame.estimated_size(), 1))
    names, columns = frame.columns, frame.get_columns()
    step = min(max(1, fitting), _CHUNK_COLUMNS)
    parts = [slice(start, start + step) for start in range(0, frame.width, step)]
    yield _blob("index", name, 0, DOCUMENT_FORMAT, pack_document([names[part] for part in parts]))
    # Draws are random numbers, on which any codec spends time and saves a few per cent.
    if name == "draws" and all(map(is_plain, columns)):
        packed = map_pieces(lambda part: pack_plain(columns[part]), parts)
    else:
        packed = map_pieces(lambda part: pack_frame(pl.DataFrame(columns[part]), "lz4"), parts, _PACKERS)
    for number, data in enumerate(packed):
        yield _blob("chunk", name, number, FRAME_FORMAT, data)


def pack_result(result: Result) -> Iterator[dict[str, Any]]:
    """Packs only a little ahead of its reader, so that a large result is never in memory twice."""
    for name, document in result.documents.items():
        yield _blob("document", name, 0, DOCUMENT_FORMAT, pack_document(document))
    for name, frame in result.frames.items():
        yield from _frame_blobs(name, frame)


def insert_result(connection: Connection, job_id: str, result: Result) -> int:
    """Returns the bytes that it takes."""
    expected = int(sum(frame.estimated_size() for frame in result.frames.values()))
    rows = ({"job_id": job_id, **blob} for blob in pack_result(result))
    return insert_blobs(connection, results, rows, expected, is_result=True)


def read_document(connection: Connection, job_id: str, name: str) -> Any:
    """Reads a document inside a transaction, and past the cache."""
    row = connection.execute(select(results).filter_by(job_id=job_id, part="document", name=name)).one()
    return from_json(unpack_document(row.format, row.data))


def _charge_for(connection: Connection, blobs: Select[Any]) -> None:
    if is_light():
        charge(connection.scalar(blobs.with_only_columns(func.sum(func.octet_length(results.c.data)))) or 0)


@dataclass(frozen=True)
class StoredResults:
    """A `riskfit.jobs.Stored`. What it gives is shared through the cache and must not be changed."""

    database: Database
    cache: Cache
    job_id: str

    def document(self, name: str) -> Any:
        def load() -> tuple[Any, int]:
            text = self._json("document", name)
            return from_json(text), len(text) * PARSED_JSON_GROWTH

        return self.cache.fetch((self.job_id, "document", name), load)

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        wanted = list(self._index(name) if columns is None else columns)
        found = {column.name: column for column in self.columns(name, wanted)}
        return pl.DataFrame([found[column] for column in wanted])

    def columns(self, name: str, columns: Sequence[str], is_once: bool = False) -> Iterator[pl.Series]:
        chunk_of, names = self._index(name), set(columns)
        # A pass over a frame that the cache cannot hold would only push everything else out.
        is_vast = (next(reversed(chunk_of.values()), 0) + 1) * _CHUNK_BYTES > self.cache.limit / 2
        is_kept = len(names) <= _FEW_COLUMNS or not (is_vast or is_once)
        for chunk in self._chunks(name, {chunk_of[column] for column in names}, is_kept):
            found = [chunk[column] for column in chunk.keys() & names]
            charge(8 * len(found) * len(found[0]))  # Their reader will copy them.
            yield from found

    def remember(self, name: str, build: Callable[[], tuple[Value, float]]) -> Value:
        """Caches something worked out from the results. `build` gives it, and its rough size in bytes."""
        return self.cache.fetch((self.job_id, "derived", name), build)

    def _json(self, part: str, name: str) -> bytes:
        with self.database.read() as connection:
            query = select(results).filter_by(job_id=self.job_id, part=part, name=name)
            _charge_for(connection, query)
            row = connection.execute(query).first()
            if row is not None:
                return unpack_document(row.format, row.data)
            if connection.scalar(select(jobs.c.id).filter_by(id=self.job_id)):
                raise KeyError(name)
        raise NotFoundError("job", self.job_id)

    def _index(self, name: str) -> dict[str, int]:
        def load() -> tuple[dict[str, int], int]:
            text = self._json("index", name)
            chunk_of = {column: number for number, chunk in enumerate(from_json(text)) for column in chunk}
            return chunk_of, len(text) * PARSED_JSON_GROWTH

        return self.cache.fetch((self.job_id, "index", name), load)

    def _chunks(self, name: str, numbers: set[int], is_kept: bool) -> Iterator[dict[str, pl.Series]]:
        chunks = {number: self.cache.get((self.job_id, "chunk", name, number)) for number in numbers}
        absent = sorted(number for number, chunk in chunks.items() if chunk is None)
        yield from filter(None, chunks.values())
        for start in range(0, len(absent), _CHUNKS_PER_READ):
            batch = absent[start : start + _CHUNKS_PER_READ]
            query = select(results).filter_by(job_id=self.job_id, part="chunk", name=name)
            with self.database.read() as connection:
                query = query.where(results.c.chunk.in_(batch))
                _charge_for(connection, query)
                rows = read_blobs(connection, query)
            if not rows:
                raise NotFoundError("job", self.job_id)
            for row in rows:
                frame = unpack_frame(row.format, row.data)
                charge(frame.estimated_size() - len(row.data))
                chunk = {column.name: column for column in frame.get_columns()}
                if is_kept:
                    self.cache.put((self.job_id, "chunk", name, row.chunk), chunk, frame.estimated_size())
                yield chunk
