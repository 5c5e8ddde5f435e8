"""JSON rows, read as a table."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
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
from riskfit.tables.reading.json_columns import SHAPE, Rows, half_character
from riskfit.tables.reading.options import Origin, Reading, ReadOptions
from riskfit.wording import listed, quoted

_SPACE = re.compile(r"\s*")
_OBJECTS = re.compile(r"\[\s*\{")

# From a text and a position in it to the value there, and where that ends.
Scan = Callable[[str, int], tuple[Any, int]]


class Envelope(Request):
    """The fields that may stand beside `rows` in a JSON body."""

    name: str | None = Field(None, max_length=200)
    types: dict[str, ValueType] = Field(default_factory=dict)


def named_columns(
    columns: Mapping[str, pl.Series], options: ReadOptions, notes: Sequence[str] = ()
) -> RawTable:
    """Tidies the column names of a format that has its own, as those of a header are tidied."""
    tidy = tidied(pl.Series(list(columns), dtype=pl.String))
    names, renamed = unique_names([name or f"column_{at}" for at, name in enumerate(tidy, 1)], options)
    return RawTable(dict(zip(names, columns.values(), strict=True)), [*notes, *renamed])


def raw_table(rows: Iterable[Any], options: ReadOptions, limits: Limits) -> RawTable:
    columns = (rows if isinstance(rows, Rows) else Rows(limits, rows)).columns()
    try:
        return named_columns(columns, options)
    except UnicodeError:
        raise half_character() from None


def table_from_rows(
    rows: Sequence[Mapping[str, Any]], types: Mapping[str, ValueType] | None = None
) -> Reading:
    """Types JSON rows, and keeps them all in order. `types` may name columns that the rows lack."""
    raw = raw_table(rows, ReadOptions(), DEFAULT_LIMITS)
    if not raw.columns:
        return Reading(pl.DataFrame(height=len(rows)), [])
    wanted = {name: kind for name, kind in (types or {}).items() if name in raw.columns}
    # Nothing says that 700 m is in the unit that the model was fitted in.
    return typed_table(replace(raw, origin=Origin(drops_units=False)), ReadOptions(types=wanted))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise InputError(
            "duplicate_columns", f"An object has the duplicate key {listed(repeated)}. Rename one."
        )
    return found


def _scanned(text: str, scan_first: Scan, scan: Scan) -> Iterator[Any]:
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            document, at = (scan if at else scan_first)(text, space.end())
        except StopIteration as stop:
            raise json.JSONDecodeError("Expecting value", text, stop.value) from None
        yield document


@contextmanager
def _parsing(text: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        detail = (
            f"The JSON is broken at line {error.lineno}, column {error.colno}: {error.msg}, near "
            f"{quoted(text[max(error.pos - 20, 0) : error.pos + 20])}. "
            "JSON allows no comments and no comma after the last item."
        )
        raise InputError("bad_json", detail) from None
    except (RecursionError, ValueError):
        raise InputError(
            "bad_json", f"The JSON is nested too deeply or holds too long a number. {SHAPE}"
        ) from None


def _documents(text: str, limits: Limits) -> Any:
    """One JSON value, or as a list those that follow one another in JSON Lines.

    Lists of objects at its top or just below become `Rows` while they are parsed.
    """
    # The standard library's own parsers of one value, one array and one object, which it does not annotate.
    parsers: Any = json.decoder
    scan = parsers.JSONDecoder(object_pairs_hook=_object, strict=False).scan_once

    def scan_rows(text: str, at: int) -> tuple[Any, int]:
        if not _OBJECTS.match(text, at):
            return scan(text, at)
        rows = Rows(limits)

        def scan_row(text: str, at: int) -> tuple[None, int]:
            row, end = scan(text, at)
            rows.add(row)
            return None, end

        return rows, parsers.JSONArray((text, at + 1), scan_row)[1]

    def scan_first(text: str, at: int) -> tuple[Any, int]:
        if text.startswith("{", at):
            return parsers.JSONObject((text, at + 1), False, scan_rows, None, _object)
        return scan_rows(text, at)

    with _parsing(text):
        documents = _scanned(text, scan_first, scan)
        first = list(islice(documents, 2))
        return first[0] if len(first) == 1 else Rows(limits, chain(first, documents))


def json_values(text: str, convert: Callable[[dict[str, Any]], Any]) -> Iterator[Any]:
    """The values that follow one another in the text. Each object is replaced by `convert` of it."""
    parsers: Any = json.decoder
    scan = parsers.JSONDecoder(
        object_pairs_hook=lambda pairs: convert(_object(pairs)), strict=False
    ).scan_once
    with _parsing(text):
        yield from _scanned(text, scan, scan)


def _envelope(fields: dict[Any, Any]) -> Envelope:
    try:
        return Envelope.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field = quoted(".".join(map(str, fault["loc"])))
        detail = f"The field {field} is wrong: {fault['msg']}. Only name and types may stand beside rows."
        raise InputError("invalid_request", detail) from None


def _rows_in(document: dict[str, Any]) -> tuple[Iterable[Any], list[str]]:
    """Finds the rows in a JSON object, which may wrap a list of rows, hold columns, or be one row."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [key for key, value in lists.items() if isinstance(value, Rows)]
    if len(tables) == 1:
        return lists[tables[0]], [f"Read the rows under {quoted(tables[0])}, and nothing beside them."]
    if lists and not tables and len(lists) == len(document) and len(set(map(len, lists.values()))) == 1:
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)), []
    if "rows" in document and len(document) == 1:
        raise InputError("bad_rows", f"rows is not a list. {SHAPE}", "/rows")
    return [document], []


def read_json(text: str, options: ReadOptions, limits: Limits) -> Reading:
    limits.check_outline(text.count("{") + text.count("["), 1)
    # A bare list of numbers has no colons, and takes far more memory for each byte than rows do.
    commas = text.count(",")
    if commas > limits.max_cells or commas - text.count(":") > limits.max_cells // 5 + 1000:
        raise limits.exceeded("max_cells", "The JSON")
    # Inside a string this pair could only be its end, so it all but counts the objects.
    limits.check_shape(text.count('{"') - 1000, 1)
    rows, envelope, notes = _documents(text, limits), Envelope(), list[str]()
    match rows:
        case {"rows": list(listed_rows), **fields}:
            rows, envelope = listed_rows, _envelope(fields)
        case dict(document):
            rows, notes = _rows_in(document)
    raw = raw_table(rows, options, limits)
    if not raw.columns:
        raise no_rows()
    reading = typed_table(raw, options.model_copy(update={"types": envelope.types | options.types}))
    return replace(reading, notes=notes + reading.notes, name=envelope.name)
