"""What each level's own rows say about a shift in their linear predictor, for any family.

The other parameters are held at the centre of their posterior. Each level's log likelihood is tabulated
once, on a grid that is fine near its peak and reaches far into both tails.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskfit.arrays import Bools, Floats, Ints, Singles
from riskfit.compiled import call_kernel, struct
from riskfit.engine.pointwise import SCORED_KERNELS, level_sums
from riskfit.model.censoring.bounds import Bounds, log_likelihood
from riskfit.model.families.family import Family, Predicted
from riskfit.posterior.chunks import chunks

_NODES = 97
# In units of the linear predictor: the step of a finite difference, the SD of a penalty that keeps the peak
# of a level without events finite, and how far the grid reaches beyond the fitted effects.
_STEP, _PENALTY, _REACH = 0.02, 5.0, 30.0
_AROUND = np.array([-1.0, 0.0, 1.0])
_DEEPEST, _FLAT = 1e200, 1e-6


def shifted(predicted: Predicted, parameter: str, shifts: Floats) -> Predicted:
    """Adds `shifts` to one parameter's linear predictor."""
    if parameter == "mu":
        return replace(predicted, eta=predicted.eta + shifts)
    return replace(predicted, extras={**predicted.extras, parameter: predicted.extras[parameter] + shifts})


@dataclass(frozen=True)
class LevelRows:
    """The fitted rows, whose distributions have one column in place of draws."""

    family: Family
    predicted: Predicted
    parameter: str  # whose linear predictor is shifted
    response: Floats
    weights: Floats
    member: Ints
    levels: int
    bounds: Bounds | None = None

    @property
    def unit(self) -> float:
        """The change in the linear predictor that one row could just detect."""
        if self.parameter == "mu" and self.predicted.link == "identity":
            log_sigma = self.predicted.extras.get("sigma")
            return float(self.response.std() if log_sigma is None else np.exp(np.median(log_sigma))) or 1.0
        return 1.0

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.member, values, self.levels).astype(float)

    def shifted(self, shifts: Floats, rows: slice = slice(None)) -> Predicted:
        whole = self.predicted
        extras = {name: eta[rows] if eta.ndim == 2 else eta for name, eta in whole.extras.items()}
        some = replace(whole, eta=whole.eta[rows], extras=extras, trials=whole.trials[rows])
        return shifted(some, self.parameter, shifts)

    def by_row(self, shifts: Floats, rows: slice = slice(None)) -> Floats:
        bounds = self.bounds and self.bounds[rows, None]
        return log_likelihood(self.family, self.response[rows, None], bounds, self.shifted(shifts, rows))

    def slopes(self) -> tuple[Floats, Floats]:
        """Returns each row's score and information at the fit. The information is always positive."""
        step = _STEP * self.unit
        values = self.by_row(step * _AROUND)
        below, middle, above = np.nan_to_num(values.T, neginf=0) * self.weights
        score, information = _differences(below, middle, above, step)
        return score, np.maximum(information, 1e-9 / self.unit**2)

    def log_likelihoods(self, shifts: Floats) -> Floats:
        """Returns the log likelihood at each of levels × shifts, less a constant for each level."""
        if self.family.kernel in SCORED_KERNELS and self.parameter == "mu" and not self.bounds:
            y = self.response[:, None]
            return level_sums(self.family, y, self.predicted, self.weights, self.member, shifts)
        totals, width = np.zeros(shifts.size), shifts.shape[1]
        for rows in chunks(len(self.member), width):
            values = np.fmax(self.by_row(shifts[self.member[rows]], rows), -_DEEPEST)
            places = self.member[rows, None] * width + np.arange(width)
            np.add.at(totals, places.ravel(), (values * self.weights[rows, None]).ravel())
        return totals.reshape(shifts.shape)

    @cached_property
    def peaks(self) -> tuple[Floats, Floats]:
        """Roughly where each level's likelihood peaks, and its width there."""
        centre, unit = np.zeros(self.levels), self.unit
        step, penalty = _STEP * unit, (_PENALTY * unit) ** -2
        for _ in range(12):
            below, middle, above = self.log_likelihoods(centre[:, None] + step * _AROUND).T
            score, information = _differences(below, middle, above, step)
            precision = np.fmax(information, 0) + penalty
            move = np.nan_to_num((score - penalty * centre) / precision).clip(-unit, unit)
            centre += move
            if (move**2 * precision < 0.01).all():
                break
        return centre, np.minimum(precision**-0.5, unit)


