"""Times every route on a small and a large generated table, and prints one table with the slowest first.

python -m benchmarks.routes [--rows 500 20000]

A question is timed until its answer has been read, with any job that it becomes: first over plain HTTP, then
again with whatever the service has cached, and then through the Python client. A fit is timed once.
Callers' Stan programs are timed by `benchmarks.programs`.
"""

import argparse
import io
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from harness.serving import serving
from riskfit_client import Client

PERIODS = 50
TERMS = "speed + road + lit + offset(log(km))"
REGRESSION = {"formula": f"crashes ~ {TERMS} + (1 | site)", "family": "negbinomial"}
ROLES = {"site": "site", "time": "period", "treated": "treated"}
RATES = {"events": "crashes", "exposure": "km", "by": ["road"]}
HFACS = {"mapping": {"lit": "decision_errors"}, "outcome": "fatal"}
ROW = {"speed": 60, "road": "urban", "lit": 1, "km": 1.0, "site": "S0"}


def generated(rows):
    rng = np.random.default_rng(rows)
    sites = rows // PERIODS
    site, period = np.divmod(np.arange(sites * PERIODS), PERIODS)
    speed, km = rng.normal(70, 15, len(site)).round(1), rng.lognormal(0, 0.4, len(site)).round(2)
    mean = km * np.exp(0.01 * (speed - 70) + rng.normal(0, 0.4, sites)[site])
    return pl.DataFrame(
        {
            "site": [f"S{each}" for each in site],
            "period": period,
            "speed": speed,
            "km": km,
            "road": rng.choice(["urban", "rural", "motorway"], len(site)),
            "lit": rng.integers(0, 2, len(site)),
            "treated": ((site % 5 == 0) & (period >= 40)).astype(int),
            "fatal": rng.binomial(1, expit(0.04 * (speed - 90))),
            "crashes": rng.poisson(mean * rng.gamma(5, 1 / 5, len(site))),
        }
    )


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


class Timer:
    def __init__(self, service):
        self.api, self.client = service.client(), Client(service.url, service.key)
        self.api.timeout = 600
        self.rows, self.lines, self.called = 0, [], set()

    def _answered(self, method, path, waits, **parts):
        self.called.add((method.lower(), path))
        response = self.api.request(method, path, **parts)
        assert response.is_success, f"{path}: {response.text}"
        if response.status_code != 202 or not waits:
            return response
        job = self.api.wait(response.json())
        assert job["status"] == "succeeded", job["error"]
        return self._answered("GET", job["links"].get("result", job["links"]["self"]), False)

    def _note(self, method, path, note, seconds):
        route = re.sub(r"\b(job|ds)_\w+", "…", path.removeprefix("/v1"))
        self.lines.append((f"{method} {route} {note}".strip(), self.rows, seconds))

    def once(self, method, route, body=None, note="", waits=True, client=None, **parts):
        """Times a request that makes or changes something, and returns its JSON."""
        path = route if route.startswith("/") else f"/v1/{route}"
        seconds, response = timed(lambda: self._answered(method, path, waits, json=body, **parts))
        self._note(method, path, note, [seconds, None, client and timed(client)[0]])
        return response.json() if response.content else None

    def ask(self, route, body=None, note="", client=None, **query):
        """It is a POST if it has a body. `client` stands in for the client's general call."""
        path, method = route if route.startswith("/") else f"/v1/{route}", "GET" if body is None else "POST"
        first, response = timed(lambda: self._answered(method, path, True, json=body, params=query))
        again, _ = timed(lambda: self._answered(method, path, True, json=body, params=query))
        if client is None and "json" in response.headers["content-type"] and path != route:
            general = (
                self.client.get
                if body is None
                else lambda *_, **query: self.client.request(method, route, body, **query)
            )
            client = lambda: general(route, **query)  # noqa: E731
        note = " ".join([note, *(f"{name}={value}" for name, value in query.items() if name != "jobs")])
        self._note(method, path, note.strip(), [first, again, client and timed(client)[0]])
        return response

    def fit(self, dataset, model):
        body = {"dataset": dataset, "model": model, "sampler": {"seed": 1}}
        return "jobs/" + self.once("POST", "jobs", body, model.get("kind", "regression"))["id"]


