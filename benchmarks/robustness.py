"""Fits over 100 varied models with default priors and settings, and counts those that meet the targets.

python -m benchmarks.robustness [--seed 1] [PART_OF_A_NAME ...]
"""

# ruff: noqa: E501 (the table of models has one a line)
import argparse
import itertools
import time
import zlib

import numpy as np
import polars as pl

from harness.real_data import SHARED
from harness.simulation import predictors, spec_for, with_response
from riskfit.engine.fit import fit
from riskfit.jobs import Sampler
from riskfit.model.build import build_design
from riskfit.model.families import FAMILIES
from riskfit.model.spec import RegressionSpec
from riskfit.tables.reading.formats import read_table

AIR = "fatalities | trials(aboard) ~ "
ROADS = "Total_crashes ~ log(AADT) + offset(log(Length)) + "
REAL = [
    ("aircrashes", "binomial", AIR + "year + (1 + year | aircraft_manufacturer)", {}),
    ("aircrashes", "binomial", AIR + "aircraft_manufacturer * year", {}),
    ("aircrashes", "beta_binomial", AIR + "s(year) + (1 | aircraft_manufacturer)", {}),
    ("aircrashes", "binomial", AIR + "(1 | year) + (1 | aircraft_manufacturer)", {"link": "cloglog"}),
    ("aircrashes", "zero_inflated_beta_binomial", AIR + "log(aboard)", {"parameter_formulas": {"phi": "~ log(aboard)"}}),
    ("aircrashes", "binomial", AIR + "year + ar1(year) + (1 | aircraft_manufacturer)", {}),
    ("aircrashes", "one_inflated_beta_binomial", AIR + "ar1(year) + (1 | aircraft_manufacturer)", {"parameter_formulas": {"oi": "~ log(aboard) + (1 | aircraft_manufacturer)"}}),
    ("aircrashes", "gamma", "aboard ~ year + (1 | aircraft_manufacturer)", {}),
    ("airline_safety", "negbinomial", "incidents_00_14 ~ incidents_85_99 + avail_seat_km_per_week", {}),
    ("airline_safety", "poisson", "incidents_00_14 ~ offset(log(avail_seat_km_per_week)) + (1 | airline)", {}),
    ("airline_safety", "hurdle_negbinomial", "fatalities_00_14 ~ log(avail_seat_km_per_week)", {}),
    ("coal", "poisson", "disasters ~ s(year)", {}),
    ("coal", "negbinomial", "disasters ~ year + I(year^2)", {}),
    ("crashes_by_year", "negbinomial", "crashes ~ poly(year, 3) + offset(log(passengers))", {}),
    ("crashes_by_year", "gaussian", "passengers ~ s(year)", {}),
    ("crashes_by_year", "student", "fatalities ~ crashes + passengers", {}),
    ("fish", "zero_inflated_negbinomial", "count ~ persons + child + camper", {"parameter_formulas": {"zi": "~ child"}}),
    ("fish", "hurdle_poisson", "count ~ persons + child + camper", {"parameter_formulas": {"hu": "~ child + persons"}}),
    ("fish", "poisson", "count ~ camper + (1 | persons)", {}),
    ("ist", "bernoulli", "died_14_days ~ consciousness + (1 | country/hospital)", {}),
    ("ist", "bernoulli", "died_14_days ~ aspirin + (1 + aspirin | country)", {"link": "probit"}),
    ("ist", "cumulative", "consciousness ~ age + sex + (1 | country)", {"levels": ["F", "D", "U"]}),
    ("medpar", "bernoulli", "died ~ hmo + white + age80 + factor(type) + (1 | provnum)", {}),
    ("medpar", "negbinomial", "los ~ hmo + factor(type) + (1 + age80 | provnum)", {}),
    ("medpar", "lognormal", "los ~ died + (1 | provnum)", {"parameter_formulas": {"sigma": "~ died + (1 | provnum)"}}),
    ("nasscds", "bernoulli", "dead ~ dvcat + seatbelt * airbag + s(ageOFocc)", {"event": "dead"}),
    ("nasscds", "cumulative", "injSeverity ~ dvcat + seatbelt + (1 | yearacc)", {"levels": list(range(7))}),
    ("roaches", "poisson", "y ~ roach1 + treatment + senior + offset(log(exposure2))", {}),
    ("roaches", "zero_inflated_negbinomial", "y ~ sqrt(roach1) + treatment + senior + offset(log(exposure2))", {}),
    ("salamanders", "zero_inflated_poisson", "count ~ mined + (1 | site) + (1 | spp)", {"parameter_formulas": {"zi": "~ (1 | spp)"}}),
    ("salamanders", "hurdle_negbinomial", "count ~ spp * mined + (1 | site)", {"parameter_formulas": {"hu": "~ spp + mined"}}),
    ("ships", "poisson", "incidents ~ factor(period) + offset(log(service)) + (1 | type) + (1 | year)", {}),
    ("sleepstudy", "student", "Reaction ~ Days + (1 + Days | Subject)", {}),
    ("sleepstudy", "gaussian", "Reaction ~ Days + (1 + Days || Subject)", {"link": "log"}),
    ("surgical", "beta_binomial", "deaths | trials(operations) ~ 1", {}),
    ("washington_roads", "negbinomial", ROADS + "speed50 + (1 | ID) + (1 | Year)", {}),
    ("washington_roads", "poisson", "Fatal_crashes ~ AADT + offset(log(Length)) + (1 | ID)", {}),
    ("cenipa_factors", "bernoulli", "fatal ~ engine_type + f_alcool + (1 | phase) + (1 | operation)", {"missing": "level"}),
]  # fmt: skip
# Rows, groups, the groups' SD, the intercept and the terms.
SITUATIONS = {
    "sparse groups": (300, 120, 0.7, 0.3, "x + f + (1 | g)"),
    "rich groups": (2000, 8, 0.7, 1.0, "x + (1 + x | g)"),
    "rare events": (1500, 30, 0.7, -4.0, "x + (1 | g)"),
    "an SD of zero": (400, 15, 0.0, 0.3, "x + (1 | g)"),
    "bad scales": (400, 10, 0.5, 0.3, "huge + tiny + (1 | g)"),
    "three groups": (90, 3, 1.0, 0.3, "x + (1 | g)"),
    "nested": (600, 12, 0.6, 0.3, "x + (1 | g/sub)"),
    "crossed": (600, 25, 0.6, 0.3, "x * f + (1 | g) + (1 + x || h)"),
}


