"""CSV and its relatives, as a grid of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.tables.limits import MB, Limits
from riskfit.tables.reading.cells import unpacked
from riskfit.tables.reading.grid import Grid
from riskfit.tables.reading.options import Origin, ReadOptions
from riskfit.wording import counted, quoted

# A tie goes to the earlier, since commas are the likeliest to be part of a cell.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "none": "\x1f"}
_DECLARATION = re.compile(r'"?sep=([,;\t|])"?[,;\t]*\n', re.IGNORECASE)
# Its commas are decimal marks or part thousands, since the header has none.
_ONE_COLUMN_OF_NUMBERS = re.compile(r"[^,;\t|\n]+(?:\n-?[\d.]*+(?:,\d[\d.]*+)?%?)+")
_SAMPLE_CHARACTERS = 1_000_000
_CELLS_AT_ONCE = 200_000
# As text a cell takes 16 bytes however short it is, so more than this many are packed.
PACKED_CELLS = 20_000_000
_SAMPLE_ROWS = 20_000


def _evenness(sample: str, separator: str) -> float:
    """The share of lines that the separator cuts into the same number of cells, or 0 if it cuts too few."""
    counts = []
    with suppress(csv.Error):
        for row in islice(csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True), 200):
            if len(row) > 1 or "".join(row).strip():
                counts.append(len(row))
    cut = Counter(count for count in counts if count > 1)
    if not cut or (counts[0] == 1 and cut.total() < 0.4 * len(counts)):
        return 0
    return (max(cut.values()) + cut.total() + (counts[0] > 1)) / len(counts)


def _separator(text: str) -> str:
    if _ONE_COLUMN_OF_NUMBERS.fullmatch(text[:10_000].rpartition("\n")[0] if len(text) > 10_000 else text):
        return _SEPARATORS["none"]
    evenness = {mark: _evenness(text[:_SAMPLE_CHARACTERS], mark) for mark in _SEPARATORS.values()}
    best = max(evenness, key=evenness.__getitem__)
    return best if evenness[best] else _SEPARATORS["none"]


def _cells_per_line(data: bytes, separator: str) -> Ints | None:
    """Counts each line's cells. A quotation mark inside a cell, which polars misreads, gives None."""
    codes, is_inside, seen, at_line_ends = np.frombuffer(data, np.uint8), False, 0, []
    may_adjoin = np.isin(np.arange(256), list(f'"\n{separator}'.encode()))
    for start in range(0, len(codes), MB):
        part = codes[start : start + MB]
        marks, separators, ends = (np.flatnonzero(part == ord(each)) for each in ('"', separator, "\n"))
        if is_inside or len(marks):
            opening, closing = start + marks[int(is_inside) :: 2], start + marks[int(not is_inside) :: 2]
            if not may_adjoin[codes.take(np.append(opening - 1, closing + 1), mode="clip")].all():
                return None
            separators, ends = (at[np.searchsorted(marks, at) % 2 == is_inside] for at in (separators, ends))
            is_inside ^= len(marks) % 2 == 1
        at_line_ends.append(seen + np.searchsorted(separators, ends))
        seen += len(separators)
    unended = np.array([] if data.endswith(b"\n") else [seen], dtype=np.int64)
    return None if is_inside else np.diff(np.concatenate([*at_line_ends, unended]), prepend=0) + 1


def _packed_types(sample: pl.DataFrame) -> list[pl.DataType]:
    """Categories for the columns whose cells repeat, as short cells must."""
    return [pl.Categorical() if 2 * column.n_unique() < len(column) else pl.String() for column in sample]


def _split_by_polars(data: bytes, separator: str, limits: Limits) -> tuple[pl.DataFrame, pl.Series] | None:
    """The cells and how many each line has, where the quotation marks are sound."""
    if (fields := _cells_per_line(data, separator)) is None or not len(fields):
        return None
    width = int(fields.max())
    limits.check_outline(len(fields), width)
    # polars takes the width from the first line, and pads shorter lines.
    needs_header = bool(fields[0] < width or data.startswith(b"\n"))
    header = (separator.join(map(str, range(width))) + "\n").encode() if needs_header else b""
    try:
        read = partial(
            pl.read_csv,
            header + data,
            has_header=needs_header,
            separator=separator,
            infer_schema=False,
            null_values="",
        )
        packed = _packed_types(read(n_rows=_SAMPLE_ROWS)) if len(fields) * width > PACKED_CELLS else None
        cells = read(schema_overrides=packed)
    except pl.exceptions.PolarsError:
        return None
    return (cells, pl.Series(fields)) if cells.height == len(fields) else None


