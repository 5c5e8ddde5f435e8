"""The fit's draws, moved to a model in which the sites' risks need not be lognormal.

How far the worst sites fall back depends on the upper tail of the sites' distribution. Here a site's effect
is the log of a generalised gamma (Prentice's form), whose skew is 0 for lognormal risks and equals their
coefficient of variation for gamma ones. The skew is unknown, and each draw gets its own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import digamma, gammaln, polygamma, softmax

from riskfit.analyses.before_after.quadrature import Grid, SiteModel, grids
from riskfit.analyses.before_after.study import Study
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws

# The density has no closed form at a skew of 0, but this is as near to it as matters.
_NORMAL = 1e-4
SKEWS = np.array([_NORMAL, -0.8, -0.6, -0.4, -0.2, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6])
_PRIOR_SD = 0.5
# The draws under which every site is integrated out. They serve only for means and covariances.
_PROBES = 200


def log_density(effects: Floats, skew: Floats, centre: Floats, log_scale: Floats) -> Floats:
    """The effects have a mean of `centre` and an SD of exp(`log_scale`)."""
    shape = skew**-2
    stretch = np.sign(skew) * np.sqrt(polygamma(1, shape)) * np.exp(-log_scale)
    logs = (effects - centre) * stretch + (digamma(shape) - np.log(shape))
    constant = np.log(np.abs(stretch)) + shape * (np.log(shape) - 1) - gammaln(shape)
    return np.asarray(constant - shape * (np.expm1(np.minimum(logs, 500)) - logs))


def _log_sum(values: Floats) -> Floats:
    """Over the first axis. scipy's logsumexp takes several times as long."""
    largest = values.max(axis=0)
    return np.asarray(largest + np.log(np.exp(values - largest).sum(axis=0)))


def _log_evidence(grid: Grid, form: Floats) -> Floats:
    """For each draw. A form is a skew, a centre and a log scale."""
    return np.asarray(_log_sum(grid.log_weights + log_density(grid.effects, *form)).sum(axis=0))


def _forms(typical: list[Grid]) -> Floats:
    """skews × 3: each with the centre and scale at which it fits as the normal does at the fit's own.

    Without these the other models' posteriors would lie far from the draws.
    """
    from scipy.optimize import minimize

    def misfit(place: Floats, skew: float) -> float:
        evidence = sum(_log_evidence(grid, np.array([skew, *place])).item() for grid in typical)
        # The penalty decides where the sites differ too little for the data to do so.
        return float(place[0] ** 2 + 4 * place[1] ** 2 - evidence)

    places = np.array(
        [minimize(misfit, np.zeros(2), (skew,), "L-BFGS-B", bounds=[(-1, 1)] * 2).x for skew in SKEWS]
    )
    return np.column_stack([SKEWS, places - places[0]])


def _weigh(model: SiteModel, probes: Draws, levels: Ints) -> tuple[Floats, Floats]:
    """The forms, and for each form × probe its log likelihood ratio to the normal."""
    typical = Draws(probes.names, np.median(probes.values, axis=2, keepdims=True))
    forms = _forms(list(grids(model, typical, levels)))
    evidence = np.zeros((len(forms), probes.count))
    for grid in grids(model, probes, levels):
        evidence += [_log_evidence(grid, form) for form in forms]
    return forms, evidence - evidence[0]


def _redrawn(model: SiteModel, draws: Draws, levels: Ints, forms: Floats, seed: int) -> Iterator[Floats]:
    """Chunks of sites × draws: effects given each draw's other parameters and its own form."""
    random = np.random.default_rng((seed, 2))
    for grid in grids(model, draws, levels):
        below = softmax(grid.log_weights + log_density(grid.effects, *forms.T), axis=0).cumsum(axis=0)
        node = (below[:-1] < random.random(below.shape[1:])).sum(axis=0, keepdims=True)
        yield np.take_along_axis(grid.effects, node, axis=0)[0] * draws.of([model.sd])


@np.errstate(all="ignore")
def with_unknown_skew(study: Study, draws: Draws, seed: int) -> Draws:
    """Fit for predicting the treated sites alone: the others' effects are not drawn again."""
    if study.site_term is None:
        return draws
    layout = study.built.design.layout
    model = SiteModel(layout, study.built.observations, study.site_term)
    levels = np.setdiff1d(model.levels(model.observations), -1)
    values = draws.of(draws.names)
    picked = np.linspace(0, draws.count - 1, _PROBES).astype(np.int64)
    probes = Draws(draws.names, values[:, None, picked])
    forms, ratios = _weigh(model, probes, levels)

    # The prior is centred half way between lognormal and gamma risks.
    log_prior = -0.5 * ((SKEWS - min(np.median(probes.of([model.sd])), 1.5) / 2) / _PRIOR_SD) ** 2
    chances = softmax(log_prior + _log_sum(ratios.T))
    form = np.random.default_rng((seed, 1)).choice(len(forms), draws.count, p=chances)

    # Tilting a normal posterior by a log ratio moves each parameter by its covariance with that ratio.
    # Importance weights would do the same, but with many sites would leave only a few draws.
    classes = layout.classes()
    kinds = np.array([classes[name] for name in draws.names])
    positive = np.isin(kinds, ["sd", "sds", *(constant.name for constant in layout.constants)])
    values[positive] = np.log(values[positive])
    shifts = values[:, picked] @ (ratios - ratios.mean(axis=1, keepdims=True)).T / (_PROBES - 1)
    shifts[kinds == "cor"] = 0
    values += shifts[:, form]
    values[positive] = np.exp(values[positive])

    moved = replace(draws, values=values.reshape(draws.values.shape))
    treated = np.intersect1d(model.levels(study.treated), levels)
    if treated.size:
        position = {name: place for place, name in enumerate(draws.names)}
        effects = np.concatenate(list(_redrawn(model, moved, treated, forms[form], seed)))
        values[[position[name] for name in model.effects(treated)]] = effects
    return moved
