"""`riskfit serve` with its data, its scratch files and its log on a tmpfs of 200 MB."""

import io
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest

from harness import serving as harness
from harness.deployment import TOY_KINDS, descendants, is_running, until
from harness.serving import riskfit, serving
from service.settings import MB
from service.stack import processes
from service.stack.data_directory import DataDirectory

TABLE = pl.DataFrame({"x": np.random.default_rng(1).random(750_000)})  # 5.4 MB when stored


class SmallDisk:
    """Only riskfit's commands see it at `inside`. The test reaches it at `outside`."""

    def __init__(self, inside, pid):
        self.inside, self.outside = inside, Path(f"/proc/{pid}/root{inside}")
        self.data_dir = self.outside / "data"
        (self.outside / "tmp").mkdir()

    def free(self):
        return shutil.disk_usage(self.outside).free

    def fill(self):
        """As another program would, to the last block."""
        with suppress(OSError), (self.outside / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(MB))

    def unfill(self):
        (self.outside / "filler").unlink()

    @contextmanager
    def serving(self, **settings):
        environment = {"TMPDIR": str(self.inside / "tmp"), "PYTHONPATH": str(TOY_KINDS), **settings}
        with serving(self.data_dir, **environment) as service, service.client() as api:
            yield service, api


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """In a mount namespace of its own, so that it goes with its processes however the test ends."""
    inside = tmp_path / "disk"
    inside.mkdir()
    mounting = 'mount -t tmpfs -o size=200m tmpfs "$0" && echo mounted && exec sleep infinity'
    command = ["sh", "-c", 'exec unshare --mount sh -c "$0" "$1"', mounting, inside]
    with processes.spawn(command, signal.SIGKILL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as holder:
        try:
            if (said := holder.stdout.readline().decode().strip()) != "mounted":
                pytest.skip(f"This user may not mount a tmpfs: {said}")
            entering = ["nsenter", f"--target={holder.pid}", "--mount"]
            monkeypatch.setattr(harness, "RISKFIT", [*entering, *harness.RISKFIT])
            yield SmallDisk(inside, holder.pid)
        finally:
            holder.kill()


def upload(api):
    TABLE.write_parquet(file := io.BytesIO())
    return api.post("/v1/datasets", content=file.getvalue())


def is_whole(api, dataset_id):
    exported = api.get(f"/v1/datasets/{dataset_id}/export", params={"format": "csv"}).raise_for_status()
    return pl.read_csv(exported.content).equals(TABLE)


def submit(api, dataset, **toy):
    return api.post("/v1/jobs", json={"dataset": dataset["id"], "model": {"kind": "toy", **toy}})


def start(api, dataset, **toy):
    job = submit(api, dataset, **toy).json()
    until(lambda: api.get(job["links"]["self"]).json()["status"] != "queued")
    return job


def readiness(api):
    return api.get("/readyz").json().get("code", "ok")


def postgres_processes(disk):
    pid = int((disk.data_dir / "postgres/postmaster.pid").read_text().split()[0])
    (checkpointer,) = [each for each in psutil.Process(pid).children() if "checkpointer" in each.cmdline()[0]]
    # A panic in any of its processes ends them all, and the log on a full disk may not say so.
    return pid, checkpointer.pid


def test_uploads_are_refused_in_time_and_deleting_gives_the_space_back(disk):
    with disk.serving(RISKFIT_JOB_TIME_LIMIT_S="5") as (service, api):
        small, postgres = api.upload([{"x": 1}]), postgres_processes(disk)
        too_large = api.wait(submit(api, small, result_mb=90).json())
        assert (too_large["error"]["code"], readiness(api)) == ("disk_full", "ok")
        large = api.fit(small, {"kind": "toy", "result_mb": 60})
        assert readiness(api) == "disk_full"
        api.delete(large["links"]["self"]).raise_for_status()
        until(lambda: disk.free() > 70 * MB)

        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(upload, [api] * 16))
        stored = [answer.json() for answer in answers if answer.is_success]
        assert {answer.status_code for answer in answers} == {201, 503}
        # Those took room for their scratch files too, which has come back.
        while (answer := upload(api)).is_success:
            stored.append(answer.json())
        refusals = [answer, submit(api, small), api.post("/v1/examples/yearly"), api.get("/readyz")]
        assert [each.json().get("code") for each in refusals] == ["disk_full"] * 4
        assert len(stored) >= 6

        # The oldest lie at the start of Postgres's file, which a vacuum alone would not shorten.
        stored.sort(key=lambda dataset: dataset["created_at"])
        free = disk.free()
        for dataset in stored[:4]:
            api.delete(f"/v1/datasets/{dataset['id']}").raise_for_status()
        until(lambda: disk.free() > free + 3 * stored[0]["bytes"])
        assert all(is_whole(api, dataset["id"]) for dataset in stored[4:])
        assert (readiness(api), upload(api).status_code) == ("ok", 201)
        assert postgres_processes(disk) == postgres
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(60) == 0


def test_a_disk_that_another_program_fills_loses_nothing_and_stops_no_command(disk, tmp_path):
    gate = tmp_path / "gate"
    with disk.serving(RISKFIT_LEASE_S="2") as (service, api):
        small, postgres = api.upload([{"x": 1}]), postgres_processes(disk)
        running = start(api, small, until=str(gate), result_mb=5)
        kept, doomed = upload(api).json(), api.fit(small, {"kind": "toy", "result_mb": 55})

        # It goes on taking whatever becomes free, even the space that a deletion gives back.
        with ThreadPoolExecutor(1) as pool:
            disk.fill()
            gate.touch()
            assert readiness(api) == "disk_full"
            assert is_whole(api, kept["id"])
            assert api.get(f"/v1/datasets/{kept['id']}/export?format=parquet").status_code == 503
            deleting = pool.submit(api.delete, doomed["links"]["self"])
            until(lambda: disk.fill() or deleting.done())
        assert deleting.result().status_code == 204
        assert (api.wait(running)["status"], api.wait(running)["attempts"]) == ("succeeded", 1)
        assert postgres_processes(disk) == postgres

        until(lambda: readiness(api) == "ok")
        gate.unlink()
        interrupted = start(api, small, until=str(gate))
        family = descendants(service.process.pid)
        disk.fill()
        for pid in (service.process.pid, *family):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        until(lambda: not any(map(is_running, family)))
    gate.touch()

    disk.fill()
    assert DataDirectory(disk.data_dir).running() is None
    backup = riskfit("backup", tmp_path / "backup", "--data-dir", disk.data_dir)
    assert backup.returncode == 0, backup.stderr
    disk.fill()
    assert disk.free() == 0
    with disk.serving(RISKFIT_LEASE_S="2") as (service, api):
        assert readiness(api) == "disk_full"
        assert is_whole(api, kept["id"])
        disk.unfill()
        assert api.wait(interrupted)["status"] == "succeeded"
        assert readiness(api) == "ok"
        assert is_whole(api, kept["id"])


def test_a_full_disk_with_no_reserve_is_named_and_leaves_no_half_of_a_database(disk):
    disk.fill()
    refused = riskfit("migrate", "--data-dir", disk.data_dir)
    assert (refused.returncode, "is full" in refused.stderr, "Traceback" in refused.stderr) == (
        1,
        True,
        False,
    )
    assert not (disk.data_dir / "postgres").exists()
