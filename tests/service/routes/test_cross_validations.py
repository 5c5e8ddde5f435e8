import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import binom, nbinom, norm

from harness.real_data import shared_file

_RANDOM = np.random.default_rng(0)
_SITE = np.repeat(np.arange(12), 10)
_X = _RANDOM.normal(size=120)
TABLE = pl.DataFrame(
    {
        "site": [f"S{site}" for site in _SITE],
        "x": _X,
        "y": 2 * _X + _RANDOM.normal(0, 2, 12)[_SITE] + _RANDOM.normal(size=120),
        "gappy": [None, *["a"] * 119],
        "same": 1,
    }
)
SHORT = {"chains": 2}


def post(api, job, **body):
    return api.post(job["links"]["cross-validations"], json=body)


def validated(api, job, **body):
    response = post(api, job, **body)
    assert response.status_code == 202, response.text
    job = api.wait(response.json())
    assert job["status"] == "succeeded", job["error"]
    return job


def rows_of(api, job):
    return pl.DataFrame(api.get(job["links"]["folds"]).json()["data"])


def compared(api, *jobs):
    return api.get("/v1/comparisons", params={"jobs": ",".join(job["id"] for job in jobs)})


def reference_fit(api, name):
    case = json.loads(shared_file("reference/cases.json").read_text())[name]
    path = shared_file(f"data/{case['data']}")
    return pl.read_csv(path), api.fit(api.upload(path), case["model"], sampler={"seed": 1})


@pytest.fixture(scope="module")
def grouped(api):
    return api.fit(api.upload(TABLE), {"formula": "y ~ x + (1 | site)", "family": "gaussian"}, sampler=SHORT)


@pytest.fixture(scope="module")
def pooled(api, grouped):
    return api.fit(grouped["dataset"], {"formula": "y ~ x", "family": "gaussian"}, sampler=SHORT)


def test_jobs_with_their_own_seeds_compare_when_cross_validated_alike(api, grouped, pooled):
    first, second = (validated(api, job, folds=3) for job in (grouped, pooled))
    assert compared(api, first, second).json()["best"] == first["id"]
    assert (first["parent"], first["model"]["max_refits"]) == (grouped["id"], 1000)
    for other in (pooled, validated(api, pooled, folds=3, seed=1)):
        refused = compared(api, first, other)
        assert (refused.status_code, "folds" in refused.json()["detail"]) == (422, True)
    assert compared(api, validated(api, grouped, folds="loo"), pooled).status_code == 200


def test_groups_left_out_whole_are_new_and_are_the_unit_of_the_standard_error(api, grouped, pooled):
    first, second = (validated(api, job, folds=4, by="site") for job in (grouped, pooled))
    # Knowing that sites differ is of no use at a site never seen.
    assert compared(api, first, second).json()["best"] is None
    rows, loo = rows_of(api, first), api.get(first["links"]["loo"], params={"pointwise": True}).json()
    by_site = np.bincount(_SITE, rows["elpd"])
    assert np.ptp(rows["fold"].to_numpy().reshape(12, 10), axis=1).max() == 0
    assert [row["elpd"] for row in loo["pointwise"]] == pytest.approx(by_site)
    assert (loo["elpd"], loo["se"]) == pytest.approx((by_site.sum(), by_site.std(ddof=1) * 12**0.5))
    assert loo["elpd"] < api.get(grouped["links"]["loo"]).json()["elpd"] - 40


def test_levels_of_a_factor_that_are_left_out_whole_get_a_finding(api, grouped):
    unpooled = api.fit(grouped["dataset"], {"formula": "y ~ 0 + site", "family": "gaussian"}, sampler=SHORT)
    loo = api.get(validated(api, unpooled, folds=2, by="site")["links"]["loo"]).json()
    assert "predicted_from_prior" in [finding["code"] for finding in loo["findings"]]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"folds": 1}, "folds"),
        ({"folds": "all"}, "folds"),
        ({"folds": 121}, "120 observations"),
        ({"folds": 13, "by": "site"}, "12 groups"),
        ({"by": "stie"}, "'site'"),
        ({"by": "gappy"}, "row 1"),
        ({"folds": "loo", "by": "same"}, "two groups"),
    ],
)
def test_a_bad_request_is_a_422_that_names_the_cause(api, pooled, body, named):
    refused = post(api, pooled, **body)
    assert (refused.status_code, named in refused.json()["detail"]) == (422, True), refused.text


