"""Rows that repeat one another, as after a join or oversampling. Split apart, they would test memory."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.classifiers.clusters import numbered

_FEW_VALUES = 20


def copy_sets(features: pl.DataFrame, labels: Ints, witnesses: Iterable[pl.Series]) -> Ints | None:
    """A number for each row that its copies share. None if no rows match, or if they may match by chance.

    Chance is ruled out where one of `witnesses` has a value of its own for most of the distinct rows.
    """
    sets = numbered(features.hash_rows().to_numpy())
    count = sets.max() + 1
    if count == len(labels) or not any(column.n_unique() > count / 2 > _FEW_VALUES for column in witnesses):
        return None
    # Rows that merely look alike differ in their labels; copies do not.
    if len(np.unique(sets * (labels.max() + 1) + labels)) >= 1.01 * count:
        return None
    return sets
