import contextlib
import datetime
import random
import string

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskfit.errors import InputError
from riskfit.expressions.evaluation import evaluate
from riskfit.expressions.functions import ARITHMETIC, COMPARISONS, FUNCTIONS
from riskfit.expressions.parser import MAX_LENGTH, parse
from riskfit.expressions.summaries import freeze
from riskfit.expressions.tree import Name, names_in, quoted_name, source
from riskfit.model.distributions import parse_prior
from riskfit.model.formula.formula import parse_formula

PARAMETERS = ["b_x", "b_x:z", "b_type[B]", "b_log(AADT)", "r_maker[De Havilland,Intercept]", "b_k[it's > 1]"]
PIECES = [
    *"()[]`'\"\\,~|:+-*/^=<>!%. \n01xy",
    "in",
    "not",
    "1e999",
    "normal",
    "log",
    "trials",
    "s",
    "é",
    "\0",
]
ALPHABET = string.printable + "\0é²٣“漢\u2028😀"
TABLE = pl.DataFrame(
    {
        "n": [0, -(2**63), None],
        "x": [1e308, -0.5, None],
        "s": ["2020-01-01", "7", None],
        "b": [True, False, None],
        "d": [datetime.date(1, 1, 1), datetime.date(2020, 1, 1), None],
        "empty": pl.Series([None] * 3, dtype=pl.String),
    }
)


def test_known_names_need_no_backticks():
    text = " + ".join(f"exp({name})" for name in PARAMETERS) + " > b_x-1"
    assert names_in(parse(text, PARAMETERS)) == tuple(PARAMETERS)


def test_a_mistyped_known_name_is_unknown_and_not_bad_syntax():
    assert names_in(parse("b_type[Z] > b_xy", PARAMETERS)) == ("b_type[Z]", "b_xy")


def test_a_known_name_inside_quotes_stays_text():
    assert names_in(parse("b_x == 'b_type[B]'", PARAMETERS)) == ("b_x",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + * b", "'\\*' at position 5"),
        ("log(a", "closing parenthesis"),
        ("a = 1", "write =="),
        ("0 < a < 1", "two things at a time"),
        ("crash count > 1", "backticks"),
        ("a == 'b", "never closed"),
        ("", "ends too soon"),
        ("(" * 5000 + "a" + ")" * 5000, "nested more than"),
        ("-" * 5000 + "a", "nested more than"),
        ("a" * (MAX_LENGTH + 1), "the limit is"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_syntax_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_a_long_sum_is_not_deep():
    assert evaluate(parse("+".join(["1"] * 1200)), TABLE)[0] == 1200


@settings(derandomize=True, deadline=None)
@given(st.text(ALPHABET))
def test_any_name_can_be_quoted(name):
    assert parse(quoted_name(name)) == Name(name)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text(ALPHABET) | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_a_result_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert parse(source(parse(text))) == parse(text)
    for read in (parse_formula, parse_prior, lambda text: parse(text, PARAMETERS)):
        for written in (text, f"y ~ {text}", f"normal({text}, 1)"):
            with contextlib.suppress(InputError):
                read(written)


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([*TABLE.columns, "0", "2", "0.5", "1e300", "true", "'a'", "'2020-01-01'"])
    parts = [random_expression(rng, depth - 1) for _ in range(3)]
    if rng.random() < 0.5:
        name = rng.choice([*FUNCTIONS, "if_else", "if_else", "number", "mean", "sd", "median", "scale"])
        return f"{name}({', '.join(parts[: 3 if name == 'if_else' else rng.choice([1, 1, 2])])})"
    operator = rng.choice([*ARITHMETIC, *COMPARISONS, "and", "or", "in", "not in"])
    return f"{rng.choice(['', '', '-', 'not '])}({parts[0]}) {operator} ({parts[1]})"


def test_any_expression_gives_finite_values_or_an_input_error():
    rng, results = random.Random(1), 0
    for _ in range(1500):
        text, table = (
            random_expression(rng, rng.randint(1, 3)),
            rng.choice([TABLE, TABLE[1:], TABLE[2:], TABLE[:0]]),
        )
        assert parse(source(parse(text))) == parse(text)
        with contextlib.suppress(InputError):
            values = evaluate(freeze(parse(text), table), table)
            results += 1
            assert len(values) == table.height, text
            assert values.dtype in (pl.Int64, pl.Float64, pl.String, pl.Boolean, pl.Date), text
            assert values.dtype != pl.Float64 or values.is_finite().all(), text
    assert results > 300
