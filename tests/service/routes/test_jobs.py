import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.deployment import until


def test_a_job_comes_back_resolved_and_its_result_is_stored(project, deployment):
    response = project.post("/v1/jobs", json=project.body({"name": "first", "metadata": {"team": "roads"}}))
    assert response.status_code == 202
    assert response.json()["status"] == "queued"
    assert set(response.json()["links"]) == {"self", "events"}
    job = project.wait(response.json()["id"])
    assert response.headers["location"] == job["links"]["self"]
    assert (job["status"], job["name"], job["metadata"]) == ("succeeded", "first", {"team": "roads"})
    assert job["model_as_submitted"] == {"kind": "toy"}
    assert job["model"]["priors"] == {"mean": "normal(0, 3)"}
    assert job["created_at"].endswith("Z")
    assert {"summary", "draws"} <= set(job["links"])
    assert {"queued_s", "run_s", "waited_s", "toy_s"} == set(job["timings"])
    assert deployment.results(job["id"]).document("toy") == {"mean": 3.0}


def test_posting_the_resolved_sampler_again_gives_the_same_draws_and_leaving_it_out_does_not(project):
    first = project.wait(project.submit())
    again, fresh = project.finished({"sampler": first["sampler"]}), project.finished()
    draws = [project.deployment.results(job).frame("draws") for job in (first["id"], again, fresh)]
    assert draws[0].equals(draws[1])
    assert not draws[0].equals(draws[2])


def test_validating_resolves_the_model_and_queues_nothing(project):
    answer = project.post("/v1/jobs/validate", json=project.body()).json()
    assert answer["parameters"] == ["mean"]
    assert answer["model"]["priors"] == {"mean": "normal(0, 3)"}
    assert project.get("/v1/jobs").json() == {"data": [], "next": None}


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/jobs/validate"])
@pytest.mark.parametrize(
    ("change", "pointer", "words"),
    [
        ({"model": {"kind": "toy", "colum": "x"}}, "/model/colum", "Did you mean 'column'?"),
        ({"model": {"kind": "toi"}}, "/model/kind", "Did you mean 'toy'?"),
        ({"model": {"kind": ["toy"]}}, "/model/kind", "not a kind"),
        ({"model": {"kind": "toy", "column": "y"}}, "/model/column", "no column 'y'"),
        ({"model": {"kind": "toy", "priors": {"a/b": 1}}}, "/model/priors/a~1b", "valid string"),
        ({"sampler": {"sede": 1}}, "/sampler/sede", "Did you mean 'seed'?"),
        ({"sampler": {"chains": 1}}, "/sampler/chains", "greater than or equal to 2"),
        ({"sampler": {"chains": 2, "draws": 399}}, "/sampler/draws", "at least 800"),
        ({"sampler": {"draws": 10**9}}, "/sampler/draws", "less than or equal to"),
        ({"webhook": "https://hooks.test"}, "/webhook", "Its fields are url, secret"),
        ({"metdata": {}}, "/metdata", "Did you mean 'metadata'?"),
        ({"metadata": {"a": "x" * 20_000}}, "/metadata", "16,384 bytes"),
        ({"metadata": {"a": [[[[[[[[1]]]]]]]]}}, "/metadata", "8 levels"),
    ],
)
def test_a_bad_request_names_its_field_and_queues_nothing(project, path, change, pointer, words):
    response = project.post(path, json=project.body(change))
    assert response.status_code == 422
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["errors"][0]["pointer"] == pointer
    assert words in response.json()["detail"]
    assert project.get("/v1/jobs").json()["data"] == []


@pytest.mark.parametrize(
    "extra",
    [
        r'"name": "a\u0000b"',
        r'"name": "\ud800"',
        r'"metadata": {"a": "\u0000"}',
        r'"metadata": {"\ud800": 1}',
        r'"\ud800": 1',
        '"metadata": {"a": NaN}',
        '"metadata": {"a": ' + "[" * 500 + "]" * 500 + "}",
        '"metadata": ' + "[" * 100_000,
        '"name": ',
    ],
    ids=lambda extra: extra[:30],
)
def test_text_that_cannot_be_stored_is_refused(project, extra):
    body = f'{{"dataset": "{project.dataset}", "model": {{"kind": "toy"}}, {extra}}}'
    response = project.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert project.get("/v1/jobs").json()["data"] == []


