"""Predictive checks within each level of a group or a column."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.checks.patterns import membership
from riskfit.analyses.regression.checks.replication import Batch, Statistic
from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError, suggestion
from riskfit.model.design import Design
from riskfit.model.levels import levels_of, positions

MOST_LEVELS = 1000
GROUP_STATISTICS = ("mean", "sd", "zeros")


@dataclass(frozen=True)
class Division:
    levels: list[str]
    labels: Ints  # each observation's position among the levels


def _model_groups(design: Design) -> dict[str, int]:
    return {term.group: position for position, term in enumerate(design.layout.predictors[0].groups)}


def choose_division(design: Design, table: pl.DataFrame, by: str | None) -> str | None:
    """Divides the rows by `by` or, by default, by the first group that has few enough levels."""
    sizes = {term.group: len(term.levels) for term in design.layout.predictors[0].groups}
    if by is None:
        return next((name for name, size in sizes.items() if size <= MOST_LEVELS), None)
    if by not in sizes and by not in table:
        hint = suggestion(by, dict.fromkeys([*sizes, *table.columns]))
        raise InputError(
            "unknown_column", f"There is no column or group '{by[:80]}' to check by.{hint}", "/by"
        )
    if (size := sizes.get(by) or table.get_column(by).n_unique()) > MOST_LEVELS:
        detail = f"'{by[:80]}' has {size:,} different values; checks go by at most {MOST_LEVELS:,}."
        raise InputError("too_many_groups", f"{detail} Choose a coarser column.", "/by")
    return by


def divide(design: Design, table: pl.DataFrame, sample: Sample, by: str) -> Division:
    if (position := _model_groups(design).get(by)) is not None:
        names = list(design.layout.predictors[0].groups[position].levels)
        labels = sample.matrices.predictors[0].groups[position].level
    else:
        values = table.get_column(by).alias("").gather(sample.rows)
        levels = levels_of(values)
        names, labels = levels.names, positions(levels, values)[0]
    present, labels = np.unique(labels, return_inverse=True)
    return Division([names[level] for level in present], labels)


def could_be_added(design: Design, table: pl.DataFrame, by: str) -> bool:
    """Whether `(1 | by)` is a new term that the table could fill."""
    groupings = design.recipes[0].groupings
    is_taken = by in design.response.columns or any(grouping.name == by for grouping in groupings)
    return (
        not is_taken
        and by in table
        and (design.spec.missing == "level" or not table.get_column(by).has_nulls())
    )


def group_statistics(division: Division, scores: Floats) -> Statistic:
    """Returns an array of draws × levels × GROUP_STATISTICS."""
    members, sizes = membership(division.labels, len(division.levels)), np.bincount(division.labels)

    def totals(values: Floats) -> Floats:
        return (members @ values.T).T

    def statistic(batch: Batch, y: Floats) -> Floats:
        y = scores[y.astype(np.int64)] if scores.size else y
        means = totals(y) / sizes
        sds = np.sqrt(totals((y - means[:, division.labels]) ** 2) / np.maximum(sizes - 1, 1))
        return np.stack([means, sds, totals((y == 0).astype(float)) / sizes], axis=2)

    return statistic
