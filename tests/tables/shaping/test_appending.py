from datetime import date

import polars as pl
import pytest

from riskfit.errors import InputError, TooLargeError
from riskfit.tables.limits import Limits
from riskfit.tables.shaping.derivation import derive
from riskfit.tables.shaping.steps import Append

OLD = pl.DataFrame({"site": ["007", "A"], "day": [date(2020, 1, 5), date(2020, 2, 1)], "^n$": [1, 2]})


def appended(other=None, limits=None, **step):
    step = Append(op="append", **step, **({} if other is None else {"dataset": "other"}))
    return derive(OLD, [step], lambda _: (other, {}), limits or Limits())


def test_columns_are_matched_by_name_and_whole_numbers_go_with_fractions():
    found = appended(pl.DataFrame({"^n$": [0.5], "site": ["B"], "day": pl.Series([None], dtype=pl.String)}))
    assert found.table.rows()[1:] == [("A", date(2020, 2, 1), 2.0), ("B", None, 0.5)]
    assert (found.steps[0]["rows_added"], found.notes) == (1, [])


def test_rows_are_read_in_the_datasets_types_and_a_repeat_is_reported():
    found = appended(rows=[{"site": "007", "day": "2020-01-05", "^n$": 1}])
    assert found.table.row(2) == OLD.row(0)
    assert "1 already stood in the dataset" in found.notes[0]
    assert "rows" not in found.steps[0]


def test_a_column_on_one_side_alone_is_missing_only_if_asked():
    found = appended(pl.DataFrame({"site": ["B"], "hurt": [3]}), unmatched="missing")
    assert found.table.rows()[1:] == [("A", date(2020, 2, 1), 2, None), ("B", None, None, 3)]


@pytest.mark.parametrize(
    ("other", "code"),
    [
        (None, "bad_step"),
        (pl.DataFrame({"site": ["B"]}), "unmatched_columns"),
        (OLD.with_columns(site=pl.lit(7)), "wrong_type"),
    ],
)
def test_what_does_not_match_is_refused(other, code):
    with pytest.raises(InputError) as raised:
        appended(other)
    assert raised.value.code == code


def test_the_limits_hold():
    with pytest.raises(TooLargeError):
        appended(OLD, Limits(max_rows=3))
