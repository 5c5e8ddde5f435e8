import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.model.design import Design
from riskfit.model.encoding import encode, observe
from riskfit.model.inputs import extrapolation
from tests.model.designs import TABLE, build, names, population, with_cell

RICH = "count ~ scale(x)*a + poly(t, 2) + s(year) + I(n - mean(n)) + flag + day + offset(log(t)) + (x | b/g)"


def numbers(matrices):
    mu = matrices.predictors[0]
    groups = [part for group in mu.groups for part in (group.level, group.values)]
    return np.column_stack(
        [
            mu.population.toarray(),
            *(each.values for each in mu.penalised),
            *groups,
            mu.offset,
            matrices.trials,
        ]
    )


def test_the_stored_design_alone_gives_a_row_the_same_values_alone_or_in_a_batch():
    built = build(RICH, "poisson")
    design, expected = (
        Design.model_validate_json(built.design.model_dump_json()),
        numbers(built.observations.matrices),
    )
    for rows in ([5], [9, 3, 3], [], list(range(TABLE.height))[::-1]):
        assert np.array_equal(numbers(encode(design, TABLE.drop("count")[rows])), expected[rows])


def test_new_rows_given_as_text_mean_the_same():
    design = build(RICH, "poisson").design
    assert np.array_equal(numbers(encode(design, TABLE.cast(pl.String))), numbers(encode(design, TABLE)))


@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        (with_cell("a", 2, "D"), "unknown_level", "'a' is 'D' in row 2"),
        (with_cell("g", 3, 99), "new_group", ":99' in row 3"),
        (with_cell("x", 4, None), "missing_values", "'x' is missing in row 4"),
        (with_cell("x", 5, "high"), "wrong_type", "row 5 holds 'high'"),
        (with_cell("t", 6, -1.0), "not_finite", "row 6"),
        (TABLE.rename({"year": "Year"}), "unknown_column", "lack 'year'.*Did you mean 'Year'"),
    ],
)
def test_a_bad_new_row_is_named(table, code, message):
    with pytest.raises(InputError, match=message) as caught:
        encode(build(RICH, "poisson", missing="drop").design, table)
    assert caught.value.code == code


@pytest.mark.parametrize("trained", [pl.Int64, pl.Float64, pl.String])
@pytest.mark.parametrize("seven", [7, 7.0, "7"])
def test_a_group_is_the_same_as_a_number_or_as_text(trained, seven):
    design = build("y ~ (1 | g)", table=TABLE.cast({"g": trained})).design
    (level,) = encode(design, pl.DataFrame({"g": [seven]})).predictors[0].groups[0].level
    assert design.layout.predictors[0].groups[0].levels[level] == "7"


@pytest.mark.parametrize(("trained", "given"), [(["030001", "2"], 30001), ([30001, 2], "030001")])
def test_a_leading_zero_makes_another_group(trained, given):
    design = build("y ~ (1 | g)", table=pl.DataFrame({"y": [1.0, 2.0], "g": trained})).design
    with pytest.raises(InputError, match="never saw"):
        encode(design, pl.DataFrame({"g": [given]}))


@pytest.mark.parametrize("mark", [":", "_", '":"'])
def test_nested_labels_that_join_alike_stay_distinct(mark):
    table = pl.DataFrame({"y": [1.0, 2.0], "a": [f"a{mark}b", "a"], "b": ["c", f"b{mark}c"]})
    built = build("y ~ (1 | a:b)", table=table)
    assert len(names(built, "r")) == 2
    assert sorted(encode(built.design, table).predictors[0].groups[0].level) == [0, 1]


def test_numbers_that_differ_by_rounding_are_one_group():
    table = pl.DataFrame({"y": [1.0, 2, 4, 3], "g": [0.3, 0.1 + 0.2, 0.0, -0.0]})
    group = build("y ~ (1 | g)", table=table).observations.matrices.predictors[0].groups[0]
    assert list(group.level) == [1, 1, 0, 0]


def test_new_groups_are_numbered_on_and_shared_by_their_rows():
    table = pl.DataFrame({"y": [1.0, 2, 4], "a": ["p", "p", "q"], "b": [1, 2, 1]})
    new = pl.DataFrame({"a": ["z", "q", "p", "z", "r"], "b": [1, 2, 2, 1, 1]})
    outer, inner = encode(build("y ~ (1 | a/b)", table=table).design, new, True).predictors[0].groups
    assert [("p", "q", *outer.new_levels)[at] for at in outer.level] == ["z", "q", "p", "z", "r"]
    assert [("p:1", "p:2", "q:1", *inner.new_levels)[at] for at in inner.level] == [
        "z:1",
        "q:2",
        "p:2",
        "z:1",
        "r:1",
    ]
    assert len(inner.new_levels) == 3


def test_offsets_reach_new_rows_unless_a_rate_is_wanted():
    design = build("count | trials(n) ~ x + offset(log(t))", "binomial").design
    matrices = encode(design, pl.DataFrame({"x": [0, 0, 0], "t": [1, 10, 0], "n": [5, 5, 5]}))
    assert np.exp(matrices.predictors[0].offset) == pytest.approx([1, 10, 0])
    unit = encode(design, pl.DataFrame({"x": [0]}), per_unit=True)
    assert (unit.predictors[0].offset[0], unit.trials[0], design.has_offset) == (0, 1, True)


def test_a_model_with_no_predictors_still_has_a_row_for_each_row():
    assert population(encode(build("y ~ 1").design, TABLE.head(3))).shape == (3, 0)


def test_observing_the_training_table_repeats_the_training_rows():
    table = with_cell("x", 2, None, with_cell("n", 4, 0))
    built = build("y | weights(n) ~ x", table=table, missing="drop")
    again = observe(built.design, table)
    assert list(again.rows[:3]) == [0, 2, 4]
    for field in ("rows", "response", "weights"):
        assert np.array_equal(getattr(again, field), getattr(built.observations, field))


def test_inputs_list_what_prediction_takes():
    design = build("count | trials(n) ~ a + log(t) + day + (1 | g)", "binomial").design
    inputs = {column.name: column for column in design.inputs}
    assert list(inputs) == ["n", "a", "t", "day", "g"]
    assert (inputs["a"].levels, inputs["t"].maximum) == (["A", "B", "C"], TABLE["t"].max())
    assert inputs["day"].minimum == str(TABLE["day"].min())


def test_extrapolation_is_reported_for_predictors_but_not_for_a_little_more_exposure():
    design = build("count ~ s(year) + day + offset(log(t))", "poisson").design
    assert extrapolation(design, with_cell("t", 1, 3 * TABLE["t"].max())) == []
    new = pl.DataFrame({"year": [2010, 2030], "day": ["1999-01-01", "2020-06-01"], "t": [1, 1]})
    year, day = extrapolation(design, new)
    assert "2000 to 2019" in year.detail
    assert "row 2, with 2030" in year.detail
    assert "straight line" in year.advice
    assert "row 1" in day.detail