def test_half_a_surrogate_pair_in_a_model_is_refused_before_it_can_spoil_the_list(project):
    body = rf'{{"dataset": "{project.dataset}", "model": {{"kind": "toy", "priors": {{"a": "\ud800"}}}}}}'
    response = project.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert project.get("/v1/jobs").json()["data"] == []


def test_a_small_body_of_very_many_values_is_refused_unparsed(project):
    response = project.post("/v1/jobs", json=project.body({"metadata": {"a": [0] * 1_000_000}}))
    assert (response.status_code, "1,000,000 JSON values" in response.json()["detail"]) == (413, True)


def test_a_flood_of_faults_is_counted_and_not_listed(project):
    unknown = {f"field{number}": 1 for number in range(20_000)}
    for body in (project.body(unknown), project.body(**unknown)):
        assert "20,000 faults" in project.post("/v1/jobs", json=body).json()["detail"]


def test_a_body_sent_as_a_form_is_told_about_the_content_type(project):
    response = project.post("/v1/jobs", data={"dataset": project.dataset})
    assert "Content-Type: application/json" in response.json()["detail"]


def test_a_mistyped_query_parameter_is_refused(project):
    response = project.get("/v1/jobs", params={"statsu": "failed"})
    assert response.status_code == 422
    assert "Did you mean 'status'?" in response.json()["detail"]


def test_sql_in_names_and_ids_stays_text(project):
    hostile = "'; DROP TABLE jobs; -- %s :name"
    job = project.wait(project.submit({"name": hostile, "metadata": {"note": hostile}}))
    assert job["name"] == hostile
    assert project.get("/v1/jobs", params={"metadata": f"note:{hostile}"}).json()["data"] == [job]
    assert project.get(f"/v1/jobs/{hostile}").status_code == 404


def test_wait_holds_the_answer_until_the_job_ends_or_time_is_up(project, gate):
    job_id = project.submit(until=str(gate))
    started = time.monotonic()
    assert project.job(job_id, wait=0.3)["finished_at"] is None
    assert time.monotonic() - started >= 0.3
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.job, job_id, wait=60)
        until(lambda: "riskfit_open_streams 1.0" in project.get("/metrics").text)
        gate.touch()
        assert waiting.result(timeout=50)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("fault", "code", "attempts"), [("bad_input", "bad_row", 1), ("bug", "internal_error", 3)]
)
def test_a_job_that_breaks_fails_with_a_code(project, fault, code, attempts):
    job = project.wait(project.submit(fault=fault))
    assert (job["status"], job["error"]["code"], job["attempts"]) == ("failed", code, attempts)
    assert "/a/private/path" not in job["error"]["detail"]


def test_a_fit_that_did_not_converge_keeps_its_diagnostics_and_draws_alone(project):
    job = project.wait(project.submit(fault="not_converged"))
    assert set(job["links"]) == {"self", "events", "diagnostics", "draws", "plots"}
    assert len(project.get(job["links"]["draws"], params={"format": "json"}).json()["data"]["mean"]) == 4000
    assert project.get(f"/v1/jobs/{job['id']}/summary").json()["code"] == "job_failed"
    assert project.get(f"/v1/jobs/{job['id']}/loo").json()["code"] == "no_such_result"


def test_a_result_asked_of_the_wrong_job_says_why_there_is_none(project, gate):
    def asking(job_id):
        return project.post("/v1/jobs", json=project.body(parent=job_id))

    job_id = project.submit(until=str(gate))
    early = asking(job_id)
    assert (early.status_code, early.json()["code"], early.headers["retry-after"]) == (409, "not_ready", "1")
    project.post(f"/v1/jobs/{job_id}/cancel")
    assert asking(job_id).json()["code"] == "job_cancelled"
    assert asking(project.finished(fault="not_converged")).json()["code"] == "job_failed"


