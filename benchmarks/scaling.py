"""How time and memory grow with rows and groups, and what one gradient costs. See docs/performance.md.

python -m benchmarks.scaling [gradient] [growth] [million]
"""

import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from harness.serving import serving
from harness.simulation import predictors, spec_for, with_response
from riskfit import toolchain
from riskfit.compiled import SOURCE, sampler_program
from riskfit.engine.bundle import END, pack
from riskfit.engine.program import prepare
from riskfit.model.build import build_design

RNG = np.random.default_rng(1)
GROUPED = spec_for("bernoulli", "x + z + (1 | g)")


def gradient_microseconds(table, spec):
    """Of the whole Stan program: priors, whitening and likelihood."""
    built = build_design(table, spec)
    program = prepare(built.design.layout, built.observations)

    def seconds(repeats):
        question = pack({"run.points": program.starts[:1].T, "run.repeats": repeats, "run.threads": 1})
        started = time.perf_counter()
        subprocess.run(
            [sampler_program(), "density"], input=program.data + question + END, capture_output=True
        )
        return time.perf_counter() - started

    repeats = 10**8 // program.cells
    return (seconds(repeats + 1) - seconds(1)) / repeats * 1e6


def gradient():
    table = pl.DataFrame({f"x{column}": RNG.normal(size=20_000) for column in range(15)})
    spec = spec_for("bernoulli", " + ".join(table.columns))
    ours = gradient_microseconds(with_response(RNG, table, "bernoulli", table["x0"].to_numpy()), spec)
    environment = toolchain.build_environment()
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "-std=c++17",
            "-O3",
            "-march=native",
            "-fno-strict-aliasing",
            f"-I{SOURCE}",
            f"-o{folder}/loop",
        ]
        source = Path(__file__).with_name("bare_loop.cpp")
        subprocess.run([environment["CXX"], *flags, source], env=environment, check=True)
        bare = float(subprocess.check_output(f"{folder}/loop"))
    print(f"One gradient, 20,000 × 15: {ours:.0f} µs, {ours / bare:.2f} times a bare loop's {bare:.0f} µs")


def family_bytes(pid):
    """The proportional memory of a process and its descendants."""
    own, total = psutil.Process(pid), 0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


@contextmanager
def memory_readings(pid):
    readings, done = [family_bytes(pid)], threading.Event()

    def watch():
        while not done.wait(0.25):
            readings.append(family_bytes(pid))

    threading.Thread(target=watch).start()
    try:
        yield readings
    finally:
        done.set()


def fitted(table, spec):
    """Seconds from POST to `succeeded`, and the whole service's peak memory in GB: in all, and above idle."""
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "data")) as service,
        service.client() as api,
    ):
        model = spec.model_dump(exclude_defaults=True)
        api.fit(api.upload(table.head(50)), {"formula": "y ~ 1", "family": spec.family})
        with memory_readings(service.process.pid) as readings:
            dataset, started = api.upload(table.write_csv().encode()), time.perf_counter()
            api.fit(dataset, model, sampler={"seed": 1})
            seconds = time.perf_counter() - started
    return seconds, max(readings) / 1e9, (max(readings) - readings[0]) / 1e9


def grouped_table(rows, groups, values_of_x=None):
    table = predictors(RNG, rows, groups).select("x", "z", "g")
    if values_of_x:
        table = table.with_columns(x=RNG.integers(0, values_of_x // 2, rows) / 5, z=RNG.integers(0, 2, rows))
    eta = -1 + 0.4 * table["x"].to_numpy() + RNG.normal(0, 0.7, groups)[table["g"]]
    return with_response(RNG, table, "bernoulli", eta)


def growth():
    print("| Rows | Groups | µs a gradient | Seconds | GB above idle |\n|---|---|---|---|---|")
    for rows, groups in [(10_000, 200), (100_000, 200), (10_000, 2000)]:
        table = grouped_table(rows, groups)
        seconds, _, memory = fitted(table, GROUPED)
        each = gradient_microseconds(table, GROUPED)
        print(f"| {rows:,} | {groups:,} | {each:.0f} | {seconds:.1f} | {memory:.2f} |", flush=True)


def million():
    seconds, memory, _ = fitted(grouped_table(1_000_000, 1000, values_of_x=20), GROUPED)
    print(
        f"1,000,000 rows, 1,000 groups, 20,000 cells: {seconds:.1f} s, {memory:.1f} GB for the whole service"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gradient, growth, million)}
    for name in sys.argv[1:] or parts:
        parts[name]()
