from datetime import date

import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.tables.reading.json_rows import table_from_rows
from tests.tables.files import columns, read, refusal


def file_of(cells, separator=","):
    return f"k{separator}x\n" + "".join(f'k{at}{separator}"{cell}"\n' for at, cell in enumerate(cells))


def typed(cells, separator=",", **options):
    reading = read(file_of(cells, separator), **options)
    return reading.table["x"].to_list(), " ".join(reading.notes)


@pytest.mark.parametrize(
    ("cells", "values", "mention"),
    [
        (["1,234,567", "950"], [1234567, 950], "thousands"),
        (["1,234", "950"], [1234, 950], "thousands"),
        (["1.234,5", "2.000"], [1234.5, 2000], "decimal mark"),
        (["1\u202f234,5", "1'000"], [1234.5, 1000], "thousands"),
        (["12,34,567.5"], [1234567.5], "thousands"),
        (["7.1%", "12 %", "0"], [0.071, 0.12, 0], "percentages"),
        (["$1,200.50", "($3)", "4"], [1200.5, -3, 4], "currency"),
        (["−2.5", "\uff11\uff12"], [-2.5, 12], "typographic"),
        (["2.5-", "1"], [-2.5, 1], "negative"),
        (["1", "NA", "n/a", "#DIV/0!", "NaN", ".", "***", "inf"], [1, *[None] * 7], "missing in 7 rows"),
        (["1", "-"], [1, None], "dash=zero"),
        (["9007199254740993", "NULL"], [9007199254740993, None], "missing"),
        (["1.500", "2.250"], [1.5, 2.25], "decimal=comma"),
        (["25/03/2020", "03/04/2020"], [date(2020, 3, 25), date(2020, 4, 3)], "day/month"),
        (["3/25/2020", "03/04/2020", "NA"], [date(2020, 3, 25), date(2020, 3, 4), None], "month/day"),
        (["03.04.2020"], [date(2020, 4, 3)], "day/month"),
        (["3-Apr-98", "March 5th, 1999"], [date(1998, 4, 3), date(1999, 3, 5)], "two-digit"),
        (["2020/4/3", "2020-04-05T00:00:00Z"], [date(2020, 4, 3), date(2020, 4, 5)], "rewritten"),
        (["2020-04-03 13:05"], [date(2020, 4, 3)], "time of day"),
        (["WAHR", "falsch", "N/A"], [True, False, None], "true or false"),
        (["A", "NULL", "***"], ["A", None, None], "missing"),
        (["030001", "30001"], ["030001", "30001"], "zeros"),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"], "too many"),
        (
            ["Boeing", "boeing", "de Hav", "de  Hav"],
            ["Boeing", "boeing", "de Hav", "de  Hav"],
            "'boeing'; 'de Hav'",
        ),
        (["1", "2", "about 3", "4"], ["1", "2", "about 3", "4"], "row 3 holds 'about 3'"),
        (["1.5", "2.5", "3,5"], ["1.5", "2.5", "3,5"], "row 3 holds '3,5'"),
        (["12%", "7", "5%"], ["12%", "7", "5%"], "row 2 holds '7'"),
        (["2020-01-01", "2020-02-30"], ["2020-01-01", "2020-02-30"], "row 2 holds '2020-02-30'"),
    ],
)
def test_cells_are_converted_or_kept_with_a_note(cells, values, mention):
    found, notes = typed(cells)
    assert found == values
    assert mention in notes


@pytest.mark.parametrize(
    "labels",
    [
        ["NA", "None", "EU"],
        ["NA"],
        ["yes", "no"],
        ["F", "M"],
        ["1.2.10", "1.3.4"],
        ["(1)", "(2)"],
        ["*", "***"],
    ],
)
def test_labels_stay_labels(labels):
    assert typed(labels) == (labels, "")


def test_clean_values_need_no_note():
    assert typed(["0.125", "1.500"]) == ([0.125, 1.5], "")
    assert typed(["TRUE", "false", ""]) == ([True, False, None], "")
    assert read(file_of(["12.0", "1e3"])).table["x"].dtype == pl.Int64