def test_cancelling_is_final_and_can_be_repeated_but_comes_too_late_for_an_ended_job(project, gate):
    job_id = project.submit(until=str(gate))
    assert [project.post(f"/v1/jobs/{job_id}/cancel").json()["status"] for _ in "12"] == ["cancelled"] * 2
    late = project.post(f"/v1/jobs/{project.finished()}/cancel")
    assert (late.status_code, late.json()["code"]) == (409, "already_finished")


def test_a_child_reads_its_parent_and_outlives_it(project, gate):
    parent = project.finished()
    child = project.submit(parent=parent, until=str(gate))
    refused = project.delete(f"/v1/jobs/{parent}")
    assert (refused.status_code, child in refused.json()["detail"]) == (409, True)
    gate.touch()
    assert project.wait(child)["parent"] == parent
    assert project.delete(f"/v1/jobs/{parent}").status_code == 204
    assert project.job(child)["parent"] is None
    assert project.deployment.results(child).document("toy") == {"mean": 4.0}


def test_deleting_with_cascade_takes_the_unfinished_children(project, gate):
    parent = project.finished()
    project.submit(parent=parent, until=str(gate))
    assert project.delete(f"/v1/jobs/{parent}", params={"cascade": True}).status_code == 204
    assert project.get("/v1/jobs").json()["data"] == []


def test_deleting_leaves_no_row_of_the_job(project, deployment):
    job_id = project.finished()
    project.post("/v1/tokens", json={"job": job_id})
    assert project.delete(f"/v1/jobs/{job_id}").status_code == 204
    assert project.get(f"/v1/jobs/{job_id}").status_code == 404
    for table in ("results", "events", "tokens"):
        assert deployment.sql(f"SELECT 1 FROM {table} WHERE job_id = %s", job_id) == []


def test_pages_miss_and_repeat_nothing_while_jobs_come_and_go(project):
    made = [project.submit() for _ in range(5)]
    first = project.get("/v1/jobs", params={"limit": 2}).json()
    project.submit()
    project.delete(f"/v1/jobs/{first['data'][-1]['id']}")
    rest = project.get("/v1/jobs", params={"limit": 3, "after": first["next"]}).json()
    assert [job["id"] for job in first["data"] + rest["data"]] == made[::-1]
    assert rest["next"] is None
    assert project.get("/v1/jobs", params={"after": "page2"}).status_code == 422


def test_jobs_are_filtered_by_status_dataset_and_metadata(project, deployment):
    def listed(**params):
        return {job["id"] for job in project.get("/v1/jobs", params=params).json()["data"]}

    other = deployment.project(name=project.name).dataset
    number = project.finished({"metadata": {"run": 7, "team": "a"}})
    text = project.finished({"metadata": {"run": "7", "team": "b"}, "dataset": other})
    failed = project.finished(fault="bad_input")
    assert listed(status="failed") == {failed}
    assert listed(dataset=other) == {text}
    assert listed(metadata="run:7") == {number, text}
    assert listed(metadata=["run:7", "team:a"]) == {number}
    assert listed(metadata="run:NaN") == listed(metadata=r'run:"\ud800"') == set()


def test_an_analysis_that_no_other_file_names_has_its_plots_report_and_question(project):
    job = project.wait(project.submit())
    [plot] = project.get(job["links"]["plots"]).json()["data"]
    assert project.get(plot["path"]).json()["title"]["text"] == "The mean"
    assert "It has a mean." in project.get(job["links"]["report"]).text

    asked = project.wait(project.submit(kind="toy_scaled", parent=job["id"], factor=0))
    assert project.get(asked["links"]["result"]).json() == {"kind": "toy_scaled", "job": job["id"], "mean": 0}
    assert "It is 0." in project.get(asked["links"]["report"]).text
