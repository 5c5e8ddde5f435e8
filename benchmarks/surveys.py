"""Counts how often intervals hold a population's own figure, over repeated surveys of it.

python -m benchmarks.surveys [--runs 200] [--counties 5]

The population has 360 counties in 6 strata, and the model that is fitted is not the one that made it. Each
survey draws some counties from every stratum, and within them the hurt at four times the rate of the rest.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import expit

from harness.registries import DESIGN, population, sandwich, survey_of
from harness.running import ask, effect, findings, fitted, parameters
from riskfit.analyses.rates.answer import rates
from riskfit.analyses.rates.question import RatesQuestion

NAMES = ("b_Intercept", "b_speed", "b_belted[true]", "b_rural[true]")
MODEL = {"formula": "hurt ~ speed + belted + rural", "family": "bernoulli"}


def truths(people):
    """What a census would give."""
    x = np.column_stack([np.ones(people.height), people.select("speed", "belted", "rural").to_numpy()])
    y = people["hurt"].to_numpy()
    slopes = sandwich(x, y, np.ones(len(y)), 0 * y, np.arange(len(y)) % 2)[0]
    unbelted = expit((x * [1, 1, 0, 1]) @ slopes)
    belted = expit((x * [1, 1, 0, 1]) @ slopes + slopes[2])
    return dict(zip(NAMES, slopes, strict=True)) | {
        "risk if unbelted": unbelted.mean(),
        "effect of belts": (belted - unbelted).mean(),
        "total effect": (belted - unbelted).sum(),
        "rate in rural counties": people.filter("rural")["hurt"].mean(),
    }


def limits(estimate):
    return (
        (estimate["lower"], estimate["upper"])
        if isinstance(estimate, dict)
        else (estimate.lower, estimate.upper)
    )


def intervals(sample, seed, alarms):
    job = fitted(sample, seed, **MODEL, survey=DESIGN)
    change = effect(job, "belted", False, True)
    found = parameters(job) | {
        "risk if unbelted": change.at_from,
        "effect of belts": change.difference,
        "total effect": change.total_difference,
        "rate in rural counties": rates(sample, RatesQuestion(events="hurt", by="rural", survey=DESIGN)).data[
            -1
        ],
    }
    for code, each in findings(job).items():
        alarms[code] += each["severity"] != "info"
    return {name: limits(each) for name, each in found.items()}


def with_groups(people, rng, runs, counties):
    """The census here is a fit to all the rows."""
    model = MODEL | {"formula": MODEL["formula"] + " + (1 | region)"}
    census, held = fitted(people, **model), defaultdict(list)
    ratios = [each.standardised_ratio.mean for each in ask(census, "groups", group="region").data]
    for seed in range(runs):
        job = fitted(survey_of(rng, people, counties), seed, **model, survey=DESIGN)
        for name in (*NAMES, "sd_region__Intercept"):
            lower, upper = limits(parameters(job)[name])
            held[name].append(lower <= parameters(census)[name]["median"] <= upper)
        for truth, level in zip(ratios, ask(job, "groups", group="region").data, strict=True):
            held["each region's ratio"].append(
                level.standardised_ratio.lower <= truth <= level.standardised_ratio.upper
            )
    return held


def plain(people, rng, runs, counties):
    held, alarms, true = defaultdict(list), defaultdict(int), truths(people)
    for seed in range(runs):
        for name, (lower, upper) in intervals(survey_of(rng, people, counties), seed, alarms).items():
            held[name] += [] if lower is None else [lower <= true[name] <= upper]
    print("warnings:", {code: count for code, count in alarms.items() if count})
    return held


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--counties", type=int, default=5, help="From each stratum.")
    parser.add_argument("--groups", action="store_true", help="Adds a group term that crosses the counties.")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    world = with_groups if arguments.groups else plain
    for name, held in world(population(rng), rng, arguments.runs, arguments.counties).items():
        print(f"{name:24} held in {np.mean(held):.1%}")
