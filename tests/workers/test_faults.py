"""Whatever breaks, an accepted job ends once and leaves nothing behind."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from redis import Redis

from harness.deployment import PATIENCE_S, deployed, is_running, stan_processes, until
from service.stack import processes

LEASE_S = 2
SHORT_TIME = {"job_time_limit_s": 1, "lease_s": 20}


class Worker:
    """Left running from one test to the next where it can be, since starting one is slow."""

    def __init__(self, deployment):
        self.deployment, self.process, self.settings = deployment, None, None

    def ensure(self, **settings):
        if self.process is None or self.process.poll() is not None or settings != self.settings:
            self.stop()
            usual = {"worker_concurrency": 1, "lease_s": LEASE_S, "drain_s": 0, "max_attempts": 2}
            usual["job_memory_limit_mb"] = 700
            self.process, self.settings = self.deployment.start_worker(**usual | settings), settings

    def stop(self):
        if self.process:
            processes.stop(self.process, signal.SIGKILL, PATIENCE_S)


class Traced:
    """A toy job with a chain and a scratch directory, which runs until it is released."""

    def __init__(self, project, directory, **toy):
        self.project, self.trace, self.gate = project, directory / "trace", directory / "gate"
        self.trace.touch()
        self.id = project.submit(**{"trace": str(self.trace), "until": str(self.gate), "chain_mb": 0} | toy)

    def starts(self):
        return [line.split() for line in self.trace.read_text().splitlines()]

    def started(self):
        """The IDs of its process and of its chain."""
        return [int(pid) for pid in until(self.starts)[0][:2]]

    def outcome(self):
        job = self.project.wait(self.id)
        return job["error"]["code"] if job["error"] else job["status"], job["attempts"]

    def release(self):
        self.gate.touch()
        return self.outcome()

    def leaves_nothing(self):
        return until(
            lambda: (
                not any(is_running(chain) or Path(scratch).exists() for _, chain, scratch in self.starts())
            )
        )


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("faults")) as running:
        running.start_api()
        yield running


@pytest.fixture(scope="module")
def worker(deployment):
    return Worker(deployment)


@pytest.fixture
def project(deployment, worker):
    yield deployment.project()
    endings = (
        "SELECT job_id FROM events WHERE status NOT IN ('queued', 'running') GROUP BY 1 HAVING count(*) > 1"
    )
    assert deployment.sql(endings) == []
    deployment.sql("DELETE FROM jobs")


@pytest.fixture
def traced(project, worker, tmp_path):
    def submit(settings=None, **toy):
        worker.ensure(**settings or {})
        return Traced(project, tmp_path, **toy)

    return submit


def test_a_job_that_outlasts_its_lease_runs_once_and_no_message_waits_to_be_redelivered(traced, deployment):
    job = traced(fault="deaf")
    job.started()
    time.sleep(LEASE_S + 1.2)
    with Redis.from_url(deployment.redis.url) as redis:
        until(lambda: not redis.exists("unacked"))  # The rest of the pool may still be starting.
    assert job.release() == ("succeeded", 1)
    assert len(job.starts()) == 1


def test_a_job_whose_chain_is_killed_is_tried_again(traced):
    job = traced()
    os.kill(job.started()[1], signal.SIGKILL)
    until(lambda: len(job.starts()) == 2)
    assert job.release() == ("succeeded", 2)
    assert job.leaves_nothing()


def test_a_fit_whose_chains_are_killed_each_time_fails_and_says_why(project, worker):
    worker.ensure()
    job_id = project.start_fit("crashes", draws=20_000)

    def kill_chains_until_it_ends():
        for chain in stan_processes(worker.process.pid):
            with suppress(ProcessLookupError):
                os.kill(chain, signal.SIGKILL)
        return (job := project.job(job_id))["finished_at"] and job

    job = until(kill_chains_until_it_ends)
    assert (job["error"]["code"], job["attempts"]) == ("chain_lost", 2)
    assert "memory" in job["error"]["detail"]


def test_a_cancelled_job_leaves_nothing_and_its_worker_carries_on(traced, project):
    job = traced()
    job.started()
    project.post(f"/v1/jobs/{job.id}/cancel")
    assert job.leaves_nothing()
    assert project.wait(project.submit())["status"] == "succeeded"
    assert job.outcome() == ("cancelled", 1)


def test_two_fits_at_once_give_what_each_gives_alone(project, worker, deployment):
    worker.ensure()
    other = deployment.start_worker(worker_concurrency=1)
    until(lambda: "riskfit_workers 2.0" in project.get("/metrics").text)
    together = [project.start_fit("yearly", seed=seed) for seed in (1, 2)]
    draws = [deployment.results(project.wait(job)["id"]).frame("draws") for job in together]
    processes.stop(other, signal.SIGKILL, PATIENCE_S)
    for seed, found in zip((1, 2), draws, strict=True):
        assert (
            deployment.results(project.wait(project.start_fit("yearly", seed=seed))["id"])
            .frame("draws")
            .equals(found)
        )


def test_cancelling_a_fit_leaves_no_stan_process(project, worker):
    worker.ensure()
    job_id = project.start_fit("crashes", draws=20_000)
    chains = until(lambda: stan_processes(worker.process.pid))
    project.post(f"/v1/jobs/{job_id}/cancel")
    assert until(lambda: not any(map(is_running, chains)))


def test_a_full_disk_is_a_503_with_nothing_half_written_and_a_result_waits_for_room(
    traced, project, deployment
):
    job = traced()
    job.started()
    deployment.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;"
        "CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room()"
    )
    try:
        response = project.post("/v1/jobs", json=project.body(), headers={"Idempotency-Key": "a"})
        assert (response.status_code, "retry-after" in response.headers) == (503, True)
        job.gate.touch()
        until(lambda: "Waiting for the database: disk_full" in deployment.log.read_text())
        time.sleep(LEASE_S + 1.2)
        counts = [
            len(deployment.sql(f"SELECT 1 FROM {table}")) for table in ("jobs", "results", "idempotency_keys")
        ]
        assert counts == [1, 0, 0]
    finally:
        deployment.sql("DROP FUNCTION no_room CASCADE")
    assert job.outcome() == ("succeeded", 1)


def test_a_postgres_crash_is_a_503_and_costs_a_running_job_no_attempt(traced, project, deployment):
    job = traced()
    job.started()
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(project.get, f"/v1/jobs/{job.id}/events")
        until(lambda: "riskfit_open_streams 1.0" in project.get("/metrics").text)
        time.sleep(0.2)
        deployment.postgres.stop(signal.SIGQUIT)
        try:
            for response in (project.post("/v1/jobs", json=project.body()), project.get("/readyz")):
                assert (response.status_code, "retry-after" in response.headers) == (503, True)
            assert project.get("/healthz").is_success
            job.gate.touch()
            time.sleep(LEASE_S)
        finally:
            deployment.postgres.start()
        assert job.outcome() == ("succeeded", 1)
        assert "succeeded" in stream.result().text


def test_jobs_queued_before_and_during_a_redis_outage_all_run(traced, project, deployment):
    running = traced()
    running.started()
    queued = [project.submit()]
    deployment.redis.stop(signal.SIGKILL)
    try:
        queued.append(project.submit())
        assert project.get("/readyz").status_code == 503
        assert running.release() == ("succeeded", 1)
        assert [project.wait(job)["status"] for job in queued] == ["succeeded"] * 2
        while_idle = project.submit()
    finally:
        deployment.redis.start()
    assert project.wait(while_idle)["status"] == "succeeded"


def test_a_job_that_is_killed_each_time_fails_and_says_why(traced, project):
    job = traced(fault="killed")
    assert job.release() == ("worker_lost", 2)
    assert "memory" in project.job(job.id)["error"]["detail"]
    assert job.leaves_nothing()


def test_after_a_killed_worker_and_a_flushed_redis_jobs_run_and_a_cancelled_one_does_not(
    traced, project, worker, deployment
):
    job = traced()
    process, chain = job.started()
    queued, cancelled = project.submit(), project.submit()
    project.post(f"/v1/jobs/{cancelled}/cancel")
    worker.stop()
    until(lambda: not is_running(process) and not is_running(chain))
    with Redis.from_url(deployment.redis.url) as redis:
        redis.flushall()
    worker.ensure()
    assert job.release() == ("succeeded", 2)
    assert project.wait(queued)["status"] == "succeeded"
    assert (project.job(cancelled)["status"], project.job(cancelled)["attempts"]) == ("cancelled", 0)
    assert job.leaves_nothing()
    assert until(lambda: len(list(deployment.scratch.iterdir())) == 1)  # The live worker's own.


def test_a_chains_memory_counts_against_its_job(traced, project):
    job = traced(chain_mb=700)
    assert job.outcome() == ("memory_limit", 1)
    assert job.leaves_nothing()
    assert project.wait(project.submit())["status"] == "succeeded"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_hands_a_running_job_back_at_no_cost(traced, worker, deployment, send):
    job = traced()
    job.started()
    send(worker.process.pid, signal.SIGTERM)
    assert worker.process.wait(PATIENCE_S) == 0
    assert deployment.sql("SELECT status, losses FROM jobs") == [("queued", 0)]
    assert "\nTraceback" not in deployment.log.read_text()
    assert job.leaves_nothing()


def test_sigterm_ends_a_worker_whose_job_hangs_while_redis_is_down(traced, worker, deployment):
    job = traced()
    process, chain = job.started()
    os.kill(process, signal.SIGSTOP)
    deployment.redis.stop(signal.SIGKILL)
    try:
        worker.process.terminate()
        assert worker.process.wait(PATIENCE_S) == 0
    finally:
        deployment.redis.start()
    assert until(lambda: not is_running(process) and not is_running(chain))
    job.gate.touch()
    worker.ensure(**SHORT_TIME)
    assert job.outcome() == ("succeeded", 2)
    assert job.leaves_nothing()


@pytest.mark.parametrize("fault", [None, "deaf"])
def test_a_job_past_its_time_fails_and_leaves_nothing_even_if_it_will_not_listen(traced, fault):
    job = traced(SHORT_TIME, fault=fault)
    assert job.outcome() == ("time_limit", 1)
    assert job.leaves_nothing()


def test_a_fit_that_times_out_or_whose_worker_is_killed_leaves_no_stan_process(project, worker):
    worker.ensure(**SHORT_TIME)
    job_id = project.start_fit("crashes", draws=20_000, chains=16)
    assert project.wait(job_id)["error"]["code"] == "time_limit"
    assert stan_processes(worker.process.pid) == []
    for _ in range(5):  # On a busy machine, a fit may time out before it gets to sample.
        project.start_fit("crashes", draws=20_000, chains=16)
    chains = until(lambda: stan_processes(worker.process.pid))
    worker.stop()
    assert until(lambda: not any(map(is_running, chains)))
