"""Censored outcomes and published estimates, from upload to report."""

import re

import numpy as np
import polars as pl
import pytest

from harness.survival import HAZARD_RATIO, follow_up
from tests.service.routes.test_plots import QUICK, report
from tests.showing import assert_plain, before_the_methods, drawn_text


def get(api, job, route, **params):
    response = api.get(f"/v1/jobs/{job['id']}/{route}", params=params)
    assert response.status_code == 200, response.text
    return response


def test_a_study_of_times_ends_on_the_flexible_baseline_and_answers_with_curves(api):
    table = follow_up(np.random.default_rng(1), "bathtub", 500, longest=2.5)
    dataset = api.upload(table.select("time", "treated", failed=1 - pl.col("censored").cast(int)))
    model = {"kind": "study", "outcome": "time", "predictors": ["treated"]}
    refused = api.post("/v1/jobs", json={"dataset": dataset["id"], "model": model | {"censored": "failed"}})
    assert (refused.status_code, refused.json()["code"]) == (422, "censoring_reversed")

    study = api.fit(dataset, model | {"censored": "failed == 0"}, sampler={"seed": 1})
    found = get(api, study, "study").json()
    job, ratio = api.get(f"/v1/jobs/{found['recommended']}").json(), found["effects"][0]["hazard_ratio"]
    assert job["model"]["family"] == "piecewise_weibull"
    assert ratio["lower"] < HAZARD_RATIO < ratio["upper"]
    assert ("survival" in job["links"], "pooled" in job["links"]) == (True, False)
    untreated, treated = get(api, job, "survival", by="treated", times=[0.5, 1]).json()["data"]
    assert treated["median"]["median"] < untreated["median"]["median"]
    assert [each["time"] for each in treated["times"]] == [0.5, 1]
    assert "treated 1" in drawn_text(get(api, job, "plots/survival", group="treated", format="svg").content)
    page = report(api, study)
    assert "At any moment, the event is" in page.select_one("#answer").text
    assert "is the hazard ratio" in page.select_one("#methods").text
    assert_plain(before_the_methods(page))
    for route, params in [("pooled", {}), ("survival", {"times": 0}), ("survival", {"by": "nothing"})]:
        assert api.get(f"/v1/jobs/{job['id']}/{route}", params=params).status_code == 422


@pytest.mark.parametrize("written", ["5+", "5 or more", ">4"])
def test_a_cap_in_a_file_reaches_the_model(api, written):
    counts = np.random.default_rng(2).poisson(2.2, 600)
    text = "claims\n" + "\n".join(str(each) if each < 5 else written for each in counts)
    dataset = api.post("/v1/datasets", content=text, headers={"content-type": "text/csv"}).json()
    body = {"dataset": dataset["id"], "model": {"formula": "claims ~ 1", "family": "poisson"}}
    (tally,) = api.post("/v1/jobs/validate", json=body).json()["findings"]
    assert f"{(counts >= 5).sum()} are known only to be above a limit" in tally["detail"]
    study = api.post("/v1/jobs/validate", json=body | {"model": {"kind": "study", "outcome": "claims"}})
    assert study.json()["model"]["family"] == "poisson"


def test_the_trend_of_a_capped_count_is_told_as_that_of_its_mean(api):
    year = np.repeat(np.arange(2016, 2021), 60)
    counts = np.random.default_rng(2).poisson(2 * 1.2 ** (year - 2016))
    table = pl.DataFrame({"year": year, "claims": [str(each) if each < 6 else "6+" for each in counts]})
    study = api.fit(api.upload(table), {"kind": "study", "outcome": "claims", "time": "year"}, **QUICK)
    said = " ".join(get(api, study, "answer").json()["sentences"])
    assert float(re.search(r"the mean claims has risen: higher by ([\d.]+)%", said)[1]) == pytest.approx(
        20, abs=6
    )


def test_a_study_of_a_few_estimates_that_agree_still_lets_them_differ(api):
    table = pl.DataFrame({"trial": ["a", "b", "c"], "y": [-0.3, -0.25, -0.4], "se": [0.1, 0.15, 0.2]})
    study = api.fit(api.upload(table), {"kind": "study", "outcome": "y", "se": "se"}, sampler={"seed": 1})
    found = get(api, {"id": get(api, study, "study").json()["recommended"]}, "pooled").json()
    assert found["new_study"]["upper"] > found["pooled"]["upper"]


def test_a_study_of_published_estimates_pools_them_and_draws_a_forest(api):
    rng, se = np.random.default_rng(3), np.linspace(0.05, 0.3, 12)
    names = [f"Trial {at}" for at in range(12)]
    dataset = api.upload(
        pl.DataFrame({"trial": names, "log_or": rng.normal(-0.5, np.hypot(0.4, se)), "se": se})
    )
    study = api.fit(dataset, {"kind": "study", "outcome": "log_or", "se": "se"}, sampler={"seed": 1})
    job = {"id": get(api, study, "study").json()["recommended"]}
    found = get(api, job, "pooled").json()
    assert found["ratio"]["new_study"]["upper"] > found["ratio"]["pooled"]["upper"] > np.exp(-0.5)
    assert {*names, "Pooled effect", "A new study"} <= set(
        drawn_text(get(api, job, "plots/forest", format="svg").content)
    )
    page = report(api, study)
    assert "Pooled over the 12 estimates" in page.text
    assert_plain(before_the_methods(page))
    # The plot is of ratios, and so is the table.
    (row,) = (each for each in page("tr") if each.td and each.td.text == names[0])
    assert float(row("td")[1].text) == pytest.approx(np.exp(found["data"][0]["published"]["value"]), rel=0.01)
