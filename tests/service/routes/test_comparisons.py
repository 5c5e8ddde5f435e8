import json

import numpy as np
import polars as pl
import pytest

from harness.real_data import shared_file

_X = np.random.default_rng(0).normal(size=200)
TABLE = pl.DataFrame(
    {"x": _X, "y": (np.random.default_rng(1).logistic(size=200) < 2 * _X).astype(int), "one": 1}
)


def compared(api, *jobs):
    return api.get("/v1/comparisons", params={"jobs": ",".join(job["id"] for job in jobs)})


@pytest.fixture(scope="module")
def sloped(api):
    return api.fit(api.upload(TABLE), {"formula": "y ~ x", "family": "bernoulli"})


def test_a_second_upload_and_a_binomial_of_one_trial_are_the_same_observations(api, sloped):
    flat = api.fit(api.upload(TABLE), {"formula": "y | trials(one) ~ 1", "family": "binomial"})
    found = compared(api, flat, sloped).json()
    assert (found["best"], [row["job"] for row in found["data"]]) == (
        sloped["id"],
        [sloped["id"], flat["id"]],
    )
    assert found["data"][0]["elpd"] == api.get(sloped["links"]["loo"]).json()["elpd"]


def test_a_density_against_a_mass_is_a_422(api, sloped):
    refused = compared(api, sloped, api.fit(sloped["dataset"], {"formula": "y ~ x", "family": "gaussian"}))
    assert (refused.status_code, refused.json()["code"]) == (422, "different_observations")


def test_too_few_too_many_or_unknown_jobs_are_refused(api, sloped):
    assert compared(api, sloped, sloped).status_code == 422
    assert compared(api, *({"id": f"job_{number}"} for number in range(21))).status_code == 422
    assert compared(api, sloped, {"id": "job_unknown"}).status_code == 404


def test_of_the_air_crash_models_only_the_beta_binomial_can_be_named_best(api):
    cases = json.loads(shared_file("reference/cases.json").read_text())
    dataset = api.upload(shared_file("data/aircrashes.csv"))
    pooled, unpooled, partial, beta = (
        api.fit(dataset, cases[f"air_{name}"]["model"], sampler={"seed": 1})
        for name in ("pooled", "unpooled", "partial", "beta_binomial")
    )
    assert compared(api, pooled, unpooled, partial, beta).json()["best"] == beta["id"]
    undecided = compared(api, unpooled, partial).json()
    assert (undecided["best"], "Pareto k" in undecided["verdict"]) == (None, True)


def test_weights_follow_the_data_where_every_density_underflows(api):
    dataset = api.upload(
        [{"y": y, "x": x} for x in (0, 1) for y in (1000 * (1 + 4 * x), 5000 * (1 + 4 * x))] * 10
    )
    flat, sloped = (api.fit(dataset, {"formula": f"y ~ {terms}", "family": "poisson"}) for terms in "1x")
    pointwise = [
        api.get(job["links"]["loo"], params={"pointwise": True}).json()["pointwise"] for job in (flat, sloped)
    ]
    elpd = np.array([[row["elpd"] for row in rows] for rows in pointwise])
    assert (np.exp(elpd).max(axis=0) == 0).any()
    # Each row is predicted overwhelmingly better by one model, so a model's weight is its share of the rows.
    weights = {row["job"]: row["weight"] for row in compared(api, flat, sloped).json()["data"]}
    assert weights[sloped["id"]] == pytest.approx(np.mean(elpd[1] > elpd[0]), abs=0.01)
    assert weights[sloped["id"]] != pytest.approx(0.5, abs=0.1)