def _tables(t, table):
    parquet = io.BytesIO()
    table.write_parquet(parquet)
    csv, rows = table.write_csv().encode(), {"rows": table.to_dicts()}
    t.once("POST", "datasets", note="parquet", content=parquet.getvalue())
    spare = t.once("POST", "datasets", rows, "rows", client=lambda: t.client.upload(table))["id"]
    dataset = t.once("POST", "datasets", note="csv", content=csv, client=lambda: t.client.upload(csv))["id"]
    path = f"datasets/{dataset}"
    for route in ("datasets", path, f"{path}/rows", f"{path}/profile"):
        t.ask(route)
    for format in ("csv", "parquet"):
        t.ask(f"{path}/export", format=format)
    t.once("POST", f"{path}/derive", {"steps": [{"op": "filter", "where": "speed > 60"}]})
    t.ask(f"{path}/rates", RATES)
    t.ask(f"{path}/rates", RATES | {"time": "period"}, "over time")
    t.ask(f"{path}/rates/plot", RATES)
    t.ask(f"{path}/hfacs", HFACS)
    for route in ("co-occurrence", "co-occurrence/plot"):
        t.ask(f"{path}/{route}", {"factors": ["lit", "treated", "fatal"]})
    t.once("PATCH", f"datasets/{spare}", {"name": "spare"})
    t.once("DELETE", f"datasets/{spare}")
    return dataset


def _pictures(t, job, kind, scratch):
    fitted = t.client.job(job.removeprefix("jobs/"))
    t.ask(f"{job}/report", note=kind, client=lambda: fitted.report(scratch / "report.html"))
    for name in (each["name"] for each in t.ask(f"{job}/plots", note=kind).json()["data"]):
        t.ask(
            f"{job}/plots/{name}",
            None,
            kind,
            lambda name=name: fitted.plot(name, scratch / "plot.svg"),
            format="svg",
        )


def _regression(t, dataset, scratch):
    t.ask("jobs/validate", {"dataset": dataset, "model": REGRESSION})
    job = t.fit(dataset, REGRESSION)
    fitted = t.client.job(job.removeprefix("jobs/"))
    _pictures(t, job, "regression", scratch)
    for route in (
        "",
        "/summary",
        "/diagnostics",
        "/loo",
        "/checks",
        "/sensitivity",
        "/groups",
        "/groups/site",
        "/screening",
        "/residuals",
        "/unit",
    ):
        t.ask(job + route)
    t.ask(f"{job}/events")
    t.ask("events", wait=0)
    t.once("PATCH", job, {"name": "crashes"})
    t.ask(f"{job}/summary", level=0.8)
    t.ask(f"{job}/loo", pointwise=True)
    t.ask(f"{job}/groups/site", sort="-excess", limit=20)
    t.ask(f"{job}/groups/site", format="csv")
    for format in ("parquet", "csv", "json", "netcdf"):
        t.ask(f"{job}/draws", client=lambda format=format: fitted.draws(format), format=format)
    t.ask(f"{job}/predictions", {"rows": [ROW]}, "one row", lambda: fitted.predict([ROW]))
    for options in ({}, {"type": "outcome"}, {"aggregate": "sum", "by": ["road"]}):
        body, note = {"dataset": dataset, **options}, " ".join(["every row", *map(str, options.values())])
        t.ask(f"{job}/predictions", body, note, lambda body=body: fitted.predict(**body).to_polars())
    for route, body in {
        "effects": {"variable": "lit", "from": 0, "to": 1},
        "curves": {"variable": "speed"},
        "hypotheses": {"hypotheses": ["b_speed > 0"]},
    }.items():
        t.ask(f"{job}/{route}", body, client=lambda route=route, body=body: fitted.ask(route, **body))
    hazards = {"hazards": [{"name": "Crash", "severity": "C", "job": fitted.id, "row": ROW}]}
    t.ask("risk-matrices", hazards)
    t.ask("risk-matrices/plot", hazards)

    plain = t.fit(dataset, {"formula": f"crashes ~ {TERMS}", "family": "poisson"})
    both = f"{fitted.id},{plain.removeprefix('jobs/')}"
    for route in ("", "/plot", "/parameters", "/parameters/plot"):
        t.ask(f"comparisons{route}", jobs=both)
    t.ask(f"{plain}/answer")
    folds = t.once("POST", f"{plain}/cross-validations", {"folds": 2})["id"]
    t.ask(f"jobs/{folds}/folds")
    t.once("POST", f"{plain}/refits", {"dataset": dataset})
    t.once("POST", "tokens", {"job": fitted.id})
    t.once("PUT", "aliases/live", {"job": fitted.id})
    for route in ("jobs", "aliases", "aliases/live"):
        t.ask(route)
    t.once("DELETE", "aliases/live")
    doomed = t.once("POST", "jobs", {"dataset": dataset, "model": REGRESSION}, "not awaited", waits=False)[
        "id"
    ]
    t.once("POST", f"jobs/{doomed}/cancel")
    t.once("DELETE", job, params={"cascade": True})


