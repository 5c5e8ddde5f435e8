"""Keeps what a job stores today: `python tests/service/store/samples/keep.py regression 2`.

Add a sample when a kind's records change, and never replace one: users' databases still hold its like.
"""

import sys
from pathlib import Path

import polars as pl

from riskfit.analyses import all_kinds
from riskfit.examples import EXAMPLES
from riskfit.jobs import Sampler, Task
from service.store.results import pack_result

JOBS = {
    "regression": (
        EXAMPLES["crashes"].table().head(40),
        {
            "formula": "crashes ~ scale(year) + lighting + offset(log(traffic)) + (1 | site)",
            "family": "negbinomial",
        },
        Sampler(seed=1, chains=2, draws=400),
    ),
    "before_after": (
        EXAMPLES["crashes"].table().head(64),
        {"formula": "crashes ~ offset(log(traffic))", "site": "site", "time": "year", "treated": "treated"},
        Sampler(seed=1, chains=2, draws=400),
    ),
    "change_point": (
        EXAMPLES["yearly"].table(),
        {"time": "year", "count": "accidents", "exposure": "flights"},
        Sampler(seed=1, chains=2, draws=100),
    ),
}

if __name__ == "__main__":
    name, number = sys.argv[1:]
    kind, (table, model, sampler) = all_kinds()[name], JOBS[name]
    spec = kind.resolve(Task(table, kind.spec.model_validate(model), sampler)).spec
    result = kind.run(Task(table, spec, sampler))
    assert result.failure is None, result.failure
    with Path(__file__).with_name(f"{name}-{number}.parquet").open("xb") as file:
        pl.DataFrame(pack_result(result)).write_parquet(file)
