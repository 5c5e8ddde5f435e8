"""Underdispersed counts, effects by threshold and heavy-tailed groups, over HTTP."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from tests.analyses.regression.test_job import draws_of


def answer(api, job, path, body=None):
    url = f"/v1/jobs/{job['id']}/{path}"
    response = api.get(url) if body is None else api.post(url, json=body)
    assert response.status_code in (200, 202), response.text
    return response.json() if "json" in response.headers["content-type"] else response.text


def assert_every_route_answers(api, job):
    for path in ("checks", "loo", "sensitivity", "groups/g", "report"):
        assert answer(api, job, path)
    for plot in answer(api, job, "plots")["data"]:
        assert answer(api, job, f"plots/{plot['name']}")
    folds = api.wait(answer(api, job, "cross-validations", {"folds": 3}))
    assert answer(api, folds, "loo")["elpd"] == pytest.approx(answer(api, job, "loo")["elpd"], rel=0.1)


def test_underdispersed_counts_keep_their_rates_and_beat_a_poisson(api):
    rng = np.random.default_rng(1)
    x, t = rng.integers(0, 2, 160), rng.integers(2, 5, 160)
    table = pl.DataFrame({"y": rng.binomial(t, 0.5 + 0.3 * x), "x": x, "t": t, "g": np.arange(160) % 6})
    dataset, formula = api.upload(table), "y ~ x + offset(log(t)) + (1 | g)"
    job, poisson = (
        api.fit(dataset, {"formula": formula, "family": family}, sampler={"seed": 1})
        for family in ("com_poisson", "poisson")
    )
    assert answer(api, job, "loo")["elpd"] > answer(api, poisson, "loo")["elpd"] + 20
    effect = answer(api, job, "effects", {"variable": "x", "from": 0, "to": 1})
    before, after = np.bincount(x, table["y"]) / np.bincount(x, t)
    assert effect["ratio"]["median"] == pytest.approx(after / before, rel=0.02)
    rows = [{"x": 1, "g": 0, "t": t} for t in (1, 10)]
    one, ten = answer(api, job, "predictions", {"rows": rows})["data"]
    assert ten["mean"] == pytest.approx(10 * one["mean"])
    assert_every_route_answers(api, job)


def test_a_predictor_that_raises_both_ends_is_found_threshold_by_threshold(api):
    rng = np.random.default_rng(1)
    sex, shares = rng.choice(["f", "m"], 900), {"f": [0.2, 0.4, 0.3, 0.1], "m": [0.45, 0.2, 0.1, 0.25]}
    y = [rng.choice(4, p=shares[each]) for each in sex]
    table = pl.DataFrame({"y": y, "sex": sex, "age": rng.integers(20, 25, 900), "g": np.arange(900) % 5})
    dataset, model = api.upload(table), {"formula": "y ~ age + cs(sex) + (1 | g)", "family": "sratio"}
    job = api.fit(dataset, model, sampler={"seed": 1})
    draws = draws_of(api, job)
    assert draws["bcs_sex[m][1]"].max() < 0 < draws["bcs_sex[m][3]"].min()
    own = dict(table.group_by("sex").agg((pl.col("y") == 3).mean()).rows())
    effect = answer(api, job, "effects", {"variable": "sex", "from": "f", "to": "m"})
    assert effect["difference"]["mean"] == pytest.approx(own["m"] - own["f"], abs=0.01)
    (row,) = answer(api, job, "predictions", {"rows": [{"sex": "m", "age": 22, "g": 0}]})["data"]
    assert [each["mean"] for each in row["probabilities"].values()] == pytest.approx(shares["m"], abs=0.06)
    assert "effects" in [plot["name"] for plot in answer(api, job, "plots")["data"]]
    assert "bcs_sex[m][3]" in str(answer(api, job, "plots/forest"))
    assert_every_route_answers(api, job)

    again = api.post("/v1/jobs/validate", json={"dataset": dataset["id"], "model": job["model"]})
    assert again.json()["model"] == job["model"]
    refused = api.post("/v1/jobs", json={"dataset": dataset["id"], "model": model | {"family": "cumulative"}})
    assert (refused.status_code, "use sratio" in refused.json()["detail"]) == (422, True)


@pytest.mark.parametrize("risk", [0.04, 0.14])
def test_heavy_tailed_groups_leave_one_bad_level_where_it_is(api, risk):
    deaths = np.append(round(300 * risk), np.random.default_rng(1).binomial(300, 0.04, 99))
    table = pl.DataFrame({"y": deaths, "n": 300, "g": np.arange(100)})
    model = {"formula": 'y | trials(n) ~ (1 | gr(g, dist="student"))', "family": "binomial"}
    job = api.fit(api.upload(table), model, sampler={"seed": 1})
    assert answer(api, job, "diagnostics")["divergences"] == 0
    draws = draws_of(api, job)
    assert expit(draws["b_Intercept"] + draws["r_g[0,Intercept]"]).mean() == pytest.approx(risk, rel=0.15)
    assert draws["sd_g__Intercept"].median() < 0.12
    if risk > 0.04:
        assert "df_g" in str(answer(api, job, "sensitivity"))
        assert_every_route_answers(api, job)
