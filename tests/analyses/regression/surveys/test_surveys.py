"""Fits to surveys, held against the design-based closed forms."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from harness.real_data import shared_file
from harness.registries import DESIGN, design_variance, population, sandwich, survey_of
from harness.running import ask, effect, findings, fitted, parameters
from harness.simulation import predictors, spec_for, with_response
from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.predictions.predict import predict
from riskfit.analyses.regression.report import regression_report
from riskfit.analyses.regression.surveys.correction import correct
from riskfit.analyses.regression.survival.curves import survival
from riskfit.errors import InputError
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.comparison import compare

MODEL = {"formula": "hurt ~ speed + belted + rural", "family": "bernoulli", "survey": DESIGN}


@pytest.fixture(scope="module")
def people():
    return population(np.random.default_rng(0))


@pytest.fixture(scope="module")
def sample(people):
    return survey_of(np.random.default_rng(1), people, counties=12)


@pytest.fixture(scope="module")
def job(sample):
    return fitted(sample, **MODEL)


def columns(table, *names):
    return [table[name].to_numpy() * 1.0 for name in names]


def figures(job, key):
    return np.array([each[key] for each in parameters(job).values()])


def test_estimates_and_sds_are_the_sandwichs(job, sample):
    x = np.column_stack([np.ones(sample.height), *columns(sample, "speed", "belted", "rural")])
    slopes, errors = sandwich(x, *columns(sample, "hurt", "weight", "stratum", "county"))
    assert np.abs((figures(job, "mean") - slopes) / errors).max() < 0.2
    assert figures(job, "sd") == pytest.approx(errors, rel=0.08)
    assert "72 clusters in 6 strata (66 degrees" in findings(job)["survey_design"]["detail"]


def test_the_unit_of_the_weights_changes_nothing(job, sample):
    other = fitted(sample.with_columns(pl.col("weight") * 2.0**-20), **MODEL)
    assert figures(other, "sd") == pytest.approx(figures(job, "sd"), rel=1e-6)


def test_nass_has_the_sds_of_the_closed_form_and_rounded_weights_are_noticed():
    table = pl.read_csv(shared_file("data/nasscds.csv"), null_values="NA")
    table = table.with_columns(psu=pl.col("caseid").str.split(":").list.first().cast(pl.Int64))
    model = {"formula": "dead ~ dvcat + seatbelt + airbag", "family": "bernoulli", "event": "dead"}
    job = fitted(table, **model, survey={"weights": "weight", "clusters": "psu"})
    x = [table["dvcat"] == level for level in ("10-24", "25-39", "40-54", "55+")]
    x = np.column_stack([np.ones(table.height), *x, table["seatbelt"] == "none", table["airbag"] == "none"])
    y, (weights, psu) = (table["dead"] == "dead").to_numpy() * 1.0, columns(table, "weight", "psu")
    slopes, errors = sandwich(x, y, weights, 0 * psu, psu)
    assert errors[5] == pytest.approx(0.18, abs=0.001)
    assert figures(job, "sd") == pytest.approx(errors, rel=0.2)
    assert np.abs((figures(job, "median") - slopes) / errors).max() < 0.3

    model["formula"] = "dead | weights(round(weight)) ~ seatbelt"
    [warning] = [
        x for x in build_design(table, RegressionSpec(**model)).findings if x.code == "sampling_weights"
    ]
    assert (warning.next_model["formula"], warning.next_model["survey"]) == (
        "dead ~ seatbelt",
        {"weights": "weight"},
    )


def test_a_table_of_counts_is_not_taken_for_a_survey():
    table = pl.DataFrame({"y": [0, 1, 0, 1], "x": ["a", "a", "b", "b"], "weight": [900, 30, 500, 40]})
    assert not build_design(
        table, RegressionSpec(formula="y | weights(weight) ~ x", family="bernoulli")
    ).findings


def test_averages_are_weighted_and_carry_the_doubt_of_which_rows_were_drawn(job, sample):
    y, weights, *design = columns(sample, "hurt", "weight", "stratum", "county")
    share = np.average(y, weights=weights)
    rows = (job.results, sample)
    [mean], [total] = (predict(*rows, PredictionOptions(aggregate=how), 1).data for how in ("mean", "sum"))
    assert (mean.mean, total.mean) == pytest.approx([share, weights @ y], rel=0.02)
    assert mean.sd == pytest.approx(
        design_variance(weights * (y - share) / weights.sum(), *design) ** 0.5, rel=0.08
    )
    assert total.sd == pytest.approx(design_variance(weights * y, *design) ** 0.5, rel=0.08)

    # The margin's closed form, by a jackknife over the clusters.
    x = np.column_stack([np.ones(len(y)), *columns(sample, "speed", "belted", "rural")])

    def margin(own):
        slopes = sandwich(x, y, own, 0 * y, np.arange(len(y)) % 2)[0]
        return np.average(expit((x * [1, 1, 0, 1]) @ slopes), weights=own)

    left_out = [
        margin(weights * np.where(design[0] == c // 60, 12 / 11 * (design[1] != c), 1))
        for c in np.unique(design[1])
    ]
    found = effect(job, "belted", False, True).at_from
    assert found.mean == pytest.approx(margin(weights), rel=0.02)
    assert found.sd == pytest.approx(
        np.sqrt(11 / 12 * np.sum((np.array(left_out) - margin(weights)) ** 2)), rel=0.1
    )


def test_totals_need_the_whole_design_or_none_of_it(job, sample):
    options = PredictionOptions(aggregate="sum")
    with pytest.raises(InputError, match="lack 'county'"):
        predict(job.results, sample.drop("county"), options, 1)
    with pytest.raises(InputError, match="outcomes of the whole population"):
        predict(job.results, sample, PredictionOptions(aggregate="sum", type="outcome"), 1)
    assert predict(job.results, sample.drop("weight"), options, 1).data[0].mean < sample.height


def test_a_predictor_of_the_clusters_alone_wins_no_comparison_by_their_luck(job, sample):
    noise = np.random.default_rng(2).normal(size=(360, 6))[sample["county"].to_numpy()]
    table = sample.with_columns(**{f"n{at}": each for at, each in enumerate(noise.T)})
    padded = fitted(table, **MODEL | {"formula": f"{MODEL['formula']} + n0 + n1 + n2 + n3 + n4 + n5"})
    bare = fitted(table, **MODEL | {"formula": "hurt ~ rural"})
    assert compare({"true": job.results, "padded": padded.results}).best != "padded"
    assert compare({"true": job.results, "bare": bare.results}).best == "true"
    with pytest.raises(InputError, match="designs differ"):
        compare({"true": job.results, "plain": fitted(table, **MODEL | {"survey": None}).results})


def test_a_tight_prior_keeps_its_say(job, sample):
    own = parameters(job)["b_rural[true]"]
    held = parameters(fitted(sample, **MODEL, priors={"b_rural": f"normal(-0.2, {own['sd']})"}))[
        "b_rural[true]"
    ]
    assert held["mean"] == pytest.approx((own["mean"] - 0.2) / 2, abs=0.25 * own["sd"])
    assert held["sd"] == pytest.approx(own["sd"] / 2**0.5, rel=0.12)


def test_a_level_with_no_events_is_not_taken_for_certain(sample):
    table = sample.with_columns(rare=(pl.col("hurt") == 0) & (pl.int_range(pl.len()) % 100 == 0))
    own = parameters(fitted(table, **MODEL | {"formula": "hurt ~ speed + rare"}))["b_rare[true]"]
    assert own["sd"] > 1.5
    # The hurt were drawn at one rate whatever their level, so the unweighted slope is the right one.
    plain = parameters(fitted(table, formula="hurt ~ speed + rare", family="bernoulli"))["b_rare[true]"]
    assert plain["upper"] - 0.3 < own["upper"] < plain["upper"] + 2


def test_more_parameters_than_clusters_leave_no_direction_certain(people):
    table = survey_of(np.random.default_rng(3), people, counties=2, share=0.2)
    job = fitted(table, **MODEL | {"formula": "hurt ~ speed + factor(region)"})
    alone = fitted(
        table, **MODEL | {"formula": "hurt ~ speed + factor(region)", "survey": {"weights": "weight"}}
    )
    spreads = [np.linalg.eigvalsh(np.cov(x.results.frame("draws").to_numpy()[:, 2:].T)) for x in (job, alone)]
    assert (spreads[0] > 0.8 * spreads[1]).all()
    assert findings(job)["survey_design"]["severity"] == "warning"


def test_a_trait_of_one_cluster_gets_a_wide_interval_and_a_warning(sample):
    table = sample.with_columns(law=pl.col("county") == sample["county"][0])
    job = fitted(table, **MODEL | {"formula": "hurt ~ speed + law"})
    assert "b_law[true]" in findings(job)["few_clusters"]["detail"]
    assert parameters(job)["b_law[true]"]["sd"] > 0.8


def test_groups_that_cross_the_clusters_have_a_league_table_with_no_verdicts(sample):
    job = fitted(sample, **MODEL | {"formula": "hurt ~ s(speed) + belted + (1 | region)"})
    own = parameters(job)["sd_region__Intercept"]
    assert own["lower"] < 0.5 < own["upper"] < 0.9
    league = ask(job, "groups", group="region")
    assert sum(each.size for each in league.data) == pytest.approx(sample["weight"].sum())
    assert {each.outlier for each in league.data} == {None}
    assert "no_outlier_test" in [each.code for each in league.findings]


def test_correlations_and_rho_are_corrected_within_their_limits(sample, monkeypatch):
    before = {}

    def spy(influence, seed):
        before.update(zip(influence.draws.names, influence.draws.of(influence.draws.names), strict=True))
        return correct(influence, seed)

    monkeypatch.setattr("riskfit.analyses.regression.surveys.fit.correct", spy)
    table = sample.with_columns(year=pl.int_range(pl.len()) % 8 + 2001)
    other = fitted(table, **MODEL | {"formula": "hurt ~ belted + ar1(year) + (1 + belted + speed | region)"})
    names = [name for name, each in parameters(other).items() if each["class"] in ("cor", "rho")]
    after = other.results.frame("draws")[names].to_numpy().T
    assert len(names) == 4
    assert np.abs(after).max() < 1
    assert all(
        np.arctanh(x).std() > np.arctanh(before[name]).std() for name, x in zip(names, after, strict=True)
    )
    a, b, c = after[:3]
    assert (1 - a**2 - b**2 - c**2 + 2 * a * b * c > 0).all()


def test_no_finding_speaks_of_pareto_k_or_of_intervals_that_the_design_has_widened(sample):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.3, 30, sample.height) * np.exp(sample["speed"].to_numpy()))
    model = MODEL | {"formula": "n ~ speed", "family": "poisson"}
    other = fitted(sample.with_columns(n=counts), **model)
    found = findings(other)
    assert {"overdispersion", "high_pareto_k"} <= found.keys()
    text = " ".join(each["detail"] + each["advice"] for each in found.values())
    assert "Pareto" not in text
    assert "narrow" not in text


def test_lone_clusters_are_merged_and_zero_weights_keep_their_cluster(sample):
    first, second = sample["county"].unique().sort()[:2]
    table = sample.with_columns(
        stratum=pl.when(pl.col("county") == first).then(9).otherwise("stratum"),
        weight=pl.col("weight") * (pl.col("county") != second),
    )
    [found] = build_design(table, RegressionSpec(**MODEL)).findings
    assert "71 clusters in 6 strata" in found.detail
    assert "1 such stratum had to be merged" in found.detail
    assert "with a weight of zero" in found.detail


@pytest.mark.parametrize(
    ("columns", "changes", "code", "pointer"),
    [
        ({"weight": pl.col("weight") - 100}, {}, "bad_weights", "/survey/weights"),
        ({"weight": pl.lit("a")}, {}, "wrong_type", "/survey/weights"),
        ({"weight": pl.lit(0)}, {}, "no_rows", "/formula"),
        ({"county": pl.when("belted").then("county")}, {}, "missing_values", "/survey/clusters"),
        ({"county": pl.lit(1), "stratum": pl.lit(1)}, {}, "too_few_clusters", "/survey/clusters"),
        ({"county": pl.col("county") % 3, "stratum": pl.lit(1)}, {}, "too_few_clusters", "/survey"),
        ({}, {"survey": {"weights": "wieght"}}, "unknown_column", "/survey/weights"),
        ({}, {"formula": "hurt ~ (1 | county)"}, "group_within_clusters", "/formula"),
        ({}, {"formula": "hurt | weights(weight) ~ 1"}, "bad_option", "/survey"),
        ({}, {"missing": "impute"}, "bad_option", "/missing"),
        ({}, {"priors": {"b": "uniform(-1, 1)"}}, "bad_prior", "/priors"),
    ],
)
def test_a_design_that_can_give_no_interval_is_refused(sample, columns, changes, code, pointer):
    with pytest.raises(InputError) as refusal:
        fitted(sample.with_columns(**columns), **MODEL | changes)
    assert (refusal.value.code, refusal.value.pointer) == (code, pointer)


@pytest.mark.parametrize(
    "family", ["cumulative", "sratio", "zero_inflated_negbinomial", "student", "binomial"]
)
def test_rows_written_twice_in_a_cluster_are_worth_no_more_than_once(family):
    rng = np.random.default_rng(4)
    table = predictors(rng, 1500)
    table = (
        with_response(rng, table, family, 1 + 0.5 * table["x"].to_numpy())
        .with_row_index()
        .with_columns(w=1.5)
    )
    spec = spec_for(family, "x").model_dump()
    once = parameters(fitted(table, **spec))["b_x"]
    twice = fitted(pl.concat([table] * 2), **spec | {"survey": {"weights": "w", "clusters": "index"}})
    assert parameters(twice)["b_x"]["sd"] == pytest.approx(once["sd"], rel=0.15)


def test_censored_times_have_weighted_curves_and_no_limits_that_ignore_the_design(sample):
    rng = np.random.default_rng(5)
    time = np.exp(-sample["hurt"].to_numpy()) * rng.weibull(1.5, sample.height)
    table = sample.with_columns(t=np.minimum(time, 1.2), c=(time > 1.2) * 1)
    job = fitted(table, formula="t | cens(c) ~ hurt", family="weibull", survey=DESIGN)
    [point], (weights, *design) = survival(job, times=[0.4]).data[0].times, columns(sample, *DESIGN.values())
    share = np.average(time < 0.4, weights=weights)
    error = design_variance(weights * ((time < 0.4) - share) / weights.sum(), *design) ** 0.5
    assert point.risk.mean == pytest.approx(share, abs=2 * error)
    assert 0.6 * error < point.risk.sd < 1.2 * error
    assert point.kaplan_meier.lower is None
    assert "which stand for" in " ".join(regression_report(job).answer)
