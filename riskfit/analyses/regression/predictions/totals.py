"""Sums over groups of rows within each draw, so that a total's interval is its own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints


@dataclass(frozen=True)
class Grouping:
    keys: list[dict[str, Any]]  # sorted, with missing values last
    group: Ints  # each row's position in `keys`


def group_rows(table: pl.DataFrame, by: Sequence[str]) -> Grouping:
    """With no columns, all rows are one group."""
    group = np.zeros(table.height, dtype=np.int64)
    first = group[:1]
    for name in by:
        rank = table.get_column(name).alias("key").rank("dense").fill_null(table.height + 1).to_numpy()
        _, first, group = np.unique(group * (table.height + 2) + rank, return_index=True, return_inverse=True)
    return Grouping(labels(table[first], by), group)


def labels(table: pl.DataFrame, names: Sequence[str]) -> list[dict[str, Any]]:
    columns = {name: table.get_column(name).to_list() for name in names}
    return [{name: values[row] for name, values in columns.items()} for row in range(table.height)]


def group_sums(pieces: Iterable[Floats], group: Ints) -> Iterator[Floats]:
    """From chunks of … × rows × draws, with each group's rows together, to chunks of … × groups × draws.

    A group is handed on as soon as it is whole, so memory does not grow with the number of groups.
    """
    start, unfinished = 0, None
    for piece in pieces:
        end = start + piece.shape[-2]
        edges = np.flatnonzero(np.diff(group[start:end])) + 1
        sums = np.stack([part.sum(axis=-2) for part in np.split(piece, edges, axis=-2)], axis=-2)
        if unfinished is not None:
            sums[..., 0, :] += unfinished
        goes_on = end < len(group) and group[end] == group[end - 1]
        unfinished = sums[..., -1, :] if goes_on else None
        if whole := sums.shape[-2] - goes_on:
            yield sums[..., :whole, :]
        start = end
