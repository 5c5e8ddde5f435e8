"""The priors as the search for the mode sees them: a value, a gradient and a curvature."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from riskfit.arrays import Floats
from riskfit.engine.latent import Latent
from riskfit.model.distributions import log_prior
from riskfit.model.families.family import Family
from riskfit.model.families.links import LINKS
from riskfit.model.families.special import softplus
from riskfit.model.layout import Parameter, Prior

_STEP = 1e-3


def log_prior_on_link(parameter: Parameter, link: str, free: Floats) -> Floats:
    jacobian = free - 2 * softplus(free) if link == "logit" else free
    return log_prior(parameter.prior, LINKS[link].inverse(free)) + jacobian


@dataclass(frozen=True)
class ModePrior:
    """Of the coefficients and constants. The effects' prior changes with their SDs, and is kept apart."""

    # Each row gives a quantity that has a prior: the coefficients, the thresholds' gaps, then the constants.
    quantities: csr_array
    student_t: Floats  # degrees of freedom, centres and scales × coefficients
    constants: tuple[tuple[Parameter, str], ...]  # with their links

    def terms(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The log density, and its slope and curvature in each quantity."""
        nu, centre, scale = self.student_t
        values = self.quantities @ point
        coefficients, gaps, constants = np.split(values, [len(nu), len(values) - len(self.constants)])
        distance = coefficients - centre
        weight = (nu + 1) / (nu * scale**2 + distance**2)
        around = np.array([-_STEP, 0, _STEP])
        pairs = zip(self.constants, constants, strict=True)
        near = [log_prior_on_link(parameter, link, free + around) for (parameter, link), free in pairs]
        below, here, above = np.reshape(near, (-1, 3)).T
        # The log of each gap is a barrier that keeps the thresholds apart.
        value = np.log(gaps).sum() + here.sum() - 0.5 * (nu + 1) @ np.log1p((distance / scale) ** 2 / nu)
        slopes = [-weight * distance, 1 / gaps, (above - below) / (2 * _STEP)]
        curvatures = [weight, 1 / gaps**2, np.maximum((2 * here - above - below) / _STEP**2, 0.1)]
        return float(value), np.concatenate(slopes), np.concatenate(curvatures)

    def derivatives(self, point: Floats) -> tuple[Floats, csr_array]:
        _, slopes, curvatures = self.terms(point)
        return slopes @ self.quantities, (
            self.quantities.T @ diags_array(curvatures) @ self.quantities
        ).tocsr()


def _as_student_t(prior: Prior) -> tuple[float, float, float]:
    """The degrees of freedom, centre and scale of a Student t close to a coefficient's prior."""
    *_, centre, scale = prior.arguments
    if prior.distribution == "logistic":
        return 7, centre, 1.55 * scale
    return {"normal": 1e8, "cauchy": 1}.get(prior.distribution, prior.arguments[0]), centre, scale


def mode_prior(latent: Latent, family: Family, to_means: Floats) -> ModePrior:
    identity = eye_array(latent.end, format="csr")
    count, gaps = len(latent.coefficients), max(latent.thresholds - 1, 0)
    lever = csr_array(to_means)
    lever.resize(count, latent.end)
    rows = [identity[:count] + lever, identity[1 : gaps + 1] - identity[:gaps], identity[latent.size :]]
    links = {extra.name: extra.link for extra in family.extras}
    return ModePrior(
        vstack(rows, format="csr"),
        np.reshape([_as_student_t(coefficient.prior) for coefficient in latent.coefficients], (-1, 3)).T,
        tuple((constant, links[constant.name]) for constant in latent.constants),
    )
