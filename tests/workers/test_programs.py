"""However a program's job ends, none of its processes or files is left."""

import signal
from contextlib import suppress

import psutil
import pytest

from harness.deployment import PATIENCE_S, deployed, descendants, is_running, until
from riskfit.analyses.stan_programs.executables import compiled, executable_path
from service.stack import processes
from tests.analyses.stan_programs.asking import AWKWARD, CALM

SETTINGS = {"worker_concurrency": 1, "lease_s": 2, "job_memory_limit_mb": 1000, "job_time_limit_s": 5}
ENDLESS = 5


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    compiled(AWKWARD, lambda: None)  # Compiling would pass these limits.
    with deployed(tmp_path_factory.mktemp("programs")) as running:
        running.start_api()
        yield running


@pytest.fixture(scope="module")
def worker(deployment):
    return deployment.start_worker(**SETTINGS)


@pytest.fixture
def project(deployment):
    return deployment.project()


def submit(project, code=AWKWARD, **data):
    model = {"kind": "stan", "program": project.register(code), "data": CALM | data}
    return project.submit({"dataset": None, "model": model, "sampler": {"chains": 2, "draws": 400}})


def started(worker, is_sought=lambda words: words[:2] == [str(executable_path(AWKWARD)), "id=1"]):
    """Waits for the first chain. Gives it, and then the runner with all that that has started."""

    def find():
        for pid in descendants(worker.pid):
            with suppress(psutil.Error):
                if is_sought((process := psutil.Process(pid)).cmdline()):
                    runner = next(
                        each for each in process.parents() if each.cmdline()[-1].endswith("runner.py")
                    )
                    return process, [runner.pid, *descendants(runner.pid)]
        return None

    return until(find)


def leaves_nothing(deployment, pids):
    return until(
        lambda: not any(map(is_running, pids)) and not any(deployment.scratch.glob("*/*/request.json"))
    )


def test_a_cancelled_program_stops(deployment, worker, project):
    job = submit(project, mode=ENDLESS)
    _, pids = started(worker)
    assert project.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
    assert leaves_nothing(deployment, pids)


def test_a_cancelled_compile_stops_and_leaves_no_executable(deployment, worker, project):
    code = f"{AWKWARD}// never compiled"
    job = submit(project, code)
    _, pids = started(worker, lambda words: words[:1] == ["make"])
    until(lambda: project.job(job)["progress"]["stage"] == "compiling")
    project.post(f"/v1/jobs/{job}/cancel")
    assert leaves_nothing(deployment, pids)
    assert not executable_path(code).exists()


def test_a_killed_chain_costs_an_attempt_and_an_endless_one_runs_out_of_time(deployment, worker, project):
    job = submit(project, mode=ENDLESS)
    chain, pids = started(worker)
    chain.kill()
    ended = project.wait(job)
    assert (ended["error"]["code"], ended["attempts"]) == ("time_limit", 2)
    assert leaves_nothing(deployment, pids)


def test_a_program_that_takes_too_much_memory_fails(deployment, worker, project):
    assert project.wait(submit(project, width=100_000_000))["error"]["code"] == "memory_limit"
    assert leaves_nothing(deployment, [])


def test_chains_die_with_their_worker(deployment, worker, project):
    submit(project, mode=ENDLESS)
    _, pids = started(worker)
    processes.stop(worker, signal.SIGKILL, PATIENCE_S)
    assert until(lambda: not any(map(is_running, pids)))
