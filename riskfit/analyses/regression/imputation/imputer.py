"""Draws the missing values given one draw of the model's parameters, so that they agree with its formula.

Candidates come from the model of the predictors, and the outcome's likelihood picks among them and the
present value. That leaves the right distribution unchanged for any number of candidates, and takes in every
transform, interaction, offset and censored time as the fit itself does (Bartlett and others 2015).
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl
from numpy.random import Generator

from riskfit.analyses.regression.distributions import likelihood
from riskfit.analyses.regression.imputation.antithetic import opposite_pick
from riskfit.analyses.regression.imputation.columns import Column, column_of, expressions_of
from riskfit.analyses.regression.imputation.covariates import Covariates
from riskfit.analyses.regression.imputation.filling import Filling
from riskfit.arrays import Floats, Ints, log_sum_exp
from riskfit.draws import Draws
from riskfit.expressions.tree import names_in
from riskfit.model.build import Built
from riskfit.model.design import Design
from riskfit.model.gaps import are_defined, joint_expressions
from riskfit.model.layout import GroupTerm
from riskfit.model.matrices import Observations
from riskfit.posterior.chunks import chunks

_FEWEST_CANDIDATES, _MOST_CANDIDATES, _CANDIDATE_ROWS = 7, 16, 2000
# One unit in so many may try again with so many times the candidates, and so on.
_NARROWING, _MOST_TRIES, _FEWEST_SUITED = 6, 3, 2.0
_ROWS_AT_ONCE = 2**17
# A complete category with more levels than this enters the models as a group.
_MOST_FEATURE_LEVELS = 12
# So many rows must repeat their level's value before a column is taken to describe the levels.
_FEWEST_REPEATS = 10
_FEWEST_HELD, _BLIND_SHARE = 8, 0.75
_LOG_ZERO = -1e300


@dataclass
class _Block:
    """Columns that are imputed together: those of the rows, or those that describe a group's levels."""

    covariates: Covariates
    unit: Ints  # of each row
    complete: Floats  # units × features
    intercepts: GroupTerm | None = None  # the levels' own, in the mean
    _total: Floats | int = 0
    _sweeps: int = 0

    def usual(self, suitability: Floats) -> Floats:
        """Averages it over the sweeps. To try again on one sweep's bad luck would favour close fits."""
        self._total, self._sweeps = self._total + suitability, self._sweeps + 1
        return self._total / self._sweeps


@dataclass(frozen=True)
class _Trial:
    """Candidates for some columns' values in some rows. The first is the present one."""

    columns: Sequence[Column]
    rows: Ints
    codes: Ints  # columns × candidates × those rows
    unit: Ints  # of every row: those of one unit take the same candidate
    intercepts: GroupTerm | None  # the units' own


def _codes(column: Column, table: pl.DataFrame) -> Ints:
    return column.values.search_sorted(table.get_column(column.name).alias("")).to_numpy().astype(np.int64)


def _describes(column: Column, level: Ints) -> bool:
    known = ~column.gaps
    pairs, levels = (len(np.unique(x[known])) for x in (level * len(column.values) + column.codes, level))
    return pairs == levels and known.sum() - levels >= _FEWEST_REPEATS


def _level_means(features: Floats, level: Ints, counted: Floats) -> Floats:
    sizes = np.maximum(np.bincount(level, counted), 1)
    return np.column_stack([np.bincount(level, x * counted) / sizes for x in features.T] or [sizes * 0])


