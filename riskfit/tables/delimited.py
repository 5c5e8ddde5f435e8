"""CSV and its relatives, as a grid of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.tables.grid import Grid
from riskfit.tables.limits import MB, Limits
from riskfit.tables.options import Origin, ReadOptions
from riskfit.tables.wording import counted, quoted

# A tie goes to the earlier, since commas are the likeliest to be part of a cell.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "none": "\x1f"}
_DECLARATION = re.compile(r'"?sep=([,;\t|])"?[,;\t]*\n', re.IGNORECASE)
# Its commas are decimal marks or part thousands, since the header has none.
_ONE_COLUMN_OF_NUMBERS = re.compile(r"[^,;\t|\n]+(?:\n-?[\d.]*+(?:,\d[\d.]*+)?%?)+")
_SAMPLE_CHARACTERS = 1_000_000
_END_CHARACTERS = 50_000
_CELLS_AT_ONCE = 200_000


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


def _is_quoted_properly(data: bytes, separator: str) -> bool:
    """Whether quotation marks only ever enclose whole cells. polars drops others, or joins rows at them."""
    codes, seen = np.frombuffer(data, np.uint8), 0
    may_adjoin = np.isin(np.arange(256), list(f'"\n{separator}'.encode()))
    for start in range(0, len(codes), MB):
        marks = start + np.flatnonzero(codes[start : start + MB] == ord('"'))
        opening, closing = marks[seen % 2 :: 2], marks[1 - seen % 2 :: 2]
        if not all(
            may_adjoin[codes.take(beside, mode="clip")].all() for beside in (opening - 1, closing + 1)
        ):
            return False
        seen += len(marks)
    return seen % 2 == 0


def _regular_cells(text: str, data: bytes, separator: str, limits: Limits) -> pl.DataFrame | None:
    """The fast path. None unless every line has as many cells as the first and quotes are used properly."""
    first_line = text.find("\n") % (len(text) + 1)
    limits.check_outline(text.count("\n"), text.count(separator, 0, first_line) + 1)
    has_quotes = '"' in text
    if text.startswith("\n") or (has_quotes and not _is_quoted_properly(data, separator)):
        return None
    try:
        cells = pl.read_csv(data, has_header=False, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    # polars pads a short line in silence, which shows as too few separators.
    if cells.to_series(-1).has_nulls():
        inside = (
            cells.select(pl.all().str.count_matches(separator, literal=True).sum()).row(0)
            if has_quotes
            else ()
        )
        if data.count(separator.encode()) - sum(inside) != cells.height * (cells.width - 1):
            return None
    return cells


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


def _irregular_cells(text: str, separator: str, limits: Limits) -> tuple[pl.DataFrame, pl.Series]:
    """The cells, and how many each line has."""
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


def _regular_inside(text: str, separator: str, limits: Limits) -> tuple[pl.DataFrame, pl.Series] | None:
    """The fast path for a long file that is irregular only in its titles and footnotes."""
    start, end = text.find("\n", _END_CHARACTERS) + 1, text.rfind("\n", 0, -_END_CHARACTERS) + 1
    inside = text[start:end]
    if not 0 < start < end or (middle := _regular_cells(inside, inside.encode(), separator, limits)) is None:
        return None
    try:
        (head, head_fields), (tail, tail_fields) = (
            _irregular_cells(part, separator, limits) for part in (text[:start], text[end:])
        )
    except InputError:  # the cut fell inside quotation marks, or the whole file will show what is wrong
        return None
    limits.check_outline(head.height + middle.height + tail.height, max(head.width, tail.width))
    middle.columns = [str(at) for at in range(middle.width)]
    fields = pl.concat(
        [head_fields, pl.repeat(middle.width, middle.height, dtype=pl.Int64, eager=True), tail_fields]
    )
    return pl.concat([head, middle, tail], how="diagonal"), fields


def _swallowed_rows(cells: pl.DataFrame, separator: str) -> list[str]:
    """Two ditto marks in a column are a well-formed quoted cell, which holds the rows between them."""
    for at, column in enumerate(cells if cells.width > 1 else ()):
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
    """`encoded` is the text in UTF-8, where the caller has that: it saves a copy of a large file."""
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
    cells = _regular_cells(text, encoded if encoded and text is given else text.encode(), separator, limits)
    fields = None
    if cells is None:
        cells, fields = _regular_inside(text, separator, limits) or _irregular_cells(text, separator, limits)
    numbers = pl.int_range(1, cells.height + 1, eager=True)
    if '"' in text and text.count("\n", 0, -1) >= cells.height:
        notes += _swallowed_rows(cells, separator)
    return Grid(cells, numbers, Origin(expects_point=separator == ","), fields, notes=notes)
