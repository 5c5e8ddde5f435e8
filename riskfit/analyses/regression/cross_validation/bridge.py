"""An observation's predictive density, from posteriors that count it with weights from 0 to 1.

The density is the ratio of the normalising constants of the posteriors with and without the observation.
The ratio between two weights comes from the draws at both, by the optimal bridge of Bennett (1976) and
Meng and Wong (1996). Where those draws barely overlap, a posterior with a weight between them is added.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from riskfit.arrays import Floats

# A log density resting on this many draws has a Monte Carlo error of about 0.14.
LEAST_EFFECTIVE_DRAWS = 50
_MOST_REFITS_A_ROW = 24
# With enough overlap, the log ratio is within a few units of those at the heavier posterior's draws.
_REACH = 50
_BISECTIONS = 50
_LOG_ZERO = -1e300

# From the observation's weight to its log-likelihood under that posterior's draws; None if there are none.
Tempered = Callable[[float], Floats | None]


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
    """Takes the log-likelihoods at weights 0 and 1 where they are at hand. None where it cannot be done."""
    rungs: dict[float, Floats] = {}

    def add(weight: float, known: Floats | None = None) -> bool:
        found = tempered(weight) if known is None else known
        if found is not None:
            rungs[weight] = np.fmax(found, _LOG_ZERO)
        return found is not None

    if not (add(0, without) and add(1, within)):
        return None
    reached, total, variance = 0.0, 0.0, 0.0
    while reached < 1:
        step = (following := min(weight for weight in rungs if weight > reached)) - reached
        lighter, heavier = rungs[reached], rungs[following]
        if part := log_ratio(step * lighter, step * heavier):
            reached, total, variance = following, total + part.log_density, variance + part.variance
        elif len(rungs) > _MOST_REFITS_A_ROW or not add(reached + step * _halfway(lighter, heavier)):
            return None
    return Bridged(total, variance)
