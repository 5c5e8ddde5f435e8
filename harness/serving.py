"""A real `riskfit serve` in a child process, and an HTTP client for it."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx

from riskfit_client.rows import json_rows
from service.stack import processes
from service.stack.data_directory import DataDirectory
from service.store.database import connect
from service.store.keys import create_key

RISKFIT = [sys.executable, "-P", "-m", "service.cli"]
# A first start on a machine installs the tools and compiles.
START_PATIENCE_S = 900


class Api(httpx.Client):
    """Paths start at the root, as in `api.get("/v1/jobs")`."""

    def __init__(self, url, key):
        super().__init__(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False
        )

    def upload(self, source, **params):
        """From a list of rows, a polars frame, a path or a file's bytes."""
        if isinstance(source, str | Path):
            source = Path(source).read_bytes()
        if isinstance(source, bytes):
            response = self.post("/v1/datasets", content=source, params=params)
        else:
            rows = source if isinstance(source, list) else source.to_dicts()
            response = self.post("/v1/datasets", json={"rows": json_rows(rows)}, params=params)
        assert response.status_code == 201, response.text
        return response.json()

    def wait(self, job, patience_s=600):
        """The job once it has ended, however it did."""
        deadline = time.monotonic() + patience_s
        while True:
            response = self.get(f"/v1/jobs/{_id(job)}", params={"wait": 30})
            assert response.status_code == 200, response.text
            job = response.json()
            if job["status"] not in ("queued", "running"):
                return job
            assert time.monotonic() < deadline, f"{job['id']} is still {job['status']}"

    def fit(self, dataset, model, **body):
        response = self.post("/v1/jobs", json={"dataset": _id(dataset), "model": model, **body})
        assert response.status_code == 202, response.text
        job = self.wait(response.json())
        assert job["status"] == "succeeded", job["error"]
        return job


def _id(resource):
    return resource["id"] if isinstance(resource, dict) else resource


@dataclass(frozen=True)
class Service:
    url: str
    key: str
    database_url: str
    redis_url: str
    data_dir: Path
    log: Path
    process: processes.Process

    def new_key(self, project, read_only=False, programs=False):
        with closing(connect(self.database_url)) as database, database.write() as connection:
            return create_key(connection, project, read_only, programs)

    def client(self, key=None):
        return Api(self.url, key or self.key)


@contextmanager
def serving(data_dir, **environment):
    """`environment` holds settings, such as RISKFIT_DATABASE_URL. The service's output goes to `.log`."""
    directory, log = DataDirectory(data_dir), data_dir.with_suffix(".log")
    # A key in the caller's own environment is for some other service, and this one would adopt it.
    inherited = {name: value for name, value in os.environ.items() if name != "RISKFIT_API_KEY"}
    with log.open("ab") as output:
        command = [*RISKFIT, "serve", "--port=0", f"--data-dir={data_dir}"]
        process = processes.spawn(
            command, signal.SIGTERM, env=inherited | environment, stdout=output, stderr=output
        )
    try:
        processes.eventually(lambda: process.poll() is not None or directory.running(), START_PATIENCE_S)
        running = directory.running()
        assert running, f"The service did not start:\n{log.read_text()}"
        yield Service(
            url=running.url,
            key=environment.get("RISKFIT_API_KEY") or directory.key(),
            database_url=environment.get("RISKFIT_DATABASE_URL") or directory.postgres.url,
            redis_url=environment.get("RISKFIT_REDIS_URL") or directory.redis.url,
            data_dir=data_dir,
            log=log,
            process=process,
        )
    finally:
        processes.stop(process, signal.SIGINT, 60)


def riskfit(*arguments, cwd=None, **environment):
    """Runs a command to its end."""
    command = [*RISKFIT, *map(str, arguments)]
    return subprocess.run(
        command,
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=START_PATIENCE_S,
    )


@contextmanager
def scripted_server(answer):
    """A server on loopback that is not riskfit. Gives its URL and the requests that it has had.

    `answer(request)` gives a status, headers and a body, or None to hang up.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(
                httpx.Request(self.command, self.path, headers=self.headers.items(), content=content)
            )
            if reply := answer(requests[-1]):
                status, headers, body = reply
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
