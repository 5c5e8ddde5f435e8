import html
import re

import polars as pl
import pytest

from riskfit.analyses.classifiers.evaluation import Evaluation
from riskfit.analyses.classifiers.predictions import predict
from riskfit.analyses.predictions import PredictionOptions
from tests.analyses.classifiers.generated import FEATURES, QUICK, codes, crashes, occupants, run

TABLE = crashes()
MODEL = {"kind": "classifier", "target": "fatal", "features": FEATURES, "parameters": QUICK}
ROW = {"speed": 95, "night": True, "road": "rural", "noise": 0}


@pytest.fixture(scope="module")
def dataset(api):
    return api.upload(TABLE)["id"]


@pytest.fixture(scope="module")
def job(api, dataset):
    return api.fit(dataset, MODEL, sampler={"seed": 1})


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def test_the_service_gives_what_the_library_gives_for_the_same_seed(api, dataset, job):
    result = run(TABLE, parameters=QUICK)
    evaluation = answer(api.get(job["links"]["evaluation"]))
    assert evaluation.pop("job") == job["id"]
    assert Evaluation(**evaluation) == Evaluation(**result.document("evaluation"))
    assert answer(api.get(job["links"]["trials"]))["data"] == result.document("trials")["data"]
    served = answer(api.post(job["links"]["predictions"], json={"dataset": dataset}))["data"]
    expected = predict(result, TABLE, PredictionOptions(), 0).data
    assert [row["label"] for row in served] == [row.label for row in expected]
    assert served[0]["probabilities"] == pytest.approx(expected[0].probabilities)


def test_the_resolved_model_can_be_posted_again(api, dataset):
    body = {"dataset": dataset, "model": MODEL | {"split_by": "year"}}
    resolved = answer(api.post("/v1/jobs/validate", json=body))["model"]
    assert resolved["split_by"] == {"time": "year"}
    assert answer(api.post("/v1/jobs/validate", json=body | {"model": resolved}))["model"] == resolved


def test_the_report_names_the_top_of_the_importance_plot_with_directions(api, job):
    importances = answer(api.get(job["links"]["evaluation"]))["importances"]
    first, second = (each["feature"] for each in importances[:2])
    text = html.unescape(api.get(job["links"]["report"]).text)
    assert re.search(f"rest most on '{first}'(,| and) '{second}'", text)
    assert "'fatal' is more likely to be '1' where 'speed' is higher." in text
    assert "where 'noise'" not in text


def test_the_occupants_of_an_accident_are_kept_together_unasked(api):
    features = ["temperature", "altitude", "wind", "age"]
    job = api.fit(
        api.upload(occupants()[[*features, "accident", "fatal"]])["id"],
        MODEL | {"features": features},
        sampler={"seed": 1},
    )
    evaluation = answer(api.get(job["links"]["evaluation"]))
    assert evaluation["split"]["cluster_columns"] == ["accident"]
    assert codes(evaluation["findings"]) == ["clustered_rows", "no_skill"]


def test_rows_may_have_missing_values_but_a_new_level_must_be_asked_for(api, job):
    url, rows = job["links"]["predictions"], [ROW, ROW | {"speed": None, "road": "track"}]
    assert "'track'" in answer(api.post(url, json={"rows": rows}), 422)["detail"]
    served = answer(api.post(url, json={"rows": rows, "new_groups": "typical", "keep": "road"}))
    assert (served["data"][0]["label"], served["data"][1]["keep"]) == ("1", {"road": "track"})
    assert "unseen_level" in codes(served["findings"])


@pytest.mark.parametrize(
    ("table", "code"),
    [
        (TABLE.head(10), "too_few_rows"),
        (TABLE.with_columns(fatal=0), "single_class"),
        (TABLE.with_columns(fatal=pl.int_range(600) < 2), "class_too_rare"),
    ],
)
@pytest.mark.parametrize("kind", ["classifier", "active_learning"])
def test_data_that_cannot_be_split_is_a_422(api, table, code, kind):
    body = {
        "dataset": api.upload(table)["id"],
        "model": {"kind": kind, "target": "fatal", "features": FEATURES},
    }
    assert answer(api.post("/v1/jobs", json=body), 422)["code"] == code


