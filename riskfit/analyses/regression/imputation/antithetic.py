"""Draws that fall on the far side of their distribution from the last, and leave it as it is.

Where much is missing, plain draws of the values and the parameters follow each other about, so that each
imputation is much like the last. These undo most of that (Adler 1981; Neal 1998).
"""

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.model.layout import POOLED_CLASSES, Layout

# Of a parameter's draw with its last. At -1 nothing would be drawn afresh.
_CORRELATION = -0.8


def opposite(last: Floats | float, fresh: Floats | float) -> Floats:
    """Both are normal draws less their mean, and so is the result."""
    return np.asarray(_CORRELATION * last + np.sqrt(1 - _CORRELATION**2) * fresh)


def opposite_point(layout: Layout, draws: Draws, last: Draws | None) -> Draws:
    """Returns one draw of all the parameters, given a fit's draws and the point that its values came from."""
    fresh = np.concatenate([part[:, -1, -1] for part in draws.parts], dtype=float)
    if last is None:
        return Draws(draws.names, fresh[:, None, None])
    before, means = last.values.ravel(), draws.means().values.ravel()
    point = means + opposite(before - means, fresh - means)
    # An SD and the like are skewed and bounded, so they go by their ranks.
    skewed = [at for at, kind in enumerate(layout.classes().values()) if kind not in ("b", *POOLED_CLASSES)]
    for at in skewed:
        ordered = np.sort(draws.view(draws.names[at]))
        scores = ndtri((ordered.searchsorted([before[at], fresh[at]]) + 0.5) / (draws.count + 1))
        point[at] = ordered[int(ndtr(opposite(*scores)) * draws.count)]
    # Thresholds come first, and those that are in order may not cross.
    gaps = [np.diff(each[: len(layout.thresholds)]) for each in (point, fresh)]
    is_crossed = (gaps[0] <= 0).any() and (gaps[1] > 0).all()
    return Draws(draws.names, (fresh if is_crossed else point)[:, None, None])


def opposite_pick(log_weights: Floats, keys: Floats, random: Generator) -> Ints:
    """Picks among candidates × units, of which the first is the present one.

    The candidates share out a circle by their weights, in the order of their keys, and the pick is half a
    turn from the present one. So a high value gives way to a low one, and an extreme to a middling one.
    """
    units = np.arange(keys.shape[1])
    order = np.lexsort((random.random(keys.shape), keys), axis=0)
    weights = np.exp(log_weights - log_weights.max(axis=0))
    running = weights[order, units].cumsum(axis=0)
    present = running[order.argmin(axis=0), units] - weights[0] * random.random(len(units))
    passed = (running <= (present + running[-1] / 2) % running[-1]).sum(axis=0)
    return order[passed, units]
