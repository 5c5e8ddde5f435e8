from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from riskfit.analyses.questions import MOST_CELLS_AT_ONCE
from tests.analyses.regression.invented import table

MODEL = {"formula": "y ~ scale(x) + f + n + offset(log(t)) + (1 | g)", "family": "negbinomial"}
ROW = {"x": 0.5, "f": "b", "g": "7", "t": 1, "n": 5}
MANY = MOST_CELLS_AT_ONCE // 4000 + 1


@pytest.fixture(scope="module")
def job(api):
    return api.fit(api.upload(table(120)), MODEL, sampler={"seed": 3})


def post(api, job, **body):
    return api.post(f"/v1/jobs/{job['id']}/predictions", json=body)


def data(api, job, **body):
    response = post(api, job, **body)
    assert response.status_code == 200, response.text
    return response.json()["data"]


def test_a_prediction_follows_from_the_draws_and_names_its_job(api, job):
    draws = pl.read_parquet(api.get(f"/v1/jobs/{job['id']}/draws").content)
    x = (0.5 - table(120)["x"].mean()) / table(120)["x"].std()
    eta = draws["b_Intercept"] + x * draws["b_scale(x)"] + draws["b_f[b]"] + 5.5 * draws["b_n"]
    expected = (eta + draws["r_g[7,Intercept]"]).exp().mean()
    assert api.put("/v1/aliases/predicting", json={"job": job["id"]}).is_success
    answer = post(api, {"id": "predicting"}, rows=[ROW | {"n": 5.5}, ROW | {"n": 5.5, "t": 10}]).json()
    assert [row["mean"] for row in answer["data"]] == pytest.approx([expected, 10 * expected])
    assert (answer["job"], set(answer["data"][0])) == (job["id"], {"mean", "sd", "median", "lower", "upper"})


def test_rows_give_the_same_values_however_they_are_sent(api, job):
    [alone] = data(api, job, rows=[ROW])
    assert data(api, job, rows=[ROW | {"g": 7, "x": "0.5"}]) == [alone]
    assert data(api, job, rows=[ROW | {"f": "c", "g": "north", "x": 2}, ROW])[1] == alone
    assert data(api, job, dataset=api.upload([ROW | {"g": 7}])["id"]) == [alone]


def test_other_columns_come_back_as_they_were_sent(api, job):
    others = {"id": "123", "seen": "01/02/2020", "count": 3}
    assert data(api, job, rows=[ROW | others], keep=list(others))[0]["keep"] == others


def test_labels_that_look_like_numbers_or_gaps_stay_apart(api):
    labels = ["030001", "30001", "NA", "None"]
    rows = [
        {"y": 5 * 3**at + noise, "provider": label} for at, label in enumerate(labels) for noise in range(4)
    ]
    job = api.fit(api.upload(rows), {"formula": "y ~ provider", "family": "poisson"})
    means = [data(api, job, rows=[{"provider": label}])[0]["mean"] for label in labels]
    assert means == pytest.approx([6.5, 16.5, 46.5, 136.5], rel=0.1)


def test_new_groups_widen_the_interval_and_outcomes_use_the_jobs_seed(api, job):
    rows = [ROW | {"g": "east"}]
    [typical], [sampled] = (data(api, job, rows=rows, new_groups=how) for how in ("typical", "sample"))
    assert sampled["sd"] > typical["sd"]
    outcomes = [data(api, job, rows=[ROW], type="outcome", **seed) for seed in ({}, {"seed": 3}, {"seed": 4})]
    assert outcomes[0] == outcomes[1] != outcomes[2]


