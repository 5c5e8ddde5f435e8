"""How often the default change-point model claims a change, on simulated series, and how long it takes.

python -m benchmarks.change_points [nulls] [trends] [steps] [wandering] [seasons] [real] [timing] [--runs 200]
"""

import argparse
from collections import Counter
from itertools import product
from time import process_time
from typing import Any

import numpy as np
import polars as pl

from harness.real_data import SHARED
from harness.series import Scenario
from riskfit.analyses.change_points.explanations import weigh
from riskfit.analyses.change_points.job import fit_changes
from riskfit.analyses.change_points.model import build_model
from riskfit.analyses.change_points.series import ChangePointSpec, FamilyName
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


def _with_and_without_a_step(
    cases: list[tuple[int, int, Any, float | None]], ratio: float
) -> dict[str, Scenario]:
    return {
        f"{periods} periods, mean {mean}, wander {wander}, season {season}, ratio {step}": Scenario(
            mean * np.repeat([1, step], periods // 2), wander=wander, season=season
        )
        for (periods, mean, wander, season), step in product(cases, (1, ratio))
    }


def wandering() -> dict[str, Scenario]:
    cases = [(20, 100, (0.5, 0.1)), (40, 100, (0.7, 0.2)), (100, 20, (0.8, 0.15)), (60, 5000, (0.9, 0.1))]
    cases += [(24, 500, (1, 0.05)), (60, 200, (1, 0.06))]
    return _with_and_without_a_step([(*case, None) for case in cases], 0.5)


def seasons() -> dict[str, Scenario]:
    return _with_and_without_a_step([(36, 100, None, 1.6), (72, 100, (0.6, 0.08), 1.6)], 0.6)


def print_rates(scenarios: dict[str, Scenario], runs: int) -> None:
    print("| Series | Constant | Wandering | Trend | 1 change | More |\n|---|---|---|---|---|---|")
    for seed, (name, scenario) in enumerate(scenarios.items()):
        outcomes = scenario.outcomes(runs, seed)
        counts = [outcomes.count(outcome) for outcome in ("constant", "wandering", "trend", 1)]
        print(
            f"| {name} |", *(f"{count / runs:.1%} |" for count in (*counts, runs - sum(counts))), flush=True
        )


def print_real() -> None:
    """Real series as they are, and with two in five of the events after the middle taken out at random."""
    states = pl.read_csv(SHARED / "data/us_seatbelt_laws.csv")
    california = pl.read_csv(SHARED / "data/california_monthly.csv")
    sources = {
        "states": [(table, "year", "deaths", "miles") for table in states.partition_by("state")],
        "California": [
            (california, "month", name, None)
            for name in california.columns
            if name.endswith(("accidents", "fatal"))
        ],
    }
    rng = np.random.default_rng(0)
    for (name, series), ratio in product(sources.items(), (1, 0.6)):
        outcomes: Counter[str] = Counter()
        for table, time, count, exposure in series:
            kept = rng.binomial(table[count], np.where(np.arange(len(table)) < len(table) / 2, 1, ratio))
            spec = ChangePointSpec(time=time, count=count, exposure=exposure)
            outcomes[weigh(build_model(table.with_columns(pl.Series(count, kept)), spec)).explanation] += 1
        print(f"{name}, ratio {ratio}: {dict(outcomes)}", flush=True)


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
    tables = {"nulls": nulls, "trends": trends, "steps": steps, "wandering": wandering, "seasons": seasons}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*tables, "timing"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--periods", type=int, default=1000, help="for the timing")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "timing":
            print_timing(arguments.periods)
        elif part == "real":
            print_real()
        else:
            print_rates(tables[part](), arguments.runs)
