"""A fit, reduced to a regression with one row for each level of a group.

Near the fit the model is linear, with each row weighted by its information. Effects that touch one level
alone, such as its slopes or the groups nested in it, are integrated out as that level's noise. Effects that
levels share stay as coefficients, so that they can be estimated again without any level.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.linalg import splu

from riskfit.analyses.regression.entries import Entries
from riskfit.analyses.regression.groups.level_likelihoods import LevelRows
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader
from riskfit.model.layout import GroupTerm, Layout, Parameter, PenalisedTerm, Predictor, Prior
from riskfit.model.matrices import PooledColumns, PredictorColumns
from riskfit.model.precision import freest_directions
from riskfit.model.terms.group import covariance_roots

# Shared effects beyond these limits keep their fitted values, and their doubt counts as noise.
_MOST_COLUMNS, _FEWEST_COLUMNS, _MOST_CELLS = 150, 12, 300_000
_MOST_DIRECTIONS, _MOST_SERIES_CELLS = 60, 3_000_000
_NO_PARENT = 1e-30


@dataclass(frozen=True)
class LevelRegression:
    """A level's effect is `columns @ change + its parent's effect + loading × SD × normal + noise`.

    `change` is that in the shared coefficients since the fit, in units of their priors' scales.
    """

    columns: Floats  # levels × coefficients
    # What the priors, and the differences between rows of one level, say of `change`.
    precision: Floats
    gradient: Floats
    parent: Ints
    parent_variance: float
    loading: Floats
    noise: Floats  # variances
    effects: Floats  # at the fit
    score: Floats  # of each level's likelihood, at the fit
    information: Floats
    sd: float  # at the fit
    # The prior of the parameter that adds most to that SD, and their ratio.
    prior: Prior
    prior_ratio: float


@dataclass(frozen=True)
class _Block:
    """These columns are scaled so that their coefficients have standard normal priors."""

    columns: Entries
    fitted: Floats  # each coefficient's distance from the centre of its prior


def _root(terms: Sequence[GroupTerm], centres: DrawReader) -> Floats:
    """Returns a matrix A whose A A' is the covariance of a level's effects."""
    roots = [covariance_roots(term, centres)[:, :, 0] for term in terms]
    return roots[0] if len(roots) == 1 else block_diag(*roots)


def _effects(terms: Sequence[GroupTerm], centres: DrawReader) -> Floats:
    """Returns levels × coefficients."""
    return np.hstack([centres(names) for term in terms for names in term.effects])


def _group_block(term: GroupTerm, columns: PooledColumns, centres: DrawReader) -> _Block:
    root = _root([term], centres)
    fitted = _effects([term], centres) @ np.linalg.pinv(root).T
    return _Block(Entries.by_level(PooledColumns(columns.level, columns.values @ root)), fitted.ravel())


def _penalised_block(term: PenalisedTerm, columns: PooledColumns, centres: DrawReader) -> _Block:
    scale, matrix, fitted = (
        centres([term.sd.name]).item(),
        columns.matrix(term.levels),
        centres(term.weights)[:, 0],
    )
    if term.precision:
        # A series' other directions are quick wiggles, which hardly move the average of a level's rows.
        most = min(max(_MOST_SERIES_CELLS // len(columns.level), _FEWEST_COLUMNS), _MOST_DIRECTIONS)
        directions = freest_directions(term, centres, most)
        matrix, fitted = matrix @ directions, directions.T @ fitted / directions.power(2).sum(axis=0)
    return _Block(Entries.of(sparse.csr_array(matrix) * scale), fitted / scale)


def _prior_scale(prior: Prior, posterior_sd: float) -> float:
    if prior.is_horseshoe or prior.is_bounded:
        # These have no one scale. They hold a coefficient about as tightly as it came out, or not at all.
        return 2 * posterior_sd if prior.is_horseshoe else 100 * posterior_sd
    return min(prior.arguments[-1], 100 * posterior_sd)


def _population_blocks(
    predictor: Predictor, columns: PredictorColumns, intercepts: Sequence[Parameter], read: DrawReader
) -> list[_Block]:
    height, first, slopes = len(columns.offset), len(intercepts), Entries.of(columns.population)
    parameters = [*intercepts, *predictor.coefficients]
    sds = read([each.name for each in parameters]).std(axis=1) if parameters else []
    scales = np.array([_prior_scale(each.prior, sd) for each, sd in zip(parameters, sds, strict=True)])
    # Full columns, such as a year, are centred for the sake of precision. The others stay sparse.
    is_full = (np.bincount(slopes.columns, minlength=len(predictor.coefficients)) > height / 2) & bool(first)
    full, places = slopes.among(is_full), np.flatnonzero([*[True] * first, *is_full])
    dense = np.repeat([*[1.0] * first, *-np.array(predictor.column_means)[is_full]], height)
    dense[(first + full.columns) * height + full.rows] += full.values
    centred = Entries(np.tile(np.arange(height), len(places)), places.repeat(height), dense)
    matrix = Entries.joined([centred, slopes.where(~is_full[slopes.columns])], [0, first])
    return [_Block(matrix._replace(values=matrix.values * scales[matrix.columns]), np.zeros(len(scales)))]


def _parent(
    others: list[tuple[GroupTerm, PooledColumns]], rows: LevelRows, centres: DrawReader
) -> tuple[Ints, float, Floats]:
    """Takes from `others` the largest term that the levels are nested in. It is solved for exactly.

    Returns each level's parent, the variance of their effects, and the parent's fitted effect on each level.
    """
    for at, (term, columns) in reversed(list(enumerate(others))):
        parent = np.zeros(rows.levels, dtype=np.int64)
        parent[rows.member] = columns.level
        if (
            len(term.sds) == 1
            and (columns.values == 1).all()
            and (parent[rows.member] == columns.level).all()
        ):
            del others[at]
            variance = max(_root([term], centres).item() ** 2, _NO_PARENT)
            return parent, variance, _effects([term], centres)[parent, 0]
    return np.zeros(rows.levels, dtype=np.int64), _NO_PARENT * rows.unit**2, np.zeros(rows.levels)


def _doubt(held: Entries, rows: LevelRows, weight: Floats, averaging: Floats) -> Floats | float:
    """The variance that the effects which keep their fitted values add to each level's average."""
    if not len(held.values):
        return 0.0
    precision = 1 + np.bincount(held.columns, weight[held.rows] * held.values**2)
    places, shape = (rows.member[held.rows], held.columns), (rows.levels, len(precision))
    return sparse.csr_array((averaging[held.rows] * held.values, places), shape).power(2) @ (1 / precision)


def _dense(matrix: Floats | sparse.sparray) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _integrated(
    shared: Floats | sparse.csr_array, private: Entries, alone: int, weight: Floats, pull: Floats
) -> tuple[Floats, Floats, Floats]:
    """Generalised least squares, with the `alone` private effects integrated out by the Woodbury identity.

    Returns the precision and gradient of the shared coefficients, and the share of each row's weight left.
    """
    precision, gradient = _dense((shared.T * weight) @ shared), pull @ shared
    if not alone:
        return precision, gradient, np.ones(len(weight))
    own = private.by_rows((len(weight), alone))
    weighted = own.T
    weighted.data = own.data * weight.repeat(np.diff(own.indptr))
    solver = splu(weighted @ own + sparse.eye_array(alone, format="csc"))
    solved = solver.solve(crossed := _dense(weighted @ shared))
    share = 1 - own @ solver.solve(private.totals(weight, alone))
    return precision - crossed.T @ solved, gradient - private.totals(pull, alone) @ solved, share


def level_regression(
    layout: Layout,
    predictor: Predictor,
    columns: PredictorColumns,
    names: Collection[str],
    rows: LevelRows,
    read: DrawReader,
    centres: DrawReader,
) -> LevelRegression:
    """`names` are those that the group has in the terms, and `centres` reads one value for each parameter."""
    score, weight = rows.slopes()
    information = np.maximum(rows.totals(weight), 1e-9 / rows.unit**2)
    pairs = sorted(zip(predictor.groups, columns.groups, strict=True), key=lambda pair: len(pair[0].levels))
    own = [pair for pair in pairs if pair[0].group in names]
    others = [pair for pair in pairs if pair[0].group not in names]
    parent, parent_variance, parent_effects = _parent(others, rows, centres)

    # One SD is estimated again: that of a level's effect on the average row. Its other effects are noise.
    terms, values = [term for term, _ in own], np.hstack([each.values for _, each in own])
    root, average = _root(terms, centres), weight @ values / weight.sum()
    average = average if average.any() else np.ones_like(average)
    along = root @ root.T @ average
    loading = rows.totals(weight * (values @ along)) / information / (average @ along)
    size = np.sqrt(np.mean(loading**2)) or 1.0
    sd, sds = float(size * np.sqrt(average @ along)), [each for term in terms for each in term.sds]
    main = int(np.argmax(np.abs(average) * np.linalg.norm(root, axis=1)))
    own_effects = sum((each.values * _effects([term], centres)[each.level]).sum(axis=1) for term, each in own)

    is_ordered = predictor.parameter == "mu" and layout.thresholds
    intercepts = layout.thresholds[:1] if is_ordered else [predictor.intercept] if predictor.intercept else []
    blocks = _population_blocks(predictor, columns, intercepts, read)
    penalised = zip(predictor.penalised, columns.penalised, strict=True)
    blocks += [_penalised_block(*pair, centres) for pair in penalised]
    blocks += [_group_block(*pair, centres) for pair in others]
    starts = np.cumsum([0, *(len(block.fitted) for block in blocks)]).tolist()
    matrix = Entries.joined([block.columns for block in blocks], starts[:-1])
    matrix, fitted = matrix.where(matrix.values != 0), np.concatenate([block.fitted for block in blocks])

    pooled = matrix.where(matrix.columns >= starts[1])
    touched, one_level = rows.member[pooled.rows], np.zeros(len(fitted), dtype=np.int64)
    one_level[pooled.columns] = touched
    is_shared = np.bincount(pooled.columns, touched != one_level[pooled.columns], len(fitted)) > 0
    is_shared[: starts[1]] = True
    most = np.clip(_MOST_CELLS // rows.levels, _FEWEST_COLUMNS, _MOST_COLUMNS)
    is_kept = is_shared & (is_shared.cumsum() <= most)
    shared, held, private = map(matrix.among, (is_kept, is_shared & ~is_kept, ~is_shared))
    del blocks, matrix, pooled, touched  # each can be as large as the design
    height, kept, alone = len(weight), int(is_kept.sum()), int((~is_shared).sum())
    effects = own_effects + private.times(fitted[~is_shared], height)
    if (values != values[:1]).any():
        slopes = (values - loading[rows.member, None] * average) @ root
        private = Entries.joined([private, Entries.by_level(PooledColumns(rows.member, slopes))], [0, alone])
        alone += rows.levels * slopes.shape[1]

    design, pull = shared.as_matrix((height, kept)), weight * effects + score
    precision, gradient, share = _integrated(design, private, alone, weight, pull)
    total = np.maximum(rows.totals(share * weight), 1e-12 * information)
    averaging, estimates = share * weight / total[rows.member], rows.totals(share * pull) / total
    means = _dense(PooledColumns(rows.member, averaging[:, None]).matrix(rows.levels).T @ design)
    within, scores = precision - (means.T * total) @ means, rows.totals(score)
    gradient -= means.T @ (total * estimates)
    return LevelRegression(
        columns=means,
        precision=within + np.eye(kept),
        gradient=gradient - fitted[is_kept],
        parent=parent,
        parent_variance=parent_variance,
        loading=loading / size,
        noise=np.maximum(1 / total - 1 / information, 0) + _doubt(held, rows, weight, averaging),
        effects=estimates - scores / information + parent_effects,
        score=scores,
        information=information,
        sd=sd,
        prior=sds[main].prior,
        prior_ratio=float(np.linalg.norm(root[main]) / sd),
    )
