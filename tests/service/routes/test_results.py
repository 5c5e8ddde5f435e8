import io

import numpy as np
import polars as pl
import pytest
import xarray
from arviz_stats.base import array_stats
from scipy import stats

from riskfit.model.families import FAMILIES

ROWS = [
    {"y": y, "n": 20, "ward": "a/1" if team < 3 else "b, c", "team": team}
    for team, y in enumerate([3, 5, 4, 9, 7, 8])
]
MODEL = {"formula": "y | trials(n) ~ ward + (1 | factor(team))", "family": "binomial"}


@pytest.fixture(scope="module")
def job(api):
    return api.fit(api.upload(ROWS), MODEL, sampler={"seed": 1})


def get(api, job, route, **params):
    return api.get(f"/v1/jobs/{job['id']}/{route}", params=params)


def test_the_summary_and_diagnostics_describe_the_draws(api, job):
    draws = pl.read_parquet(get(api, job, "draws").content)
    summary = get(api, job, "summary", level=0.5).json()
    assert (summary["job"], summary["rows_used"]) == (job["id"], 6)
    assert [each["name"] for each in summary["parameters"]] == draws.columns[2:]
    for each in summary["parameters"]:
        values = draws[each["name"]].to_numpy()
        assert [each["lower"], each["upper"]] == pytest.approx(np.quantile(values, [0.25, 0.75]))
        assert each["rhat"] == pytest.approx(array_stats.rhat(values.reshape(4, -1)), rel=1e-4)
    diagnostics = get(api, job, "diagnostics").json()
    assert diagnostics["converged"]
    assert diagnostics["min_ess_bulk"] == min(each["ess_bulk"] for each in summary["parameters"])


def test_the_summary_is_filtered_by_class(api, job):
    chosen = get(api, job, "summary", interval="hdi", **{"class": "sd,b"}).json()["parameters"]
    assert [each["class"] for each in chosen] == ["b", "b", "sd"]


@pytest.mark.parametrize(
    ("route", "params"),
    [
        ("summary", {"class": "nothing"}),
        ("summary", {"level": 95}),
        ("summary", {"level": "nan"}),
        ("draws", {"format": "xlsx"}),
        ("draws", {"parameters": "b_nothing"}),
    ],
)
def test_a_bad_query_is_a_422(api, job, route, params):
    assert get(api, job, route, **params).status_code == 422


def test_all_four_formats_hold_the_same_draws(api, job):
    name = "b_ward[b, c]"
    files = {
        format: get(api, job, "draws", format=format, parameters=f"{name},b_Intercept")
        for format in ("parquet", "csv", "json", "netcdf")
    }
    frame = pl.read_parquet(files["parquet"].content)
    assert frame.columns == ["chain", "draw", name, "b_Intercept"]
    assert pl.read_csv(files["csv"].content).equals(frame)
    assert pl.DataFrame(files["json"].json()["data"]).equals(frame)
    tree = xarray.open_datatree(io.BytesIO(files["netcdf"].content), engine="h5netcdf")
    assert np.array_equal(tree.posterior[name].values.ravel(), frame[name])
    assert tree.sample_stats["diverging"].shape == (4, 1000)


def test_further_groups_come_only_on_request_and_only_in_netcdf(api, job):
    def groups(**query):
        file = get(api, job, "draws", format="netcdf", **query).raise_for_status().content
        return xarray.open_datatree(io.BytesIO(file), engine="h5netcdf").children

    assert {"posterior", "sample_stats", "observed_data"} <= set(groups())
    extra = groups(include="log_likelihood,posterior_predictive", draws=50)
    assert set(extra) - set(groups()) == {"log_likelihood", "posterior_predictive"}
    assert {extra[name].sizes["draw"] for name in extra if "data" not in name} == {50}
    assert (
        pl.read_parquet(get(api, job, "draws", draws=50).content)["chain"].unique_counts().to_list()
        == [50] * 4
    )
    for query in ({"include": "log_likelihood"}, {"format": "netcdf", "include": "prior"}):
        assert get(api, job, "draws", **query).json()["errors"][0]["pointer"] == "/include"


