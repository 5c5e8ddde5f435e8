"""The log-likelihood of many rows under every draw, and the leave-one-out score that a fit stores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.regression.distributions import in_threads, likelihood
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.engine.pointwise import Bound, Pointwise
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, distinct_observations, informative, select_rows
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.posterior.loo import Fingerprint, digest, pointwise_frame

# A piece of LOO takes no room, and is long so that its thread seldom waits for the interpreter.
_CELLS_A_PIECE, _CELLS_LEFT_OUT = 2**19, 2**20
_FEW_PIECES = 6
# Single precision errs by about 1e-7 for each observation, and equal observations err alike.
_MOST_ALIKE_IN_SINGLE = 1000


def _bound(
    layout: Layout, observations: Observations, rows: Ints, draws: Draws
) -> tuple[Bound, Ints, Floats]:
    """Gives the rows in the kernel's best order, that order, and what the kernel leaves out of each."""
    mean, *others = observations.matrices.predictors
    levels = [term.level[rows] for term in mean.groups]
    counts = observations.matrices.trials[rows], observations.response[rows]
    # Rows that are alike in the other parameters' columns have the same sum of them.
    alike = [(each.population @ np.sqrt(np.arange(each.population.shape[1]) + 2))[rows] for each in others]
    by_count = counts[::-1] if FAMILIES[layout.family].is_discrete else counts[:1]
    order = np.lexsort([*sorted(levels, key=np.max), *alike, *by_count])
    chosen = replace(
        observations,
        matrices=select_rows(observations.matrices, rows[order]),
        response=observations.response[rows[order]],
        weights=np.ones(len(rows)),
        bounds=observations.bounds and observations.bounds[rows[order]],
    )
    pointwise, whole = Pointwise(layout, chosen), slice(0, len(rows))
    # What the kernel leaves out is the same under any draw, so the family's density at one gives it.
    means = draws.means()
    exact = likelihood(layout, chosen, np.arange(len(rows)), means.of, 1).at(whole)[:, 0]
    return pointwise.under(draws), order, exact - pointwise.under(means).at(whole)[0]


def reduce_log_likelihoods(
    reduce: Callable[[Any], Floats],
    layout: Layout,
    observations: Observations,
    rows: Ints,
    draws: Draws,
    threads: int = 1,
) -> Floats:
    """Returns figures × rows, where the first figure is a log density. Each row must add to the likelihood.

    `reduce` is given rows × draws of log-likelihoods less each row's largest, which its first figure regains.
    They are in single precision, unless a row stands for many observations.
    """
    if not len(rows):
        return reduce(np.empty((0, draws.count)))
    bound, order, constants = _bound(layout, observations, rows, draws)
    is_heavy = observations.weights[rows][order] > _MOST_ALIKE_IN_SINGLE

    @np.errstate(all="ignore")
    def of_piece(piece: slice) -> Floats:
        largest, below = bound.at(piece)
        figures = reduce(below.astype(float) if is_heavy[piece].any() else below)
        figures[0] += largest + constants[piece]
        return figures

    pieces = chunks(len(rows), draws.count, _CELLS_A_PIECE)
    return np.concatenate(list(map_pieces(of_piece, pieces, threads)), axis=1)[:, np.argsort(order)]


def mean_likelihoods(
    layout: Layout, observations: Observations, rows: Ints, draws: Draws, threads: int
) -> Floats:
    """Returns the two figures of `Bound.means` × rows. Each row must add to the likelihood."""
    if not len(rows):
        return np.empty((2, 0))
    bound, order, constants = _bound(layout, observations, rows, draws)
    pieces = chunks(len(rows), draws.count, _CELLS_LEFT_OUT)
    figures = np.concatenate(list(map_pieces(bound.means, pieces, threads)), axis=1)
    figures[0] += constants
    return figures[:, np.argsort(order)]


def total_log_likelihood(
    layout: Layout, observations: Observations, rows: Ints, weights: Floats, draws: Draws
) -> Floats:
    """Returns each draw's weighted sum over the rows, each of which must add to the likelihood."""
    bound, order, constants = _bound(layout, observations, rows, draws)
    weights = weights[order]

    def of_piece(piece: slice) -> Floats:
        largest, below = bound.at(piece)
        shared: Floats = weights[piece] @ (largest + constants[piece])
        return shared + (weights[piece].astype(np.float32) @ below).astype(float)

    return sum(in_threads(of_piece, chunks(len(rows), draws.count, _CELLS_A_PIECE)), np.zeros(draws.count))


def prepared_loo(layout: Layout, observations: Observations, draws: Draws) -> Callable[[int], pl.DataFrame]:
    """Does the part of LOO that holds the interpreter. The rest takes a number of threads."""
    sorts, counted = distinct_observations(observations)[1], informative(observations)
    _, first, position = np.unique(sorts[counted], return_index=True, return_inverse=True)
    bound, order, constants = _bound(layout, observations, np.flatnonzero(counted)[first], draws)

    def pointwise(threads: int) -> pl.DataFrame:
        pieces = chunks(len(first), draws.count, _CELLS_LEFT_OUT)
        # The checks run meanwhile. Where they are the longer work, they are left a core.
        threads -= len(pieces) <= _FEW_PIECES
        scored = np.concatenate(list(map_pieces(bound.left_out, pieces, threads)), axis=1)
        scored[0] += constants
        figures = np.tile([[0], [0], [np.nan]], len(counted))
        figures[:, counted] = scored[:, np.argsort(order)[position]]
        return pointwise_frame(observations.rows, figures, observations.weights * counted)

    return pointwise


def fingerprint(design: Design, observations: Observations, clusters: Ints | None = None) -> Fingerprint:
    family, bounds = FAMILIES[design.layout.family], observations.bounds
    return Fingerprint(
        rows=digest(observations.rows),
        response=digest(np.stack([bounds.lower, bounds.upper]) if bounds else observations.response),
        weights=digest(observations.weights),
        measure="mass" if family.is_discrete else "density",
        trials=digest(observations.matrices.trials) if family.has_trials else None,
        design=None if clusters is None else digest(clusters),
        shift=repr(sorted(design.spec.missing_shift.items())) if design.spec.missing_shift else None,
        sees_future=any(each.series for each in design.variables.values()),
    )
