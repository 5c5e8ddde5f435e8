import numpy as np
import polars as pl
import pytest
from scipy import stats

from riskfit.analyses.time_series.alarms import judge, read_alarms, run_probability
from riskfit.analyses.time_series.backtest import backtest, read_backtest
from riskfit.analyses.time_series.counts import read_counts
from riskfit.analyses.time_series.filtering import in_order
from riskfit.analyses.time_series.model import build_model, cells_of, predictive, state_space
from riskfit.analyses.time_series.spec import TimeSeriesSpec
from riskfit.engine.fit import fit
from riskfit.jobs import Result, Sampler, ignore_progress


def counts_from(events, size=None, **spec):
    period, site = np.indices(events.shape).reshape(2, -1)
    table = pl.DataFrame({"t": period, "site": site, "n": events.ravel()}).with_columns(size=size)
    return read_counts(table, TimeSeriesSpec(time="t", count="n", by="site", cycle=12, **spec))


def space_of(counts):
    return state_space(counts, build_model(counts, counts.seen))


def alarms(events, last, rate=0.01):
    counts = counts_from(events)
    stored = judge(counts, space_of(counts), 1, ignore_progress) | Result({"diagnostics": {"findings": []}})
    return read_alarms(counts, stored, last, rate).data


def wandering(seed, periods, width, level):
    random, cycle = np.random.default_rng(seed), np.cos(np.arange(periods) * np.pi / 6)[:, None]
    shared, own = (random.normal(0, sd, (periods, n)).cumsum(axis=0) for sd, n in ((0.03, 1), (0.02, width)))
    mean = level * np.exp(0.3 * cycle + shared + own + random.normal(0, 0.5, width))
    return random.negative_binomial(40, 40 / (40 + mean))


@pytest.mark.parametrize(
    ("width", "level", "spec"), [(1, 300, {}), (6, 1.5, {}), (1, 30, {"size": 150, "trials": "size"})]
)
def test_the_filter_foretells_what_an_exact_fit_to_the_earlier_periods_does(width, level, spec, monkeypatch):
    counts, random = counts_from(wandering(1, 42, width, level), **spec), np.random.default_rng(0)
    period = np.indices(counts.seen.shape)[0]
    earlier = build_model(counts, period < 36)
    draws = fit(earlier.design.layout, earlier.observations, Sampler(seed=1, chains=2))[0].draws
    bank = next(bank for bank in in_order(space_of(counts), random) if bank.period == 36)

    def exact(chosen):
        return predictive(counts, earlier.design, cells_of(counts, chosen), draws.of, draws.count, 1)

    for ahead in (0, 5):
        fitted = exact(period == 36 + ahead)
        drawn = fitted.family.sample(random, fitted.at(slice(None)))
        for ours, theirs in zip(bank.forecast(ahead).sample(random, 4000), drawn, strict=True):
            assert stats.ks_2samp(ours, theirs).statistic < 0.07
    # Alarms have no turbulent paths.
    monkeypatch.setattr("riskfit.analyses.time_series.model.TURBULENCE", 1)
    for ahead in (0, 5):
        fitted = exact(period == 36 + ahead)
        high = np.quantile(fitted.family.sample(random, fitted.at(slice(None))), 0.97, axis=1).round()
        below = [fitted.family.cdf(high[:, None] - tie, fitted.at(slice(None))) for tie in (0, 1)]
        assert bank.foretell(ahead).mid_p(high) == pytest.approx(1 - np.mean(below, axis=(0, 2)), rel=0.4)
    fitted = exact(period >= 36)
    totals = fitted.family.sample(random, fitted.at(slice(None))).reshape(6, width, -1).sum(axis=0)
    means, variances = (each[:, -1] for each in bank.foretell_totals(6))
    assert means.mean(axis=0) == pytest.approx(totals.mean(axis=1), rel=0.05)
    assert np.sqrt(variances.mean(axis=0) + means.var(axis=0)) == pytest.approx(totals.std(axis=1), rel=0.15)


def test_no_period_informs_its_own_judgement_or_an_earlier_one():
    events = wandering(2, 40, 3, 10)
    changed = events[:30].copy()
    changed[-1] += 100
    whole, part = alarms(events, 100), alarms(changed, 100)
    assert part[:-3] == whole[: len(part) - 3]
    assert [each.expected for each in part] == [each.expected for each in whole[: len(part)]]
    assert all(each.reason == "sudden" for each in part[-3:])


def test_false_alarms_keep_to_their_rate_over_all_the_series():
    found = [alarms(wandering(seed, 72, 10, 20), 60, 0.1) for seed in range(3)]
    by_period = np.reshape([each.alarm for data in found for each in data], (-1, 10)).any(axis=1)
    assert 0.03 < by_period.mean() < 0.15


def test_past_outbreaks_do_not_raise_the_bar():
    calm = np.random.default_rng(3).poisson(20, (61, 1))
    troubled = calm.copy()
    troubled[[24, 25, 36, 48, 49, 58, 59]] += 50
    calm[-1] = troubled[-1] = 42
    (usual,), (after,) = alarms(calm, 1), alarms(troubled, 1)
    assert usual.alarm
    assert after.alarm
    assert after.expected.upper <= 1.1 * usual.expected.upper


def test_a_small_rise_that_lasts_raises_an_alarm_and_a_new_level_stops_raising_them():
    events = np.random.default_rng(4).poisson(50, (110, 1))
    events[70:80], events[80:] = 70, 3 * events[80:]
    found = alarms(events, 40, 0.05)
    assert {each.reason for each in found[:10]} == {None, "sustained"}
    assert found[10].reason == "sudden"
    assert sum(each.alarm for each in found[-12:]) <= 1


def test_a_runs_probability_is_that_of_its_total():
    totals = np.full((1, 10, 1), 3.0).cumsum(axis=1)
    assert run_probability(np.full((10, 1), 5), totals, totals) == pytest.approx(
        stats.poisson.sf([49, 50], 30).mean(), rel=0.01
    )
    assert run_probability(np.array([[20], [20], [4]]), totals, totals) == 1


def test_the_back_test_holds_where_the_model_does_and_warns_where_it_does_not():
    def tried(events):
        counts = counts_from(events)
        return read_backtest(counts, backtest(counts, space_of(counts), 1, ignore_progress), 12, 0.95)

    events = wandering(5, 48, 20, 2)
    sound, findings = tried(events)
    assert 0.92 < sound.coverage < 0.98
    assert (sound.mean_absolute_error < sound.naive_error, findings) == (True, [])
    events[36:] *= 8
    assert [each.code for each in tried(events)[1]] == ["backtest_missed"]