def _other_kinds(t, dataset, table, scratch):
    totals = table.group_by("period", maintain_order=True).agg(pl.sum("crashes", "km"))
    series, counts = t.api.upload(totals)["id"], {"time": "period", "count": "crashes"}
    classifier = {"target": "fatal", "features": ["speed", "road", "lit"], "algorithm": "logistic"}
    for kind, data, model, routes in [
        ("change_point", series, counts, ["changes"]),
        ("time_series", series, counts | {"intervention": 40}, ["alarms", "impact"]),
        ("before_after", dataset, {"formula": "crashes ~ offset(log(km))", **ROLES}, ["impact"]),
        ("classifier", dataset, classifier, ["evaluation", "trials"]),
        ("active_learning", dataset, classifier | {"rounds": 4, "repeats": 2}, ["learning-curve"]),
        ("study", dataset, {"outcome": "fatal", "predictors": ["road", "lit"]}, ["study"]),
    ]:
        job = t.fit(data, {"kind": kind, **model})
        _pictures(t, job, kind, scratch)
        for route in routes:
            t.ask(f"{job}/{route}", note=kind)
        if kind == "time_series":
            t.ask(f"{job}/forecasts", {"horizon": 12})
        if kind == "classifier":
            for route, body in [
                ("predictions", {"dataset": dataset}),
                ("queries", {"dataset": dataset}),
                ("hfacs", HFACS),
            ]:
                t.ask(f"{job}/{route}", body, kind)
    sites = table.group_by("site").agg(events=pl.sum("fatal"), trials=pl.len())
    for route in ("proportions", "proportions/plot"):
        t.ask(route, {"events": int(sites["events"].sum()), "trials": table.height})
    times = t.fit(dataset, {"formula": "km | cens(lit == 1) ~ speed + road", "family": "weibull"})
    t.ask(f"{times}/survival", by="road")
    estimates = table.group_by("site").agg(mean=pl.mean("speed"), se=pl.std("speed") / pl.len().sqrt())
    studies = t.fit(
        t.api.upload(estimates)["id"], {"formula": "mean | se(se) ~ (1 | site)", "family": "gaussian"}
    )
    t.ask(f"{studies}/pooled")


def run(service, sizes, scratch):
    t = Timer(service)
    for route in ("/healthz", "/readyz", "/metrics", "families", "examples", "taxonomies/hfacs", "key"):
        t.ask(route)
    t.ask("numbers", {"texts": ["0,43"]})
    t.once("POST", "examples/crashes")
    for t.rows in sizes:
        table = generated(t.rows)
        dataset = _tables(t, table)
        _regression(t, dataset, scratch)
        _other_kinds(t, dataset, table, scratch)

    print(f"{'first s':>8} {'again s':>8} {'client s':>8} {'rows':>8}  route")
    for route, rows, seconds in sorted(t.lines, key=lambda line: -max(filter(None, line[2]))):
        print(*(f"{each:8.3f}" if each else " " * 8 for each in seconds), f"{rows:8,}  {route}")
    for path, methods in t.api.get("/openapi.json").json()["paths"].items():
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        for method in methods:
            if not any(each == method and re.fullmatch(pattern, called) for each, called in t.called):
                print(f"Not timed: {method.upper()} {path}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 20_000])
    with tempfile.TemporaryDirectory() as directory, serving(Path(directory) / "data") as running:
        run(running, parser.parse_args().rows, Path(directory))
