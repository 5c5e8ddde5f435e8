"""The parent's model fitted again with other weights, and with all else as it was.

The layout holds the levels, the scaling and the priors, so none of them moves. A group left with no rows
keeps its effects, which the sampler then draws from the population of groups: it is a new group.

An observation's predictive density is the ratio of the normalisers of the posteriors with and without it.
That comes from the draws of both, by the optimal bridge of Bennett (1976) and Meng and Wong (1996). Where
they barely overlap, a posterior that gives the observation a weight in between is added.
"""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from riskfit.analyses.regression.cross_validation.folds import Folds
from riskfit.analyses.regression.distributions import likelihood
from riskfit.arrays import Floats, Ints
from riskfit.draws import DrawReader, Draws
from riskfit.engine.cores import core_count
from riskfit.engine.fit import Sampled, Tuning, fit
from riskfit.jobs import Progress, Sampler
from riskfit.model.families import FAMILIES
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations
from riskfit.posterior.chunks import map_pieces
from riskfit.posterior.convergence import Convergence

# A log density resting on this many draws has a Monte Carlo error of about 0.14.
LEAST_EFFECTIVE_DRAWS = 50
_MOST_REFITS_A_ROW = 24
# With enough overlap, the log ratio is within a few units of those at the heavier posterior's draws.
_REACH = 50
_BISECTIONS = 50
_LOG_ZERO = -1e300
_MOST_VALUES_AT_ONCE = 30_000_000
# With fewer, borrowed tuning led to more retries than it saved in warm-up.
_MANY_FOLDS, _MANY_ROWS = 5, 2000

Fitted = tuple[Sampled, Convergence]
# From the observation's weight to its log-likelihood under that posterior's draws; None if there are none.
Tempered = Callable[[float], Floats | None]
# A repair measures one number, with the help of another posterior's draws, so a short run will do.
_REPAIR_CHAINS, _REPAIR_DRAWS = 2, 1000


@dataclass(frozen=True)
class Bridged:
    log_density: float
    variance: float  # of Monte Carlo error


def log_ratio(lighter: Floats, heavier: Floats) -> Bridged | None:
    """Estimates the log ratio of two posteriors' normalisers, or gives None if they barely overlap.

    Each argument is the log of the heavier density over the lighter, at that posterior's draws.
    """
    balance = np.log(len(heavier) / len(lighter))
    low, high = heavier.min() - _REACH, heavier.max() + _REACH
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        up, down = expit(lighter - middle + balance).sum(), expit(middle - balance - heavier).sum()
        low, high = (middle, high) if up > down else (low, middle)
    overlap = min(up, down)
    if not overlap >= LEAST_EFFECTIVE_DRAWS:
        return None
    return Bridged(float(middle), max(1 / overlap - 1 / len(lighter) - 1 / len(heavier), 0))


def _halfway(lighter: Floats, heavier: Floats) -> float:
    """The share of the step in weight that halves the distance between two posteriors.

    Distance grows with the log-likelihood's spread, whose inverse is about linear in the weight.
    """
    wide, narrow = (np.sqrt(np.ptp(np.quantile(side, [0.25, 0.75]))) + 1e-9 for side in (lighter, heavier))
    return float(np.clip(narrow / (wide + narrow), 0.02, 0.8))


def bridge(without: Floats | None, within: Floats | None, tempered: Tempered) -> Bridged | None:
    """Estimates an observation's log predictive density, or returns None if that cannot be done.

    `without` and `within` are its log-likelihoods at weights 0 and 1, where those are already known.
    """
    by_weight: dict[float, Floats] = {}

    def add(weight: float, known: Floats | None = None) -> bool:
        found = tempered(weight) if known is None else known
        if found is not None:
            by_weight[weight] = np.fmax(found, _LOG_ZERO)
        return found is not None

    if not (add(0, without) and add(1, within)):
        return None
    reached, total, variance = 0.0, 0.0, 0.0
    while reached < 1:
        step = (following := min(weight for weight in by_weight if weight > reached)) - reached
        lighter, heavier = by_weight[reached], by_weight[following]
        if part := log_ratio(step * lighter, step * heavier):
            reached, total, variance = following, total + part.log_density, variance + part.variance
        elif len(by_weight) > _MOST_REFITS_A_ROW or not add(reached + step * _halfway(lighter, heavier)):
            return None
    return Bridged(total, variance)


