"""How much longer a project's small fit and its reads take beside other projects' work than when idle.

python -m benchmarks.sharing [PART ...] [--fits 5]

It exits with an error if, in any part, the median fit or read takes more than ten times as long.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import polars as pl

from harness.deployment import deployed
from riskfit.examples import EXAMPLES, FACTORS
from service.settings import Settings
from service.store.database import ConflictError
from service.store.jobs import cancel_job

TARGET = 10
SLOTS = Settings().worker_concurrency
READS = 100
# Long enough for the other projects' jobs to have loaded their libraries and to be computing.
SETTLING_S = 4
LONG = {"draws": 20_000, "chains": 16}


def submit(project, example, model, copies=1, **sampler):
    dataset = project.store(pl.concat([EXAMPLES[example].table()] * copies))
    return project.submit({"dataset": dataset, "model": model, "sampler": sampler})


def long_fit(project):
    model = {"formula": EXAMPLES["crashes"].formula, "family": "com_poisson"}
    return submit(project, "crashes", model, **LONG)


def study(project):
    roles = {
        "outcome": "crashes",
        "exposure": "traffic",
        "group": "site",
        "predictors": ["speed_limit", "treated"],
    }
    return submit(project, "crashes", {"kind": "study", **roles}, **LONG)


def classifier(project):
    model = {"kind": "classifier", "target": "fatal", "features": [*FACTORS], "search": {"trials": 200}}
    return submit(project, "occurrences", model | {"clusters": "none"}, copies=4)


def cross_validations(project):
    parent = project.wait(project.start_fit("crashes"))
    model = {"kind": "cross_validation", "parent": parent["id"], "folds": 20}
    return [
        project.submit({"dataset": parent["dataset"], "model": model, "sampler": LONG})
        for _ in range(3 * SLOTS)
    ]


def deep_queue(project):
    first = project.job(project.start_fit("crashes"))
    body = {"dataset": first["dataset"], "model": first["model_as_submitted"]}
    return [first["id"], *(project.submit(body) for _ in range(100 * SLOTS))]


def from_one_project(job, count):
    return lambda new_project: [job(project) for project in [new_project()] * count]


def from_several_projects(count):
    return lambda new_project: [long_fit(new_project()) for _ in range(count)]


# Each takes a function that makes a project, and submits the work that the small fits run beside.
PARTS = {
    "one-fit": from_one_project(long_fit, 1),
    "fits": from_one_project(long_fit, SLOTS + 1),
    "studies": from_one_project(study, SLOTS + 1),
    "classifiers": from_one_project(classifier, SLOTS + 1),
    "cross-validations": lambda new_project: cross_validations(new_project()),
    "queue": lambda new_project: deep_queue(new_project()),
    "projects": from_several_projects(SLOTS),
    "projects-and-spare": from_several_projects(SLOTS + 1),
}


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure(project, body, summary, fits):
    """Gives the seconds of each fit, from its POST to its end, and of each read."""

    def fit():
        assert project.wait(project.submit(body))["status"] == "succeeded"

    reads_s = [timed(lambda: project.get(summary).raise_for_status()) for _ in range(READS)]
    return [timed(fit) for _ in range(fits)], reads_s


def run(deployment, parts, fits):
    deployment.start_api()
    deployment.start_worker()
    project, unfinished = deployment.project(), "SELECT project, id FROM jobs WHERE finished_at IS NULL"
    first = project.wait(project.start_fit("yearly", seed=1))
    body = {"dataset": first["dataset"], "model": first["model_as_submitted"], "sampler": first["sampler"]}
    probe = (project, body, first["links"]["summary"], fits)
    measure(*probe)
    idle_fit_s, idle_read_s = map(median, measure(*probe))
    print(f"Idle, with {SLOTS} slots: a fit takes {idle_fit_s:.3f} s and a read {1000 * idle_read_s:.1f} ms.")
    print(
        f"{'Times as long beside':22}{'median fit':>12}{'slowest':>9}{'median read':>13}{'95th centile':>14}"
    )
    worst = 0
    for part in parts:
        PARTS[part](deployment.project)
        time.sleep(SETTLING_S)
        fits_s, reads_s = measure(*probe)
        left = deployment.sql(unfinished)
        assert len(left) >= (1 if part == "one-fit" else SLOTS), f"The work of {part} ended too soon."
        ratios = median(fits_s) / idle_fit_s, median(reads_s) / idle_read_s
        slow_read = sorted(reads_s)[int(0.95 * READS)] / idle_read_s
        print(
            f"{part:22}{ratios[0]:12.1f}{max(fits_s) / idle_fit_s:9.1f}{ratios[1]:13.1f}{slow_read:14.1f}",
            flush=True,
        )
        worst = max(worst, *ratios)
        cancel_all(deployment, left)
    return worst


def cancel_all(deployment, jobs):
    for project, job_id in jobs:
        with suppress(ConflictError), deployment.database.write() as connection:
            cancel_job(connection, project, job_id)
    time.sleep(SETTLING_S)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--fits", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"No such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as directory, deployed(Path(directory)) as deployment:
        raise SystemExit(run(deployment, options.parts or PARTS, options.fits) > TARGET)


if __name__ == "__main__":
    main()
