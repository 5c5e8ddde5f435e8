"""JSON rows, read as a table."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import Field, ValidationError

from riskfit.errors import InputError
from riskfit.expressions.values import ValueType
from riskfit.records import Request
from riskfit.tables.limits import DEFAULT_LIMITS, Limits, no_rows
from riskfit.tables.reading.cells import tidied
from riskfit.tables.reading.columns import RawTable, typed_table
from riskfit.tables.reading.header import unique_names
from riskfit.tables.reading.options import Origin, Reading, ReadOptions
from riskfit.wording import cell_text, listed, quoted

_SPACE = re.compile(r"\s*")
_SHAPE = 'Send rows as objects: {"rows": [{"site": "A", "crashes": 3}]}.'


class Envelope(Request):
    """The fields that may stand beside `rows` in a JSON body."""

    name: str | None = Field(None, max_length=200)
    types: dict[str, ValueType] = Field(default_factory=dict)


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, dict | list) for kind in kinds):
        row = next(row for row, value in enumerate(values, 1) if isinstance(value, dict | list))
        detail = f"Column {quoted(name)}: row {row} holds a list or an object. Give each cell a single value."
        raise InputError("nested_value", detail)
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds in ({int}, {float}, {int, float}):
        numbers = pl.Series(values, dtype=pl.Float64 if float in kinds else pl.Int64, strict=False)
        if numbers.null_count() == values.count(None):
            return numbers
    return pl.Series(values if kinds <= {str} else list(map(cell_text, values)), dtype=pl.String)


def named_columns(
    columns: Mapping[str, pl.Series], options: ReadOptions, notes: Sequence[str] = ()
) -> RawTable:
    """Tidies the column names of a format that has its own, as those of a header are tidied."""
    tidy = tidied(pl.Series(list(columns), dtype=pl.String))
    names, renamed = unique_names([name or f"column_{at}" for at, name in enumerate(tidy, 1)], options)
    return RawTable(dict(zip(names, columns.values(), strict=True)), [*notes, *renamed])


def _raw_table(rows: Sequence[Any], options: ReadOptions, limits: Limits) -> RawTable:
    if not rows:
        raise no_rows()
    names: dict[str, Any] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise InputError("bad_rows", f"Row {number} is not an object. {_SHAPE}")
        names.update(row)
    limits.check_shape(len(rows), len(names))
    try:
        return named_columns(
            {name: _column(name, [row.get(name) for row in rows]) for name in names}, options
        )
    except UnicodeError:
        detail = "The rows hold half of a Unicode character (a lone \\ud800 to \\udfff). Remove it."
        raise InputError("bad_text", detail) from None


def table_from_rows(
    rows: Sequence[Mapping[str, Any]], types: Mapping[str, ValueType] | None = None
) -> Reading:
    """Types JSON rows, and keeps them all in order. `types` may name columns that the rows lack."""
    raw_table = _raw_table(rows, ReadOptions(), DEFAULT_LIMITS)
    if not raw_table.columns:
        return Reading(pl.DataFrame(height=len(rows)), [])
    wanted = {name: kind for name, kind in (types or {}).items() if name in raw_table.columns}
    # Nothing says that 700 m is in the unit that the model was fitted in.
    return typed_table(replace(raw_table, origin=Origin(drops_units=False)), ReadOptions(types=wanted))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise InputError(
            "duplicate_columns", f"An object has the duplicate key {listed(repeated)}. Rename one."
        )
    return found


def _documents(text: str) -> list[Any]:
    """One JSON value, or one after another as in JSON Lines."""
    decoder, documents, at = json.JSONDecoder(object_pairs_hook=_object, strict=False), [], 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            document, at = decoder.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        detail = (
            f"The JSON is broken at line {error.lineno}, column {error.colno}: {error.msg}, near "
            f"{quoted(text[max(error.pos - 20, 0) : error.pos + 20])}. "
            "JSON allows no comments and no comma after "
            "the last item."
        )
        raise InputError("bad_json", detail) from None
    except (RecursionError, ValueError):
        raise InputError(
            "bad_json", f"The JSON is nested too deeply or holds too long a number. {_SHAPE}"
        ) from None
    return documents


def _envelope(fields: dict[Any, Any]) -> Envelope:
    try:
        return Envelope.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field = quoted(".".join(map(str, fault["loc"])))
        detail = f"The field {field} is wrong: {fault['msg']}. Only name and types may stand beside rows."
        raise InputError("invalid_request", detail) from None


def _rows_in(document: dict[str, Any]) -> tuple[list[Any], list[str]]:
    """Finds the rows in a JSON object, which may wrap a list of rows, hold columns, or be one row."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    if len(tables) == 1:
        return lists[tables[0]], [f"Read the rows under {quoted(tables[0])}, and nothing beside them."]
    if lists and len(lists) == len(document) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)], []
    if "rows" in document and len(document) == 1:
        raise InputError("bad_rows", f"rows is not a list. {_SHAPE}", "/rows")
    return [document], []


def read_json(text: str, options: ReadOptions, limits: Limits) -> Reading:
    limits.check_outline(text.count("{") + text.count("["), 1)
    # A bare list of numbers has no colons, and takes far more memory for each byte than rows do.
    commas = text.count(",")
    if commas > limits.max_cells or commas - text.count(":") > limits.max_cells // 5 + 1000:
        raise limits.exceeded("max_cells", "The JSON")
    rows, envelope, notes = _documents(text), Envelope(), list[str]()
    match rows:
        case [{"rows": list(listed_rows), **fields}]:
            rows, envelope = listed_rows, _envelope(fields)
        case [dict(document)]:
            rows, notes = _rows_in(document)
        case [only]:
            rows = only
    raw_table = _raw_table(rows, options, limits)
    if not raw_table.columns:
        raise no_rows()
    reading = typed_table(raw_table, options.model_copy(update={"types": envelope.types | options.types}))
    return replace(reading, notes=notes + reading.notes, name=envelope.name)
