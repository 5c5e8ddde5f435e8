"""What the service adds to a job, and how it bears reads, waiting clients and a long list, on loopback.

python -m benchmarks.load [overhead] [reads] [waiting] [listing] [--seconds 10] [--stored 100000]
"""

import argparse
import asyncio
import json
import os
import re
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import polars as pl
from fastapi import FastAPI
from sqlalchemy import create_engine, text

from harness.deployment import cpu_seconds, deployed, until
from riskfit.examples import EXAMPLES
from riskfit.jobs import Result
from service.store.results import insert_result
from service.store.schema import jobs

EXAMPLE = "crashes"
CONNECTIONS = 8
WAITING_CLIENTS = 200


def bare_app():
    """The yardstick: a route that reads one row by its key, with the same server and driver."""
    url = os.environ["RISKFIT_DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
    app, engine = FastAPI(), create_engine(url, pool_size=CONNECTIONS)
    query = text("SELECT id, status FROM jobs WHERE id = :id")

    @app.get("/rows/{job_id}")
    def read(job_id: str):
        with engine.connect() as connection:
            return connection.execute(query, {"id": job_id}).one()._asdict()

    return app


async def repeat(url, messages, is_over, answers):
    """One connection's requests, on a bare socket, since httpx would cost more than the server does."""
    reader, writer = await asyncio.open_connection(url.host, url.port)
    for message in messages:
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        answers[int(head.split()[1])] += 1
        if is_over(body):
            return writer.close()


def request_bytes(key, path, body):
    content = json.dumps(body) if body else ""
    headers = f"Host: a\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n"
    headers += f"Content-Length: {len(content)}\r\n"
    return f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\n{headers}\r\n{content}".encode()


def hammer(url, key, path, bodies, connections, is_over):
    """The bodies are sent in turn, and None is a GET."""
    messages = cycle([request_bytes(key, path, body) for body in bodies])
    answers = Counter()

    async def together():
        clients = (repeat(httpx.URL(url), messages, is_over, answers) for _ in range(connections))
        await asyncio.gather(*clients)

    asyncio.run(together())
    return answers


def throughput(project, url, path, bodies, seconds):
    """Requests a second, and the server's CPU milliseconds for each."""
    hammer(url, project.key, path, bodies, CONNECTIONS, lambda _: True)
    server = project.deployment.apis[url]
    started, used = time.monotonic(), cpu_seconds(server)
    answers = hammer(
        url, project.key, path, bodies, CONNECTIONS, lambda _: time.monotonic() > started + seconds
    )
    assert set(answers) == {200}, answers
    return answers[200] / (time.monotonic() - started), 1000 * (cpu_seconds(server) - used) / answers[200]


def median_ms(action, repeats=50):
    def once():
        started = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - started)

    return median(once() for _ in range(repeats))


def overhead(project, options):
    print(f"POST to succeeded, of a job that computes nothing: {median_ms(project.finished):.0f} ms")
    draws = pl.DataFrame(np.random.default_rng(0).normal(size=(4000, 500)))
    owners = [project.finished() for _ in range(10)]

    def store():
        with project.deployment.database.write() as connection:
            insert_result(connection, owners.pop(), Result({}, {"wide": draws}))

    print(f"Storing 4,000 draws of 500 parameters: {median_ms(store, len(owners)):.0f} ms")


def reads(project, options):
    deployment, job = project.deployment, project.wait(project.start_fit(EXAMPLE, seed=1))
    ours, bare = next(iter(deployment.apis)), deployment.start_api(factory="benchmarks.load:bare_app")
    rows = EXAMPLES[EXAMPLE].table().sample(200, seed=1).to_dicts()
    yardstick = None
    for name, url, path, bodies in (
        ("bare route", bare, f"/rows/{job['id']}", [None]),
        ("summary", ours, job["links"]["summary"], [None]),
        ("one-row prediction", ours, job["links"]["predictions"], [{"rows": [row]} for row in rows]),
    ):
        rate, cpu_ms = throughput(project, url, path, bodies, options.seconds)
        yardstick = yardstick or rate
        print(f"{name:20}{rate:7.0f} a second, {rate / yardstick:4.2f} of bare, {cpu_ms:5.2f} ms of CPU each")


def waiting(project, options):
    job_id = project.start_fit(EXAMPLE, seed=1, draws=5000)
    path, url = f"/v1/jobs/{job_id}?wait=60", str(project.base_url)
    answers = hammer(
        url,
        project.key,
        path,
        [None],
        WAITING_CLIENTS,
        lambda body: json.loads(body).get("finished_at", True),
    )
    job = project.job(job_id)
    print(
        f"{WAITING_CLIENTS} clients waited {job['timings']['run_s']:.0f} s for a fit. "
        f"It {job['status']}, and their answers were {dict(answers)}"
    )


def listing(project, options):
    deployment = project.deployment
    project = deployment.project()
    model = project.finished({"metadata": {"team": "roads"}})
    copied = ", ".join(column.name for column in jobs.c if column.name not in ("id", "created_at"))
    queries = [
        "",
        "status=succeeded",
        "status=failed",
        f"dataset={project.dataset}",
        "metadata=team:roads",
        "metadata=team:air",
    ]
    times = {query: [] for query in queries}
    for adding in (99, options.stored - 100):
        copying = (
            f"SELECT 'job_' || gen_random_uuid(), {copied} FROM jobs, generate_series(1, %s) WHERE id = %s"
        )
        deployment.sql(f"INSERT INTO jobs (id, {copied}) {copying}", adding, model)
        with deployment.database.read() as connection:
            connection.exec_driver_sql("VACUUM ANALYZE jobs")
        for query in queries:
            times[query].append(
                median_ms(lambda query=query: project.get(f"/v1/jobs?{query}").raise_for_status())
            )
    for query, (few, many) in times.items():
        print(
            f"list {query[:20]:21}{few:5.1f} ms with 100 jobs, "
            f"{many:5.1f} ms with {options.stored:,}: {many / few:.2f} times"
        )
    print(f"POST to succeeded with {options.stored:,} jobs stored: {median_ms(project.finished, 20):.0f} ms")


def main():
    parts = {part.__name__: part for part in (overhead, reads, waiting, listing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--stored", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, deployed(Path(directory)) as deployment:
        deployment.start_api()
        deployment.start_worker()
        project = deployment.project()
        until(lambda: project.get("/readyz").is_success)
        for name in options.parts:
            parts[name](project, options)


if __name__ == "__main__":
    main()
