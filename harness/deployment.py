"""Postgres, Redis, APIs and workers as separate processes, each of which a test may break."""

import os
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import polars as pl
import psutil

from riskfit.compiled import sampler_program
from riskfit.examples import EXAMPLES
from service.stack import processes
from service.stack.database import migrate
from service.stack.servers import Postgres, Redis
from service.store import datasets, keys
from service.store.blobs import Cache
from service.store.database import Database, connect, new_id
from service.store.results import StoredResults

TOY_KINDS = Path(__file__).parent / "toy"
PATIENCE_S = 120
SERVE = (
    "import socket, sys, uvicorn; "
    "config = uvicorn.Config(sys.argv[1], factory=True, log_config=None, timeout_graceful_shutdown=1); "
    "uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])"
)


def until(condition):
    """Gives the condition's value once that is true."""
    found = []
    assert processes.eventually(lambda: found.append(condition()) or found[-1], PATIENCE_S)
    return found[-1]


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(pid):
    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def stan_processes(worker_pid):
    program, found = str(sampler_program().resolve()), []
    for pid in descendants(worker_pid):
        with suppress(psutil.Error):
            if psutil.Process(pid).exe() == program:
                found.append(pid)
    return found


class Project(httpx.Client):
    """A client for a new project, which has one small dataset."""

    def __init__(self, deployment, url, name=None):
        self.deployment, self.name = deployment, name or new_id("project")
        self.key = self.new_key()
        super().__init__(base_url=url, headers=bearer(self.key), timeout=PATIENCE_S, trust_env=False)
        self.dataset = self.store(pl.DataFrame({"x": [1.0, 2.0, 6.0]}))

    def new_key(self, read_only=False, programs=False):
        with self.deployment.database.write() as connection:
            return keys.create_key(connection, self.name, read_only, programs)

    def store(self, table):
        dataset_id = new_id("ds")
        with self.deployment.database.write() as connection:
            datasets.insert_dataset(connection, self.name, dataset_id, datasets.pack_table(table))
        return dataset_id

    def register(self, code):
        """Gives the program's ID. The project's usual key has no right to register one."""
        headers = bearer(self.new_key(programs=True))
        response = self.post("/v1/programs", json={"name": "A program", "code": code}, headers=headers)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def body(self, body=None, **toy):
        return {"dataset": self.dataset, "model": {"kind": "toy", **toy}, **(body or {})}

    def submit(self, body=None, **toy):
        response = self.post("/v1/jobs", json=self.body(body, **toy))
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def start_fit(self, example, **sampler):
        """A real regression, of one of the generated examples."""
        model = {"formula": EXAMPLES[example].formula, "family": EXAMPLES[example].family}
        return self.submit(
            {"dataset": self.store(EXAMPLES[example].table()), "model": model, "sampler": sampler}
        )

    def job(self, job_id, **params):
        response = self.get(f"/v1/jobs/{job_id}", params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def wait(self, job_id):
        return until(lambda: (job := self.job(job_id, wait=30))["finished_at"] and job)

    def finished(self, body=None, **toy):
        return self.wait(self.submit(body, **toy))["id"]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@dataclass
class Deployment:
    directory: Path
    postgres: Postgres
    redis: Redis
    database: Database
    cleanup: ExitStack
    apis: dict = field(default_factory=dict)  # processes, by URL

    @property
    def log(self):
        return self.directory / "service.log"

    @property
    def scratch(self):
        return self.directory / "scratch"

    def _spawn(self, arguments, settings, **options):
        settings = {"database_url": self.postgres.url, "redis_url": self.redis.url, **settings}
        environment = {f"RISKFIT_{name.upper()}": str(value) for name, value in settings.items()}
        environment |= {"PYTHONPATH": f"{TOY_KINDS}:{Path(__file__).parents[1]}", "TMPDIR": str(self.scratch)}
        with self.log.open("ab") as log:
            command = [sys.executable, "-P", *arguments]
            process = processes.spawn(
                command, signal.SIGKILL, env=os.environ | environment, stdout=log, stderr=log, **options
            )
        self.cleanup.callback(processes.stop, process, signal.SIGKILL, PATIENCE_S)
        return process

    def start_api(self, port=0, factory="service.api.app:create_app", **settings):
        """Gives its URL. A request waits there until the API is up."""
        with socket.create_server(("127.0.0.1", port)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
            self.apis[url] = self._spawn(
                ["-c", SERVE, factory, str(descriptor)], settings, pass_fds=[descriptor]
            )
        return url

    def start_worker(self, **settings):
        return self._spawn(["-m", "workers"], settings)

    def project(self, url=None, name=None):
        project = Project(self, url or next(iter(self.apis)), name)
        self.cleanup.callback(project.close)
        return project

    def results(self, job_id):
        return StoredResults(self.database, Cache(0), job_id)

    def sql(self, statement, *parameters):
        with self.database.write() as connection:
            result = connection.exec_driver_sql(statement, parameters)
            return result.all() if result.returns_rows else None


@contextmanager
def deployed(directory):
    """Postgres, migrated, and Redis. APIs and workers are the caller's to start, and end with it."""
    sampler_program()
    with ExitStack() as cleanup:
        postgres = cleanup.enter_context(Postgres(directory / "postgres"))
        redis = cleanup.enter_context(Redis(directory / "redis"))
        migrate(postgres.url)
        deployment = Deployment(directory, postgres, redis, connect(postgres.url), cleanup)
        cleanup.callback(deployment.database.close)
        deployment.scratch.mkdir()
        yield deployment
