from contextlib import suppress
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from riskfit.errors import InputError, TooLargeError
from riskfit.expressions.values import DTYPES
from riskfit.tables.shaping.derivation import derive
from riskfit.tables.shaping.steps import Step

STEPS = TypeAdapter(list[Step])
TABLE = pl.DataFrame(
    {
        "site": ["A", "A", "B", "C"],
        "day": [date(2020, 1, 5), date(2020, 1, 20), date(2020, 4, 1), None],
        "year": [2016, 2016, 2019, 2019],
        "hurt": [1, 2, None, 4],
        "^x$": [0.3, -0.05, 1.0, 0.29],
    }
)
SITES = pl.DataFrame({"name": ["A", "B", "Z"], "lanes": [2, 4, 1], "year": [1990, 1991, 1992]})


def derived(*steps, table=TABLE):
    return derive(
        table, STEPS.validate_python(steps), {"sites": (SITES, {}), "self": (TABLE, {})}.__getitem__
    )


def values(name, *steps, **options):
    return derived(*steps, **options).table.get_column(name).to_list()


def refusal(*steps, **options):
    with pytest.raises(InputError) as raised:
        derived(*steps, **options)
    return raised.value


def test_each_step_records_the_rows_that_it_removed():
    result = derived(
        {"op": "filter", "where": "hurt > 0"}, {"op": "keep_groups", "by": "site", "min_rows": 2}
    )
    assert [(step["rows_before"], step["rows_removed"]) for step in result.steps] == [(4, 1), (3, 1)]
    assert result.steps[0]["where"] == "hurt > 0"
    assert "1 row that a missing value left undecided" in result.notes[0]
    assert result.table["site"].to_list() == ["A", "A"]


def test_an_error_names_the_step_and_the_row_of_the_parent():
    error = refusal(
        {"op": "filter", "where": "hurt > 1"}, {"op": "compute", "into": "y", "expression": "1/(hurt-4)"}
    )
    assert error.pointer == "/steps/1"
    assert "row 4" in error.detail


def test_columns_are_computed_renamed_selected_and_sorted():
    table = derived(
        {"op": "compute", "into": "*", "expression": "`^x$` > mean(`^x$`)"},
        {"op": "rename", "columns": {"site": "year", "year": "site"}},
        {"op": "sort", "by": "^x$"},
        {"op": "select", "columns": ["*", "year"]},
    ).table
    assert table.rows() == [(False, "A"), (False, "C"), (False, "A"), (True, "B")]
    assert refusal({"op": "rename", "columns": {"site": "year"}}).code == "duplicate_columns"
    assert "Did you mean 'site'" in refusal({"op": "drop", "columns": "sight"}).detail


def test_recoding_maps_labels_and_notices_a_slip():
    recode = {"op": "recode", "column": "site"}
    assert values("site", recode | {"values": {"A": "B", "B": "A"}}) == ["B", "B", "A", "C"]
    assert values("site", recode | {"values": {"A": 1, "B": 0}, "others": "missing"}) == [1, 1, 0, None]
    assert refusal(recode | {"values": {"a": "B"}}).code == "unknown_level"
    assert "'B' and 'C'" in refusal(recode | {"values": {"A": "x"}, "others": "error"}).detail


def test_recoding_a_stray_word_gives_numbers():
    table = pl.DataFrame({"x": ["1,5", "twelve", "?!"]})
    assert values(
        "x", {"op": "recode", "column": "x", "values": {"twelve": 12, "?!": None}}, table=table
    ) == [1.5, 12, None]


def test_standardising_records_its_constants():
    result = derived({"op": "standardise", "column": "hurt", "into": "z"})
    hurt = TABLE["hurt"]
    assert result.table["z"].to_list() == pytest.approx(((hurt - hurt.mean()) / hurt.std()).to_list())
    assert "2.3333" in result.notes[0]


def test_a_value_on_an_edge_falls_in_the_bin_above():
    assert values("^x$", {"op": "bin", "column": "^x$", "width": 0.1}) == [0.3, -0.1, 1.0, 0.2]
    assert values("hurt", {"op": "bin", "column": "hurt", "breaks": [2, 4]}) == ["<2", "2 to <4", None, "4+"]
    assert (
        values("^x$", {"op": "bin", "column": "^x$", "quantiles": 2, "labels": ["lo", "hi"]})
        == ["hi", "lo"] * 2
    )


def test_dates_give_their_parts_and_periods():
    assert values("month", {"op": "date_part", "column": "day", "part": "month"}) == [1, 1, 4, None]
    assert values("day", {"op": "period", "column": "day", "every": "quarter"})[1:3] == [
        date(2020, 1, 1),
        date(2020, 4, 1),
    ]