class Imputer:
    def __init__(self, built: Built, table: pl.DataFrame, first: pl.DataFrame, columns: list[Column]) -> None:
        """`table` holds the fitted rows with their gaps, and `first` has those filled in somehow."""
        design, seen = built.design, built.observations
        self._filling, self._height = Filling(built, first, columns), table.height
        gappy, expressions = {each.name for each in columns}, expressions_of(design)
        self._joint = joint_expressions(expressions, gappy)
        read = dict.fromkeys(name for node in expressions for name in names_in(node) if name in table)
        complete = [
            column_of(design, table.get_column(name))
            for name in read
            if name not in gappy and table.get_column(name).count()
        ]
        groups = {
            grouping.name: (own.level, term if grouping.intercept and recipe.parameter == "mu" else None)
            for recipe, predictor, matrices in reversed(
                [*zip(design.recipes, design.layout.predictors, seen.matrices.predictors, strict=True)]
            )
            for grouping, term, own in zip(recipe.groupings, predictor.groups, matrices.groups, strict=True)
            if not gappy.intersection(grouping.columns)
        }
        named = {name for recipe in design.recipes for each in recipe.groupings for name in each.columns}
        many = [each for each in complete if each.is_category and len(each.values) > _MOST_FEATURE_LEVELS]
        small = [each for each in complete if each.name not in {*named, *(one.name for one in many)}]
        features = np.column_stack([np.ones(table.height), *(each.features()[each.codes] for each in small)])
        starts = {each.name: _codes(each, first) for each in columns}

        self._groups, self._blocks = list(groups.values()), list[_Block]()
        for level, term in sorted(groups.values(), key=lambda each: each[0].max()):
            if own := [each for each in columns if _describes(each, level)]:
                columns = [each for each in columns if all(each is not one for one in own)]
                self._blocks.append(_of_levels(own, level, term, features, columns, starts))
        if columns:
            levels = [
                *(level for level, _ in groups.values()),
                *(x.codes + 1 for x in many if x.name not in named),
            ]
            width = features.shape[1] + sum(each.covariates.features().shape[1] for each in self._blocks)
            codes = np.stack([starts[each.name] for each in columns])
            covariates = Covariates(columns, codes, width, levels, seen.weights)
            self._blocks.append(_Block(covariates, np.arange(table.height), features))
        self._has_rows = bool(columns)  # in the last block
        of_levels = self._blocks[: len(self._blocks) - self._has_rows]
        self.has_traits = any(len(each.covariates.incomplete) for each in of_levels)
        self.most_missing = max(
            float(x.gaps.mean()) for each in self._blocks for x in each.covariates.columns
        )

    def _filled(self, rows: Ints | slice = slice(None)) -> dict[str, Ints]:
        return {
            column.name: codes[block.unit[rows]]
            for block in self._blocks
            for column, codes in zip(block.covariates.columns, block.covariates.codes, strict=True)
        }

    def completed(self) -> pl.DataFrame:
        return self._filling.table(self._filled())

    def observations(self, design: Design) -> Observations:
        return self._filling.observations(design, self._filled())

    def fork(self) -> "Imputer":
        """Returns one that starts from the same values, and goes its own way."""
        other = copy(self)
        other._blocks = [replace(block, covariates=block.covariates.fork()) for block in self._blocks]
        return other

    def sweep(
        self, design: Design, point: Draws, random: Generator, tilts: Mapping[str, Floats] | None = None
    ) -> Floats:
        """Draws every gap afresh. With `tilts` on some levels' log odds, the models stay as they are.

        It returns each row's log density of its outcome given only its known values, or NaN if all are.
        """
        densities = np.full(self._height, np.nan)
        for block in self._blocks:
            covariates, complete = block.covariates, block.complete
            if is_of_rows := self._has_rows and block is self._blocks[-1]:
                levels = (each.covariates.features()[each.unit] for each in self._blocks[:-1])
                complete = np.hstack([complete, *levels])
            if not len(covariates.incomplete):
                continue
            if tilts is None:
                covariates.update(complete, random)
                if is_of_rows:
                    self._relocate(design, point, covariates, complete, random)
            units = covariates.incomplete
            count = _candidates(int(np.isin(block.unit, units).sum()))
            for tries in range(_MOST_TRIES):
                candidates = covariates.propose(complete, units, count, tilts or {}, random)
                rows = np.flatnonzero(np.isin(block.unit, units))
                codes = candidates.codes[:, :, np.searchsorted(units, block.unit[rows])]
                trial = _Trial(covariates.columns, rows, codes, block.unit, block.intercepts)
                chosen, weights = self._choose(design, point, trial, candidates.log_weights, random)
                covariates.accept(candidates, chosen)
                suitability = _suitability(weights[1:])
                if not tries:
                    if is_of_rows:
                        densities[rows] = suitability[0] - log_sum_exp(candidates.log_weights[1:])
                    suitability = block.usual(suitability)
                if not len(units := units[_hardest(*suitability)]):
                    break
                count *= _NARROWING
        return densities

    def _relocate(
        self, design: Design, point: Draws, covariates: Covariates, complete: Floats, random: Generator
    ) -> None:
        """Where a level lacks most of a column, its imputed values hold each other fast, so move as one."""
        for (group, (level, term)), (at, column) in product(
            enumerate(self._groups), enumerate(covariates.columns)
        ):
            lacking = np.bincount(level, column.gaps)
            is_blind = (lacking >= _FEWEST_HELD) & (lacking >= _BLIND_SHARE * np.bincount(level))
            if not len(rows := np.flatnonzero(is_blind[level])):
                continue
            trial = _Trial([column], rows, np.empty(0, np.int64), level, term)

            def choose(codes: Ints, trial: _Trial = trial) -> Ints:
                return self._choose(design, point, replace(trial, codes=codes[None]), 0, random)[0]

            covariates.relocate(at, complete, group, rows, _MOST_CANDIDATES, choose, random)

    @np.errstate(all="ignore")
    def _choose(
        self, design: Design, point: Draws, trial: _Trial, log_weights: Floats | float, random: Generator
    ) -> tuple[Ints, Floats]:
        """Picks a candidate for each unit by its outcomes, and returns those with all the log weights.

        A level's rows pin down its intercept and its values only in sum. So its intercept in `point`
        makes room for each candidate, at a price in its prior, or else the values could never move.
        """
        present, place = np.unique(trial.unit[trial.rows], return_inverse=True)
        count, units = trial.codes.shape[1], len(present)
        totals, moves = np.zeros((2, count, units))
        for part in chunks(count, len(place), _ROWS_AT_ONCE):
            tried = np.arange(count)[part]
            cell, rows = (tried[:, None] * units + place).ravel(), np.tile(trial.rows, len(tried))
            now, is_defined = self._filled(rows), np.ones(len(rows), dtype=bool)
            codes = now | {
                x.name: own[part].ravel() for x, own in zip(trial.columns, trial.codes, strict=True)
            }
            if self._joint:
                is_defined = are_defined(self._joint, self._filling.table(codes, rows))
                codes = {name: np.where(is_defined, own, now[name]) for name, own in codes.items()}
            seen = self._filling.observations(design, codes, rows)
            pointwise = likelihood(design.layout, seen, np.arange(len(cell)), point.of, 1)
            predicted = pointwise.fitted.at(whole := slice(0, len(cell)))
            sums = np.bincount(cell, np.nan_to_num(predicted.eta[:, 0], neginf=0), count * units)
            moves[part] = sums.reshape(count, units)[part] / np.bincount(place)
            if trial.intercepts:
                predicted = replace(predicted, eta=predicted.eta - (moves - moves[0]).ravel()[cell, None])
            values = np.where(is_defined, np.fmax(pointwise.at(whole, predicted)[:, 0], _LOG_ZERO), _LOG_ZERO)
            totals += np.bincount(cell, values * seen.weights, count * units).reshape(count, units)
        names = [trial.intercepts.effects[0][level] for level in present] if trial.intercepts else []
        if term := trial.intercepts:
            effects = point.of(names)[:, 0] - (moves - moves[0])
            totals -= 0.5 * (effects / point.view(term.sds[0].name)[0]) ** 2
        chosen = opposite_pick(weights := np.fmax(totals, _LOG_ZERO) + log_weights, moves, random)
        for at, name in enumerate(names):
            point.view(name)[:] = effects[chosen[at], at]
        return chosen, weights


