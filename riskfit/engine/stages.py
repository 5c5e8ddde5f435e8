"""Splits the latent vector into the stages of `stan/whitening.hpp`.

One stage is best, since then every coefficient follows the current SDs. Where its Cholesky factor would
cost more than the likelihood, the parts that depend least on the SDs move to earlier stages.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskfit.arrays import Floats, Ints
from riskfit.engine.elimination import elimination_order, factor_cost, largest_first, solver
from riskfit.engine.latent import Block, Latent
from riskfit.engine.mode import Mode

_NONE = np.empty(0, dtype=np.int64)
_MOST_ANCHORED_SLOPES = 6


@dataclass(frozen=True)
class Stage:
    # Terms in different clusters are whitened as if they shared no rows.
    clusters: tuple[tuple[Block, ...], ...]
    coefficients: Ints

    @property
    def blocks(self) -> list[Block]:
        return [block for cluster in self.clusters for block in cluster]

    @property
    def is_split(self) -> bool:
        return len(self.clusters) > 1

    @cached_property
    def order(self) -> Ints:
        return elimination_order(self.blocks, self.coefficients)


def budget(latent: Latent, cells: int) -> float:
    """The multiplications that a stage's factor may take in each gradient."""
    return 2500 + 0.3 * cells + 6 * latent.size


def _anchors(latent: Latent, mode: Mode) -> Ints:
    """Finds the intercepts, and the slopes that the group effects could stand in for."""
    slopes = np.arange(latent.intercepts, len(latent.coefficients))
    if not len(slopes):
        return np.arange(latent.intercepts)
    columns = mode.information[:, slopes].toarray()
    solve = solver(mode.precision, elimination_order(latent.blocks, _NONE), mode.factors)
    shared: Floats = np.sum(columns * solve(columns), axis=0) / mode.precision.diagonal()[slopes]
    most = np.argsort(-shared, kind="stable")[:_MOST_ANCHORED_SLOPES]
    return np.r_[: latent.intercepts, np.sort(slopes[most[shared[most] > 0.6]])]


def plan_stages(latent: Latent, mode: Mode, limit: float) -> list[Stage]:
    precision, everything = mode.precision, np.arange(len(latent.coefficients))

    def fits(blocks: tuple[Block, ...], coefficients: Ints) -> bool:
        return factor_cost(precision, blocks, coefficients, limit) <= limit

    if not latent.blocks or fits(latent.blocks, everything):
        return [Stage((latent.blocks,), everything)]
    anchors = _anchors(latent, mode)
    slopes = Stage((), np.setdiff1d(everything, anchors))
    if fits(latent.blocks, anchors):
        return [slopes, Stage((latent.blocks,), anchors)]

    # The smallest terms stay with the anchors, as many as a dense factor has room for.
    large, small = largest_first(latent.blocks), []
    room = (6 * limit) ** (1 / 3) - len(anchors)
    while len(large) > 1 and len(large[-1].names) <= room:
        room -= len(large[-1].names)
        small.append(large.pop())
    clusters: list[tuple[Block, ...]] = []
    for block in large:
        home = next((at for at, cluster in enumerate(clusters) if fits((*cluster, block), _NONE)), None)
        if home is None:
            clusters.append((block,))
        else:
            clusters[home] += (block,)
    return [slopes, Stage((tuple(small),), anchors), Stage(tuple(clusters), _NONE)]