def simulated(family, situation):
    rows, groups, sd, intercept, terms = SITUATIONS[situation]
    rng = np.random.default_rng(zlib.crc32(f"{family} {situation}".encode()))
    table = predictors(rng, rows, groups, 7).with_columns(
        huge=5e6 + 1e3 * pl.col("x"), tiny=1e-6 * pl.col("z")
    )
    eta = intercept + 0.4 * table["x"].to_numpy() + rng.normal(0, sd, groups)[table["g"]]
    return with_response(rng, table, family, eta), spec_for(family, terms)


def models():
    """Each family meets four of the situations, and each situation eight families."""
    for (number, family), turn in itertools.product(enumerate(FAMILIES), range(4)):
        situation = list(SITUATIONS)[(number + 2 * turn) % len(SITUATIONS)]
        yield (
            f"{family}, {situation}",
            lambda family=family, situation=situation: simulated(family, situation),
        )
    for file, family, formula, options in REAL:
        spec = RegressionSpec(formula=formula, family=family, **{"missing": "drop"} | options)
        yield (
            f"{file}, {family}, {formula}",
            lambda file=file, spec=spec: (
                read_table(SHARED / f"data/{file}.csv").table,
                spec,
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    met, first_time = [], 0
    for name, make in models():
        if not any(part in name for part in options.names):
            continue
        built, started = build_design(*make()), time.perf_counter()
        sampled, found = fit(built.design.layout, built.observations, Sampler(seed=options.seed))
        divergences = int(sampled.sample_stats["diverging"].sum())
        met.append(found.meets_targets(divergences))
        first_time += met[-1] and not sampled.retries
        print(
            f"{'met ' if met[-1] else 'MISS'} {time.perf_counter() - started:5.1f} s  R-hat {found.max_rhat:.3f}  "
            f"ESS {found.min_ess:5.0f}  divergences {divergences}  retries {len(sampled.retries)}  "
            f"steps {sampled.sample_stats['n_steps'].mean():3.0f}  {name}",
            flush=True,
        )
    print(f"{sum(met)} of {len(met)} met the targets, {first_time} of them with no retry")


if __name__ == "__main__":
    main()
