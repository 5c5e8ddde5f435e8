import os
import pty
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from harness.deployment import until
from harness.serving import RISKFIT, riskfit
from service.api.sign_in import LIFETIME_H, is_pass_for, sign_in_link
from service.stack import processes


def ticket_in(text):
    return re.search(r"/#ticket=(\w+)", text)[1]


def redeem(url, ticket):
    return httpx.post(f"{url}/sign-in", json={"ticket": ticket}, trust_env=False, timeout=60)


def status_with(service, secret):
    with service.client(secret) as client:
        return client.get("/v1/jobs").status_code


def test_a_log_gets_no_link_and_says_how_to_get_one(service):
    until(lambda: "riskfit console" in service.log.read_text())
    assert "/#" not in service.log.read_text()


def test_a_terminal_gets_a_link_that_signs_in(service, tmp_path):
    screen, terminal = pty.openpty()
    servers = {"RISKFIT_DATABASE_URL": service.database_url, "RISKFIT_REDIS_URL": service.redis_url}
    command = [*RISKFIT, "serve", "--port=0", f"--data-dir={tmp_path}"]
    process = processes.spawn(command, signal.SIGTERM, env=os.environ | servers, stdout=terminal)
    os.close(terminal)
    try:
        with os.fdopen(screen) as lines:
            url, ticket = next(line for line in lines if "Console" in line).split()[1].split("/#ticket=")
            assert redeem(url, ticket).status_code == 200
    finally:
        processes.stop(process, signal.SIGINT, 60)


def test_a_link_works_once_and_its_pass_goes_on_working(service):
    printed = riskfit("console", "--data-dir", service.data_dir).stdout
    assert service.key not in printed
    ticket = ticket_in(printed)
    assert status_with(service, ticket) == 401
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(redeem, [service.url] * 4, [ticket] * 4))
    assert sorted(answer.status_code for answer in answers) == [200, 401, 401, 401]
    (given,) = [answer.json()["pass"] for answer in answers if answer.is_success]
    assert redeem(service.url, given).status_code == 401
    assert status_with(service, given) == 200


def test_a_link_and_a_pass_end_with_their_time_and_with_their_key(service, monkeypatch):
    given = redeem(service.url, ticket_in(sign_in_link("", service.key))).json()["pass"]
    prefix, expiry, rest = given.split("_", 2)
    assert is_pass_for(service.key, given)
    assert not is_pass_for("another", given)
    for altered in (f"{prefix}_{int(expiry) + 1}_{rest}", f"{prefix}_é_", f"{prefix}_", ""):
        assert not is_pass_for(service.key, altered)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: int(expiry) + 1)
        assert not is_pass_for(service.key, given)
        patch.setattr(time, "time", lambda: int(expiry) - 2 * LIFETIME_H * 3600 - 1)
        expired = sign_in_link("", service.key)
    for link in (expired, sign_in_link("", "another")):
        assert redeem(service.url, ticket_in(link)).status_code == 401
