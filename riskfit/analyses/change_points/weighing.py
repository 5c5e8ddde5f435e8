"""How likely each explanation of a series is: a constant rate, some number of changes, or a trend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from riskfit.analyses.change_points.dispersion import Dispersions
from riskfit.analyses.change_points.lattice import log_sum
from riskfit.analyses.change_points.model import Model
from riskfit.analyses.change_points.steps import Steps, weigh_steps
from riskfit.analyses.change_points.trend import TREND_SHARES, weigh_trends
from riskfit.arrays import Floats

Explanation = Literal["constant", "changes", "trend"]

# Below this probability, a trend is not said to be the better explanation.
CLEAR_TREND = 0.75
# The prior probability of each number of changes, as a share of that of one fewer.
_ONE_MORE_CHANGE = 1 / 3


@dataclass(frozen=True)
class Weighing:
    steps: Steps
    trends: Dispersions
    # Both are over 0, 1, 2, … changes and then the two trends.
    posterior: Floats
    reported: Floats  # the posterior within the explanation that is reported
    # Where the number of changes is fixed, each of these is weighed against that number alone, at even odds.
    trend_probability: float
    constant_probability: float

    @property
    def count_probabilities(self) -> Floats:
        """Of 0, 1, 2, … abrupt changes. A trend has none."""
        counts = self.posterior[:-2].copy()
        counts[0] += self.posterior[-2:].sum()
        return counts

    @property
    def changes(self) -> int:
        return int(self.reported[:-2].argmax())

    @property
    def explanation(self) -> Explanation:
        return "changes" if self.changes else "constant" if self.reported[0] else "trend"


def _reported(posterior: Floats) -> Floats:
    """Changes are reported only where some change is more likely than none."""
    reported = np.zeros_like(posterior)
    if posterior[1:-2].sum() > 0.5:
        reported[1 + posterior[1:-2].argmax()] = 1
    elif posterior[0] >= posterior[-2:].sum():
        reported[0] = 1
    else:
        reported[-2:] = posterior[-2:] / posterior[-2:].sum()
    return reported


def weigh(model: Model, tick: Callable[[], None] = lambda: None) -> Weighing:
    """`tick` is called between pieces of work, and may raise to stop it."""
    trends, most = weigh_trends(model, tick), model.most_changes
    trend_mass = trends.log_evidence + np.log(TREND_SHARES)
    if model.spec.changes == "auto":
        priors, shares = model.spec.priors, _ONE_MORE_CHANGE ** np.arange(most)
        log_priors = np.log(
            [1 - priors.p_change - priors.p_trend, *(priors.p_change * shares / shares.sum())]
        )
        steps = weigh_steps(model, log_priors, tick)
        posterior = softmax(
            np.append(steps.dispersions.log_evidence + log_priors, trend_mass + np.log(priors.p_trend))
        )
        return Weighing(steps, trends, posterior, _reported(posterior), posterior[-2:].sum(), posterior[0])

    steps = weigh_steps(model, np.append(np.full(most, -np.inf), 0), tick)
    constant = weigh_steps(model, np.zeros(1), tick) if most else steps
    evidence, certain = steps.dispersions.log_evidence[most], np.eye(most + 3)[most]
    rivals = expit(np.array([log_sum(trend_mass), constant.dispersions.log_evidence[0]]) - evidence)
    return Weighing(steps, trends, certain, certain, *rivals)
