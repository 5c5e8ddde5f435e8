"""How often the check for a spatial pattern is right, and what the spatial term then gains.

    python -m benchmarks.space [--repeats 40]

The patterns are sums of random waves, which is not what `bym2()` assumes. The placebo needs ../shared.
"""

import argparse
from dataclasses import replace

import numpy as np
import polars as pl

from harness.real_data import SHARED
from harness.space import area_counts, districts, geojson
from riskfit.analyses.regression.fitted import fitted_to
from riskfit.analyses.regression.groups.league import groups, plan_groups
from riskfit.analyses.regression.groups.table import GroupOptions
from riskfit.analyses.regression.job import REGRESSION
from riskfit.jobs import Sampler, Task
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.stored import fit_findings, stored_draws
from riskfit.tables.reading.formats import read_table

FORMULA = "y ~ x + offset(log(people))"
PLAIN = {"(1 | area)": (f"{FORMULA} + (1 | area)", "poisson"), "no term": (FORMULA, "negbinomial")}
# Areas, events in a typical one, and the SD of the pattern. Independent effects have an SD of 0.2.
WORLDS = [(50, 8, 0), (200, 8, 0), (200, 0.5, 0), (50, 8, 0.5), (200, 8, 0.2), (200, 8, 0.5), (200, 0.5, 0.5)]
NEW_YORK = "injuries ~ log(income) + log(traffic) + offset(log(children)) + (1 | tract)"


def fitted(table, neighbours, formula, family, seed):
    task = Task(table, RegressionSpec(formula=formula, family=family), Sampler(seed=seed, chains=2))
    return REGRESSION.run(replace(task, neighbours=neighbours))


def is_found(result):
    return any(each.code == "spatial_pattern" for each in fit_findings(result))


def holds_slope(result):
    lower, upper = np.quantile(stored_draws(result)(["b_x"]), [0.025, 0.975])
    return lower < 0.3 < upper


def figures(seed, areas, events, smooth):
    rng = np.random.default_rng([seed, areas])
    shapes, centres = districts(rng, areas)
    table, boundaries = area_counts(rng, centres, smooth, events=events), read_table(geojson(shapes)).table
    fits = {name: fitted(table, boundaries, *model, seed) for name, model in PLAIN.items()}
    found = {f"found with {name}": is_found(result) for name, result in fits.items()}
    if not smooth:
        return found
    spatial = fitted(table, boundaries, f"{FORMULA} + bym2(area)", "poisson", seed)
    levels = groups(plan_groups(fitted_to(spatial, table), GroupOptions(group="area"))).levels.frame
    rates = levels.select("level", "raw", "outlier", "predicted").unnest("predicted")
    rates = rates.join(table, left_on="level", right_on="area")
    return found | {
        "slope held by (1 | area)": holds_slope(fits["(1 | area)"]),
        "slope held by bym2": holds_slope(spatial),
        "rates held": rates["rate"].is_between(rates["lower"], rates["upper"]).mean(),
        "error over raw's": (rates["median"] - rates["rate"]).abs().sum()
        / (rates["raw"] - rates["rate"]).abs().sum(),
        "any outlier": rates["outlier"].count() > 0,
    }


def placebo(repeats):
    """New York's own rows, as they are and then dealt to the tracts at random."""
    table, pairs = (
        pl.read_csv(SHARED / "data" / f"nyc_{name}.csv") for name in ("child_pedestrians", "neighbours")
    )
    shuffled = (table.with_columns(pl.col("tract").shuffle(seed)) for seed in range(repeats))
    real, *others = (is_found(fitted(each, pairs, NEW_YORK, "poisson", 1)) for each in (table, *shuffled))
    print(f"New York: found is {real}; with the tracts shuffled, in {sum(others)} of {repeats}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    repeats = parser.parse_args().repeats
    for world in WORLDS:
        means = pl.DataFrame([figures(seed, *world) for seed in range(repeats)]).mean().row(0, named=True)
        print("{} areas, {} events each, pattern of SD {}:".format(*world), flush=True)
        print("   ", "; ".join(f"{name} {value:.0%}" for name, value in means.items()), flush=True)
    if SHARED.exists():
        placebo(repeats)
