from datetime import date, datetime

import pandas as pd
import pyreadstat
import pytest

from riskfit.errors import TooLargeError
from riskfit.tables.limits import Limits
from tests.tables.files import columns, read, refusal

DAYS = [date(2020, 4, 3), date(1959, 12, 31), None]
FRAME = pd.DataFrame(
    {"sex": [1, 2, 1], "age": [30, 999, 41.5], "pain": [1, 3, 5], "day": DAYS, "id": ["007", "São", ""]}
)
LABELS = {"sex": {1: "male", 2: "female"}, "pain": {1: "none", 5: "worst"}, "age": {999: "refused"}}
TABLE = {
    "sex": ["male", "female", "male"],
    "age": [30, None, 41.5],
    "pain": [1, 3, 5],
    "day": DAYS,
    "id": ["007", "São", None],
}


@pytest.fixture
def written(tmp_path):
    def write(writer, frame=FRAME, **options):
        writer(frame, tmp_path / "file", **options)
        return (tmp_path / "file").read_bytes()

    return write


@pytest.mark.parametrize("compress", [False, True])
def test_an_spss_file_gives_its_labels_dates_and_missing_values(written, compress):
    source = written(
        pyreadstat.write_sav, variable_value_labels=LABELS, missing_ranges={"age": [999]}, compress=compress
    )
    reading = read(source)
    assert reading.table.to_dict(as_series=False) == TABLE
    assert all(
        part in " ".join(reading.notes) for part in ("value labels", "declares missing", "'5 = worst'")
    )


def test_a_stata_file_gives_its_labels_dates_and_missing_values(written):
    source = written(
        pyreadstat.write_dta,
        FRAME.assign(age=[30.0, "a", 41.5]),
        variable_value_labels=LABELS | {"age": {"a": "refused"}},
        missing_user_values={"age": ["a"]},
    )
    assert columns(source) == TABLE
    assert columns(source, types={"sex": "integer"})["sex"] == [1, 2, 1]


@pytest.mark.parametrize("version", [114, 118])
def test_statas_periods_and_short_floats_are_read_as_another_program_wrote_them(written, version):
    units = ["tc", "td", "tw", "tm", "tq", "th"]
    frame = pd.DataFrame({unit: [datetime(2021, 7, 2), datetime(1958, 1, 1)] for unit in units})
    frame["x"] = pd.Series([0.1, 2.7], dtype="float32")
    dates = {unit: unit for unit in units}
    table = read(
        written(pd.DataFrame.to_stata, frame, convert_dates=dates, write_index=False, version=version)
    ).table
    assert table.row(0) == (*[date(2021, 7, 2)] * 3, *[date(2021, 7, 1)] * 3, 0.1)
    assert table.row(1) == (*[date(1958, 1, 1)] * 6, 2.7)


def test_spss_times_are_clock_times_or_hours_and_codes_with_one_label_stay_apart(written):
    frame = pd.DataFrame(
        {"at": [24_540, 0], "flown": [129_600, 1800], "k": [1, 2], "empty": [float("nan")] * 2}
    )
    formats, labels = {"at": "TIME8", "flown": "TIME8"}, {"k": {1: "other", 2: "other"}, "empty": {1: "x"}}
    source = written(pyreadstat.write_sav, frame, variable_format=formats, variable_value_labels=labels)
    assert read(source).table.rows() == [
        ("06:49:00", 36, "other (1)", None),
        ("00:00:00", 0.5, "other (2)", None),
    ]


@pytest.mark.parametrize("writer", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_damaged_and_oversized_files_get_a_message(written, writer):
    source = written(writer)
    assert refusal(source[: len(source) // 2]).code == "unreadable_file"
    assert isinstance(refusal(source, limits=Limits(max_rows=2)), TooLargeError)
