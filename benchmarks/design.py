"""Times building a design, from a small table to a million rows: python -m benchmarks.design"""

import time

import numpy as np
import polars as pl

from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec

FORMULAS = (
    "y ~ x + kind + (1 | site)",
    "y ~ scale(x) * kind + log(t) + factor(month) + offset(log(t)) + (1 + x | region/site)",
    "y ~ s(x) + poly(t, 3) + site",
)


def simulated(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(1)
    site = rng.integers(0, min(rows // 10, 900), rows)
    return pl.DataFrame(
        {
            "y": rng.integers(0, 2, rows),
            "x": rng.normal(size=rows),
            "t": rng.uniform(1, 9, rows),
            "month": rng.integers(1, 13, rows),
            "kind": rng.choice(list("ABCDE"), rows),
            "site": "site " + pl.Series(site).cast(pl.String),
            "region": site // 5,
        }
    )


def main() -> None:
    build_design(simulated(200), RegressionSpec(formula="y ~ x", family="bernoulli"))
    print(f"{'rows':>9}  {'wall s':>7}  {'CPU s':>7}  formula")
    for rows in (200, 10_000, 100_000, 1_000_000):
        table = simulated(rows)
        for formula in FORMULAS:
            wall, cpu = time.perf_counter(), time.process_time()
            build_design(table, RegressionSpec(formula=formula, family="bernoulli"))
            print(
                f"{rows:>9,}  {time.perf_counter() - wall:7.3f}  {time.process_time() - cpu:7.3f}  {formula}"
            )


if __name__ == "__main__":
    main()