def test_aggregating_never_skips_what_is_missing_unasked():
    assert refusal({"op": "aggregate", "by": "day"}).code == "missing_keys"
    assert derived({"op": "aggregate", "by": "day", "missing": "drop"}).steps[0]["rows_removed"] == 1
    step = {
        "op": "aggregate",
        "by": "site",
        "columns": {"n": "count()", "sum": "sum(hurt)", "bad": "sum(hurt > 1)"},
    }
    assert "row 3" in refusal(step).detail
    rows = derived(step | {"missing_values": "skip"}).table.rows()
    assert rows == [("A", 2, 3, 1), ("B", 1, None, None), ("C", 1, 4, 1)]


def test_a_sum_does_not_wrap_around():
    table = pl.DataFrame({"x": [2**62] * 4})
    assert values("s", {"op": "aggregate", "columns": {"s": "sum(x)"}}, table=table) == [2.0**64]


def test_completing_fills_zeros_and_reports_empty_periods():
    result = derived({"op": "aggregate", "by": ["site", "year"]}, {"op": "complete", "by": ["site", "year"]})
    assert result.table["count"].to_list() == [2, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]
    assert result.steps[1]["rows_added"] == 9
    assert "2017 to 2018" in result.notes[0]


def test_completing_keeps_listed_keys_together_and_counts_months():
    table = pl.DataFrame(
        {"a": [1, 2], "b": [1, 2], "t": [date(2020, 1, 1), date(2020, 2, 1)], "n": [5, 6], "m": [1, 2]}
    )
    step = {"op": "complete", "by": [["a", "b"]], "time": "t", "to": "2020-03-31"}
    assert refusal(step, table=table).code == "ambiguous_zeros"
    filled = derived(step | {"zero": "n"}, table=table).table
    assert filled["n"].to_list() == [5, 0, 0, 0, 6, 0]
    assert filled["m"].to_list() == [1, None, None, None, 2, None]


def test_a_grid_past_the_limit_is_refused_before_it_is_built():
    table = pl.DataFrame(dict.fromkeys("abc", range(5000)))
    assert isinstance(refusal({"op": "complete", "by": list("abc")}, table=table), TooLargeError)


def test_a_join_keeps_the_rows_and_reports_those_with_no_match():
    join = {"op": "join", "dataset": "sites", "on": {"site": "name"}}
    result = derived(join)
    assert result.table["lanes"].to_list() == [2, 2, 4, None]
    assert result.table["year_2"][0] == 1990
    assert "row 4 ('C')" in result.notes[0]
    assert values("lanes", join | {"unmatched": "zero"}) == [2, 2, 4, 0]
    assert derived(join | {"unmatched": "drop"}).steps[0]["rows_removed"] == 1
    assert refusal(join | {"on": {"year": "name"}}).code == "wrong_type"


def test_a_join_multiplies_rows_only_when_asked():
    join = {"op": "join", "dataset": "self", "on": "site"}
    assert refusal(join).code == "join_multiplies"
    assert values("hurt_2", join | {"multiply": True}) == [1, 2, 1, 2, None, 4]


def test_factors_spread_into_flags():
    long = pl.DataFrame(
        {"id": [7, 7, 3, 7, 5], "fatal": [1, 1, 0, 1, 0], "f": ["ice", "fog", "fog", "ice", None]}
    )
    flags = {"op": "flags", "column": "f"}
    expected = {"id": [7, 3, 5], "fatal": [1, 0, 0], "f_fog": [1, 1, 0], "f_ice": [1, 0, 0]}
    assert derived(flags | {"by": "id"}, table=long).table.to_dict(as_series=False) == expected
    lists = pl.DataFrame({"id": [7, 3, 5], "fatal": [1, 0, 0], "f": ["ice; fog", "fog;", None]})
    assert derived(flags | {"separator": ";"}, table=lists).table.to_dict(as_series=False) == expected