@pytest.mark.parametrize(
    ("cells", "separator", "point", "comma"),
    [
        (["1.500", "2.250"], ";", [1.5, 2.25], [1500, 2250]),
        (["1,500", "2,250"], "\t", [1500, 2250], [1.5, 2.25]),
        (["1.500", "950"], ",", [1.5, 950], [1500, 950]),
    ],
)
def test_a_number_that_reads_two_ways_asks_for_the_decimal_mark(cells, separator, point, comma):
    detail = refusal(file_of(cells, separator)).detail
    assert all(part in detail for part in ("'x'", "row 1", cells[0], "decimal=comma"))
    assert typed(cells, separator, decimal=".")[0] == point
    assert typed(cells, separator, decimal="comma")[0] == comma


def test_another_column_settles_the_decimal_mark():
    assert columns("a;b\n1.500;2,5\n")["a"] == [1500]
    assert columns("a;b\n1.500;2.5\n")["a"] == [1.5]


def test_a_date_that_reads_two_ways_asks_for_the_order():
    assert "date_order=dmy" in refusal(file_of(["01/01/2020", "03/04/2020"])).detail
    assert typed(["03/04/2020"], date_order="mdy")[0] == [date(2020, 3, 4)]


def test_a_dash_is_zero_in_counts_that_add_up_and_never_write_one():
    assert columns("k;a;b\nA;-;2\nB;3;-\nC;1;1\nTotal;4;3\n")["a"] == [0, 3, 1]
    assert columns("k;a;b\nA;-;2\nB;4;-\nC;0;1\nTotal;4;3\n")["a"] == [None, 4, 0]
    assert typed(["-", "2"], dash="zero")[0] == [0, 2]


@pytest.mark.parametrize("last", ["twelve", "007", "1,5"])
def test_the_last_of_many_rows_is_seen(last):
    values, notes = typed([*(f"{at}.5" if last == "1,5" else at for at in range(25_000)), last])
    assert values[-1] == last
    assert "kept as text" in notes


def test_declared_types_and_missing_codes_are_honoured():
    assert typed(["1.10", "NULL"], types={"x": "text"})[0] == ["1.10", "NULL"]
    assert typed(["007", "-999"], types={"x": "integer"}, missing=["-999"])[0] == [7, None]
    assert typed(["Yes", "n", "1"], types={"x": "boolean"})[0] == [True, False, True]
    assert typed(["43861", "20200131"], types={"x": "date"})[0] == [date(2020, 1, 31)] * 2
    assert typed(["202012", "2020-12"], types={"x": "date"})[0] == [date(2020, 12, 1)] * 2
    assert "row 2 holds 2.5" in refusal(file_of([1, 2.5]), types={"x": "integer"}).detail
    assert "row 2 holds 'x'" in refusal(file_of([1, "x"]), types={"x": "number"}).detail
    assert "Did you mean 'x'" in refusal(file_of([1]), types={"X": "text"}).detail


def test_serial_numbers_under_a_date_name_are_pointed_out():
    assert "type date" in read("date\n43861\n").notes[0]


def test_rows_pass_through_the_same_layer_and_all_stay():
    rows = [{"g": 7, "x": "1,234.5", "d": "3 Apr 2020"}, {}, {"g": 7.0, "x": 1.125, "d": None}]
    table = table_from_rows(rows, {"g": "text", "absent": "number"}).table
    assert table.rows() == [("7", 1234.5, date(2020, 4, 3)), (None, None, None), ("7", 1.125, None)]
    assert table_from_rows([{}, {}]).table.height == 2


def test_a_json_number_is_beyond_any_decimal_convention():
    assert columns('[{"x": 1.125}, {"x": "2.500"}]', decimal="comma") == {"x": [1.125, 2500]}


def test_a_nested_value_is_named():
    with pytest.raises(InputError, match="'x': row 2"):
        table_from_rows([{"x": 1}, {"x": [1]}])


