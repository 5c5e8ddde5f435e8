import numpy as np
import polars as pl
import pytest

QUICK = {"sampler": {"seed": 1, "chains": 2, "draws": 500}}


def cmf(api, columns, **roles):
    job = api.fit(
        api.upload(pl.DataFrame(columns)),
        {"kind": "time_series", "time": "t", "count": "n", **roles},
        **QUICK,
    )
    return api.get(job["links"]["impact"]).json()["cmf"]


@pytest.mark.parametrize(("first", "growth"), [(2000, 0.5), (1, -0.08)])
def test_a_steep_trend_is_carried_on_and_is_no_effect_of_a_rule(api, first, growth):
    counts = np.random.default_rng(1).poisson(300 * np.exp(growth * np.arange(14)))
    found = cmf(api, {"t": first + np.arange(14), "n": counts}, intervention=first + 11)
    assert 0.4 < found["lower"] < 1 < found["upper"] < 2.5


@pytest.mark.parametrize("effect", [1, 0.6])
def test_a_treated_series_that_was_already_leaving_its_controls_is_expected_to_go_on(api, effect):
    site, year = np.divmod(np.arange(84), 14)
    rate = (
        3000
        * np.exp(0.02 * year - 0.04 * year * (site == 0))
        * np.where((site == 0) & (year >= 11), effect, 1)
    )
    columns = {"t": 2000 + year, "site": site, "n": np.random.default_rng(1).poisson(rate)}
    found = cmf(api, columns, by="site", treated=[0], intervention=2011)
    assert 0.85 * effect < found["lower"] < effect < found["upper"] < 1.15 * effect


def test_a_drift_from_the_controls_that_is_too_faint_to_be_clear_is_no_effect_of_a_rule(api):
    site, year = np.divmod(np.arange(120), 12)
    counts = np.random.default_rng(1).poisson(1000 * np.exp(-0.01 * year * (site < 4)))
    columns = {"t": 2000 + year, "site": site, "n": counts}
    found = cmf(api, columns, by="site", treated=[0, 1, 2, 3], intervention=2007)
    assert 0.85 < found["lower"] < 1 < found["upper"] < 1.15