def test_leakage_follows_a_classifier_into_its_predictions(api, dataset):
    leaky = api.fit(dataset, MODEL | {"features": ["severity"], "algorithm": "logistic", "parameters": {}})
    assert codes(answer(api.get(leaky["links"]["evaluation"]))["findings"]) == ["leakage"]
    served = answer(api.post(leaky["links"]["predictions"], json={"rows": [{"severity": "hurt"}]}))
    assert codes(served["findings"]) == ["leakage"]


def test_a_search_reports_progress_and_can_be_cancelled(api, dataset):
    model = MODEL | {"parameters": {}, "search": {"method": "bayesian", "trials": 200}}
    job = answer(api.post("/v1/jobs", json={"dataset": dataset, "model": model}), 202)
    while job["progress"]["fraction"] == 0 and job["status"] in ("queued", "running"):
        job = answer(api.get(job["links"]["self"], params={"wait": 1}))
    assert job["progress"]["stage"] == "searching"
    api.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
    assert api.wait(job)["status"] == "cancelled"
    assert answer(api.get(f"/v1/jobs/{job['id']}/evaluation"), 409)["code"] == "job_cancelled"


def test_a_read_only_key_can_ask_which_rows_to_label(api, service, job):
    pool = api.upload(crashes(100, seed=2).select(FEATURES))["id"]
    with service.client(service.new_key("default", read_only=True)) as reader:
        served = answer(reader.post(job["links"]["queries"], json={"dataset": pool, "count": 3}))
    assert [row["probabilities"]["1"] for row in served["data"]] == pytest.approx([0.5] * 3, abs=0.15)


def test_a_replay_serves_its_learning_curve(api, dataset):
    model = {"kind": "active_learning", "target": "severity", "features": FEATURES, "repeats": 2, "rounds": 3}
    curve = answer(api.get(api.fit(dataset, model)["links"]["learning-curve"]))
    assert [point["labels"] for point in curve["data"]] == [4, 78, 151, 225]
    assert curve["data"][-1]["active"]["roc_auc"]["mean"] > 0.7


def test_a_replay_ends_in_a_classifier_that_predicts_and_is_compared(api, dataset, job):
    model = {"kind": "active_learning", "target": "fatal", "features": FEATURES, "repeats": 2, "rounds": 3}
    replay = api.fit(dataset, model, sampler={"seed": 1})
    assert answer(api.post(replay["links"]["predictions"], json={"rows": [ROW]}))["data"][0]["label"] == "1"
    assert len(answer(api.post(replay["links"]["queries"], json={"dataset": dataset}))["data"]) == 10
    both = {"jobs": f"{job['id']},{replay['id']}"}
    scores = {each["job"]: each["scores"] for each in answer(api.get("/v1/comparisons", params=both))["data"]}
    for each in (job, replay):
        own = answer(api.get(each["links"]["evaluation"]))
        assert scores[each["id"]]["macro_f1"]["score"] == pytest.approx(own["macro_f1"])
    assert "active_learning" in api.get("/v1/comparisons/plot", params=both | {"format": "svg"}).text


def test_hfacs_is_served_and_reported_on_for_a_dataset_or_a_classifier(api, dataset, job):
    assert [one["name"] for one in answer(api.get("/v1/taxonomies/hfacs"))["data"]] == ["HFACS", "HFACS-ME"]
    question = {"mapping": {"night": "physical_environment"}, "outcome": "fatal"}
    [plain] = answer(api.post(f"/v1/datasets/{dataset}/hfacs", json=question))["categories"]
    [rated] = answer(api.post(job["links"]["hfacs"], json=question))["categories"]
    assert plain["fatal_rows"] == TABLE.filter("night")["fatal"].sum()
    assert rated.pop("importance")["importance"] > 0
    assert plain == rated | {"importance": None}
