"""Works out each row's distribution under each draw, a chunk of rows at a time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family, Predicted
from riskfit.model.families.links import LINKS
from riskfit.model.layout import GroupTerm, Layout, PooledTerm, Predictor
from riskfit.model.matrices import Matrices, PooledColumns, PredictorColumns, select_rows
from riskfit.model.terms.group import new_level_effects
from riskfit.model.terms.kinds import KINDS
from riskfit.model.terms.term import NewEffects, Seeds
from riskfit.posterior.chunks import chunks

# A constant stored as exactly 0 or 1 would be infinite on its link's scale. Its exponential is still finite.
_LINK_LIMIT = 700


@dataclass(frozen=True)
class _LinearPredictor:
    columns: sparse.csr_array  # rows × parameters
    draws: Floats  # parameters × draws
    offset: Floats
    new_levels: tuple[NewEffects, ...]

    def at(self, rows: slice) -> Floats:
        # A sparse product sums each row alone, so a row's value is the same to the last bit in any batch.
        is_whole = rows == slice(0, len(self.offset))
        eta = (self.columns if is_whole else self.columns[rows]) @ self.draws
        for effects in self.new_levels:
            eta += effects(rows)
        if self.offset[rows].any():
            eta += self.offset[rows, None]
        return eta


@dataclass(frozen=True)
class Distributions:
    family: Family
    link: str
    draws: int
    trials: Floats
    predictors: Mapping[str, _LinearPredictor]
    constants: Mapping[str, Floats]  # on the scale of their links
    thresholds: Floats

    def chunks(self) -> list[slice]:
        return chunks(len(self.trials), self.draws)

    def at(self, rows: slice) -> Predicted:
        """rows × draws."""
        extras = {name: predictor.at(rows) for name, predictor in self.predictors.items()}
        eta = extras.pop("mu")
        return Predicted(
            self.link, eta, {**extras, **self.constants}, self.trials[rows, None], self.thresholds
        )


class _Block(NamedTuple):
    """Some parameters, and the cells of their columns. Stacking scipy's own blocks costs milliseconds."""

    names: Sequence[str]
    rows: Ints
    columns: Ints
    values: Floats


def _population(predictor: Predictor, matrix: sparse.csr_array) -> _Block:
    used = np.flatnonzero(np.bincount(matrix.indices))
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    names = [predictor.coefficients[position].name for position in used]
    return _Block(names, rows, np.searchsorted(used, matrix.indices), matrix.data)


def _fitted_effects(term: PooledTerm, columns: PooledColumns) -> _Block:
    effects = term.effects
    rows = np.flatnonzero(columns.level < len(effects[0]))
    used, position = np.unique(columns.level[rows], return_inverse=True)
    width = len(effects)
    names = [by_level[level] for level in used for by_level in effects]
    places = (position[:, None] * width + np.arange(width)).ravel()
    return _Block(names, np.repeat(rows, width), places, columns.values[rows].ravel())


def _side_by_side(blocks: Sequence[_Block], height: int) -> sparse.csr_array:
    *starts, width = accumulate((len(block.names) for block in blocks), initial=0)
    rows = np.concatenate([block.rows for block in blocks])
    columns = np.concatenate([block.columns + start for block, start in zip(blocks, starts, strict=True)])
    values, order = np.concatenate([block.values for block in blocks]), rows.argsort(kind="stable")
    row_starts = np.bincount(rows + 1, minlength=height + 1).cumsum()
    matrix = sparse.csr_array((values[order], columns[order], row_starts), (height, width))
    matrix.sort_indices()
    return matrix


def _new_effects(
    term: PooledTerm, columns: PooledColumns, read: DrawReader, seeds: Seeds
) -> NewEffects | None:
    if isinstance(term, GroupTerm):
        return None if seeds.groups is None else new_level_effects(term, columns, read, seeds.groups)
    penalty = KINDS[term.form].penalty
    assert penalty
    assert penalty.new_effects
    return penalty.new_effects(term, columns, read, seeds)


def _linear_predictor(
    predictor: Predictor,
    columns: PredictorColumns,
    read: DrawReader,
    draws: int,
    without: Collection[str],
    seeds: Seeds,
) -> _LinearPredictor:
    terms = [
        (term, pooled)
        for term, pooled in zip(predictor.pooled, columns.pooled, strict=True)
        if not (isinstance(term, GroupTerm) and term.group in without)
    ]
    height = len(columns.offset)
    blocks = [_population(predictor, columns.population), *(_fitted_effects(*pair) for pair in terms)]
    if predictor.intercept:
        first = np.zeros(height, dtype=np.int64)
        blocks.append(_Block([predictor.intercept.name], np.arange(height), first, np.ones(height)))
    names = [name for block in blocks for name in block.names]
    new = (_new_effects(term, pooled, read, seeds) for term, pooled in terms if pooled.new_levels)
    return _LinearPredictor(
        _side_by_side(blocks, height),
        np.ascontiguousarray(read(names)) if names else np.empty((0, draws)),
        columns.offset,
        tuple(filter(None, new)),
    )


def distributions(
    layout: Layout,
    matrices: Matrices,
    read: DrawReader,
    draws: int,
    without: Collection[str] = (),
    new_group_seed: int | None = None,
    new_period_seed: int | None = None,
) -> Distributions:
    """Prepares the rows. Groups in `without` have effects of zero, as do new ones unless given a seed.

    New periods are drawn from their own seed, or else the groups'. With neither, they have no shocks.
    """
    family = FAMILIES[layout.family]
    seeds = Seeds(new_group_seed, new_group_seed if new_period_seed is None else new_period_seed)
    links = {extra.name: LINKS[extra.link] for extra in family.extras}
    with np.errstate(divide="ignore"):
        constants = {
            constant.name: links[constant.name]
            .forward(read([constant.name])[0])
            .clip(-_LINK_LIMIT, _LINK_LIMIT)
            for constant in layout.constants
        }
    predictors = {
        predictor.parameter: _linear_predictor(predictor, columns, read, draws, without, seeds)
        for predictor, columns in zip(layout.predictors, matrices.predictors, strict=True)
    }
    thresholds = read([each.name for each in layout.thresholds]) if layout.thresholds else np.empty(0)
    return Distributions(family, layout.link, draws, matrices.trials, predictors, constants, thresholds)


class ObservedRows(Protocol):
    """Rows with their outcomes: a fit's observations, or a sample of them."""

    @property
    def matrices(self) -> Matrices: ...
    @property
    def response(self) -> Floats: ...


@dataclass(frozen=True)
class Likelihood:
    """The one pointwise log-likelihood, for LOO, cross-validation, checks and sensitivity alike."""

    fitted: Distributions
    response: Floats

    @np.errstate(all="ignore")
    def at(self, rows: slice, predicted: Predicted | None = None) -> Floats:
        """rows × draws, for one observation of each row. `predicted` stands in for their distributions."""
        return self.fitted.family.log_density(self.response[rows, None], predicted or self.fitted.at(rows))


def likelihood(
    layout: Layout, observed: ObservedRows, rows: Ints, read: DrawReader, draws: int
) -> Likelihood:
    """Prepares the log-likelihood of the chosen rows, in their order."""
    fitted = distributions(layout, select_rows(observed.matrices, rows), read, draws)
    return Likelihood(fitted, observed.response[rows])
