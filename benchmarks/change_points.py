"""How often the default change-point model claims a change, on simulated series, and how long it takes.

python -m benchmarks.change_points [nulls] [trends] [steps] [timing] [--runs 200]
"""

import argparse
from itertools import product
from time import process_time

import numpy as np

from harness.series import Scenario
from riskfit.analyses.change_points.job import fit_changes
from riskfit.analyses.change_points.series import FamilyName
from riskfit.jobs import Sampler, ignore_progress


def nulls() -> dict[str, Scenario]:
    truths: list[tuple[FamilyName, float | None]] = [("poisson", None), ("binomial", None)]
    truths += product(("negbinomial", "beta_binomial"), (None, 10, 1))
    return {
        f"{family}, shape {shape}, {periods} periods, mean {mean}": Scenario(
            np.full(periods, mean), family, shape
        )
        for (family, shape), periods, mean in product(truths, (12, 100), (1.0, 1000.0))
    }


def trends() -> dict[str, Scenario]:
    courses = {"halves": lambda x: 0.5**x, "triples in a line": lambda x: 1 + 2 * x}
    return {
        f"{name}, shape {shape}, {periods} periods, from {mean}": Scenario(
            mean * course(np.linspace(0, 1, periods)), shape=shape
        )
        for (name, course), periods, (mean, shape) in product(
            courses.items(), (20, 100), ((5, None), (100, 10), (100, None), (10_000, None))
        )
    }


def steps() -> dict[str, Scenario]:
    return {
        f"ratio {ratio}, shape {shape}, {periods} periods, from {mean}": Scenario(
            mean * np.repeat([1, ratio], periods // 2), shape=shape
        )
        for ratio, periods, (mean, shape) in product(
            (0.5, 0.8), (20, 100), ((5, None), (100, 10), (100, None))
        )
    }


def print_rates(scenarios: dict[str, Scenario], runs: int) -> None:
    print("| Series | Constant | Trend | 1 change | More |\n|---|---|---|---|---|")
    for seed, (name, scenario) in enumerate(scenarios.items()):
        outcomes = scenario.outcomes(runs, seed)
        counts = [outcomes.count(outcome) for outcome in ("constant", "trend", 1)]
        print(
            f"| {name} |", *(f"{count / runs:.1%} |" for count in (*counts, runs - sum(counts))), flush=True
        )


def print_timing(periods: int) -> None:
    levels = np.array([1, 2, 1.3, 3, 0.7, 1.6])[np.arange(periods) * 6 // periods]
    families: tuple[FamilyName, ...] = ("poisson", "binomial", "negbinomial", "beta_binomial")
    print("| Family | Mean | Shape | CPU s |\n|---|---|---|---|")
    for family, (mean, shape) in product(families, ((5, 5), (1000, None), (1e6, 30), (1e6, None))):
        model = Scenario(mean * levels, family, shape).simulate(np.random.default_rng(0))
        started = process_time()
        fit_changes(model, Sampler(seed=0), ignore_progress)
        print(f"| {family} | {mean:g} | {shape} | {process_time() - started:.1f} |", flush=True)


if __name__ == "__main__":
    tables = {"nulls": nulls, "trends": trends, "steps": steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*tables, "timing"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--periods", type=int, default=1000, help="for the timing")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "timing":
            print_timing(arguments.periods)
        else:
            print_rates(tables[part](), arguments.runs)
