import gzip
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from json import dumps

import polars as pl
import pytest

from harness.deployment import descendants, is_running, until
from harness.memory import peak_memory
from service.api.auth import Identity
from service.api.backend import open_backend
from service.api.computing.messages import Attempt
from service.api.creation import Creation, save_dataset
from service.settings import Settings
from service.store.admission import lock_project
from service.store.broker import Waker

BUDGET_MB = 768


@pytest.fixture(scope="module")
def url(deployment):
    url = deployment.start_api(api_memory_mb=BUDGET_MB, cores=2)
    yield url
    deployment.apis.pop(url).terminate()


@pytest.fixture
def project(deployment, url):
    return deployment.project(url)


@pytest.fixture
def within_budget(deployment, url):
    with peak_memory(deployment.apis[url].pid, 0.02) as peak:
        yield
    assert peak.mb < BUDGET_MB


def validate(project, **toy):
    return project.post("/v1/jobs/validate", json=project.body(**toy))


def traced(trace):
    return trace.read_text().split() if trace.exists() else []


def is_computing(project, running, waiting):
    lines = project.get("/metrics").text.splitlines()
    counts = {"running": running, "waiting": waiting}
    return all(
        f'riskfit_computations{{state="{state}"}} {count}.0' in lines for state, count in counts.items()
    )


@contextmanager
def unanswered(project, count, **toy):
    """Sends requests to validate, and hangs up on leaving."""
    body = dumps(project.body(**toy))
    headers = f"Authorization: Bearer {project.key}\r\nContent-Type: application/json\r\n"
    request = (
        f"POST /v1/jobs/validate HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"
    )
    with ExitStack() as connections:
        for _ in range(count):
            connection = socket.create_connection((project.base_url.host, project.base_url.port))
            connections.enter_context(connection).sendall(request.encode())
        yield


def test_requests_that_do_not_fit_together_are_all_answered_in_turn(deployment, url, within_budget):
    projects = [deployment.project(url) for _ in range(2)] * 2
    with ThreadPoolExecutor(4) as pool:
        statuses = [
            each.status_code for each in pool.map(lambda each: validate(each, check_mb=200), projects)
        ]
    assert statuses == [200] * 4


def test_a_request_that_does_not_fit_alone_is_refused_and_the_next_is_answered(
    project, within_budget, tmp_path
):
    # Until the first, a process may hold enough of other requests to be worth replacing.
    validate(project, check_mb=BUDGET_MB)
    refused = validate(project, check_mb=BUDGET_MB, check_trace=str(trace := tmp_path / "trace"))
    assert len(traced(trace)) == 1
    assert (refused.status_code, refused.json()["code"]) == (413, "memory_limit")
    assert "RISKFIT_API_MEMORY_MB" in refused.json()["detail"]
    assert validate(project).is_success


def test_a_job_that_the_api_has_too_little_memory_to_check_is_checked_by_a_worker(project, within_budget):
    job = project.wait(project.submit(check_mb=600))
    assert job["status"] == "succeeded"
    assert job["model"]["priors"] == {"mean": "normal(0, 3)"}
    assert [each["name"] for each in job["inputs"]] == ["x"]
    assert "summary" in job["links"]
    assert project.wait(project.submit(check_mb=600, column="y"))["error"]["code"] == "unknown_column"
    assert len(project.get("/v1/jobs").json()["data"]) == 2


def test_an_upload_is_judged_by_what_it_unpacks_to(project, within_budget):
    bomb = gzip.compress(b'{"x": "' + b"a" * 200 * 2**20 + b'"}', 1)
    assert project.post("/v1/datasets", content=bomb).json()["code"] == "memory_limit"
    assert project.post("/v1/datasets", content=b"x\n1\n").status_code == 201


def test_rates_and_aggregates_read_only_the_columns_that_they_name(project, within_budget):
    rows = pl.int_range(300_000, eager=True)
    dataset = project.store(pl.DataFrame({f"c{at}": rows % 2 for at in range(200)}))
    path = f"/v1/datasets/{dataset}/rates"
    answer = project.post(path, json={"events": "c0 + c1", "exposure": "1", "by": ["c2"]}).json()
    assert [each["events"] for each in answer["data"]] == [0, 300_000]
    steps = [{"op": "filter", "where": "c3 > 0"}, {"op": "aggregate", "columns": {"n": "sum(c4)"}}]
    derived = project.post(f"/v1/datasets/{dataset}/derive", json={"steps": steps}).json()
    assert project.get(f"/v1/datasets/{derived['id']}/rows").json()["data"] == [{"n": 150_000}]


