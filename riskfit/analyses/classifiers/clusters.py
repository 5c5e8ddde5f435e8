"""Finding clusters: sets of rows that come from one case, such as the occupants of one accident.

A split that divides a cluster rewards a model for recognising the case. Rows are taken to form clusters where
they match in some columns, those matches make many small groups, and a group's rows have more similar
outcomes than the separate effects of the columns explain.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Ints, numbered
from riskfit.tables.periods import holds_years

_MIN_CLUSTERS = 20
# Sizes are those of the average row's group. A feature whose levels are larger is an ordinary category.
_SMALL_SIZE, _LARGE_SIZE = 8, 30
# Independent columns must give this many times as many groups, for groups below and above the large size.
_MIN_EXCESS, _MIN_LARGE_EXCESS = 1.1, 10
# How alike a group's outcomes must be once each column's own effect is out, and by how many standard errors.
_MIN_CORRELATION, _MIN_Z = 0.05, 4
# The search takes this many steps from each starting column, and reads this many cells at each step.
_STEPS, _CELLS = 6, 100_000
# An ID such as "2:3:1" or "A17-2" may name the case, and then a vehicle or a person in it.
_LAST_PART = r"[^[:alnum:]][[:alnum:]]+$"
_CASE_NAME = re.compile(
    r"(accident|case|crash|incident|occurrence|report)[\W_]?(id|no|number)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Clusters:
    codes: Ints  # each row's cluster, numbered from 0
    columns: list[str]  # in which the rows of a cluster match; none for single rows and copies

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1


@dataclass(frozen=True)
class _Column:
    name: str
    codes: Ints  # ranks, with 0 for a missing value
    size: float
    is_feature: bool  # and not named as the ID of a case
    is_category: bool
    is_year: bool = False


@dataclass(frozen=True)
class _Grouping:
    columns: frozenset[int]
    groups: Ints
    # The sum of the residuals' products over pairs of rows in one group, and its SD under independence.
    covariance: float
    error: float
    most: float  # what the sum would be if a group's rows all had the same residual

    @property
    def correlation(self) -> float:
        return self.covariance / self.most


def _score(grouping: _Grouping) -> float:
    return grouping.covariance - 2 * grouping.error


def rank_codes(column: pl.Series) -> Ints:
    return column.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def cluster_totals(values: Floats, clusters: Ints) -> Floats:
    return np.bincount(np.unique(clusters, return_inverse=True)[1], values).astype(np.float64)


def standard_error(values: Floats, clusters: Ints) -> float:
    """The cluster-robust standard error of the mean of `values`."""
    totals = cluster_totals(values - values.mean(), clusters)
    return float(np.sqrt(totals @ totals * len(totals) / max(len(totals) - 1, 1)) / len(values))


def _mean_size(groups: Ints) -> float:
    return float(np.sum(np.bincount(groups) ** 2) / len(groups))


def _columns(table: pl.DataFrame, features: Sequence[str], categorical: Sequence[str]) -> Iterator[_Column]:
    for column in table:
        name, codes, is_text = column.name, rank_codes(column), column.dtype == pl.String
        is_feature = name in features and not _CASE_NAME.fullmatch(name)
        yield _Column(
            name, codes, _mean_size(codes), is_feature, is_text or name in categorical, holds_years(column)
        )
        if is_text and codes.max() >= _MIN_CLUSTERS and column.str.contains(_LAST_PART).all():
            stems = rank_codes(column.str.replace(_LAST_PART, ""))
            yield _Column(f"{name} (without its last part)", stems, _mean_size(stems), is_feature, True)


def _main_effect(column: _Column, residuals: Floats) -> Floats:
    """The mean residual at each row's level, or in its range of numbers. Zero if the column may be an ID."""
    rows, bins = len(residuals), column.codes
    if column.is_category and column.size <= (_LARGE_SIZE if column.is_feature else rows / _MIN_CLUSTERS):
        return np.zeros_like(residuals)
    if not column.is_category:
        counts = np.bincount(bins)
        bins = ((np.cumsum(counts) - counts / 2) * rows ** (-2 / 3)).astype(np.int64)[bins]
        bins = np.where(column.codes == 0, 0, bins + 1)
    counts = np.maximum(np.bincount(bins), 1)
    means = np.column_stack([np.bincount(bins, each) / counts for each in residuals.T])
    # James and Stein's shrinkage, so that many columns without effects do not soak up the clusters' own.
    chance = np.count_nonzero(means[:, 0]) * np.mean(np.sum(residuals**2, axis=1))
    return means[bins] * max(1 - chance / max(np.sum(counts @ means**2), 1e-12), 0)


