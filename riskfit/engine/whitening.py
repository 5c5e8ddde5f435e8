"""The data of `stan/whitening.cpp`: the latent vector's stages, each a normal given the stages before it.

One stage is best, since then every coefficient follows the current SDs. Where its Cholesky factor would
cost more than the likelihood, the parts that depend least on the SDs move to earlier stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy.sparse import csr_array, hstack

from riskfit.arrays import Floats, Ints
from riskfit.engine.bundle import Arrays, matrix_data
from riskfit.engine.elimination import NO_POSITIONS, elimination_order, factor_cost, largest_first
from riskfit.engine.fields import field_data
from riskfit.engine.latent import Block, Latent
from riskfit.engine.mode import Mode
from riskfit.engine.sparse import entry_rows, from_entries, lower_entries, submatrix
from riskfit.model.factoring import cholesky

_MOST_ANCHORED_SLOPES = 6
_MOST_RIDGES = 12
_MOST_JOINED = 40
_LEAST_STRETCH = 1.5
# Multiplications for each effect. They treble the cost of a gradient, but a split stage would mix far worse.
_SERIES_ALLOWANCE = 200
# In all, which is a dense factor of about 90 effects, and adds a few seconds to a fit.
_LEAST_SERIES_ALLOWANCE = 120_000
# A term with this many levels, whose SD the data fix as well as this many exact effects would, barely moves
# the spread of the other parameters when its SD moves.
_MANY_LEVELS, _MANY_MEASURED = 100, 12


def _is_diagonal(precision: csr_array, block: Block) -> bool:
    if block.precision or block.precision_size > 1:
        return False
    own = slice(block.start, block.start + block.levels)
    return bool(precision[own, own].nnz == block.levels)


def _is_loose(block: Block) -> bool:
    """Whether it is a horseshoe too large for a dense factor, so that each coefficient is whitened apart."""
    return block.horseshoe is not None and block.levels > _MOST_JOINED


@dataclass(frozen=True)
class Stage:
    # Terms in different clusters are whitened as if they shared no rows.
    clusters: tuple[tuple[Block, ...], ...]
    coefficients: Ints
    precision: csr_array  # of everything, at the mode

    @property
    def blocks(self) -> list[Block]:
        return [block for cluster in self.clusters for block in cluster]

    @property
    def is_field(self) -> bool:
        return any(block.is_field for block in self.blocks)

    @property
    def is_split(self) -> bool:
        return len(self.clusters) > 1 or (not len(self.coefficients) and any(map(_is_loose, self.blocks)))

    @property
    def is_diagonal(self) -> bool:
        """Whether it has the program's quickest form, a term at a time with no factor."""
        lone = [cluster[0] for cluster in self.clusters if len(cluster) == 1]
        is_plain = len(lone) == len(self.clusters) and all(
            _is_diagonal(self.precision, each) for each in lone
        )
        return bool(lone) and is_plain and not len(self.coefficients)

    @cached_property
    def order(self) -> Ints:
        if self.is_split and any(block.precision for block in self.blocks):
            return np.concatenate(
                [elimination_order(self.precision, each, NO_POSITIONS) for each in self.clusters]
            )
        return elimination_order(self.precision, self.blocks, self.coefficients)


def budget(latent: Latent, cells: int) -> float:
    """The multiplications that a stage's factor may take in each gradient."""
    return 2500 + 0.3 * cells + 6 * latent.size


def _anchors(latent: Latent, mode: Mode) -> Ints:
    """Finds the intercepts, and the slopes that the group effects could stand in for."""
    slopes = np.arange(latent.intercepts, latent.unshrunk)
    if not len(slopes):
        return np.arange(latent.intercepts)
    columns = mode.information[:, slopes].toarray()
    solve = mode.solver(elimination_order(mode.precision, latent.blocks, NO_POSITIONS))
    shared: Floats = np.sum(columns * solve(columns), axis=0) / mode.precision.diagonal()[slopes]
    most = np.argsort(-shared, kind="stable")[:_MOST_ANCHORED_SLOPES]
    return np.r_[: latent.intercepts, np.sort(slopes[most[shared[most] > 0.6]])]


