import json

import httpx
import pytest

from harness.deployment import bearer, until
from service.store import keys


@pytest.fixture
def anonymous(project):
    with httpx.Client(base_url=project.base_url, trust_env=False, timeout=60) as client:
        yield client


def token_for(project, job_id, **body):
    response = project.post("/v1/tokens", json={"job": job_id, **body})
    assert response.status_code == 201, response.text
    return response.json()["token"]


def test_a_revoked_key_stops_at_once_and_so_do_its_tokens(project, deployment, anonymous):
    job_id = project.submit()
    token = token_for(project, job_id)
    with deployment.database.write() as connection:
        (key,) = [key for key in keys.list_keys(connection) if key.project == project.name]
        assert keys.revoke_key(connection, key.id)
        assert not keys.revoke_key(connection, "key_unknown")
    assert project.get("/v1/jobs").status_code == 401
    assert anonymous.get(f"/v1/jobs/{job_id}", params={"token": token}).status_code == 401


def test_a_token_reads_its_job_from_a_url_and_does_nothing_else(project, anonymous):
    job_id, other = project.finished(), project.submit()
    anonymous.params = {"token": token_for(project, job_id)}
    assert anonymous.get(f"/v1/jobs/{job_id}").json()["id"] == job_id
    assert "succeeded" in anonymous.get(f"/v1/jobs/{job_id}/events").text
    assert anonymous.get(f"/v1/jobs/{other}").status_code == 404
    assert anonymous.get("/v1/jobs").status_code == 403
    assert anonymous.post("/v1/jobs/validate", json=project.body()).status_code == 403
    assert anonymous.post("/v1/tokens", json={"job": job_id}).status_code == 403
    assert anonymous.delete(f"/v1/jobs/{job_id}").status_code == 403


def test_a_token_expires(project, anonymous):
    job_id = project.submit()
    anonymous.params = {"token": token_for(project, job_id, expires_in=1)}
    assert until(lambda: anonymous.get(f"/v1/jobs/{job_id}").status_code == 401)


def test_a_key_is_not_taken_from_a_url(project, anonymous):
    assert anonymous.get("/v1/jobs", params={"token": project.key}).status_code == 401


@pytest.mark.parametrize(
    "header", [b"Bearer", b"Basic abc", b"Bearer rf_wrong", b"Bearer rft_x", b"Bearer \xff"]
)
def test_anything_but_a_key_is_a_401_whatever_the_body(anonymous, header):
    headers = {b"Authorization": header, b"Content-Type": b"application/json"}
    response = anonymous.post("/v1/jobs", content="{", headers=headers)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_keys_and_tokens_are_neither_stored_nor_logged(project, deployment, anonymous):
    job_id = project.finished()
    token = token_for(project, job_id)
    anonymous.get(f"/v1/jobs/{job_id}", params={"token": token})
    anonymous.get(f"/v1/nowhere/{token}", params={"token": project.key})
    anonymous.get("/v1/jobs", headers=bearer(project.key) | {"X-Request-ID": "the-last"})
    until(lambda: "the-last" in deployment.log.read_text())
    stored = repr(deployment.sql("SELECT * FROM keys") + deployment.sql("SELECT * FROM tokens"))
    for secret in (project.key, token):
        assert secret not in deployment.log.read_text() + stored


def test_log_lines_are_json_with_the_request_and_the_job(project, deployment):
    response = project.post("/v1/jobs", json=project.body())
    job_id = project.wait(response.json()["id"])["id"]
    lines = [json.loads(line) for line in deployment.log.read_text().splitlines() if job_id in line]
    assert response.headers["x-request-id"] in {line.get("request_id") for line in lines}
    assert {"service.api.gate", "workers.attempt"} <= {line["logger"] for line in lines}


def test_metrics_name_no_project_and_no_id(project, anonymous):
    job_id = project.finished()
    project.get(f"/v1/{project.name}")
    metrics = anonymous.get("/metrics").text
    assert 'riskfit_requests_total{operation="create_job",status="202"}' in metrics
    assert not any(name in metrics for name in (project.name, project.dataset, job_id))


def test_no_origin_is_allowed_by_default_and_no_page_loads_from_another_host(project):
    assert (
        "access-control-allow-origin"
        not in project.get("/v1/jobs", headers={"Origin": "http://a.test"}).headers
    )
    assert not any("https://" in project.get(path).text for path in ("/docs", "/redoc"))


def test_results_in_memory_are_still_checked_at_every_request(project, deployment, anonymous):
    job_id = project.wait(project.start_fit("yearly", seed=1))["id"]
    project.put("/v1/aliases/live", json={"job": job_id}).raise_for_status()
    path, second_key = f"/v1/jobs/{job_id}/summary", project.new_key()
    summary = project.get(path).raise_for_status().json()
    assert anonymous.get("/v1/jobs/live/summary", headers=bearer(second_key)).json() == summary
    assert anonymous.get(path, params={"token": token_for(project, job_id)}).json() == summary
    assert anonymous.get(path, params={"token": token_for(project, project.submit())}).status_code == 404
    stranger = deployment.project()
    assert {stranger.get(each).status_code for each in (path, "/v1/jobs/live/summary")} == {404}
    with deployment.database.write() as connection:
        keys.revoke_key(connection, second_key)
    assert anonymous.get(path, headers=bearer(second_key)).status_code == 401
    project.delete(f"/v1/jobs/{job_id}", params={"cascade": True}).raise_for_status()
    assert project.get(path).status_code == 404


def test_a_key_is_checked_though_its_connection_was_lost(project, deployment):
    project.get("/v1/families").raise_for_status()
    ending = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE query LIKE %s"
    assert deployment.sql(ending, "SELECT keys.project%")
    assert project.get("/v1/families").status_code == 200
