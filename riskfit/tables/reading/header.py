"""Finding the header of a grid, and the column names in it."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile

import polars as pl

from riskfit.errors import Doubt, InputError
from riskfit.tables.reading.cells import tidied
from riskfit.tables.reading.grid import LINES_SEARCHED, Grid, Line, is_value, is_word, value_columns
from riskfit.tables.reading.options import ReadOptions
from riskfit.tables.reading.texts import EXACT
from riskfit.wording import counted, listed, quoted

_PREAMBLE_LINES = 30
_LONGEST_NAME = 1000
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d(?:[-/]\d\d){0,2}")
_UNIT = re.compile(r"\(.*\)|\[.*\]|[-–—:]+")
_RULE = re.compile(r"[-–—:]{2,}")


@dataclass(frozen=True)
class Header:
    names: dict[int, str]  # by column; a column may have none
    line: Line | None
    end: int  # the position in the grid of the first row of data
    notes: list[str]


def _is_title(line: Line, following: Line | None, fullest: int) -> bool:
    first, filled = next(iter(line.cells.values())), len(line.cells)
    if first.startswith(("# ", "##", "//", "```")) and (filled < fullest or line.fields == 1):
        return following is not None
    if filled >= fullest or following is None:
        return False
    if first.endswith(":") or (following.number > line.number + 1 and filled <= 2):
        return True
    # A lone name over the second of two columns is a header whose first column has no name.
    if fullest == 2 and min(line.cells) > min(following.cells):
        return False
    return filled == 1 or (filled <= fullest / 2 and not any(map(is_value, following.cells.values())))


def _is_preamble(lines: list[Line], header: Line, body: list[Line]) -> bool:
    """Whether lines of several cells, such as a title with commas in it, come before an evident header."""
    if not all(map(is_word, header.cells.values())) or not value_columns(body) & header.cells.keys():
        return False
    has_values = [any(map(is_value, line.cells.values())) for line in lines if len(line.cells) > 1]
    if len(has_values) > 1 and has_values[:2] == [False, True]:  # a table of its own
        return False
    apart = header.number > lines[-1].number + 1
    prose = all(len(line.cells) == 1 or any(map(is_value, line.cells.values())) for line in lines)
    narrower = all(len(line.cells) < len(header.cells) for line in lines)
    return (apart and (prose or narrower)) or (
        narrower and all(line.fields < header.fields for line in lines if len(line.cells) > 1)
    )


def _position(lines: list[Line]) -> int:
    counts = sorted((len(line.cells) for line in lines), reverse=True)
    fullest = counts[0] if counts[0] == len(lines[0].cells) or len(counts) < 3 else counts[1]
    followers: list[Line | None] = [*lines[1:], None]
    first = next(at for at, line in enumerate(lines) if not _is_title(line, followers[at], fullest))
    later = range(first + 1, min(first + _PREAMBLE_LINES, len(lines)))
    full = [at for at in later if len(lines[at].cells) >= fullest][:1]
    return next((at for at in full if _is_preamble(lines[first:at], lines[at], lines[at + 1 :])), first)


def _check_is_header(line: Line, body: list[Line], skipped: list[Line]) -> None:
    """Refuses a line of data, but not a header of years over their figures."""
    numeric = value_columns(body)
    lone_word = len(skipped) == 1 and skipped[0].fields == 1 and skipped[0].text.isidentifier()
    if lone_word and not numeric and skipped[0].number + 1 == line.number:
        raise InputError(
            "no_header",
            f"Line {skipped[0].number} ({quoted(skipped[0].text)}) may be a title, "
            "or the name of the only column. "
            f"Give header_row={line.number} if it is a title, or separator=none if it is a name.",
            doubt=Doubt(
                f"What is {quoted(skipped[0].text)}, in line {skipped[0].number}?",
                {
                    "A title": {"header_row": str(line.number)},
                    "The only column's name": {"separator": "none"},
                },
            ),
        )
    over_values = {column: line.cells[column] for column in numeric & line.cells.keys()}
    if not over_values or not all(map(is_value, over_values.values())):
        return
    below = [row.cells[column] for row in body for column in over_values if column in row.cells]
    if all(map(_YEAR.fullmatch, over_values.values())) and not all(map(_YEAR.fullmatch, below)):
        return
    above = f" If line {skipped[-1].number} holds the names, it lacks some: add them." if skipped else ""
    raise InputError(
        "no_header",
        f"Line {line.number} holds values ({listed(list(over_values.values()), 3)}) "
        "in place of column names. "
        f"Give header_row={line.number} if they are names, or header_row=0 if the file has none.{above}",
        doubt=Doubt(
            f"Line {line.number} is {quoted(line.text)}. What does it hold?",
            {"The columns' names": {"header_row": str(line.number)}, "Data": {"header_row": "0"}},
        ),
    )


def _counts_years(line: Line, below: list[Line], numeric: set[int]) -> bool:
    """Whether a line's values are a run of years, as in `(2010) (2011) (2012)`, over other figures."""
    values = {at: cell for at, cell in line.cells.items() if at in numeric and is_value(cell)}
    texts = [cell.strip("()") for cell in values.values()]
    if len(texts) < 2 or not all(len(text) == 4 and _YEAR.fullmatch(text) for text in texts):
        return False
    years = sorted(set(map(int, texts)))
    is_run = len({later - year for year, later in pairwise(years)}) == 1
    is_evident = len(years) > 2 or all(cell.startswith("(") for cell in values.values())
    figures = [row.cells[at] for row in below for at in values if at in row.cells]
    return is_run and is_evident and 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in figures) < len(figures)


