"""One project's heavy requests: the API's memory, and how much they slow another project's reads.

python -m benchmarks.crowding [CASE...]
"""

import argparse
import gzip
import io
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil

from harness.deployment import deployed, descendants, until
from harness.memory import peak_memory
from riskfit.examples import EXAMPLES
from service.settings import Settings

EXAMPLE = "crashes"
MOST_SLOWDOWN = 10
ROWS = 10_000_000


def example_rows(count):
    """Each differs from the others, since equal rows are predicted once."""
    table = EXAMPLES[EXAMPLE].table().sample(count, with_replacement=True, seed=1)
    noise = 1 + np.random.default_rng(1).random(count) / 100
    return table.with_columns(pl.col(pl.Float64) * noise).to_dicts()


@cache
def long_table():
    """Ten million rows of 8 columns, narrow enough to be within the limit on uploads as CSV."""
    random = np.random.default_rng(0)
    columns = {
        "region": pl.Series(list("NSEW")).gather(random.integers(0, 4, ROWS)),
        "year": random.integers(1990, 2025, ROWS),
        "crashes": random.poisson(3, ROWS),
        "traffic": random.integers(100, 1000, ROWS),
    }
    return pl.DataFrame(columns | {name: random.integers(0, 10, ROWS) for name in "abcd"})


@cache
def long_dataset(project):
    return project.store(long_table())


def posts(project, path, count, body, **options):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "Content-Length": str(len(content))}
    # Given one long body, httpcore copies the rest of it after each send, which would hold up our own reads.
    parts = [content[start : start + 2**18] for start in range(0, len(content), 2**18)]
    return [partial(project.post, path, content=parts, headers=headers, **options)] * count


def predictions(project, **options):
    job = project.wait(project.start_fit(EXAMPLE, seed=1))
    return posts(project, job["links"]["predictions"], 48, {"rows": example_rows(4000)}, **options)


def abandoned(project):
    return predictions(project, timeout=1)


def many_draws(project):
    job = project.wait(project.start_fit(EXAMPLE, seed=1, chains=8, draws=20_000))
    return posts(project, job["links"]["predictions"], 30, {"rows": example_rows(10)})


def rates(project):
    question = {"events": "crashes", "exposure": "traffic", "by": ["region", "year"]}
    return posts(project, f"/v1/datasets/{long_dataset(project)}/rates", 6, question)


def long_table_routes(project):
    path = f"/v1/datasets/{long_dataset(project)}"
    model = {"formula": "crashes ~ a + b + (1 | region)", "family": "poisson"}
    return [
        partial(project.get, f"{path}/profile"),
        partial(project.get, f"{path}/export"),
        *posts(project, f"{path}/derive", 1, {"steps": [{"op": "filter", "where": "year > 1990"}]}),
        *posts(project, "/v1/jobs/validate", 1, {"dataset": long_dataset(project), "model": model}),
    ]


def gzipped_json(project):
    rows = b'{"site":"A","crashes":3}\n' * 1_400_000
    return posts(project, "/v1/datasets", 4, gzip.compress(rows))


def wide_json_lines(project):
    lines = "".join(f'{{"c{row % 5000}":1}}\n' for row in range(29_000))
    return posts(project, "/v1/datasets", 1, lines.encode())


def long_json(project):
    return posts(project, "/v1/datasets", 1, b"[" + b'{"a":1.5},\n' * 11_600_000 + b'{"a":1}]')


def long_csv(project):
    return posts(project, "/v1/datasets", 1, long_table().write_csv().encode())


def long_parquet(project):
    long_table().write_parquet(file := io.BytesIO())
    return posts(project, "/v1/datasets", 2, file.getvalue())


CASES = [
    *(predictions, abandoned, many_draws, rates, long_table_routes),
    *(gzipped_json, wide_json_lines, long_json, long_csv, long_parquet),
]


def reads_of(project):
    links, row = project.wait(project.start_fit(EXAMPLE, seed=1))["links"], example_rows(1)
    return {
        "summary": partial(project.get, links["summary"]),
        "readyz": partial(project.get, "/readyz"),
        "one row": partial(project.post, links["predictions"], json={"rows": row}),
    }


def timed(reads, is_over):
    """The median and the 95th percentile of each read, in milliseconds."""
    times = {name: [] for name in reads}
    while True:
        for name, read in reads.items():
            times[name].append(1000 * read().raise_for_status().elapsed.total_seconds())
        if is_over():
            return {name: np.quantile(each, [0.5, 0.95]) for name, each in times.items()}
        time.sleep(0.02)


def status_of(call):
    try:
        response = call()
    except httpx.TimeoutException:
        return "hung up"
    return (
        response.status_code if response.is_success else f"{response.status_code} {response.json()['code']}"
    )


def tree_cpu_seconds(pid):
    seconds = 0
    for each in (pid, *descendants(pid)):
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(each).cpu_times()[:4])
    return seconds


def measure(case, crowd, reads, idle, api):
    """Gives whether the case met both targets."""
    calls = case(crowd)
    with peak_memory(api.pid, 0.1) as peak, ThreadPoolExecutor(len(calls)) as pool:
        started = time.monotonic()
        answers = [pool.submit(status_of, call) for call in calls]
        crowded = timed(reads, lambda: all(answer.done() for answer in answers))
        seconds, used = time.monotonic() - started, tree_cpu_seconds(api.pid)
        time.sleep(1)
        afterwards = tree_cpu_seconds(api.pid) - used
    statuses = dict(Counter(answer.result() for answer in answers))
    print(f"{case.__name__}: {statuses} in {seconds:.1f} s")
    print(f"  peak {peak.mb:,.0f} MB, and {afterwards:.2f} s of CPU in the second after")
    ratios = {name: crowded[name] / idle[name] for name in reads}
    for name, (median, high) in crowded.items():
        usual, worst = ratios[name]
        print(f"  {name:8} median {median:.1f} ms ({usual:.1f}×), 95% {high:.1f} ms ({worst:.1f}×)")
    return peak.mb <= Settings().api_memory_mb and np.max(list(ratios.values())) <= MOST_SLOWDOWN


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    with tempfile.TemporaryDirectory() as directory, deployed(Path(directory)) as deployment:
        api = deployment.apis[deployment.start_api()]
        deployment.start_worker()
        crowd, neighbour = deployment.project(), deployment.project()
        crowd.timeout = 600
        until(lambda: crowd.get("/readyz").is_success)
        reads, until_then = reads_of(neighbour), time.monotonic() + 3
        idle = timed(reads, lambda: time.monotonic() > until_then)
        print("idle:", ", ".join(f"{name} {ms[0]:.1f} ms, 95% {ms[1]:.1f}" for name, ms in idle.items()))
        missed = [
            name for name in parser.parse_args().cases if not measure(cases[name], crowd, reads, idle, api)
        ]
    sys.exit(f"Past the budget, or over {MOST_SLOWDOWN} times as slow: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
