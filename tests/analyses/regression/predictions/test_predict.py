import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError
from scipy.special import expit

from riskfit.analyses.predictions import PredictionOptions
from riskfit.errors import InputError
from riskfit.model.families import FAMILIES
from tests.analyses.regression.invented import invent, of_family, table

ROW = {"x": 0.5, "g": "north", "n": 10, "t": 2.0}


def linear(fit):
    return fit["b_Intercept"] + 0.5 * fit["b_x"] + fit["r_g[north,Intercept]"]


def by_hand(name, fit):
    eta = linear(fit)
    base = name.removeprefix("zero_inflated_").removeprefix("one_inflated_").removeprefix("hurdle_")
    if base in ("bernoulli", "binomial", "beta_binomial"):
        mean = expit(eta) * (1 if base == "bernoulli" else 10)
    elif base in ("poisson", "negbinomial", "com_poisson"):
        mean = 2 * np.exp(eta)
    elif base == "lognormal":
        mean = np.exp(eta + fit["sigma"] ** 2 / 2)
    else:
        mean = np.exp(eta) if base in ("gamma", "weibull") else eta
    if name.startswith("hurdle"):
        zero = np.exp(-mean) if base == "poisson" else (1 + mean / fit["shape"]) ** -fit["shape"]
        return (1 - fit["hu"]) * mean / (1 - zero)
    if name.startswith("one"):
        return mean * (1 - fit["oi"]) + 10 * fit["oi"]
    return mean * (1 - fit["zi"]) if name.startswith("zero") else mean


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if not (FAMILIES[name].ordinal or FAMILIES[name].has_baseline)]
)
def test_means_rates_and_outcomes_of_each_family(name):
    fit = of_family(name)
    expected, [mean] = by_hand(name, fit), fit.predict([ROW], level=0.8, quantiles=[0.25])
    assert [mean.mean, mean.lower, mean.upper] == pytest.approx(
        [expected.mean(), *np.quantile(expected, [0.1, 0.9])]
    )
    assert mean.quantiles == {"0.25": pytest.approx(np.quantile(expected, 0.25))}
    [outcome] = fit.predict([ROW], type="outcome")
    assert outcome.mean == pytest.approx(mean.mean, abs=4 * outcome.sd / np.sqrt(4000))
    assert outcome.sd > 3 * mean.sd
    if FAMILIES[name].is_discrete:
        per = {"binary": 1, "successes": 10, "count": 2}[FAMILIES[name].support]
        assert fit.means([ROW], type="rate") == pytest.approx(mean.mean / per)


def test_the_linear_predictor_includes_the_offset_and_needs_no_trials():
    fit = of_family("poisson")
    assert fit.means([ROW], type="linear") == pytest.approx(linear(fit).mean() + np.log(2))
    fit = of_family("binomial")
    assert fit.means([{"x": 0.5, "g": "north"}], type="linear") == pytest.approx(linear(fit).mean())


def test_an_ordered_response_gives_each_levels_probability():
    fit = of_family("cumulative")
    eta = 0.5 * fit["b_x"] + fit["r_g[north,Intercept]"]
    at_most = [expit(fit[f"b_Intercept[{cut}]"] - eta).mean() for cut in (1, 2)]
    expected = np.diff([0, *at_most, 1])
    [mean] = fit.predict([ROW])
    assert list(mean.probabilities) == ["low", "mid", "high"]
    assert [each.mean for each in mean.probabilities.values()] == pytest.approx(expected)
    assert mean.mean == pytest.approx(expected @ [1, 2, 3])
    [total] = fit.predict([ROW] * 100, type="outcome", aggregate="sum")
    assert [each.mean for each in total.counts.values()] == pytest.approx(100 * expected, abs=0.5)


def test_ordered_levels_that_are_numbers_keep_their_values():
    fit = invent("level ~ x", "cumulative", table().with_columns(level=np.resize([0, 5, 10], 60)))
    [mean] = fit.predict([ROW])
    assert mean.mean == pytest.approx(5 * mean.probabilities["5"].mean + 10 * mean.probabilities["10"].mean)


def test_ten_times_the_exposure_gives_ten_times_the_mean():
    none, one, ten = of_family("zero_inflated_negbinomial").means([ROW | {"t": t} for t in (0, 1, 10)])
    assert (none, ten) == (0, pytest.approx(10 * one))


@pytest.mark.parametrize("name", ["zero_inflated_poisson", "beta_binomial"])
def test_a_rate_needs_no_trials_or_exposure(name):
    fit = of_family(name)
    assert fit.predict([{"x": 0.5, "g": "north"}], type="rate") == fit.predict([ROW], type="rate")


def test_a_rate_per_trial_keeps_the_offset():
    fit = invent("y | trials(n) ~ 1 + offset(x)", "binomial")
    assert fit.means([{"x": 2}], type="rate") == pytest.approx(expit(fit["b_Intercept"] + 2).mean())


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ x", "poisson"), ("amount ~ x + offset(t)", "gaussian")]
)
def test_a_rate_with_nothing_to_divide_by_is_refused(formula, family):
    with pytest.raises(InputError, match='for the type "mean"'):
        invent(formula, family).predict([ROW], type="rate")


def test_a_formula_for_an_extra_parameter_is_used():
    fit = invent("y ~ 1", "zero_inflated_poisson", parameter_formulas={"zi": "~ x + (1 | g)"})
    zi = expit(fit["b_zi_Intercept"] + 0.5 * fit["b_zi_x"] + fit["r_g__zi[north,Intercept]"])
    assert fit.means([ROW]) == pytest.approx(((1 - zi) * np.exp(fit["b_Intercept"])).mean())


