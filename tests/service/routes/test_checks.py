import json

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file
from riskfit.examples import EXAMPLES

QUICK = {"sampler": {"seed": 1, "chains": 2, "draws": 500}}
POISSON = {"formula": "crashes ~ treated + offset(log(traffic))", "family": "poisson"}


@pytest.fixture(scope="module")
def crashes():
    return EXAMPLES["crashes"].table()


@pytest.fixture(scope="module")
def job(api, crashes):
    return api.fit(api.upload(crashes), POISSON | {"priors": {"b": "normal(0, 0.8)"}}, **QUICK)


def get(api, job, route, **params):
    response = api.get(f"/v1/jobs/{job['id']}/{route}", params=params)
    assert response.status_code == 200, response.text
    return response.json()


def findings(api, job, route="diagnostics", **params):
    return {each["code"]: each for each in get(api, job, route, **params)["findings"]}


def test_overdispersion_shows_everywhere_and_its_next_model_cures_it(api, job):
    found = findings(api, job)["overdispersion"]
    assert findings(api, job, "summary")["overdispersion"] == findings(api, job, "checks")["overdispersion"]
    assert job["timings"]["checks_s"] > 0
    better = api.fit(job["dataset"], found["next_model"], **QUICK)
    assert (better["model"]["family"], better["model"]["priors"]["b"]) == ("negbinomial", "normal(0, 0.8)")
    assert "overdispersion" not in findings(api, better)


def test_checks_repeat_exactly_and_go_by_any_column(api, job, crashes):
    checks = get(api, job, "checks", by="lighting")
    assert checks == get(api, job, "checks", by="lighting")
    means = {group["level"]: group["statistics"][0]["observed"] for group in checks["groups"]}
    assert means == pytest.approx(dict(crashes.group_by("lighting").agg(pl.mean("crashes")).rows()))
    response = api.get(f"/v1/jobs/{job['id']}/checks", params={"by": "lightning"})
    assert (response.status_code, "Did you mean 'lighting'" in response.json()["detail"]) == (422, True)


def test_an_effect_for_each_row_absorbs_overdispersion(api, crashes):
    dataset = api.upload(crashes.head(150).with_row_index("row"))
    job = api.fit(dataset, POISSON | {"formula": POISSON["formula"] + " + (1 | row)"}, **QUICK)
    assert "overdispersion" not in findings(api, job, "checks")


def test_priors_that_rule_the_data_out_are_shown_up_before_fitting(api, job, crashes):
    priors = {"Intercept": "normal(-5, 0.1)", "b": "normal(0, 0.01)"}
    prior = api.fit(job["dataset"], POISSON | {"priors": priors, "prior_only": True}, **QUICK)
    checks = get(api, prior, "checks")
    expected = crashes["traffic"].mean() * np.exp(-5 + 0.1**2 / 2)
    assert checks["statistics"][0]["replicated"]["mean"] == pytest.approx(expected, rel=0.03)
    assert [each["code"] for each in checks["findings"]] == ["prior_excludes_data", "prior_only"]
    assert get(api, prior, "sensitivity")["parameters"][0]["likelihood"] is None


def test_a_large_check_becomes_a_job(api):
    y = np.random.default_rng(0).poisson(0.2, 100_001)
    dataset = api.upload(pl.DataFrame({"y": y}).write_csv().encode())
    job = api.fit(dataset, {"formula": "y ~ 1", "family": "poisson"}, **QUICK)
    response = api.get(f"/v1/jobs/{job['id']}/checks")
    assert response.status_code == 202
    checks = get(api, api.wait(response.json()), "result")
    assert (checks["job"], checks["observations_checked"], checks["findings"]) == (job["id"], len(y), [])
    assert checks["statistics"][0]["observed"] == pytest.approx(y.mean())


def test_checks_posted_as_a_job_refuse_another_dataset(api, job, crashes):
    body = {"dataset": api.upload(crashes.head(5))["id"], "model": {"kind": "checks", "parent": job["id"]}}
    response = api.post("/v1/jobs", json=body)
    assert (response.status_code, response.json()["code"]) == (422, "other_dataset")


def test_the_air_crash_binomial_leads_to_the_beta_binomial(api):
    cases = json.loads(shared_file("reference/cases.json").read_text())
    job = api.fit(api.upload(shared_file("data/aircrashes.csv")), cases["air_partial"]["model"], **QUICK)
    model = findings(api, job)["overdispersion"]["next_model"]
    assert (model["family"], model["priors"]) == ("beta_binomial", cases["air_partial"]["model"]["priors"])


def test_roaches_are_overdispersed_and_too_often_absent(api):
    model = {"formula": "y ~ roach1 + treatment + senior + offset(log(exposure2))", "family": "poisson"}
    job = api.fit(api.upload(shared_file("data/roaches.csv")), model, **QUICK)
    assert list(findings(api, job))[:3] == ["overdispersion", "nonlinearity", "excess_zeros"]
