"""One project's long jobs keep no other project's short one waiting."""

import os
import signal
import time

import pytest

from harness.deployment import PATIENCE_S, deployed, stan_processes, until
from service.stack import processes


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("sharing")) as running:
        running.start_api()
        yield running


@pytest.fixture(scope="module")
def worker(deployment):
    return deployment.start_worker(worker_concurrency=1, lease_s=2)


@pytest.fixture
def projects(deployment, worker):
    yield [deployment.project() for _ in range(3)]
    deployment.sql("DELETE FROM jobs")


def running(project, job_id):
    until(lambda: project.job(job_id)["status"] == "running")
    return job_id


def states(project, *job_ids):
    return [(job["status"], job["attempts"]) for job in map(project.job, job_ids)]


def test_a_small_fit_gets_past_long_ones_whose_chains_give_way(projects, worker):
    busy, other, _ = projects
    long = [busy.start_fit("crashes", draws=20_000, chains=16) for _ in range(3)]
    # Paused, the fit is a long one however quick the machine is.
    for chain in until(lambda: stan_processes(worker.pid)):
        os.kill(chain, signal.SIGSTOP)
    assert other.wait(other.start_fit("yearly"))["status"] == "succeeded"
    assert states(busy, *long) == [("running", 1), ("queued", 0), ("queued", 0)]

    def niceness(pid):
        try:
            return os.getpriority(os.PRIO_PROCESS, pid)
        except ProcessLookupError:
            return -20

    until(
        lambda: any(
            niceness(chain) > niceness(worker.pid) > os.nice(0) for chain in stan_processes(worker.pid)
        )
    )


def test_a_long_job_leaves_the_spare_slot_to_a_new_one_at_no_cost(projects, deployment, tmp_path):
    first, second, third = projects
    gate = tmp_path / "gate"
    ordinary = running(first, first.submit(until=str(gate)))
    spare = running(second, second.submit(until=str(gate)))
    assert third.wait(third.submit())["status"] == "succeeded"
    running(second, spare)
    gate.touch()
    assert [first.wait(ordinary)["attempts"], second.wait(spare)["attempts"]] == [1, 2]
    assert deployment.sql("SELECT DISTINCT status, losses FROM jobs") == [("succeeded", 0)]


def test_a_job_moves_out_of_the_spare_slot_when_an_older_one_is_killed(projects, tmp_path):
    first, second, third = projects
    trace = tmp_path / "trace"
    killed = first.submit(seconds=600, trace=str(trace))
    process = int(until(lambda: trace.exists() and trace.read_text()).split()[0])
    promoted = running(second, second.submit(seconds=600))
    os.kill(process, signal.SIGKILL)
    first.post(f"/v1/jobs/{killed}/cancel")
    running(first, first.submit(seconds=600))
    assert third.wait(third.submit())["status"] == "succeeded"
    assert states(second, promoted) == [("running", 1)]


def test_waiting_for_a_core_does_not_count_against_the_time_limit(projects, deployment, tmp_path):
    project, trace, gate = projects[0], tmp_path / "trace", tmp_path / "gate"
    limit_s, core = 2, {min(os.sched_getaffinity(0))}
    running(project, project.submit(seconds=600))  # So that the next job goes to the new worker.
    deployment.start_worker(worker_concurrency=1, job_time_limit_s=limit_s)
    hog = ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.2; done; while :; do :; done"]
    hogs = [processes.spawn(hog, signal.SIGKILL) for _ in range(12)]
    try:
        job_id = project.submit(trace=str(trace), until=str(gate), seconds=0.3, cpu_s=0.4)
        process = int(until(lambda: trace.exists() and trace.read_text()).split()[0])
        for pid in (process, *(hog.pid for hog in hogs)):
            os.sched_setaffinity(pid, core)
        gate.touch()
        time.sleep(limit_s + 1)
    finally:
        for hog in hogs:
            processes.stop(hog, signal.SIGKILL, PATIENCE_S)
    job = project.wait(job_id)
    assert job["status"] == "succeeded"
    assert job["timings"]["run_s"] < limit_s < job["timings"]["run_s"] + job["timings"]["waited_s"]
