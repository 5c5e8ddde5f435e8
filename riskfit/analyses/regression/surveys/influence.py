"""How far each row moves each estimate, by the infinitesimal jackknife (Giordano and Broderick 2023).

The slope of a posterior mean in a row's weight is the parameter's posterior covariance with that row's log-
likelihood. So any family and any term has one, with no derivative to work out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from riskfit.analyses.regression.distributions import likelihood, reading_order
from riskfit.analyses.regression.free_scale import shared_links, shared_names
from riskfit.analyses.regression.loo import reduce_log_likelihoods
from riskfit.analyses.regression.sample import few_of
from riskfit.analyses.regression.sensitivity.power_scaling import intercept_shifts
from riskfit.arrays import Floats, Ints, Singles
from riskfit.draws import Draws
from riskfit.engine.cores import cores
from riskfit.model.layout import Layout, PooledTerm
from riskfit.model.matrices import Observations, PooledColumns, distinct_observations, informative
from riskfit.model.survey import Clusters

_DRAWS_FOR_LEVELS = 400


@dataclass(frozen=True)
class LevelVariances:
    """The sampling variance of the effects of one term's levels."""

    term: PooledTerm
    assumed: Floats  # as the weighted likelihood has it; coefficients × levels
    by_rows: Floats  # with these weights, were the rows drawn singly
    by_clusters: Floats

    @property
    def design_effect(self) -> float:
        return float(max(self.by_rows.sum(), self.by_clusters.sum()) / self.assumed.sum())