@pytest.mark.parametrize(
    ("fields", "gaps", "reason"),
    [({"missing": "impute", "imputations": 10}, 6, "Imputed"), ({"survey": {"weights": "w"}}, 0, "survey")],
)
def test_a_survey_or_an_imputed_fit_exports_its_outcomes_and_no_misleading_group(api, fields, gaps, reason):
    x, noise = np.random.default_rng(0).normal(size=(2, 80))
    rows = pl.DataFrame({"y": x + noise, "x": [None] * gaps + x[gaps:].tolist(), "w": np.exp(x / 4)})
    job = api.fit(api.upload(rows), {"formula": "y ~ x", "family": "gaussian", **fields}, sampler={"seed": 1})
    file = get(api, job, "draws", format="netcdf", draws=100).content
    tree = xarray.open_datatree(io.BytesIO(file), engine="h5netcdf")
    assert np.allclose(tree.observed_data["y"], rows["y"])
    assert tree.posterior["b_x"].shape == (4, 100)
    for group in ("log_likelihood", "posterior_predictive"):
        assert reason in get(api, job, "draws", format="netcdf", include=group).json()["detail"]


def test_pooled_estimates_are_paged(api):
    rows = [{"y": number / 10, "s": 0.5} for number in range(6)]
    job = api.fit(api.upload(rows), {"formula": "y | se(s) ~ 1", "family": "gaussian"}, sampler={"seed": 1})
    page = get(api, job, "pooled", limit=2, after=1).json()
    assert (page["data"], page["next"]) == (get(api, job, "pooled").json()["data"][1:3], "3")


def test_loo_matches_the_closed_form_with_an_offset_and_an_empty_row(api):
    rng = np.random.default_rng(0)
    exposure = np.r_[0, rng.uniform(0.5, 5, 30)]
    y = rng.poisson(3 * exposure)
    model = {
        "formula": "y ~ 1 + offset(log(t))",
        "family": "poisson",
        "priors": {"Intercept": "normal(0, 100)"},
    }
    job = api.fit(api.upload(pl.DataFrame({"y": y, "t": exposure})), model, sampler={"seed": 1})
    # With a flat prior on its log, the rate's posterior is a gamma, so a left-out count is negative binomial.
    exact = stats.nbinom.logpmf(y, y.sum() - y, 1 - exposure / exposure.sum())
    loo = get(api, job, "loo", pointwise=True).json()
    assert [row["elpd"] for row in loo["pointwise"]] == pytest.approx(exact, abs=0.03)
    assert (loo["elpd"], loo["observations"], loo["reliable"]) == (
        pytest.approx(exact.sum(), abs=0.2),
        30,
        True,
    )
    assert "pointwise" not in get(api, job, "loo").json()


def test_a_prior_only_fit_has_no_loo_and_cannot_be_compared(api, job):
    prior = api.fit(job["dataset"], MODEL | {"prior_only": True})
    refused = get(api, prior, "loo")
    assert (refused.status_code, refused.json()["code"]) == (409, "no_loo")
    assert api.get("/v1/comparisons", params={"jobs": f"{job['id']},{prior['id']}"}).status_code == 422


def test_every_family_is_described(api):
    described = {family["name"]: family for family in api.get("/v1/families").json()["data"]}
    assert list(described) == list(FAMILIES)
    assert [each["name"] for each in described["zero_inflated_negbinomial"]["parameters"]] == ["shape", "zi"]


def test_a_fit_that_did_not_converge_serves_only_diagnostics_and_draws(api):
    # The groups explain the response exactly, so sigma falls towards zero without end.
    dataset = api.upload([{"y": y, "g": g} for y, g in [(0.5, "a"), (1.5, "b")] * 10])
    model = {"formula": "y ~ (1 | g)", "family": "gaussian"}
    body = {"dataset": dataset["id"], "model": model, "sampler": {"seed": 1, "draws": 200}}
    job = api.wait(api.post("/v1/jobs", json=body).json())
    assert (job["status"], job["error"]["code"]) == ("failed", "not_converged")
    assert get(api, job, "diagnostics").json()["converged"] is False
    assert get(api, job, "draws", parameters="b_Intercept").status_code == 200
    assert [get(api, job, route).json()["code"] for route in ("summary", "loo")] == ["job_failed"] * 2
    assert api.post(f"/v1/jobs/{job['id']}/predictions", json={"rows": [{}]}).status_code == 409
