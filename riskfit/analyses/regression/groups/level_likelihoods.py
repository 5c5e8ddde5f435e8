"""What each level's own rows say about a shift in their linear predictor, for any family.

The other parameters are held at the centre of their posterior. Each level's log likelihood is tabulated
once, on a grid that is fine near its peak and reaches far into both tails.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import exprel

from riskfit.arrays import Bools, Floats, Ints, Singles
from riskfit.compiled import call_kernel, struct
from riskfit.model.censoring.bounds import Bounds, log_likelihood
from riskfit.model.families.family import Family, Predicted
from riskfit.posterior.chunks import chunks

_NODES = 97
# In units of the linear predictor: the step of a finite difference, the SD of a penalty that keeps the peak
# of a level without events finite, and how far the grid reaches beyond the fitted effects.
_STEP, _PENALTY, _REACH = 0.02, 5.0, 30.0
_AROUND = np.array([-1.0, 0.0, 1.0])
_SOFTNESS, _DEEPEST, _FLAT = 10.0, 1e200, 1e-6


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
        """Returns the log likelihood at each of levels × shifts, in the same shape."""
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


def _differences(below: Floats, middle: Floats, above: Floats, step: Floats | float) -> tuple[Floats, Floats]:
    """Returns the slope and minus the curvature."""
    return (above - below) / (2 * step), (2 * middle - below - above) / step**2


@dataclass(frozen=True)
class TabulatedFunctions:
    """Each level has a function that is at most zero, tabulated at `centre + width × sinh(even steps)`."""

    centre: Floats
    width: Floats
    step: Floats
    depths: Singles  # levels × nodes, as logarithms, which a cubic follows well even far out

    def at(self, points: Floats, levels: Ints) -> Floats:
        """Evaluates the functions. The last axis of `points` runs over `levels`."""
        assert points.shape[-1] == len(levels)
        given = np.ascontiguousarray(points, float), np.ascontiguousarray(levels, np.int64)
        tables, found = (self.centre, self.width, self.step, self.depths), np.empty(points.shape)
        call_kernel("tabulated", struct([points.size, len(levels), _NODES, *given, *tables, found]))
        found *= -_SOFTNESS
        return found

    def slopes(self, points: Floats, step: Floats, levels: Ints) -> tuple[Floats, Floats]:
        below, middle, above = self.at(np.stack([points - step, points, points + step]), levels)
        return _differences(below, middle, above, step)


@dataclass(frozen=True)
class LevelLikelihoods:
    """As a density of the shift, a level's likelihood also gives the tails of its total (Fisher 1934).

    That is exact for a measurement, and for a count it lacks only a part of the chance of a tie.
    """

    log_likelihood: TabulatedFunctions  # zero at its peak
    log_high: TabulatedFunctions  # of a total at least as high as the level's own, given the shift
    log_low: TabulatedFunctions
    peak: Floats
    log_area: Floats  # under the likelihood
    # Times the likelihood, these are what each tail lacks if it is to count half of the chance of a tie.
    ties_high: Floats
    ties_low: Floats
    is_at_edge: Bools  # its total is the lowest or the highest possible
    is_informative: Bools


def _log_areas(nodes: Floats, values: Floats) -> Floats:
    """Integrates over each gap between nodes, taking the logarithm to be straight there."""
    higher = np.maximum(values[:, 1:], values[:, :-1])
    return higher + np.log(np.diff(nodes) * exprel(-np.abs(np.diff(values))))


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


def _depths(nodes: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Returns the depths of the likelihood and its two tails, and the logarithm of its area."""
    areas, nothing = _log_areas(nodes, values), np.full((len(nodes), 1), -np.inf)
    rising = np.logaddexp.accumulate(np.hstack([nothing, areas]), axis=1)
    falling = np.logaddexp.accumulate(np.hstack([nothing, areas[:, ::-1]]), axis=1)[:, ::-1]
    # The area beyond the grid is unknown, so each tail ends level.
    rising[:, 0], falling[:, -1] = rising[:, 1], falling[:, -2]
    curves = np.stack([values, rising - rising[:, -1:], falling - falling[:, :1]])
    return np.log1p(-curves / _SOFTNESS), rising[:, -1]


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
    tables, log_area = np.empty((3, *values.shape), np.float32), np.empty(rows.levels)
    for part in chunks(rows.levels, _NODES):
        tables[:, part], log_area[part] = _depths(nodes[part], values[part])
    likelihood, high, low = (TabulatedFunctions(centre + effects, width, step, each) for each in tables)
    return LevelLikelihoods(
        likelihood, high, low, peak + effects, log_area, *ties, is_at_edge, is_informative
    )
