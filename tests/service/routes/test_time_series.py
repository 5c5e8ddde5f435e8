from datetime import date

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file
from tests.showing import GROUP, LEVELS, OUTCOME, SLOPE, drawn_text

SAMPLER = {"seed": 1, "chains": 2}
MONTHS = pl.date_range(date(2019, 1, 1), date(2024, 12, 1), "1mo", eager=True).dt.to_string("%Y-%m")
MODEL = {"kind": "time_series", "time": "month", "count": "injuries", "exposure": "hours"}
RATES = 0.05 * np.exp(0.3 * np.cos(np.arange(72) * np.pi / 6))


def works():
    random = np.random.default_rng(1)
    hours = random.uniform(600, 1400, 60).round()
    return pl.DataFrame(
        {"month": MONTHS[:60], "hours": hours, "injuries": random.poisson(RATES[:60] * hours)}
    )


def holds(estimate, truth):
    return estimate["lower"] <= truth <= estimate["upper"]


def codes(answer):
    return [each["code"] for each in answer["findings"]]


def forecast(api, job, **body):
    return api.post(job["links"]["forecasts"], json=body)


@pytest.fixture(scope="module")
def job(api):
    return api.fit(api.upload(works()), MODEL, sampler=SAMPLER, alias="injuries")


@pytest.fixture(scope="module")
def sites(api):
    """A shock doubles every site's counts from 2022, when a rule also takes 40% off the first two."""
    random, (period, site) = np.random.default_rng(3), np.indices((16, len(LEVELS))).reshape(2, -1)
    x = random.normal(size=len(site)).round(2)
    without = random.poisson(30 * np.exp(x / 4 + site / 5) * np.where(period >= 12, 2, 1))
    treated = (site < 2) & (period >= 12)
    events = np.where(treated, random.binomial(without, 0.6), without)
    table = pl.DataFrame(
        {"year": 2010 + period, GROUP: [LEVELS[at] for at in site], SLOPE: x, OUTCOME: events}
    )
    model = {"kind": "time_series", "time": "year", "count": OUTCOME, "by": GROUP, "predictors": [SLOPE]}
    job = api.fit(api.upload(table), model | {"intervention": 2022, "treated": LEVELS[:2]}, sampler=SAMPLER)
    return job, int(events[treated].sum()), int(without[treated].sum())


def test_a_forecast_follows_the_season_and_the_exposure_and_totals_its_draws(api, job):
    found = forecast(api, job, horizon=12, rows=[{"hours": 1000}] * 12, target=600).json()
    data, total = found["data"], found["total"]
    assert [each["time"] for each in data] == [f"{month}-01" for month in MONTHS[60:]]
    assert [each["mean"] for each in data] == pytest.approx(1000 * RATES[60:], rel=0.15)
    assert holds(total, 1000 * RATES[60:].sum())
    assert total["mean"] == pytest.approx(sum(each["mean"] for each in data))
    # The months share their doubt about the level, but not their luck.
    assert np.hypot.reduce([each["sd"] for each in data]) < total["sd"] < sum(each["sd"] for each in data)
    assert found["backtest"]["coverage"] > 0.9
    assert not found["findings"]
    at_median = forecast(api, job, horizon=12, rows=[{"hours": 1000}] * 12, target=total["median"]).json()
    assert at_median["p_below_target"] == pytest.approx(0.5, abs=0.02)


def test_a_periods_forecast_is_the_same_however_many_follow_it(api, job):
    few, many = (forecast(api, job, horizon=n, rows=[{"hours": 1000}] * n).json()["data"] for n in (2, 40))
    assert few == many[:2]


def test_rows_are_placed_by_their_times_and_a_far_exposure_is_reported(api, job):
    rows = [{"month": "2024-02", "hours": 0}, {"month": "2024-01", "hours": 10_000}]
    found = forecast(api, job, horizon=2, rows=rows).json()
    assert [each["mean"] for each in found["data"]] == pytest.approx([10_000 * RATES[60], 0], rel=0.15)
    assert codes(found) == ["extrapolation"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, "missing_exposure"),
        ({"rows": [{"hours": 9}]}, "missing_exposure"),
        ({"rows": [{"hours": 9}, {"hour": 9}]}, "missing_exposure"),
        ({"rows": [{"hours": 9}, {"hours": -1}]}, "invalid_value"),
        ({"rows": [{"hours": 9}] * 3}, "invalid_value"),
        ({"rows": [{"hours": 9, "month": "2024-01"}] * 2}, "duplicate_times"),
        ({"horizon": 500}, "too_many_periods"),
    ],
)
def test_a_forecast_that_lacks_what_it_needs_is_refused(api, job, body, code):
    response = forecast(api, job, **{"horizon": 2} | body)
    assert (response.status_code, response.json()["code"]) == (422, code)


