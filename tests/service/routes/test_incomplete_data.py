"""Every answer of a fit with imputed values, and of one to a survey, over HTTP."""

import numpy as np
import polars as pl
import pytest

from harness.registries import DESIGN, population, survey_of, with_gaps

_RANDOM = np.random.default_rng(0)
SAMPLE = survey_of(_RANDOM, population(_RANDOM, regions=8))
GAPPY = with_gaps(SAMPLE, **{name: _RANDOM.random(SAMPLE.height) < 0.2 for name in ("speed", "belted")})
CASES = {"imputed": (GAPPY, {"missing": "impute"}), "survey_design": (SAMPLE, {"survey": DESIGN})}


def answered(api, response):
    assert response.is_success, response.text
    if response.status_code == 202:
        job = api.wait(response.json())
        assert job["status"] == "succeeded", job["error"]
        return job
    return response.json()


@pytest.mark.parametrize("code", CASES)
def test_every_route_answers_and_says_what_the_intervals_rest_on(api, code):
    table, options = CASES[code]
    model = {"formula": "hurt ~ speed * belted + (1 | region)", "family": "bernoulli"}
    job = api.fit(dataset := api.upload(table), model | options, sampler={"seed": 1})
    assert job["status"] == "succeeded", job["error"]
    path = f"/v1/jobs/{job['id']}"
    asked = {
        "effects": {"variable": "speed", "from": 0, "to": 1, "by": ["belted"]},
        "curves": {"variable": "speed", "points": 3},
        "predictions": {"rows": SAMPLE.to_dicts(), "aggregate": "mean", "by": ["rural"]},
    }
    found = [answered(api, api.post(f"{path}/{route}", json=body)) for route, body in asked.items()]
    found += [
        answered(api, api.get(f"{path}/{route}"))
        for route in ("summary", "loo", "checks", "sensitivity", "groups/region")
    ]
    assert all(code in [each["code"] for each in one["findings"]] for one in found)
    assert (found[0]["owed_to_gaps"] is None) == (code != "imputed")

    folds = answered(api, api.post(f"{path}/cross-validations", json={"folds": 5}))
    assert api.get(folds["links"]["loo"]).json()["elpd"] == pytest.approx(found[4]["elpd"], rel=0.015)
    for each in api.get(f"{path}/plots").json()["data"]:
        assert api.get(f"{path}/plots/{each['name']}").is_success, each["name"]
    assert api.get(f"{path}/report").is_success

    study = {"kind": "study", "outcome": "hurt", "predictors": ["speed", "belted"], **options}
    study = api.fit(dataset, study, sampler={"seed": 1})
    assert study["status"] == "succeeded", study["error"]
    assert code in [each["code"] for each in api.get(study["links"]["study"]).json()["findings"]]


def test_rates_take_the_design_and_folds_keep_its_clusters_whole(api):
    dataset = api.upload(SAMPLE)
    question = {"events": "hurt", "survey": DESIGN}
    [rate] = api.post(f"/v1/datasets/{dataset['id']}/rates", json=question).json()["data"]
    assert rate["rate"] == pytest.approx(
        SAMPLE.select(pl.col("hurt").dot("weight") / pl.sum("weight")).item()
    )
    job = api.fit(dataset, {"formula": "hurt ~ speed", "family": "bernoulli", "survey": DESIGN})
    assert (
        api.post(job["links"]["cross-validations"], json={"by": "region", "folds": 4}).json()["code"]
        == "splits_clusters"
    )
    folds = answered(api, api.post(job["links"]["cross-validations"], json={"folds": 3}))
    dealt = pl.DataFrame(api.get(folds["links"]["folds"]).json()["data"])["fold"]
    assert SAMPLE.select("county", dealt).n_unique() == 30
