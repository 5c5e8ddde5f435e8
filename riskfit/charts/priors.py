"""Each parameter's marginal prior density, to draw beside its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.draws import DrawReader
from riskfit.model.distributions import log_normaliser, log_prior
from riskfit.model.horseshoe import marginal_density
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
    limits = max(limits[0], prior.bounds[0]), min(limits[1], prior.bounds[1])
    return Marginal(lambda x: np.exp(log_prior(prior, x) + log_normaliser(prior, limits)), limits, shift)


def _correlation(term: GroupTerm) -> Marginal:
    """Under LKJ each one is a beta stretched from -1 to 1 (Lewandowski, Kurowicka and Joe 2009)."""
    share = _marginal(Prior(distribution="beta", arguments=(term.lkj - 1 + len(term.sds) / 2,) * 2), (0, 1))
    return Marginal(lambda x: share.density((x + 1) / 2) / 2, (-1, 1))


def _at_means(read: DrawReader, names: list[str], means: tuple[float, ...]) -> Floats:
    return np.array(means) @ read(names)


def layout_priors(layout: Layout, read: DrawReader) -> dict[str, Marginal]:
    """Group effects and fixed values have none, and nor have thresholds, which may be kept in order."""
    priors = {each.name: _marginal(each.prior, within) for each, within in layout.limited()}
    for predictor in layout.predictors:
        names, means = [each.name for each in predictor.coefficients], predictor.column_means
        if intercept := predictor.intercept:
            shift = partial(_at_means, read, names, means) if any(means) else None
            priors[intercept.name] = _marginal(intercept.prior, _ANY, shift)
        priors |= {each.name: _marginal(each.prior, _ANY) for each in predictor.coefficients}
        if shared := predictor.horseshoe:
            for name, unit in zip(shared.coefficients, shared.units, strict=True):
                priors[name] = Marginal(partial(marginal_density, shared, unit), _ANY)
        priors |= {name: _correlation(term) for term in predictor.groups for name in term.correlations}
    fixed = layout.fixed()
    return {name: prior for name, prior in priors.items() if name not in fixed}
