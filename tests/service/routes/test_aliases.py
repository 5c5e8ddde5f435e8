import pytest


def point(project, job_id, name="live"):
    return project.put(f"/v1/aliases/{name}", json={"job": job_id})


def test_an_alias_moves_only_once_its_new_job_has_succeeded(project, gate):
    old, new = project.finished(), project.submit(until=str(gate))
    point(project, old)
    assert point(project, new).json() | {"created_at": 0} == {
        "name": "live",
        "job": old,
        "pending": new,
        "created_at": 0,
    }
    assert project.job("live")["id"] == old
    gate.touch()
    project.wait(new)
    assert project.job("live")["id"] == new


def test_a_refit_can_take_over_its_parents_name(project):
    point(project, project.finished())
    new = project.post("/v1/jobs/live/refits", json={"alias": "live"}).json()["id"]
    project.wait(new)
    assert project.job("live")["id"] == new
    refused = project.post("/v1/jobs/live/refits", json={"alias": "validate"})
    assert (refused.status_code, refused.json()["code"]) == (422, "reserved_name")


def test_an_alias_stays_where_it_was_when_its_new_job_fails(project, gate):
    old, new = project.finished(), project.submit(until=str(gate), fault="not_converged")
    point(project, old)
    point(project, new)
    gate.touch()
    project.wait(new)
    alias = project.get("/v1/aliases/live").json()
    assert (alias["job"], alias["pending"]) == (old, None)
    assert point(project, new).json()["code"] == "job_failed"


def test_a_slow_job_does_not_take_back_an_alias_that_has_been_moved_on(project, gate):
    slow = project.submit(until=str(gate))
    point(project, slow)
    assert project.job("live")["id"] == slow
    quick = project.finished()
    point(project, quick)
    gate.touch()
    project.wait(slow)
    assert project.job("live")["id"] == quick


def test_a_parent_named_by_alias_is_pinned_to_its_job(project):
    parent = project.finished()
    point(project, parent)
    assert project.job(project.submit(parent="live"))["model"]["parent"] == parent


def test_an_aliased_job_is_deleted_only_with_cascade(project):
    job_id = project.finished()
    point(project, job_id)
    assert project.delete(f"/v1/jobs/{job_id}").status_code == 409
    assert project.delete("/v1/jobs/live", params={"cascade": True}).status_code == 204
    assert project.get("/v1/aliases").json()["data"] == []


def test_each_project_has_its_own_names(project, deployment):
    other = deployment.project()
    ours = project.finished()
    point(project, ours)
    assert other.get("/v1/jobs/live").status_code == 404
    point(other, other.finished())
    assert other.delete("/v1/aliases/live").status_code == 204
    assert project.job("live")["id"] == ours


@pytest.mark.parametrize("name", ["job_1", "validate", "a,b", "a b"])
def test_a_name_that_could_be_taken_for_something_else_is_refused(project, name):
    assert point(project, project.submit(), name).status_code == 422
