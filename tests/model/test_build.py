import contextlib
import json
import random
import re

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file
from riskfit.errors import InputError
from riskfit.model.build import build_design
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from tests.model.designs import TABLE, build, findings, names, population, refusal, with_cell

OUTCOMES = TABLE.with_columns(fate=pl.Series(["died", "survived", "survived"] * 40))


def test_reference_cases_have_the_parameters_that_brms_has():
    def plain(name):
        return re.sub(r"[\W_]", "", name.replace("-", "M") if name.startswith("b_") else name)

    for case, given in json.loads(shared_file("reference/cases.json").read_text()).items():
        table = pl.read_csv(shared_file(f"data/{given['data']}"), infer_schema_length=None)
        built = build_design(table, RegressionSpec(**given["model"]))
        reference = json.loads(shared_file(f"reference/{case}.json").read_text())["parameters"]
        assert {plain(name) for name in built.design.layout.classes()} == {
            plain(p["variable"]) for p in reference
        }
        assert built.findings == ()


@pytest.mark.parametrize(
    ("formula", "family", "cell", "message"),
    [
        ("count ~ x", "poisson", ("count", 3, -1), "'count' is -1 in row 3"),
        ("count ~ x", "negbinomial", ("count", 3, 0.5), "'count' is 0.5 in row 3"),
        ("count ~ x", "poisson", ("count", 3, "two"), "Row 3 holds 'two'"),
        ("died ~ x", "bernoulli", ("died", 3, 2), "'died' is 2 in row 3"),
        ("count | trials(n) ~ x", "binomial", ("count", 3, 99), "row 3. That is more than its trials"),
        ("count | trials(n) ~ x", "binomial", ("n", 3, 10.5), "'n' is 10.5 in row 3"),
        ("t ~ x", "lognormal", ("t", 3, 0.0), "'t' is 0 in row 3"),
        ("y | weights(n) ~ x", "gaussian", ("n", 3, 25.07), "row 3.*only whole-number frequencies"),
        ("n ~ offset(log(t))", "poisson", ("t", 3, 0.0), "row 3. But its exposure is zero"),
        ("y ~ offset(log(t))", "gaussian", ("t", 3, 0.0), "no finite value in row 3"),
        ("y ~ log(t)", "gaussian", ("t", 3, 0.0), r"'log\(t\)' has no finite value in row 3"),
        ("y ~ x", "gaussian", ("x", 3, "n/k"), "row 3 holds 'n/k'"),
        ("y ~ died", "gaussian", ("died", 3, "?"), r"row 3 holds '\?'"),
        ("died ~ x", "bernoulli", ("died", 3, "?"), r"row 3 holds '\?'"),
        ("y ~ x", "gaussian", ("x", 3, 1e200), "row 3. That is too large"),
        ("y ~ x + a", "gaussian", ("a", 3, None), "'a' in row 3"),
    ],
)
def test_a_bad_cell_is_named_by_its_row(formula, family, cell, message):
    assert re.search(message, refusal(formula, family, with_cell(*cell)).detail)


def test_rows_keep_their_numbers_after_others_are_dropped():
    table = with_cell("t", 9, -1.0, with_cell("x", 2, None))
    assert "row 9" in refusal("y ~ x + sqrt(t)", table=table, missing="drop").detail