@pytest.mark.parametrize("zi", [0, 1])
def test_a_constant_at_the_end_of_its_range_gives_finite_figures(zi):
    fit = invent("y ~ 1", "zero_inflated_poisson", fixed={"zi": zi})
    assert fit.means([ROW]) == pytest.approx((1 - zi) * np.exp(fit["b_Intercept"]).mean())
    assert np.isfinite(fit.loo().document("loo")["elpd"])


@pytest.mark.parametrize(
    "formula", ["y ~ scale(x) + f + (1 + x | g)", "y ~ s(x) + poly(t, 2) + f", "y ~ 0 + f"]
)
def test_a_row_alone_is_the_same_as_in_any_batch(formula):
    fit, rows = invent(formula, "poisson"), table(100, seed=1)
    together = fit.means(rows)
    assert fit.means(rows.reverse())[::-1] == pytest.approx(together, rel=1e-12)
    for row in (0, 41, 98):
        assert fit.means(rows[row]) == pytest.approx(together[row], rel=1e-12)


def test_outcomes_follow_the_seed_and_equal_rows_are_independent():
    fit = of_family("poisson")
    first = fit.predict([ROW] * 40, type="outcome")
    assert first == fit.predict([ROW] * 40, type="outcome", seed=1)
    assert first != fit.predict([ROW] * 40, type="outcome", seed=2)
    assert len({(each.mean, each.sd) for each in first}) == 40


def test_thresholds_tell_above_from_at_least():
    fit = invent("y ~ 1", "poisson", fixed={"b_Intercept": 0})
    chances = {
        direction: fit.predict([ROW], type="outcome", threshold={"direction": direction, "value": 1})[
            0
        ].p_threshold
        for direction in ("above", "at_least", "below", "at_most")
    }
    low, high = np.exp(-1), 2 * np.exp(-1)
    expected = {"above": 1 - high, "at_least": 1 - low, "below": low, "at_most": high}
    assert chances == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    "name", ["poisson", "zero_inflated_negbinomial", "hurdle_poisson", "hurdle_negbinomial"]
)
@pytest.mark.parametrize("type", ["mean", "outcome"])
def test_a_very_wide_posterior_gives_no_nan(name, type):
    wide = np.random.default_rng(0).normal(0, 400, (4, 1000))
    answer = invent("y ~ 1", name, fixed={"b_Intercept": wide}).answer([ROW], type=type, quantiles=[0.1, 1])
    assert not any(word in answer.model_dump_json() for word in ("NaN", "Infinity"))
    assert answer.data[0].lower >= 0


@pytest.mark.parametrize(("spread", "codes"), [(1, []), (10, ["unstable_mean"]), (400, ["unstable_mean"])])
def test_a_mean_that_one_draw_decides_is_flagged(spread, codes):
    draws = np.random.default_rng(0).normal(-spread, spread, (4, 1000))
    answer = invent("y ~ 1", "poisson", fixed={"b_Intercept": draws}).answer([ROW])
    assert [finding.code for finding in answer.findings] == codes


def test_kept_columns_and_extrapolation_come_with_the_answer():
    rows = [ROW | {"id": "=A1"}, ROW | {"id": None, "x": 50.0, "t": 6}]
    answer = of_family("poisson").answer(rows, keep="id")
    assert [each.keep for each in answer.data] == [{"id": "=A1"}, {"id": None}]
    [finding] = answer.findings
    assert (finding.code, "'x'" in finding.detail) == ("extrapolation", True)
    with pytest.raises(InputError, match="Did you mean 'id'"):
        of_family("poisson").predict(rows, keep=["ID"])


@pytest.mark.parametrize("options", [{"by": ["g"]}, {"aggregate": "sum", "keep": ["g"]}, {"quantiles": [95]}])
def test_options_that_contradict_each_other_are_refused(options):
    with pytest.raises(ValidationError):
        PredictionOptions(**options)


def test_an_unseen_level_is_named():
    with pytest.raises(InputError, match="'z'"):
        invent("y ~ f", "poisson").predict(pl.DataFrame({"f": ["a", "z"]}), new_groups="sample")


@pytest.mark.parametrize(
    ("formula", "family", "column", "far"),
    [
        ("y ~ offset(log(t))", "poisson", "t", 120),
        ("y ~ offset(log(t * w / 365))", "poisson", "t", "120"),
        ("y ~ offset(t)", "poisson", "t", 7),
        ("y | trials(n) ~ 1", "binomial", "n", 440),
    ],
)
def test_a_size_far_above_the_largest_fitted_is_an_extrapolation(formula, family, column, far):
    fit, usual = invent(formula, family), {"t": 4, "w": 3, "n": 20}

    def flagged(row, **options):
        return [each.detail for each in fit.answer([row], **options).findings if each.code == "extrapolation"]

    [detail] = flagged(usual | {column: far})
    assert f"'{column}'" in detail
    assert flagged(usual) == flagged(usual | {column: far}, type="rate") == []


def test_a_sum_of_logarithms_is_not_passed_off_as_a_total():
    def codes(response, **options):
        return [each.code for each in invent(f"{response} ~ x", "gaussian").answer([ROW], **options).findings]

    assert codes("log(amount)", aggregate="sum") == ["transformed_total"]
    assert codes("log(amount)") == codes("amount / 1000", aggregate="sum") == []
