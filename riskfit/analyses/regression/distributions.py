"""Works out each row's distribution under each draw, a chunk of rows at a time.

Where the rows use more effects than fit in memory, their draws are read for a window of rows at a time. Rows
in any order give the same figures, but those in `reading_order` read each effect only once.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from threading import Lock
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import sparse

from riskfit.analyses.regression.entries import Entries
from riskfit.arrays import Floats, Ints, renumbered
from riskfit.draws import DrawReader
from riskfit.engine.cores import cores
from riskfit.engine.sparse import entry_rows
from riskfit.model.censoring.bounds import Bounds, log_likelihood
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family, Predicted
from riskfit.model.layout import GroupTerm, Layout, PooledTerm, Predictor
from riskfit.model.matrices import Matrices, PooledColumns, PredictorColumns, select_rows
from riskfit.model.terms.group import new_level_effects
from riskfit.model.terms.kinds import KINDS
from riskfit.model.terms.term import NewEffects, Seeds
from riskfit.posterior.chunks import chunks, map_pieces

# A window holds so many parameters × draws, and rows that need only a few windows are read whole.
# glibc maps any block over 32 MiB afresh, and the page faults would take as long as the reading.
_WINDOW_CELLS, _WHOLE_WINDOWS = 4_000_000, 6
_USES_AHEAD = 256  # of each parameter of a window, which bounds the search for its end
# A cell of a dense product is about this many times quicker than one of a sparse product.
_DENSE_GAIN = 6
_FEWEST_SHARED, MOST_THREADS = 8, 4


Piece = TypeVar("Piece")
Done = TypeVar("Done")


def in_threads(work: Callable[[Piece], Done], pieces: Sequence[Piece]) -> Iterator[Done]:
    """Does as `map_pieces`, on the cores that are free. `work` may overflow on the way to a right answer."""
    quiet = np.errstate(all="ignore")(work)
    if len(pieces) < _FEWEST_SHARED:
        yield from map_pieces(quiet, pieces)
        return
    with cores(MOST_THREADS) as threads:
        yield from map_pieces(quiet, pieces, threads)


def largest_term(matrices: Matrices) -> Ints:
    """Each row's level in the term that has the most."""
    levels = [each.level for predictor in matrices.predictors for each in predictor.pooled]
    return max(levels, key=lambda each: each.max(initial=0), default=np.zeros(len(matrices.trials), np.int64))


def reading_order(matrices: Matrices, rows: Ints) -> Ints:
    """The order in which to work these rows out, so that neighbours share their effects."""
    return np.argsort(largest_term(matrices)[rows], kind="stable")


def touched_sets(factors: sparse.csc_array, rows: slice) -> tuple[Ints, sparse.csc_array]:
    """Gives the sets that these rows add to, and that part of `factors`, which is sets × rows."""
    edges = factors.indptr[rows.start : rows.stop + 1]
    touched, local = renumbered(factors.indices[edges[0] : edges[-1]])
    shares = factors.data[edges[0] : edges[-1]]
    return touched, sparse.csc_array((shares, local, edges - edges[0]), (len(touched), len(edges) - 1))


class _Window(NamedTuple):
    rows: range
    columns: sparse.csr_array  # those rows × the parameters that they use
    draws: Floats  # those parameters × draws

    def product(self, rows: range, is_batched: bool) -> Floats:
        columns = self.columns
        edges = columns.indptr[rows.start - self.rows.start : rows.stop - self.rows.start + 1]
        used, values = columns.indices[edges[0] : edges[-1]], columns.data[edges[0] : edges[-1]]
        if not is_batched:
            distinct = np.flatnonzero(np.bincount(used))
            if len(distinct) * len(rows) <= _DENSE_GAIN * len(used):
                dense = np.zeros((len(rows), len(distinct)))
                dense[np.arange(len(rows)).repeat(np.diff(edges)), distinct.searchsorted(used)] = values
                return dense @ self.draws.take(distinct, axis=0)
        if rows != self.rows:
            columns = sparse.csr_array((values, used, edges - edges[0]), (len(rows), columns.shape[1]))
        # A sparse product sums each row alone, so a row's value is the same to the last bit in any batch.
        return columns @ self.draws