def _around_series(latent: Latent, precision: csr_array, anchors: Ints, limit: float) -> list[Stage]:
    """Keeps the anchors beside the series that all rows share, or returns nothing where that costs too much.

    Such a series can stand in for the intercept and the trend, so their spread must follow its SD. Either the
    smaller terms go before them, or the larger ones after.
    """
    shared = [block for block in latent.blocks if block.is_one_series]
    if not shared:
        return []
    longest = max(len(block.names) for block in shared)
    most = limit + max(_SERIES_ALLOWANCE * latent.size, _LEAST_SERIES_ALLOWANCE)
    larger = [block for block in latent.blocks if len(block.names) > longest]
    smaller = [block for block in latent.blocks if block not in (*shared, *larger)]

    def cost(stages: list[Stage]) -> float:
        first, last = stages
        return len(first.order) ** 3 / 6 + factor_cost(precision, last.blocks, last.coefficients, most)

    plans = [
        [Stage((tuple(smaller),), NO_POSITIONS, precision), Stage(((*shared, *larger),), anchors, precision)]
    ]
    if after := larger or largest_first(smaller)[:1]:
        rest = [block for block in smaller if block not in after]
        nested = [
            each for each in rest if factor_cost(precision, [*after, each], NO_POSITIONS, limit) <= limit
        ]
        first = (*shared, *(block for block in rest if block not in nested))
        plans.append(
            [Stage((first,), anchors, precision), Stage(((*after, *nested),), NO_POSITIONS, precision)]
        )
    costs = list(map(cost, plans))
    return plans[int(np.argmin(costs))] if min(costs) <= most else []


def _stands_alone(latent: Latent, mode: Mode, limit: float) -> bool:
    """Whether the largest term may have a diagonal stage of its own, after all else."""
    largest, *others = largest_first(latent.blocks)
    is_rest_small = sum(len(each.names) for each in others) + _MOST_ANCHORED_SLOPES < (6 * limit) ** (1 / 3)
    if largest.levels < _MANY_LEVELS or any(each.precision for each in others) or not is_rest_small:
        return False
    measured = (mode.information.diagonal() / mode.precision.diagonal())[largest.positions]
    return _is_diagonal(mode.precision, largest) and bool(measured @ measured >= _MANY_MEASURED)


def _smallest(blocks: Sequence[Block], room: float) -> tuple[list[Block], list[Block]]:
    """Takes the smallest terms, as many as have room in a dense factor. The others come second."""
    small, large = [], largest_first(blocks)
    while large and len(large[-1].names) <= room:
        room -= len(large[-1].names)
        small.append(large.pop())
    return small, large


def _in_clusters(precision: csr_array, blocks: Sequence[Block], limit: float) -> Stage:
    clusters: list[tuple[Block, ...]] = []
    for block in blocks:
        for at, cluster in enumerate(clusters):
            if factor_cost(precision, (*cluster, block), NO_POSITIONS, limit) <= limit:
                clusters[at] += (block,)
                break
        else:
            clusters.append((block,))
    return Stage(tuple(clusters), NO_POSITIONS, precision)


def _leans_on_fields(latent: Latent, mode: Mode) -> bool:
    """Whether the intercept owes most of its doubt to a field, as when many areas have no data."""
    intercepts, unit = np.arange(latent.intercepts), np.eye(latent.end, 1)
    free, held = (
        mode.solver(elimination_order(mode.precision, blocks, intercepts))(unit)[0, 0]
        for blocks in (latent.blocks, [each for each in latent.blocks if not each.is_field])
    )
    return bool(free > 2 * held)


def _around_fields(latent: Latent, mode: Mode, limit: float) -> list[Stage]:
    """Puts the slopes and small terms before the fields, and the rough effects and large terms after them.

    The intercepts go last if they can, where their spread follows the rough effects' SD.
    """
    precision, intercepts = mode.precision, np.arange(latent.intercepts)
    others = [block for block in latent.terms if not block.is_field]
    small, large = _smallest(others, (6 * (limit + _SERIES_ALLOWANCE * latent.size)) ** (1 / 3))
    large = largest_first([*(block for block in latent.blocks if block.is_rough), *large])
    slopes = Stage((), np.arange(latent.intercepts, latent.unshrunk), precision)
    fields = [Stage(((block,),), NO_POSITIONS, precision) for block in latent.blocks if block.is_field]
    # Only a diagonal stage follows the dispersion area by area.
    can_join = not np.ptp(mode.own_shares) and factor_cost(precision, large, intercepts, limit) <= limit
    if can_join and not (len(intercepts) and _leans_on_fields(latent, mode)):
        first, last = NO_POSITIONS, Stage((tuple(large),), intercepts, precision)
    else:
        first, last = intercepts, _in_clusters(precision, large, limit)
    return [slopes, Stage((tuple(small),), first, precision), *fields, last]


def plan_stages(latent: Latent, mode: Mode, limit: float) -> list[Stage]:
    if any(block.is_field for block in latent.blocks):
        return _around_fields(latent, mode, limit)
    precision, everything = mode.precision, np.arange(latent.unshrunk)

    def fits(blocks: tuple[Block, ...], coefficients: Ints) -> bool:
        return factor_cost(precision, blocks, coefficients, limit) <= limit

    stands_alone = bool(latent.blocks) and _stands_alone(latent, mode, limit)
    if not latent.blocks or (not stands_alone and fits(latent.blocks, everything)):
        return [Stage((latent.blocks,), everything, precision)]
    anchors = _anchors(latent, mode)
    slopes = Stage((), np.setdiff1d(everything, anchors), precision)
    if not stands_alone and fits(latent.blocks, anchors):
        return [slopes, Stage((latent.blocks,), anchors, precision)]
    if stages := _around_series(latent, precision, anchors, limit):
        return [slopes, *stages]

    largest, *others = largest_first(latent.blocks)
    small, large = _smallest(others, (6 * limit) ** (1 / 3) - len(anchors))
    last = _in_clusters(precision, [largest, *large], limit)
    return [slopes, Stage((tuple(small),), anchors, precision), last]


