import datetime
import math

import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.expressions.evaluation import evaluate, evaluate_as
from riskfit.expressions.parser import parse
from riskfit.expressions.summaries import freeze

TABLE = pl.DataFrame(
    {
        "n": [0, 7, None],
        "x": [2.5, -3.5, 1.0],
        "kind": ["a", "b", None],
        "when": [datetime.date(2020, 2, 29), datetime.date(2021, 12, 31), None],
        "^x$": [1, 2, 3],
        "*": [4, 5, 6],
        "order": ["1", "n/a", "3"],
    }
)


def values(text, **options):
    return evaluate(parse(text), TABLE, **options).to_list()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1", 0.5),
        ("10 - 3 - 2", 5),
        ("12 / 2 * 3", 18),
        ("2 * 7 %% 4", 6),
        ("-7 %% 3", 2),
        ("-7 %/% 2", -4),
        ("not 1 > 2 and false", False),
        ("true or true and false", True),
        ("log(8, 2) + log10(100) + log2(4) + log1p(0)", 7),
        ("inv_logit(logit(0.25))", 0.25),
        ("round(2.5) + round(1234, -2) + round(0.126, 2)", 1202.13),
        ("floor(-0.5) + ceiling(0.5) + abs(-2) + sqrt(9)", 5),
        ("cos(pi)", -1),
        ("TRUE + TRUE", 2),
    ],
)
def test_arithmetic_follows_r(text, expected):
    assert values(text)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n + 1", [1, 8, None]),
        ("n > 0 and x > 5", [False, False, False]),
        ("n > 0 or x > 5", [False, True, None]),
        ("kind in ('a', 'c')", [True, False, None]),
        ("kind not in ['a']", [False, True, None]),
        ("n %in% c(7.0, -1)", [False, True, None]),
        ("min(n, x)", [0, -3.5, None]),
        ("is_missing(kind)", [False, False, True]),
        ("coalesce(n, x)", [0, 7, 1]),
        ("if_else(n > 0, 'some', 'none')", ["none", "some", None]),
        ("when >= '2021-01-01'", [False, True, None]),
        ("when - '2020-02-01'", [28, 699, None]),
        ("year(when) * 100 + month(when)", [202002, 202112, None]),
        ("contains(upper(kind), '.')", [False, False, None]),
        ("text(x * 2)", ["5", "-7", "2"]),
    ],
)
def test_missing_values_carry_through(text, expected):
    assert values(text) == expected


def test_names_that_polars_reads_as_patterns_are_plain_columns():
    assert values("`^x$` + `*`") == [5, 7, 9]


def test_integers_never_wrap_around():
    assert values("n * 9223372036854775807")[1] == pytest.approx(7 * 2.0**63)
    assert values("9007199254740993 + 2")[0] == 9007199254740995


@pytest.mark.parametrize(
    ("text", "row"), [("log(n)", 1), ("sqrt(x)", 2), ("1 / n", 1), ("5 %% n", 1), ("exp(n * 200)", 2)]
)
def test_a_value_that_is_not_finite_names_its_row(text, row):
    with pytest.raises(InputError, match=f"no finite value in row {row}"):
        values(text)


def test_a_guard_protects_the_rows_that_it_excludes():
    assert values("if_else(n > 0, log(n), 0)") == [0, math.log(7), None]
    assert values("n > 0 and log(n) > 1") == [False, True, None]
    assert values("n == 0 or 1 / n > 1") == [True, False, None]


def test_infinity_can_be_allowed_but_never_nan():
    assert values("log(n)", infinite=True)[0] == -math.inf
    with pytest.raises(InputError, match="row 11"):
        values("n / n", infinite=True, rows=np.array([10, 20, 30]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 + order", "'order' at position 5 is text, but a number is needed. Row 2 holds 'n/a'"),
        ("number(order)", "row 2 holds 'n/a'"),
        ("n == '7'", "position 6 is text"),
        ("when > '03/04/2020'", "date written as 2020-12-31"),
        ("when > '2021-02-30'", "date written as 2020-12-31"),
        ("n and x", "true or false is needed"),
        ("knid", "Did you mean 'kind'"),
        ("lg(x)", "Did you mean 'log'"),
        ("sqrt(1, 2)", "takes 1 argument, not 2"),
        ("__import__('os')", "not a function here"),
    ],
)
def test_a_misuse_says_what_and_where(text, message):
    with pytest.raises(InputError, match=message):
        values(text)


def test_a_filter_must_be_true_or_false():
    with pytest.raises(InputError, match="true or false"):
        evaluate_as("boolean", parse("x + 1"), TABLE)


@pytest.mark.parametrize("text", ["mean(x)", "sd(x)", "median(x)", "min(x)", "max(n)", "scale(x)"])
def test_weighted_summaries_equal_those_of_the_expanded_table(text):
    weighted = freeze(parse(text), TABLE, np.array([1.0, 2, 3]))
    expanded = freeze(parse(text), TABLE[[0, 1, 1, 2, 2, 2]])
    assert evaluate(weighted, TABLE).to_list() == pytest.approx(evaluate(expanded, TABLE).to_list())


def test_summaries_match_numpy_and_work_on_dates():
    x = TABLE["x"].to_numpy()
    assert evaluate(freeze(parse("scale(x)"), TABLE), TABLE).to_numpy() == pytest.approx(
        (x - x.mean()) / x.std(ddof=1)
    )
    assert evaluate(freeze(parse("when - min(when)"), TABLE), TABLE).to_list() == [0, 671, None]


def clock(text, times=("6:49", "18:00:00", "9:05 pm", "12:30 AM", None)):
    return evaluate(parse(text), pl.DataFrame({"t": list(times)})).to_list()


def test_times_of_day_compare_by_the_clock():
    assert clock('t >= "18:00"') == [False, True, True, False, None]
    assert clock('t in ("06:49", "18:00")') == [True, True, False, False, None]
    assert clock('max(t, "10:00")') == ["10:00", "18:00:00", "9:05 pm", "10:00", None]
    assert clock('t == "6:49"', ["06:49", "unknown"]) == [True, False]
    assert clock('t != "unknown" and t < "7:00"', ["06:49", "unknown"]) == [True, False]
    with pytest.raises(InputError, match="row 2 holds 'unknown'"):
        clock('t >= "18:00"', ["6:49", "unknown"])


def test_a_time_has_an_hour_and_a_minute():
    assert clock("100 * hour(t) + minute(t)") == [649, 1800, 2105, 30, None]
    assert clock("hour(t)", ["2020-04-03 13:05:00", "2020-04-03T07:00+01:00", "24:00"]) == [13, 7, 0]
    for times in (["25:00"], [1830], [datetime.date(2020, 4, 3)]):
        with pytest.raises(InputError, match="time of day"):
            clock("hour(t)", times)


def test_a_date_is_made_from_its_parts():
    assert values("date(2020, n + 1, 1)") == [datetime.date(2020, 1, 1), datetime.date(2020, 8, 1), None]
    for text, shown in (
        ("date(2021, 2, 29)", "2021-02-29"),
        ("date(21, 2, 1)", "21-02"),
        ("date(2020, x, 1)", "2.5"),
    ):
        with pytest.raises(InputError, match=f"row 1 holds '.*{shown}"):
            values(text)