@pytest.mark.parametrize(
    ("formula", "family", "options", "pointer", "message"),
    [
        ("y ~ yaer", "gaussian", {}, "/formula", "position 5.*Did you mean 'year'"),
        ("y ~ y + x", "gaussian", {}, "/formula", "is the response"),
        ("y ~ 0", "gaussian", {}, "/formula", "nothing to estimate"),
        ("y ~ x", "poison", {}, "/family", "Did you mean 'poisson'"),
        ("count ~ x", "poisson", {"link": "logit"}, "/link", "Use log"),
        ("count ~ x", "binomial", {}, "/formula", r"count \| trials"),
        ("count | trials(n) ~ x", "poisson", {}, "/formula", "takes no trials"),
        (
            "count ~ x",
            "poisson",
            {"parameter_formulas": {"zi": "~ x"}},
            "/parameter_formulas/zi",
            "not a parameter",
        ),
        (
            "y ~ x",
            "gaussian",
            {"parameter_formulas": {"sigma": "~ q"}},
            "/parameter_formulas/sigma",
            "not a column",
        ),
        ("fate ~ x", "bernoulli", {}, "/event", "'died' and 'survived'. Set event"),
        ("fate ~ x", "bernoulli", {"event": "Died"}, "/event", "Did you mean 'died'"),
        ("a ~ x", "bernoulli", {"event": "A"}, "/formula", 'write a == "A" as the response'),
        ("a ~ x", "cumulative", {}, "/levels", "from lowest to highest"),
        ("a ~ x", "cumulative", {"levels": ["A", "B"]}, "/formula", "is 'C' in row"),
        ("a ~ x", "cumulative", {"levels": list("ABCA")}, "/levels", "each once"),
        ("y ~ (1 | g) + (x | g)", "gaussian", {}, "/formula", "'Intercept' varies by 'g' in two terms"),
        ("y ~ (1 | a/b) + (1 | b:a)", "gaussian", {}, "/formula", "in two terms"),
    ],
)
def test_a_bad_spec_points_at_its_fault(formula, family, options, pointer, message):
    error = refusal(formula, family, OUTCOMES, **options)
    assert error.pointer == pointer
    assert re.search(message, error.detail)


def test_event_picks_the_label_that_counts_as_one():
    built = build("fate ~ x", "bernoulli", OUTCOMES, event="died")
    assert list(built.observations.response[:3]) == [1, 0, 0]
    assert built.design.response.levels.names == ["survived", "died"]
    assert list(build("died ~ x", "bernoulli", event=0).observations.response) == list(1 - TABLE["died"])
    assert list(build("flag ~ x", "bernoulli").observations.response) == list(TABLE["flag"])


def test_an_ordered_response_follows_the_stated_levels():
    built = build("a ~ x", "cumulative", levels=["C", "A", "B"])
    assert names(built) == ["b_Intercept[1]", "b_Intercept[2]", "b_x"]
    assert list(built.observations.response) == ["CAB".index(level) for level in TABLE["a"]]
    assert build("g ~ x", "cumulative").design.spec.levels == [str(level) for level in range(1, 12)]


def test_codes_and_asked_for_factors_are_not_stray_words():
    table = TABLE.with_columns(code="0" + pl.col("g").cast(pl.String), size=pl.Series(["1", "2", "3+"] * 40))
    assert len(names(build("y ~ code + size", table=table))) == 1 + 10 + 2
    assert "b_factor(g)[other]" in names(build("y ~ factor(g)", table=with_cell("g", 1, "other")))


def test_numbers_left_as_text_never_become_a_large_factor():
    table = with_cell("y", 3, None, with_cell("x", 3, "n/k"))
    assert "number(x)" in refusal("y ~ x", table=table, missing="drop").detail
    assert names(build("y ~ number(x)", table=table, missing="drop")) == ["b_Intercept", "b_number(x)"]
    dated = with_cell("day", 5, "unknown", TABLE.cast({"day": pl.String}))
    assert "is dates, but row 5" in refusal("y ~ day", table=dated).detail


def test_a_weighted_table_equals_the_expanded_one():
    right = "scale(x)*a + poly(t, 2) + s(year) + (1 + t | g)"
    weighted = build(f"y | weights(count) ~ {right}")
    expanded = build(f"y ~ {right}", table=TABLE[np.repeat(np.arange(TABLE.height), TABLE["count"])])
    repeat = np.repeat(np.arange(len(weighted.observations.rows)), weighted.observations.weights.astype(int))
    one, other = (built.observations.matrices for built in (weighted, expanded))
    assert population(one)[repeat] == pytest.approx(population(other))
    assert one.predictors[0].penalised[0].values[repeat] == pytest.approx(
        other.predictors[0].penalised[0].values, abs=1e-8
    )
    assert weighted.design.spec.priors == expanded.design.spec.priors
    means = [built.design.layout.predictors[0].column_means for built in (weighted, expanded)]
    assert means[0] == pytest.approx(means[1], abs=1e-12)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("count | trials(n) ~ scale(x)", "binomial"), ("count ~ x + offset(log(n))", "poisson")],
)
def test_a_row_with_no_trials_or_exposure_is_kept_and_changes_nothing(formula, family):
    extra = TABLE.head(1).with_columns(n=pl.lit(0, pl.Int64), count=pl.lit(0, pl.Int64), x=50.0)
    padded = build(formula, family, pl.concat([TABLE, extra]))
    assert padded.design.layout == build(formula, family).design.layout
    assert len(padded.observations.rows) == TABLE.height + 1
    assert list(findings(padded)) == ["empty_rows"]