@pytest.mark.parametrize(
    "text",
    [
        '[{"a":1},{"a":2}]',
        '{"rows":[{"a":1},{"a":2}]}',
        '{"a":1}\n\n{"a":2}',
        '{"a":[1,2]}',
        '{"data":[{"a":1},{"a":2}]}',
    ],
)
def test_the_usual_shapes_of_json_agree(text):
    assert columns(text) == {"a": [1, 2]}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('[{"a":1},]', "bad_json"),
        ("[" * 5000, "bad_json"),
        ('[{"a":1,"a":2}]', "duplicate_columns"),
        ('[{"a":"\\ud800"}]', "bad_text"),
        ("[[1,2]]", "bad_rows"),
        ('{"rows":[{"a":1}],"nmae":"x"}', "invalid_request"),
    ],
)
def test_faulty_json_gets_a_message(text, code):
    assert refusal(text).code == code


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0.7 km", "12km", "0", "NA"], [0.7, 12, 0, None]),
        (["1 hour", "2,5 hours"], [1, 2.5]),
        (["-3 °C", "1,200.5 °C"], [-3, 1200.5]),
        ([f"{count} vehicles" for count in range(2, 22)], list(range(2, 22))),
    ],
)
def test_amounts_in_one_unit_are_numbers(cells, values):
    found, notes = typed(cells)
    assert found == values
    assert "read as numbers of" in notes


@pytest.mark.parametrize(
    "labels",
    [
        ["3m", "5m"],
        ["1 year", "1-4 years"],
        ["1 car", "2 car"],
        ["700 m", "2 km"],
        ["70:30", "50:50"],
        ["6:49"],
    ],
)
def test_codes_bands_and_mixed_units_stay_labels(labels):
    assert typed(labels) == (labels, "")


def test_a_measurement_in_another_unit_is_named_and_never_converted():
    assert "row 21 holds '700 m'" in typed([*(f"{at} km" for at in range(20)), "700 m"])[1]
    with pytest.raises(InputError, match="'700 m'"):
        table_from_rows([{"km": "700 m"}], {"km": "number"})


@pytest.mark.parametrize(
    "cells",
    [["21/03/15", "21/03/16", "21/04/02"], ["19.01.01", "15.02.01"], [f"{at}/03/01" for at in range(13, 22)]],
)
def test_a_date_that_may_start_with_its_year_asks_for_the_order(cells):
    error = refusal(file_of(cells))
    assert (error.code, "date_order=ymd" in error.detail) == ("ambiguous_date", True)
    assert typed(cells, date_order="ymd")[0][0].year == 2000 + int(cells[0][:2])


def test_days_that_would_scatter_over_decades_as_years_are_days():
    assert typed(["25/03/20", "03/04/20", "14/01/21"])[0][0] == date(2020, 3, 25)


@pytest.mark.parametrize(
    ("cell", "order"), [("21/03/15", "mdy"), ("03/04/2020", "ymd"), ("3/25/2020", "dmy")]
)
def test_an_order_that_does_not_fit_is_refused(cell, order):
    assert refusal(file_of([cell]), date_order=order).code == "wrong_date_order"


@pytest.mark.parametrize("pair", [["345.1", "345.10"], ["1E2", "100"], ["812", "812.0"], ["3,1", "3,10"]])
def test_two_spellings_that_become_one_number_are_recorded(pair):
    source = file_of(["7", *pair])
    assert read(source).merged_spellings == {"x": pair}
    assert "as one number" in read(source).notes[-1]
    assert all(read(source, types={"x": kind}).merged_spellings == {} for kind in ("text", "number"))


def test_padded_numbers_are_not_taken_for_codes():
    assert read(file_of(["1.50", "1.50", "2.00", "-0.00", "0.00"])).notes == []


def test_ids_that_a_spreadsheet_rounded_are_pointed_out():
    for other in ("2019460812345", "201901BS7001"):
        assert "rounded" in typed(["2.01901E+12", other])[1]
    assert typed(["1.5E+03", "2.5E+12", "1.25E+01"])[1] == ""
