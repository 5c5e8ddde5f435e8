"""The effects of periods and series that training never saw.

A series is carried on from its last period, or back from its first. As in Lévy's construction of Brownian
motion, a step that is a power of two is drawn given the one half as far, and any other between two that are
already drawn. So the rows of a request share one path, a far period takes few draws, and an effect follows
from the seed, the series and the period alone, which makes it the same in any batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.layout import PenalisedTerm
from riskfit.model.matrices import PooledColumns
from riskfit.model.terms.series import SeriesColumns
from riskfit.model.terms.term import NewEffects, Seeds, seeded

# Each holds a figure for every draw.
_STEPS_KEPT = 2048


@dataclass(frozen=True)
class Process:
    """A normal Markov process that is the same backwards. Its functions take a number of periods."""

    carried: Callable[[int], Floats]  # the share of an effect that is left after them
    variance: Callable[[int], Floats]  # of what is added over them
    # The variance of one effect. None where there is none, and a series sums to zero over training instead.
    stationary: Floats | None


def new_effects(
    process: Process, term: PenalisedTerm, given: PooledColumns, read: DrawReader, seeds: Seeds
) -> NewEffects:
    assert isinstance(given, SeriesColumns)
    names, count, draws = given.names, given.periods, len(process.variance(1))
    fitted = term.levels // count

    def noise(series: int, step: int) -> Floats:
        if (seed := seeds.periods if series < fitted else seeds.groups) is None:
            return np.zeros(draws)
        return seeded(seed, term.sd.name, names[series], step).standard_normal(draws)

    @lru_cache(_STEPS_KEPT)
    def added(series: int, step: int) -> Floats:
        """What the series gains in so many steps from an effect of zero. Negative steps go back in time."""
        if not step:
            return np.zeros(draws)
        gap, shock = step & -step, noise(series, step)
        if gap == abs(step):
            half = int(step / 2)
            gap -= abs(half)
            return process.carried(gap) * added(series, half) + np.sqrt(process.variance(gap)) * shock
        share, neighbours = process.carried(gap), added(series, step - gap) + added(series, step + gap)
        return share * neighbours / (1 + share**2) + np.sqrt(process.variance(gap) / (1 + share**2)) * shock

    @lru_cache(_STEPS_KEPT)
    def effect_at(series: int, period: int) -> Floats:
        if series < fitted:
            return read([term.weights[series * count + period]])[0]
        if process.stationary is not None:
            return np.sqrt(process.stationary) * noise(series, 0)
        return -sum((added(series, step) for step in range(count)), np.zeros(draws)) / count

    def of_place(series: int, period: int) -> Floats:
        start = count - 1 if series < fitted and period > 0 else 0
        return process.carried(abs(period - start)) * effect_at(series, start) + added(series, period - start)

    def of_rows(rows: slice) -> Floats:
        new, position = np.unique(given.level[rows] - term.levels, return_inverse=True)
        effects = [of_place(*given.new_places[level]) if level >= 0 else np.zeros(draws) for level in new]
        return np.array(effects)[position]

    return of_rows
