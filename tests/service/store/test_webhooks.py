import base64

import pytest
from pydantic import HttpUrl
from standardwebhooks import Webhook

from harness.deployment import until
from harness.serving import scripted_server
from service.store.webhooks import is_allowed

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def owed(project, job_id):
    return project.deployment.sql("SELECT 1 FROM webhooks WHERE job_id = %s", job_id)


def test_a_webhook_is_signed_and_retried_until_taken_and_follows_no_redirect(project):
    replies = iter([(500, {}, b""), (307, {"Location": "/elsewhere"}, b""), (204, {}, b"")])
    with scripted_server(lambda _: next(replies)) as (url, requests):
        job_id = project.finished({"webhook": {"url": f"{url}/hook", "secret": SECRET}})
        until(lambda: not owed(project, job_id))
    assert [request.url.path for request in requests] == ["/hook"] * 3
    assert len({request.headers["webhook-id"] for request in requests}) == 1
    for request in requests:
        message = Webhook(SECRET).verify(request.content, dict(request.headers))
        assert (message["type"], message["data"]["id"]) == ("job.succeeded", job_id)
    assert SECRET not in project.get(f"/v1/jobs/{job_id}").text + project.deployment.log.read_text()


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