@dataclass(frozen=True)
class Influence:
    """`observations` has the weights that `draws` were fitted with."""

    layout: Layout
    observations: Observations
    clusters: Clusters
    draws: Draws

    @cached_property
    def names(self) -> list[str]:
        return [name for name in shared_names(self.layout) if float(np.ptp(self.draws.view(name))) > 0]

    @cached_property
    def values(self) -> Floats:
        """names × draws, each on an unbounded scale, and with intercepts at the columns' means."""
        links, shifts = shared_links(self.layout), intercept_shifts(self.layout, self.draws.of)
        rows = zip(self.names, self.draws.of(self.names), strict=True)
        return np.stack(
            [(links[name].forward(x) if name in links else x) + shifts.get(name, 0) for name, x in rows]
        )

    @cached_property
    def _centred(self) -> Floats:
        return np.asarray(self.values - self.values.mean(axis=1, keepdims=True))

    @cached_property
    def root(self) -> Floats:
        """Its product with its transpose is the covariance of `values`."""
        return np.asarray(np.linalg.qr(self._centred.T / np.sqrt(self.draws.count), mode="r")).T

    @cached_property
    def standard(self) -> Floats:
        """The draws in coordinates of unit variance, which all else here is in."""
        return np.asarray(np.linalg.solve(self.root, self._centred), dtype=float)

    @cached_property
    def weights(self) -> Floats:
        return self.observations.weights * informative(self.observations)

    @cached_property
    def _sorts(self) -> tuple[Ints, Ints]:
        """One row of each set of equal rows that count, and each row's position among those."""
        counted, seen = np.flatnonzero(self.weights), self.observations
        sorts = distinct_observations(seen)[1][counted]
        _, first, among = np.unique(sorts, return_index=True, return_inverse=True)
        position = np.zeros(len(self.weights), dtype=np.int64)
        position[counted] = among
        return counted[first], position

    @cached_property
    def _figures(self) -> Floats:
        standard = np.ascontiguousarray(self.standard.T / self.draws.count, dtype=np.float32)

        def reduce(below: Singles) -> Floats:
            density = np.log(np.exp(below).mean(axis=1), dtype=float)
            below -= below.mean(axis=1, keepdims=True)
            return np.vstack([density, np.vecdot(below, below) / below.shape[1], (below @ standard).T])

        with cores() as threads:
            return reduce_log_likelihoods(
                reduce, self.layout, self.observations, self._sorts[0], self.draws, threads
            )

    def _summed(self, weights: Floats) -> Floats:
        """Returns the sum over rows of the products of their influences."""
        own, (first, position) = self._figures[2:], self._sorts
        return np.asarray(own * np.bincount(position, weights, len(first)) @ own.T)

    @cached_property
    def assumed(self) -> Floats:
        """The sampling covariance as the weighted likelihood has it, which takes a weight for a frequency."""
        return self._summed(self.weights)

    @cached_property
    def by_rows(self) -> Floats:
        """The sampling covariance with these weights, were the rows drawn singly."""
        return self._summed(self.weights**2)

    @cached_property
    def of_clusters(self) -> Floats:
        """Each cluster's whole influence, as clusters × coordinates."""
        first, position = self._sorts
        totals = self.clusters.totals(self.observations.rows, self.weights, position, len(first))
        return np.asarray(totals @ self._figures[2:].T)

    @cached_property
    def deviations(self) -> Floats:
        return self.clusters.deviations(self.of_clusters)

    def left_out(self) -> tuple[Floats, Floats]:
        """Returns each row's log predictive density, and how far it would fall without the row's cluster.

        This is the design's form of WAIC, after Lumley and Scott (2015).
        """
        position, cluster = self._sorts[1], self.clusters.of_row[self.observations.rows]
        density, variance, *own = self._figures
        shared = sum(
            each[position] * moves[cluster] for each, moves in zip(own, self.deviations.T, strict=True)
        )
        # What the shared parameters leave of a row's variance is owed to its levels' effects.
        rest = np.maximum(variance - np.square(own).sum(axis=0), 0)[position] * self.weights
        return density[position] * (self.weights > 0), (shared + rest) * (self.weights > 0)

    def unshared(self, effects: Floats, chosen: Ints | slice = slice(None)) -> tuple[Floats, Floats]:
        """Splits the effects' chosen draws into their slopes on `standard`, and what those leave."""
        standard, centred = self.standard[:, chosen], effects - effects.mean(axis=1, keepdims=True)
        slopes = centred @ standard.T / standard.shape[1]
        return slopes, centred - slopes @ standard

    def levelled_terms(self) -> Iterator[tuple[PooledTerm, PooledColumns]]:
        for predictor, columns in zip(
            self.layout.predictors, self.observations.matrices.predictors, strict=True
        ):
            pairs = zip(predictor.pooled, columns.pooled, strict=True)
            yield from ((term, own) for term, own in pairs if len(term.effects[0]) > 1)

    def of_levels(self) -> list[LevelVariances]:
        """Works out each row's influence on the effects of its own levels."""
        if not (terms := list(self.levelled_terms())):
            return []
        (first, position), seen = self._sorts, self.observations
        order, count = reading_order(seen.matrices, first), min(_DRAWS_FOR_LEVELS, self.draws.count)
        read = few_of(self.draws, count)
        pointwise = likelihood(self.layout, seen, first[order], read, count)
        basis = np.linalg.qr(np.column_stack([np.ones(count), read(self.names).T]))[0][:, : count // 4]
        left = [[(x := read(names)) - x @ basis @ basis.T for names in term.effects] for term, _ in terms]
        own = [np.empty((len(each), len(first))) for each in left]
        for chunk in pointwise.fitted.chunks():
            values, at = pointwise.at(chunk), order[chunk]
            for (_, columns), effects, found in zip(terms, left, own, strict=True):
                found[:, at] = [np.vecdot(values, x[columns.level[first[at]]]) / count for x in effects]
        return [
            LevelVariances(
                term, *np.stack([self._variances(x[position], columns.level, term) for x in found], axis=1)
            )
            for (term, columns), found in zip(terms, own, strict=True)
        ]

    def _variances(self, influence: Floats, level: Ints, term: PooledTerm) -> Floats:
        count, weighted = len(term.effects[0]), self.weights * influence
        totals: csr_array = self.clusters.totals(self.observations.rows, weighted, level, count)
        # A level's own clusters have pulled its effect towards them, so they differ from it too little.
        own = np.maximum((totals != 0).sum(axis=0), 2)
        by_clusters = self.clusters.covariances(totals, totals) * own / (own - 1)
        return np.stack(
            [*(np.bincount(level, weighted * x, count) for x in (influence, weighted)), by_clusters]
        )
