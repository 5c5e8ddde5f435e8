"""A long list of records, kept as a data frame. As Python objects, its rows would take ten times the room."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Generic, TypeVar, overload

import numpy as np
import polars as pl
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from riskfit.records import Record

Item = TypeVar("Item", bound=Record)
# By field: a value for each row, or the columns of a nested record. A number that is not finite is null.
Columns = Mapping[str, "np.ndarray | pl.Series | list[Any] | Columns"]

# Fewer records than this are made sooner than a frame is.
_FEWEST_ROWS = 100


@dataclass(frozen=True, eq=False)
class Listing(Sequence[Item], Generic[Item]):
    """Makes each record only when it is asked for. A nested record is a column of structs."""

    record: type[Item]
    frame: pl.DataFrame

    def __len__(self) -> int:
        return self.frame.height

    @overload
    def __getitem__(self, at: int) -> Item: ...
    @overload
    def __getitem__(self, at: slice | np.ndarray) -> "Listing[Item]": ...
    def __getitem__(self, at: int | slice | np.ndarray) -> "Item | Listing[Item]":
        if isinstance(at, slice | np.ndarray):
            return Listing(self.record, self.frame[at])
        return self.record.model_validate(self.frame.row(range(len(self))[at], named=True))

    def __iter__(self) -> Iterator[Item]:
        return map(self.record.model_validate, self.frame.iter_rows(named=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash((self.record, len(self)))


def listing_of(record: type[Record]) -> GetPydanticSchema:
    """Annotates a field that is a list of these records in JSON, and may be given as a Listing or a frame."""

    def validate(value: Any, as_list: Any) -> Any:
        if isinstance(value, pl.DataFrame):
            return Listing(record, value)
        return value if isinstance(value, Listing) else as_list(value)

    def schema(_: Any, handler: Any) -> core_schema.CoreSchema:
        plain = core_schema.list_schema(handler.generate_schema(record))
        written = core_schema.wrap_serializer_function_ser_schema(
            lambda rows, write: write(list(rows)), schema=plain
        )
        return core_schema.no_info_wrap_validator_function(validate, plain, serialization=written)

    return GetPydanticSchema(schema)


def frame_of(columns: Columns) -> pl.DataFrame:
    def series(name: str, values: Any) -> pl.Series:
        if isinstance(values, Mapping):
            return frame_of(values).to_struct(name)
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            return pl.Series(name, np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
        return pl.Series(name, values)

    return pl.DataFrame({name: series(name, values) for name, values in columns.items()})


def as_columns(rows: pl.DataFrame) -> pl.DataFrame:
    """Gives each figure of a nested record a column of its own, such as `excess.median`."""
    return rows.unnest([each.name for each in rows if each.dtype == pl.Struct], separator=".")


def _rows(values: Any) -> list[Any]:
    if isinstance(values, Mapping):
        return [dict(zip(values, row, strict=True)) for row in zip(*map(_rows, values.values()), strict=True)]
    if isinstance(values, np.ndarray):
        return [each if isfinite(each) else None for each in values.tolist()]
    return list(values)


def records_of(record: type[Item], columns: Columns, count: int) -> Sequence[Item]:
    """Returns `count` records, as a Listing if they are many."""
    if count < _FEWEST_ROWS:
        return list(map(record.model_validate, _rows(columns)))
    return Listing(record, frame_of(columns))


def as_content(answer: Record, mode: str = "python") -> dict[str, Any]:
    """Dumps a record for `json_parts`, with each Listing left as its frame."""
    frames = {name: value.frame for name, value in vars(answer).items() if isinstance(value, Listing)}
    return answer.model_dump(mode=mode, exclude=set(frames) or None) | frames
