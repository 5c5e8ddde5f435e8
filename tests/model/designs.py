"""A small table with a column of every kind, and short ways to build on it."""

import datetime

import numpy as np
import polars as pl
import pytest

from riskfit.errors import InputError
from riskfit.model.build import build_design
from riskfit.model.spec import RegressionSpec


def simulated(rows=120, seed=1):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "y": rng.normal(size=rows),
            "count": rng.poisson(1.5, rows),
            "died": rng.integers(0, 2, rows),
            "n": rng.integers(10, 20, rows),
            "x": rng.normal(size=rows),
            "t": rng.uniform(1, 9, rows),
            "year": rng.integers(2000, 2020, rows),
            "a": rng.choice(list("ABC"), rows),
            "b": rng.choice(["u", "v"], rows),
            "g": rng.integers(1, 12, rows),
            "flag": rng.random(rows) < 0.5,
            "day": [
                datetime.date(2020, 1, 1) + datetime.timedelta(int(d)) for d in rng.integers(0, 900, rows)
            ],
        }
    )


TABLE = simulated()


def build(formula, family="gaussian", table=TABLE, **options):
    return build_design(table, RegressionSpec(formula=formula, family=family, **options))


def refusal(formula, family="gaussian", table=TABLE, **options):
    with pytest.raises(InputError) as caught:
        build(formula, family, table, **options)
    return caught.value


def with_cell(name, row, value, table=TABLE):
    """`row` counts from 1, as messages do."""
    cells = table[name].to_list()
    cells[row - 1] = value
    return table.with_columns(pl.Series(name, cells, strict=False))


def names(built, kind="b"):
    return [name for name, found in built.design.layout.classes().items() if found == kind]


def population(matrices):
    return matrices.predictors[0].population.toarray()


def findings(built):
    return {finding.code: finding.detail for finding in built.findings}
