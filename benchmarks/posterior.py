"""Times what follows sampling, at 4 chains of 1,000 invented draws: python -m benchmarks.posterior"""

import resource
import time
from collections.abc import Callable

import numpy as np
import polars as pl

from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.loo import prepared_loo
from riskfit.analyses.regression.predictions.predict import predict
from riskfit.draws import Draws
from riskfit.engine.cores import core_count
from riskfit.jobs import Result
from riskfit.model.build import Built, build_design
from riskfit.model.spec import RegressionSpec
from riskfit.posterior.convergence import convergence
from riskfit.posterior.diagnostics import diagnose

RNG = np.random.default_rng(1)


def invented(rows: int, groups: int, values_of_x: int) -> tuple[pl.DataFrame, Built, Draws]:
    columns = {"y": 2, "g": groups, "x": values_of_x}
    table = pl.DataFrame({name: RNG.integers(0, count, rows) for name, count in columns.items()})
    built = build_design(table, RegressionSpec(formula="y ~ scale(x) + (1 | g)", family="bernoulli"))
    names = tuple(built.design.layout.classes())
    return table, built, Draws(names, RNG.normal(0.1, 0.1, (len(names), 4, 1000)))


def report(label: str, work: Callable[[], object], repeats: int = 1) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        work()
    wall, cpu = (time.perf_counter() - wall) / repeats, (time.process_time() - cpu) / repeats
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{label:<46}{wall:>9.4f}{cpu:>9.4f}{peak_mb:>16.0f}")


def time_loo(label: str, rows: int, groups: int, values_of_x: int) -> None:
    _, built, draws = invented(rows, groups, values_of_x)
    report(label, lambda: prepared_loo(built.design.layout, built.observations, draws)(core_count()))


def main() -> None:
    print(f"{f'{core_count()} cores':<46}{'wall s':>9}{'CPU s':>9}{'peak MB so far':>16}")
    table, built, draws = invented(19_000, 1000, 10**9)
    report("R-hat, ESS and MCSE of 1,000 parameters", lambda: convergence(draws))

    documents = {"design": built.design, "diagnostics": diagnose(draws, convergence(draws)).model_dump()}
    stored, options = Result(documents, {"draws": draws.to_frame()}), PredictionOptions()
    report("Prediction of 1 row", lambda: predict(stored, table.head(1), options, 1), repeats=200)
    report("Prediction of 5,000 rows", lambda: predict(stored, table.head(5000), options, 1))

    time_loo("LOO of 1,500 rows", 1500, 100, 10**9)
    time_loo("LOO of 19,000 rows", 19_000, 500, 10**9)
    time_loo("LOO of 1,000,000 rows, 40,000 of them distinct", 1_000_000, 1000, 20)


if __name__ == "__main__":
    main()