def test_a_prior_only_fit_or_another_dataset_is_refused(api, pooled):
    prior = api.fit(pooled["dataset"], {"formula": "y ~ x", "family": "gaussian", "prior_only": True})
    assert post(api, prior, folds=3).json()["code"] == "no_loo"
    model = {"kind": "cross_validation", "parent": pooled["id"]}
    refused = api.post("/v1/jobs", json={"dataset": api.upload(TABLE.reverse())["id"], "model": model})
    assert refused.json()["code"] == "different_observations"


def test_the_surgical_hospitals_match_quadrature(api):
    table, job = reference_fit(api, "surgical")
    deaths, operations = (table[name].to_numpy()[:, None] for name in ("deaths", "operations"))
    eta, mean, sd = np.linspace(-12, 4, 3201), np.linspace(-5, 0, 101), np.arange(0.01, 3, 0.02)
    likelihood = binom.pmf(deaths, operations, expit(eta))
    # sd × hospitals × mean, with each hospital's effect integrated out.
    marginal = np.log([likelihood @ norm.pdf(eta[:, None], mean, each) * 0.005 + 1e-300 for each in sd])
    joint = marginal.sum(axis=1) + norm.logpdf(mean, 0, 5) + norm.logpdf(sd)[:, None]
    exact = logsumexp(joint) - logsumexp(joint[:, None] - marginal, axis=(0, 2))

    repaired, by_hospital = (
        rows_of(api, validated(api, job, folds="loo", **by)) for by in ({}, {"by": "hospital"})
    )
    was_repaired = repaired["repaired"].to_numpy()
    assert was_repaired.sum() == api.get(job["links"]["loo"]).json()["high_k"] > 0
    np.testing.assert_allclose(repaired["elpd"].filter(was_repaired), exact[was_repaired], atol=0.15)
    np.testing.assert_allclose(by_hospital["elpd"], exact, atol=0.25)


def test_the_ships_match_a_refit_for_every_row(api):
    _, job = reference_fit(api, "ships")
    repaired, brute = (
        rows_of(api, validated(api, job, folds=folds, sampler=SHORT | {"seed": 1})) for folds in ("loo", 34)
    )
    assert repaired["repaired"].any()
    np.testing.assert_allclose(repaired["elpd"], brute["elpd"], atol=0.35)


def test_later_periods_are_predicted_from_earlier_ones_alone(api):
    y = np.random.default_rng(0).poisson(np.linspace(5, 9, 12))
    dataset = api.upload(pl.DataFrame({"y": y, "year": 2000 + np.arange(12)})[::-1])
    model = {"formula": "y ~ 1", "family": "poisson", "priors": {"Intercept": "normal(0, 100)"}}
    job = api.fit(dataset, model, sampler={"seed": 1})
    scored = api.wait(api.post(f"/v1/jobs/{job['id']}/cross-validations", json={"time": "year"}).json())
    rows = api.get(scored["links"]["folds"]).json()["data"]
    assert [(each["row"], each["fold"]) for each in rows] == [(1, 4), (2, 3), (3, 2), (4, 1)]
    exact = [nbinom.logpmf(y[at], y[:at].sum(), at / (at + 1)) for at in (11, 10, 9, 8)]
    assert [each["elpd"] for each in rows] == pytest.approx(exact, abs=0.06)
    assert api.get(scored["links"]["loo"]).json()["elpd"] == pytest.approx(sum(exact), abs=0.15)


def test_a_model_over_time_is_not_named_best_for_filling_in_gaps(api):
    random = np.random.default_rng(0)
    year = np.repeat(np.arange(12), 10)
    y = random.poisson(20 * np.exp(random.normal(0, 0.4, 12))[year])
    dataset = api.upload(pl.DataFrame({"y": y, "year": 2000 + year}))
    jobs = [
        api.fit(dataset, {"formula": f"y ~ {each}", "family": "poisson"})["id"] for each in ("ar1(year)", 1)
    ]
    found = api.get("/v1/comparisons", params={"jobs": ",".join(jobs)}).json()
    assert (found["data"][0]["job"], found["best"]) == (jobs[0], None)
    assert "with `time`" in found["verdict"]
