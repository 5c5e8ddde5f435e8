"""The linear predictors in the form that the kernel reads: dense columns and lookups."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from riskfit.arrays import Bools, Floats, Ints
from riskfit.engine.bundle import DISPERSION, MIXING, MU
from riskfit.engine.latent import Latent, rough_names
from riskfit.engine.zero_sums import run_of, total_positions
from riskfit.model.censoring.bounds import INTERVAL
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family
from riskfit.model.families.times import pieces
from riskfit.model.layout import Layout, Predictor
from riskfit.model.matrices import Observations, PredictorColumns

# A lookup costs the kernel about as much as this many dense columns.
_LOOKUP_COST = 7


def channel_numbers(family: Family) -> dict[str, int]:
    """The channel of each of the family's parameters."""
    return {"mu": MU} | {
        one.name: DISPERSION if one.role == "dispersion" else MIXING for one in family.extras
    }


@dataclass(frozen=True)
class Lookup:
    """A column whose coefficient differs by row."""

    position: Ints
    values: Floats


@dataclass(frozen=True)
class Channel:
    intercept: int
    offset: Floats
    dense: Floats  # rows × columns
    dense_position: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    lookups: tuple[Lookup, ...] = ()

    def take(self, rows: Ints) -> "Channel":
        lookups = tuple(Lookup(lookup.position[rows], lookup.values[rows]) for lookup in self.lookups)
        return replace(self, offset=self.offset[rows], dense=self.dense[rows], lookups=lookups)

    def columns(self) -> list[Floats | Ints]:
        """Rows that are equal in all of these differ by their offsets alone."""
        return [*self.dense.T, *(part for one in self.lookups for part in (one.position, one.values))]

    def matrix(self, end: int) -> csr_array:
        """Returns the design matrix, with a column for every position before `end`."""
        count = len(self.offset)
        shared = np.tile([self.intercept, *self.dense_position], (count, 1))
        positions = np.column_stack([shared, *(lookup.position for lookup in self.lookups)])
        values = np.column_stack([np.ones(count), self.dense, *(lookup.values for lookup in self.lookups)])
        starts = np.arange(count + 1) * positions.shape[1]
        if (is_before := positions < end).all():
            return csr_array((values.ravel(), positions.ravel(), starts), (count, end))
        np.cumsum(is_before.sum(axis=1), out=starts[1:])
        return csr_array((values[is_before], positions[is_before], starts), (count, end))


def _dense_columns(population: csr_array) -> Bools:
    filled = np.bincount(population.indices, minlength=population.shape[1])
    is_dense = filled * _LOOKUP_COST > population.shape[0]
    return is_dense | (np.count_nonzero(~is_dense) <= _LOOKUP_COST)


def _sparse_lookups(sparse: csr_array, positions: Ints, end: int) -> list[Lookup]:
    """Makes one lookup of every row's first entry, one of every row's second, and so on."""
    counts = np.diff(sparse.indptr)
    lookups = []
    for slot in range(counts.max(initial=0)):
        has_entry = counts > slot
        entry = np.where(has_entry, sparse.indptr[:-1] + slot, 0)
        position = np.where(has_entry, positions[sparse.indices[entry]], end)
        lookups.append(Lookup(position, np.where(has_entry, sparse.data[entry], 1.0)))
    return lookups


def _channel(predictor: Predictor, columns: PredictorColumns, latent: Latent, shifts: Floats) -> Channel:
    slopes, is_dense = latent.of(predictor.coefficients), _dense_columns(columns.population)
    dense, lookups = columns.population, []
    if not is_dense.all():
        dense, lookups = (
            dense[:, is_dense],
            _sparse_lookups(dense[:, ~is_dense], slopes[~is_dense], latent.end),
        )
    bases, weights = [], []
    for term, pooled in zip(predictor.pooled, columns.pooled, strict=True):
        if run_of(term):
            own, before = total_positions(term, latent.positions, latent.end)
            values = pooled.values[:, 0]
            lookups += [Lookup(own[pooled.level], values), Lookup(before[pooled.level], -values)]
            continue
        positions = np.array([[latent.positions[name] for name in names] for names in term.effects])
        if positions.shape[1] == 1:
            bases.append(pooled.values)
            weights += positions[:, 0].tolist()
        else:
            lookups += map(Lookup, positions[:, pooled.level], pooled.values.T)
        if rough := rough_names(term):
            lookups.append(Lookup(latent.positions[rough[0]] + pooled.level, pooled.values[:, 0]))
    centred = dense.toarray() - shifts[slopes[is_dense]]
    return Channel(
        intercept=latent.positions[predictor.intercept.name] if predictor.intercept else latent.end,
        offset=columns.offset,
        dense=np.column_stack([centred, *bases]),
        dense_position=np.array([*slopes[is_dense], *weights], dtype=np.int64),
        lookups=tuple(lookups),
    )


