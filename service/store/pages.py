"""Lists, newest first, a page at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from pydantic import Field
from sqlalchemy import JSON, Column, ColumnElement, Connection, Row, Select, func, literal, tuple_

from riskfit.errors import InputError
from riskfit.records import Record
from service.store.allowance import PARSED_JSON_GROWTH, charge, is_light

Item = TypeVar("Item")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ROW_BYTES = 2000


class Page(Record, Generic[Item]):
    data: list[Item] = Field(description="This page's items.")
    next: str | None = Field(description="Send it as `after` for the next page. Null on the last.")


@dataclass(frozen=True)
class Naming:
    """What a listed item's name must be, and what it must hold in any letter case."""

    name: str | None = None
    search: str | None = None

    def conditions(self, column: Column[Any]) -> list[ColumnElement[bool]]:
        return [
            *([] if self.name is None else [column == self.name]),
            *([column.icontains(self.search, autoescape=True)] if self.search else []),
        ]


def invalid_cursor() -> InputError:
    return InputError("invalid_cursor", "`after` must be the `next` of an earlier page.", "/after")


def page_start(after: str | None) -> int:
    """Reads the cursor of a list that is paged by position, as a table's rows are."""
    if after is not None and not (after.isascii() and after.isdigit() and len(after) < 16):
        raise invalid_cursor()
    return int(after or 0)


def _position(cursor: str) -> tuple[datetime, str]:
    try:
        time, name = cursor.split("-", 1)
        return _EPOCH + int(time) * _MICROSECOND, name
    except (ValueError, OverflowError):
        raise invalid_cursor() from None


def _charge_for(connection: Connection, query: Select[Any]) -> None:
    """Measures a page before it is fetched. Postgres knows the stored sizes without reading the values."""
    sizes = [func.pg_column_size(each) for each in query.selected_columns if isinstance(each.type, JSON)]
    size = sum((func.coalesce(each, 0) for each in sizes), start=literal(_ROW_BYTES))
    charge(
        PARSED_JSON_GROWTH
        * sum(connection.scalars(query.with_only_columns(size, maintain_column_froms=True)))
    )


def read_page(
    connection: Connection,
    query: Select[Any],
    key: Column[Any],
    record: Callable[[Row[Any]], Item],
    limit: int,
    after: str | None,
) -> Page[Item]:
    """Gives a page and the next one's cursor, which is a position and so outlives a deleted row."""
    created_at = key.table.c.created_at
    if after is not None:
        query = query.where(tuple_(created_at, key) < tuple_(*map(literal, _position(after))))
    query = query.order_by(created_at.desc(), key.desc()).limit(limit + 1)
    if is_light():
        _charge_for(connection, query)
    rows = connection.execute(query).all()
    items = [record(row) for row in rows[:limit]]
    if len(rows) <= limit:
        return Page(data=items, next=None)
    last = rows[limit - 1]
    return Page(data=items, next=f"{(last.created_at - _EPOCH) // _MICROSECOND}-{getattr(last, key.name)}")