def _matching_pairs(keys: Ints) -> Floats:
    """For each row of a columns × rows array, the number of pairs of its entries that are equal."""
    keys = np.sort(keys, axis=1)
    starts = np.flatnonzero(np.c_[np.ones(len(keys), dtype=bool), keys[:, 1:] != keys[:, :-1]])
    runs = np.diff(starts, append=keys.size)
    return np.bincount(starts // keys.shape[1], runs * (runs - 1) / 2).astype(np.float64)


class _Search:
    """A stepwise search for the columns in which the rows of a cluster match."""

    def __init__(self, columns: list[_Column], residuals: Floats) -> None:
        """`columns` run from the finest to the coarsest, and `residuals` is rows × classes."""
        self.columns, self.residuals, self.rows = columns, residuals, len(residuals)
        self.squares = np.sum(residuals**2, axis=1)
        self.rng = np.random.default_rng(0)
        # Codes times these, summed over columns, give each combination of values a key of its own.
        self.multipliers = self.rng.integers(2**63, size=len(columns))
        self.breadth = int(np.clip(1_000_000 // self.rows, 4, 32))

    def _keys(self, places: Iterable[int]) -> Iterator[Ints]:
        return (self.columns[place].codes * self.multipliers[place] for place in sorted(places))

    def _grouping(self, columns: frozenset[int], extra_key: Ints | int = 0) -> _Grouping:
        groups = np.unique(sum(self._keys(columns), extra_key), return_inverse=True)[1]
        sizes, squares = np.bincount(groups), np.bincount(groups, self.squares)
        products = sum(np.bincount(groups, each) ** 2 for each in self.residuals.T) - squares
        # With these weights, the score falls both when a cluster is divided and when two are joined.
        weights = 1 / np.sqrt(np.maximum(sizes - 1, 1))
        # Where a class is rare, groups without it have tiny residuals, whose likeness would prove nothing.
        typical = self.squares.mean()
        variance = 2 * max(
            weights**2 @ (squares**2 - np.bincount(groups, self.squares**2)),
            weights**2 @ (sizes * (sizes - 1)) * typical**2,
        )
        most = max(weights @ ((sizes - 1) * squares), weights @ ((sizes - 1) * sizes) * typical)
        return _Grouping(columns, groups, float(weights @ products), np.sqrt(variance), float(most) + 1e-12)

    def _agreement(self, groups: Ints) -> Floats:
        """Cohen's kappa in each column, for pairs of rows from one group. A cluster's own columns have 1."""
        sizes = np.bincount(groups)
        rows = np.flatnonzero(sizes[groups] > 1)
        if len(rows) < _MIN_CLUSTERS:
            return np.zeros(len(self.columns))
        if len(rows) > (most := max(_CELLS // len(self.columns), 2000)):
            # Whole groups are sampled, since a sample of rows would seldom hold two of one cluster.
            rows = rows[np.argsort(self.rng.permutation(len(sizes))[groups[rows]], kind="stable")[:most]]
        keys = np.array([column.codes[rows] for column in self.columns]) + groups[rows] * (self.rows + 1)
        matches = _matching_pairs(keys) / _matching_pairs(groups[None, rows])
        chances = np.array([column.size - 1 for column in self.columns]) / (self.rows - 1)
        return (matches - chances) / (1 - chances)

    def _matching(self, grouping: _Grouping) -> frozenset[int]:
        """Every column in which the rows of a group nearly always match."""
        return grouping.columns.union(np.flatnonzero(self._agreement(grouping.groups) > 0.8).tolist())

    def _grown(self, grouping: _Grouping) -> frozenset[int]:
        """Adds the columns in which the rows of a group agree most."""
        agreement = self._agreement(grouping.groups)
        agreement[list(grouping.columns)] = 0
        return grouping.columns.union(np.flatnonzero(agreement > 0.7 * agreement.max()).tolist())

    def _paths(self) -> Iterator[_Grouping]:
        seen = set()
        for start in range(min(self.breadth, len(self.columns))):
            columns = frozenset([start])
            for _ in range(_STEPS):
                if columns not in seen:
                    seen.add(columns)
                    yield (grouping := self._grouping(columns))
                    columns = self._grown(grouping)

    def _improved(self, grouping: _Grouping) -> _Grouping:
        """Drops the columns that divide clusters, such as an occupant's sex, and adds any that were missed.

        Where the outcomes agree because some features interact, this leaves those features' few groups.
        """
        for _ in range(_STEPS):
            before = grouping
            for place in sorted(self._grown(grouping))[: 3 * self.breadth]:
                if columns := grouping.columns ^ {place}:
                    other = self._grouping(columns)
                    # In a large table, a faint likeness within a few huge groups can add up to a high score.
                    if _score(other) > _score(grouping) and other.correlation > grouping.correlation / 2:
                        grouping = other
            if grouping is before:
                break
        return grouping

    def _has_many_groups(self, grouping: _Grouping) -> bool:
        shared = int(np.sum(np.bincount(grouping.groups) > 1))
        return min(self.rows / _mean_size(grouping.groups), 2 * shared) >= _MIN_CLUSTERS

    def _is_smooth(self, grouping: _Grouping) -> bool:
        """Whether rows with neighbouring values of a feature agree too, as they do under a real effect."""
        column = self.columns[finest := min(grouping.columns)]
        if column.is_category or not column.is_feature:
            return False
        coarser = self._grouping(grouping.columns - {finest}, column.codes // 2)
        return _score(coarser) > 1.15 * _score(grouping)

    def _exceeds_chance(self, grouping: _Grouping) -> bool:
        """Whether the groups are more than the levels of one feature, or chance combinations of several."""
        count, columns = grouping.groups.max() + 1, self._matching(grouping)
        finest = self.columns[min(columns)]
        if finest.size <= (_SMALL_SIZE if finest.is_feature else _LARGE_SIZE):
            return True
        by_chance = len(np.unique(sum(map(self.rng.permutation, self._keys(columns)))))
        least = _MIN_EXCESS if self.rows / count <= _LARGE_SIZE else _MIN_LARGE_EXCESS
        return bool(by_chance > least * count)

    def _starts(self) -> list[_Grouping]:
        """Picks groupings to improve: the paths' best by score and by correlation, and all coarse columns."""
        scores = {
            each.columns: (_score(each), _score(each) / each.most)
            for each in filter(self._has_many_groups, self._paths())
        }
        starts = [
            *nlargest(2, scores, key=lambda columns: scores[columns][0]),
            *nlargest(2, scores, key=lambda columns: scores[columns][1]),
            frozenset(
                place for place, each in enumerate(self.columns) if each.size > self.rows / _MIN_CLUSTERS
            ),
        ]
        return [self._grouping(columns) for columns in dict.fromkeys(starts) if columns]

    def _is_clustered(self, grouping: _Grouping) -> bool:
        # Each column that the search chose was a chance to fit noise, and raises the bar.
        bar = 1 + (len(grouping.columns) - 1) / 5
        return (
            grouping.covariance > _MIN_Z * np.sqrt(bar) * grouping.error
            and grouping.correlation > _MIN_CORRELATION * bar
            and self._has_many_groups(grouping)
            and self._exceeds_chance(grouping)
            and not self._is_smooth(grouping)
        )

    def _by_id(self, place: int) -> _Grouping:
        """The groups of an ID, within years if it starts again each year."""
        alone = self._grouping(frozenset([place]))
        years = [other for other, column in enumerate(self.columns) if column.is_year]
        within = max((self._grouping(frozenset([place, year])) for year in years), key=_score, default=alone)
        return within if _score(within) > _score(alone) + alone.error / 10 else alone

    def best(self) -> _Grouping | None:
        best = max(filter(self._is_clustered, map(self._improved, self._starts())), key=_score, default=None)
        if best is None:
            # A column that is named as the ID of a case needs no evidence from the outcomes.
            named = (place for place, each in enumerate(self.columns) if _CASE_NAME.fullmatch(each.name))
            return next(filter(self._has_many_groups, map(self._by_id, named)), None)
        # Other columns may match by chance or divide a case, so an ID is the better guide.
        ids = [place for place in sorted(self._matching(best)) if not self.columns[place].is_feature]
        for place in ids[:2]:
            by_id = self._by_id(place)
            is_part = place in best.columns and self.columns[place].size <= _LARGE_SIZE
            if self._has_many_groups(by_id) and (is_part or _score(by_id) > 0.9 * _score(best)):
                return by_id
        return best


def find_clusters(
    table: pl.DataFrame, features: Sequence[str], categorical: Sequence[str], labels: Ints
) -> Clusters | None:
    """`table` holds every column but the target, since a cluster's ID is seldom among the features."""
    rows = len(labels)
    # Classes beyond the commonest four are pooled.
    members = labels[:, None] == np.argsort(-np.bincount(labels), kind="stable")[: min(labels.max(), 4)]
    centred = residuals = members - members.mean(axis=0)
    columns = []
    for column in _columns(table, features, categorical):
        if not column.is_feature and np.sum(_main_effect(column, centred) ** 2) > 0.2 * np.sum(centred**2):
            continue  # It restates the outcome, as a count of deaths does.
        residuals = residuals - _main_effect(column, residuals)
        if 1 + _MIN_CLUSTERS / rows <= column.size < rows:
            columns.append(column)
    columns.sort(key=lambda column: column.size)
    if (best := _Search(columns, residuals).best()) is None:
        return None
    return Clusters(numbered(best.groups), [columns[place].name for place in sorted(best.columns)])
