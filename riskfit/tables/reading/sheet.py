"""The child process that converts one sheet of a workbook to CSV, with the line number before each row."""

import csv
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from riskfit.errors import Doubt, InputError, suggestion
from riskfit.tables.reading.isolation import Message, serve
from riskfit.tables.reading.texts import cell_text
from riskfit.wording import counted, listed, quoted


def _named(names: list[str], wanted: str) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if name := wanted if wanted in names else by_number.get(wanted):
        return name
    raise InputError(
        "unknown_sheet", f"The workbook has no sheet {quoted(wanted)}.{suggestion(wanted, names)}"
    )


def _chosen(workbook: CalamineWorkbook, wanted: str | None) -> tuple[str, list[str]]:
    """The sheet to read, and notes. Unasked, it is the first with a table, unless a later one dwarfs it."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if not names:
        raise InputError("no_rows", "The workbook has no sheet of cells.")
    if wanted is not None or len(names) == 1:
        return _named(names, wanted or names[0]), []
    sizes, tables = {}, {}
    for name in [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        sizes[name] = sheet.height * sheet.width
        if sheet.height > 1 and sheet.width > 1:
            tables[name] = sizes[name]
    name = next(iter(tables)) if tables else max(sizes, key=sizes.__getitem__)
    if max(sizes.values()) > 2 * sizes[name]:
        detail = (
            f"The workbook has {len(names)} sheets: {listed(names, 20)}. "
            "Say which to read with the option sheet."
        )
        doubt = Doubt("Which sheet holds the table?", {each: {"sheet": each} for each in names[:100]})
        raise InputError("several_sheets", detail, doubt=doubt)
    others = [other for other in names if other != name and sizes.get(other, 1)]
    note = f"Read the sheet {quoted(name)} and skipped {listed(others, 20)}; the option sheet picks another."
    return name, [note] if others else []


def _write(sheet: CalamineSheet, merges: bool, target: str) -> list[str]:
    """Writes the sheet as CSV. A cell that is merged down several rows is repeated in each."""
    _, left = sheet.start or (0, 0)
    merged = {
        start: end[0] for start, end in (sheet.merged_cell_ranges if merges else []) if end[0] > start[0]
    }
    starts: dict[int, list[int]] = {}
    for row, column in merged:
        if left <= column < left + sheet.width:
            starts.setdefault(row, []).append(column)
    running: dict[int, tuple[int, Any]] = {}  # column: the merge's last row and its value
    with Path(target).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        # The rows come from the sheet's first line, but from the first column that is used.
        for index, cells in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True)):
            if cells.count(None) == len(cells):
                continue
            running = {at: merge for at, merge in running.items() if merge[0] >= index}
            running |= {at - left: (merged[index, at], cells[at - left]) for at in starts.get(index, ())}
            for at, (_, value) in running.items():
                cells[at] = value
            texts = [cell.value if isinstance(cell, CellError) else cell_text(cell) for cell in cells]
            writer.writerow([index + 1, *texts])
    return [f"Repeated {counted(len(merged), 'merged cell')} in each row that they span."] if merged else []


def _convert(request: Message) -> Message:
    try:
        with Path(request["source"]).open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        name, notes = _chosen(workbook, request["sheet"])
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=request["merges"])
        if sheet.start is None:
            raise InputError(
                "no_rows", f"The sheet {quoted(name)} is empty. Pick another with the option sheet."
            )
        notes += _write(sheet, request["merges"], request["target"])
    except PasswordError:
        raise InputError("unreadable_file", "The workbook has a password. Save a copy without one.") from None
    except CalamineError as error:
        if str(error).startswith("Cell limit exceeded"):  # calamine's own guard, at 100 million cells
            raise MemoryError from error
        detail = f"The file is damaged or is not a workbook ({quoted(error)}). Save it again as xlsx or CSV."
        raise InputError("unreadable_file", detail) from None
    return {"notes": notes, "first_column": sheet.start[1], "width": sheet.width}


if __name__ == "__main__":
    serve(_convert)
