import json

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file

SAMPLER = {"sampler": {"seed": 1, "chains": 2, "draws": 1000}}
# Nine values that average 3, with sigma held at 1: the likelihood has a precision of 9.
ROWS = [{"y": 3 + step / 4} for step in range(-4, 5)]
PRIORS = {"Intercept": "normal(0, 0.5)", "sigma": "normal(1, 0.001)"}


@pytest.fixture(scope="module")
def job(api):
    return api.fit(api.upload(ROWS), {"formula": "y ~ 1", "family": "gaussian", "priors": PRIORS}, **SAMPLER)


def sensitivity(api, job, **params):
    response = api.get(f"/v1/jobs/{job['id']}/sensitivity", params=params)
    if response.status_code == 202:
        response = api.get(f"/v1/jobs/{api.wait(response.json())['id']}/result")
    assert response.status_code == 200, response.text
    answer = response.json()
    parameters, findings = answer["parameters"], answer["findings"]
    return answer, {each["name"]: each for each in parameters}, {each["code"]: each for each in findings}


def refit(api, job, **body):
    response = api.post(f"/v1/jobs/{job['id']}/refits", json=body)
    assert response.status_code == 202, response.text
    return api.wait(response.json())


def test_a_prior_far_from_the_data_is_named_and_a_wider_one_proposed(api, job):
    answer, parameters, findings = sensitivity(api, job, **{"class": "b"})
    assert (answer["parent"], answer["reliable"], list(parameters)) == (None, True, ["b_Intercept"])
    assert parameters["b_Intercept"]["diagnosis"] == "prior_data_conflict"
    assert answer["findings"][:-1] == api.get(f"/v1/jobs/{job['id']}/diagnostics").json()["findings"]
    model = findings["prior_data_conflict"]["next_model"]
    assert model["priors"] == PRIORS | {"b_Intercept": "normal(0, 1.5)"}
    assert api.post("/v1/jobs/validate", json={"dataset": job["dataset"], "model": model}).status_code == 200


def test_a_refit_shows_the_shift_that_conjugacy_gives(api, job):
    answer, parameters, findings = sensitivity(api, refit(api, job, priors={"Intercept": "normal(0, 100)"}))
    shift = parameters["b_Intercept"]["shift"]
    assert (answer["parent"], parameters["b_Intercept"]["diagnosis"]) == (job["id"], None)
    assert shift["difference"] == pytest.approx(3 - 27 / 13, abs=4 * shift["mcse"])
    assert shift["in_sds"] == pytest.approx((3 - 27 / 13) * 13**0.5, rel=0.08)
    assert findings["refit_shift"]["severity"] == "warning"


def test_a_large_question_keeps_its_shifts_and_a_deleted_parent_gives_none(api):
    def dataset(rate):
        return api.upload(pl.DataFrame({"y": np.resize([rate - 1, rate + 1], 80_002)}).write_csv().encode())

    parent = api.fit(dataset(2), {"formula": "y ~ 1", "family": "poisson"}, **SAMPLER)
    child = refit(api, parent, dataset=dataset(4)["id"])
    assert api.get(f"/v1/jobs/{child['id']}/sensitivity").status_code == 202
    _, parameters, findings = sensitivity(api, child)
    assert parameters["b_Intercept"]["shift"]["difference"] == pytest.approx(np.log(2), abs=0.002)
    assert findings["refit_shift"]["severity"] == "info"
    assert api.delete(f"/v1/jobs/{parent['id']}").status_code == 204
    assert sensitivity(api, child)[0]["parent"] is None


def test_twenty_thousand_rows_are_answered_at_once(api):
    table = pl.DataFrame({"y": np.resize([1, 3], 20_000)}).write_csv().encode()
    job = api.fit(api.upload(table), {"formula": "y ~ 1", "family": "poisson"})
    assert api.get(f"/v1/jobs/{job['id']}/sensitivity").status_code == 200


def test_an_unknown_class_is_refused(api, job):
    response = api.get(f"/v1/jobs/{job['id']}/sensitivity", params={"class": "sd"})
    assert (response.status_code, response.json()["code"]) == (422, "unknown_class")


def air_crashes(api, case):
    model = json.loads(shared_file("reference/cases.json").read_text())[case]["model"]
    return api.fit(api.upload(shared_file("data/aircrashes.csv")), model, **SAMPLER)


def test_unpooled_air_crash_refits_give_the_published_figures(api):
    parent = air_crashes(api, "air_unpooled")
    names = [f"b_aircraft_manufacturer[{m}]{end}" for m in ("Bell", "Mil") for end in ("", ":year_scaled")]
    published = {"normal(0, 3)": [2.20, 0.63, 5.16, -2.30], "normal(2, 1)": [1.96, 0.96, 4.40, -1.70]}
    for prior, means in published.items():
        _, parameters, _ = sensitivity(api, refit(api, parent, priors={"b": prior}))
        assert [parameters[name]["mean"] for name in names] == pytest.approx(means, abs=0.04)
        before = [parameters[name]["shift"]["parent_mean"] for name in names]
        assert before == pytest.approx([1.94, 0.81, 4.33, -1.67], abs=0.04)


def test_partly_pooled_air_crash_refits_give_the_published_figures(api):
    parent = air_crashes(api, "air_partial")
    for scale, published in {0.3: 1.04, 1.2: 1.30}.items():
        child = refit(api, parent, priors={"sd": f"normal(0, {scale})"})
        sd = sensitivity(api, child, **{"class": "sd"})[1]["sd_aircraft_manufacturer__Intercept"]
        assert [sd["shift"]["parent_mean"], sd["mean"]] == pytest.approx([1.21, published], abs=0.025)