@dataclass(frozen=True)
class _Conditional:
    """A stage given the earlier ones, with the later ones integrated out. The effects' prior is apart."""

    fixed: csr_array
    information: csr_array  # the part of the precision that scales with the dispersion
    coupling: csr_array  # own × earlier


def _semi_definite(matrix: Floats, scale: Floats) -> csr_array:
    """Undoes what rounding does to a Schur complement."""
    outer = np.outer(scale, scale)
    values, vectors = np.linalg.eigh(matrix / outer)
    return csr_array((vectors * np.maximum(values, 1e-13)) @ vectors.T * outer)


def _within_clusters(mode: Mode, stage: Stage) -> csr_array:
    cluster_of = np.zeros(len(mode.point), dtype=np.int64)
    for number, cluster in enumerate(stage.clusters):
        for block in cluster:
            cluster_of[block.positions] = (
                -1 - block.positions if stage.is_split and _is_loose(block) else number
            )
    clusters, matrix = cluster_of[stage.order], submatrix(mode.information, stage.order, stage.order)
    matrix.data *= clusters[entry_rows(matrix)] == clusters[matrix.indices]
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _apart_from_fields(latent: Latent, positions: Ints) -> Ints:
    """Finds the places, among these positions, of those that are in no field."""
    fields = [block.positions for block in latent.blocks if block.is_field]
    return np.flatnonzero(~np.isin(positions, np.concatenate([NO_POSITIONS, *fields])))


def _joint_order(mode: Mode, stages: Sequence[Stage]) -> Ints:
    blocks = [block for stage in stages for block in stage.blocks]
    return elimination_order(mode.precision, blocks, np.concatenate([each.coefficients for each in stages]))


def _last_conditional(mode: Mode, stage: Stage, earlier: Ints) -> _Conditional:
    own, information = stage.order, _within_clusters(mode, stage)
    coupling = submatrix(mode.precision, own, earlier)
    if stage.is_split:
        # The coupling that, with the clusters taken apart, still gives the true regression on `earlier`.
        # A field has too many columns for that, and its own rough effects take up nearly all of it.
        few = _apart_from_fields(mode.latent, earlier)
        regression = mode.solver(own)(mode.precision[:, earlier[few]].toarray())[own]
        corrected = csr_array((information + submatrix(mode.effect_precision, own, own)) @ regression)
        rest = np.setdiff1d(np.arange(len(earlier)), few)
        coupling = hstack([corrected, coupling[:, rest]], format="csr")[:, np.argsort(np.r_[few, rest])]
    return _Conditional(submatrix(mode.prior_precision, own, own), information, coupling)


def _conditional(mode: Mode, stage: Stage, earlier: Ints, later: list[Stage]) -> _Conditional:
    own, order = stage.order, _joint_order(mode, later)
    explained = mode.precision @ mode.solver(order)(mode.precision[:, own].toarray())
    reduced = (mode.information + mode.prior_precision)[own].toarray() - explained.T
    # A stage with no effects is static, so its parts need not be told apart.
    fixed = submatrix(mode.prior_precision, own, own) if stage.blocks else csr_array((len(own), len(own)))
    information = _semi_definite(reduced[:, own] - fixed, np.sqrt(mode.precision.diagonal()[own]))
    return _Conditional(fixed, information, csr_array(reduced[:, earlier]))


def _hyper_places(latent: Latent) -> dict[int, int]:
    """Finds where each term's precision begins in `hyper`, by the term's start."""
    sizes = [1 + len(latent.constants), *(block.precision_size for block in latent.blocks)]
    return dict(zip((block.start for block in latent.blocks), accumulate(sizes), strict=False))


