"""A job of an example program against cmdstanpy alone, and against the built-in regression of the same model.

python -m benchmarks.programs [CASE...] [--runs 3] [--compile]

It exits with an error if a job takes over 1.2 times as long as cmdstanpy. Both run one executable with one
seed, so they take the same steps. cmdstanpy has its default options, under which digits.cpp does nothing. It
is timed without its import, until it has read its draws.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import cmdstanpy
import polars as pl
import psutil

from harness.programs import DATA, example_code
from harness.real_data import shared_file
from harness.serving import serving
from riskfit.analyses.stan_programs import executables
from riskfit.analyses.stan_programs.data import bind
from riskfit.analyses.stan_programs.declarations import check_program
from riskfit.examples import EXAMPLES

TARGET = 1.2
AIR_NAMES = {"aircraft_manufacturer": "maker", "fatalities": "deaths"}
# Each has a table, and the regression that is the same model.
CASES = {
    "air_crashes": (
        lambda: pl.read_csv(shared_file("data/aircrashes.csv")).rename(AIR_NAMES),
        {
            "formula": "deaths | trials(aboard) ~ scale(year) + (1 + scale(year) | maker)",
            "family": "binomial",
            "priors": {
                "Intercept": "normal(1.4, 1)",
                "b": "normal(0, 0.5)",
                "sd": "normal(0, 0.6)",
                "cor": "lkj(2)",
            },
        },
    ),
    "sea_grid": (
        lambda: EXAMPLES["sea"].table().filter(pl.col("month") % 3 == 0),
        {
            "formula": "accidents ~ scale(year) + scale(temperature) + offset(log(traffic)) + (1 | "
            "band/cell)",
            "family": "zero_inflated_negbinomial",
            "priors": {
                "Intercept": "normal(-9, 3)",
                "b": "normal(0, 1)",
                "sd": "normal(0, 1)",
                "shape": "gamma(2, 0.5)",
            },
        },
    ),
}


def own_cpu_s():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


def service_cpu_s(service):
    """Of all its processes, Postgres's included, and of their children that have ended."""
    root, total = psutil.Process(service.process.pid), 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def timed(work, cpu_s):
    wall, cpu = time.perf_counter(), cpu_s()
    result = work()
    return {"wall_s": time.perf_counter() - wall, "cpu_s": cpu_s() - cpu}, result


def alone(executable, data, seed):
    with tempfile.TemporaryDirectory() as folder:
        model = cmdstanpy.CmdStanModel(exe_file=executable)
        model.sample(dict(data), seed=seed, output_dir=folder, show_progress=False).draws()


def compare(service, api, name, runs):
    table, regression, code = CASES[name][0](), CASES[name][1], example_code(name)
    executable, dataset = executables.compiled(code, lambda: None), api.upload(table)
    program = api.post("/v1/programs", json={"name": name, "code": code}).json()["id"]
    model = {"kind": "stan", "program": program, "data": DATA[name][1], "options": {"retry": "never"}}
    data = bind(check_program(code), DATA[name][1], {}, table).values

    def job(model, seed):
        return timed(lambda: api.fit(dataset, model, sampler={"seed": seed}), lambda: service_cpu_s(service))

    job(regression, 0)  # The first job of a process does its imports.
    found = {"cmdstanpy": [], "job": [], "built-in": []}
    for seed in range(1, runs + 1):
        found["cmdstanpy"].append(timed(lambda seed=seed: alone(executable, data, seed), own_cpu_s)[0])
        for way, asked in (("built-in", regression), ("job", model)):
            times, record = job(asked, seed)
            found[way].append(
                times | {"min_ess": api.get(record["links"]["diagnostics"]).json()["min_ess_bulk"]}
            )
    print(f"{name}, {table.height:,} rows")
    for way, times in found.items():
        print(
            f"  {way:10}",
            *(f"{key} {statistics.median(each[key] for each in times):8.2f}" for key in times[0]),
        )
    ratios = {
        key: statistics.median(
            ours[key] / theirs[key] for ours, theirs in zip(found["job"], found["cmdstanpy"], strict=True)
        )
        for key in ("wall_s", "cpu_s")
    }
    print(f"  job / cmdstanpy: {ratios['wall_s']:.2f} by the clock, {ratios['cpu_s']:.2f} in CPU time")
    print(
        "  the last job's stages:",
        json.dumps({key: round(value, 2) for key, value in record["timings"].items()}),
        flush=True,
    )
    return ratios["wall_s"]


def time_compiling():
    """On an empty cache. The second compile builds the precompiled header, and the third gains from it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(executables, "_home", return_value=Path(folder)),
    ):
        for which in ("first", "second", "third"):
            code = f"{example_code('air_crashes')}// {which}"
            times, _ = timed(lambda code=code: executables.compiled(code, lambda: None), own_cpu_s)
            print(f"The {which} compile: {times['wall_s']:.0f} s, {times['cpu_s']:.0f} s of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--compile", action="store_true", help="Time compiling, and nothing else.")
    options = parser.parse_args()
    if options.compile:
        return time_compiling()
    with (
        cmdstanpy.disable_logging(),
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "data")) as service,
        service.client() as api,
    ):
        ratios = [compare(service, api, name, options.runs) for name in options.cases]
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(main())
