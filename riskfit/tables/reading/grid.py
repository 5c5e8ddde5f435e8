"""The cells of a delimited file or a sheet, before anything is known to be a header or a row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from riskfit.tables.reading.cells import MISSING, TOTAL, UNIT, unpacked
from riskfit.tables.reading.options import Origin
from riskfit.tables.reading.texts import EXACT

# How many lines, at the start or end of a table, are looked at one by one.
LINES_SEARCHED = 60
_VALUE = re.compile(
    rf"[{EXACT}(+\-−$€£ ]*[.,]?\d[\d.,' /:T\-\u00a0\u202f]*(?:[eE][+-]?\d+)?[ %€)Z]*(?:{UNIT})?"
)
_MISSING, _TOTAL = re.compile(MISSING), re.compile(TOTAL)


class Line(NamedTuple):
    number: int
    fields: int
    cells: dict[int, str]  # the filled ones, by column

    @property
    def text(self) -> str:
        return " ".join(cell.removeprefix(EXACT) for cell in self.cells.values())


@dataclass(frozen=True)
class Grid:
    cells: pl.DataFrame  # text, in columns named by position. Read one with `column`, since it may be packed
    numbers: pl.Series  # of each line in the file, from 1
    origin: Origin
    fields: pl.Series | None = None  # how many cells each line has, where they differ
    first_column: int = 0
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, at: int) -> pl.Series:
        return unpacked(self.cells.to_series(at))

    def columns(self, start: int = 0, stop: int | None = None) -> Iterator[pl.Series]:
        return map(unpacked, self.cells.get_columns()[start:stop])

    def slice(self, start: int, stop: int | None = None) -> "Grid":
        fields = None if self.fields is None else self.fields[start:stop]
        return replace(self, cells=self.cells[start:stop], numbers=self.numbers[start:stop], fields=fields)

    def filter(self, kept: pl.Series) -> "Grid":
        fields = None if self.fields is None else self.fields.filter(kept)
        return replace(self, cells=self.cells.filter(kept), numbers=self.numbers.filter(kept), fields=fields)

    def lines(self, start: int, stop: int | None = None) -> list[Line]:
        """A few lines as Python values, to be looked at one by one."""
        part = self.slice(start, stop)
        fields = [self.cells.width] * len(part) if part.fields is None else part.fields.to_list()
        return [
            Line(
                number,
                count,
                {column: cell.strip() for column, cell in enumerate(row) if cell and cell.strip()},
            )
            for number, count, row in zip(part.numbers, fields, part.cells.rows(), strict=True)
        ]

    def letter(self, column: int) -> str:
        """The column's name in a spreadsheet."""
        letters, rest = "", self.first_column + column + 1
        while rest:
            rest, place = divmod(rest - 1, 26)
            letters = chr(ord("A") + place) + letters
        return letters


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a time."""
    return len(cell) < 60 and _VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_value(cell) and not _MISSING.match(cell)


def says_total(cell: str) -> bool:
    return _TOTAL.match(cell) is not None


def value_columns(lines: list[Line]) -> set[int]:
    """The columns in which values outnumber words."""
    balance: dict[int, int] = {}
    for line in lines:
        for column, cell in line.cells.items():
            balance[column] = balance.get(column, 0) + (1 if is_value(cell) else -is_word(cell))
    return {column for column, lead in balance.items() if lead > 0}


def within(grid: Grid, cell_range: str) -> Grid:
    """The part of the grid in a range such as A3:G40."""
    (left, top), (right, bottom) = re.findall(r"([A-Z]+)(\d*)", cell_range.upper())
    first, last = (sum((ord(c) - 64) * 26**i for i, c in enumerate(reversed(name))) for name in (left, right))
    part = grid.filter(grid.numbers.is_between(int(top or 1), int(bottom or 10**9)))
    start = max(first - 1 - grid.first_column, 0)
    columns = part.cells.get_columns()[start : max(last - grid.first_column, 0)]
    fields = None if part.fields is None else (part.fields - start).clip(0, len(columns))
    return replace(part, cells=pl.DataFrame(columns), fields=fields, first_column=grid.first_column + start)


def without_empty_lines(grid: Grid) -> Grid:
    # Only lines that are blank so far need the next column looked at, which is none in a clean file.
    blank = pl.int_range(len(grid), dtype=pl.UInt32, eager=True)
    for column in grid.columns():
        cells = column if len(blank) == len(grid) else column.gather(blank)
        blank = blank.filter(cells.str.contains(r"^\s*$").fill_null(True))
        if blank.is_empty():
            return grid
    return grid.filter(pl.repeat(True, len(grid), eager=True).scatter(blank, False))
