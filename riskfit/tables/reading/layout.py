"""Finding the table in a grid of cells, without its titles, totals and footnotes."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

import polars as pl

from riskfit.errors import Doubt, InputError
from riskfit.tables.limits import no_rows
from riskfit.tables.reading.columns import RawTable
from riskfit.tables.reading.grid import (
    LINES_SEARCHED,
    Grid,
    Line,
    is_value,
    is_word,
    says_total,
    value_columns,
    within,
    without_empty_lines,
)
from riskfit.tables.reading.header import Header, find_header, unique_names
from riskfit.tables.reading.options import ReadOptions
from riskfit.tables.reading.totals import without_totals
from riskfit.wording import counted, listed, quoted

_GAPS_SEARCHED = 200
_LONGEST_NOTES = 1000
_CREDIT = re.compile(
    r"(?i)©|```|[_=]{4}|-{3}|\(\d+ rows?"
    r"|(?:sources?|notes?|notas?|fonte|fuente|quelle|stand|legend|anmerkung\w*) ?:"
)
_MARKED = re.compile(r"[*†‡]+\s*\w|# |(?:\(?\w\)|\[\w\]) \w")


def _is_filled(column: pl.Series) -> bool:
    return any(cells.str.contains(r"\S").any() for cells in (column.head(10), column))


def _check_stacked(body: Grid) -> None:
    """Refuses a second header after an empty line."""
    gaps = (body.numbers.diff() > 1).arg_true().head(_GAPS_SEARCHED).to_list()
    numeric = value_columns(body.lines(0, min(gaps[0], 50))) if gaps else set()
    for gap in gaps:
        lines = body.lines(gap, gap + 5)
        at = next((at for at, line in enumerate(lines[:-1]) if len(line.cells) > 1), None)
        if at is None or not all(map(is_word, lines[at].cells.values())):
            continue
        if numeric & lines[at].cells.keys() and any(map(is_value, lines[at + 1].cells.values())):
            raise InputError(
                "several_tables",
                f"There seem to be several tables: another begins in line {lines[0].number} "
                f"({quoted(lines[0].text)}). Pick one with range, such as "
                f"range={body.letter(0)}1:{body.letter(body.cells.width - 1)}{body.numbers[gap - 1]}.",
            )


def _check_side_by_side(body: Grid, header: Header, used: list[int]) -> None:
    """Refuses blocks of columns, parted by an empty one, that repeat names or end in different lines."""
    runs = [
        [column for _, column in run] for _, run in groupby(enumerate(used), lambda pair: pair[1] - pair[0])
    ]
    blocks = [run for run in runs if len(run) > 1]
    if len(blocks) < 2:
        return
    names = [{header.names[column] for column in block if column in header.names} for block in blocks]
    filled = [
        body.cells[:, block].select(pl.any_horizontal(pl.all().is_not_null())).to_series() for block in blocks
    ]
    ends_early = any(not rows.all() and rows[: int(rows.sum())].all() and rows.sum() > 1 for rows in filled)
    if ends_early or not all(names) or sum(map(len, names)) > len(set().union(*names)):
        ranges = [f"{body.letter(block[0])}:{body.letter(block[-1])}" for block in blocks]
        raise InputError(
            "several_tables",
            f"There seem to be several tables side by side, in columns {listed(ranges)}. "
            f"Pick one with range, such as range={ranges[0]}.",
            doubt=Doubt(
                "Several tables stand side by side. Which one is wanted?",
                {f"Columns {each}": {"range": each} for each in ranges},
            ),
        )


def _check_ragged(body: Grid, header: Header, options: ReadOptions) -> list[str]:
    if body.fields is None:
        return []
    usual = int(body.fields.mode().sort()[0])
    expected = header.line.fields if header.line else usual
    # The header or the rows may all end in a separator.
    if usual > max(header.names, default=0) and not any(map(_is_filled, body.columns(expected, usual))):
        expected = usual
    short = body.fields < expected
    wrong = (body.fields > expected) | (short & (options.ragged == "error"))
    if wrong.any():
        at = wrong.arg_true()[0]
        (line,) = body.lines(at, at + 1)
        fix = (
            "Put quotation marks around a cell that holds the separator, or name the extra column."
            if line.fields > expected
            else "Add the missing cells, or give ragged=pad if they are missing values at the row's end."
        )
        raise InputError(
            "ragged_row",
            f"Row {at + 1} (line {line.number}: {quoted(line.text)}) has {counted(line.fields, 'cell')} "
            f"where {expected} are expected. {fix}",
        )
    return [f"Ended {counted(int(short.sum()), 'short row')} with missing values."] if short.any() else []


def _is_prose(line: Line, width: int, numeric: set[int]) -> bool:
    """Whether a line could be a note, perhaps cut at its commas, and not a full row."""
    first, *rest = line.cells.values()
    if not rest or (_CREDIT.match(first) and (numeric or line.fields < width)):
        return True
    if any(map(is_value, rest)):
        return line.fields < width and (_MARKED.match(first) is not None or len(first.split()) > 3)
    return line.fields < width or any(is_word(line.cells[column]) for column in numeric & line.cells.keys())


def _opens_notes(line: Line, above: list[Line], width: int, numeric: set[int]) -> bool:
    column, first = next(iter(line.cells.items()))
    apart = line.number > above[-1].number + 1
    if _CREDIT.match(first) or _MARKED.match(first):
        return apart or width > 1 or first.startswith("```")
    if width == 1 or not is_word(first):
        return False
    if says_total(next(iter(above[-1].cells.values()))):
        return True
    # A label alone may be a row that lacks its figures, and so must be kept or reported as ragged.
    longest = max(len(row.cells.get(column, "")) for row in above)
    is_sentence = len(first.split()) > 3 and len(first) > 2 * longest
    if len(line.cells) > 1:
        return (apart and len(line.text.split()) > len(line.cells) + 2) or (
            is_sentence and line.fields < width
        )
    return is_sentence or (len(first.split()) > 1 and (apart or column in numeric))


def _long_notes(body: Grid) -> int:
    """How many closing lines of one cell follow a rule or a credit, as the pages below an export do."""
    tail = body.cells.tail(_LONGEST_NOTES).cast(pl.String)
    has_more = tail.select(pl.sum_horizontal(pl.all().is_not_null()) > 1).to_series()
    if not has_more.any():
        return 0
    texts = tail[has_more.arg_true()[-1] + 1 :].select(pl.coalesce(pl.all())).to_series()
    return next((len(texts) - at for at, text in enumerate(texts) if _CREDIT.match(text)), 0)


def _without_footnotes(body: Grid, named: Collection[int]) -> tuple[Grid, list[str]]:
    """Cuts off the notes below a table. `named` holds the columns that have names."""
    width, below = len(named), _long_notes(body)
    lines = body.lines(max(len(body) - below - LINES_SEARCHED, 0))
    numeric, start = value_columns(lines[: (len(lines) - below) // 2 + 1]), len(lines)
    while start > 1 and _is_prose(lines[start - 1], width, numeric):
        start -= 1
    # A line among rows that are all as sparse is one of them.
    if start == 1 and width > 1 and len(lines[0].cells) == 1:
        return body, []
    for at in range(start, len(lines)):
        is_outside = lines[at].number > lines[at - 1].number + 1 and lines[at].cells.keys().isdisjoint(named)
        if is_outside or _opens_notes(lines[at], lines[:at], width, numeric):
            shown = listed([line.text for line in lines[at:]], 3)
            note = f"Skipped {counted(len(lines) - at, 'line')} of notes below the table: {shown}."
            return body.slice(0, len(body) - len(lines) + at), [note]
    return body, []


def _without_repeated_header(body: Grid, header: Line) -> tuple[Grid, list[str]]:
    """Removes repeats of the header, which printed reports and files joined end to end have."""
    repeats = pl.repeat(len(header.cells) > 1, len(body), eager=True)
    for column, name in header.cells.items():
        cells = body.column(column)
        repeats &= cells.str.contains(name, literal=True).fill_null(False)
        if repeats.any():  # each part of a joined file may bring its own byte-order mark
            repeats &= cells.str.strip_chars(" \t\ufeff").eq_missing(name)
        if not repeats.any():
            return body, []
    first = body.numbers.filter(repeats)[0]
    note = f"Skipped {counted(int(repeats.sum()), 'line')} that repeated the header, first line {first}."
    return body.filter(~repeats), [note]


def find_table(grid: Grid, options: ReadOptions) -> RawTable:
    grid = without_empty_lines(within(grid, options.range) if options.range else grid)
    if not len(grid):
        raise no_rows()
    header = find_header(grid, options)
    body, below = _without_footnotes(grid.slice(header.end), header.names or range(grid.cells.width))
    if not len(body):
        raise no_rows()
    used = [at for at in range(body.cells.width) if at in header.names or _is_filled(body.column(at))]
    if options.range is None:
        _check_side_by_side(body, header, used)
        _check_stacked(body)
    notes = grid.notes + header.notes
    if empty := body.numbers[-1] - body.numbers[0] + 1 - len(body):
        notes.append(f"Skipped {counted(empty, 'empty line')} among the rows.")
    body, repeats = _without_repeated_header(body, header.line) if header.line else (body, [])
    if not len(body):
        raise no_rows()
    body, totals, totalled = without_totals(body, options)
    notes += repeats + _check_ragged(body, header, options) + totals + below
    if unused := [body.letter(at) for at in sorted(set(range(body.cells.width)) - set(used))]:
        notes.append(f"Skipped {counted(len(unused), 'empty column')} with no name: {listed(unused)}.")
    names = [header.names.get(at, f"column_{body.first_column + at + 1}") for at in used]
    if unnamed := [name for at, name in zip(used, names, strict=True) if at not in header.names]:
        notes.append(f"Named the columns that had no name {listed(unnamed)}.")
    names, renamed = unique_names(names, options)
    columns = {name: body.cells.to_series(at) for name, at in zip(names, used, strict=True)}
    return RawTable(columns, notes + renamed, replace(grid.origin, totalled=totalled))