def test_an_expression_that_is_also_a_name_reads_its_own_columns(project):
    dataset = project.store(pl.DataFrame({"x": [1, 2], "sum(x)": [0, 0], "y": [0, 0]}))
    steps = [{"op": "aggregate", "columns": {"n": "sum(x)"}}]
    derived = project.post(f"/v1/datasets/{dataset}/derive", json={"steps": steps}).json()
    assert project.get(f"/v1/datasets/{derived['id']}/rows").json()["data"] == [{"n": 3}]


def test_nobody_waits_behind_a_project_that_computes(deployment, url, project, gate):
    other, job_id = deployment.project(url), project.finished()
    with unanswered(project, 48, check_until=str(gate)):
        until(lambda: is_computing(project, running=2, waiting=46))
        assert project.get("/readyz").is_success
        assert project.job(job_id)["status"] == "succeeded"
        assert other.wait(other.submit())["status"] == "succeeded"


def test_deletions_that_wait_for_their_project_leave_connections_for_others(deployment, url, project):
    other, doomed = deployment.project(url), [project.store(pl.DataFrame({"x": [1]})) for _ in range(20)]
    with ThreadPoolExecutor(20) as pool, deployment.database.write() as connection:
        lock_project(connection, project.name)
        answers = pool.map(project.delete, [f"/v1/datasets/{each}" for each in doomed])
        waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        until(lambda: deployment.sql(waiting))
        assert all(other.get("/v1/datasets", timeout=20).is_success for _ in range(20))
        assert len(deployment.sql(waiting)) == 1
    assert [answer.status_code for answer in answers] == [204] * 20


def test_work_stops_when_its_caller_hangs_up(project, gate, tmp_path):
    trace = tmp_path / "trace"
    with unanswered(project, 2, check_until=str(gate), check_trace=str(trace)):
        until(lambda: len(traced(trace)) == 2)
        with unanswered(project, 5, check_trace=str(trace)):
            until(lambda: is_computing(project, running=2, waiting=5))
        until(lambda: is_computing(project, running=2, waiting=0))
    until(lambda: not any(map(is_running, traced(trace))))
    assert len(traced(trace)) == 2


def test_a_request_whose_process_dies_is_begun_again(project, gate, tmp_path):
    trace = tmp_path / "trace"
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(validate, project, check_until=str(gate), check_trace=str(trace))
        os.kill(int(until(lambda: traced(trace))[0]), signal.SIGKILL)
        until(lambda: len(traced(trace)) == 2)
        gate.touch()
    assert answer.result().is_success


def test_an_attempt_that_was_stopped_after_its_commit_is_not_doubled(deployment, project):
    backend = open_backend(
        Settings(database_url=deployment.postgres.url, redis_url=deployment.redis.url), Waker(), 0
    )
    caller, table = Identity(backend, project.name, False, project.key), pl.DataFrame({"x": [1]})
    first, second = (
        save_dataset(Creation(caller, "/v1/datasets", None, Attempt("abc", is_repeat)), table)
        for is_repeat in (False, True)
    )
    backend.database.close()
    assert first == second
    assert len(project.get("/v1/datasets").json()["data"]) == 2


def test_a_record_too_large_for_the_api_itself_is_read_by_a_computing_process(deployment):
    url = deployment.start_api()
    project, api = deployment.project(url), deployment.apis.pop(url)
    until(lambda: len(descendants(api.pid)) == 2 and is_computing(project, running=0, waiting=0))
    job_id = project.finished({"model": {"kind": "toy", "priors": {"mean": os.urandom(2**20).hex()}}})
    computing = descendants(api.pid)[1:]
    for pid in computing:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_running, computing)))
    assert project.get("/v1/datasets").is_success
    assert sum(map(is_running, descendants(api.pid))) == 1
    assert len(project.job(job_id, wait=1)["model"]["priors"]["mean"]) == 2**21
    assert [job["id"] for job in project.get("/v1/jobs").json()["data"]] == [job_id]
    started = list(filter(is_running, descendants(api.pid)))
    assert len(started) == 2

    api.kill()
    until(lambda: not any(map(is_running, started)))