def _candidates(rows: int) -> int:
    return int(np.clip(_CANDIDATE_ROWS // rows, _FEWEST_CANDIDATES, _MOST_CANDIDATES))


def _suitability(log_weights: Floats) -> Floats:
    """From fresh candidates × units to the logs of their total weight and of their effective number."""
    totals = log_sum_exp(log_weights)
    return np.stack([totals, 2 * totals - log_sum_exp(2 * log_weights)])


def _hardest(log_totals: Floats, log_numbers: Floats) -> Ints:
    """Returns the units that their candidates suit least, unless several suit them about as well.

    An outcome may allow only a narrow range of rare values. A few candidates a round would take dozens of
    rounds to find that or to move within it, and meanwhile the row would pass for an outlier.
    """
    hard = np.flatnonzero(log_numbers < np.log(_FEWEST_SUITED))
    return np.sort(hard[log_totals[hard].argsort()[: -(-len(log_totals) // _NARROWING)]])


def _of_levels(
    own: list[Column],
    level: Ints,
    term: GroupTerm | None,
    features: Floats,
    others: list[Column],
    starts: Mapping[str, Ints],
) -> _Block:
    """A level takes the value that any of its rows has. The rest are told from the levels' averages."""
    columns, codes = [], []
    for column in own:
        known, start = np.full((2, level.max() + 1), -1)
        np.maximum.at(known, level, column.codes)
        start[level] = starts[column.name]
        columns.append(replace(column, codes=known))
        codes.append(np.where(known < 0, start, known))
    averages = [
        _level_means(each.features()[each.codes], level, (~each.gaps).astype(float)) for each in others
    ]
    complete = np.hstack([_level_means(features, level, np.ones(len(level))), *averages])
    covariates = Covariates(columns, np.stack(codes), complete.shape[1], (), np.ones(len(complete)))
    return _Block(covariates, level, complete, term)