def _rows(text: str, separator: str, limits: Limits) -> Iterator[list[str]]:
    def lines() -> Iterator[str]:
        for line in re.finditer(r"[^\n]*\n|[^\n]+", text):
            limits.check_outline(1, line[0].count(separator) if len(line[0]) > 10_000 else 1)
            yield line[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            yield row
            start = reader.line_num + 1
    except csv.Error as error:
        cause = "" if separator == _SEPARATORS["none"] else f" ({error})"
        raise InputError(
            "bad_quotes",
            f"Line {start} cannot be split into cells{cause}. Cells are separated by commas, semicolons, "
            "tabs or pipes. A cell that opens with a quotation mark "
            'must end with one, and a quotation mark inside it is written twice ("").',
        ) from None


def _split_by_python(text: str, separator: str, limits: Limits) -> tuple[pl.DataFrame, pl.Series]:
    """The slower way, which takes a quotation mark inside a cell as text and names a line that is broken."""
    parts, fields, batch, width = [], list[int](), list[list[str]](), 1

    def close_batch() -> None:
        columns = list(zip_longest(*batch)) or [(None,) * len(batch)]
        parts.append(pl.DataFrame([pl.Series(str(at), cells, pl.String) for at, cells in enumerate(columns)]))
        batch.clear()

    for row in _rows(text, separator, limits):
        batch.append(row)
        fields.append(len(row))
        width = max(width, len(row))
        if len(batch) * width >= _CELLS_AT_ONCE:
            limits.check_outline(len(fields), width)
            close_batch()
    close_batch()
    cells = pl.concat(parts, how="diagonal", rechunk=True).select(pl.all().replace("", None))
    return cells, pl.Series(fields, dtype=pl.Int64)


def _swallowed_rows(cells: pl.DataFrame, separator: str) -> list[str]:
    """Notes the rows that are lost between two ditto marks, which make a well-formed quoted cell."""
    for at, column in enumerate(map(unpacked, cells) if cells.width > 1 else ()):
        if not (broken := column.str.contains("\n", literal=True)).any():
            continue
        texts = column.filter(broken)
        counts = texts.str.split("\n").list.eval(pl.element().str.count_matches(separator, literal=True))
        fits = (counts.list.first() == cells.width - 1 - at) & (counts.list.last() == at)
        if (rows := fits & (counts.list.sum() >= (counts.list.len() - 1) * (cells.width - 1))).any():
            lost = counted(int((counts.filter(rows).list.len() - 1).sum()), "row")
            return [
                f"A quoted cell in line {broken.arg_true().filter(rows)[0] + 1} seems to have swallowed the "
                f"next row ({quoted(texts.filter(rows)[0])}; {lost} lost in all). If its quotation marks are "
                "ditto marks or inches, replace them and send the file again."
            ]
    return []


def delimited_grid(text: str, options: ReadOptions, limits: Limits, encoded: bytes | None) -> Grid:
    """Splits text into cells. `encoded` is the same text in UTF-8, if at hand, which saves a large copy."""
    given = text
    for end in ("\r\n", "\r\n", "\r"):  # twice, since Python on Windows often writes \r\r\n
        if "\r" in text:
            text = text.replace(end, "\n")
    if text.endswith(("\n\n", "\x1a")):  # DOS ends a file with Ctrl-Z
        text = text.rstrip("\n\x1a")
    notes, separator = [], _SEPARATORS.get(options.separator or "")
    if declared := _DECLARATION.match(text):
        text, separator = text[declared.end() - 1 :], separator or declared[1]
        notes.append("Skipped line 1, which names the separator.")
    separator = separator or _separator(text)
    limits.check_outline(line_ends := text.count("\n", 0, -1), 1)
    data = encoded if encoded and text is given else text.encode()
    cells, fields = _split_by_polars(data, separator, limits) or _split_by_python(text, separator, limits)
    numbers = pl.int_range(1, cells.height + 1, eager=True)
    if line_ends >= cells.height:
        notes += _swallowed_rows(cells, separator)
    return Grid(
        cells,
        numbers,
        Origin(expects_point=separator == ","),
        None if (fields == cells.width).all() else fields,
        notes=notes,
    )
