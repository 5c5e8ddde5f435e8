"""How a survey's rows were sampled, and the variance that this gives to any total.

Clusters are taken as drawn with replacement within strata, as is usual where only the first stage is known.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from pydantic import Field
from scipy.sparse import csr_array

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.expressions.tree import Name
from riskfit.findings import Finding
from riskfit.model.rows import LARGEST, others, rows_of
from riskfit.records import Request
from riskfit.tables.roles import any_column
from riskfit.wording import counted

# More clusters than this are merged at random, with random signs, wherever each needs draws of its own.
MOST_UNITS = 256


class Survey(Request):
    weights: str = Field(description="The column of how many in the population each row stands for.")
    strata: str | None = Field(None, description="The column of the parts that were each sampled apart.")
    clusters: str | None = Field(
        None, description="The column of the first units drawn, such as counties. By default each row is one."
    )

    @property
    def columns(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)


@dataclass(frozen=True)
class Clusters:
    """Those of a whole table. A cluster stays, with a total of zero, if none of its rows is used."""

    of_row: Ints
    stratum: Ints  # of each cluster. Every stratum has at least two.
    merged: int  # strata that had only one

    def __len__(self) -> int:
        return len(self.stratum)

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self.stratum)

    @cached_property
    def _factors(self) -> Floats:
        return np.sqrt(self._sizes / (self._sizes - 1))[self.stratum]

    @cached_property
    def _by_stratum(self) -> csr_array:
        return csr_array((np.ones(len(self)), (self.stratum, np.arange(len(self)))))

    @property
    def units(self) -> int:
        return min(len(self), MOST_UNITS)

    def totals(self, rows: Ints, values: Floats, member: Ints, sets: int) -> csr_array:
        """Sums the rows' values into clusters × sets."""
        return csr_array((values, (self.of_row[rows], member)), (len(self), sets))

    def deviations(self, totals: Floats) -> Floats:
        """Takes clusters × quantities. The products of what it returns sum to their totals' covariance."""
        means = self._by_stratum @ totals / self._sizes[:, None]
        return np.asarray((totals - means[self.stratum]) * self._factors[:, None])

    def covariances(self, one: csr_array, other: csr_array) -> Floats:
        """Returns the covariance of each column's total in `one` with that of the same column in `other`."""
        within = self._factors**2 @ (one * other)
        return np.asarray(
            within - (1 / (self._sizes - 1)) @ ((self._by_stratum @ one) * (self._by_stratum @ other))
        )

    def by_unit(self, totals: csr_array) -> Floats:
        """Does as `deviations`, for no more than MOST_UNITS units whatever the number of clusters."""
        random, count = np.random.default_rng(0), len(self)
        unit, signs = np.arange(count), np.ones(count)
        if count > MOST_UNITS:
            unit, signs = random.permutation(count) % MOST_UNITS, random.choice([-1.0, 1.0], count)
        merging = csr_array((signs * self._factors, (unit, np.arange(count))))
        means = csr_array((self._by_stratum @ totals) / self._sizes[:, None])
        return np.asarray((merging @ totals - (merging @ self._by_stratum.T) @ means).toarray())

    def degrees(self, rows: Ints, member: Ints | None = None) -> Ints:
        """Returns the degrees of freedom of each set of rows: its clusters, less their strata.

        A set's only cluster in a stratum still differs from the others there, so counts half.
        """
        member = np.zeros_like(rows) if member is None else member
        present = (self.totals(rows, np.ones(len(rows)), member, int(member.max()) + 1) > 0).astype(float)
        clusters, strata = present.sum(axis=0), (self._by_stratum @ present > 0).sum(axis=0)
        return np.asarray(np.maximum(clusters - strata, clusters // 2), dtype=np.int64)

    def merger_note(self) -> str | None:
        if not self.merged:
            return None
        return (
            f"With only one cluster a stratum shows no spread, so "
            f"{counted(self.merged, 'such stratum', 'such strata')} "
            f"had to be merged with {'each other' if self.merged > 1 else 'the smallest of the rest'}. "
            "That makes the intervals a little wide."
        )


def _present(table: pl.DataFrame, survey: Survey, role: str) -> pl.Series:
    name, pointer = survey.columns[role], f"/survey/{role}"
    values = any_column(table, name, pointer).alias("")
    if values.has_nulls():
        where = f"in row {values.is_null().arg_true()[0] + 1}{others(values.null_count())}"
        detail = f"'{name}' is missing {where}. The design must be known for every row: fill it in."
        raise InputError("missing_values", detail, pointer)
    return values


def sampling_weights(table: pl.DataFrame, survey: Survey) -> Floats:
    node, pointer = Name(survey.weights), "/survey/weights"
    if not _present(table, survey, "weights").dtype.is_numeric():
        raise InputError("wrong_type", f"The weights, '{survey.weights}', must be numbers.", pointer)
    weights = table.get_column(survey.weights).to_numpy().astype(float)
    try:
        advice = "A sampling weight is from 0, which leaves the row out, to 1e100."
        rows_of(table, [], {}).refuse(
            (weights < 0) | (weights > LARGEST), "bad_weights", node, weights, advice
        )
    except InputError as error:
        raise InputError(error.code, error.detail, pointer) from None
    return weights


def clusters_of(table: pl.DataFrame, survey: Survey) -> Clusters:
    """Clusters are numbered within strata, so one label in two strata is two clusters."""

    def codes(role: str, default: Ints) -> Ints:
        if role not in survey.columns:
            return default
        return _present(table, survey, role).rank("dense").to_numpy().astype(np.int64) - 1

    count = table.height
    strata, labels = codes("strata", np.zeros(count, np.int64)), codes("clusters", np.arange(count))
    _, first, of_row = np.unique(strata * count + labels, return_index=True, return_inverse=True)
    if len(first) < 2:
        detail = "All the rows are in one cluster, so nothing shows how much another sample would differ."
        raise InputError("too_few_clusters", detail, "/survey/clusters")
    stratum = strata[first]
    sizes = np.bincount(stratum)
    is_lone = sizes[stratum] == 1
    if is_lone.any():
        smallest = np.argmin(np.where(sizes > 1, sizes, np.inf))
        stratum[is_lone] = stratum[is_lone][0] if is_lone.sum() > 1 else smallest
    return Clusters(of_row, np.unique(stratum, return_inverse=True)[1], int(is_lone.sum()))


def without_covered(survey: Survey | None, findings: list[Finding]) -> list[Finding]:
    """Leaves out the warnings that rows are alike, where the design's clusters already allow for that."""
    return [each for each in findings if each.code != "group_differences" or not (survey and survey.clusters)]
