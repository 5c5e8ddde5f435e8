"""Finding the table in a grid of cells, without its titles, totals and footnotes."""

from dataclasses import replace
from itertools import groupby

import polars as pl

from riskfit.errors import InputError
from riskfit.tables.limits import no_rows
from riskfit.tables.reading.columns import RawTable
from riskfit.tables.reading.footer import without_footnotes, without_repeated_header
from riskfit.tables.reading.grid import Grid, is_value, is_word, value_columns, within, without_empty_lines
from riskfit.tables.reading.header import Header, find_header, unique_names
from riskfit.tables.reading.options import ReadOptions
from riskfit.tables.reading.totals import without_totals
from riskfit.tables.wording import counted, listed, quoted

_GAPS_SEARCHED = 200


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
        )


def _check_ragged(body: Grid, header: Header, options: ReadOptions) -> list[str]:
    if body.fields is None:
        return []
    usual = int(body.fields.mode().sort()[0])
    expected = header.line.fields if header.line else usual
    # The header or the rows may all end in a separator.
    if usual > max(header.names, default=0) and not any(
        map(_is_filled, body.cells.get_columns()[expected:usual])
    ):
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


def find_table(grid: Grid, options: ReadOptions) -> RawTable:
    grid = without_empty_lines(within(grid, options.range) if options.range else grid)
    if not len(grid):
        raise no_rows()
    header = find_header(grid, options)
    body, below = without_footnotes(grid.slice(header.end), header.names or range(grid.cells.width))
    if not len(body):
        raise no_rows()
    used = [at for at, column in enumerate(body.cells) if at in header.names or _is_filled(column)]
    if options.range is None:
        _check_side_by_side(body, header, used)
        _check_stacked(body)
    notes = grid.notes + header.notes
    if empty := body.numbers[-1] - body.numbers[0] + 1 - len(body):
        notes.append(f"Skipped {counted(empty, 'empty line')} among the rows.")
    body, repeats = without_repeated_header(body, header.line) if header.line else (body, [])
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
