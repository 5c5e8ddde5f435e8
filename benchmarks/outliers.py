"""How often a league table names an outlier: in sound tables, and in tables with levels that truly stand out.

python -m benchmarks.outliers [--repeats N] [--only plain|fitted]
"""

import argparse

import numpy as np
import polars as pl

from harness.simulation import predictors, spec_for, with_response
from riskfit.analyses.regression.groups.outliers import far_levels, outliers
from riskfit.draws import Draws
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES

# The family, the number of levels, the SD of their effects, and the effects of those that truly stand out.
# A hospital has 300 operations at a risk of 4%. A site expects 0.3 crashes on average, and often far fewer.
PLAIN = [
    *(("binomial", 100, sd, []) for sd in (0, 0.15, 1)),
    *(("binomial", levels, 0.7, []) for levels in (5, 10, 25)),
    *(("poisson", 500, sd, []) for sd in (0, 1)),
    ("binomial", 100, 0, [1.186]),
    ("binomial", 20, 0.1, [1.4] * 3),
    ("binomial", 50, 0.1, [-3]),
]
# The terms, and what they add to the linear predictor from the table and standard normal draws (200 × 2).
STRUCTURES = {
    "x + (1 | g)": lambda t, z: 0,
    "x + (1 + x | g)": lambda t, z: 0.3 * z[t["g"], 0] * t["x"].to_numpy(),
    "x + (1 | g/sub)": lambda t, z: 0.4 * z[3 * t["g"] + t["sub"], 0],
    "x + (1 | g) + (1 | parent)": lambda t, z: 0.6 * z[t["parent"], 0],
    "x + (1 | g) + (1 | h)": lambda t, z: 0.6 * z[t["h"], 1],
}


def outcome(built, draws, bad):
    """Tells whether a sound level is named, whether exactly the bad ones are, and whether the fit warns."""
    found = outliers(built.design, built.observations, "g", draws.of).is_outlier
    levels = next(each.levels for each in built.design.layout.predictors[0].groups if each.group == "g")
    is_bad = np.array(levels, dtype=int) < bad
    warns = bool(far_levels(built.design, built.observations, draws)) if found.any() else False
    return found[~is_bad].any(), (found == is_bad).all(), warns


def plain(rng, family, levels, sd, bad):
    """With an intercept alone the verdict estimates everything afresh, so rough draws can stand in."""
    effects = np.concatenate([bad, rng.normal(0, sd, levels - len(bad))])
    table = pl.DataFrame({"g": range(levels), "n": [300] * levels, "t": rng.lognormal(0, 1, levels)})
    eta = np.log(0.04 / 0.96 if family == "binomial" else 0.2 * table["t"].to_numpy()) + effects
    terms = "1 + (1 | g)" if family == "binomial" else "offset(log(t)) + (1 | g)"
    built = build_design(with_response(rng, table, family, eta), spec_for(family, terms))
    layout = built.design.layout
    centres = {"b": layout.predictors[0].intercept.prior.arguments[1], "sd": 0.3, "r": 0}
    values = np.array([centres[kind] for kind in layout.classes().values()])[:, None, None]
    return outcome(built, Draws(tuple(layout.classes()), values + np.array([[-0.05, 0.05]])), len(bad))


def fitted(rng, family, terms, bad):
    rows = 900 if FAMILIES[family].support in ("binary", "ordered") else 240
    table = predictors(rng, rows, groups=30, crossed=12).with_columns(parent=pl.col("g") % 10)
    effects = np.concatenate([bad, rng.normal(0, 0.3, 30 - len(bad))])
    eta = (
        0.3 * table["x"].to_numpy()
        + effects[table["g"]]
        + STRUCTURES[terms](table, rng.normal(size=(200, 2)))
    )
    eta += FAMILIES[family].support == "count"
    built = build_design(with_response(rng, table, family, eta), spec_for(family, terms))
    sampled, _ = fit(built.design.layout, built.observations, Sampler(seed=1, chains=2, draws=400))
    return outcome(built, sampled.draws, len(bad))


def report(label, outcomes):
    false, exact, warned = np.sum(outcomes, axis=0)
    print(f"{label}: of {len(outcomes)}, {false} false, {exact} exactly right, {warned} far", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--only", choices=["plain", "fitted"])
    asked, rng = parser.parse_args(), np.random.default_rng(1)
    for world in PLAIN if asked.only != "fitted" else []:
        report(world, [plain(rng, *world) for _ in range(asked.repeats)])
    models = [(family, "x + (1 | g)") for family in FAMILIES] + [
        ("poisson", each) for each in list(STRUCTURES)[1:]
    ]
    for bad in ([], [2.5]) if asked.only != "plain" else []:
        for model in models:
            report((*model, bad), [fitted(rng, *model, bad) for _ in range(max(asked.repeats // 50, 1))])
