"""A Redis URL means the same to Celery as to redis-py, on a real server with a password and a certificate."""

import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest
from pydantic import ValidationError
from redis import Redis

from harness.deployment import PATIENCE_S, until
from riskfit.toolchain import tools
from service.settings import Settings
from service.stack import processes
from service.store.broker import QUEUE, celery_app, wake_worker

PASSWORD, ESCAPED = "p@ss;w+rd/", "p%40ss%3Bw%2Brd%2F"
TLS = "rediss://:{password}@127.0.0.1:{tls_port}/3"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Gives the fields of its URLs. Its certificate is for 127.0.0.1, and it also listens on 127.0.0.2."""
    directory, programs = tmp_path_factory.mktemp("redis"), tools() / "bin"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key -out certificate"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [programs / "openssl", *f"{request} {names}".split()]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    with ExitStack() as stack:
        port, tls_port = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in "12"
        )
    options = f"--bind 127.0.0.1 127.0.0.2 --port {port} --unixsocket socket --tls-port {tls_port} "
    options += (
        f"--tls-cert-file certificate --tls-key-file key --tls-auth-clients no --requirepass {PASSWORD}"
    )
    command = [programs / "redis-server", *options.split(), "--save", ""]
    process = processes.spawn(command, signal.SIGKILL, cwd=directory, stdout=subprocess.DEVNULL)
    until((directory / "socket").exists)
    yield {"password": ESCAPED, "port": port, "tls_port": tls_port, "directory": directory}
    processes.stop(process, signal.SIGKILL, PATIENCE_S)


@pytest.fixture
def third_database(server):
    with Redis("127.0.0.1", server["port"], db=3, password=PASSWORD) as redis:
        redis.flushall()
        redis.config_resetstat()
        yield redis


def wake_through(url):
    with celery_app(url) as app:
        wake_worker(app)


@pytest.mark.parametrize(
    "url",
    [
        "unix://{directory}/socket?password={password}&db=3",
        "unix://:{password}@{directory}/socket?db=3&health_check_interval=5",
        "redis://:{password}@127.0.0.1:{port}/3",
        "redis://:{password}@127.0.0.1:{port}/1?db=3&health_check_interval=5&socket_timeout=4",
        "redis://127.0.0.1:{port}/3?username=default&password={password}&socket_keepalive=yes",
        TLS + "?ssl_ca_certs={directory}/certificate",
    ],
)
def test_a_message_goes_where_redis_py_looks(server, third_database, url):
    wake_through(url := url.format(**server))
    with Redis.from_url(url) as redis:
        assert redis.llen(QUEUE) == third_database.llen(QUEUE) == 1


@pytest.mark.parametrize("url", [TLS, TLS.replace("0.1", "0.2") + "?ssl_ca_certs={directory}/certificate"])
def test_a_certificate_that_is_not_trusted_or_is_another_hosts_is_refused(
    server, third_database, caplog, url
):
    wake_through(url.format(**server))
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
    assert not third_database.exists(QUEUE)


def test_a_worker_takes_messages_over_tls_whatever_celerys_variables_say(
    server, third_database, idle, database, monkeypatch
):
    url = f"{TLS}?ssl_ca_certs={{directory}}/certificate&health_check_interval=1".format(**server)
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", f"redis+socket://{server['directory']}/absent")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "absent")
    worker = idle.start_worker(redis_url=url, worker_concurrency=1)
    try:
        wake_through(url)
        assert third_database.info("commandstats")["cmdstat_lpush"]["calls"] == 1
        until(lambda: not third_database.exists(QUEUE))
        assert worker.poll() is None
    finally:
        processes.stop(worker, signal.SIGKILL, PATIENCE_S)


@pytest.mark.parametrize(
    "url", ["amqp://:secret@host", "redis://:secret@host?virtual_host=1", "redis://:secret@host?db=one"]
)
def test_a_url_that_redis_py_cannot_take_is_refused_without_showing_it(url):
    with pytest.raises(ValidationError, match="redis_url") as refusal:
        Settings(redis_url=url)
    assert "secret" not in str(refusal.value)
