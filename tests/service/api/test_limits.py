from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from harness.deployment import bearer, deployed, until

ORIGIN = "http://console.test"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """An API with low limits and no worker, so that jobs stay queued."""
    with deployed(tmp_path_factory.mktemp("limits")) as running:
        running.start_api(
            max_body_mb=0.01,
            max_upload_mb=0.1,
            max_requests_per_minute=30,
            max_streams=1,
            max_queued_jobs=3,
            max_storage_mb=0.05,
            cors_origins=f"{ORIGIN}, http://other.test",
            api_key="configured",
        )
        yield running


def refusal(response):
    return response.status_code, response.json()["code"]


def test_a_project_past_its_rate_is_told_when_to_return_and_holds_up_no_other(project, deployment):
    refused = next(response for _ in range(100) if (response := project.get("/v1/jobs")).is_error)
    assert refusal(refused) == (429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 2
    assert deployment.project().get("/v1/jobs").is_success


def test_concurrent_calls_cannot_overfill_the_queue(project):
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: project.post("/v1/jobs", json=project.body()), range(8)))
    accepted = [response.json()["id"] for response in responses if response.is_success]
    assert len(accepted) == 3
    assert {refusal(response) for response in responses if response.is_error} == {(429, "queue_full")}
    project.post(f"/v1/jobs/{accepted[0]}/cancel")
    assert project.submit()


def test_a_full_project_takes_nothing_more_until_something_is_deleted(project):
    large = project.store(pl.DataFrame({"x": np.random.default_rng(0).random(10_000)}))
    assert refusal(project.post("/v1/jobs", json=project.body())) == (413, "storage_limit")
    assert refusal(project.post("/v1/datasets", content=b"x\n1\n")) == (413, "storage_limit")
    assert project.delete(f"/v1/datasets/{large}").status_code == 204
    assert project.submit()


def test_streams_and_waits_share_a_limit(project):
    job_id = project.submit()
    with project.stream("GET", f"/v1/jobs/{job_id}/events"):
        assert refusal(project.get(f"/v1/jobs/{job_id}/events")) == (429, "too_many_streams")
        assert refusal(project.get(f"/v1/jobs/{job_id}", params={"wait": 1})) == (429, "too_many_streams")


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(("path", "size"), [("/v1/jobs", 20_000), ("/v1/datasets", 200_000)])
def test_a_body_past_its_limit_is_refused_whether_or_not_its_length_is_declared(
    project, path, size, declared
):
    content = b"1\n" * (size // 2)
    assert refusal(project.post(path, content=content if declared else iter([content]))) == (
        413,
        "body_too_large",
    )


def test_an_upload_may_be_larger_than_other_bodies(project):
    assert project.post("/v1/datasets", content=b"x\n" + b"1\n" * 20_000).status_code == 201


def test_named_origins_are_allowed_even_on_errors_and_others_are_not(project):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert project.options("/v1/jobs", headers={"Origin": ORIGIN, "Authorization": "", **asking}).is_success
    assert project.options("/v1/jobs", headers={"Origin": "http://stranger.test", **asking}).is_error
    refused = project.get("/v1/jobs", headers={"Origin": ORIGIN, "Authorization": ""})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, ORIGIN)


def test_the_configured_key_belongs_to_the_default_project(deployment):
    project = deployment.project(name="default")
    job_id = project.submit()
    token = project.post("/v1/tokens", json={"job": job_id}, headers=bearer("configured")).json()["token"]
    assert project.get(f"/v1/jobs/{job_id}", headers=bearer(token)).is_success


def test_without_a_worker_the_service_is_alive_but_not_ready(project):
    assert project.get("/healthz").is_success
    assert refusal(project.get("/readyz")) == (503, "no_worker")


def test_a_stopping_api_tells_those_who_wait_to_try_again(deployment):
    url = deployment.start_api()
    project = deployment.project(url)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.get, f"/v1/jobs/{project.submit()}", params={"wait": 60})
        until(lambda: "riskfit_open_streams 1.0" in project.get("/metrics").text)
        deployment.apis[url].terminate()
        assert refusal(waiting.result()) == (503, "unavailable")


def test_a_page_on_another_origin_reads_with_a_token_of_the_services_own_key(project):
    owner = {"Authorization": "Bearer configured"}
    token = project.post("/v1/tokens", json={"scope": "project"}, headers=owner).json()["token"]
    page = {"Origin": ORIGIN, "Authorization": ""}
    resuming = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "last-event-id"}
    for response, status in (
        (project.options("/v1/events", headers=page | resuming), 200),
        (project.get("/v1/events", params={"token": token, "wait": 0}, headers=page), 200),
        (project.post("/v1/examples/yearly", params={"token": token}, headers=page), 403),
        (project.get("/v1/events", params={"token": "rft_ended"}, headers=page), 401),
    ):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, ORIGIN)
