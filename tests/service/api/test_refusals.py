"""Input far past each limit is refused by an API whose memory and CPU time are capped."""

import resource
import signal

import numpy as np
import polars as pl
import psutil
import pytest

from harness.deployment import PATIENCE_S, cpu_seconds
from service.settings import MB
from service.stack import processes

ROWS = np.arange(60_000)
TABLE = pl.DataFrame({"y": ROWS % 3, "a": ROWS, "b": ROWS % 20_000, "x": ROWS / 7})
SPARE_MB, SPARE_CPU_S = 1024, 20


@pytest.fixture(scope="module")
def capped(deployment):
    url = deployment.start_api()
    api, project = deployment.apis[url], deployment.project(url)
    project.dataset = project.store(TABLE)
    project.fitted = project.wait(project.start_fit("yearly", seed=1))["id"]
    data_bytes = psutil.Process(api.pid).memory_info().data
    resource.prlimit(api.pid, resource.RLIMIT_DATA, (data_bytes + SPARE_MB * MB,) * 2)
    resource.prlimit(api.pid, resource.RLIMIT_CPU, (int(cpu_seconds(api)) + SPARE_CPU_S,) * 2)
    yield project
    processes.stop(api, signal.SIGKILL, PATIENCE_S)


def job(formula, **sampler):
    return {"model": {"formula": formula, "family": "poisson"}, "sampler": sampler}


JOBS = {
    "body size": ("body_too_large", job("y ~ x") | {"name": "a" * 40 * MB}),
    "JSON values": ("body_too_large", job("y ~ x") | {"metadata": {"a": [[]] * 2_000_000}}),
    "formula length": ("too_long", job("y ~ " + "x + " * 1_000_000 + "x")),
    "formula nesting": ("too_deep", job("y ~ " + "(" * 900 + "x" + ")" * 900)),
    "terms": ("design_too_large", job("y ~ " + " * ".join(f"I(x + {number})" for number in range(40)))),
    "design size": ("design_too_large", job("y ~ factor(a) * factor(b)")),
    "draws": ("invalid_request", job("y ~ x", draws=10**9)),
    "draws of many parameters": ("too_many_draws", job("y ~ (1 | b)", draws=20_000)),
}


@pytest.mark.parametrize("limit", JOBS)
def test_too_large_a_job_is_refused(capped, limit):
    code, body = JOBS[limit]
    response = capped.post("/v1/jobs", json={"dataset": capped.dataset, **body})
    assert response.json()["code"] == code


def test_too_many_rows_to_predict_are_refused(capped):
    rows = capped.store(pl.DataFrame({"new_rules": np.zeros(3_000_000, int), "flights": 1.0}))
    response = capped.post(f"/v1/jobs/{capped.fitted}/predictions", json={"dataset": rows})
    assert response.json()["code"] == "answer_too_large"
