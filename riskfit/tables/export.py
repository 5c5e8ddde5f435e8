"""A table, written as a file."""

import codecs
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import Literal

import polars as pl

from riskfit.tables.limits import MB

Format = Literal["csv", "parquet", "json", "jsonl"]
MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "json": "application/json",
    "jsonl": "application/x-ndjson",
}
_CELLS_AT_ONCE = 500_000

# What a spreadsheet takes for the start of a formula, also after spaces.
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"


def _escaped(texts: pl.Series) -> pl.Series:
    return texts.alias("text").str.replace(_FORMULA_START, "'${1}").alias(texts.name)


def safe_csv(table: pl.DataFrame, header: bool = True) -> bytes:
    """UTF-8 CSV in which a label or name such as `=SUM(A1)` has a leading apostrophe, and so stays text.

    Pass `header=False` for each chunk after the first of a table that is sent in parts.
    """
    body = pl.DataFrame([_escaped(column) if column.dtype == pl.String else column for column in table])
    names = _escaped(pl.Series(table.columns, dtype=pl.String))
    heading = pl.DataFrame([names]).transpose().write_csv(include_header=False) if header else ""
    return (heading + body.write_csv(include_header=False)).encode()


def exported(table: pl.DataFrame, format: Format) -> Iterator[bytes]:
    """Yields the file in parts, so that a large one can be streamed."""
    step = max(_CELLS_AT_ONCE // table.width, 1)
    if format in ("parquet", "json"):
        # These formats cannot be written in parts, so the file waits on disk and not in memory.
        with TemporaryFile() as file:
            if format == "parquet":
                table.write_parquet(file)
            else:
                # polars holds the JSON of one whole chunk in memory.
                pl.concat([table.clear(), *table.iter_slices(step)], rechunk=False).write_json(file)
            file.seek(0)
            yield from iter(lambda: file.read(MB), b"")
        return
    if format == "csv" and not _is_ascii(table):
        yield codecs.BOM_UTF8  # Without it, Excel takes UTF-8 for the local code page.
    for start in range(0, max(table.height, 1), step):
        part = table.slice(start, step)
        yield safe_csv(part, header=start == 0) if format == "csv" else part.write_ndjson().encode()


def _is_ascii(table: pl.DataFrame) -> bool:
    texts = [pl.Series(table.columns), *(column for column in table if column.dtype == pl.String)]
    return not any(each.alias("text").str.contains(r"[^\x00-\x7f]").any() for each in texts)
