import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from riskfit.examples import EXAMPLES

PATIENTS = EXAMPLES["patients"]
TREATMENT = {"variable": "treatment", "from": 0, "to": 1}


@pytest.fixture(scope="module")
def job(api):
    table = PATIENTS.table().with_columns(pl.when(pl.int_range(pl.len()) >= 20).then("age"))
    model = {"formula": PATIENTS.formula, "family": PATIENTS.family, "missing": "drop"}
    return api.fit(api.upload(table), model, sampler={"seed": 3})


def asked(api, job, route, **body):
    url = f"/v1/jobs/{job['id']}/{route}"
    response = api.post(url, json=body) if body else api.get(url)
    assert response.status_code == 200, response.text
    answer = response.json()
    assert (answer["job"], answer["findings"][0]["code"]) == (job["id"], "rows_dropped")
    return answer


def test_an_effect_covers_the_truth_that_made_the_data(api, job):
    table, truth = PATIENTS.table(), PATIENTS.truth
    eta = truth["b_Intercept"] + table["age"] * truth["b_age"] + table["severity"] * truth["b_severity"]
    eta = eta.to_numpy() + np.random.default_rng(0).normal(0, truth["sd_facility__Intercept"], table.height)
    found = asked(api, job, "effects", **TREATMENT, by="severity")
    difference = np.mean(expit(eta + truth["b_treatment"]) - expit(eta))
    assert found["difference"]["lower"] < difference < found["difference"]["upper"]
    assert (found["rows"], found["from"], found["nnt"]["direction"]) == (3980, 0, "benefit")
    [slope] = asked(api, job, "hypotheses", hypotheses=["b_treatment > 0"])["data"]
    assert [each["p_increase"] for each in found["data"]] == [slope["probability"]] * 5


def test_a_league_table_follows_from_the_draws(api, job):
    draws = pl.read_parquet(api.get(f"/v1/jobs/{job['id']}/draws").content)
    found, variance = asked(api, job, "groups/facility"), draws["sd_facility__Intercept"] ** 2
    assert found["icc"]["mean"] == pytest.approx((variance / (variance + np.pi**2 / 3)).mean())
    effects = draws.select(f"r_facility[{each['level']},Intercept]" for each in found["data"]).to_numpy()
    # The average level's risk is that of an effect between the effects' mean and the log of their exps' mean.
    bounds = effects.mean(axis=1), np.log(np.exp(effects).mean(axis=1))
    most, least = ((effects > each[:, None]).mean(axis=0) for each in bounds)
    above = np.array([each["p_above_average"] for each in found["data"]])
    assert ((least <= above) & (above <= most)).all()
    assert api.get(f"/v1/jobs/{job['id']}/groups").json()["data"] == [{"group": "facility", "levels": 30}]


def test_a_large_question_becomes_a_job_with_the_same_answer(api, job):
    options = {"variable": "treatment", "by": "severity"}
    small = asked(api, job, "curves", **options, values=[0, 1])
    queued = api.post(f"/v1/jobs/{job['id']}/curves", json=options | {"from": 0, "to": 1.5, "points": 301})
    assert queued.status_code == 202
    large = api.get(api.wait(queued.json())["links"]["result"]).json()
    assert [curve["points"][0] for curve in large["data"]] == [curve["points"][0] for curve in small["data"]]
    assert (large["job"], large["findings"][-1]["code"]) == (job["id"], "extrapolation")


def test_a_read_only_key_is_told_how_to_make_a_large_curve_smaller(service, job):
    with service.client(service.new_key("default", read_only=True)) as reader:
        refused = reader.post(
            f"/v1/jobs/{job['id']}/curves", json={"variable": "age", "to": 90.5, "points": 500}
        )
    assert (refused.status_code, "fewer points" in refused.json()["detail"]) == (403, True)


@pytest.mark.parametrize(
    ("route", "model"),
    [
        ("effects", {"kind": "effects", **TREATMENT}),
        ("groups/facility", {"kind": "groups", "group": "facility"}),
    ],
)
def test_a_worker_gives_the_answer_that_the_api_does(api, job, route, model):
    done = api.fit(job["dataset"], model | {"parent": job["id"]})
    body = TREATMENT if route == "effects" else {}
    assert api.get(done["links"]["result"]).json() == asked(api, job, route, **body) | {"kind": done["kind"]}


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("effects", TREATMENT | {"variable": "treatmnt"}, "Did you mean 'treatment'"),
        ("effects", TREATMENT | {"to": 10**400}, "to"),
        ("effects", TREATMENT | {"to": 1e200}, "1e100"),
        ("effects", {"variable": "facility", "from": "F01", "to": "F99"}, "'F99'"),
        (
            "curves",
            {"variable": "age", "to": 90.5, "points": 500, "by": ["facility", "severity"]},
            "limit is 50,000",
        ),
        ("hypotheses", {"hypotheses": ["b_age > 0", "b_age = 0"]}, "rope"),
        ("groups/hospital", None, "'facility'"),
        ("groups/facility?event=1", None, "ordered"),
    ],
)
def test_a_bad_request_is_a_422_that_names_the_cause(api, job, route, body, named):
    refused = api.request("POST" if body else "GET", f"/v1/jobs/{job['id']}/{route}", json=body)
    assert (refused.status_code, named in refused.json()["detail"]) == (422, True), refused.text
