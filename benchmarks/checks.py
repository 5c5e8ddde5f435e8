"""How often the checks speak up: on data from the fitted family, and on data from another.

python -m benchmarks.checks [--repeats N] [--only sound|known|unsound|periods|speed]
"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from itertools import product, starmap

import numpy as np
import polars as pl

from harness.simulation import EXTRAS, THRESHOLDS, predictors, spec_for, with_response
from riskfit.analyses.regression.checks.misfit import misfit_findings
from riskfit.analyses.regression.checks.remedies import CheckedModel
from riskfit.analyses.regression.distributions import distributions
from riskfit.draws import Draws
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES

# Rows, terms, and the true linear predictor from the table and the groups' effects (groups × 2).
STRUCTURES = {
    "tiny": (25, "x", lambda t, u: 0.5 + 0.4 * t["x"]),
    "offset": (300, "x + z + f + offset(log(t))", lambda t, u: 0.4 * t["x"] - 0.2 * t["z"] + np.log(t["t"])),
    "rare": (600, "x + z", lambda t, u: -2 + 0.5 * t["x"]),
    "small groups": (120, "x + (1 | g)", lambda t, u: 0.8 + 0.3 * t["x"] + u[t["g"], 0]),
    "slopes": (200, "x + (1 + x | h)", lambda t, u: 0.5 + u[t["h"], 0] + (0.3 + u[t["h"], 1] / 2) * t["x"]),
}

# Each row's time, and the terms of a model that is right for it. Any groups are in step with the times.
TIMES = {
    "12 years": (2000 + np.arange(12), "x"),
    "40 years": (1980 + np.arange(40), "x + when"),
    "72 months": (np.datetime64("2015-01") + np.arange(72), "x"),
    "150 days": (np.datetime64("2020-01-01") + np.arange(150), "x"),
    "20 sites by 8 years": (2010 + np.arange(160) % 8, "x + when + (1 | g)"),
    "400 dated rows": (
        np.datetime64("2018-01-01") + np.random.default_rng(0).integers(0, 1460, 400),
        "x + f",
    ),
}

# The true family, its extras and curvature; then the fitted family, and the finding that is due.
FAULTS = [
    ("negbinomial", {"shape": 4.0}, 0, "poisson", "overdispersion"),
    ("beta_binomial", {"phi": 20.0}, 0, "binomial", "overdispersion"),
    ("zero_inflated_negbinomial", {}, 0, "zero_inflated_poisson", "overdispersion"),
    ("hurdle_negbinomial", {}, 0, "hurdle_poisson", "overdispersion"),
    ("zero_inflated_poisson", {"zi": 0.15}, 0, "poisson", "excess_zeros"),
    ("zero_inflated_binomial", {"zi": 0.1}, 0, "binomial", "excess_zeros"),
    ("student", {"nu": 3.0}, 0, "gaussian", "heavy_tails"),
    ("lognormal", {}, 0, "gaussian", "skewness"),
    ("gamma", {}, 0, "lognormal", "skewness"),
    ("bernoulli", {}, -0.8, "bernoulli", "nonlinearity"),
]


def fitted(built, seed):
    """The draws, or None where the fit did not converge."""
    sampler = Sampler(seed=seed, chains=2, draws=400)
    sampled, convergence = fit(built.design.layout, built.observations, sampler)
    return sampled.draws if convergence.is_usable(sampled.sample_stats["diverging"].mean()) else None


def findings(table, built, draws, seed):
    """The codes of the warnings."""
    faults, _ = misfit_findings(CheckedModel(built.design, table, built.observations), draws, seed)
    return [each.code for each in (*built.findings, *faults) if each.severity != "info"]


def sound_tables(repeats):
    for seed, (_, structure, family) in enumerate(product(range(repeats), STRUCTURES, FAMILIES)):
        rng, (rows, terms, truth) = np.random.default_rng(seed), STRUCTURES[structure]
        table = predictors(rng, rows, groups=40, crossed=10)
        eta = truth({column.name: column.to_numpy() for column in table}, rng.normal(0, 0.5, (40, 2)))
        table = with_response(rng, table, family, eta)
        yield seed, structure, family, table, build_design(table, spec_for(family, terms))


def tally(outcomes):
    """From each table's structure, family and findings."""
    tables, alarms = Counter(), Counter()
    for structure, family, found in outcomes:
        tables.update([family, structure, "all"])
        alarms.update([family, structure, "all"] * bool(found))
        if found or tables["all"] % len(FAMILIES) == 0:
            print(f"  {alarms['all']} of {tables['all']} so far: {family}, {structure}, {found}", flush=True)
    for name in filter(tables.get, [*FAMILIES, *STRUCTURES, *TIMES, "all"]):
        print(f"{name:30} {alarms[name]:3} of {tables[name]} get a finding", flush=True)


