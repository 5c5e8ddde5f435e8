"""How often the 95% intervals of a before-and-after study hold the truth, on simulated sites.

python -m benchmarks.before_after [REPEATS [SCENARIO...]]

The scenarios `states` and `washington` are placebos on real data, and run only when they are named.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from harness.real_data import SHARED
from harness.series import wandering
from riskfit.analyses.before_after.impact import read_impact
from riskfit.analyses.before_after.job import BEFORE_AFTER
from riskfit.analyses.before_after.panel import BeforeAfterSpec
from riskfit.engine.cores import core_count
from riskfit.jobs import Sampler, Task

SITES, TREATED, BEFORE, AFTER = 100, 20, 3, 3
SPEC = BeforeAfterSpec(formula="crashes ~ offset(log(traffic))", site="site", time="year", treated="treated")


def lognormal(random):
    return random.lognormal(0, 0.5, (SITES, 1))


def gamma(random):
    return random.gamma(2, 0.5, (SITES, 1))


def drifting(random):
    steps = random.normal(0, 0.12, (SITES, BEFORE + AFTER))
    return lognormal(random) * np.exp(steps.cumsum(axis=1))


def lingering(random):
    """Good and bad spells that fade, which a random walk's do not."""
    return lognormal(random) * np.exp([wandering(random, BEFORE + AFTER, 0.6, 0.25) for _ in range(SITES)])


# The sites' relative risks, the shape of the yearly noise (None is Poisson), the mean count and the true cmf.
SCENARIOS = {
    "effect": (lognormal, 5, 3, 0.7),
    "placebo": (lognormal, None, 1, 1),
    "gamma": (gamma, 5, 1, 0.7),
    "drifting": (drifting, None, 3, 0.7),
    "lingering": (lingering, None, 30, 0.8),
}


def simulate(random, risks, shape, level, cmf):
    """A table in which the sites with the most early crashes are treated, and their counts if not."""
    years = np.arange(BEFORE + AFTER)
    traffic = random.lognormal(0, 0.3, (SITES, 1)) * np.ones(len(years))
    mean = level * traffic * risks(random) * np.exp(-0.05 * years + random.normal(0, 0.05, len(years)))
    mean *= 1 if shape is None else random.gamma(shape, 1 / shape, mean.shape)
    without = random.poisson(mean)
    worst = np.argsort(without[:, :BEFORE].sum(axis=1) + random.random(SITES))[-TREATED:]
    treated = np.isin(np.arange(SITES), worst)[:, None] & (years >= BEFORE)
    crashes = np.where(treated, random.binomial(without, cmf), without)
    site, year = np.indices(mean.shape)
    columns = {"site": site, "year": year, "traffic": traffic, "treated": treated, "crashes": crashes}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()}), without * treated


def holds(estimate, truth):
    return estimate.lower <= truth <= estimate.upper


def trial(scenario, seed):
    table, without = simulate(np.random.default_rng(seed), *scenario)
    found, cmf = read_impact(BEFORE_AFTER.run(Task(table, SPEC, Sampler(seed=seed, chains=2)))), scenario[-1]
    by_period = table["crashes"].to_numpy().reshape(SITES, -1)[[site.site for site in found.sites]]
    return {
        "cmf": holds(found.cmf, cmf),
        "prevented": holds(found.prevented, without.sum() - found.observed),
        "site cmf": np.mean([holds(site.cmf, cmf) for site in found.sites]),
        "site prevented": np.mean(
            [holds(s.prevented, without[s.site].sum() - s.observed) for s in found.sites]
        ),
        "claims a benefit": found.cmf.upper < 1,
        "median cmf": found.cmf.median,
        "after / before": by_period[:, BEFORE:].mean() / by_period[:, :BEFORE].mean(),
    }


def real_cmf(table, seed, **spec):
    task = Task(table, BeforeAfterSpec(treated="treated", **spec), Sampler(seed=seed, chains=2))
    return read_impact(BEFORE_AFTER.run(task)).cmf


def states(seed):
    """Eight random states that never had a primary belt law are treated from 1991, to no effect."""
    table = pl.read_csv(SHARED / "data/us_seatbelt_laws.csv")
    table = table.filter((pl.col("enforce") != "primary").all().over("state"))
    chosen = table["state"].unique().sort().sample(8, seed=seed).implode()
    table = table.with_columns(treated=pl.col("state").is_in(chosen) & (pl.col("year") >= 1991))
    cmf = real_cmf(table, seed, formula="deaths ~ offset(log(miles))", site="state", time="year")
    return {"cmf": holds(cmf, 1), "upper / lower": cmf.upper / cmf.lower}


def print_washington():
    """The segments with many crashes in one year are treated, to no effect, in the other two."""
    roads = pl.read_csv(SHARED / "data/washington_roads.csv")
    spec = {"formula": "Total_crashes ~ lnaadt + offset(lnlength)", "site": "ID", "time": "order"}
    for least, year in product((1, 2, 3), (2016, 2017, 2018)):
        worst = roads.filter(pl.col("Year") == year, pl.col("Total_crashes") >= least)["ID"].implode()
        # The years go round in a ring, so that each can come first.
        table = roads.with_columns(order=(pl.col("Year") - year) % 3)
        cmf = real_cmf(
            table.with_columns(treated=pl.col("ID").is_in(worst) & (pl.col("order") > 0)), 1, **spec
        )
        print(f"{least} or more in {year}: {cmf.median:.2f} ({cmf.lower:.2f} to {cmf.upper:.2f})", flush=True)


def main():
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 60
    with ProcessPoolExecutor(core_count(), multiprocessing.get_context("spawn")) as pool:
        for name in sys.argv[2:] or SCENARIOS:
            if name == "washington":
                print_washington()
                continue
            study = states if name == "states" else partial(trial, SCENARIOS[name])
            trials = pl.DataFrame(pool.map(study, range(repeats)))
            figures = (f"{figure}: {value:.3f}" for figure, value in trials.mean().row(0, named=True).items())
            print(name, *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
