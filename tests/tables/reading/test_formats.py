import gzip
import tracemalloc
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from riskfit.errors import TooLargeError
from riskfit.tables.limits import Limits
from tests.tables.files import columns, parquet, read, refusal, workbook, zipped

ROWS = [
    ["site", "day", "x", "lit"],
    ["007", date(2020, 4, 3), 1.125, True],
    ["8", date(2020, 4, 5), "2,5", False],
]
TABLE = {
    "site": ["007", "8"],
    "day": [date(2020, 4, 3), date(2020, 4, 5)],
    "x": [1.125, 2.5],
    "lit": [True, False],
}


def test_a_sheet_is_typed_like_any_file():
    offset = [[], [None, "A title"], *([None, *row] for row in ROWS)]
    assert columns(workbook(data=offset)) == TABLE
    assert columns(workbook(data=offset), range="B3:C5", header_row=3) == {
        key: TABLE[key] for key in ("site", "day")
    }


def test_the_first_sheet_with_a_table_is_read_and_the_others_are_named():
    book = workbook(about=[["Notes"], ["Read me"]], data=ROWS, other=[["a", "b"], [1, 2]])
    assert columns(book) == TABLE
    assert "'about' and 'other'" in read(book).notes[0]
    assert columns(book, sheet="other") == columns(book, sheet="3") == {"a": [1], "b": [2]}
    assert "Did you mean 'other'" in refusal(book, sheet="Other").detail


def test_a_small_first_sheet_does_not_stand_for_a_large_second():
    assert refusal(workbook(about=[["a", "b"], ["c", "d"]], data=ROWS)).code == "several_sheets"


def test_a_merged_label_holds_for_its_rows_and_an_error_is_missing():
    def edit(sheet):
        sheet.merge_range("B3:B4", "North")
        sheet.write_formula("C4", "=1/0", None, "#DIV/0!")

    book = workbook(edit, data=[[], [None, "region", "n"], [None, None, 1], [], [None, "South", 3]])
    assert columns(book) == {"region": ["North", "North", "South"], "n": [1, None, 3]}


def test_parquet_types_become_the_five():
    table = pl.DataFrame(
        {
            "a": pl.Series([0.1], dtype=pl.Float32),
            "b": pl.Series([2**64 - 1], dtype=pl.UInt64),
            "c": [datetime(2020, 4, 3)],
            "d": [Decimal("1.500")],
            "e": pl.Series(["x"], dtype=pl.Categorical),
            "f": [float("nan")],
        }
    )
    assert read(parquet(table)).table.row(0) == (0.1, str(2**64 - 1), date(2020, 4, 3), 1.5, "x", None)
    assert refusal(parquet(pl.DataFrame({"a": [[1]]}))).code == "nested_value"


def test_damaged_and_foreign_files_get_a_message():
    whole = [workbook(data=ROWS), parquet(pl.DataFrame(TABLE)), gzip.compress(b"a\n1\n" * 50)]
    foreign = [
        zipped({"a.zip": zipped({"a.csv": "a\n1"})}),
        zipped({"[Content_Types].xml": "x"}),
        b"<html>",
        bytes(range(256)),
    ]
    for source in [data[:-12] for data in whole] + foreign:
        assert refusal(source).code == "unreadable_file"


@pytest.mark.parametrize("limit", [{"max_rows": 2}, {"max_columns": 1}, {"max_cells": 5}])
def test_limits_hold_in_every_format(limit):
    table = pl.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    for source in (
        table.write_csv(),
        table.write_json(),
        parquet(table),
        workbook(a=[["a", "b"], *table.rows()]),
    ):
        error = refusal(source, limits=Limits(**limit))
        assert isinstance(error, TooLargeError)
        assert f"RISKFIT_{next(iter(limit)).upper()}" in error.detail
    assert read(table.write_csv(), Limits(max_rows=3, max_columns=2, max_cells=6)).table.equals(table)


def test_a_gzip_bomb_is_refused_without_being_held():
    bomb = gzip.compress(b"0" * 2**20) * 4000
    tracemalloc.start()
    error = refusal(bomb, limits=Limits(max_upload_mb=32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "decompressed" in error.detail
    assert peak < 2 * 2**20


def test_a_workbook_that_unpacks_past_the_limit_is_not_opened():
    bomb = zipped({"xl/workbook.xml": " " * 2**21})
    assert "RISKFIT_MAX_UNPACKED_MB" in refusal(bomb, limits=Limits(max_unpacked_mb=1)).detail


def test_a_far_away_cell_is_refused_by_name():
    error = refusal(workbook(lambda sheet: sheet.write("XFD1048576", 1), data=ROWS))
    assert isinstance(error, TooLargeError)
    assert "stray cell" in error.detail


def test_a_stray_cell_nearer_by_is_skipped_with_a_note():
    book = workbook(lambda sheet: sheet.write("Z20000", 42), data=ROWS)
    assert columns(book) == TABLE
    assert "'42'" in " ".join(read(book).notes)


def test_one_long_text_in_every_row_is_refused():
    text, small = "x" * 32_000, Limits(max_unpacked_mb=2)
    assert isinstance(refusal(workbook(data=[["a"], *[[text]] * 9_000])), TooLargeError)
    repeated = pl.DataFrame({"a": pl.Series([text], dtype=pl.Categorical).new_from_index(0, 400)})
    assert isinstance(refusal(parquet(repeated), limits=small), TooLargeError)


def test_few_bytes_that_would_spread_to_many_cells_are_refused():
    wide_then_empty = "a," * 4000 + "\n" * 100_000 + "1"
    each_its_own_key = "\n".join(f'{{"k{at}": 1}}' for at in range(20_000))
    for source in (wide_then_empty, "a,b\n" + "1,2\n" * 50_000 + "," * 4000, each_its_own_key):
        assert isinstance(refusal(source), TooLargeError)


def test_durations_are_hours():
    def edit(sheet):
        sheet.write_column("B2", [1.5, 0.25, 0], sheet.book.add_format({"num_format": "[h]:mm"}))

    book = workbook(edit, data=[["crew", "flown"], ["A"], ["B"], ["C"]])
    spans = pl.DataFrame({"flown": [timedelta(hours=hours) for hours in (36, 6, 0)]})
    for source in (book, parquet(spans), "flown\n36:00:00\n6:00:00\n0:00:00\n"):
        assert columns(source)["flown"] == [36, 6, 0]
        assert "hours" in read(source).notes[0]


@pytest.mark.parametrize(("date_1904", "serial"), [(False, 43845), (True, 42383)])
def test_serial_numbers_count_from_the_workbooks_own_first_day(date_1904, serial):
    book = workbook(data=[["day"], [serial], [date(2020, 1, 15)]], settings={"date_1904": date_1904})
    assert columns(book, types={"day": "date"}) == {"day": [date(2020, 1, 15)] * 2}


def test_dates_that_a_spreadsheet_half_converted_are_queried():
    days = [date(2021, day, 3) if day <= 12 else f"{day}/03/2021" for day in range(1, 32)]
    book = workbook(data=[["day"], *([day] for day in days)])
    assert "swapped day and month in 11" in refusal(book).detail
    assert refusal(book, date_order="dmy").code == "ambiguous_date"
    assert columns(book, swapped_dates="restore")["day"] == [date(2021, 3, day) for day in range(1, 32)]
    assert columns(book, swapped_dates="keep")["day"][0] == date(2021, 1, 3)
    assert columns("day\n2021-03-20\n2021-03-04\n25/03/2021\n")["day"][1] == date(2021, 3, 4)
