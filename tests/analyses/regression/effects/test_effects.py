import datetime

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from riskfit.errors import InputError
from riskfit.model.families import FAMILIES
from tests.analyses.regression.asking import ask, assert_describes, column, effect, of_group
from tests.analyses.regression.invented import invent, of_family, table

DATA = table()


@pytest.fixture(scope="module")
def logistic():
    return invent("y | trials(n) + weights(w) ~ x * f + I(x^2) + (1 + x | g)", "binomial")


def risk(fit, x, data=DATA):
    eta = fit["b_Intercept"] + x * fit["b_x"] + x**2 * fit["b_I(x^2)"]
    eta = eta + of_group(fit, data) + x * of_group(fit, data, coefficient="x")
    for level in "bc":
        eta += (column(data, "f") == level) * (fit[f"b_f[{level}]"] + x * fit[f"b_x:f[{level}]"])
    return np.average(expit(eta), axis=0, weights=data["n"] * data["w"])


def test_a_risk_is_per_trial_and_follows_the_variable_into_every_term(logistic):
    low, high = risk(logistic, -1), risk(logistic, 1)
    limit = float(np.quantile(high - low, 0.3))
    found = effect(logistic, "x", -1, 1, threshold={"direction": "above", "value": limit})
    assert_describes(found.at_from, low)
    assert_describes(found.at_to, high)
    assert_describes(found.difference, high - low)
    assert_describes(found.total_difference, (high - low) * (DATA["n"] * DATA["w"]).sum())
    assert_describes(found.ratio, high / low)
    assert_describes(found.odds_ratio, high / (1 - high) / (low / (1 - low)))
    assert found.nnt.median == pytest.approx(1 / abs(np.median(high - low)))
    away = np.exp(abs(np.log(np.median(high / low))))
    assert found.e_value.estimate == pytest.approx(away + np.sqrt(away * (away - 1)))
    assert (found.p_threshold, found.outcome.per, found.data) == (pytest.approx(0.7), "trial", [])


@pytest.mark.parametrize("where", ["yes == 1 and g in ('7', 'north')", {"yes": "1", "g": [7, "north"]}])
def test_where_and_by_choose_rows_by_columns_outside_the_model(logistic, where):
    found = effect(logistic, "x", 0, 1, where=where, by="grade")
    chosen = DATA.filter(pl.col("yes") == 1, pl.col("g").is_in(["7", "north"]))
    assert_describes(found.difference, risk(logistic, 1, chosen) - risk(logistic, 0, chosen))
    assert [each.by["grade"] for each in found.data] == ["high", "low", "mid"]
    for each in found.data:
        rows = chosen.filter(grade=each.by["grade"])
        assert each.rows == rows.height
        assert_describes(each.ratio, risk(logistic, 1, rows) / risk(logistic, 0, rows))


def test_offsets_and_a_zi_formula_reach_a_rate():
    model = ("y ~ x + offset(log(t)) + (1 | g)", "zero_inflated_poisson")
    fit = invent(*model, parameter_formulas={"zi": "~ amount"})
    counts = column(DATA, "t") * np.exp(
        fit["b_Intercept"] + column(DATA, "x") * fit["b_x"] + of_group(fit, DATA)
    )
    low, high = (counts.sum(axis=0) * expit(-fit["b_zi_Intercept"] - a * fit["b_zi_amount"]) for a in (1, 2))
    found = effect(fit, "amount", 1, 2)
    assert_describes(found.difference, (high - low) / DATA["t"].sum())
    assert_describes(effect(fit, "amount", 1, 2, type="mean").difference, (high - low) / DATA.height)
    assert (found.odds_ratio, found.nnt, found.outcome.per) == (None, None, "exposure")
    exposure = effect(fit, "t", 1, 10)
    assert (exposure.ratio.median, exposure.outcome.per) == (pytest.approx(10), "row")


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_agrees_with_its_predictions_and_has_only_figures_that_make_sense(name):
    fit, support = of_family(name), FAMILIES[name].support
    found = effect(fit, "x", 0, 1)
    options = {"type": "mean", "aggregate": "mean"}
    if support in ("successes", "count"):
        options = {"type": "rate", "aggregate": "sum"}
    if has_baseline := FAMILIES[name].has_baseline:
        options |= {"type": "risk", "risk_by": found.outcome.risk_by}
    [predicted] = fit.predict(DATA.with_columns(x=1), **options)
    predicted = predicted.probabilities["high"] if support == "ordered" else predicted
    assert (found.at_to.mean, found.at_to.lower) == pytest.approx((predicted.mean, predicted.lower))
    is_risk = has_baseline or support in ("binary", "successes", "ordered")
    assert (found.nnt is not None, found.odds_ratio is not None) == (is_risk, is_risk)


def test_a_measurement_that_can_be_negative_has_no_ratio():
    fit = invent("x ~ f", "gaussian")
    found = effect(fit, "f", "a", "c")
    assert_describes(found.difference, fit["b_f[c]"])
    assert (found.ratio, found.e_value) == (None, None)


