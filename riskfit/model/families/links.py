"""Links between a parameter and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from riskfit.arrays import Floats
from riskfit.model.families.special import log1m_exp, softplus


@dataclass(frozen=True)
class Link:
    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    limits: tuple[float, float] = (0, 1)  # of the parameter


def _log_above(least: float) -> Link:
    return Link(lambda x: np.log(x - least), lambda eta: least + np.exp(eta), (least, np.inf))


@np.errstate(over="ignore")
def logistic(eta: Floats) -> Floats:
    """Takes a third of the time of scipy's `expit`, which is not vectorised."""
    odds = np.negative(eta, out=np.empty(np.shape(eta)))
    np.exp(odds, out=odds)
    odds += 1
    return np.divide(1, odds, out=odds)


LINKS = {
    "identity": Link(np.asarray, np.asarray, (-np.inf, np.inf)),
    "log": Link(np.log, np.exp, (0, np.inf)),
    "logit": Link(special.logit, logistic),
    "probit": Link(special.ndtri, special.ndtr),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-np.exp(eta))),
    "logm1": _log_above(1),
    "logm0.1": _log_above(0.1),
}
PROBABILITY_LINKS = ("logit", "probit", "cloglog")


def log_probabilities(link: str, eta: Floats) -> tuple[Floats, Floats]:
    """log p and log(1 - p), where p is the inverse link of eta."""
    if link == "logit":
        shared = softplus(-np.abs(eta))
        return np.minimum(eta, 0) - shared, -np.maximum(eta, 0) - shared
    if link == "probit":
        return special.log_ndtr(eta), special.log_ndtr(-eta)
    log_q = -np.exp(np.minimum(eta, 600))
    return np.where(eta < -36, eta, log1m_exp(log_q)), log_q
