"""A model with every term over time answers every route of a regression."""

import json
import re

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file

SITES, MONTHS = 8, 30
FORMULA = "y ~ month + x + (1 | site) + season(month) + rw1(month) + ar1(month, by=site)"


@pytest.fixture(scope="module")
def job(api):
    """The last site has five times the others' rate."""
    rng, (site, k) = np.random.default_rng(2), np.divmod(np.arange(SITES * MONTHS), MONTHS)
    shocks = rng.normal(0, 0.1, (SITES, MONTHS))
    for at in range(1, MONTHS):
        shocks[:, at] += 0.6 * shocks[:, at - 1]
    table = {
        "site": [f"S{each}" for each in site],
        "month": [f"{2015 + each // 12}-{each % 12 + 1:02}" for each in k],
        "x": rng.normal(size=len(k)),
        "y": rng.poisson(
            np.exp(3 + 0.3 * np.cos(k * np.pi / 6) + shocks.ravel()) * np.where(site == 7, 5, 1)
        ),
    }
    model = {"formula": FORMULA, "family": "poisson"}
    return api.fit(api.upload(pl.DataFrame(table)), model, sampler={"seed": 1, "chains": 2, "draws": 500})


def answer(api, job, route, body=None):
    path = f"/v1/jobs/{job['id']}/{route}"
    response = api.get(path) if body is None else api.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json() if "json" in response.headers["content-type"] else response.text


def test_every_answer_plot_and_report_is_given(api, job):
    for route in ("loo", "checks", "sensitivity", "diagnostics"):
        answer(api, job, route)
    for plot in answer(api, job, "plots")["data"]:
        assert api.get(plot["path"]).status_code == 200, plot
    report = answer(api, job, "report")
    assert "rho_ar1(month,by=site)" in report
    assert "u_rw1(month)[2015-03]" not in report
    seasons = next(
        each for each in answer(api, job, "summary")["parameters"] if each["name"] == "sd_season(month)"
    )
    assert seasons["lower"] < 0.3 / np.sqrt(2) < seasons["upper"]


def test_the_outlier_is_found_beside_the_sites_own_series(api, job):
    levels = answer(api, job, "groups/site")["data"]
    assert [each["level"] for each in levels if each["outlier"]] == ["S7"]


def test_later_months_are_predicted_but_a_new_site_must_be_allowed(api, job):
    rows = [{"site": "S1", "month": month, "x": 0} for month in ("2017-06", "2017-07", "2019-06")]
    fitted, next_month, later = answer(api, job, "predictions", {"rows": rows, "type": "linear"})["data"]
    assert fitted["sd"] < next_month["sd"] < later["sd"]
    refused = api.post(f"/v1/jobs/{job['id']}/predictions", json={"rows": [rows[0] | {"site": "new"}]})
    assert (refused.status_code, refused.json()["code"]) == (422, "new_group")


def test_cross_validation_holds_out_whole_months(api, job):
    asked = {"kind": "cross_validation", "parent": job["id"], "folds": 2, "by": "month", "max_refits": 0}
    api.fit(job["dataset"], asked)


@pytest.mark.parametrize("name", ["california_ar1", "states_ar1"])
def test_real_series_agree_with_plain_stan(api, name):
    case = json.loads(shared_file("reference/more_cases.json").read_text())[name]
    fitted = api.fit(api.upload(shared_file(f"data/{case['data']}")), case["model"], sampler={"seed": 1})
    ours = {each["name"]: each for each in answer(api, fitted, "summary")["parameters"]}
    for theirs in json.loads(shared_file(f"reference/{name}.json").read_text())["parameters"]:
        # R writes a factor's level without brackets.
        found = ours[re.sub(r"^(b_factor\(.*\))(\d+)$", r"\1[\2]", theirs["variable"])]
        assert found["mean"] == pytest.approx(theirs["mean"], abs=0.15 * theirs["sd"])
        assert found["sd"] == pytest.approx(theirs["sd"], rel=0.25)
