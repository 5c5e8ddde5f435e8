from concurrent.futures import ThreadPoolExecutor

import pytest

ONCE = {"Idempotency-Key": "once"}


def test_concurrent_repeats_create_one_job(project):
    def create(_):
        return project.post("/v1/jobs", json=project.body({"sampler": {"chains": 2}}), headers=ONCE)

    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(create, range(12)))
    (job,) = project.get("/v1/jobs").json()["data"]
    assert {(response.status_code, response.json()["id"]) for response in responses} == {(202, job["id"])}


@pytest.mark.parametrize(
    "change", [{"name": "other"}, {"sampler": {"seed": 1}}, {"model": {"kind": "toy", "seconds": 0.01}}]
)
def test_a_key_used_for_a_different_request_is_refused(project, change):
    project.post("/v1/jobs", json=project.body(), headers=ONCE)
    response = project.post("/v1/jobs", json=project.body(change), headers=ONCE)
    assert (response.status_code, response.json()["code"]) == (422, "idempotency_key_reused")


def test_a_refused_request_does_not_use_up_its_key(project):
    assert project.post("/v1/jobs", json=project.body(column="y"), headers=ONCE).status_code == 422
    assert project.post("/v1/jobs", json=project.body(), headers=ONCE).status_code == 202


def test_each_project_has_its_own_keys(project, deployment):
    both = (project, deployment.project())
    assert len({each.post("/v1/jobs", json=each.body(), headers=ONCE).json()["id"] for each in both}) == 2


def test_a_repeat_gives_the_same_token_and_the_same_refit(project):
    job_id = project.submit()
    tokens = [project.post("/v1/tokens", json={"job": job_id}, headers=ONCE).json() for _ in "12"]
    assert tokens[0] == tokens[1]
    path, headers = f"/v1/jobs/{job_id}/refits", {"Idempotency-Key": "refit"}
    assert len({project.post(path, json={}, headers=headers).json()["id"] for _ in "12"}) == 1


def test_a_repeated_upload_is_one_dataset_though_its_multipart_boundary_differs(project):
    def upload(content):
        return project.post("/v1/datasets", files={"file": ("a.csv", content)}, headers=ONCE)

    assert upload(b"x,y\n1,a\n2,b\n").json()["id"] == upload(b"x,y\n1,a\n2,b\n").json()["id"]
    assert upload(b"x,y\n1,a\n3,b\n").json()["code"] == "idempotency_key_reused"
