"""Where each coefficient and group effect sits in the latent vector that the sampler whitens."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from riskfit.arrays import Floats, Ints
from riskfit.engine.zero_sums import of_totals
from riskfit.model.distributions import log_prior
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Horseshoe, Layout, Parameter, PenalisedTerm, PooledTerm, Precision, Predictor
from riskfit.model.precision import precision_matrix

# Lets a field's matrix be factorised where a connected part has no data. A field's own precision is at least
# one over its number of areas in every direction that it can move.
_TETHER = 1e-3


@dataclass(frozen=True)
class Block:
    """Effects that share a covariance matrix. They lie level by level from `start`."""

    start: int
    names: tuple[str, ...]
    sds: tuple[Parameter, ...]
    correlations: tuple[str, ...] = ()
    lkj: float = 1
    # A Student term has a weight on each level's precision. This is its first among all the terms' weights.
    first_weight: int | None = None
    precision: Precision | None = None  # between its levels, where they are not independent
    # Set where its effects are coefficients. It has one more weight, the slab's.
    horseshoe: Horseshoe | None = None
    # `bym2()` is sampled as two blocks that share one SD and rho: a smooth field, and then its rough effects.
    is_rough: bool = False

    @property
    def is_field(self) -> bool:
        return bool(self.precision and self.precision.connected_parts)

    @cached_property
    def connected_parts(self) -> Ints:
        assert self.precision
        return np.array(self.precision.connected_parts)

    @property
    def size(self) -> int:
        return len(self.sds)

    @property
    def levels(self) -> int:
        return len(self.names) // self.size

    @property
    def positions(self) -> Ints:
        return np.arange(self.start, self.start + len(self.names))

    @property
    def precision_size(self) -> int:
        """How many numbers the program works out for the prior's precision matrix."""
        if self.precision:
            return len(self.precision.parts)
        return self.size * (self.size + 1) // 2 * (1 if self.first_weight is None else self.levels)

    def precision_entries(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Returns the lower triangle as rows, columns, positions among those numbers, and multipliers."""
        if self.precision:
            parts = self.precision.parts
            return (
                self.start + np.concatenate([part.rows for part in parts]),
                self.start + np.concatenate([part.columns for part in parts]),
                np.repeat(np.arange(len(parts)), [len(part.values) for part in parts]),
                np.concatenate([part.values for part in parts]),
            )
        levels, (rows, columns) = np.arange(self.levels), np.tril_indices(self.size)
        pair, firsts = np.arange(len(rows))[:, None], self.start + self.size * levels
        number = pair if self.first_weight is None else pair * self.levels + levels
        entries = np.broadcast_arrays(rows[:, None] + firsts, columns[:, None] + firsts, number)
        multipliers = np.ones(entries[0].size) / self.units**2
        return entries[0].ravel(), entries[1].ravel(), entries[2].ravel(), multipliers

    @property
    def units(self) -> Floats | float:
        """What each effect's SD is multiplied by."""
        return np.array(self.horseshoe.units) if self.horseshoe else 1.0

    @cached_property
    def starting_rho(self) -> float:
        """The mean of its prior, at which the search for the mode holds it."""
        if not (self.precision and self.precision.rho):
            return 0.0
        prior = self.precision.rho.prior
        lower, upper = np.clip(prior.bounds, self.precision.least_rho, 1)
        grid = np.linspace(lower, upper, 201)[1:-1]
        return float(grid.mean() if prior.is_bounded else grid @ softmax(log_prior(prior, grid)))

    @cached_property
    def unit_precision(self) -> csr_array:
        """Its `precision` at `starting_rho`."""
        assert self.precision
        return precision_matrix(self.precision, len(self.names), self.starting_rho)

    @property
    def is_one_series(self) -> bool:
        """Whether its prior ties all its levels together, so that they can drift as one."""
        return self.precision is not None and connected_components(self.unit_precision)[0] == 1

    def starting_precision(self, end: int) -> csr_array:
        """Returns `precision` at `starting_rho`, over every position before `end`."""
        own = self.unit_precision.tocoo()
        if self.is_field:
            own = (own + eye_array(self.levels) * (_TETHER / self.levels)).tocoo()
        return csr_array((own.data, (self.start + own.row, self.start + own.col)), shape=(end, end))

    def level_weights(self, weights: Floats) -> Floats:
        if self.first_weight is None:
            return np.ones(self.levels)
        return weights[self.first_weight :][: self.levels] / self.units**2


@dataclass(frozen=True)
class Latent:
    coefficients: tuple[Parameter, ...]  # the thresholds, the intercepts, then the slopes, shrunk ones last
    thresholds: int  # those that are kept in order
    intercepts: int  # thresholds included
    blocks: tuple[Block, ...]
    constants: tuple[Parameter, ...]  # where one vector holds everything, they follow the effects
    positions: dict[str, int]  # constants included
    dfs: tuple[tuple[Parameter, int], ...]  # of each Student term, with its number of levels

    @property
    def size(self) -> int:
        return len(self.positions) - len(self.constants)

    @property
    def end(self) -> int:
        """The position past the last. A zero is kept there, for rows that have no coefficient."""
        return len(self.positions)

    @property
    def terms(self) -> list[Block]:
        """The blocks that have SDs of their own in the program."""
        return [block for block in self.blocks if not block.is_rough]

    @property
    def sds(self) -> list[Parameter]:
        return [sd for block in self.terms for sd in block.sds]

    @cached_property
    def sums(self) -> Ints:
        """Numbers each position by the zero sum that it is part of, or -1."""
        sums = np.full(self.end, -1)
        for block in self.blocks:
            if block.is_field:
                parts = block.connected_parts
                sums[block.positions] = np.where(parts < 0, -1, block.start + parts)
        return sums

    @property
    def correlations(self) -> list[str]:
        return [name for block in self.blocks for name in block.correlations]

    @property
    def rhos(self) -> list[tuple[Parameter, float]]:
        """Returns the rho of each term that has one, with its lower limit."""
        precisions = [block.precision for block in self.blocks if block.precision]
        return [(each.rho, each.least_rho) for each in precisions if each.rho]

    @property
    def weights(self) -> int:
        return sum(levels for _, levels in self.dfs) + sum(b.levels + 1 for b in self.blocks if b.horseshoe)

    @property
    def unshrunk(self) -> int:
        """How many coefficients are in no block."""
        return len(self.coefficients) - sum(block.levels for block in self.blocks if block.horseshoe)

    def of(self, parameters: tuple[Parameter, ...]) -> Ints:
        return np.array([self.positions[parameter.name] for parameter in parameters], dtype=np.int64)


def rough_names(term: PooledTerm) -> tuple[str, ...]:
    """Names the independent part of each effect of `bym2()`. The smooth part takes the effect's own name."""
    if isinstance(term, PenalisedTerm) and term.is_over_areas:
        return tuple(f"rough {name}" for name in term.weights)
    return ()


def _blocks(predictors: tuple[Predictor, ...], start: int) -> list[Block]:
    blocks: list[Block] = []
    weights = 0

    def next_start() -> int:
        return start + sum(len(block.names) for block in blocks)

    for predictor in predictors:
        for term in predictor.groups:
            first = weights if term.df else None
            weights += len(term.levels) if term.df else 0
            if term.correlations:
                names = tuple(chain.from_iterable(zip(*term.effects, strict=True)))
                blocks.append(Block(next_start(), names, term.sds, term.correlations, term.lkj, first))
            else:
                for names, sd in zip(term.effects, term.sds, strict=True):
                    blocks.append(Block(next_start(), names, (sd,), first_weight=first))
        for penalised in map(of_totals, predictor.penalised):
            precision = penalised.precision
            if precision and penalised.sd.prior.is_bounded:
                # Bounds are kept on what is sampled, which must then be the SD itself.
                precision = precision.model_copy(update={"sd_powers": (0, 0, 0)})
            blocks.append(Block(next_start(), penalised.weights, penalised.sds, precision=precision))
            if rough := rough_names(penalised):
                blocks.append(Block(next_start(), rough, penalised.sds, is_rough=True))
    horseshoes = [predictor.horseshoe for predictor in predictors if predictor.horseshoe]
    at = start - sum(len(each.coefficients) for each in horseshoes)
    for each in horseshoes:
        blocks.append(Block(at, each.coefficients, (each.scale,), first_weight=weights, horseshoe=each))
        at, weights = at + len(each.coefficients), weights + len(each.coefficients) + 1
    return blocks


def arrange(layout: Layout) -> Latent:
    intercepts = [*layout.thresholds, *(p.intercept for p in layout.predictors if p.intercept)]
    slopes = [slope for p in layout.predictors for slope in p.coefficients]
    coefficients = (*intercepts, *sorted(slopes, key=lambda slope: slope.prior.is_horseshoe))
    blocks = _blocks(layout.predictors, len(coefficients))
    names = [
        *(coefficient.name for coefficient in coefficients),
        *(name for block in blocks if not block.horseshoe for name in block.names),
        *(constant.name for constant in layout.constants),
    ]
    positions = {name: position for position, name in enumerate(names)}
    dfs = tuple((term.df, len(term.levels)) for p in layout.predictors for term in p.groups if term.df)
    ordinal = FAMILIES[layout.family].ordinal
    ordered = 0 if ordinal and ordinal.is_sequential else len(layout.thresholds)
    return Latent(coefficients, ordered, len(intercepts), tuple(blocks), layout.constants, positions, dfs)
