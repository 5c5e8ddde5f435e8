"""Fits with imputed values, held against the truth, a closed form and the same rows with no gaps."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from scipy.special import expit

from harness.real_data import shared_file
from harness.registries import by_outcome, with_gaps
from harness.running import ask, effect, findings, fitted, parameters
from riskfit.analyses.regression.survival.curves import survival
from riskfit.errors import InputError
from riskfit.posterior.comparison import compare
from riskfit.posterior.imputations import stored_imputations

LINE = {"formula": "y ~ x", "family": "gaussian", "missing": "impute"}


def line(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    y = x + rng.normal(size=rows)
    return pl.DataFrame({"x": x, "y": y}), by_outcome(rng, y)


@pytest.fixture(scope="module")
def job():
    whole, gaps = line()
    return fitted(with_gaps(whole, x=gaps), **LINE)


def holds(own, truth):
    return abs(own["mean"] - truth) < 3 * own["sd"]


def imputed(job, name):
    return stored_imputations(job.results).values[name].drop_nulls()


def test_the_slope_its_sd_and_the_score_are_those_of_the_observed_datas_likelihood(job):
    whole, gaps = line()
    x, y = whole.to_numpy().T

    def of_outcomes(a, b, sigma, centre, spread):
        blind = stats.norm.logpdf(y, a + b * centre, np.hypot(sigma, b * spread))
        return np.where(gaps, blind, stats.norm.logpdf(y, a + b * x, sigma))

    def deviance(point):
        return -of_outcomes(*point).sum() - stats.norm.logpdf(x[~gaps], *point[3:]).sum()

    best = optimize.minimize(deviance, [0, 1, 1, 0, 1]).x
    steps = 1e-3 * np.eye(5)
    curvature = [
        [sum(s * t * deviance(best + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps]
        for b in steps
    ]
    sd, own = np.sqrt(np.linalg.inv(np.array(curvature) / 4e-6)[1, 1]), parameters(job)["b_x"]
    assert own["mean"] == pytest.approx(best[1], abs=0.6 * sd)
    # A few imputations are spread further apart on purpose, and many need not be. One seed's spread is noisy.
    others = [parameters(fitted(job.table(), seed, **LINE))["b_x"]["sd"] for seed in range(2, 8)]
    assert sd < np.mean([own["sd"], *others]) < 1.3 * sd
    many = fitted(with_gaps(whole, x=gaps), **LINE, imputations=100)
    assert parameters(many)["b_x"]["sd"] == pytest.approx(sd, rel=0.15)
    assert own["owed_to_gaps"] == pytest.approx(
        1 - parameters(fitted(whole, **LINE))["b_x"]["sd"] / own["sd"], abs=0.08
    )
    assert job.results.document("loo")["elpd"] == pytest.approx(of_outcomes(*best).sum() - 3, abs=12)
    assert job.results.document("diagnostics")["targets_met"]
    assert not holds(parameters(fitted(job.table(), **LINE | {"missing": "drop"}))["b_x"], 1)


def test_the_same_seed_gives_the_same_draws(job):
    assert fitted(job.table(), **LINE).results.frame("draws").equals(job.results.frame("draws"))


def test_an_imputed_placebo_wins_no_comparison():
    whole, gaps = line()
    table = with_gaps(whole.with_columns(x=whole["x"].shuffle(1)), x=gaps)
    scores = {formula: fitted(table, **LINE | {"formula": formula}).results for formula in ("y ~ x", "y ~ 1")}
    assert compare(scores).best != "y ~ x"


def test_pbc_agrees_with_mice():
    table = pl.read_csv(shared_file("data/pbc.csv"), null_values="NA")
    job = fitted(
        table, formula="status == 2 ~ age + log(chol) + log(copper)", family="bernoulli", missing="impute"
    )
    for own, expected in zip(list(parameters(job).values())[1:], (0.066, 0.82, 1.12), strict=True):
        assert own["mean"] == pytest.approx(expected, abs=0.4 * own["sd"])
    assert imputed(job, "chol").min() > 0
    assert job.results.document("summary")["rows_used"] == 418


def test_a_shift_moves_the_same_imputed_values_and_no_known_one(job):
    moved = fitted(job.table(), **LINE, missing_shift={"x": 2})
    assert (imputed(moved, "x") - imputed(job, "x")).to_numpy() == pytest.approx(2)
    assert parameters(moved)["b_Intercept"]["upper"] < parameters(job)["b_Intercept"]["lower"]
    assert "missing_shifted" in findings(moved)
    with pytest.raises(InputError, match="no data can tell"):
        compare({"a": job.results, "b": moved.results})


def test_a_shift_leaves_every_term_defined():
    rng = np.random.default_rng(1)
    low = rng.uniform(1, 5, 300)
    table = pl.DataFrame({"low": low, "high": low + rng.exponential(size=300), "y": rng.normal(size=300)})
    table = with_gaps(table, high=rng.random(300) < 0.3)
    job = fitted(table, **LINE | {"formula": "y ~ log(high - low) + log(high)"}, missing_shift={"high": -3})
    filled = stored_imputations(job.results).completed(table, None, 7)
    assert (filled["high"] > filled["low"]).all()


def test_categories_follow_an_interaction_and_their_odds_can_be_shifted():
    rng = np.random.default_rng(2)
    old, drunk = rng.random((2, 1500)) < [[0.5], [0.3]]
    y = rng.normal(np.where(old, 1.5, -1.5) * drunk)
    table = pl.DataFrame({"old": old, "drink": np.where(drunk, "yes", "no"), "y": y})
    table, model = with_gaps(table, drink=by_outcome(rng, y)), LINE | {"formula": "y ~ old * drink"}
    job, moved = fitted(table, **model), fitted(table, **model, missing_shift={"drink": {"yes": 2}})
    assert holds(parameters(job)["b_old[true]:drink[yes]"], 3)
    assert (imputed(moved, "drink") == "yes").mean() > (imputed(job, "drink") == "yes").mean() + 0.15
    split = effect(job, "old", False, True, by=["drink"])
    assert [(each.by["drink"], each.rows) for each in split.data] == table["drink"].value_counts().sort(
        "drink", nulls_last=True
    ).rows()


def test_a_trait_of_the_groups_is_imputed_once_for_each():
    rng = np.random.default_rng(3)
    g, size = np.arange(800) % 80, rng.normal(size=80)
    y = (size + rng.normal(0, 0.5, 80))[g] + rng.normal(size=800)
    gaps = by_outcome(rng, np.bincount(g, y))[g] | (rng.random(800) < 0.1)
    table = with_gaps(pl.DataFrame({"g": g, "x": size[g], "y": y}), x=gaps)
    job = fitted(table, **LINE | {"formula": "y ~ x + (1 | g)"})
    assert stored_imputations(job.results).completed(table).select("g", "x").n_unique() == 80
    assert holds(parameters(job)["b_x"], 1)
    assert holds(parameters(job)["sd_g__Intercept"], 0.5)


def test_a_hospital_that_records_no_severity_gets_the_doubt_and_not_the_blame():
    rng = np.random.default_rng(4)
    g = np.arange(3000) % 20
    x = rng.normal(np.where(g == 0, 1.3, rng.normal(0, 0.7, 20)[g]))
    whole = pl.DataFrame({"g": g, "x": x, "y": rng.random(3000) < expit(x - 1 + rng.normal(0, 0.3, 20)[g])})
    model = {"formula": "y ~ x + (1 | g)", "family": "bernoulli", "missing": "impute"}
    known, blind = (
        ask(fitted(each, **model), "groups", group="g").data for each in (whole, with_gaps(whole, x=g == 0))
    )
    assert blind[0].expected.sd > 2 * known[0].expected.sd
    assert blind[0].standardised_ratio.sd > 1.15 * known[0].standardised_ratio.sd
    assert blind[0].outlier is None


def test_an_average_carries_the_doubt_of_the_imputed_values():
    rng = np.random.default_rng(5)
    x, treated = rng.normal(size=1000), rng.random(1000) < 0.5
    whole = pl.DataFrame({"x": x, "treated": treated, "y": 3 * x + rng.normal(size=1000)})
    job = fitted(with_gaps(whole, x=rng.random(1000) < 0.4), **LINE | {"formula": "y ~ x + treated"})
    found = effect(job, "treated", False, True)
    # Whatever fills the gaps, the model's average over its own rows is that of their outcomes.
    assert (found.at_from.mean + found.at_to.mean) / 2 == pytest.approx(whole["y"].mean(), abs=0.005)
    assert found.owed_to_gaps == pytest.approx(parameters(job)["b_treated[true]"]["owed_to_gaps"])


def test_rows_with_no_outcome_are_left_out_and_a_groups_mean_follows_the_values():
    whole, gaps = line()
    table = with_gaps(whole.with_columns(g=np.arange(600) % 12), x=gaps, y=np.arange(600) < 30)
    job = fitted(table, **LINE | {"formula": "y ~ x + group_mean(x, g) + (1 | g)"})
    assert job.results.document("summary")["rows_used"] == 570
    assert "30 lack 'y'" in findings(job)["rows_dropped"]["detail"]
    filled = stored_imputations(job.results).completed(table).drop_nulls("y")
    [means] = [
        each["means"] for each in job.results.document("design")["variables"].values() if each["means"]
    ]
    assert means["by_level"]["3"] == pytest.approx([filled.filter(g=3)["x"].mean()])


@pytest.mark.parametrize(
    ("columns", "changes", "words"),
    [
        ({}, {"missing": "error"}, r'Values are missing.*\. Set missing to "impute"'),
        ({"x": pl.when(pl.int_range(600) < 5).then("x")}, {}, "known in only"),
        ({"w": 2}, {"formula": "y | weights(w) ~ x"}, "a weight above 1"),
        ({"x": (pl.col("x") * 100).round()}, {"formula": "y ~ (1 | x)"}, "the limit is 50"),
        ({"x": (pl.col("x") * 5).round()}, {"formula": "y ~ rw1(x)"}, "over time"),
        ({}, {"missing_shift": {"y": 1}}, "not a predictor with gaps"),
        ({}, {"missing_shift": {"x": {"a": 1}}}, "is a number"),
        ({"x": pl.col("x") > 0}, {"missing_shift": {"x": 1}}, "log odds"),
        ({"x": pl.col("x") > 0}, {"missing_shift": {"x": {"maybe": 1}}}, "no level 'maybe'"),
        ({}, {"missing": "drop", "missing_shift": {"x": 1}}, "Only imputed"),
        ({}, {"prior_only": True}, "uses the outcome"),
    ],
)
def test_what_cannot_be_imputed_is_refused_with_the_reason(job, columns, changes, words):
    with pytest.raises(InputError, match=words):
        fitted(job.table().with_columns(**columns), **LINE | changes)


def test_a_censored_time_informs_the_values_and_has_its_curves():
    rng = np.random.default_rng(6)
    x, limit = rng.normal(size=1200), rng.exponential(2, 1200)
    time = np.exp(0.6 * x) * rng.weibull(1.5, 1200)
    table = pl.DataFrame({"x": x, "t": np.minimum(time, limit), "c": (time > limit) * 1})
    table = with_gaps(table, x=by_outcome(rng, np.log(table["t"].to_numpy())))
    model = {"formula": "t | cens(c) ~ x", "family": "weibull"}
    job = fitted(table, **model, missing="impute")
    assert holds(parameters(job)["b_x"], 0.6)
    assert not holds(parameters(fitted(table, **model, missing="drop"))["b_x"], 0.6)
    assert survival(job, times=[1]).data[0].times[0].risk.mean == pytest.approx((time < 1).mean(), abs=0.03)
    assert effect(job, "x", 0, 1).time_ratio.median == pytest.approx(np.exp(parameters(job)["b_x"]["median"]))
