"""Splits rows into a few bands by one column: its levels, or ranges that hold about equal shares."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.predictions.records import Cell
from riskfit.arrays import Floats, Ints
from riskfit.expressions.tree import quoted_name
from riskfit.model.design import Design

MOST_LEVELS = 20
OTHERS = "(all others)"


@dataclass(frozen=True)
class Bands:
    # A level as its own value, and a range as text such as "18 to 35". Missing values come last, as None.
    names: list[Cell]
    member: Ints  # each row's position in `names`


def bands(design: Design, column: pl.Series, weights: Floats, most_ranges: int) -> Bands:
    """A number that the model takes as a factor is split by level. Rare levels past the limit are pooled."""
    values = column.alias("")
    distinct = values.drop_nulls().unique().sort()
    rank = values.rank("dense").fill_null(len(distinct) + 1).to_numpy().astype(np.int64) - 1
    sizes = np.bincount(rank, weights)[: len(distinct)].astype(float)
    is_factor = any(
        each.levels and each.expression == quoted_name(column.name) for each in design.variables.values()
    )
    if values.dtype in (pl.String, pl.Boolean) or len(distinct) <= (
        MOST_LEVELS if is_factor else most_ranges
    ):
        names, band = _levels(distinct, sizes)
    else:
        names, band = _ranges(distinct, sizes, most_ranges)
    member = np.append(band, len(names))[rank]
    return Bands([*names, None] if values.has_nulls() else names, member)


def _levels(distinct: pl.Series, sizes: Floats) -> tuple[list[Cell], Ints]:
    if len(distinct) <= MOST_LEVELS:
        return distinct.to_list(), np.arange(len(distinct))
    commonest = np.sort(np.argsort(-sizes, kind="stable")[: MOST_LEVELS - 1])
    band = np.full(len(distinct), len(commonest))
    band[commonest] = np.arange(len(commonest))
    return [*distinct.gather(commonest), OTHERS], band


def _ranges(distinct: pl.Series, sizes: Floats, most: int) -> tuple[list[Cell], Ints]:
    """Equal values stay together, so a very common one leaves fewer ranges."""
    midpoints = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    _, firsts, band = np.unique((midpoints * most).astype(np.int64), return_index=True, return_inverse=True)
    ends = zip(distinct.gather(firsts), distinct.gather(np.append(firsts[1:], len(band)) - 1), strict=True)
    return [low if low == high else f"{_written(low)} to {_written(high)}" for low, high in ends], band


def _written(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)
