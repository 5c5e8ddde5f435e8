"""The base of everything that is sent, received or stored as JSON."""

from collections.abc import Iterable, Iterator, Mapping
from math import isfinite
from typing import Any

import polars as pl
from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, GetPydanticSchema
from pydantic_core import core_schema, to_json

_ROWS_AT_ONCE = 10_000


class Record(BaseModel):
    """Frozen, with unknown fields refused. NaN and infinities are written as null."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)


class Request(Record):
    """A record that a caller writes, where NaN and infinities are mistakes."""

    model_config = ConfigDict(allow_inf_nan=False)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


# Lets a caller write one name or label where a field takes a list of them.
ONE_OR_MORE = BeforeValidator(as_list)


def enumeration(title: str, names: Iterable[str], about: str) -> GetPydanticSchema:
    """Annotates text that OpenAPI lists by name. Any text is read, so what is stored outlives the list."""
    listed = {"title": title, "enum": list(names), "description": f"{about} The list grows with releases."}

    def json_schema(schema: core_schema.CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        handler.resolve_ref_schema(found := handler(schema)).update(listed)
        return found

    return GetPydanticSchema(lambda source, handler: core_schema.str_schema(ref=title), json_schema)


def finite(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def json_parts(value: Any) -> Iterator[bytes]:
    """Writes JSON a member at a time, with a frame as a list of rows and a series as a list of values.

    Polars writes the frames, since a million rows as Python objects would take a gigabyte.
    """
    if isinstance(value, pl.DataFrame):
        yield b"["
        for number, part in enumerate(value.iter_slices(_ROWS_AT_ONCE)):
            yield (b"," if number else b"") + part.write_json().encode()[1:-1]
        yield b"]"
    elif isinstance(value, Mapping) and value:
        for position, (name, member) in enumerate(value.items()):
            parts = json_parts(member)
            yield (b"," if position else b"{") + to_json(name) + b":" + next(parts)
            yield from parts
        yield b"}"
    else:
        yield to_json(value.to_list() if isinstance(value, pl.Series) else value, inf_nan_mode="null")
