"""What a page needs to show a whole project with no key: a token, one stream, names and small answers."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import polars as pl
import pytest

from harness.deployment import bearer, until
from service.store import schema
from service.store.events import JOB, Steps, last_position, read_project_events
from service.store.keys import revoke_key
from service.store.records import JobProgress

STEPS = Steps(schema.jobs.c.id == JOB)
STEP = JobProgress(stage="done", fraction=1)


def token_of(project, key=None, **body):
    made = project.post("/v1/tokens", json={"scope": "project", **body}, headers=bearer(key or project.key))
    return made.raise_for_status().json()["token"]


@pytest.fixture
def page(project):
    with httpx.Client(base_url=project.base_url, trust_env=False, timeout=60) as client:
        client.params = {"token": token_of(project)}
        yield client


def events_of(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


def poll(client, last=None):
    """Gives the events after an ID, and the ID to resume from."""
    headers = {} if last is None else {"Last-Event-ID": last}
    lines = client.get("/v1/events", params={**client.params, "wait": 0}, headers=headers).text.splitlines()
    return list(events_of(lines)), [line[4:] for line in lines if line.startswith("id: ")][-1]


def test_a_projects_token_reads_that_project_alone_and_is_not_logged(project, deployment, page):
    job_id, stranger = project.finished(), deployment.project()
    assert [job["id"] for job in page.get("/v1/jobs").json()["data"]] == [job_id]
    assert page.get(f"/v1/datasets/{project.dataset}/profile").json()["rows"] == 3
    assert page.get(f"/v1/datasets/{stranger.dataset}").status_code == 404
    assert (
        page.post("/v1/tokens", json={"scope": "project"}, headers={"X-Request-ID": job_id}).status_code
        == 403
    )
    until(lambda: f'"request_id": "{job_id}"' in deployment.log.read_text())
    assert page.params["token"] not in deployment.log.read_text() + repr(deployment.sql("TABLE tokens"))


def test_a_token_reads_the_whole_project_only_where_that_is_asked_for(project):
    job_id = project.submit()
    for body in ({}, {"job": None}, {"scope": "project", "job": job_id}):
        assert project.post("/v1/tokens", json=body).status_code == 422
    narrow = project.post("/v1/tokens", json={"job": job_id}).json()["token"]
    assert project.get("/v1/events", headers=bearer(narrow)).status_code == 403


def test_one_stream_follows_every_job_of_its_project_from_now_on(project, deployment, page):
    project.finished()
    with page.stream("GET", "/v1/events") as stream:
        assert "content-encoding" not in stream.headers
        deployment.project().finished()
        statuses = {project.submit(): [], project.submit(): []}
        for event in events_of(stream.iter_lines()):
            statuses[event["job"]] += [event["status"]] if event["type"] == "status" else []
            if all("succeeded" in seen for seen in statuses.values()):
                break
    assert list(statuses.values()) == [["queued", "running", "succeeded"]] * 2


def test_a_stream_resumes_where_it_was_though_it_had_no_event(project, deployment, page):
    nothing, start = poll(page)
    job_id = project.finished()
    with deployment.database.write() as connection:
        STEPS.add(connection, [STEP] * 450, job=job_id)  # more than are read at once
    events, end = poll(page, start)
    assert (nothing, len(events) > 450) == ([], True)
    assert events == list(events_of(project.get(f"/v1/jobs/{job_id}/events").iter_lines()))
    assert poll(page, end) == poll(page, str(2**62)) == ([], end)


def test_an_event_that_commits_late_is_not_skipped(project, deployment, page):
    slow, quick = project.finished(), project.finished()
    _, start = poll(page)
    with deployment.database.write() as late:
        STEPS.add(late, [STEP], job=slow)
        with deployment.database.write() as early:
            STEPS.add(early, [STEP], job=quick)
        first, middle = poll(page, start)
    assert [event["job"] for event in first + poll(page, middle)[0]] == [quick, slow]


def test_a_reader_that_races_several_writers_misses_nothing(project, deployment):
    def write(job_id):
        for _ in range(25):
            with deployment.database.write() as connection:
                STEPS.add(connection, [STEP], job=job_id)

    job_ids, seen = [project.finished() for _ in range(4)], 0
    with deployment.database.read() as connection, ThreadPoolExecutor(4) as pool:
        after, is_done = last_position(connection, project.name), False
        writers = [pool.submit(write, job_id) for job_id in job_ids]
        while not is_done:
            is_done = all(each.done() for each in writers)
            found = read_project_events(connection, project.name, after, 1000)
            after, seen = max(found, default=after), seen + len(found)
    assert seen == 100


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_a_token_that_has_ended_is_sent_no_more_events(project, deployment, page, end):
    key = project.new_key()
    page.params = {"token": token_of(project, key, expires_in=2 if end == "expired" else 900)}
    with page.stream("GET", "/v1/events", params={**page.params, "wait": 86_400}) as stream:
        if end == "revoked":
            with deployment.database.write() as connection:
                revoke_key(connection, key)
        until(lambda: page.get("/v1/jobs").status_code == 401)
        project.submit()
        assert (stream.status_code, list(events_of(stream.iter_lines()))) == (200, [])


@pytest.mark.parametrize("things", ["jobs", "datasets"])
def test_things_are_renamed_and_found_by_name(project, things):
    def found(**query):
        return [each["name"] for each in project.get(f"/v1/{things}", params=query).json()["data"]]

    ids = [project.finished() if things == "jobs" else project.store(pl.DataFrame({"x": [1]})) for _ in "ab"]
    for each, name in zip(ids, ("Night, 100%", "night_shift"), strict=True):
        assert project.patch(f"/v1/{things}/{each}", json={"name": name}).json()["name"] == name
        assert project.get(f"/v1/{things}/{each}").json()["name"] == name
    assert found(search="NIGHT") == ["night_shift", "Night, 100%"]
    assert found(search="%") == found(name="Night, 100%") == ["Night, 100%"]
    assert (found(search="t_"), found(name="night")) == (["night_shift"], [])
    for body in ({}, {"name": "x" * 201}, {"name": "a\0"}, {"name": "a", "id": "b"}, {"name": "x" * 50_000}):
        assert project.patch(f"/v1/{things}/{ids[0]}", json=body).status_code == 422
    assert project.get(f"/v1/{things}", params={"search": "\0"}).status_code == 422
    assert project.patch(f"/v1/{things}/{ids[0]}", json={"name": None}).json()["name"] is None


def test_a_report_follows_the_names_of_its_job_and_dataset(project):
    job = project.wait(project.start_fit("yearly", seed=1))
    for path, name in (
        (job["links"]["self"], "First name"),
        (f"/v1/datasets/{job['dataset']}", "Second name"),
    ):
        assert name not in project.get(job["links"]["report"]).text
        project.patch(path, json={"name": name})
        assert name in project.get(job["links"]["report"]).text


def test_large_text_is_compressed_for_those_who_ask(project):
    path = f"/v1/datasets/{project.store(pl.DataFrame({'x': range(50_000)}))}"
    for route in (f"{path}/rows?limit=50000", f"{path}/export", "/openapi.json"):
        packed, plain = project.get(route), project.get(route, headers={"Accept-Encoding": "identity"})
        assert packed.content == plain.content
        assert packed.num_bytes_downloaded < plain.num_bytes_downloaded / 2
    for wish, encoding in (("gzip;q=0", None), ("br, gzip; q=0.0, *", None), ("br, gzip;q=0.5", "gzip")):
        for route in (f"{path}/export", "/openapi.json"):
            answer = project.get(route, headers={"Accept-Encoding": wish})
            assert answer.headers.get("content-encoding") == encoding
            assert "Accept-Encoding" in answer.headers["vary"]
    for route in (path, f"{path}/profile?bins=2", f"{path}/export?format=parquet"):
        assert "content-encoding" not in project.get(route).raise_for_status().headers
