"""Rates from surveys, held against the closed form of a ratio's variance."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from harness.registries import DESIGN, design_variance, population, survey_of
from riskfit.analyses.rates.answer import rates
from riskfit.analyses.rates.question import RatesQuestion


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    return survey_of(rng, population(rng), share=0.2)


def asked(table, **question):
    return rates(table, RatesQuestion(survey=DESIGN, **question))


def test_a_subgroups_interval_is_korn_and_graubards_over_all_the_clusters(sample):
    y, weights, *design = (sample[name].to_numpy() for name in ("hurt", "weight", "stratum", "county"))
    for rate in asked(sample, events="hurt", by="belted").data:
        own = weights * (sample["belted"] == rate.group["belted"]).to_numpy()
        share = np.average(y, weights=own)
        size = share * (1 - share) / design_variance(own * (y - share) / own.sum(), *design)
        size *= (stats.norm.ppf(0.975) / stats.t.ppf(0.975, 24)) ** 2
        lower = stats.beta.ppf(0.025, size * share, size * (1 - share) + 1)
        upper = stats.beta.ppf(0.975, size * share + 1, size * (1 - share))
        assert (rate.rate, rate.events) == pytest.approx((share, own @ y))
        assert (rate.lower, rate.upper) == pytest.approx((lower, upper), rel=0.005)


def test_oversampled_events_keep_their_design_effect_and_widen_one_side_only(sample):
    table = sample.with_columns(weight=pl.col("weight") * pl.when(hurt=1).then(0.002).otherwise(1))
    y, weights, *design = (table[name].to_numpy() for name in ("hurt", "weight", "stratum", "county"))
    share = np.average(y, weights=weights)
    size = share * (1 - share) / design_variance(weights * (y - share) / weights.sum(), *design)
    [rate], [rest] = (asked(table, events=events).data for events in ("hurt", "hurt == 0"))
    assert rate.dispersion == pytest.approx(table.height / size, rel=0.01)
    size *= (stats.norm.ppf(0.975) / stats.t.ppf(0.975, 24)) ** 2
    assert rate.lower == pytest.approx(stats.beta.ppf(0.025, size * share, size * (1 - share) + 1), rel=0.005)
    assert rate.upper > 1.2 * stats.beta.ppf(0.975, size * share + 1, size * (1 - share))
    assert (1 - rest.upper, 1 - rest.lower) == pytest.approx((rate.lower, rate.upper))


def test_counting_rows_gives_the_populations_total(sample):
    weights, *design = (sample[name].to_numpy() for name in ("weight", "stratum", "county"))
    [rate] = asked(sample).data
    assert rate.rate == pytest.approx(weights.sum())
    margin = stats.t.ppf(0.975, 24) * design_variance(weights, *design) ** 0.5
    assert rate.upper - rate.lower == pytest.approx(2 * margin, rel=0.03)


def test_one_cluster_gives_no_interval_and_no_events_give_an_upper_limit(sample):
    by_county = asked(sample, events="hurt", by="county")
    assert {(each.lower, each.upper) for each in by_county.data} == {(None, None)}
    assert "all in one cluster" in by_county.notes[-1]
    [rate] = asked(sample.with_columns(hurt=0), events="hurt").data
    assert rate.lower == 0
    assert 3 / sample.height < rate.upper < 10 / sample.height


def test_a_change_is_surer_for_being_in_the_same_clusters(sample):
    table = pl.concat([sample.with_columns(year=pl.lit(year, pl.Int64)) for year in (2001, 2002)])
    before, after = asked(table, events="hurt", by="year").data
    assert after.trend is None
    assert after.change.ratio == pytest.approx(1)
    assert after.change.upper - after.change.lower < 0.2 * (before.upper - before.lower) / before.rate
