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


@np.errstate(all="ignore")
def sensitivities(draws: Floats, weights: Floats) -> Floats:
    """Takes parameters × draws and densities × powers × draws, and returns parameters × densities."""
    from arviz_stats.base import array_stats  # takes a second to import

    def by_density(lower: Floats, upper: Floats) -> Floats:
        one_chain = np.broadcast_arrays(draws[:, None], lower, upper)
        return array_stats.power_scale_sense(*one_chain, *POWERS)

    return np.column_stack([by_density(*each) for each in weights])
