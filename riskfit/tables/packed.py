"""Workbooks and Parquet, Stata and SPSS files, opened within limits of size and memory."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from riskfit.errors import InputError, TooLargeError
from riskfit.tables.archives import is_workbook, member_bytes, zip_members
from riskfit.tables.columns import Untyped
from riskfit.tables.grid import Grid
from riskfit.tables.limits import MB, Limits, no_rows
from riskfit.tables.options import Origin, ReadOptions
from riskfit.tables.rows import named_columns
from riskfit.tables.wording import EXACT

_COUNTS_FROM_1904 = re.compile(rb"""\bdate1904\s*=\s*["'](?:1|true)""")


def _unpacked(
    program: str, data: bytes, request: dict[str, Any], limits: Limits
) -> tuple[dict[str, Any], bytes]:
    """The answer of one of the programs in `unpack`, and what it wrote."""
    with TemporaryDirectory(prefix="riskfit-") as folder:
        source, target = Path(folder, "source"), Path(folder, "target")
        source.write_bytes(data)
        request = request | limits.model_dump() | {"source": str(source), "target": str(target)}
        command = [sys.executable, "-P", "-m", f"riskfit.tables.unpack.{program}", json.dumps(request)]
        # Each thread's stack counts against the memory limit.
        environment = os.environ | {
            "POLARS_MAX_THREADS": "2",
            "OPENBLAS_NUM_THREADS": "1",
            "RUST_BACKTRACE": "0",
        }
        finished = subprocess.run(command, capture_output=True, env=environment, check=False)
        if (
            (finished.returncode < 0 and -finished.returncode not in (signal.SIGSEGV, signal.SIGBUS))
            or b"MemoryError" in finished.stderr
            or b"File too large" in finished.stderr
        ):
            raise TooLargeError(
                "too_large",
                f"Opening the file takes more than its limit of {request['memory'] // MB:,} MB of memory or "
                f"{request['seconds']} seconds. In a workbook the usual cause is "
                "a stray cell far from the table: "
                "delete it, or save the table as CSV.",
            )
        if finished.returncode:
            raise InputError("unreadable_file", "The file is damaged. Save it again, or send it as CSV.")
        answer = json.loads(finished.stdout)
        if "refusal" in answer:
            raise InputError(*answer["refusal"])
        if "exceeded" in answer:
            raise limits.exceeded(answer["exceeded"], "The table")
        return answer, target.read_bytes()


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
    answer, written = _unpacked("sheet", data, request, limits)
    limits.check_outline(written.count(b"\r\n"), answer["width"])
    schema = {"line": pl.Int64} | {str(column): pl.String for column in range(answer["width"])}
    cells = pl.read_csv(written, has_header=False, schema=schema)
    # calamine applies the date system to cells that are formatted as dates, and does not say which it is.
    settings = member_bytes(data, members["xl/workbook.xml"]) if "xl/workbook.xml" in members else b""
    origin = Origin(expects_point=False, counts_from_1904=_COUNTS_FROM_1904.search(settings) is not None)
    return Grid(cells.drop("line"), cells["line"], origin, None, answer["first_column"], answer["notes"])


def _plainly_typed(column: pl.Series) -> pl.Series:
    """In one of a table's own types, or else as text for the typing layer."""
    dtype = column.dtype
    if (
        dtype.is_integer()
        and (integers := column.cast(pl.Int64, strict=False)).null_count() == column.null_count()
    ):
        return integers
    if dtype.is_float() or (isinstance(dtype, pl.Decimal) and dtype.scale):
        # Through text, a 32-bit 0.1 stays 0.1.
        return column if dtype == pl.Float64 else column.cast(pl.String).cast(pl.Float64)
    if dtype == pl.Duration:
        return EXACT + (column.dt.total_milliseconds() / 3_600_000).round(10).cast(pl.String) + " hours"
    if dtype == pl.Date and column.dt.year().is_between(1, 9999).fill_null(column.is_null()).all():
        return column
    return column if dtype == pl.Boolean else column.cast(pl.String)


def _arrow_columns(written: bytes, options: ReadOptions, notes: list[str]) -> Untyped:
    table = pl.read_ipc(written)
    if table.is_empty():
        raise no_rows()
    try:
        columns = {column.name: _plainly_typed(column.alias("cell")) for column in table}
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        detail = "The file holds values that are not numbers, text, booleans or dates. Convert them."
        raise InputError("unreadable_file", detail) from None
    return named_columns(columns, options, notes)


def _room(data: bytes, limits: Limits) -> dict[str, Any]:
    return {"memory": int(512 + limits.max_unpacked_mb) * MB + 16 * len(data), "seconds": 120}


def parquet_columns(data: bytes, options: ReadOptions, limits: Limits) -> Untyped:
    return _arrow_columns(_unpacked("parquet", data, _room(data, limits), limits)[1], options, [])


def labelled_columns(data: bytes, options: ReadOptions, limits: Limits) -> Untyped:
    """The columns of a Stata or SPSS file. One that is asked for as numbers keeps its codes."""
    coded = [name for name, wanted in options.types.items() if wanted in ("integer", "number")]
    request = {"spss": data.startswith(b"$FL"), "coded": coded, "encoding": options.encoding}
    answer, written = _unpacked("labelled", data, request | _room(data, limits), limits)
    return _arrow_columns(written, options, answer["notes"])
