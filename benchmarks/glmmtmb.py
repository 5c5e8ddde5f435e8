"""The full posterior over HTTP, beside the point estimate of glmmTMB or lme4. See docs/performance.md.

    python -m benchmarks.glmmtmb [--rscript RSCRIPT] [peers] [growth] [questions]

One thing runs at a time, at 4 chains of 1,000 draws, on every core. Run it on a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers import print_stages, run_riskfit, started_service
from benchmarks.scaling import memory_readings
from harness.real_data import SHARED
from harness.simulation import road_network

NETWORK = {"family": "negbinomial", "formula": "crashes ~ log(aadt) + lanes + offset(log(km)) + (1 | site)"}
INSTEVAL = "y ~ service + factor(studage) + factor(lectage) + (1 | s) + (1 | d) + (1 | dept)"
# The first report of a new service also starts its renderer, so three would hardly give a median.
QUESTION_ROUNDS = 9
STROKE_STUDY = {
    "kind": "study",
    "outcome": "died_14_days",
    "predictors": ["age", "sex", "consciousness", "aspirin"],
    "group": "hospital",
}


def reference(name):
    case = json.loads((SHARED / "reference/cases.json").read_text())[name]
    return case | {"data": str(SHARED / "data" / case["data"])}


def network(folder, sites):
    road_network(sites, seed=sites).write_csv(path := folder / f"network-{sites}.csv")
    return {"data": str(path), "model": NETWORK}


def run_peer(rscript, folder, case):
    """Gives the seconds of the faster peer, and its name."""
    if not rscript:
        return float("nan"), ""
    data, cases = Path(case["data"]), folder / "cases.json"
    cases.write_text(json.dumps({"case": case | {"data": data.name}}))
    command = [rscript, SHARED / "reference/run_glmmtmb.R", cases, data.parent, "case"]
    _, seconds, name = subprocess.check_output(command, text=True).split()
    return float(seconds), name


def peers(folder, rscript):
    cases = {name: reference(name) for name in ("sea_zinb", "air_beta_binomial", "roads", "stroke")}
    cases["insteval"] = {
        "data": str(SHARED / "data/insteval.csv"),
        "model": {"family": "gaussian", "formula": INSTEVAL},
    }
    cases |= {f"{sites:,} sites": network(folder, sites) for sites in (1000, 10_000)}
    print(
        "| Case | riskfit s | Peer s | Peer | Sooner | Least bulk ESS | Least tail ESS |\n" + "|---" * 7 + "|"
    )
    ratios, stages = [], {}
    with started_service(folder / "peers") as service:
        for name, case in cases.items():
            with service.client() as api:
                ours, stages[name] = run_riskfit(api, case)
            seconds, peer = run_peer(rscript, folder, case)
            ratios.append(seconds / ours.wall_s)
            ess = f"{ours.ess:,.0f} | {stages[name]['tail_ess']:,.0f}"
            print(
                f"| {name} | {ours.wall_s:.2f} | {seconds:.2f} | {peer} | {ratios[-1]:.2f}× | {ess} |",
                flush=True,
            )
    if rscript:
        print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f} times sooner")
    print_stages(stages)


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def answer(api, response):
    """Waits for the job, where the question was large enough to become one."""
    assert response.is_success, response.text
    if response.status_code == 202:
        job = api.wait(response.json())
        assert job["status"] == "succeeded", job["error"]


@contextmanager
def ready_to_fit(folder, case):
    """Gives a new service that has fitted a tiny network, its client, and a call that fits the case."""
    with started_service(folder) as service, service.client() as api:
        api.fit(api.upload(road_network(20)), NETWORK)
        dataset = api.upload(case["data"])
        yield service, api, lambda: api.fit(dataset, NETWORK, sampler={"seed": 1})


def growth(folder, rscript):
    """The whole service's memory is read in a fit of its own, since reading it slows a large fit."""
    print("| Sites | Seconds | GB above idle | GB in all | League s | Prediction s | Report s | Peer s |")
    print("|---" * 8 + "|")
    for sites in (1000, 10_000, 100_000):
        case = network(folder, sites)
        with (
            ready_to_fit(folder / f"memory-{sites}", case) as (service, _, fit),
            memory_readings(service.process.pid) as readings,
        ):
            fit()
        with ready_to_fit(folder / f"sites-{sites}", case) as (_, api, fit):
            job, seconds = timed(fit)
            row = {"site": 7, "aadt": 9000, "lanes": 2, "km": 1}
            path = f"/v1/jobs/{job['id']}"
            questions = [
                lambda path=path: api.get(f"{path}/groups/site", params={"limit": 100}),
                lambda path=path, row=row: api.post(f"{path}/predictions", json={"rows": [row]}),
                lambda path=path: api.get(f"{path}/report"),
            ]
            asked = " | ".join(f"{timed(lambda ask=ask: answer(api, ask()))[1]:.2f}" for ask in questions)
        memory = f"{(max(readings) - readings[0]) / 1e9:.2f} | {max(readings) / 1e9:.2f}"
        peer = run_peer(rscript if sites == 100_000 else None, folder, case)[0]
        print(f"| {sites:,} | {seconds:.1f} | {memory} | {asked} | {peer:.0f} |", flush=True)


def questions(folder, rscript):
    """Each question is the first to be asked of a new fit, so nothing is cached."""
    case = reference("stroke")
    with started_service(folder / "questions") as service, service.client() as api:
        dataset, times = api.upload(case["data"]), {}
        asks = {
            "Ten folds": lambda path: api.post(f"{path}/cross-validations", json={"folds": 10}),
            "A study": lambda path: api.post(
                "/v1/jobs", json={"dataset": dataset["id"], "model": STROKE_STUDY}
            ),
            "The report": lambda path: api.get(f"{path}/report"),
            "Outcomes of every row": lambda path: api.post(
                f"{path}/predictions", json={"dataset": dataset["id"], "type": "outcome"}
            ),
        }
        for seed in range(1, QUESTION_ROUNDS + 1):
            for name, ask in asks.items():
                job, seconds = timed(
                    lambda seed=seed: api.fit(dataset, case["model"], sampler={"seed": seed})
                )
                times.setdefault("The fit", []).append(seconds)
                path = f"/v1/jobs/{job['id']}"
                times.setdefault(name, []).append(timed(lambda ask=ask, path=path: answer(api, ask(path)))[1])
    medians = {name: statistics.median(each) for name, each in times.items()}
    print("| On `stroke` | Seconds | Fits | In each round |\n|---|---|---|---|")
    for name, seconds in medians.items():
        each = "" if name == "The fit" else " ".join(f"{one / medians['The fit']:.2f}" for one in times[name])
        print(f"| {name} | {seconds:.2f} | {seconds / medians['The fit']:.2f} | {each} |")


def main():
    parts = {part.__name__: part for part in (peers, growth, questions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rscript", help="the Rscript of an R that has glmmTMB, lme4 and jsonlite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            parts[name](Path(folder), options.rscript)


if __name__ == "__main__":
    main()