def test_extrapolation_is_reported(api, job):
    findings = post(api, job, rows=[ROW | {"x": 40}]).json()["findings"]
    assert "extrapolation" in [finding["code"] for finding in findings]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"rows": [ROW | {"f": "z"}]}, "'z'"),
        ({"rows": [ROW, ROW | {"g": "east"}]}, "row 2"),
        ({"rows": [ROW | {"x": None}]}, "'x'"),
        ({"rows": [ROW | {"x": "wide"}]}, "x"),
        ({"rows": [ROW | {"t": -1}]}, "log(t)"),
        ({"rows": [{"x": 1}]}, "'f'"),
        ({"rows": []}, "rows"),
        ({}, "`rows` or `dataset`"),
        ({"rows": [ROW], "by": ["f"]}, "`aggregate`"),
        ({"rows": [ROW], "new_group": "sample"}, "new_groups"),
        ({"rows": [ROW] * MANY + [ROW | {"f": "z"}]}, "'z'"),
    ],
)
def test_a_bad_request_is_a_422_that_names_the_cause(api, job, body, named):
    refused = post(api, job, **body)
    assert (refused.status_code, named in refused.json()["detail"]) == (422, True), refused.text


def test_a_large_question_becomes_a_job_with_the_same_answer(api, job):
    rows = [ROW, ROW | {"g": "east", "t": 0}, ROW | {"g": "east"}]
    options = {"new_groups": "sample", "keep": ["g"], "quantiles": [0.1], "level": 0.8}
    small = post(api, job, rows=rows, **options).json()
    queued = post(api, job, rows=rows * (MANY // 3 + 1), **options)
    assert (queued.status_code, queued.json()["parent"]) == (202, job["id"])
    large = api.get(api.wait(queued.json())["links"]["result"]).json()
    assert len(large["data"]) >= MANY
    # A finding may count the rows that it is about.
    assert [each["code"] for each in large.pop("findings")] == [
        each["code"] for each in small.pop("findings")
    ]
    assert large | {"data": large["data"][-3:]} == small | {"kind": "prediction"}


def test_callers_of_single_rows_get_at_once_what_each_would_get_alone(api, job):
    rows = [ROW | {"x": step / 50} for step in range(-20, 20)]
    rows += [ROW | {"x": 1e3}, ROW | {"g": "nowhere"}, ROW | {"t": -1}, ROW | {"x": "1,5"}]
    bodies = [{"rows": [row], "level": level, "keep": "x"} for row in rows for level in (0.5, 0.9)]

    def send(body):
        return post(api, job, **body).json()

    with ThreadPoolExecutor(16) as callers:
        assert list(callers.map(send, bodies)) == list(map(send, bodies))


def test_a_read_only_key_may_ask_only_what_is_answered_at_once(service, api, job):
    with service.client(service.new_key("default", read_only=True)) as reader:
        assert data(reader, job, rows=[ROW]) == data(api, job, rows=[ROW])
        assert post(reader, job, rows=[ROW] * MANY).status_code == 403


def test_another_projects_dataset_is_not_found(service, api, job):
    with service.client(service.new_key("predicting-elsewhere")) as other:
        assert post(api, job, dataset=other.upload([ROW])["id"]).status_code == 404


def test_a_total_is_narrower_than_its_summed_limits(api, job):
    rows = data(api, job, dataset=job["dataset"], type="outcome")
    [total] = data(api, job, dataset=job["dataset"], type="outcome", aggregate="sum")
    assert total["mean"] == pytest.approx(sum(row["mean"] for row in rows), rel=0.01)
    assert total["upper"] - total["lower"] < np.sum([row["upper"] - row["lower"] for row in rows]) / 4


def test_draws_and_a_column_of_limits_come_alike_at_once_and_from_a_job(api, job):
    asked = {"draws": 50, "threshold": {"direction": "above", "column": "limit"}}
    low, high = data(api, job, rows=[ROW | {"limit": 0}, ROW | {"limit": 1e6}], **asked)
    assert (low["p_threshold"], high["p_threshold"], len(low["draws"])) == (1, 0, 50)
    assert data(api, job, rows=[ROW | {"limit": 0}], **asked) == [low]
    queued = post(api, job, rows=[ROW | {"limit": 0}] * MANY, **asked).json()
    links = api.get(queued["links"]["self"], params={"wait": 60}).json()["links"]
    assert api.get(links["result"]).json()["data"][-1] == low
    last = api.get(links["result"], params={"limit": 5, "after": MANY - 1}).json()
    assert (last["data"], last["next"]) == ([low], None)
    assert "being above &#39;limit&#39;" in api.get(links["report"]).text
    assert post(api, job, rows=[ROW], **asked).json()["errors"][0]["pointer"] == "/threshold/column"
