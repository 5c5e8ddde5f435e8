"""A file, read as a table. Its format is told from its content, never from its name or media type."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import chardet
import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.tables.limits import DEFAULT_LIMITS, MB, Limits, no_rows
from riskfit.tables.reading.archives import gunzipped, is_workbook, member_bytes, unzipped, zip_members
from riskfit.tables.reading.columns import RawTable, typed_table
from riskfit.tables.reading.delimited import delimited_grid
from riskfit.tables.reading.geojson import is_geojson, read_geojson
from riskfit.tables.reading.grid import Grid
from riskfit.tables.reading.isolation import run_child
from riskfit.tables.reading.json_rows import named_columns, read_json
from riskfit.tables.reading.layout import find_table
from riskfit.tables.reading.options import DEFAULT_OPTIONS, Origin, Reading, ReadOptions
from riskfit.wording import quoted

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A header such as `[id],[name]` is no JSON. JSON under a comment is, and is refused as broken.
_JSON = re.compile(r'\s*+(?:(?://|```|#).*+\s*+){0,20}(?:\{\s*["\'}]|\[\s*(?:[\[\]{"]|[\d-][^\]]*\]\s*$|$))')
_MARKUP = re.compile(r"(?i)\s*<(?:!doctype|html|\?xml|table)|%PDF-")
_STATA_OR_SPSS = re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00|\$FL[23]")
_NON_ASCII_WORD = re.compile(
    rb"[A-Za-z]{0,30}[\x80-\xff](?:[@-\xff]|[0-9][\x80-\xff][0-9])*"
)  # GB18030 uses digits
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1254", "cp1251", "cp1253", "cp949", "gb18030", "cp932"),
)
_COUNTS_FROM_1904 = re.compile(rb"""\bdate1904\s*=\s*["'](?:1|true)""")


def _unknown_format() -> InputError:
    return InputError(
        "unreadable_file",
        "The file is not CSV, TSV, JSON, JSON Lines, GeoJSON, Parquet, Stata, SPSS or a workbook. Save it "
        "as one of those. If it is text that holds control characters, give its encoding, such as "
        "encoding=utf-8.",
    )


def _telling_words(data: bytes) -> bytes:
    """The first words that are not ASCII. chardet scores prose, and a table's digits would drown them out."""
    if b"\0" in data[:4000]:  # UTF-16, UTF-32 and binary files do not fall into words at single bytes
        return data
    first = int((np.frombuffer(data, np.uint8) > 127).argmax())
    end = data.find(b"\n", first + 100_000)
    words = _NON_ASCII_WORD.findall(data, max(first - 30, 0), end if end > 0 else len(data))
    return b" ".join(word for word in dict.fromkeys(words) if len(word) > 1)  # a lone £ is no word


def _decoded(data: bytes, given: str | None) -> tuple[str, list[str]]:
    encoding = (
        given
        or chardet.detect(_telling_words(data), include_encodings=_ENCODINGS, empty_input_encoding="cp1252")[
            "encoding"
        ]
    )
    if encoding is None:
        raise _unknown_format()
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError):
        detail = (
            f"The text is not valid {quoted(encoding)}, or that is no encoding. Save the file as UTF-8, "
            "or give its encoding, such as encoding=cp850."
        )
        raise InputError("bad_encoding", detail, "/encoding") from None
    if given or text.isascii() or encoding.lower().startswith("utf-8"):
        return text, []
    return text, [f"Read the text as {encoding.lower()}. If letters look wrong, give the option encoding."]


def _workbook_grid(data: bytes, options: ReadOptions, limits: Limits) -> Grid:
    members = zip_members(data)  # an xls file has none
    if members and not is_workbook(members):
        raise InputError("unreadable_file", "This is an archive in an archive. Send the file inside it.")
    size = sum(member.file_size for member in members.values()) or len(data)
    if size > limits.max_unpacked_mb * MB:
        raise limits.exceeded("max_unpacked_mb", "The workbook, once unpacked,")
    request = {
        "sheet": options.sheet,
        "merges": "content.xml" not in members,  # calamine gives none for OpenDocument
        "memory": 256 * MB + 8 * size,
        "seconds": 10 + size // MB,
    }
    with run_child("sheet", data, request) as (answer, file):
        written = file.read()
    limits.check_outline(written.count(b"\r\n"), answer["width"])
    schema = {"line": pl.Int64} | {str(column): pl.String for column in range(answer["width"])}
    cells = pl.read_csv(written, has_header=False, schema=schema)
    # calamine applies the date system to cells that are formatted as dates, and does not say which it is.
    settings = member_bytes(data, members["xl/workbook.xml"]) if "xl/workbook.xml" in members else b""
    origin = Origin(expects_point=False, counts_from_1904=_COUNTS_FROM_1904.search(settings) is not None)
    return Grid(cells.drop("line"), cells["line"], origin, None, answer["first_column"], answer["notes"])


def _typed_columns(
    module: Literal["parquet", "labelled"], data: bytes, options: ReadOptions, limits: Limits
) -> RawTable:
    """The columns of a Parquet, Stata or SPSS file. A labelled one typed as numbers keeps its codes."""
    request = {
        "limits": limits.model_dump(),
        "memory": int(512 + limits.max_unpacked_mb) * MB + 16 * len(data),
        "seconds": 120,
        "coded": [name for name, wanted in options.types.items() if wanted in ("integer", "number")],
        "encoding": options.encoding,
    }
    with run_child(module, data, request) as (answer, file):
        return named_columns(pl.read_ipc(file).to_dict(), options, answer["notes"])


def _read(data: bytes, options: ReadOptions, limits: Limits) -> RawTable | Reading:
    if data.startswith(_WORKBOOKS):
        return find_table(_workbook_grid(data, options, limits), options)
    if options.sheet is not None:
        raise InputError("unknown_sheet", "The file is not a workbook. Leave out the option sheet.", "/sheet")
    if data.startswith(_PARQUET):
        return _typed_columns("parquet", data, options, limits)
    if _STATA_OR_SPSS.match(data):
        return _typed_columns("labelled", data, options, limits)
    text, notes = _decoded(data, options.encoding)
    if _MARKUP.match(text):
        raise _unknown_format()
    if not text or text.isspace():
        raise no_rows()
    if _JSON.match(text):
        reading = (read_geojson if is_geojson(text) else read_json)(text, options, limits)
        return replace(reading, notes=notes + reading.notes)
    is_ascii = not options.encoding and text.isascii() and len(text) == len(data)
    grid = delimited_grid(text, options, limits, data if is_ascii else None)
    del text
    raw_table = find_table(grid, options)
    return replace(raw_table, notes=notes + raw_table.notes)


def read_table(
    source: bytes | Path, options: ReadOptions = DEFAULT_OPTIONS, limits: Limits = DEFAULT_LIMITS
) -> Reading:
    if (source.stat().st_size if isinstance(source, Path) else len(source)) > limits.max_upload_mb * MB:
        raise limits.exceeded("max_upload_mb", "The file")
    data = source.read_bytes() if isinstance(source, Path) else source
    data, notes = unzipped(data, options.member, limits)
    data = gunzipped(data, limits) if data.startswith(_GZIP) else data
    if not data:
        raise no_rows()
    found = _read(data, options, limits)
    del source, data  # Typing needs their memory.
    reading = typed_table(found, options) if isinstance(found, RawTable) else found
    limits.check_shape(*reading.table.shape)
    return replace(reading, notes=notes + reading.notes)
