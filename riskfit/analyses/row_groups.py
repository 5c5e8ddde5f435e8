"""Rows grouped by some of their columns, for any analysis that gives totals."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.predictions import PredictionOptions
from riskfit.arrays import Floats, Ints
from riskfit.listing import Columns
from riskfit.tables.roles import any_column


@dataclass(frozen=True)
class RowGroups:
    keys: list[dict[str, Any]]  # sorted, with missing values last
    group: Ints  # each row's position in `keys`


def check_columns(table: pl.DataFrame, options: PredictionOptions) -> None:
    for field, names in (("keep", options.keep), ("by", options.by)):
        for name in names:
            any_column(table, name, f"/{field}")


def group_rows(table: pl.DataFrame, by: Sequence[str]) -> RowGroups:
    """Groups the rows by their values in the columns of `by`. With no columns, all rows are one group."""
    group = np.zeros(table.height, dtype=np.int64)
    if not by:
        return RowGroups([{}] if table.height else [], group)
    for name in by:
        rank = table.get_column(name).alias("key").rank("dense").fill_null(table.height + 1).to_numpy()
        _, first, group = np.unique(group * (table.height + 2) + rank, return_index=True, return_inverse=True)
    return RowGroups(labels(table[first], by), group)


def labels(table: pl.DataFrame, names: Sequence[str]) -> list[dict[str, Any]]:
    columns = {name: table.get_column(name).to_list() for name in names}
    return [{name: values[row] for name, values in columns.items()} for row in range(table.height)]


def row_labels(table: pl.DataFrame, options: PredictionOptions, grouping: RowGroups | None) -> Columns:
    """Returns the fields that say which row or total each prediction is of."""
    if grouping is None:
        return {"keep": {name: table.get_column(name) for name in options.keep}} if options.keep else {}
    _, first, counts = np.unique(grouping.group, return_index=True, return_counts=True)
    by = {name: table.get_column(name)[first] for name in options.by}
    return {**({"by": by} if by else {}), "rows": counts}


def group_sums(pieces: Iterable[Floats], group: Ints) -> Iterator[Floats]:
    """From chunks of … × rows × draws, with each group's rows together, to chunks of … × groups × draws.

    A group is handed on as soon as it is whole, so memory does not grow with the number of groups.
    """
    start, unfinished = 0, None
    for piece in pieces:
        end = start + piece.shape[-2]
        edges = np.flatnonzero(np.diff(group[start:end])) + 1
        sums = np.stack(
            [piece[..., a:b, :].sum(axis=-2) for a, b in pairwise([0, *edges.tolist(), end - start])], axis=-2
        )
        if unfinished is not None:
            sums[..., 0, :] += unfinished
        goes_on = end < len(group) and group[end] == group[end - 1]
        unfinished = sums[..., -1, :] if goes_on else None
        if whole := sums.shape[-2] - goes_on:
            yield sums[..., :whole, :]
        start = end