def test_an_ordered_response_says_which_levels_are_the_event():
    fit = invent("grade ~ f", "cumulative", levels=["low", "mid", "high"])
    first = fit[fit.built.design.layout.thresholds[0].name]
    found = effect(fit, "f", "a", "b", event=["high", "mid"])
    assert_describes(found.difference, expit(fit["b_f[b]"] - first) - expit(-first))
    assert (found.outcome.event, effect(fit, "f", "a", "b").outcome.event) == (["mid", "high"], ["high"])


def test_rows_that_were_dropped_or_had_no_exposure_are_left_out():
    formula = "y ~ x + amount + offset(log(t))"
    extra = DATA.head(2).with_columns(x=pl.Series([None, 0.1]), t=pl.Series([1.0, 0.0]), y=pl.Series([0, 0]))
    data = pl.concat([extra, DATA])
    found = effect(invent(formula, "poisson", data, missing="drop"), "x", 0, 1, data, type="mean")
    assert found.rows == DATA.height
    assert found.difference == effect(invent(formula, "poisson"), "x", 0, 1, type="mean").difference


def test_smooths_and_scaling_keep_their_training_constants():
    fit = invent("yes ~ s(x) + scale(x):amount", "bernoulli")
    [predicted] = fit.predict(DATA.with_columns(x=0.5), aggregate="mean")
    assert effect(fit, "x", 0, 0.5).at_to.mean == pytest.approx(predicted.mean)


def test_a_value_outside_the_training_range_is_flagged(logistic):
    def flagged(end):
        return [
            each.detail for each in effect(logistic, "x", 0, end).findings if each.code == "extrapolation"
        ]

    assert (flagged(1), "'x' is set to 9, outside" in flagged(9)[0]) == ([], True)


@pytest.mark.parametrize(
    ("asked", "options", "pointer", "named"),
    [
        (("amount", 0, 1), {}, "/variable", "not in the model"),
        (("y", 0, 1), {}, "/variable", "the response"),
        (("I(x^2)", 0, 1), {}, "/variable", "its column, 'x'"),
        (("f", "a", "z"), {}, "/to", "no level 'z'"),
        (("g", "nort", "7"), {}, "/from", "Did you mean 'north'"),
        (("x", "low", 1), {}, "/from", "takes a number"),
        (("n", 0, 1), {"type": "rate"}, "/from", "no trials"),
        (("x", 0, 1), {"where": "x > 99"}, "/where", "None of the fitted rows"),
        (("x", 0, 1), {"where": {"f": "z"}}, "/where", "'z'"),
        (("x", 0, 1), {"where": "g != 'nort'"}, "/where", "Did you mean 'north'"),
        (("x", 0, 1), {"where": "x > 0 or g in ('north', 'suth')"}, "/where", "no level 'suth'"),
        (("x", 0, 1), {"by": ["grde"]}, "/by", "'grade'"),
        (("x", 0, 1), {"event": [1]}, "/event", "ordered"),
        (("x", 0, 1), {"threshold": {"direction": "above", "value": 5}}, "/threshold/value", "0.05"),
    ],
)
def test_a_bad_question_names_its_cause(logistic, asked, options, pointer, named):
    with pytest.raises(InputError, match=named.replace("(", r"\(")) as raised:
        effect(logistic, *asked, **options)
    assert raised.value.pointer == pointer


def test_curves_have_bands_for_each_group(logistic):
    found = ask("curves", logistic, variable="x", by="g", points=3)
    assert [each.by["g"] for each in found.data] == ["7", "8", "north", "south"]
    for curve in found.data:
        rows = DATA.filter(g=curve.by["g"])
        assert curve.observed_range == (rows["x"].min(), rows["x"].max())
        for point, x in zip(curve.points, np.linspace(DATA["x"].min(), DATA["x"].max(), 3), strict=True):
            draws = risk(logistic, x, rows)
            assert_describes(point, draws)
            limits = [limit for band in point.bands for limit in (band.lower, band.upper)]
            assert limits == pytest.approx(np.quantile(draws, [0.25, 0.75, 0.1, 0.9, 0.025, 0.975]))
    assert "extrapolation" not in [each.code for each in found.findings]


def test_a_curve_steps_through_levels_whole_numbers_or_dates():
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(60)]
    data = DATA.with_columns(pl.Series("^day$", days), flag=pl.col("x") > 0)
    fit = invent("amount ~ f + yes + flag + factor(w) + scale(`^day$`)", "gamma", data)

    def grid(variable, **options):
        return [
            point.value for point in ask("curves", fit, data, variable=variable, **options).data[0].points
        ]

    assert (grid("f"), grid("yes"), grid("w")) == (["a", "b", "c"], [0, 1], ["1", "2", "3"])
    assert grid("flag", by="flag") == ["false", "true"]
    assert grid("^day$", points=3, to="2020-01-21") == ["2020-01-01", "2020-01-11", "2020-01-21"]
    assert_describes(effect(fit, "flag", False, True, data).ratio, np.exp(fit["b_flag[true]"]))