@dataclass(frozen=True)
class Centring:
    """Dense columns are centred, so a predictor far from zero loses no digits. Sparse ones stay sparse."""

    shifts: Floats  # by coefficient: what is taken from its column
    # intercepts × coefficients: what an intercept gains when the columns are put at zero, and at their means.
    to_zero: Floats
    to_means: Floats


def centring(layout: Layout, observations: Observations, latent: Latent) -> Centring:
    shifts = np.zeros(len(latent.coefficients))
    to_zero, to_means = np.zeros((2, latent.intercepts, len(shifts)))
    for predictor, columns in zip(layout.predictors, observations.matrices.predictors, strict=True):
        moved, sign = layout.intercepts_of(predictor)
        if not moved:
            continue
        intercepts = latent.of(moved)
        slopes, means = latent.of(predictor.coefficients), np.array(predictor.column_means)
        shifts[slopes] = np.where(_dense_columns(columns.population), means, 0)
        to_zero[np.ix_(intercepts, slopes)] = -sign * shifts[slopes]
        to_means[np.ix_(intercepts, slopes)] = sign * (means - shifts[slopes])
    return Centring(shifts, to_zero, to_means)


def channels(
    layout: Layout, observations: Observations, latent: Latent, shifts: Floats
) -> dict[int, Channel]:
    count, numbers = len(observations.response), channel_numbers(FAMILIES[layout.family])
    bare = Channel(latent.end, np.zeros(count), np.empty((count, 0)))
    found = {
        numbers[predictor.parameter]: _channel(predictor, columns, latent, shifts)
        for predictor, columns in zip(layout.predictors, observations.matrices.predictors, strict=True)
    }
    for constant in layout.constants:
        found[numbers[constant.name]] = replace(bare, intercept=latent.positions[constant.name])
    if layout.thresholds:
        bounds = np.array([latent.end, *latent.of(layout.thresholds), latent.end])
        for channel, side in ((DISPERSION, 0), (MIXING, 1)):
            position = bounds[observations.response.astype(np.int64) + side]
            found[channel] = replace(bare, lookups=(Lookup(position, np.ones(count)),))
    return dict(sorted(found.items()))


def step_channel(
    layout: Layout, observations: Observations, latent: Latent, shifts: Floats, rows: Ints, step: Ints
) -> Channel:
    """Returns a sequential model's linear predictor, the threshold less eta, at these rows' steps."""
    pairs = list(zip(layout.predictors, observations.matrices.predictors, strict=True))
    shared, *specific = (_channel(*pair, latent, shifts).take(rows) for pair in pairs[:2])
    lookups = list(shared.lookups)
    for first in specific:
        # Every threshold has the first one's columns, and its coefficients follow the last one's.
        moved = step * len(layout.predictors[1].coefficients)
        lookups += map(Lookup, first.dense_position[:, None] + moved, first.dense.T)
        lookups += (
            Lookup(np.where(one.position == latent.end, one.position, one.position + moved), one.values)
            for one in first.lookups
        )
    threshold = Lookup(latent.of(layout.thresholds)[step], np.ones(len(rows)))
    return _taken_from([threshold], replace(shared, lookups=tuple(lookups)))


def _taken_from(thresholds: list[Lookup], eta: Channel) -> Channel:
    """`eta` has no intercept."""
    negated = (Lookup(one.position, -one.values) for one in eta.lookups)
    return replace(eta, offset=-eta.offset, dense=-eta.dense, lookups=(*thresholds, *negated))


def baseline_channels(
    layout: Layout, observations: Observations, latent: Latent, shifts: Floats
) -> dict[int, Channel]:
    """Returns each row's log cumulative hazard, and its rise over its interval or else its piece."""
    positions, bounds = latent.of(layout.thresholds), observations.known
    eta = _channel(layout.predictors[0], observations.matrices.predictors[0], latent, shifts)

    def height(piece: Ints, along: Floats, factor: Floats | float = 1) -> list[Lookup]:
        return [Lookup(positions[piece], factor * (1 - along)), Lookup(positions[piece + 1], factor * along)]

    piece, along = pieces(layout.knots, np.log(bounds.limit))
    is_interval = bounds.kind == INTERVAL
    rise = [Lookup(positions[piece], np.where(is_interval, along - 1, -1))]
    rise.append(Lookup(positions[piece + 1], np.where(is_interval, -along, 1)))
    if is_interval.any():
        rise += height(*pieces(layout.knots, np.log(bounds.stand_ins(False))), is_interval.astype(float))
    bare = Channel(latent.end, np.zeros(len(piece)), np.empty((len(piece), 0)))
    return {MU: _taken_from(height(piece, along), eta), DISPERSION: replace(bare, lookups=tuple(rise))}
