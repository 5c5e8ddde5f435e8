import io
from datetime import date

import numpy as np
import polars as pl
import pytest
import xarray
from scipy import stats

from harness.real_data import shared_file
from harness.series import months, wandering

MODEL = {"kind": "change_point", "time": "year", "count": "crashes"}


def changes_of(api, job, **query):
    response = api.get(f"/v1/jobs/{job['id']}/changes", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def predictions(api, job, rows, **options):
    response = api.post(f"/v1/jobs/{job['id']}/predictions", json={"rows": rows, **options})
    assert response.status_code == 200, response.text
    return response.json()


def codes(answer):
    return {finding["code"]: finding for finding in answer["findings"]}


@pytest.fixture(scope="module")
def halved(api):
    """Shuffled years whose rate falls from 4 to 2 for each flight after 2004."""
    rng = np.random.default_rng(1)
    years = rng.permutation(np.arange(1990, 2020))
    flights = rng.uniform(20, 60, 30).round(1)
    crashes = rng.poisson(flights * np.where(years > 2004, 2, 4) * rng.gamma(100, 0.01, 30))
    dataset = api.upload(pl.DataFrame({"year": years, "flights": flights, "crashes": crashes}))
    return api.fit(dataset, MODEL | {"exposure": "flights"}, sampler={"seed": 1})


def test_the_default_finds_a_change_in_unsorted_years(api, halved):
    found = changes_of(api, halved)
    (change,) = found["data"]
    assert (halved["model"]["family"], found["job"], found["findings"]) == ("negbinomial", halved["id"], [])
    assert (change["lower"], change["mode"], change["upper"]) == (2004, 2004, 2004)
    assert change["ratio"]["lower"] < 0.5 < change["ratio"]["upper"] < 0.6
    assert sum(count["probability"] for count in found["counts"]) == pytest.approx(1)
    assert found["trend_probability"] < 0.01
    assert changes_of(api, halved, level=0.5)["data"][0]["ratio"]["lower"] > change["ratio"]["lower"]


def test_summary_and_diagnostics_are_served_as_for_regression(api, halved):
    summary = api.get(f"/v1/jobs/{halved['id']}/summary").json()
    parameters = {parameter["name"]: parameter for parameter in summary["parameters"]}
    assert list(parameters) == ["change[1]", "rate[1]", "rate[2]", "ratio[1]", "shape"]
    assert parameters["rate[2]"]["mean"] == changes_of(api, halved)["data"][0]["after"]["mean"]
    diagnostics = api.get(f"/v1/jobs/{halved['id']}/diagnostics").json()
    assert (summary["rows_used"], diagnostics["converged"], diagnostics["divergences"]) == (30, True, 0)
    assert diagnostics["min_ess_bulk"] > 3000


def test_the_resolved_spec_gives_the_same_draws(api, halved):
    again = api.fit(halved["dataset"], halved["model"], sampler=halved["sampler"])
    first, second = (
        pl.read_parquet(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/draws").content)) for job in (halved, again)
    )
    assert again["model"] == halved["model"]
    assert first.height == 4000
    assert first.equals(second)


def test_predictions_follow_the_time_and_the_exposure(api, halved):
    rows = [{"year": 2004, "flights": 1}, {"year": 2005, "flights": 1}, {"year": 2005, "flights": 10}]
    answer = predictions(api, halved, rows, keep=["year"])
    old, new, tenfold = answer["data"]
    assert (old["mean"], new["mean"]) == pytest.approx((4, 2), rel=0.1)
    assert (tenfold["mean"], tenfold["keep"]) == (pytest.approx(10 * new["mean"]), {"year": 2005})
    assert answer["findings"] == []
    assert predictions(api, halved, [{"year": 2005}], type="rate")["data"][0]["mean"] == new["mean"]
    (pooled,) = predictions(api, halved, rows, type="rate", aggregate="sum")["data"]
    assert pooled["mean"] == pytest.approx((old["mean"] + 11 * new["mean"]) / 12)
    totals = predictions(api, halved, rows, aggregate="sum", by="year")["data"]
    assert [(total["by"], total["rows"]) for total in totals] == [({"year": 2004}, 1), ({"year": 2005}, 2)]


def test_predictions_give_their_draws_and_take_a_column_of_limits(api, halved):
    rows = [{"year": 2004, "flights": 1, "target": 4}, {"year": 2005, "flights": 3, "target": 2}]
    asked = {"type": "rate", "draws": True, "threshold": {"direction": "above", "column": "target"}}
    found = [*predictions(api, halved, rows, **asked)["data"]]
    found += predictions(api, halved, rows, aggregate="sum", **asked)["data"]
    for each, limit in zip(found, (4, 2, 2.5), strict=True):
        assert each["p_threshold"] == pytest.approx((pl.Series(each["draws"]) > limit).mean())


def test_the_export_holds_the_series_and_says_that_it_has_no_log_likelihood(api, halved):
    path = f"{halved['links']['draws']}?format=netcdf"
    tree = xarray.open_datatree(io.BytesIO(api.get(path).content), engine="h5netcdf")
    rows = pl.DataFrame(api.get(f"/v1/datasets/{halved['dataset']}/rows").json()["data"]).sort("year")
    count = halved["model"]["count"]
    assert list(tree.observed_data[count]) == list(rows[count])
    assert list(tree.constant_data["period"]) == list(rows["year"].cast(str))
    assert api.get(f"{path}&include=log_likelihood").json()["code"] == "cannot_export"


def test_a_forecast_is_flagged_and_its_total_comes_from_summed_draws(api, halved):
    rows = [{"year": year, "flights": 40} for year in range(2020, 2030)]
    each = predictions(api, halved, rows, type="outcome")
    (total,) = predictions(api, halved, rows, type="outcome", aggregate="sum")["data"]
    assert "extrapolation" in codes(each)
    assert total["mean"] == pytest.approx(800, rel=0.1)
    assert total["upper"] < 0.95 * sum(row["upper"] for row in each["data"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"year": 2005}, "flights"),
        ({"year": "2005-01-01", "flights": 1}, "year"),
        ({"year": None, "flights": 1}, "row 1"),
    ],
)
def test_a_row_that_cannot_be_predicted_is_refused(api, halved, row, cause):
    response = api.post(f"/v1/jobs/{halved['id']}/predictions", json={"rows": [row]})
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_dates_with_a_gap_and_trials(api):
    months = [date(2020 + month // 12, month % 12 + 1, 1) for month in range(24) if month not in (12, 13)]
    deaths = [30 if month.year == 2020 else 8 for month in months]
    dataset = api.upload(pl.DataFrame({"month": months, "deaths": deaths, "patients": 200}))
    model = {"kind": "change_point", "time": "month", "count": "deaths", "trials": "patients"}
    assert api.post("/v1/jobs/validate", json={"dataset": dataset["id"], "model": model}).is_success
    job = api.fit(dataset, model | {"family": "binomial", "changes": 1})
    found = changes_of(api, job)
    assert (found["data"][0]["mode"], list(codes(found))) == ("2020-12-01", ["gaps"])
    exact = stats.beta(1 + 360, 4400 / 440 - 1 + 2040)
    assert found["data"][0]["before"]["mean"] == pytest.approx(exact.mean(), rel=0.005)
    before, inside, after = predictions(
        api, job, [{"month": month} for month in ("2020-12-01", "2021-01-15", "2021-03-01")], type="rate"
    )["data"]
    assert inside["mean"] == pytest.approx((before["mean"] + after["mean"]) / 2, rel=0.06)


def test_a_steady_trend_is_reported_as_one(api):
    years = np.arange(1980, 2020)
    crashes = np.random.default_rng(2).poisson(400 * 0.96 ** (years - 1980))
    job = api.fit(api.upload(pl.DataFrame({"year": years, "crashes": crashes})), MODEL)
    found = changes_of(api, job)
    assert (found["explanation"], found["data"], list(codes(found))) == ("trend", [], ["steady_trend"])
    assert found["counts"][0]["probability"] >= found["trend_probability"] > 0.99
    assert found["trend"]["ratio"]["lower"] < 0.96**39 < found["trend"]["ratio"]["upper"]
    assert predictions(api, job, [{"year": 2022}])["data"][0]["mean"] == pytest.approx(
        400 * 0.96**42, rel=0.1
    )


def test_a_wandering_monthly_series_is_described_as_one_with_its_season(api):
    rng = np.random.default_rng(3)
    crashes = rng.poisson(
        900 * np.exp(wandering(rng, 48, 0.8, 0.12) + 0.3 * np.cos(np.arange(48) * np.pi / 6))
    )
    job = api.fit(
        api.upload(pl.DataFrame({"month": months(48), "crashes": crashes})), MODEL | {"time": "month"}
    )
    found = changes_of(api, job)
    assert (job["model"]["wander"], job["model"]["season"], found["explanation"]) == (True, True, "wandering")
    assert found["counts"][0]["probability"] >= found["wandering_probability"] > 0.5
    report = api.get(f"/v1/jobs/{job['id']}/report").text
    assert all(words in report for words in ("drifts up and down", "regular cycle", "merely wanders"))
    assert "Without drift or season" in api.get(f"/v1/jobs/{job['id']}/plots/changes").text
    winter, summer = predictions(api, job, [{"month": "2005-01"}, {"month": "2005-07"}])["data"]
    assert winter["mean"] / summer["mean"] == pytest.approx(np.exp(0.6), rel=0.2)


def test_a_bad_series_is_refused_before_it_is_queued(api):
    dataset = api.upload([{"year": year, "crashes": 3} for year in (2001, 2002, 2003, 2002, 2005)])
    response = api.post("/v1/jobs", json={"dataset": dataset["id"], "model": MODEL})
    assert (response.status_code, response.json()["code"]) == (422, "duplicate_times")
    assert "2002 in both row 2 and row 4" in response.json()["detail"]


@pytest.mark.parametrize(
    ("since", "probabilities", "rates"),
    [
        (1975, {1996: 0.130, 1997: 0.572, 1998: 0.241, 1999: 0.058}, (303.2, 165.3)),
        (2000, {2010: 0.078, 2011: 0.084, 2012: 0.759, 2013: 0.059}, (182.3, 121.2)),
    ],
)
def test_the_published_analysis_of_air_crashes_is_reproduced(api, since, probabilities, rates):
    table = pl.read_csv(shared_file("data/crashes_by_year.csv")).filter(pl.col("year") >= since)
    found = changes_of(api, api.fit(api.upload(table), MODEL | {"family": "poisson", "changes": 1}))
    (change,) = found["data"]
    by_year = {each["time"]: each["probability"] for each in change["probabilities"]}
    assert {year: by_year[year] for year in probabilities} == pytest.approx(probabilities, abs=0.001)
    assert (change["before"]["mean"], change["after"]["mean"]) == pytest.approx(rates, abs=0.5)
    assert "steady_trend" in codes(found)
    if since == 1975:
        assert "8.4 times" in codes(found)["overdispersion"]["detail"]


def test_coal_mining_disasters_fall_around_1890(api):
    job = api.fit(api.upload(shared_file("data/coal.csv")), MODEL | {"count": "disasters"})
    found = changes_of(api, job)
    assert found["data"][0]["mode"] == 1891
    assert found["data"][0]["before"]["mean"] == pytest.approx(3.1, abs=0.1)


def yearly_changes(api, means):
    table = pl.DataFrame({"year": range(1990, 2020), "crashes": np.random.default_rng(1).poisson(means)})
    return changes_of(api, api.fit(api.upload(table), MODEL, sampler={"seed": 1}))


def test_a_step_on_top_of_a_trend_is_not_called_a_steady_trend(api):
    trend = 500 * 1.03 ** np.arange(30)
    stepped = yearly_changes(api, trend * np.repeat([1, 0.7], 15))
    assert list(codes(stepped)) == ["step_on_trend"]
    assert "stepped abruptly after 2004" in stepped["verdict"]
    assert list(codes(yearly_changes(api, trend))) == ["steady_trend"]


@pytest.mark.parametrize("year", [1990, 2004, 2019])
def test_one_disastrous_year_is_named_as_such(api, year):
    found = yearly_changes(api, np.where(np.arange(1990, 2020) == year, 250, 50))
    assert list(codes(found)) == ["lone_period"]
    assert f"{year} stands alone" in found["verdict"]
