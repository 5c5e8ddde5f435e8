"""Footnotes below a table, and repeats of its header."""

import re
from collections.abc import Collection

import polars as pl

from riskfit.tables.reading.cells import TOTAL
from riskfit.tables.reading.grid import Grid, Line, is_value, is_word, value_columns
from riskfit.tables.wording import counted, listed

_LINES_SEARCHED = 60
_LONGEST_NOTES = 1000
_CREDIT = re.compile(
    r"(?i)©|```|[_=]{4}|-{3}|\(\d+ rows?"
    r"|(?:sources?|notes?|notas?|fonte|fuente|quelle|stand|legend|anmerkung\w*) ?:"
)
_MARKED = re.compile(r"[*†‡]+\s*\w|# |(?:\(?\w\)|\[\w\]) \w")
_TOTAL = re.compile(TOTAL)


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
    if _TOTAL.match(next(iter(above[-1].cells.values()))):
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
    tail = body.cells.tail(_LONGEST_NOTES)
    has_more = tail.select(pl.sum_horizontal(pl.all().is_not_null()) > 1).to_series()
    if not has_more.any():
        return 0
    texts = tail[has_more.arg_true()[-1] + 1 :].select(pl.coalesce(pl.all())).to_series()
    return next((len(texts) - at for at, text in enumerate(texts) if _CREDIT.match(text)), 0)


def without_footnotes(body: Grid, named: Collection[int]) -> tuple[Grid, list[str]]:
    """Cuts off the notes below a table. `named` holds the columns that have names."""
    width, below = len(named), _long_notes(body)
    lines = body.lines(max(len(body) - below - _LINES_SEARCHED, 0))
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


def without_repeated_header(body: Grid, header: Line) -> tuple[Grid, list[str]]:
    """Removes repeats of the header, which printed reports and files joined end to end have."""
    repeats = pl.repeat(len(header.cells) > 1, len(body), eager=True)
    for column, name in header.cells.items():
        cells = body.cells.to_series(column)
        repeats &= cells.str.contains(name, literal=True).fill_null(False)
        if repeats.any():  # each part of a joined file may bring its own byte-order mark
            repeats &= cells.str.strip_chars(" \t\ufeff").eq_missing(name)
        if not repeats.any():
            return body, []
    first = body.numbers.filter(repeats)[0]
    note = f"Skipped {counted(int(repeats.sum()), 'line')} that repeated the header, first line {first}."
    return body.filter(~repeats), [note]
