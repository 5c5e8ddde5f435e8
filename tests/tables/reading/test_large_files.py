"""A large file is read in ways that save memory, which must change nothing in the table."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from riskfit.errors import InputError
from riskfit.tables.limits import Limits
from riskfit.tables.reading import delimited, json_columns
from riskfit.tables.reading.formats import read_table

CELLS = st.sampled_from([None, True, 1, -7, 2**53 + 1, 2**70, 0.5, 3.0, 1e20, "007", "NA", "a", [1]])
ROWS = st.lists(st.dictionaries(st.sampled_from("abc"), CELLS), min_size=2, max_size=6)
FORMS = [json.dumps, lambda rows: json.dumps({"rows": rows}), lambda rows: "\n".join(map(json.dumps, rows))]


def outcome(text):
    try:
        reading = read_table(text.encode())
    except InputError as error:
        return error.code
    return reading.table.schema, reading.table.rows(), reading.notes


@settings(max_examples=150, derandomize=True, deadline=None)
@given(ROWS, st.sampled_from(FORMS), st.sampled_from([1, 4]))
def test_json_in_batches_is_typed_as_it_is_at_once(rows, form, cells):
    at_once = outcome(form(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_columns, "CELLS_AT_ONCE", cells)
        assert outcome(form(rows)) == at_once


def test_json_with_too_many_rows_is_refused_before_it_is_parsed():
    with pytest.raises(InputError, match="past the limit of 2,000 rows"):
        read_table(b"[" + b'{"a": 1},' * 3100 + b"broken", limits=Limits(max_rows=2000))


def test_a_csv_whose_cells_are_packed_gives_the_same_table(monkeypatch):
    rows = [f"{'NS'[at % 2]},{at % 3},0{at % 4},{at},2020-01-0{1 + at % 2}," for at in range(60)]
    lines = ["Crashes by region", "region,crashes,code,id,day,", *rows, "", "Total,60,,,,", "Source: police"]
    data = "\n".join(lines).encode()
    plain = read_table(data)
    monkeypatch.setattr(delimited, "PACKED_CELLS", 0)
    packed = read_table(data)
    assert plain.table.shape == (60, 5)
    assert_frame_equal(packed.table, plain.table)
    assert packed.notes == plain.notes
