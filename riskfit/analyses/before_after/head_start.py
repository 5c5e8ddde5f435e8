"""Treated sites that were already falling faster than the reference sites, which would pass for a benefit.

Sites that were chosen on their early counts fall like that and then stop, and the data cannot tell the two
apart. So the fall is not carried on, but the answer gets enough doubt to allow for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from riskfit.analyses.before_after.experiment import Experiment
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.sample import few_of
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.findings import Finding

_FEWEST_PERIODS, _FEWEST_SITES = 4, 4
# A fall counts below this one-sided p-value, if carrying it on would move the log of the effect this far.
_CLEAR, _LEAST_BIAS = 0.01, 0.02
# The SD of sites' own slopes over the earlier periods, as a change from the first to the last. It keeps the
# largest sites from deciding alone.
_SPREAD = 0.1
_DRAWS = 20
# The SD of the added doubt, as a share of what carrying the fall on would change.
_DOUBT = 0.6


@dataclass(frozen=True)
class HeadStart:
    slope: float  # of the log rate for one period, against the reference sites
    centre: float  # the middle of the periods that show it

    def doubt(self, periods: Ints) -> Floats:
        """Returns the SD to add on the link's scale."""
        return _DOUBT * abs(self.slope) * (periods - self.centre)

    @property
    def finding(self) -> Finding:
        return Finding(
            code="already_falling",
            severity="warning",
            detail="Before the measure, the treated sites were already falling by "
            f"{-np.expm1(self.slope):.1%} a period against the reference sites. The estimates take that to "
            "have stopped, and so may overstate the benefit. Their intervals allow for its going on.",
            advice="Choose reference sites that were moving as the treated ones were, or add the cause as a "
            "predictor.",
        )


def _without_drift(experiment: Experiment, draws: Draws) -> Floats:
    """Returns each fitted row's mean count, had its site not drifted."""
    layout, matrices = experiment.built.design.layout, experiment.built.observations.matrices
    walks = {
        name for term in layout.predictors[0].penalised if "by=" in term.sd.name for name in term.weights
    }
    few = few_of(draws, _DRAWS)

    def read(names: Sequence[str]) -> Floats:
        return few(names) * np.array([name not in walks for name in names])[:, None]

    fitted = distributions(layout, matrices, read, _DRAWS)
    return np.concatenate([fitted.family.mean(fitted.at(part)).mean(axis=1) for part in fitted.chunks()])


def head_start(experiment: Experiment, draws: Draws) -> HeadStart | None:
    """Compares the sites' slopes over the periods before the usual start. None unless the fall is clear."""
    panel, observed = experiment.panel, experiment.built.observations
    starts = np.full(panel.site.max() + 1, np.inf)
    np.minimum.at(starts, panel.site[panel.treated], panel.period[panel.treated])
    is_treated = np.isfinite(starts)
    used = panel.period[observed.rows] < np.median(starts[is_treated])
    rows, counts = observed.rows[used], observed.response[used]
    site, period = panel.site[rows], panel.period[rows]
    if np.unique(period).size < _FEWEST_PERIODS:
        return None

    def total(values: Floats) -> Floats:
        return np.bincount(site, values, len(starts)).astype(float)

    means = _without_drift(experiment, draws)[used]
    with np.errstate(all="ignore"):
        means *= (total(counts) / total(means))[site]
        centred = period - (total(means * period) / total(means))[site]
    known = (information := total(means * centred**2)) > 1e-9
    slopes, is_treated = total(counts * centred)[known] / information[known], is_treated[known]
    if known.sum() < _FEWEST_SITES or is_treated.all() or not is_treated.any():
        return None
    weights, group = 1 / (1 / information[known] + (_SPREAD / np.ptp(period)) ** 2), is_treated.astype(int)
    sums, freedom = np.bincount(group, weights), len(slopes) - 2
    averages = np.bincount(group, weights * slopes) / sums
    error = np.sqrt(weights @ (slopes - averages[group]) ** 2 / freedom * (1 / sums).sum())
    found = HeadStart(float(averages[1] - averages[0]), float(period.mean()))
    bias = -found.slope * (panel.period[panel.treated].mean() - found.centre)
    return found if bias >= _LEAST_BIAS and stdtr(freedom, found.slope / max(error, 1e-12)) < _CLEAR else None
