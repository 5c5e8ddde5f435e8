"""Each site's likelihood on a grid of its own effect, to be weighed under any distribution of sites."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from riskfit.analyses.regression.distributions import likelihood
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, informative
from riskfit.posterior.chunks import chunks, map_pieces

# In SDs from the mode: close together near it, and reaching far down, where a gamma's log has a long tail.
_STEPS = np.linspace(-3, 2, 21)[:, None, None]
_NODES, _WIDTHS = 2 * np.sinh(_STEPS), 2 * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])
_NEWTON_STEPS = 3
_NUDGE = 0.01


@dataclass(frozen=True)
class Grid:
    """The arrays are nodes × sites × draws."""

    levels: Ints
    effects: Floats  # in units of the sites' SD
    log_weights: Floats  # the likelihood times the node's width


@dataclass(frozen=True)
class SiteModel:
    layout: Layout
    observations: Observations
    position: int  # among the mean's group terms, of the one whose first effect is the site's intercept

    @property
    def sd(self) -> str:
        return self.layout.predictors[0].groups[self.position].sds[0].name

    def effects(self, levels: Ints) -> list[str]:
        names = self.layout.predictors[0].groups[self.position].effects[0]
        return [names[level] for level in levels]

    def levels(self, observations: Observations) -> Ints:
        """Each row's site, or -1 where the row says nothing."""
        level = observations.matrices.predictors[0].groups[self.position].level
        return np.where(informative(observations), level, -1)


def grids(model: SiteModel, draws: Draws, levels: Ints) -> Iterator[Grid]:
    """For these sites, which are sorted and all have rows, a few at a time."""
    level = model.levels(model.observations)
    rows = np.flatnonzero(np.isin(level, levels))
    rows = rows[np.argsort(level[rows], kind="stable")]
    edges = np.append(np.searchsorted(level[rows], levels), len(rows))
    pointwise = likelihood(model.layout, model.observations, rows, draws.of, draws.count)
    sd = draws.of([model.sd])

    def grid(sites: slice) -> Grid:
        span, sizes = slice(edges[sites.start], edges[sites.stop]), np.diff(edges)[sites]
        predicted = pointwise.fitted.at(span)
        drawn = draws.of(model.effects(levels[sites]))

        def log_likelihood(effects: Floats) -> Floats:
            moved = replace(predicted, eta=predicted.eta + np.repeat(effects - drawn, sizes, axis=1))
            return np.add.reduceat(pointwise.at(span, moved), sizes.cumsum() - sizes, axis=1)

        mode = drawn
        for _ in range(_NEWTON_STEPS):
            below, at, above = log_likelihood(np.stack([mode - _NUDGE, mode, mode + _NUDGE]))
            precision = np.maximum(2 * at - below - above, 0) / _NUDGE**2 + sd**-2
            mode = mode + (((above - below) / (2 * _NUDGE) - mode / sd**2) / precision).clip(-1, 1)
        spread = precision**-0.5
        effects = mode + spread * _NODES
        return Grid(levels[sites], effects / sd, log_likelihood(effects) + np.log(_WIDTHS * spread / sd))

    return map_pieces(grid, chunks(len(levels), draws.count * len(_NODES) * len(rows) // len(levels)))
