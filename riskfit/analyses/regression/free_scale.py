"""The unbounded scale on which a parameter's draws can be moved or stretched, and its prior there."""

import numpy as np
from scipy.special import expit, logit

from riskfit.arrays import Floats
from riskfit.engine.mode import log_prior_on_link
from riskfit.model.distributions import log_prior
from riskfit.model.families import FAMILIES
from riskfit.model.families.links import LINKS, Link
from riskfit.model.layout import GroupTerm, Layout, Parameter

_STEP = 0.01  # in posterior SDs
_EDGE = 1e-9


def coefficients_of(layout: Layout) -> list[Parameter]:
    intercepts = [*layout.thresholds, *(each.intercept for each in layout.predictors if each.intercept)]
    return [*intercepts, *(slope for each in layout.predictors for slope in each.coefficients)]


def _constants(layout: Layout) -> list[tuple[Parameter, str]]:
    links = {extra.name: extra.link for extra in FAMILIES[layout.family].extras}
    return [(each, links[each.name]) for each in layout.constants]


def free_links(layout: Layout) -> dict[str, Link]:
    """Returns the link of each coefficient, constant and SD, unless its prior bounds it."""
    sds = [sd for each in layout.predictors for term in each.pooled for sd in term.sds]
    links = [
        *((each, "identity") for each in coefficients_of(layout)),
        *_constants(layout),
        *((sd, "log") for sd in sds),
    ]
    return {each.name: LINKS[link] for each, link in links if not each.prior.is_bounded}


def _between(least: float) -> Link:
    """A logit for the range from `least` to 1. A draw that rounds to a limit is taken as just inside it."""
    return Link(
        lambda x: logit(((x - least) / (1 - least)).clip(_EDGE, 1 - _EDGE)),
        lambda eta: least + (1 - least) * expit(eta).clip(_EDGE, 1 - _EDGE),
    )


def pooling_links(layout: Layout) -> dict[str, Link]:
    """Returns the link of each parameter that governs pooled effects: SDs, correlations, `df` and `rho`."""
    links = {}
    for term in (term for each in layout.predictors for term in each.pooled):
        for parameter, (least, most) in term.hyperparameters():
            if not parameter.prior.is_bounded:
                links[parameter.name] = _between(least) if most == 1 else LINKS["logm1" if least else "log"]
        links |= dict.fromkeys(term.correlations if isinstance(term, GroupTerm) else (), _between(-1))
    return links


def shared_links(layout: Layout) -> dict[str, Link]:
    return free_links(layout) | pooling_links(layout)


@np.errstate(all="ignore")
def prior_pulls(layout: Layout, names: list[str], values: Floats) -> tuple[Floats, Floats]:
    """Returns the average slope and precision of each one's log prior, over its draws on the free scale.

    Both are zero for anything but a coefficient or a constant. Intercepts are at the columns' means.
    """
    own = {each.name: (each, link) for each, link in _constants(layout)}
    own |= {each.name: (each, "identity") for each in coefficients_of(layout)}
    slopes, precisions = np.zeros((2, len(names)))
    for at, (name, x) in enumerate(zip(names, values, strict=True)):
        if name in own:
            (parameter, link), step = own[name], _STEP * x.std()
            around = np.stack([x - step, x + step])
            below, above = (
                log_prior(parameter.prior, around)
                if link == "identity"
                else log_prior_on_link(parameter, link, around)
            )
            slope = np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)
            slopes[at], precisions[at] = slope.mean(), max(-slope @ (x - x.mean()) / len(x) / x.var(), 0)
    return slopes, precisions


def shared_names(layout: Layout) -> list[str]:
    """Names the parameters that have a link, and the weights of smooths, which all the rows bear on."""
    smooths = [term for each in layout.predictors for term in each.pooled if len(term.effects[0]) == 1]
    return [*shared_links(layout), *(name for term in smooths for (name,) in term.effects)]