@dataclass(frozen=True)
class _LinearPredictor:
    columns: sparse.csr_array  # rows × parameters
    names: Sequence[str]
    read: DrawReader
    count: int  # of draws
    offset: Floats
    new_levels: tuple[NewEffects, ...]
    largest_term: slice  # the parameters of the pooled term that has the most
    # The last two, since threads work a little out of step.
    _windows: deque[_Window] = field(default_factory=lambda: deque(maxlen=2))
    _lock: Lock = field(default_factory=Lock)

    def draws_of(self, names: Sequence[str]) -> Floats:
        return np.ascontiguousarray(self.read(names)) if names else np.empty((0, self.count))

    @property
    def _is_read_whole(self) -> bool:
        return len(self.names) * self.count <= _WHOLE_WINDOWS * _WINDOW_CELLS

    def window_end(self, rows: range) -> int:
        """How far a window may reach that starts with these rows."""
        if self._is_read_whole:
            return len(self.offset)
        starts, most = self.columns.indptr, max(_WINDOW_CELLS // self.count, 1)
        ahead = self.columns.indices[starts[rows.start] :][: _USES_AHEAD * most]
        firsts = np.sort(np.unique(ahead, return_index=True)[1])
        end = starts[rows.start] + (firsts[most] if len(firsts) > most else len(ahead))
        return max(rows.stop, int(np.searchsorted(starts, end, "right")) - 1)

    def _window_from(self, rows: range) -> _Window:
        if self._is_read_whole or len(rows) == len(self.offset):
            return _Window(range(len(self.offset)), self.columns, self.draws_of(self.names))
        rows = range(rows.start, self.window_end(rows))
        part = self.columns[rows.start : rows.stop]
        used, local = renumbered(part.indices)
        columns = sparse.csr_array((part.data, local, part.indptr), (len(rows), len(used)))
        return _Window(rows, columns, self.draws_of([self.names[at] for at in used.tolist()]))

    def window(self, rows: range) -> _Window:
        with self._lock:
            for window in self._windows:
                if window.rows.start <= rows.start and rows.stop <= window.rows.stop:
                    return window
            if len(self._windows) == self._windows.maxlen:
                self._windows.popleft()
            self._windows.append(self._window_from(rows))
            return self._windows[-1]

    def at(self, rows: slice, is_batched: bool) -> Floats:
        span = range(len(self.offset))[rows]
        eta = self.window(span).product(span, is_batched)
        for effects in self.new_levels:
            eta += effects(rows)
        if self.offset[rows].any():
            eta += self.offset[rows, None]
        return eta

    def under(self, draws: slice) -> Floats:
        """Returns draws × rows for a few draws, and fitted levels alone."""
        whole = self.window(range(len(self.offset)))
        return np.add((whole.columns @ whole.draws[:, draws]).T, self.offset, order="C")


@dataclass(frozen=True)
class Distributions:
    family: Family
    link: str
    draws: int
    trials: Floats
    predictors: Mapping[str, _LinearPredictor]
    constants: Mapping[str, Floats]  # on the scale of their links
    thresholds: Floats
    knots: tuple[float, ...]

    def under(self, layout: Layout, read: DrawReader, draws: int) -> "Distributions":
        """The same rows under other draws. None of them may have a new level."""
        predictors = {
            name: replace(each, read=read, count=draws, _windows=deque(maxlen=2))
            for name, each in self.predictors.items()
        }
        return _distributions(layout, self.trials, predictors, read, draws)

    def chunks(self) -> list[slice]:
        return chunks(len(self.trials), self.draws)

    def at(self, rows: slice, is_batched: bool = False) -> Predicted:
        """rows × draws. With `is_batched`, a row's figures do not depend on the others, even in rounding."""
        extras = {name: predictor.at(rows, is_batched) for name, predictor in self.predictors.items()}
        eta = extras.pop("mu")
        return Predicted(
            self.link, eta, {**extras, **self.constants}, self.trials[rows, None], self.thresholds, self.knots
        )


class _Block(NamedTuple):
    """Some parameters, and the cells of their columns. Stacking scipy's own blocks costs milliseconds."""

    names: Sequence[str]
    rows: Ints
    columns: Ints
    values: Floats


def _population(predictor: Predictor, matrix: sparse.csr_array) -> _Block:
    used, local = renumbered(matrix.indices)
    names = [predictor.coefficients[position].name for position in used]
    return _Block(names, entry_rows(matrix), local, matrix.data)


def _fitted_effects(term: PooledTerm, columns: PooledColumns) -> _Block:
    effects = term.effects
    rows = np.flatnonzero(columns.level < len(effects[0]))
    used, position = renumbered(columns.level[rows])
    width = len(effects)
    names = [by_level[level] for level in used.tolist() for by_level in effects]
    places = (position[:, None] * width + np.arange(width)).ravel()
    return _Block(names, np.repeat(rows, width), places, columns.values[rows].ravel())


def _side_by_side(blocks: Sequence[_Block], height: int) -> sparse.csr_array:
    *starts, width = accumulate((len(block.names) for block in blocks), initial=0)
    rows = np.concatenate([block.rows for block in blocks])
    columns = np.concatenate([block.columns + start for block, start in zip(blocks, starts, strict=True)])
    values = np.concatenate([block.values for block in blocks])
    matrix = Entries(rows, columns, values).by_rows((height, width))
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
    ends = pairwise(accumulate(len(block.names) for block in blocks))
    largest = max(ends, key=lambda each: each[1] - each[0], default=(0, 0))
    if predictor.intercept:
        first = np.zeros(height, dtype=np.int64)
        blocks.append(_Block([predictor.intercept.name], np.arange(height), first, np.ones(height)))
    names = [name for block in blocks for name in block.names]
    new = (_new_effects(term, pooled, read, seeds) for term, pooled in terms if pooled.new_levels)
    return _LinearPredictor(
        _side_by_side(blocks, height),
        names,
        read,
        draws,
        columns.offset,
        tuple(filter(None, new)),
        slice(*largest),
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
    seeds = Seeds(new_group_seed, new_group_seed if new_period_seed is None else new_period_seed)
    predictors = {
        predictor.parameter: _linear_predictor(predictor, columns, read, draws, without, seeds)
        for predictor, columns in zip(layout.predictors, matrices.predictors, strict=True)
    }
    return _distributions(layout, matrices.trials, predictors, read, draws)


def _distributions(
    layout: Layout, trials: Floats, predictors: Mapping[str, _LinearPredictor], read: DrawReader, draws: int
) -> Distributions:
    family = FAMILIES[layout.family]
    constants = {each.name: family.on_link(each.name, read([each.name])[0]) for each in layout.constants}
    thresholds = read([each.name for each in layout.thresholds]) if layout.thresholds else np.empty(0)
    return Distributions(family, layout.link, draws, trials, predictors, constants, thresholds, layout.knots)


class ObservedRows(Protocol):
    """Rows with their outcomes: a fit's observations, or a sample of them."""

    @property
    def matrices(self) -> Matrices: ...
    @property
    def response(self) -> Floats: ...
    @property
    def bounds(self) -> Bounds | None: ...


@dataclass(frozen=True)
class Likelihood:
    """The one pointwise log-likelihood, for LOO, cross-validation, checks and sensitivity alike."""

    fitted: Distributions
    response: Floats
    bounds: Bounds | None

    @np.errstate(all="ignore")
    def at(self, rows: slice, predicted: Predicted | None = None) -> Floats:
        """rows × draws, for one observation of each row. `predicted` stands in for their distributions."""
        y, bounds = self.response[rows, None], self.bounds and self.bounds[rows, None]
        return log_likelihood(self.fitted.family, y, bounds, predicted or self.fitted.at(rows))


def likelihood(
    layout: Layout, observed: ObservedRows, rows: Ints, read: DrawReader, draws: int
) -> Likelihood:
    """Prepares the log-likelihood of the chosen rows, in their order."""
    fitted = distributions(layout, select_rows(observed.matrices, rows), read, draws)
    return Likelihood(fitted, observed.response[rows], observed.bounds and observed.bounds[rows])