NAME = st.sampled_from([*TABLE.columns, "count", "*"])
NAMES = st.lists(NAME, min_size=1, max_size=2)
FIELDS = {
    "filter": {"where": st.sampled_from(["hurt > 1", "is_missing(hurt)", "true", "site"])},
    "compute": {"into": NAME, "expression": st.sampled_from(["1", "hurt * 1e300", "'a'", "hurt > 1", "day"])},
    "drop": {"columns": NAMES},
    "sort": {"by": NAMES},
    "recode": {
        "column": NAME,
        "values": st.dictionaries(st.sampled_from("A1"), st.sampled_from([None, 1, "x"])),
    },
    "standardise": {"column": NAME},
    "bin": {"column": NAME, "quantiles": st.just(3)},
    "period": {"column": NAME, "every": st.just("week")},
    "keep_groups": {"by": NAMES, "min_rows": st.just(1), "missing": st.just("drop")},
    "aggregate": {
        "by": st.lists(NAME, max_size=2),
        "columns": st.dictionaries(
            NAME, st.sampled_from(["count()", "sd(hurt)", "max(day)", "min(site)", "x"])
        ),
        "missing": st.just("drop"),
        "missing_values": st.just("skip"),
    },
    "complete": {"by": NAMES, "time": st.none() | NAME, "zero": st.lists(NAME, max_size=1)},
    "join": {"dataset": st.just("self"), "on": NAMES, "multiply": st.just(True)},
    "flags": {"column": NAME, "by": st.lists(NAME, max_size=2), "missing": st.just("drop")},
}
ANY_STEP = st.one_of([st.fixed_dictionaries(fields | {"op": st.just(op)}) for op, fields in FIELDS.items()])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(ANY_STEP, min_size=1, max_size=3))
def test_any_steps_give_a_table_or_a_message(steps):
    with suppress(InputError):
        table = derived(*steps).table
        assert table.height > 0
        assert set(table.dtypes) <= set(DTYPES.values())


def test_clearing_a_stray_word_does_not_guess_the_decimal_mark():
    step = {"op": "recode", "column": "x", "values": {"none": None}}
    assert refusal(step, table=pl.DataFrame({"x": ["1.500", "none", "2.250"]})).code == "ambiguous_number"
    assert "decimal mark" in derived(step, table=pl.DataFrame({"x": ["1,5", "none"]})).notes[-1]


def test_recoding_numbers_keeps_their_decimal_point():
    step = {"op": "recode", "column": "x", "values": {"-999": None}}
    assert values("x", step, table=pl.DataFrame({"x": [1.125, -999.0, 950.0]})) == [1.125, None, 950]


def test_a_join_reports_the_other_rows_that_a_zero_may_hide():
    step = {"op": "join", "dataset": "sites", "on": {"site": "name"}, "unmatched": "zero"}
    assert "1 row of the other dataset matched nothing here, first ('Z')" in derived(step).notes[1]


def test_filling_years_and_months_reports_the_months_with_no_rows():
    table = pl.DataFrame({"year": [2023, 2023, 2024], "month": [1, 2, 1], "n": [3, 4, 5]})
    (note,) = derived({"op": "complete", "by": ["year", "month"]}, table=table).notes
    assert "'2024 2'" in note


@pytest.mark.parametrize("codes", [[202012, 202101], [20200131, 20200201]])
def test_coded_dates_are_not_filled_as_plain_numbers(codes):
    table = pl.DataFrame({"period": codes, "n": [3, 4]})
    assert "type date" in refusal({"op": "complete", "by": ["period"]}, table=table).detail


WIDE = pl.DataFrame({"site": ["A", "B"], "2019": [1, None], "2020": [3.5, 4], "Total": [4.5, 4]})


def test_a_column_for_each_year_is_stacked_and_a_total_is_no_year():
    result = derived({"op": "unpivot", "keep": "site", "values_to": "n"}, table=WIDE)
    assert result.table.columns == ["site", "year", "n"]
    assert result.table.rows() == [("A", 2019, 1), ("A", 2020, 3.5), ("B", 2019, None), ("B", 2020, 4)]
    assert "'Total'" in result.notes[1]
    assert derived({"op": "unpivot"}, table=WIDE).table.columns == ["site", "Total", "year", "value"]


def test_stacked_names_lose_their_prefix_and_are_typed():
    months = pl.DataFrame({"k": ["A"], "n_2020-01": [1], "n_2020-02": [2]})
    assert values("name", {"op": "unpivot", "prefix": "n_"}, table=months) == [
        date(2020, 1, 1),
        date(2020, 2, 1),
    ]
    assert values("k", {"op": "unpivot", "columns": ["^x$", "hurt"], "names_to": "k"})[:2] == ["^x$", "hurt"]


def test_columns_that_cannot_be_stacked_are_named():
    assert "'site' is text" in refusal({"op": "unpivot", "columns": ["site", "hurt"]}).detail
    assert refusal({"op": "unpivot"}).code == "no_columns"
    sexes = WIDE.rename({"2019": "men", "2020": "women"})
    assert refusal({"op": "unpivot", "keep": "site"}, table=sexes).code == "ambiguous_totals"


def test_times_of_day_are_ordered_by_the_clock():
    times = pl.DataFrame({"t": ["18:00", None, "6:49", "9:00"]})
    assert values("t", {"op": "sort", "by": "t"}, table=times) == ["6:49", "9:00", "18:00", None]
    ends = {"op": "aggregate", "columns": {"first": "min(t)", "last": "max(t)"}, "missing_values": "skip"}
    assert derived(ends, table=times).table.row(0) == ("6:49", "18:00")
