from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from riskfit.errors import InputError
from riskfit.jobs import Input
from service.api import new_rows

CELLS = [
    st.integers(-(2**64), 2**64),
    st.floats(),
    st.integers(-3, 3) | st.sampled_from([1.0, 0.5, -0.0]),
    st.booleans(),
    st.text(st.characters(max_codepoint=200), max_size=3),
    st.sampled_from(["NA", "NULL", "007", "*", "=A1", '="7"', "Total", "a  b", " a", "2020-01-31", None]),
]


def read(job, rows):
    try:
        return new_rows.table_for(job, rows)
    except InputError:
        return None


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.sampled_from(["x", "x ", "^x$", "*", ""]),
    st.one_of(*(st.lists(cell, min_size=2, max_size=3) for cell in CELLS)),
    st.sampled_from([None, "integer", "number", "text", "boolean", "date"]),
)
def test_rows_that_share_a_batch_are_typed_as_each_would_be_alone(name, cells, trained):
    job = SimpleNamespace(
        record=SimpleNamespace(inputs=[Input(name=name.strip() or "x", type=trained)] if trained else [])
    )
    key = new_rows.batch_key(job, {name: cells[0]})
    rows = [{name: cell} for cell in cells if new_rows.batch_key(job, {name: cell}) == key]
    if key and (together := read(job, rows)) is not None:
        for at, row in enumerate(rows):
            assert_frame_equal(together[at], read(job, [row]), check_exact=True)


def test_a_row_whose_reading_its_neighbours_could_settle_goes_alone():
    inputs = [
        Input(name="day", type="date"),
        Input(name="km", type="number"),
        Input(name="site", type="text"),
    ]
    job = SimpleNamespace(record=SimpleNamespace(inputs=inputs))
    assert new_rows.batch_key(job, {"day": "03/04/2020"}) is new_rows.batch_key(job, {"km": "1.500"}) is None
    assert new_rows.batch_key(job, {"site": "A", "km": 1.5}) == new_rows.batch_key(
        job, {"site": "B", "km": 2.0}
    )