def _matrix_entries(latent: Latent, stage: Stage, conditional: _Conditional) -> Arrays:
    """The lower triangle as a list of entries, each a fixed value, information or a place in `hyper`."""
    fixed, *of_fixed = lower_entries(conditional.fixed)
    information, *of_information = lower_entries(conditional.information)
    local = np.zeros(latent.size, dtype=np.int64)
    local[stage.order] = np.arange(len(stage.order))
    rows, columns = map(list, zip(of_fixed, of_information, strict=True))
    places = [np.zeros(len(fixed) + len(information), dtype=np.int64)]
    multipliers = [np.zeros(len(places[0]))]
    for block in stage.blocks:
        row, column, number, multiplier = block.precision_entries()
        rows.append(np.maximum(local[row], local[column]))
        columns.append(np.minimum(local[row], local[column]))
        multipliers.append(multiplier)
        places.append(_hyper_places(latent)[block.start] + number)
    count = sum(map(len, places))
    return {
        "row": np.concatenate(rows),
        "column": np.concatenate(columns),
        "hyper": np.concatenate(places),
        "multiplier": np.concatenate(multipliers),
        "fixed": np.pad(fixed.astype(float), (0, count - len(fixed))),
        "information": np.pad(information.astype(float), (len(fixed), count - len(places[0]))),
    }


def whitening_data(
    latent: Latent, mode: Mode, stages: list[Stage], shift_rates: Floats, follows_scale: bool
) -> Arrays:
    """`shift_rates` holds the slope of each constant's shift at the mode, or zero where it has none."""
    # The program's x holds the effects, and the coefficients' distances from the mode.
    at_mode = np.where(mode.effect_precision.diagonal() > 0, mode.point, 0)
    earlier = latent.size + np.flatnonzero(shift_rates)
    per_unit = np.concatenate([np.ones(latent.size), 1 / np.where(shift_rates, shift_rates, 1)])
    stages = [stage for stage in stages if len(stage.order)]
    parts: list[Arrays] = []

    def placed(matrix: csr_array, columns: Ints) -> csr_array:
        """`hyper` follows x, and its shifts follow the scale."""
        places = np.arange(len(columns)), columns + (columns >= latent.size)
        return matrix @ from_entries(per_unit[columns], *places, (len(columns), latent.end + 1))

    for number, stage in enumerate(stages):
        own, later = stage.order, stages[number + 1 :]
        if stage.is_field:
            field, few = stage.blocks[0], earlier[_apart_from_fields(latent, earlier)]
            after = [block for each in later for block in each.blocks]
            fields, regression = field_data(
                mode, field, after, _joint_order(mode, stages[number:]), few, at_mode
            )
            fields = {**fields, "field_precision": _hyper_places(latent)[field.start]}
            parts.append({**fields, **matrix_data("coupling.", placed(regression, few))})
            earlier = np.concatenate([earlier, own])
            continue
        given = (
            _conditional(mode, stage, earlier, later) if later else _last_conditional(mode, stage, earlier)
        )
        precision = given.fixed + given.information + submatrix(mode.effect_precision, own, own)
        # Chosen so that at the mode's SDs, e = 0 gives the mode.
        score = precision @ at_mode[own] + given.coupling @ at_mode[earlier] - mode.prior_gradient[own]
        coupling = -placed(given.coupling, earlier)
        # The later stages, once integrated out, tie the levels together.
        if stage.is_diagonal and not later:
            for block in stage.blocks:
                rows = np.flatnonzero(np.isin(own, block.positions))
                fields = {
                    "position": own[rows],
                    "precision": _hyper_places(latent)[block.start],
                    "information": given.information.diagonal()[rows].astype(float),
                    "score": score[rows],
                    "sensitivity": mode.own_shares[own[rows]] / mode.dispersion_share,
                }
                parts.append({**fields, **matrix_data("coupling.", coupling[rows])})
        else:
            fields = {
                "position": own,
                "is_static": not stage.blocks and not (follows_scale and len(stages) == 1),
                "pull": mode.prior_gradient[own],
                "score": score,
            }
            parts.append(
                {**fields, **_matrix_entries(latent, stage, given), **matrix_data("coupling.", coupling)}
            )
        earlier = np.concatenate([earlier, own])
    return {
        f"stage{number}.{name}": array for number, part in enumerate(parts) for name, array in part.items()
    }


def ridges(mode: Mode, stage: Stage) -> Floats:
    """Finds the long directions that a split stage leaves, as when one term rises and another falls.

    They are the columns of R, where I + RR' stretches a unit normal to fit. Found by subspace iteration.
    """
    if not stage.is_split:
        return np.empty((len(mode.point), 0))
    own = stage.order
    placed = csr_array((np.ones(len(own)), (own, np.arange(len(own)))), shape=(len(mode.point), len(own)))
    factor = placed @ cholesky(_within_clusters(mode, stage) + submatrix(mode.effect_precision, own, own))
    solve = mode.solver(own)
    spread = np.random.default_rng(0).normal(size=(len(own), _MOST_RIDGES))
    for _ in range(4):
        basis = np.linalg.qr(spread).Q
        spread = factor.T @ solve(factor @ basis)
    variances, directions = np.linalg.eigh(basis.T @ spread)
    is_long = variances > _LEAST_STRETCH**2
    return placed @ basis @ directions[:, is_long] * np.sqrt(np.sqrt(variances[is_long]) - 1)
