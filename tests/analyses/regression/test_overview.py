from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.regression.effects.plots import numeric_predictors
from riskfit.analyses.regression.effects.question import effect_sentences
from riskfit.analyses.regression.fitted import Abridged
from riskfit.analyses.regression.groups.question import league_section
from riskfit.analyses.regression.overview import league, main_effects
from riskfit.charts.labels import labelled
from riskfit.errors import InputError
from tests.analyses.regression.asking import ask, assert_describes, effect, job_of
from tests.analyses.regression.invented import invent, table

DATA = table(120)
NOISE = np.random.default_rng(0).normal(0, 0.02, (4, 1000))


def shown(fit, data=DATA):
    return main_effects(job_of(fit, data)).answer


def sentences(fit, data=DATA):
    return list(effect_sentences(shown(fit, data), fit.built.design))


@pytest.mark.parametrize(
    ("formula", "family", "spec", "variables"),
    [
        ("y ~ factor(w) + s(x)", "poisson", {}, "wwxx"),
        ("y ~ x", "zero_inflated_poisson", {"parameter_formulas": {"zi": "~ f"}}, "xff"),
        ("y ~ x", "hurdle_negbinomial", {"parameter_formulas": {"hu": "~ t", "shape": "~ w"}}, "xtw"),
        ("amount ~ x", "gaussian", {"parameter_formulas": {"sigma": "~ x + t"}}, "x"),
        ("grade ~ f + x", "cumulative", {"levels": ["low", "mid", "high"]}, "ffx"),
        (
            "y ~ f + group_mean(f, g) + x + group_mean(x, g) + group_mean(t, g) + (1 | g)",
            "poisson",
            {},
            "ffx",
        ),
    ],
)
def test_the_main_effects_are_those_that_the_question_gives(formula, family, spec, variables):
    data = DATA.with_columns(pl.col("g").shuffle(1))
    found = shown(fit := invent(formula, family, data, **spec), data)
    assert sorted(each.variable for each in found) == sorted(variables)
    assert found == [effect(fit, each.variable, each.from_, each.to, data) for each in found]


def test_every_predictor_gets_a_contrast_however_many_there_are():
    rng = np.random.default_rng(1)
    data = table(200).with_columns(**{f"c{at}": rng.choice(list("abc"), 200) for at in range(30)})
    found = main_effects(job_of(invent(f"x ~ {' + '.join(data.columns[10:])}", "gaussian", data), data))
    assert [each.variable for each in found.answer] == data.columns[10:]
    assert "Those left out (30)" in found.omission


def test_a_groups_mean_is_held_fixed_and_the_caution_says_so():
    fit = invent("amount ~ x + group_mean(x, g) + (1 | g)", "gaussian", DATA)
    found = effect(fit, "x", 0, 1, DATA)
    assert_describes(found.difference, fit["b_x"])
    assert "within each level of 'g'" in found.caution


def test_a_variable_that_cannot_move_the_average_is_not_said_to_have_no_effect():
    fit = invent("amount ~ x", "gaussian", DATA, parameter_formulas={"sigma": "~ t"})
    assert [each.code for each in effect(fit, "t", 1, 2, DATA).findings] == ["no_effect_by_design"]


def test_a_predictor_that_is_also_the_exposure_says_that_its_effect_is_on_the_rate():
    fit = invent("y ~ log(t) + offset(log(t))", "poisson", DATA)
    assert_describes((found := effect(fit, "t", 1, 2, DATA)).ratio, 2 ** fit["b_log(t)"])
    assert "rate per unit of exposure" in found.caution


def test_a_value_between_the_levels_of_a_factor_of_numbers_is_refused():
    with pytest.raises(InputError, match=r"as categories, factor\(w\).*'1', '2' and '3'"):
        effect(invent("y ~ factor(w)", "poisson", DATA), "w", 1, 2.5, DATA)


@pytest.mark.parametrize(("moderator", "term", "count"), [("x", "x", 3), ("f", "f[c]", 3), ("w", "w", 3)])
def test_effects_that_an_interaction_makes_differ_come_first_and_by_subgroup(moderator, term, count):
    fixed = {"b_t": 9 + NOISE, "b_yes": -0.5 + NOISE, f"b_yes:{term}": 0.4 + NOISE / 9}
    fit = invent(f"amount ~ t + yes * {moderator}", "gaussian", DATA, fixed)
    [found] = (each for each in shown(fit) if each.variable == "yes")
    assert (len(found.data), sum(each.rows for each in found.data)) == (count, 120)
    assert sentences(fit)[0].startswith(f"The effect of yes depends on {moderator}.")


@pytest.mark.parametrize(("family", "interaction"), [("gaussian", 0.05), ("poisson", 0)])
def test_a_slight_interaction_or_another_baseline_alone_makes_no_subgroups(family, interaction):
    fixed = {
        "b_yes": 1 + NOISE / 9,
        "b_x": 1 + NOISE[::-1],
        "b_yes:x": interaction + NOISE / 9,
        "b_Intercept": -5,
    }
    assert [each.data for each in shown(invent("y ~ yes * x", family, DATA, fixed))] == [[], []]