def _continues_header(line: Line, header: Line, body: list[Line], numeric: set[int]) -> bool:
    """Whether a line has words or years where the rows have values, and that is unlikely to be a slip."""
    if _counts_years(line, [row for row in body if row.number > line.number], numeric):
        return True
    cells = [line.cells[column] for column in numeric & line.cells.keys()]
    poor_header = len(header.cells) < len(line.cells) or any(map(is_value, header.cells.values()))
    return len(cells) >= (1 if poor_header and len(numeric) == 1 else 2) and all(map(is_word, cells))


def _is_units(line: Line, header: Line, numeric: set[int]) -> bool:
    cells = list(line.cells.values())
    if not numeric or any(map(is_value, cells)):
        return False
    if all(map(_UNIT.fullmatch, cells)):
        # Single dashes are a row's zeros or missing values, and `(blank)` among labels is a label.
        has_unit = any(line.cells[column][0] in "([" for column in numeric & line.cells.keys())
        is_unlabelled = len(header.cells.keys() - line.cells.keys()) > 1 and line.cells.keys() <= numeric
        return (
            has_unit
            or is_unlabelled
            or (line.cells.keys() >= header.cells.keys() and any(map(_RULE.fullmatch, cells)))
        )
    # A line as full as the one above may be the names, under a line of groups.
    only_under_values = line.cells.keys() <= numeric and line.cells.keys() < header.cells.keys()
    return only_under_values and any(map(is_word, cells)) and len(cells) + 1 >= len(numeric) > 1


def _joined(lines: list[Line]) -> dict[int, str]:
    """Names from several lines. A name in an upper line spans the gap to its right, as a merged cell does."""
    parts: dict[int, list[str]] = {}
    spanning: dict[int, str] = {}
    for column in sorted({column for line in lines for column in line.cells}):
        for depth, line in enumerate(lines):
            if column in line.cells:
                spanning = {level: name for level, name in spanning.items() if level < depth}
                spanning[depth] = line.cells[column].removeprefix(EXACT)
        parts[column] = list(dict.fromkeys(spanning.values()))
    names = tidied(
        pl.Series([" ".join(" / ".join(each).splitlines()) for each in parts.values()], dtype=pl.String)
    )
    return {column: name for column, name in zip(parts, names, strict=True) if name}


def find_header(grid: Grid, options: ReadOptions) -> Header:
    """Finds the column names in a grid that has no empty lines."""
    if options.header_row == 0:
        return Header({}, None, 0, [])
    if options.header_row is None:
        at = _position(grid.lines(0, LINES_SEARCHED))
    elif (given := grid.numbers.index_of(options.header_row)) is not None:
        at = given
    else:
        detail = f"Line {options.header_row} is empty or outside the table. Give another header_row."
        raise InputError("no_header", detail, "/header_row")
    skipped, end = grid.lines(max(at - LINES_SEARCHED, 0), at), at + options.header_rows
    own, body = grid.lines(at, end), grid.lines(end, end + LINES_SEARCHED)
    notes = []
    if skipped:
        shown = listed([line.text for line in skipped], 3)
        notes.append(f"Skipped {counted(at, 'line')} above the header in line {own[0].number}: {shown}.")
    numeric = value_columns(body[1:])
    if body and _is_units(body[0], own[-1], numeric):
        notes.append(
            f"Skipped line {body[0].number}, which holds units and no values: {quoted(body[0].text)}."
        )
        end += 1
    elif options.header_row is None and options.header_rows == 1 and body:
        if more := list(takewhile(lambda line: _continues_header(line, own[0], body, numeric), body)):
            depth = 1 + len(more)
            raise InputError(
                "several_header_rows",
                f"The column names seem to take {depth} lines, from line {own[0].number}. Give "
                f"header_row={own[0].number} with header_rows={depth} to join them, or just header_row to "
                "say which line holds the names.",
                doubt=Doubt(
                    f"The columns' names start in line {own[0].number}. How many lines do they take?",
                    {
                        counted(lines, "line"): {"header_row": str(own[0].number), "header_rows": str(lines)}
                        for lines in (depth, 1)
                    },
                ),
            )
        _check_is_header(own[0], body, skipped)
    return Header(_joined(own), own[-1], end, notes)


def unique_names(names: list[str], options: ReadOptions) -> tuple[list[str], list[str]]:
    """The names, and notes on any that were changed."""
    if too_long := [name for name in names if len(name) > _LONGEST_NAME]:
        detail = f"The column name {quoted(too_long[0])} has over {_LONGEST_NAME:,} characters. Shorten it."
        raise InputError("long_name", detail)
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if not repeated:
        return names, []
    if options.duplicates == "error":
        raise InputError(
            "duplicate_columns",
            f"More than one column is named {listed(repeated)}. "
            "Rename the duplicates or give duplicates=number. "
            "If the header takes several lines, give header_row and header_rows; "
            "if these are several tables, pick one with range.",
        )
    taken, seen, unique = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        taken.add(unique[-1])
    return unique, [f"Numbered the columns that share the names {listed(repeated)}."]