def test_a_forecast_can_be_a_job_with_a_report(api, job):
    body = {"horizon": 2, "rows": [{"hours": 900}] * 2}
    asked = api.fit(job["dataset"], {"kind": "forecast", "parent": job["id"], **body})
    result = api.get(asked["links"]["result"]).json()
    assert result == forecast(api, job, **body).json() | {"kind": "forecast"}
    assert result["verdict"] in api.get(asked["links"]["report"]).text


def test_a_monthly_feed_is_two_calls(api, job):
    step = {"op": "append", "rows": [{"month": "2024-01", "hours": 1000, "injuries": 120}]}
    longer = api.post(f"/v1/datasets/{job['dataset']}/derive", json={"steps": [step]}).json()
    api.wait(api.post("/v1/jobs/injuries/refits", json={"dataset": longer["id"], "alias": "injuries"}).json())
    *earlier, latest = api.get("/v1/jobs/injuries/alarms", params={"last": 4}).json()["data"]
    assert earlier == api.get(job["links"]["alarms"], params={"last": 3}).json()["data"]
    assert (latest["time"], latest["observed"], latest["alarm"]) == ("2024-01-01", 120, True)
    assert api.get(job["links"]["impact"]).json()["code"] == "no_intervention"


def test_controls_tell_a_rule_from_a_shock_that_came_with_it(api, sites):
    job, observed, without = sites
    found = api.get(job["links"]["impact"]).json()
    assert (found["observed"], found["controls"], found["periods"]) == (observed, 5, 8)
    assert holds(found["expected_without"], without)
    assert holds(found["prevented"], without - observed)
    assert found["cmf"]["lower"] < 0.6 < found["cmf"]["upper"] < 0.8
    assert {each["by"] for each in found["series"]} == set(LEVELS[:2])
    assert sum(each["observed"] for each in found["data"]) == observed


def test_a_forecast_keeps_the_rule_and_gives_each_series_its_own_row(api, sites):
    rows = [{GROUP: level, SLOPE: 0} for level in LEVELS]
    means = {
        each["by"]: each["mean"] for each in forecast(api, sites[0], horizon=1, rows=rows).json()["data"]
    }
    truth = [60 * np.exp(at / 5) * (0.6 if at < 2 else 1) for at in range(len(LEVELS))]
    assert [means[level] for level in LEVELS] == pytest.approx(truth, rel=0.25)


def test_the_plots_and_the_report_keep_the_callers_text_as_text(api, job, sites):
    for each in (job, sites[0]):
        for plot in api.get(each["links"]["plots"]).json()["data"][:3]:
            assert drawn_text(api.get(plot["path"], params={"format": "svg"}).content)
    page = api.get(sites[0]["links"]["report"]).text
    assert all(
        f"<h2>{heading}" in page or f"<h3>{heading}" in page for heading in ("The intervention", "Alarms")
    )
    assert OUTCOME not in page
    assert "<b>é" not in page


def test_the_salmonella_outbreak_of_1991_raises_an_alarm_by_its_peak(api):
    weeks = pl.read_csv(shared_file("data/salmonella_agona.csv")).head(104)
    job = api.fit(
        api.upload(weeks), {"kind": "time_series", "time": "week", "count": "observed"}, sampler=SAMPLER
    )
    raised = [
        each["time"]
        for each in api.get(job["links"]["alarms"], params={"last": 52}).json()["data"]
        if each["alarm"]
    ]
    assert 199130 in raised
    assert sum(not 199127 <= week <= 199140 for week in raised) <= 2


def test_accidents_without_dates_are_refused(api):
    dataset = api.upload(shared_file("data/helcom_accidents.csv"))
    model = {"kind": "time_series", "time": "date", "every": "month"}
    response = api.post("/v1/jobs", json={"dataset": dataset["id"], "model": model})
    assert (response.status_code, response.json()["code"]) == (422, "missing_keys")