@pytest.mark.parametrize(
    ("season", "step"),
    [
        ("factor(month(day))", 1),
        ("factor(month(day)) + factor(weekday(day))", 1),
        ("s(day_of_year(day))", 1),
        ("factor(quarter(day))", 30),
        ("sin(2 * pi * number(day) / 365.25) + cos(2 * pi * number(day) / 365.25)", 7),
    ],
)
def test_a_trend_is_given_at_the_same_season(season, step):
    days = [date(2018, 3, 5) + timedelta(day) for day in range(0, 1250, step)]
    data = table(len(days)).with_columns(day=pl.Series(days))
    fit = invent(f"x ~ day + {season}", "gaussian", data, {"b_day": -0.001 + NOISE / 1000})
    [found] = shown(fit, data)
    elapsed = (date.fromisoformat(found.to) - date.fromisoformat(found.from_)).days
    assert elapsed > 300
    assert found.difference.mean == pytest.approx(-0.001 * elapsed, rel=0.05)
    assert "at the same season, the mean x is lower" in sentences(fit, data)[0]


def test_a_trend_in_numbered_months_is_given_over_whole_years():
    data = DATA.with_columns(month=pl.int_range(120)).head(70)
    [found] = shown(invent("x ~ month + factor(month %% 12)", "gaussian", data), data)
    assert found.to - found.from_ == 36


@pytest.mark.parametrize("right", ["I(x > 1.8)", "max(x - 1.8, 0)", "abs(x)", "x + x2"])
def test_a_peak_or_a_threshold_in_the_tail_is_not_stepped_over(right):
    data = DATA.with_columns(x2=pl.col("x") ** 2)
    names = [
        each.name
        for each in invent(f"amount ~ {right}", "gaussian", data)
        .built.design.layout.predictors[0]
        .coefficients
    ]
    fit = invent(f"amount ~ {right}", "gaussian", data, dict.fromkeys(names, NOISE) | {names[-1]: 5 + NOISE})
    assert max(each.difference.mean for each in shown(fit, data) if each.variable == "x") > 0.9


def test_a_slope_that_only_one_subgroup_has_is_given_by_subgroup():
    found, _ = shown(invent("amount ~ t:yes", "gaussian", DATA, {"b_t:yes": 1 + NOISE}))
    assert [each.difference.mean > 0 for each in found.data] == [False, True]


def test_seasons_without_a_trend_are_each_set_against_the_first():
    data = DATA.with_columns(day=pl.Series([date(2020, 1, 1) + timedelta(9 * at) for at in range(120)]))
    found = shown(invent("x ~ factor(quarter(day))", "gaussian", data), data)
    assert [(each.from_[:7], each.to[:7]) for each in found] == [
        ("2020-01", f"2020-{m:02}") for m in (4, 7, 10)
    ]


def test_of_many_levels_those_shown_are_the_largest_and_every_clear_one_is_named():
    data = DATA.with_columns(kind=pl.Series(list("abcdefghijkl") * 10))
    fixed = {f"b_kind[{name}]": at + NOISE for at, name in enumerate("bcdefghijkl", 1)}
    fit = invent("amount ~ kind", "gaussian", data, fixed)
    assert [each.to for each in shown(fit, data)] == list("ghijkl")
    *largest, rest = sentences(fit, data)
    assert [each[: len("With kind at h")][-1] for each in largest] == list("hijkl")
    assert "'kind: a → g'" in rest


def test_labels_do_not_change_which_predictor_a_report_draws_along():
    design = invent("y ~ log(t) + x + offset(log(t))", "poisson", DATA).built.design
    with labelled({"labels": {"t": "traffic"}}):
        assert [each.name for each in numeric_predictors(design)] == ["x", "t"]


@pytest.mark.parametrize(("levels", "most_few"), [(30, 100), (31, 100), (90, 100), (90, 5)])
def test_a_reports_league_lists_the_rows_of_the_whole_table(levels, most_few, monkeypatch):
    monkeypatch.setattr("riskfit.analyses.regression.groups.league.MOST_FEW", most_few)
    rng = np.random.default_rng(levels)
    site, counts = np.arange(8 * levels) % levels, rng.poisson(3, 8 * levels)
    counts[site == 5] += 40
    data = table(8 * levels).with_columns(g=pl.Series(site).cast(pl.String), y=counts)
    # A level that stands out in the data, from the middle of the table, and two that tie at its top.
    effects = {f"r_g[{level},Intercept]": size for level, size in [(5, 0.0), (1, 2.0), (2, 2.0)]}
    fit = invent("y ~ x + (1 | g)", "poisson", data, fixed=effects)
    brief, whole = league(job_of(fit, data), "g"), ask("groups", fit, data, group="g")
    listed, expected = (league_section(each).parts[-1] for each in (brief, Abridged(whole)))
    assert listed == expected
    assert ["5", "high"] in [row[:3:2] for row in listed.rows]
    ranked = brief.answer.levels.frame["rank"].struct.field("mean").count()
    assert (ranked < levels) == (levels > 30 and most_few > 5)