def sound(repeats):
    tally(
        (structure, family, findings(table, built, draws, seed))
        for seed, structure, family, table, built in sound_tables(repeats)
        if (draws := fitted(built, seed))
    )


def known(repeats):
    """With every draw at the truth. That needs no sampler, and no fit has soaked up any of the noise."""

    def outcome(seed, structure, family, table, built):
        rng, layout = np.random.default_rng([seed, 1]), built.design.layout
        truth = {name: EXTRAS.get(name, rng.normal(0, 0.4)) for name in layout.classes()}
        truth |= {each.name: (layout.knots or THRESHOLDS)[k] for k, each in enumerate(layout.thresholds)}
        truth |= {"b_Intercept": -2.0 if structure == "rare" else 0.5} if not layout.thresholds else {}
        draws = Draws(tuple(truth), np.tile(np.array([*truth.values()])[:, None, None], (1, 2, 400)))
        rows = distributions(layout, built.observations.matrices, draws.of, draws.count)
        with np.errstate(all="ignore"):
            y = rows.family.sample(rng, rows.at(slice(None)))[:, 0]
        built = replace(built, observations=replace(built.observations, response=y))
        return structure, family, findings(table, built, draws, seed)

    tally(starmap(outcome, sound_tables(3 * repeats)))


def unsound(repeats):
    for true, extras, curvature, family, code in FAULTS:
        found = []
        for seed in range(2 * repeats):
            rng = np.random.default_rng(seed)
            table = predictors(rng, 300)
            x = table["x"].to_numpy()
            table = with_response(rng, table, true, 1 + 0.4 * x + curvature * x**2, **extras)
            built = build_design(table, spec_for(family, "x + f"))
            found.append(findings(table, built, draws, seed) if (draws := fitted(built, seed)) else [])
        due, some = sum(code in each for each in found), sum(map(bool, found))
        print(f"{true} as {family}: {code} in {due}, any finding in {some} of {len(found)}", flush=True)


def periods(repeats):
    """How often the three checks over time speak up where the periods are in truth independent."""
    families = ("poisson", "negbinomial", "binomial", "gaussian", "lognormal")

    def outcomes():
        for seed, (_, structure, family) in enumerate(product(range(repeats), TIMES, families)):
            rng, (times, terms) = np.random.default_rng(seed), TIMES[structure]
            when = times.astype("datetime64[D]") if times.dtype.kind == "M" else times
            site = np.arange(len(times)) // 8
            table = predictors(rng, len(times)).with_columns(when=when, g=site)
            eta = 1 + 0.3 * table["x"].to_numpy() + rng.normal(0, 0.5, len(site))[site] * ("|" in terms)
            table = with_response(rng, table, family, eta)
            built = build_design(table, spec_for(family, terms))
            if draws := fitted(built, seed):
                found = findings(table, built, draws, seed)
                yield structure, family, {"autocorrelation", "seasonality", "shared_periods"} & set(found)

    tally(outcomes())


def speed(repeats):
    """Repeating a small table keeps the fit right for it, without the time to fit a large one."""
    for true, family in [
        ("bernoulli",) * 2,
        ("zero_inflated_negbinomial",) * 2,
        ("beta_binomial", "binomial"),
    ]:
        for rows in (30, 2000, 20_000, 1_000_000):
            rng, spec = np.random.default_rng(0), spec_for(family, "x + z + (1 | g)")
            table = predictors(rng, min(rows, 2000))
            table = with_response(rng, table, true, 0.4 * table["x"].to_numpy())
            draws = fitted(build_design(table, spec), 0)
            table = pl.concat([table] * (rows // len(table)))
            built, seconds = build_design(table, spec), []
            for _ in range(repeats):
                started = time.process_time()
                found = findings(table, built, draws, 0)
                seconds.append(time.process_time() - started)
            print(f"{true} as {family}, {rows:,} rows: {min(seconds):.3f} s of CPU, {len(found)} findings")


if __name__ == "__main__":
    parts = {"sound": sound, "known": known, "unsound": unsound, "periods": periods, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.repeats)
