import asyncio
import base64
import socket
import ssl
import time
from contextlib import suppress
from email.utils import formatdate
from threading import Thread

import pytest
from pydantic import HttpUrl
from standardwebhooks import Webhook

from harness.deployment import until
from harness.serving import scripted_server
from service.store import jobs
from service.store.webhooks import Delivery, is_allowed
from tests.walking import validator_of
from workers.webhooks import pause_s, post, retry_after_s

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def owed(project, job_id):
    return project.deployment.sql("SELECT 1 FROM webhooks WHERE job_id = %s", job_id)


def test_a_webhook_is_signed_and_retried_until_taken_and_follows_no_redirect(project):
    document = project.get("/openapi.json").json()
    described = document["webhooks"]["job-ended"]["post"]
    replies = iter([(500, {}, b""), (307, {"Location": "/elsewhere"}, b""), (204, {}, b"")])
    with scripted_server(lambda _: next(replies)) as (url, requests):
        job_id = project.finished({"webhook": {"url": f"{url}/hook", "secret": SECRET}})
        until(lambda: not owed(project, job_id))
    assert [request.url.path for request in requests] == ["/hook"] * 3
    assert len({request.headers["webhook-id"] for request in requests}) == 1
    for request in requests:
        message = Webhook(SECRET).verify(request.content, dict(request.headers))
        validator_of(described["requestBody"]["content"]["application/json"], document).validate(message)
        assert all(each["name"] in request.headers for each in described["parameters"])
        assert (message["type"], message["data"]["id"]) == ("job.succeeded", job_id)
    assert SECRET not in project.get(f"/v1/jobs/{job_id}").text + project.deployment.log.read_text()


def test_a_410_ends_the_projects_messages_to_that_url_and_no_others(project, deployment, gate):
    other = deployment.project()
    with scripted_server(lambda _: (410, {}, b"")) as (url, requests):
        here, there = ({"webhook": {"url": f"{url}/{path}", "secret": SECRET}} for path in "ab")
        others = other.submit(here, until=str(gate))
        gone, same, elsewhere = [project.submit(body, until=str(gate)) for body in (here, here, there)]
        project.post(f"/v1/jobs/{gone}/cancel")
        until(lambda: not owed(project, gone))
        assert [bool(owed(project, job_id)) for job_id in (same, elsewhere, others)] == [False, True, True]
        deployment.sql("DELETE FROM webhooks WHERE job_id IN (%s, %s)", elsewhere, others)
    assert len(requests) == 1


def test_retry_after_holds_back_the_message_and_the_others_to_that_url(project, deployment):
    def pauses():
        query = "SELECT extract(epoch FROM due_at - now()) FROM webhooks WHERE url = %s ORDER BY 1"
        return [seconds or 0 for (seconds,) in deployment.sql(query, f"{url}/")]

    replies = iter([(503, {"Retry-After": "100"}, b""), (429, {"Retry-After": "5000"}, b"")])
    with scripted_server(lambda _: next(replies)) as (url, requests):
        for asked_s in (100, 5000):
            project.finished({"webhook": {"url": url, "secret": SECRET}})
            until(lambda: min(pauses()) > 0.8 * asked_s)  # noqa: B023
            assert max(pauses()) < 1.25 * asked_s
    assert len(requests) == 2


def test_retry_after_may_be_a_date_or_nonsense_and_is_at_most_a_day():
    assert retry_after_s(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, abs=30)
    headers = ["", "soon", "-5", "nan", "Mon, 01 Jan 99999999999 00:00:00 GMT", "9" * 400]
    assert [retry_after_s(header) for header in headers] == [0, 0, 0, 0, 0, 86_400]


def test_pauses_grow_and_differ():
    pauses = {pause_s(5, 3, 0) for _ in range(20)}
    assert len(pauses) == 20
    assert 45 <= min(pauses) < max(pauses) <= 45 * 1.25


def test_a_receiver_that_drips_its_answer_runs_out_of_time(project, deployment):
    def drip():
        with suppress(OSError), listener.accept()[0] as caller:
            for byte in b"HTTP/1.1 200 OK\r\nPadding: " + b"x" * 200 + b"\r\n\r\n":
                caller.send(bytes([byte]))
                time.sleep(0.05)

    job_id = project.finished()
    with deployment.database.read() as connection:
        job = jobs.get_job(connection, project.name, job_id)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=drip, daemon=True).start()
        delivery = Delivery(project.name, job, f"http://127.0.0.1:{listener.getsockname()[1]}", SECRET, 1)
        fault = asyncio.run(post(ssl.create_default_context(), delivery, timeout_s=0.5))
    assert fault.reason == "no answer in 0.5 seconds"


def test_a_cancelled_job_calls_its_webhook_too(project, gate):
    with scripted_server(lambda _: (200, {}, b"")) as (url, requests):
        job_id = project.submit({"webhook": {"url": url, "secret": SECRET}}, until=str(gate))
        project.post(f"/v1/jobs/{job_id}/cancel")
        until(lambda: not owed(project, job_id))
    assert [b"job.cancelled" in request.content for request in requests] == [True]


def test_a_host_that_is_not_allowed_or_a_weak_secret_is_refused(project):
    with scripted_server(lambda _: (200, {}, b"")) as (url, requests):
        by_another_name = {"url": url.replace("127.0.0.1", "localhost"), "secret": SECRET}
        weak = {"url": url, "secret": "whsec_abcd"}
        for webhook, pointer in ((by_another_name, "/webhook/url"), (weak, "/webhook/secret")):
            response = project.post("/v1/jobs", json=project.body({"webhook": webhook}))
            assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, pointer)
    assert requests == []


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://HOOKS.test/a", True),
        ("http://hooks.test:9000/", True),
        ("https://one.test/", True),
        ("http://one.test/", False),
        ("https://hooks.test.other.test/", False),
        ("https://hooks.test@other.test/", False),
    ],
)
def test_the_allowed_hosts_match_whole_names_and_ports(url, allowed):
    assert is_allowed(HttpUrl(url), ["hooks.test", "one.test:443"]) is allowed
    assert not is_allowed(HttpUrl(url), [])
