"""Tables, kept as Parquet in chunks of rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlalchemy import Connection, Row, bindparam, insert, select, update

from riskfit.expressions.values import type_of
from riskfit.tables.keys import MergedSpellings
from service.store.allowance import charge
from service.store.blobs import FRAME_FORMAT, pack_frame, unpack_frame
from service.store.database import NotFoundError, read_blobs
from service.store.pages import Naming, Page, read_page
from service.store.records import Dataset, DatasetColumn
from service.store.room import insert_blobs
from service.store.schema import dataset_chunks, datasets

_CHUNK_BYTES = 8 * 2**20
# What working on a table is taken to need, for each cell or for each stored byte.
_CELL_BYTES, _PACKING = 64, 16

_GET = select(datasets).filter_by(project=bindparam("project"), id=bindparam("id"))
_FIND = _GET.with_only_columns(datasets.c.id)
_HOLD = _FIND.with_for_update(read=True, key_share=True)
_COLUMNS = _GET.with_only_columns(datasets.c.columns)
_SHAPE = select(datasets.c.rows, datasets.c.columns, datasets.c.bytes).filter_by(id=bindparam("id"))
_CHUNK = select(dataset_chunks).filter_by(dataset_id=bindparam("id"), first_row=bindparam("start"))


@dataclass(frozen=True)
class PackedTable:
    """A table that is encoded for storing, which is done first so that no transaction has to wait."""

    rows: int
    columns: list[DatasetColumn]
    chunks: list[dict[str, Any]]

    @property
    def size(self) -> int:
        return sum(len(chunk["data"]) for chunk in self.chunks)


def pack_table(table: pl.DataFrame, merged: MergedSpellings | None = None) -> PackedTable:
    step = max(1, int(table.height * _CHUNK_BYTES / max(table.estimated_size(), _CHUNK_BYTES)))
    # Each column of each chunk has a header, which in a very wide table would outweigh its few rows.
    step = max(step, table.width // 5)
    parts = {start: table.slice(start, step) for start in range(0, max(1, table.height), step)}
    return PackedTable(
        table.height,
        [
            DatasetColumn(
                name=column.name,
                type=type_of(column),
                missing=column.null_count(),
                merged_spellings=list(merged[column.name]) if merged and column.name in merged else None,
            )
            for column in table.get_columns()
        ],
        [
            {
                "first_row": start,
                "rows": part.height,
                "format": FRAME_FORMAT,
                "data": pack_frame(part, "zstd"),
            }
            for start, part in parts.items()
        ],
    )


def _record(row: Row[Any]) -> Dataset:
    fields = {name: value for name, value in row._mapping.items() if name in Dataset.model_fields}
    return Dataset(**fields, **(row.lineage or {}))


def insert_dataset(
    connection: Connection,
    project: str,
    dataset_id: str,
    table: PackedTable,
    name: str | None = None,
    notes: Sequence[str] = (),
    lineage: Mapping[str, Any] | None = None,
    inline: bool = False,
) -> None:
    """`lineage` is `{parent, steps}`."""
    connection.execute(
        insert(datasets).values(
            id=dataset_id,
            project=project,
            name=name,
            rows=table.rows,
            columns=[column.model_dump() for column in table.columns],
            notes=list(notes),
            lineage=lineage,
            inline=inline,
            bytes=table.size,
        )
    )
    chunks = [{"dataset_id": dataset_id, **chunk} for chunk in table.chunks]
    insert_blobs(connection, dataset_chunks, chunks, table.size, is_result=False)


def require_dataset(connection: Connection, project: str, dataset_id: str, hold: bool = False) -> None:
    """Raises unless the project has the dataset. `hold` prevents its deletion until the commit."""
    if not connection.scalar(_HOLD if hold else _FIND, {"project": project, "id": dataset_id}):
        raise NotFoundError("dataset", dataset_id)


def get_dataset(connection: Connection, project: str, dataset_id: str) -> Dataset:
    if (row := connection.execute(_GET, {"project": project, "id": dataset_id}).first()) is None:
        raise NotFoundError("dataset", dataset_id)
    return _record(row)


def merged_spellings(connection: Connection, project: str, dataset_id: str) -> MergedSpellings:
    if (columns := connection.scalar(_COLUMNS, {"project": project, "id": dataset_id})) is None:
        raise NotFoundError("dataset", dataset_id)
    return {column["name"]: merged for column in columns if (merged := column.get("merged_spellings"))}


def rename_dataset(connection: Connection, project: str, dataset_id: str, name: str | None) -> Dataset:
    connection.execute(update(datasets).filter_by(project=project, id=dataset_id).values(name=name))
    return get_dataset(connection, project, dataset_id)


def list_datasets(
    connection: Connection, project: str, naming: Naming, limit: int, after: str | None
) -> Page[Dataset]:
    query = select(datasets).where(
        datasets.c.project == project, ~datasets.c.inline, *naming.conditions(datasets.c.name)
    )
    return read_page(connection, query, datasets.c.id, _record, limit, after)


def read_table(connection: Connection, dataset_id: str, names: Collection[str] | None = None) -> pl.DataFrame:
    """Reads a table without checking its project, so the ID must come from a checked record.

    With `names`, only those columns are unpacked.
    """
    if (dataset := connection.execute(_SHAPE, {"id": dataset_id}).first()) is None:
        raise NotFoundError("dataset", dataset_id)
    charge(max(_CELL_BYTES * dataset.rows * len(dataset.columns), _PACKING * dataset.bytes))
    positions = [at for at, column in enumerate(dataset.columns) if column["name"] in (names or ())]
    # A chunk at a time, so that the packed table is never in memory beside the unpacked one.
    parts, start = list[pl.DataFrame](), 0
    while not parts or start < dataset.rows:
        if not (found := read_blobs(connection, _CHUNK, id=dataset_id, start=start)):
            raise NotFoundError("dataset", dataset_id)
        parts.append(unpack_frame(found[0].format, found[0].data, positions or None))
        start += found[0].rows
        charge(parts[-1].estimated_size())
    columns = pl.concat(parts, rechunk=False).get_columns()
    parts.clear()
    # One column at a time, for the same reason.
    for at in range(len(columns)):
        columns[at] = columns[at].rechunk()
    return pl.DataFrame(columns, height=dataset.rows)


def read_rows(connection: Connection, dataset: Dataset, start: int, count: int) -> pl.DataFrame:
    """Up to `count` rows from the 0-based `start`, reading only the chunks that hold them."""
    start = min(start, dataset.rows)
    first_row = dataset_chunks.c.first_row
    holding = (first_row <= start + count, first_row + dataset_chunks.c.rows >= start)
    query = select(dataset_chunks).filter_by(dataset_id=dataset.id).where(*holding).order_by(first_row)
    if not (chunks := read_blobs(connection, query)):
        raise NotFoundError("dataset", dataset.id)
    joined = pl.concat(unpack_frame(chunk.format, chunk.data) for chunk in chunks).rechunk()
    return joined.slice(start - chunks[0].first_row, count)
