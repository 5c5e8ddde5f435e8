"""A population's ratios and totals from a survey, with intervals that allow for its design.

The variance is by linearisation. A rate's interval is the exact one for as many independent events as would
vary that much, widened for the design's degrees of freedom (Korn and Graubard 1998).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from riskfit.analyses.rates.estimation import Dispersion, limits
from riskfit.arrays import Floats, Ints
from riskfit.model.survey import Clusters

# A share of trials, events over an exposure, a count of the population, or the mean of a measurement.
Kind = Literal["risk", "rate", "total", "real"]
_HALF_AN_EVENT = 0.5


@dataclass(frozen=True)
class Ratios:
    """Each array has a figure for each group. The limits are NaN for one that lies in a single cluster."""

    totals: Floats
    sizes: Floats
    lower: Floats
    upper: Floats
    effect: Floats  # the variance, over the binomial or Poisson one of as many unweighted rows
    degrees: Ints
    correlations: Floats  # of each ratio with that of the group before

    @property
    def ratio(self) -> Floats:
        return self.totals / self.sizes


@np.errstate(all="ignore")
def surveyed_ratios(
    clusters: Clusters,
    rows: Ints,
    weights: Floats,
    y: Floats,
    n: Floats,
    group: Ints,
    kind: Kind,
    level: float,
) -> Ratios:
    """Gives each group's weighted sum of `y` over that of `n`. `rows` are positions in the survey's table."""
    count, totals = int(group.max()) + 1, np.bincount(group, weights * y).astype(float)
    sizes = np.ones(count) if kind == "total" else np.bincount(group, weights * n).astype(float)
    ratio, degrees = totals / sizes, clusters.degrees(rows, group)
    errors = clusters.totals(
        rows, weights * (y - (kind != "total") * ratio[group] * n) / sizes[group], group, count
    )
    variance = clusters.covariances(errors, errors).clip(0)
    shared = clusters.covariances(errors[:, 1:], errors[:, :-1])
    correlations = np.nan_to_num(
        np.append(0, shared / np.sqrt(variance[1:] * variance[:-1])), posinf=0, neginf=0
    )

    if kind == "real":
        margin, effect = special.stdtrit(degrees, (1 + level) / 2) * np.sqrt(variance), np.ones(count)
        lower, upper = ratio - margin, ratio + margin
    else:
        unit = ratio * (1 - ratio) if kind == "risk" else ratio
        plain = np.bincount(group, n) / (totals if kind == "total" else 1)
        is_common = (ratio > 0.5) & (kind == "risk")
        rarer = np.where(is_common[group], n - y, y)
        spread = Dispersion(np.ones(count), np.maximum(degrees, 1).astype(float), np.ones(count))

        def typical_weight(of: Floats) -> Floats:
            return np.bincount(group, weights**2 * of) / np.bincount(group, weights * of) / sizes

        # Few events, or none, show little of the scatter that unequal weights bring. So the effective size is
        # that of the sample with half an event more. A heavy row that the sample missed could only add to the
        # rarer outcome, so on that side it weighs as any row does, and on the other as that outcome's do.
        added = np.stack([np.fmin(typical_weight(rarer), of_any := typical_weight(n)), of_any])
        fewer, more = (variance + added**2 * _HALF_AN_EVENT) / (unit.clip(0) + added * _HALF_AN_EVENT)
        below, above = np.where(is_common, [more, fewer], [fewer, more])
        lower = limits(ratio / below, 1 / below, spread, kind == "risk", level)[0]
        upper = limits(ratio / above, 1 / above, spread, kind == "risk", level)[1]
        effect = fewer * plain
    lower, upper = np.where(degrees > 0, [lower, upper], np.nan)
    return Ratios(totals, sizes, lower, upper, effect, degrees, correlations.clip(-1, 1))
