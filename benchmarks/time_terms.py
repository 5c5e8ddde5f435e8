"""How often a trend beside `ar1()` is judged rightly, and what small models over time cost.

python -m benchmarks.time_terms [REPEATS]
python -m benchmarks.time_terms --stan CONDA_PREFIX    (with cmdstanr: the real cases beside plain Stan)
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.peers import run_riskfit
from harness.real_data import SHARED
from harness.serving import serving
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec

# Each is the mean count, the shocks' SD and rho, and the trend in the log rate for each period.
TRENDS = [(100, 0.15, 0.8, 0), (20, 0.2, 0.7, 0), (100, 0.15, 0.8, -0.02), (30, 0, 0, -0.01)]
# Each is the formula, the family, the sites and the periods.
MODELS = [
    ("y ~ t + ar1(t)", "poisson", 1, 40),
    ("y ~ t + ar1(t)", "poisson", 1, 200),
    ("y ~ t + rw1(t)", "poisson", 1, 100),
    ("y ~ t + ar1(t) + season(t, period=12)", "poisson", 1, 120),
    ("y ~ t + ar1(t)", "negbinomial", 1, 60),
    ("y ~ t + ar1(t)", "gaussian", 1, 40),
    ("y ~ t + (1 | site) + ar1(t)", "poisson", 30, 12),
]
SEEDS = 3


def simulated(seed, sites, periods, mean, sd, rho, trend=0):
    rng, t = np.random.default_rng(seed), np.arange(periods)
    shocks = rng.normal(0, sd, periods)
    for at in t[1:]:
        shocks[at] = rho * shocks[at - 1] + np.sqrt(1 - rho**2) * shocks[at]
    levels = rng.normal(0, 0.5 if sites > 1 else 0, (sites, 1))
    y = rng.poisson(mean * np.exp(levels + shocks + trend * (t - t.mean())))
    return pl.DataFrame(
        {"site": np.repeat(np.arange(sites), periods), "t": np.tile(t, sites), "y": y.ravel()}
    )


def fitted(table, formula, family, sampler):
    built = build_design(table, RegressionSpec(formula=formula, family=family))
    return fit(built.design.layout, built.observations, sampler)[0]


def trend_table(repeats):
    print(
        "| Mean count | SD | rho | Trend | Interval holds it | Interval leaves out zero |\n"
        + "|---" * 6
        + "|"
    )
    for mean, sd, rho, trend in TRENDS:
        limits = []
        for seed in range(repeats):
            table = simulated(seed, 1, 40, mean, sd, rho, trend)
            sampled = fitted(table, "y ~ t + ar1(t)", "poisson", Sampler(seed=seed, chains=2))
            limits.append(np.quantile(sampled.draws.of(["b_t"]), [0.025, 0.975]))
        lower, upper = np.transpose(limits)
        holds, is_clear = (lower < trend) & (trend < upper), (lower > 0) | (upper < 0)
        print(f"| {mean} | {sd} | {rho} | {trend} | {holds.mean():.0%} | {is_clear.mean():.0%} |", flush=True)


def speed_table():
    print(
        "| Formula | Family | Sites × periods | Median CPU s | Most | Retried | Divergences |\n"
        + "|---" * 7
        + "|"
    )
    for formula, family, sites, periods in MODELS:
        fits = [
            fitted(simulated(seed, sites, periods, 30, sd, 0.8), formula, family, Sampler(seed=seed))
            for seed in range(SEEDS)
            for sd in (0, 0.2)
        ]
        seconds = [each.timings["sampling_cpu_s"] for each in fits]
        retried = f"{sum(bool(each.retries) for each in fits)} of {len(fits)}"
        divergences = sum(each.sample_stats["diverging"].sum() for each in fits)
        figures = f"{np.median(seconds):.2f} | {max(seconds):.2f} | {retried} | {divergences:.0f}"
        print(f"| `{formula}` | {family} | {sites} × {periods} | {figures} |", flush=True)


def against_stan(prefix, names=("california_ar1", "states_ar1")):
    cases = json.loads((SHARED / "reference/more_cases.json").read_text())
    print(
        "| Case | CPU s | ESS per CPU s | Plain Stan's | Ratio | Wall s | Plain Stan's |\n" + "|---" * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "data")) as service:
        for name in names:
            with service.client() as api:
                ours = run_riskfit(api, cases[name])[0]
            cases[name]["stan"]["thin"] = 1
            (unthinned := Path(folder, "cases.json")).write_text(json.dumps(cases))
            script = [SHARED / "reference/run_stan.R", unthinned, SHARED / "data", folder, name]
            subprocess.run(["micromamba", "run", "--prefix", prefix, "Rscript", *script], check=True)
            peer = json.loads(Path(folder, f"{name}.json").read_text())
            theirs = peer["min_ess_bulk"] / peer["chain_s"]
            figures = (
                f"{ours.cpu_s:.2f} | {ours.efficiency:,.0f} | {theirs:.1f} | {ours.efficiency / theirs:,.0f}"
            )
            print(f"| {name} | {figures} | {ours.wall_s:.2f} | {peer['total_s']:.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--stan"]:
        against_stan(sys.argv[2])
    else:
        trend_table(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
        speed_table()