def _is_usable(fitted: Fitted) -> bool:
    sampled, convergence = fitted
    return convergence.is_usable(sampled.sample_stats["diverging"].mean())


@dataclass
class Refitter:
    """Refits the parent's model, and counts the refits and their CPU time."""

    layout: Layout
    observations: Observations
    sampler: Sampler
    progress: Progress
    repair_refits_left: int
    refits: int = 0
    unconverged: int = 0
    cpu_s: float = 0

    def _fit(
        self,
        weights: Floats,
        number: int,
        sampler: Sampler,
        stage: str,
        done: float,
        near: Tuning | None = None,
    ) -> Fitted:
        seed = int(np.random.SeedSequence([self.sampler.seed, number]).generate_state(1)[0])
        return fit(
            self.layout,
            replace(self.observations, weights=weights),
            sampler.model_copy(update={"seed": seed}),
            progress=lambda *_: self.progress(stage, done),
            keeps_tuning=True,
            skims_effects=True,
            near=near,
        )

    def _counted(self, fitted: Fitted) -> Draws | None:
        sampled = fitted[0]
        self.refits += 1
        self.cpu_s += sampled.timings["sampling_cpu_s"]
        if _is_usable(fitted):
            return sampled.draws
        self.unconverged += 1
        return None

    def _are_alike(self, folds: Folds) -> bool:
        """Whether each fold leaves the posterior much as it was, so that one's tuning serves the rest."""
        is_large = folds.count >= _MANY_FOLDS and len(self.observations.rows) >= _MANY_ROWS
        return is_large and folds.group is None and not FAMILIES[self.layout.family].fitting.has_rival_modes

    def each_fold(self, folds: Folds, share: float) -> Generator[Draws | None, None, None]:
        """Yields each fold's draws, or None if it did not converge. They take this share of the progress.

        Small fits run side by side, so that one's chains have the cores while another is prepared or checked.
        """
        first, sampler = self.refits + 1, self.sampler
        values = len(self.layout.classes()) * sampler.chains * sampler.draws
        at_once = min(1 + math.ceil(core_count() / sampler.chains), _MOST_VALUES_AT_ONCE // values)
        are_alike = self._are_alike(folds)

        def refit(fold: int, near: Tuning | None) -> Fitted:
            done = share * fold / folds.count
            fitted = self._fit(folds.training(fold), first + fold, sampler, "folds", done, near)
            if not near or _is_usable(fitted):
                return fitted
            # One fold that fails ends the job, so borrowed tuning must not be the cause.
            sampled, convergence = refit(fold, None)
            timings = {stage: spent + fitted[0].timings[stage] for stage, spent in sampled.timings.items()}
            return replace(sampled, timings=timings), convergence

        def fits() -> Iterator[Fitted]:
            earliest = refit(0, None)
            later = partial(refit, near=earliest[0].tuning if are_alike and not earliest[0].retries else None)
            # The first is scored while the next are sampled.
            given = {0: earliest}
            del earliest
            yield from map_pieces(
                lambda fold: given.pop(fold, None) or later(fold), range(folds.count), max(at_once, 1)
            )

        # Each fit sets this limit too, and one that ended would otherwise lift it under the others.
        with threadpool_limits(1, "blas"):
            yield from map(self._counted, fits())

    def log_likelihood(self, rows: Ints, read: DrawReader, draws: int) -> Floats:
        """rows × draws."""
        return likelihood(self.layout, self.observations, rows, read, draws).at(slice(0, len(rows)))

    def repair(
        self, row: int, training: Floats, done: float, without: Floats | None, within: Floats | None
    ) -> Bridged | None:
        """The density of one more observation of this row, given those that `training` counts."""
        short = Sampler(seed=0, chains=_REPAIR_CHAINS, draws=_REPAIR_DRAWS)

        def tempered(weight: float) -> Floats | None:
            if not self.repair_refits_left:
                return None
            self.repair_refits_left -= 1
            weights = training.copy()
            weights[row] += weight
            draws = self._counted(self._fit(weights, self.refits + 1, short, "repairing", done))
            return None if draws is None else self.log_likelihood(np.array([row]), draws.of, draws.count)[0]

        return bridge(without, within, tempered)