def test_a_missing_category_can_be_a_level_but_a_missing_number_cannot():
    table = with_cell("g", 2, None, with_cell("a", 1, None, with_cell("flag", 3, None)))
    built = build("y ~ a + flag + (1 | g)", table=table, missing="level")
    assert {"b_a[(missing)]", "b_flag[(missing)]", "r_g[(missing),Intercept]"} < {
        *built.design.layout.classes()
    }
    assert "'g' in row 2" in refusal("y ~ g", table=table, missing="level").detail


def test_an_expression_can_fill_its_own_gaps():
    built = build("y ~ is_missing(x) + coalesce(x, 0)", table=with_cell("x", 1, None))
    assert list(population(built.observations.matrices)[0]) == [1, 0]


def test_dropped_rows_are_counted_by_column():
    built = build("y ~ x + a", table=with_cell("a", 1, None, with_cell("x", 2, None)), missing="drop")
    assert findings(built) == {
        "rows_dropped": "2 of 120 rows were dropped for missing values: 1 lack 'x' and 1 lack 'a'."
    }


@pytest.mark.parametrize(
    ("lost", "named"), [(pl.col("died") == 1, "'died' is 1"), (pl.col("g") == 3, "'g' is 3")]
)
def test_losses_that_follow_the_outcome_or_a_group_are_reported(lost, named):
    table = TABLE.with_columns(x=pl.when(~(lost & (pl.col("t") > 3))).then("x"))
    assert (
        named
        in findings(build("died ~ x + (1 | g)", "bernoulli", table, missing="drop"))["uneven_missingness"]
    )


def random_spec(rng, columns):
    def atom():
        form = rng.choice(
            ["{}"] * 9
            + ["log({})", "scale({})", "factor({})", "poly({}, 2)", "s({})", "I({} > 1)", "offset(log({}))"]
        )
        return form.format(rng.choice(columns))

    def term():
        form = rng.choice(
            ["{}"] * 4 + ["{}:{}", "{}*{}", "(1 | {})", "({} | {})", "(0 + {} || {})", "(1 | {}/{})", "0"]
        )
        return form.format(atom(), atom())

    family = rng.choice(list(FAMILIES.values()))
    left = {"binary": "died", "real": "y", "positive": "t", "successes": "count | trials(n)"}.get(
        family.support, "count"
    )
    left = rng.choice(
        [left] * 5 + [rng.choice(columns), f"{left} {'+' if '|' in left else '|'} weights(count)"]
    )
    return RegressionSpec(
        formula=f"{left} ~ {' + '.join(term() for _ in range(rng.randint(1, 2)))}",
        family=family.name,
        link=rng.choice(family.links),
        missing=rng.choice(["error", "level", "drop", "drop"]),
        prior_only=rng.random() < 0.1,
        parameter_formulas={extra.name: f"~ {term()}" for extra in family.extras if rng.random() < 0.2},
    )


@pytest.mark.filterwarnings("error")
def test_any_model_is_refused_or_gives_a_design_that_can_be_stored_and_posted_again():
    awkward = TABLE.with_columns(
        one=1,
        zero=0.0,
        huge=pl.col("x") * 1e60,
        tiny=pl.col("x") * 1e-200,
        gappy=pl.when(pl.col("x") > -1).then("a"),
        holes=pl.when(pl.col("y") > -1).then("t"),
        empty=pl.lit(None, pl.String),
    )
    rng, results = random.Random(1), 0
    for _ in range(400):
        spec, table = (
            random_spec(rng, awkward.columns),
            awkward.head(rng.choice([0, 1, 2, 5, 40, 40, 120, 120])),
        )
        built = None
        with contextlib.suppress(InputError):
            built = build_design(table, spec)
        if built:
            results += 1
            assert Design.model_validate_json(built.design.model_dump_json()) == built.design, spec
            assert build_design(table, built.design.spec).design == built.design, spec
            assert np.array_equal(observe(built.design, table).response, built.observations.response), spec
    assert results > 50
