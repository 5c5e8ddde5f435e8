"""Every answer about censored outcomes, from real fits, against scipy or the truth."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from harness.real_data import shared_file
from harness.running import ask, draws, effect, faults, run
from harness.survival import HAZARD_RATIO, follow_up, inspected
from riskfit.analyses import all_kinds
from riskfit.analyses.regression.groups.plots import funnel
from riskfit.analyses.regression.report import regression_report
from riskfit.analyses.regression.survival.curves import survival
from riskfit.errors import InputError
from riskfit.jobs import Task

FORMULA = "time | cens(censored) ~ treated + age"


@cache
def fitted(hazard="rising", family="weibull", rows=600):
    return run(follow_up(np.random.default_rng(1), hazard, rows, longest=2.5), FORMULA, family)


def scipys(job, table):
    """The fitted Weibull of each row under each draw."""
    slopes = sum(table[name].to_numpy()[:, None] * draws(job, f"b_{name}") for name in ("treated", "age"))
    shape = draws(job, "shape")
    return stats.weibull_min(
        shape, scale=np.exp(draws(job, "b_Intercept") + slopes) / special.gamma(1 + 1 / shape)
    )


def covers(estimate, truth):
    return estimate.lower < truth < estimate.upper


def test_effects_give_the_time_ratio_the_hazard_ratio_and_the_risk_by_a_time():
    job = fitted()
    found, slope = effect(job, "treated", risk_by=0.8), draws(job, "b_treated")
    assert found.time_ratio.mean == pytest.approx(np.exp(slope).mean()) == effect(job, "treated").ratio.mean
    assert found.hazard_ratio.mean == pytest.approx(np.exp(-slope * draws(job, "shape")).mean())
    assert covers(found.hazard_ratio, HAZARD_RATIO)
    assert found.at_to.mean == pytest.approx(scipys(job, job.table().with_columns(treated=1)).cdf(0.8).mean())
    assert not faults(job)


def test_no_one_ratio_is_given_where_the_predictor_changes_the_shape():
    job = run(fitted().table(), FORMULA, "weibull", parameter_formulas={"shape": "~ treated"})
    assert (effect(job, "treated").hazard_ratio, effect(job, "treated").time_ratio) == (None, None)
    assert effect(job, "age").hazard_ratio.median > 1


def test_predictions_give_each_rows_median_and_risk_with_no_censoring_column():
    job, rows = fitted(), pl.DataFrame({"treated": [0, 1], "age": [0.5, -1.0]})
    for options, expected in [
        ({"type": "median"}, scipys(job, rows).median()),
        ({"type": "risk", "risk_by": 0.5}, scipys(job, rows).cdf(0.5)),
    ]:
        found = ask(job, "prediction", rows, **options).data
        assert [each.mean for each in found] == pytest.approx(expected.mean(axis=1))


def test_curves_and_medians_are_the_models_average_beside_kaplan_meier():
    job = fitted()
    for curve in survival(job, "treated", [0.5, 1]).data:
        rows = job.table().filter(treated=curve.band)
        own, model = (
            stats.ecdf(stats.CensoredData.right_censored(rows["time"], rows["censored"])).sf,
            scipys(job, rows),
        )
        assert curve.events == (~rows["censored"]).sum()
        assert curve.observed_median == own.quantiles[own.probabilities <= 0.5][0]
        assert model.sf(curve.median.mean).mean() == pytest.approx(0.5, abs=0.003)
        for point in curve.times:
            assert point.kaplan_meier.value == pytest.approx(own.evaluate(point.time))
            assert point.survival.mean == pytest.approx(model.sf(point.time).mean(), abs=0.003)
            assert point.at_risk == (rows["time"] >= point.time).sum()


def test_a_large_table_s_curve_comes_from_rows_that_stand_for_it():
    job = fitted(rows=2500)
    found = survival(job, times=[0.8])
    assert found.notes
    expected = scipys(job, job.table()).cdf(0.8).mean(axis=0)
    assert found.data[0].times[0].risk.mean == pytest.approx(expected.mean(), abs=0.2 * expected.std())


def test_loo_and_folds_score_a_censored_row_by_its_chance_of_lasting():
    job = fitted()
    table, model = job.table(), scipys(job, job.table())
    time = table["time"].to_numpy()[:, None]
    log_likelihood = np.where(table["censored"].to_numpy()[:, None], model.logsf(time), model.logpdf(time))
    expected = -special.logsumexp(-log_likelihood, axis=1, b=1 / log_likelihood.shape[1])
    assert job.results.frame("pointwise")["elpd"].to_numpy() == pytest.approx(expected, abs=0.01)
    kind = all_kinds()["cross_validation"]
    folds = kind.run(Task(table, kind.spec(parent=job.id, folds=3), job.sampler, job))
    assert folds.document("loo")["elpd"] == pytest.approx(expected.sum(), abs=6)
    assert ask(job, "sensitivity").reliable


def test_fits_that_censor_other_rows_cannot_be_compared():
    other = run(fitted().table(), "time | cens(time > 1) ~ treated", "weibull")
    assert other.results.document("fingerprint") != fitted().results.document("fingerprint")
    assert fitted(family="gamma").results.document("fingerprint") == fitted().results.document("fingerprint")


def test_checks_pass_a_sound_model_and_say_what_was_filled_in():
    found = ask(fitted(), "checks", by="site")
    assert found.censored == fitted().table()["censored"].sum()
    assert found.loo_pit.p > 0.05
    assert all(0.02 < each.p < 0.98 for each in found.statistics)
    truth = fitted().table()["true_time"]
    assert [each.observed for each in found.ecdf] == pytest.approx(
        [(truth <= each.value).mean() for each in found.ecdf], abs=0.03
    )


@pytest.mark.parametrize(
    ("hazard", "family"), [("bathtub", "weibull"), ("humped", "weibull"), ("bathtub", "lognormal")]
)
def test_a_wrong_shape_is_found_and_the_flexible_baseline_cures_it(hazard, family):
    job = fitted(hazard, family)
    cured = run(job.table(), **faults(job)["hazard_shape"].next_model)
    assert not faults(cured)
    assert covers(effect(cured, "treated").hazard_ratio, HAZARD_RATIO)
    assert cured.results.document("loo")["elpd"] > job.results.document("loo")["elpd"] + 5
    assert all(
        covers(each.kaplan_meier, each.survival.median)
        for each in survival(cured).data[0].points
        if each.at_risk > 10
    )


def test_hazards_that_cross_are_found_and_the_next_model_follows_them():
    rng, treated = np.random.default_rng(7), np.arange(600) % 2
    shapes = np.array([1.8, 0.7])
    times, ends = rng.weibull(shapes[treated]), rng.uniform(0, 4, 600)
    table = pl.DataFrame({"time": np.minimum(times, ends), "censored": times > ends, "treated": treated})
    job = run(table, "time | cens(censored) ~ treated", "piecewise_weibull")
    cured = run(table, **faults(job)["non_proportional_hazards"].next_model)
    assert not faults(cured)
    for time in (0.3, 1.5):
        truth = np.diff(stats.weibull_min.cdf(time, shapes))[0]
        assert covers(effect(cured, "treated", risk_by=time).difference, truth)


def test_the_next_models_lead_from_proportional_hazards_to_a_true_lognormal():
    rng, treated = np.random.default_rng(8), np.arange(800) % 2
    times, ends = rng.lognormal(1.5 * treated, 0.8), rng.uniform(0, 20, 800)
    table = pl.DataFrame({"time": np.minimum(times, ends), "censored": times > ends, "treated": treated})
    job = run(table, "time | cens(censored) ~ treated", "piecewise_weibull")
    for code in ("non_proportional_hazards", "hazard_shape"):
        job = run(table, **faults(job)[code].next_model)
    assert not faults(job)
    truth = np.diff(stats.norm.cdf(np.log(4), [0, 1.5], 0.8))[0]
    assert covers(effect(job, "treated", risk_by=4).difference, truth)


def test_only_a_median_past_the_follow_up_is_said_to_be_out_of_sight():
    job = run(follow_up(np.random.default_rng(1), "level", 300, longest=1), FORMULA, "weibull")
    for age, is_late in ((3.0, False), (-2.0, True)):
        found = ask(job, "prediction", pl.DataFrame({"treated": [1], "age": [age]}), type="median")
        assert ("beyond_follow_up" in {each.code for each in found.findings}) == is_late


def test_times_known_only_between_inspections_give_the_truth_and_are_checked():
    table = inspected(follow_up(np.random.default_rng(2), "bathtub", 1500), 0.2)
    job = run(table, "time | cens(code, end) ~ treated + age", "weibull")
    cured = run(table, **faults(job)["hazard_shape"].next_model)
    assert not faults(cured)
    assert covers(effect(cured, "treated").hazard_ratio, HAZARD_RATIO)
    assert "At any moment, the event is" in " ".join(regression_report(cured).answer)


def test_times_that_were_rounded_up_are_offered_as_intervals():
    table = follow_up(np.random.default_rng(2), "level", 600).with_columns(last=1 + pl.col("site") % 5)
    month = (2 * pl.col("true_time")).ceil()
    job = run(
        table.with_columns(time=pl.min_horizontal(month, "last"), censored=month > pl.col("last")),
        FORMULA,
        "weibull",
    )
    cured = run(job.table(), **faults(job)["hazard_shape"].next_model)
    assert not faults(cured)
    assert draws(cured, "shape").mean() == pytest.approx(1, abs=0.1)


def test_follow_up_with_no_events_bounds_the_risk():
    job = run(fitted().table().head(200).with_columns(censored=True), "time | cens(censored) ~ 1", "weibull")
    assert "constant_response" in faults(job)
    assert survival(job, times=[0.5]).data[0].times[0].risk.upper < 3 / 100


def test_a_league_table_compares_risks_and_is_not_misled_by_short_follow_up():
    rng = np.random.default_rng(3)
    table = follow_up(rng, "level", 1200, sites=12)
    site, true_time = table["site"].to_numpy(), table["true_time"].to_numpy()
    true_time = true_time / np.where(site == 0, 3, 1)
    ends = rng.uniform(0, np.where(site == 1, 0.4, 4))
    table = table.with_columns(time=np.minimum(true_time, ends), censored=true_time > ends)
    job = run(table, f"{FORMULA} + (1 | site)", "weibull")
    found = ask(job, "groups", group="site", risk_by=0.3)
    assert {each.level: each.outlier for each in found.data if each.outlier} == {"0": "high"}
    assert found.data[0].rank.median == 1
    rows = table.filter(site=1)
    own = stats.ecdf(stats.CensoredData.right_censored(rows["time"], rows["censored"])).cdf.evaluate(0.3)
    assert (found.data[1].raw, found.data[1].observed) == (pytest.approx(own), None)
    assert sum(each.excess.mean for each in found.data) == pytest.approx(0, abs=3)
    with pytest.raises(InputError, match="censoring hides"):
        funnel(job, "site")


def capped(counts):
    return [str(each) if each < 5 else "5+" for each in counts]


def test_a_capped_count_gives_the_true_slope_and_mean_where_the_cap_would_not():
    rng = np.random.default_rng(4)
    x = rng.integers(0, 2, 1500)
    y = rng.poisson(np.exp(0.9 + 0.7 * x))
    job = run(
        pl.DataFrame({"y": capped(y), "x": x, "site": np.arange(1500) % 6}), "y ~ x + (1 | site)", "poisson"
    )
    found = effect(job, "x")
    assert covers(found.ratio, np.exp(0.7))
    assert covers(found.at_to, np.exp(1.6))
    assert not faults(job)
    league = ask(job, "groups", group="site")
    assert (league.overall, league.data[0].raw) == (pytest.approx(y.mean(), rel=0.03), None)
    assert f"y is at most 4 is {(y <= 4).mean():.1%}" in regression_report(job).answer[0]


def test_overdispersion_shows_through_a_cap_and_its_remedy_is_censored_too():
    rng = np.random.default_rng(5)
    job = run(pl.DataFrame({"y": capped(rng.negative_binomial(1.5, 0.35, 800))}), "y ~ 1", "poisson")
    cured = run(job.table(), **faults(job)["overdispersion"].next_model)
    assert not faults(cured)
    assert np.exp(draws(cured, "b_Intercept")).mean() == pytest.approx(1.5 * 0.65 / 0.35, rel=0.1)


def test_amounts_below_a_detection_limit_are_not_called_times():
    amounts = np.random.default_rng(6).lognormal(0, 1, 400)
    job = run(
        pl.DataFrame({"ppm": [f"{each:.3f}" if each > 0.8 else "<0.8" for each in amounts]}),
        "ppm ~ 1",
        "lognormal",
    )
    assert draws(job, "sigma").mean() == pytest.approx(1, abs=0.12)
    assert not faults(job)
    assert "probability that ppm is at most" in regression_report(job).answer[0]
    with pytest.raises(InputError, match="times to an event"):
        survival(job)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_melanoma_agrees_with_brms_and_its_mean_is_said_to_be_out_of_sight(seed):
    case = json.loads(shared_file("reference/more_cases.json").read_text())["melanoma_weibull"]
    reference = json.loads(shared_file("reference/melanoma_weibull.json").read_text())
    job = run(pl.read_csv(shared_file(f"data/{case['data']}")), seed=seed, **case["model"])
    for ours, theirs in zip(
        job.results.document("summary")["parameters"], reference["parameters"], strict=True
    ):
        assert (ours["mean"], ours["sd"]) == pytest.approx(
            (theirs["mean"], theirs["sd"]), abs=0.1 * theirs["sd"]
        )
    assert job.results.document("loo")["elpd"] == pytest.approx(reference["elpd_loo"], abs=0.5)
    assert "beyond_follow_up" in {each.code for each in effect(job, "ulcer").findings}
    assert "beyond_follow_up" not in {each.code for each in effect(job, "ulcer", risk_by=1825).findings}
