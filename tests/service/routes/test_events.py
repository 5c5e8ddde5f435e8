import json
from contextlib import ExitStack

import pytest

from harness.deployment import bearer, until
from service.store.keys import revoke_key


def events_of(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


def test_a_stream_follows_a_job_from_its_first_event_and_closes_at_its_end(project, gate):
    seen = []
    with project.stream("GET", f"/v1/jobs/{project.submit(until=str(gate))}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for event in events_of(response.iter_lines()):
            seen.append(event)
            if event["progress"]["stage"] == "sampling":
                gate.touch()
    assert [event["number"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event["status"] for event in seen if event["type"] == "status"] == [
        "queued",
        "running",
        "succeeded",
    ]
    fractions = [event["progress"]["fraction"] for event in seen]
    assert fractions == sorted(fractions)


def test_a_stream_resumes_after_the_last_event_seen(project):
    path = f"/v1/jobs/{project.finished()}/events"
    everything = list(events_of(project.get(path).iter_lines()))
    assert list(events_of(project.get(path, headers={"Last-Event-ID": "2"}).iter_lines())) == everything[2:]
    assert project.get(path, headers={"Last-Event-ID": str(len(everything))}).status_code == 204


def test_deleting_a_job_ends_its_stream(project, gate):
    job_id = project.submit(until=str(gate))
    with project.stream("GET", f"/v1/jobs/{job_id}/events") as response:
        project.delete(f"/v1/jobs/{job_id}")
        assert all(event["status"] != "succeeded" for event in events_of(response.iter_lines()))


def test_more_streams_stay_open_than_there_are_connections_and_threads(project, gate):
    job_id = project.submit(until=str(gate), fault="deaf")
    with ExitStack() as open_streams:
        for _ in range(50):
            assert open_streams.enter_context(project.stream("GET", f"/v1/jobs/{job_id}/events")).is_success
        assert project.job(job_id)["finished_at"] is None
        assert "riskfit_open_streams 50.0" in project.get("/metrics").text
    until(lambda: "riskfit_open_streams 0.0" in project.get("/metrics").text)


@pytest.mark.parametrize("with_token", [False, True])
def test_a_revoked_key_is_sent_no_more_events(project, gate, with_token):
    job_id, key = project.submit(until=str(gate)), project.new_key()
    token = project.post("/v1/tokens", json={"job": job_id}, headers=bearer(key)).json()["token"]
    with project.stream(
        "GET", f"/v1/jobs/{job_id}/events", headers=bearer(token if with_token else key)
    ) as stream:
        with project.deployment.database.write() as connection:
            revoke_key(connection, key)
        project.post(f"/v1/jobs/{job_id}/cancel")
        assert b"cancelled" not in stream.read()
        assert stream.status_code == 200
