"""The default classifier and active learning on Brazilian air occurrences, in CPU seconds on one thread.

python -m benchmarks.classifiers cenipa_factors.csv [scores] [shuffled] [importance] [time] [active]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

from riskfit.analyses import all_kinds
from riskfit.jobs import Result, Sampler, Task
from riskfit.tables.reading.formats import read_table

TARGETS = ("fatal", "severity")


def factor_columns(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith("f_")]


def run_job(table: pl.DataFrame, kind_name: str, target: str, seed: int, **options: Any) -> Result:
    kind, sampler = all_kinds()[kind_name], Sampler(seed=seed)
    spec = kind.spec(target=target, features=factor_columns(table), **options)
    return kind.run(Task(table, kind.resolve(Task(table, spec, sampler)).spec, sampler))


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.3f} (SD {np.std(values, ddof=1):.3f})"


def scores(table: pl.DataFrame, seeds: range) -> None:
    for target in TARGETS:
        runs = [run_job(table, "classifier", target, seed).document("evaluation") for seed in seeds]
        for name in ("macro_f1", "roc_auc", "accuracy", "brier"):
            ours, baseline = [run[name] for run in runs], [run["baseline"][name] for run in runs]
            print(f"{target:9} {name:9} {spread(ours)}, baseline {np.mean(baseline):.3f}", flush=True)


def shuffled(table: pl.DataFrame, seeds: range) -> None:
    areas = []
    for seed in seeds:
        mixed = table.with_columns(
            fatal=np.random.default_rng([seed, 2]).permutation(table["fatal"].to_numpy())
        )
        areas.append(run_job(mixed, "classifier", "fatal", seed).document("evaluation")["roc_auc"])
    print(f"shuffled  roc_auc   {spread(areas)}, from {min(areas):.3f} to {max(areas):.3f}", flush=True)


def importance(table: pl.DataFrame, seeds: range) -> None:
    for seed in seeds:
        leading = run_job(table, "classifier", "fatal", seed).document("evaluation")["importances"][:5]
        words = (
            f"{each['feature']} {each['lower']:.3f} {each['direction']['more_likely']}" for each in leading
        )
        print(f"seed {seed}: {', '.join(words)}", flush=True)


def cpu_seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def timing(table: pl.DataFrame, seeds: range) -> None:
    """The forest is scikit-learn's default but for its size, on the job's own training rows."""
    matrix = table[factor_columns(table)].to_numpy()
    for target in TARGETS:
        # This first job also pays for the imports.
        held_out = run_job(table, "classifier", target, seeds[0]).frame("held_out")["row"].to_numpy()
        training = np.delete(matrix, held_out, axis=0), np.delete(table[target].to_numpy(), held_out)
        job = np.median([cpu_seconds(run_job, table, "classifier", target, seed) for seed in seeds[:3]])
        forest = np.median([cpu_seconds(RandomForestClassifier(1000).fit, *training) for _ in range(3)])
        print(f"{target:9} job {job:.1f} s, 1,000 trees {forest:.1f} s, ratio {job / forest:.1f}", flush=True)


def active(table: pl.DataFrame, seeds: range) -> None:
    for target, strategy in [
        ("fatal", "entropy"),
        ("severity", "entropy"),
        ("severity", "margin"),
        ("severity", "least_confidence"),
    ]:
        curve = run_job(table, "active_learning", target, seeds[0], strategy=strategy).document(
            "learning_curve"
        )
        print(f"{target}, {strategy}: macro F1 with all labels {curve['all_labels']['macro_f1']['mean']:.3f}")
        for name in ("macro_f1", "roc_auc"):
            print(
                "  gain in {} {mean:+.3f} ({lower:+.3f} to {upper:+.3f})".format(name, **curve["gain"][name])
            )
        for point in curve["data"][::4]:
            asked, random = (point[arm]["macro_f1"]["mean"] for arm in ("active", "random"))
            print(f"  {point['labels']:4} labels: active {asked:.3f}, random {random:.3f}", flush=True)


PARTS = {"scores": scores, "shuffled": shuffled, "importance": importance, "time": timing, "active": active}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()}")
    table = read_table(arguments.table).table
    with threadpool_limits(1):
        for part in arguments.parts:
            PARTS[part](table, range(arguments.first_seed, arguments.first_seed + 10))


if __name__ == "__main__":
    main()