def _differences(below: Floats, middle: Floats, above: Floats, step: float) -> tuple[Floats, Floats]:
    """Returns the slope and minus the curvature."""
    return (above - below) / (2 * step), (2 * middle - below - above) / step**2


@dataclass(frozen=True)
class LevelLikelihoods:
    """As a density of the shift, a level's likelihood also gives the tails of its total (Fisher 1934).

    That is exact for a measurement, and for a count it lacks only a part of the chance of a tie.
    """

    # The tables' nodes lie at `centre + width × sinh(even steps)`.
    centre: Floats
    width: Floats
    step: Floats
    # Levels × curves × nodes, as `stan/tabulated.hpp` compresses them. The curves are the logs of the
    # likelihood, which is one at its peak, and of the chances of a total as high and as low as the level's.
    depths: Singles
    peak: Floats
    log_area: Floats  # under the likelihood
    # Times the likelihood, these are what each tail lacks if it is to count half of the chance of a tie.
    ties_high: Floats
    ties_low: Floats
    is_at_edge: Bools  # its total is the lowest or the highest possible
    is_informative: Bools

    @cached_property
    def struct(self) -> Ints:
        tables, ties = (self.centre, self.width, self.step, self.depths), (self.ties_high, self.ties_low)
        return struct([len(self.peak), _NODES, *tables, self.peak, self.log_area, *ties, self.is_at_edge])

    def at(self, effects: Floats) -> Floats:
        """Returns each level's log likelihood at its own one of `effects`."""
        found = np.empty(len(self.peak))
        call_kernel("tabulated", self.struct, np.ascontiguousarray(effects, float), found)
        return found


def _ties(rows: LevelRows, values: Floats, peak: Floats, is_at_edge: Bools) -> tuple[Floats, Floats]:
    """Returns `ties_high` and `ties_low`, from the saddlepoint approximation to the chance of a tie."""
    if not rows.family.is_discrete:
        return np.zeros(rows.levels), np.zeros(rows.levels)
    if rows.parameter == "mu":
        variances = rows.family.variance(rows.shifted(peak[rows.member, None]))[:, 0]
        variance = rows.totals(rows.weights * np.nan_to_num(variances))
    else:
        # The share of zeros is what moves, and a binomial's variance is its information.
        eta = rows.shifted(peak[rows.member, None]).extras[rows.parameter][:, 0]
        variance = rows.totals(rows.weights / (2 + 2 * np.cosh(eta)))
    tie = np.where(is_at_edge, 1, np.minimum((2 * np.pi * variance) ** -0.5, 1))
    # How far the total lies along its range, which shows in how steeply the likelihood falls at either end.
    is_unbounded = rows.family.support == "count" and rows.parameter == "mu"
    along = 0 if is_unbounded else np.nan_to_num(values[:, 0] / (values[:, 0] + values[:, -1]))
    return tie * (along - 0.5), tie * (0.5 - along)


def level_likelihoods(rows: LevelRows, effects: Floats) -> LevelLikelihoods:
    """The curves are functions of a level's effect, which is `effects` at the fit."""
    centre, width = rows.peaks
    step = np.arcsinh((_REACH * rows.unit + 4 * np.abs(effects).max()) / width) / (_NODES // 2)
    nodes: Floats = step[:, None] * (np.arange(_NODES) - _NODES // 2)
    np.sinh(nodes, out=nodes)
    nodes *= width[:, None]
    nodes += centre[:, None]
    values = rows.log_likelihoods(nodes)
    peak = nodes[np.arange(rows.levels), values.argmax(axis=1)]
    values -= values.max(axis=1, keepdims=True)
    is_at_edge, is_informative = values[:, [0, -1]].max(axis=1) > -_FLAT, values.min(axis=1) < -_FLAT
    ties = _ties(rows, values, peak, is_at_edge)
    depths, log_area = np.empty((rows.levels, 3, _NODES), np.float32), np.empty(rows.levels)
    call_kernel("tabulate", *nodes.shape, nodes, values, depths, log_area)
    return LevelLikelihoods(
        centre + effects, width, step, depths, peak + effects, log_area, *ties, is_at_edge, is_informative
    )
