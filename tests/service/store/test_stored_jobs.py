"""Whole jobs that earlier versions stored answer every route. If one stops, migrate it and keep it."""

import subprocess
import sys

import pytest

from harness.real_data import shared_file
from harness.serving import riskfit, serving
from riskfit.analyses import all_kinds
from tests.service.store.samples.keep import JOBS, MODELS, PROJECT, restore
from tests.walking import Owner, routes_in, validator_of

SAMPLES = sorted(JOBS.glob("*.parquet"))


def kind_of(file):
    return file.stem.rpartition("-")[0]


@pytest.fixture(scope="module")
def owner(service):
    owner = Owner(service, PROJECT, [])
    yield owner
    owner.client.close()


@pytest.fixture(scope="module")
def document(api):
    return api.get("/openapi.json").json()


def test_every_kind_has_a_sample():
    missing = all_kinds().keys() - (MODELS.keys() & map(kind_of, SAMPLES))
    assert not missing, "Add each to MODELS in tests/service/store/samples/keep.py, and run that."


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.stem)
def test_a_sample_answers_every_route_as_its_schema_says(file, service, owner, document):
    job = owner.client.get(f"/v1/jobs/{restore(service.database_url, file)}").raise_for_status().json()
    assert (job["kind"], job["status"]) == (kind_of(file), "succeeded")
    all_kinds()[job["kind"]].spec.model_validate(job["model"])
    routes = [route for route in routes_in(document) if route.link in job["links"]]
    assert {route.link for route in routes} == job["links"].keys() - {"self"}
    for route in routes:
        response = route.send(owner.client, owner.ids(route, job))
        assert response.is_success, (route.name, response.text)
        if response.status_code == 202:
            owner.client.delete(response.json()["links"]["self"])
        elif response.headers["content-type"] == "application/json":
            content = route.operation["responses"]["200"]["content"]["application/json"]
            validator_of(content, document).validate(response.json())
    for plot in owner.client.get(job["links"]["plots"]).json()["data"] if "plots" in job["links"] else ():
        drawn = owner.client.get(f"{job['links']['plots']}/{plot['name']}")
        assert drawn.status_code == 200, (plot["name"], drawn.text)


def test_a_replay_that_kept_no_classifier_says_so(service, owner):
    job = f"/v1/jobs/{restore(service.database_url, JOBS / 'active_learning-1.parquet')}"
    asked = [
        owner.client.get(f"{job}/evaluation"),
        *(
            owner.client.post(f"{job}/{route}", json={"dataset": owner.dataset})
            for route in ("predictions", "queries")
        ),
    ]
    assert [each.json()["code"] for each in asked] == ["no_classifier"] * 3


def test_the_first_releases_backup_gives_the_answers_that_it_gave(tmp_path):
    release, check = shared_file("released/1e47728"), shared_file("check_release.py")
    restored = riskfit("restore", release / "riskfit.backup", "--data-dir", tmp_path / "data")
    assert restored.returncode == 0, restored.stderr
    with serving(tmp_path / "data") as service:
        command = [sys.executable, "-B", check, service.url, service.key, release]
        checked = subprocess.run(command, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "0 differences\n"), checked.stderr
