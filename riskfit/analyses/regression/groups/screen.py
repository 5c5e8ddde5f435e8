"""A quick look at a group's levels, which spares most fits the full test for one that lies far out.

The look is lenient. It passes on any group with a level that comes near the full test's bar, either by its
likelihood or by its draws, once the scale of the levels has been taken from their middle alone.
"""

import numpy as np
from scipy.special import ndtri

from riskfit.analyses.regression.groups.level_likelihoods import LevelRows
from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.layout import GroupTerm
from riskfit.posterior.chunks import chunks

# With fewer, a far level can tilt the coefficients until no residual shows it.
_FEWEST_LEVELS = 20
# In normal scores: how far under the bar a level is still passed on, and from where its draws are read.
_MARGIN, _NOTABLE = 0.6, 1.5
# The share of levels that set the scale, and the mean square of that middle share of a normal.
_KEPT, _KEPT_VARIANCE = 0.8, 0.4377
# The share of the prior's variance below which the draws are too noisy to say how much a level has lost.
_LEAST_LEARNT = 0.25
_NAMES_AT_ONCE = 256


def _weighted_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])


def may_stand_out(
    term: GroupTerm, rows: LevelRows, read: DrawReader, centres: DrawReader, chance: float
) -> bool:
    """Whether the full test could give a level so small a two-sided `chance`. `term` is one of intercepts."""
    if rows.levels < _FEWEST_LEVELS or rows.family.fitting.has_rival_modes:
        return True
    effects, sd = centres(term.effects[0])[:, 0], centres([term.sds[0].name]).item()
    peak, width = rows.peaks
    at_fit, at_peak = rows.log_likelihoods(np.column_stack([np.zeros_like(peak), peak])).T
    # The root of the deviance of a level's own estimate, with its effect under the prior profiled out.
    scores = np.sign(effects + peak) * np.sqrt(2 * np.maximum(at_peak - at_fit, 0) + (effects / sd) ** 2)

    # Far levels widen the SD that they are held against, which shows most in the levels that are best known.
    known = sd**2 / (sd**2 + width**2)
    centre = _weighted_median(scores, known**2)
    middle = np.argsort(np.abs(scores - centre))[: int(_KEPT * rows.levels)]
    scale = np.sqrt(np.average((scores - centre)[middle] ** 2, weights=known[middle] ** 2) / _KEPT_VARIANCE)
    sizes, least = np.maximum(np.abs(scores), np.abs(scores - centre)), min(scale, 1)
    bar = -(ndtri(chance / 2) + _MARGIN) * least
    if not sizes.max() < bar:
        return True

    # The draws allow for what a level has passed on to parameters that it shares with few others.
    notable = np.flatnonzero(sizes >= _NOTABLE * least)
    for part in chunks(len(notable), 1, _NAMES_AT_ONCE):
        draws = read([term.effects[0][at] for at in notable[part]])
        learnt = np.maximum(sd**2 - draws.var(axis=1), _LEAST_LEARNT * sd**2)
        if (np.abs(effects[notable[part]]) >= bar * np.sqrt(learnt)).any():
            return True
    return False
