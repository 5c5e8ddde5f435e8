"""Names that polars, a shell or a page could take for something else are only names, on every route."""

import numpy as np
import polars as pl
import pytest

Y, X, GROUP, TIME, TREATED = "^y$", "*", "^.*$", "<b>'; --", "=SUM(A1)"


@pytest.fixture(scope="module")
def dataset(api):
    rng, (site, year) = np.random.default_rng(1), np.indices((12, 10)).reshape(2, -1)
    columns = {Y: rng.poisson(3, 120), X: rng.normal(size=120), GROUP: [f"s{number}" for number in site]}
    flags = {TREATED: (site < 3) & (year > 4), "^n$": 20, "^k$": rng.choice(["a", "b"], 120)}
    return api.upload(pl.DataFrame(columns | {TIME: 2000 + year} | flags))["id"]


def ok(response):
    assert response.status_code < 300, response.text
    return response


def test_a_regression_answers_every_question(api, dataset):
    job = api.fit(dataset, {"formula": f"`{Y}` ~ `{X}` + `^k$` + (1 | `{GROUP}`)", "family": "poisson"})
    path = f"/v1/jobs/{job['id']}"
    questions = [
        ("predictions", {"dataset": dataset, "keep": [X, GROUP]}),
        ("predictions", {"dataset": dataset, "aggregate": "sum", "by": [GROUP, Y]}),
        ("effects", {"variable": X, "from": 0, "to": 1, "by": [GROUP], "where": f"`{Y}` > 1"}),
        ("effects", {"variable": "^k$", "from": "a", "to": "b"}),
        ("curves", {"variable": X, "by": [GROUP]}),
        ("hypotheses", {"hypotheses": [f"`{job_parameter(api, path)}` > 0"]}),
    ]
    for route, body in questions:
        ok(api.post(f"{path}/{route}", json=body))
    ok(api.get(f"{path}/checks", params={"by": GROUP}))
    ok(api.get(f"{path}/sensitivity"))
    for form in ("csv", "parquet", "json", "netcdf"):
        ok(api.get(f"{path}/draws", params={"format": form}))


def job_parameter(api, path):
    return api.get(f"{path}/summary").json()["parameters"][1]["name"]


def test_a_table_is_profiled_shaped_and_rated(api, dataset):
    path = f"/v1/datasets/{dataset}"
    assert X in ok(api.get(f"{path}/rows")).json()["data"][0]
    ok(api.get(f"{path}/profile"))
    ok(api.post(f"{path}/rates", json={"events": Y, "trials": "^n$", "by": [GROUP]}))


def test_before_and_after_runs(api, dataset):
    formula = f"`{Y}` ~ `{X}`"
    api.fit(
        dataset, {"kind": "before_after", "formula": formula, "site": GROUP, "time": TIME, "treated": TREATED}
    )


@pytest.mark.parametrize(
    "model",
    [
        {"kind": "classifier", "target": "^k$", "features": [TIME, X]},
        {"kind": "change_point", "time": TIME, "count": Y},
    ],
)
def test_the_other_kinds_ask_for_a_pattern_to_be_renamed(api, dataset, model):
    assert api.post("/v1/jobs", json={"dataset": dataset, "model": model}).json()["code"] == "unusable_name"


def test_a_study_runs(api, dataset):
    roles = {"outcome": Y, "time": TIME, "predictors": [X, "^k$"]}
    job = api.fit(dataset, {"kind": "study", **roles}, sampler={"chains": 2, "draws": 400})
    assert ok(api.get(job["links"]["study"])).json()["trend"]["ratio"]
