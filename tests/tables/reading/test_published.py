"""Files as agencies publish them and as spreadsheets spoil them."""

from datetime import date

import pytest

from harness.real_data import shared_file
from riskfit.expressions.evaluation import evaluate
from riskfit.expressions.parser import parse
from tests.tables.files import columns, read, refusal


def given(name):
    return shared_file(f"inputs/{name}")


@pytest.mark.parametrize(
    ("name", "rows", "mention"),
    [
        ("cdc_wonder.txt", 51, "lines of notes"),
        ("leading_total.csv", 7, "totals row in line 2"),
        ("korean.csv", 6, "cp949"),
        ("durations.xlsx", 30, "numbers of 'hours'"),
        ("units.csv", 200, "numbers of 'km'"),
        ("icd9.csv", 4, "as one number"),
        ("excel_ids.csv", 4, "rounded"),
        ("ditto.csv", 4, "swallowed"),
    ],
)
def test_a_file_gives_its_rows_and_says_what_was_done(name, rows, mention):
    reading = read(given(name))
    assert reading.table.height == rows
    assert mention in " ".join(reading.notes)


def test_the_values_are_those_published():
    assert sum(columns(given("cdc_wonder.txt"))["Deaths"]) == 1_049_567
    assert columns(given("korean.csv"))["기상상태"][0] == "맑음"
    assert columns(given("durations.xlsx"))["hours"][0] == 78 * 24 + 13.25
    assert evaluate(parse('Time >= "18:00"'), read(given("clock_times.csv")).table).sum() == 9


def test_the_advice_leads_to_the_right_table():
    assert "header_row=4 with header_rows=3" in refusal(given("three_header_lines.xlsx")).detail
    assert read(given("three_header_lines.xlsx"), header_row=4, header_rows=3).table.height == 63
    assert "swapped_dates=restore" in refusal(given("half_converted_dates.xlsx")).detail
    days = columns(given("half_converted_dates.xlsx"), swapped_dates="restore")["day"]
    assert days == [date(2021, 3, day) for day in range(1, 32)]
    assert "date_order=ymd" in refusal(given("year_first.csv")).detail
    assert columns(given("year_first.csv"), date_order="ymd")["day"][0] == date(2021, 3, 15)
