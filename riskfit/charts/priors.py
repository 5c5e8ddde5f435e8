"""Each parameter's marginal prior density, to draw beside its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.distributions import log_normaliser, log_prior
from riskfit.model.families import FAMILIES
from riskfit.model.families.links import LINKS
from riskfit.model.layout import GroupTerm, Layout, Prior

_ANY = (-np.inf, np.inf)


@dataclass(frozen=True)
class Marginal:
    density: Callable[[Floats], Floats]
    limits: tuple[float, float]
    # Where the prior is of the draws plus this: an intercept, with the predictors at their means.
    shift: Callable[[], Floats] | None = None


def _marginal(
    prior: Prior, limits: tuple[float, float], shift: Callable[[], Floats] | None = None
) -> Marginal:
    return Marginal(lambda x: np.exp(log_prior(prior, x) + log_normaliser(prior, limits)), limits, shift)


def _correlation(term: GroupTerm) -> Marginal:
    """Under LKJ each one is a beta stretched from -1 to 1 (Lewandowski, Kurowicka and Joe 2009)."""
    share = _marginal(Prior(distribution="beta", arguments=(term.lkj - 1 + len(term.sds) / 2,) * 2), (0, 1))
    return Marginal(lambda x: share.density((x + 1) / 2) / 2, (-1, 1))


def _at_means(read: DrawReader, names: list[str], means: tuple[float, ...]) -> Floats:
    return np.array(means) @ read(names)


def layout_priors(layout: Layout, read: DrawReader) -> dict[str, Marginal]:
    """Group effects have none of their own, and nor have thresholds, which may be kept in order."""
    limits = {extra.name: LINKS[extra.link].limits for extra in FAMILIES[layout.family].extras}
    priors = {each.name: _marginal(each.prior, limits[each.name]) for each in layout.constants}
    for predictor in layout.predictors:
        names, means = [each.name for each in predictor.coefficients], predictor.column_means
        if intercept := predictor.intercept:
            shift = partial(_at_means, read, names, means) if any(means) else None
            priors[intercept.name] = _marginal(intercept.prior, _ANY, shift)
        priors |= {each.name: _marginal(each.prior, _ANY) for each in predictor.coefficients}
        priors |= {each.name: _marginal(each.prior, within) for each, within in predictor.hyperparameters()}
        priors |= {name: _correlation(term) for term in predictor.groups for name in term.correlations}
    return priors
