"""The priors of a change-point model: their defaults, and their densities on the link's scale."""

import numpy as np
from scipy.special import expit, log_expit, logit

from riskfit.analyses.change_points.series import ChangePriors, Series
from riskfit.arrays import Floats
from riskfit.errors import InputError, pointing
from riskfit.model import layout
from riskfit.model.distributions import DISTRIBUTIONS, Point, log_normaliser, log_prior, parse_prior
from riskfit.model.families.family import Family

# The range of each argument within which the quadrature keeps its accuracy.
_RANGES = {
    "gamma": ((0.01, 1e6), (1e-50, 1e50)),
    "beta": ((0.01, 1e12), (0.01, 1e12)),
    "logistic": ((-120, 120), (0.2, 5)),
    "inv_gamma": ((0.1, 100), (0.001, 1e12)),
}


class Prior(layout.Prior):
    """One with two arguments."""

    @property
    def a(self) -> float:
        return self.arguments[0]

    @property
    def b(self) -> float:
        return self.arguments[1]

    @np.errstate(all="ignore")
    def log_density(self, x: Floats) -> Floats:
        """Of a gamma or inverse gamma variable's log, a beta one's logit, or a logistic one itself."""
        domain = DISTRIBUTIONS[self.distribution].domain
        if domain == "real":
            return log_prior(self, x) + log_normaliser(self)
        is_share = domain == "probability"
        at = Point(expit(x), log_expit(x), log_expit(-x)) if is_share else Point(np.exp(x), x, np.zeros(()))
        return log_prior(self, at) + at.log + at.log_rest + log_normaliser(self)


def rate_distribution(family: Family) -> str:
    """The conjugate one, where there is one.

    Overdispersed periods say less, so a light tail would drag a short, high segment towards the rest.
    """
    return "logistic" if family.extras else "beta" if family.has_trials else "gamma"


def read_prior(priors: ChangePriors, key: str, distribution: str) -> Prior:
    text = getattr(priors, key)
    with pointing("priors", key):
        given = parse_prior(text.lower())
    name, arguments = given.distribution, given.arguments
    if name == "exponential":
        name, arguments = "gamma", (1.0, *arguments)
    (least_a, most_a), (least_b, most_b) = _RANGES[distribution]
    if name == distribution and least_a <= arguments[0] <= most_a and least_b <= arguments[1] <= most_b:
        return Prior(distribution=name, arguments=arguments)
    detail = (
        f"With this family the prior '{key}' must be {distribution}(a, b), "
        f"with a from {least_a:g} to {most_a:g} and b from {least_b:g} to {most_b:g}; it is '{text[:200]}'. "
        "Leave it out for the default."
    )
    raise InputError("bad_prior", detail, f"/priors/{key}")


def _default_rate_arguments(family: Family, rate: float) -> tuple[float, float]:
    """Centred on the overall rate, and worth about one event."""
    if family.extras:
        return logit(rate) if family.has_trials else np.log(rate), 1
    return (max(1, rate / (1 - rate)), max(1, (1 - rate) / rate)) if family.has_trials else (1, 1 / rate)


def with_defaults(given: ChangePriors, family: Family, series: Series, wander: bool) -> ChangePriors:
    # Where no wandering level can take the blame for a slow swing, a change has to be held back more.
    p_change = given.p_change or min(0.3 if wander else 0.15, (1 - given.p_trend) / 2)
    if p_change + given.p_trend >= 1:
        detail = "p_change and p_trend must add up to less than 1, since the rest is for a constant rate."
        raise InputError("bad_prior", detail, "/priors/p_change")
    rate = series.overall_rate
    # Scaled by the odds, phi's prior means for rare events what shape's means for counts.
    scale = 0.3 * max(rate / (1 - rate), (1 - rate) / rate) if series.has_trials else 0.3
    a, b = _default_rate_arguments(family, rate)
    defaults = {"rate": f"{rate_distribution(family)}({a:.6g}, {b:.6g})"}
    defaults |= {extra.name: f"inv_gamma(0.4, {scale:.6g})" for extra in family.extras}
    for key in ("shape", "phi"):
        if key not in defaults and getattr(given, key) is not None:
            detail = f"The family {family.name} has no '{key}'. Remove that prior."
            raise InputError("bad_prior", detail, f"/priors/{key}")
    filled = {key: getattr(given, key) or prior for key, prior in defaults.items()}
    return given.model_copy(update={**filled, "p_change": p_change})
