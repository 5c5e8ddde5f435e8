"""Reading and storing a million rows, beside plain polars; and how long other requests wait meanwhile.

python -m benchmarks.reading [ROWS]
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from harness.serving import serving
from riskfit.tables.reading.formats import read_table
from service.store.database import connect, new_id
from service.store.datasets import insert_dataset, pack_table

REPEATS = 5


def accident_log(rows):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "site": pl.Series([f"S{at:04}" for at in range(2000)]).gather(random.integers(0, 2000, rows)),
            "region": pl.Series(["North", "South", "East", "West"]).gather(random.integers(0, 4, rows)),
            "year": random.integers(1990, 2025, rows),
            "day": pl.Series(random.integers(0, 20_000, rows)).cast(pl.Date),
            "crashes": random.poisson(3, rows),
            "traffic": random.lognormal(8, 1, rows).round(1),
            "grade": random.normal(size=rows),
            "lit": random.random(rows) < 0.5,
        }
    )


def median_seconds(tasks):
    """Wall and CPU, taken in turns so that a change of load falls on all alike."""
    taken = {name: [] for name in tasks}
    for _ in range(REPEATS):
        for name, task in tasks.items():
            start = np.array([time.perf_counter(), time.process_time()])
            task()
            taken[name].append([time.perf_counter(), time.process_time()] - start)
    return {name: np.median(times, axis=0) for name, times in taken.items()}


def waits_during_upload(service, data):
    with service.client() as uploader, service.client() as other, ThreadPoolExecutor(1) as pool:
        upload, waits = pool.submit(uploader.upload, data), []
        while not upload.done():
            waits.append(other.get("/v1/datasets", params={"limit": 1}).elapsed.total_seconds())
            time.sleep(0.02)
        upload.result()
    return waits


def main(rows):
    data = accident_log(rows).write_csv().encode()
    print(f"{rows:,} rows, {len(data) / 2**20:.0f} MB; the median of {REPEATS}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # for Postgres, which does not run as root
        with (
            serving(Path(folder, "data")) as service,
            service.client() as api,
            closing(connect(service.database_url)) as database,
        ):

            def store(table):
                packed = pack_table(table)
                with database.write() as connection:
                    insert_dataset(connection, "default", new_id("ds"), packed)

            seconds = median_seconds(
                {
                    "polars.read_csv and storing": lambda: store(pl.read_csv(data)),
                    "read_table and storing": lambda: store(read_table(data).table),
                    "POST /v1/datasets (the client's CPU)": lambda: api.upload(data),
                }
            )
            waits = waits_during_upload(service, data)
    base_wall, base_cpu = seconds["polars.read_csv and storing"]
    for name, (wall, cpu) in seconds.items():
        print(
            f"{name:38} wall {wall:.2f} s ({wall / base_wall:.1f}×), CPU {cpu:.2f} s ({cpu / base_cpu:.1f}×)"
        )
    print(f"{len(waits)} other requests meanwhile: median {np.median(waits):.3f} s, most {max(waits):.3f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
