"""How fast each posterior changes as the prior or the likelihood is raised to a power near one.

Kallioinen, Paananen, Bürkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood sensitivity
with power-scaling".
"""

from math import isfinite

import numpy as np

from riskfit.analyses.regression.sensitivity.records import Reweighting
from riskfit.arrays import Floats
from riskfit.posterior.psis import HIGH_K, smoothed_log_weights

POWERS = np.array([0.99, 1.01])
THRESHOLD = 0.05
_LEAST_EFFECTIVE_SHARE = 0.1


def reweigh(log_density: Floats) -> tuple[Floats, Reweighting]:
    """The draws' weights under each power, and whether they can be trusted."""
    log_weights, k = smoothed_log_weights(np.outer(POWERS - 1, log_density))
    weights = np.exp(log_weights)
    share, worst = float(1 / (weights**2).sum(axis=1).max() / len(log_density)), float(np.fmax(*k))
    return weights, Reweighting(
        pareto_k=worst if isfinite(worst) else None,
        effective_share=share if isfinite(share) else None,
        reliable=share >= _LEAST_EFFECTIVE_SHARE and not worst > HIGH_K,
    )


def _distance(widths: Floats, plain: Floats, weighted: Floats) -> Floats:
    """The cumulative Jensen-Shannon distance (Nguyen and Vreeken 2015) of two CDFs, over its upper bound."""
    both = plain + weighted
    divergence = plain * np.log2(2 * plain / both) + weighted * np.log2(2 * weighted / both)
    return np.sqrt(np.maximum((widths * divergence).sum(axis=1), 0) / (widths * both).sum(axis=1))


@np.errstate(all="ignore")
def sensitivities(draws: Floats, weights: Floats) -> Floats:
    """From parameters × draws and densities × powers × draws to parameters × densities."""
    order, count = np.argsort(draws, axis=1), draws.shape[1]
    widths, plain = np.diff(np.take_along_axis(draws, order, axis=1), axis=1), np.arange(1, count) / count

    def slope(power: float, weight: Floats) -> Floats:
        # The distance heeds one tail more than the other, so it is taken from both ends.
        ranked = np.maximum(weight, 1e-300)[order]
        rising = _distance(widths, plain, np.cumsum(ranked[:, :-1], axis=1))
        falling = _distance(widths[:, ::-1], plain, np.cumsum(ranked[:, :0:-1], axis=1))
        return np.maximum(rising, falling) / abs(np.log2(power))

    return np.column_stack([np.mean(list(map(slope, POWERS, each)), axis=0) for each in weights])
