import json

import numpy as np
import polars as pl
import pytest

from harness.series import wandering
from riskfit.analyses.change_points.changes import read_changes
from riskfit.analyses.change_points.job import CHANGE_POINT
from riskfit.analyses.change_points.series import ChangePointSpec
from riskfit.analyses.predictions import PredictionOptions
from riskfit.jobs import Sampler, Task
from riskfit.posterior.estimates import Interval


def fit(counts, sizes=1, **spec):
    table = pl.DataFrame({"t": np.arange(len(counts)), "y": counts, "n": sizes})
    return CHANGE_POINT.run(
        Task(table, ChangePointSpec(**{"time": "t", "count": "y"} | spec), Sampler(seed=1, draws=200))
    )


def findings(result):
    return {finding.code: finding for finding in read_changes(result).findings}


def test_overdispersed_counts_lead_from_the_poisson_to_a_spec_that_claims_no_change():
    counts = np.random.default_rng(0).negative_binomial(3, 0.03, 40)
    plain = fit(counts, family="poisson")
    assert read_changes(plain).data
    wider = read_changes(fit(counts, **findings(plain)["overdispersion"].next_model))
    assert (wider.explanation, wider.data, wider.findings) == ("constant", [], [])
    assert wider.rate.lower < 97 < wider.rate.upper


def test_a_forced_change_in_a_constant_series_is_flagged():
    assert "no_evidence_of_change" in findings(fit([20, 23, 18, 21, 19, 22, 20, 17], changes=1))


def predict(result, times, **options):
    rows = pl.DataFrame({"t": times})
    return CHANGE_POINT.prediction.predict(result, rows, PredictionOptions(**options), 1).data


def test_runs_lead_from_the_plain_model_to_one_that_claims_no_change():
    counts = np.random.default_rng(1).poisson(100 + 40 * np.sin(np.arange(96) * np.pi / 6))
    wider = findings(fit(counts, family="poisson"))["autocorrelation"].next_model
    assert read_changes(fit(counts, **wider)).explanation == "wandering"


def test_a_step_smaller_than_the_season_is_found_and_both_are_predicted():
    month = np.arange(72)
    means = 400 * np.where(month % 12 == 6, 2, 1) * np.where(month < 40, 1, 0.75)
    result = fit(np.random.default_rng(4).poisson(means[:60]), season=12)
    found = read_changes(result)
    (change,) = found.data
    assert (change.mode, found.season_probability > 0.99, "cycle" in found.verdict) == (39, True, True)
    assert change.ratio.lower < 0.75 < change.ratio.upper < 0.82
    assert [each.mean for each in predict(result, month[60:])] == pytest.approx(means[60:], rel=0.08)


def test_a_wandering_level_is_followed_and_carried_on_with_growing_doubt():
    rng = np.random.default_rng(5)
    counts = rng.poisson(5000 * np.exp(wandering(rng, 60, 0.9, 0.2)))
    result = fit(counts)
    found = read_changes(result)
    assert (found.explanation, found.data, found.findings) == ("wandering", [], [])
    assert found.rate.median == pytest.approx(np.exp(np.log(counts).mean()), rel=0.02)
    last, soon, later = predict(result, [59, 60, 70])
    assert last.median == pytest.approx(counts[-1], rel=0.05)
    assert last.sd < soon.sd < later.sd / 1.5
    (total,) = predict(result, [70, 71], aggregate="sum")
    assert total.sd > 1.8 * later.sd


def test_reaching_the_most_changes_weighed_leads_to_a_spec_with_more():
    counts = np.repeat([100, 300] * 4, 6)
    more = findings(fit(counts, family="poisson"))["more_changes_possible"].next_model
    assert [change.mode for change in read_changes(fit(counts, **more)).data] == list(range(5, 47, 6))


def test_a_short_high_segment_is_not_dragged_towards_the_overall_rate():
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.repeat([2, 400], [195, 5]) * rng.gamma(10, 0.1, 200))
    assert read_changes(fit(counts, changes=1)).data[0].after.median == pytest.approx(
        counts[-5:].mean(), rel=0.06
    )


@pytest.mark.parametrize("interval", ["eti", "hdi"])
def test_the_interval_of_a_time_holds_its_level(interval):
    counts = np.random.default_rng(3).poisson(np.repeat([6, 3], 25))
    (change,) = read_changes(
        fit(counts, family="poisson", changes=1), Interval(level=0.8, interval=interval)
    ).data
    held = [each.probability for each in change.probabilities if change.lower <= each.time <= change.upper]
    assert sum(held[1:-1]) < 0.8 <= sum(held)


@pytest.mark.parametrize(
    ("counts", "sizes", "spec"),
    [
        ([0, 0, 0, 1], 1, {}),
        ([0, 0, 0, 1], 1, {"changes": 3, "trials": "n"}),
        ([0, 10**11, 0, 1, 0], 1, {}),
        ([5, 5, 5, 5], [1e-20, 1, 1e20, 1], {"exposure": "n", "family": "poisson", "changes": 3}),
        ([0, 10**9, 0, 1, 0, 7], 1, {"family": "poisson", "wander": True, "season": 2}),
        ([10**9] * 6, 1, {"changes": 0}),
        ([0, 50, 50, 0, 50, 0, 0, 50], 50, {"trials": "n"}),
        ([0, 0, 0, 1000, 1000, 1000], 1000, {"trials": "n", "family": "binomial"}),
        ([1, 0, 3, 2, 0, 1], 10**10, {"trials": "n"}),
    ],
)
def test_an_extreme_series_gives_finite_answers(counts, sizes, spec):
    result = fit(counts, sizes, **spec)
    json.dumps(result.documents, allow_nan=False)
    assert np.isfinite(result.frames["draws"].to_numpy()).all()
    (outcome,) = CHANGE_POINT.prediction.predict(
        result, pl.DataFrame({"t": [9], "n": [3]}), PredictionOptions(type="outcome"), 1
    ).data
    assert 0 <= outcome.lower <= outcome.upper


def test_a_constant_rate_that_is_less_likely_than_not_is_not_called_no_change():
    answer = read_changes(fit([20] * 6, priors={"p_change": 0.58, "p_trend": 0.33}, family="poisson"))
    assert answer.explanation == "constant"
    assert answer.counts[0].probability - answer.trend_probability < 0.5
    assert "do not settle whether" in answer.verdict
