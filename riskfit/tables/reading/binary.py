"""Workbooks and Parquet, Stata and SPSS files, opened within limits of size and memory."""

import re
from typing import Literal

import polars as pl

from riskfit.errors import InputError
from riskfit.tables.limits import MB, Limits
from riskfit.tables.reading.archives import is_workbook, member_bytes, zip_members
from riskfit.tables.reading.columns import RawTable
from riskfit.tables.reading.grid import Grid
from riskfit.tables.reading.isolation import run_child
from riskfit.tables.reading.json_rows import named_columns
from riskfit.tables.reading.options import Origin, ReadOptions

_COUNTS_FROM_1904 = re.compile(rb"""\bdate1904\s*=\s*["'](?:1|true)""")


def workbook_grid(data: bytes, options: ReadOptions, limits: Limits) -> Grid:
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
    answer, written = run_child("sheet", data, request)
    limits.check_outline(written.count(b"\r\n"), answer["width"])
    schema = {"line": pl.Int64} | {str(column): pl.String for column in range(answer["width"])}
    cells = pl.read_csv(written, has_header=False, schema=schema)
    # calamine applies the date system to cells that are formatted as dates, and does not say which it is.
    settings = member_bytes(data, members["xl/workbook.xml"]) if "xl/workbook.xml" in members else b""
    origin = Origin(expects_point=False, counts_from_1904=_COUNTS_FROM_1904.search(settings) is not None)
    return Grid(cells.drop("line"), cells["line"], origin, None, answer["first_column"], answer["notes"])


def typed_columns(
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
    answer, written = run_child(module, data, request)
    return named_columns(pl.read_ipc(written).to_dict(), options, answer["notes"])
