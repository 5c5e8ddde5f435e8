import json

import pytest

from harness.serving import scripted_server
from riskfit_client import Client, JobError, RiskfitError

BUSY = (503, {"Retry-After": "0"}, json.dumps({"code": "unavailable", "detail": "Try later."}).encode())


def job(status, **fields):
    return 200, {}, json.dumps({"id": "job_1", "status": status, "progress": None, **fields}).encode()


def in_turn(*replies):
    remaining = iter(replies)
    return scripted_server(lambda request: next(remaining))


def test_a_lost_answer_is_asked_for_again_under_the_same_idempotency_key():
    with in_turn(None, BUSY, job("queued"), job("queued")) as (url, requests), Client(url, "key") as client:
        assert client.submit("ds_1", {}).id == "job_1"
        client.submit("ds_1", {})
    keys = [request.headers["Idempotency-Key"] for request in requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert len({request.content for request in requests}) == 1


def test_retries_end_with_the_services_own_words():
    with (
        scripted_server(lambda request: BUSY) as (url, requests),
        Client(url, "key", retries=2) as client,
        pytest.raises(RiskfitError, match="Try later"),
    ):
        client.get("families")
    assert len(requests) == 3


@pytest.mark.parametrize("status", [200, 302, 404])
def test_a_server_that_is_not_riskfit_is_named_and_not_followed(status):
    with (
        scripted_server(lambda request: (status, {"Location": "/elsewhere"}, b"<html>")) as (url, requests),
        Client(url, "key") as client,
        pytest.raises(RiskfitError, match="not as riskfit does"),
    ):
        client.get("families")
    assert len(requests) == 1


def test_a_local_services_key_does_not_go_through_a_proxy(monkeypatch):
    with in_turn(job("queued")) as (proxy, proxied), in_turn(job("queued")) as (url, direct):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        with Client(url, "key") as client:
            client.job("job_1")
    assert (len(proxied), len(direct)) == (0, 1)


def test_a_failed_job_raises_its_error():
    failed = job("failed", error={"code": "not_converged", "detail": "R-hat is 2."})
    with (
        in_turn(job("queued"), failed) as (url, _),
        Client(url, "key") as client,
        pytest.raises(JobError) as caught,
    ):
        client.fit("ds_1", {})
    assert (caught.value.code, caught.value.job.status) == ("not_converged", "failed")


def test_ctrl_c_cancels_the_fit():
    def interrupt(stage, fraction):
        raise KeyboardInterrupt

    with (
        in_turn(job("queued"), job("cancelled")) as (url, requests),
        Client(url, "key") as client,
        pytest.raises(KeyboardInterrupt),
    ):
        client.fit("ds_1", {}, interrupt)
    assert requests[-1].url.path == "/v1/jobs/job_1/cancel"


def test_a_question_that_became_a_job_is_waited_for():
    replies = (
        job("succeeded"),
        (202, *job("queued")[1:]),
        job("succeeded", links={"result": "/v1/jobs/job_1/result"}),
        (200, {}, b'{"data": [{"mean": 2}]}'),
    )
    with in_turn(*replies) as (url, _), Client(url, "key") as client:
        assert client.job("job_1").predict([{"x": 1}]).columns() == {"mean": [2]}


def test_a_long_file_arrives_whole_on_every_try():
    content = bytes(range(256)) * 10_000
    with in_turn(BUSY, (201, {}, b'{"id": "ds_1"}')) as (url, requests), Client(url, "key") as client:
        assert client.upload(content)["id"] == "ds_1"
    assert [request.content == content for request in requests] == [True, True]
