"""Creating things once, however often a call with an `Idempotency-Key` is repeated.

@router.post("/datasets/{dataset_id}/copies", status_code=201)
def copy_dataset(creator: Creator, dataset_id: str) -> Dataset:
    return save_dataset(creator, load_table(creator.caller, dataset_id), name="A copy")
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import polars as pl
from fastapi import Depends, Header, Request
from sqlalchemy import Connection, select

from riskfit.tables.keys import MergedSpellings
from service.api.auth import Identity
from service.api.computing.messages import Attempt
from service.store import datasets, schema
from service.store.admission import check_quotas, reserve_id
from service.store.database import new_id
from service.store.datasets import PackedTable
from service.store.records import Dataset


def _exists(connection: Connection, resource_id: str) -> bool:
    tables = (schema.datasets, schema.jobs, schema.programs)
    return any(connection.scalar(select(each.c.id).filter_by(id=resource_id)) for each in tables)


@dataclass(frozen=True)
class Creation:
    caller: Identity
    path: str
    key: str | None
    attempt: Attempt | None = None

    @property
    def is_lean(self) -> bool:
        return self.attempt is not None and self.attempt.is_lean

    def reserve_id(self, connection: Connection, prefix: str, content: Any) -> tuple[str, bool]:
        """Gives an ID and whether it is new. Create a new resource in this same transaction.

        `content` is JSON that says what was asked for: a repeat with other content is refused.
        """
        self.caller.require_writer()
        fresh = f"{prefix}_{self.attempt.nonce}" if self.attempt else new_id(prefix)
        # A process can be stopped between its commit and its answer.
        if self.attempt and self.attempt.is_repeat and _exists(connection, fresh):
            return fresh, False
        if self.key is None:
            return fresh, True
        fingerprint = hashlib.sha256(json.dumps([self.path, content], sort_keys=True).encode()).digest()
        reserved = reserve_id(connection, self.caller.project, self.key, fingerprint, fresh)
        return reserved, reserved == fresh


async def _creation(
    request: Request,
    key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            min_length=1,
            max_length=255,
            description="A repeat with the same key within 24 hours gives what the first call created.",
        ),
    ] = None,
) -> Creation:
    state = request.scope["state"]
    return Creation(state["caller"], request.scope["path"], key, state.get("attempt"))


# For a question that only sometimes becomes a job: a read-only key is refused only then.
PossibleCreator = Annotated[Creation, Depends(_creation)]


async def _creator(creation: PossibleCreator) -> Creation:
    creation.caller.require_writer()
    return creation


Creator = Annotated[Creation, Depends(_creator)]


def table_digest(table: PackedTable) -> list[str]:
    """Hashes the stored table, since an upload's own bytes may differ between repeats of a call."""
    return [hashlib.sha256(chunk["data"]).hexdigest() for chunk in table.chunks]


def save_dataset(
    creation: Creation,
    table: pl.DataFrame,
    name: str | None = None,
    notes: Sequence[str] = (),
    lineage: Mapping[str, Any] | None = None,
    merged: MergedSpellings | None = None,
) -> Dataset:
    """`lineage` is `{parent, steps}`, as plain JSON."""
    caller, packed = creation.caller, datasets.pack_table(table, merged)
    content = [name, lineage, table_digest(packed)]
    with caller.database.write() as connection:
        dataset_id, is_new = creation.reserve_id(connection, "ds", content)
        if is_new:
            check_quotas(connection, caller.project, packed.size, caller.backend.settings.max_storage_mb)
            datasets.insert_dataset(connection, caller.project, dataset_id, packed, name, notes, lineage)
        return datasets.get_dataset(connection, caller.project, dataset_id)
