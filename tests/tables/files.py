"""Files to read, made on the spot."""

import io
import zipfile

import pytest
import xlsxwriter

from riskfit.errors import InputError
from riskfit.tables.limits import DEFAULT_LIMITS
from riskfit.tables.reading.formats import read_table
from riskfit.tables.reading.options import ReadOptions


def read(source, limits=DEFAULT_LIMITS, **options):
    return read_table(source.encode() if isinstance(source, str) else source, ReadOptions(**options), limits)


def columns(source, **options):
    return read(source, **options).table.to_dict(as_series=False)


def refusal(source, **options):
    with pytest.raises(InputError) as raised:
        read(source, **options)
    return raised.value


def workbook(*edits, settings=None, **sheets):
    """Each sheet is a list of rows. Each edit is called with the first sheet, which has its `book`."""
    buffer = io.BytesIO()
    plain = {"strings_to_formulas": False, "strings_to_urls": False, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(buffer, plain | {"in_memory": True} | (settings or {})) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        for edit in edits:
            book.worksheets()[0].book = book
            edit(book.worksheets()[0])
    return buffer.getvalue()


def parquet(table):
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
