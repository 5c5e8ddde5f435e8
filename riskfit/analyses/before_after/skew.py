"""The fit's draws, moved to a model in which the sites' risks need not be lognormal.

How far the worst sites fall back depends on the upper tail of the sites' distribution. Here a site's effect
is the log of a generalised gamma (Prentice's form), whose skew is 0 for lognormal risks and equals their
coefficient of variation for gamma ones. The skew is unknown, and each draw gets its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, polygamma, softmax

from riskfit.analyses.before_after.experiment import Experiment
from riskfit.analyses.regression.distributions import in_threads, likelihood
from riskfit.arrays import Floats, Ints, evenly_spaced, log_sum_exp
from riskfit.draws import DrawReader, Draws
from riskfit.engine.pointwise import shifted_sums
from riskfit.model.layout import Layout
from riskfit.model.matrices import Observations, informative
from riskfit.posterior.chunks import chunks

# In SDs from the mode: close together near it, and reaching far down, where a gamma's log has a long tail.
_STEPS = np.linspace(-3, 2, 21)[:, None, None]
# The density has no closed form at a skew of 0, but this is as near to it as matters.
_NORMAL = 1e-4


_NODES, _WIDTHS = 2 * np.sinh(_STEPS), 2 * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])
_NEWTON_STEPS = 3
_NUDGE = 0.01


@dataclass(frozen=True)
class Grid:
    """The sites' effects and likelihoods at the nodes. The arrays are nodes × sites × draws."""

    levels: Ints
    effects: Floats  # in units of the sites' SD
    log_weights: Floats  # the likelihood times the node's width


@dataclass(frozen=True)
class SiteModel:
    layout: Layout
    observations: Observations
    position: int  # among the mean's group terms, of the one whose first effect is the site's intercept

    @property
    def sd(self) -> str:
        return self.layout.predictors[0].groups[self.position].sds[0].name

    def effects(self, levels: Ints) -> list[str]:
        names = self.layout.predictors[0].groups[self.position].effects[0]
        return [names[level] for level in levels]

    def levels(self, observations: Observations) -> Ints:
        """Returns each row's site, or -1 for a row that carries no information."""
        level = observations.matrices.predictors[0].groups[self.position].level
        return np.where(informative(observations), level, -1)


def grids(model: SiteModel, read: DrawReader, levels: Ints) -> Iterator[Grid]:
    """Yields grids for a few sites at a time. `levels` must be sorted, and each must have rows."""
    level = model.levels(model.observations)
    rows = np.flatnonzero(np.isin(level, levels))
    rows = rows[np.argsort(level[rows], kind="stable")]
    edges = np.append(np.searchsorted(level[rows], levels), len(rows))
    sd = read([model.sd])
    pointwise = likelihood(model.layout, model.observations, rows, read, sd.size)

    def grid(sites: slice) -> Grid:
        span, runs = slice(edges[sites.start], edges[sites.stop]), edges[sites.start : sites.stop + 1]
        predicted = pointwise.fitted.at(span)
        drawn = read(model.effects(levels[sites]))

        def log_likelihood(effects: Floats) -> Floats:
            family, y = pointwise.fitted.family, pointwise.response[span]
            return shifted_sums(family, y, predicted, runs - span.start, effects - drawn)

        mode = drawn
        for _ in range(_NEWTON_STEPS):
            below, at, above = log_likelihood(np.stack([mode - _NUDGE, mode, mode + _NUDGE]))
            precision = np.maximum(2 * at - below - above, 0) / _NUDGE**2 + sd**-2
            mode = mode + (((above - below) / (2 * _NUDGE) - mode / sd**2) / precision).clip(-1, 1)
        spread = precision**-0.5
        effects = mode + spread * _NODES
        return Grid(levels[sites], effects / sd, log_likelihood(effects) + np.log(_WIDTHS * spread / sd))

    return in_threads(grid, chunks(len(levels), sd.size * (len(_NODES) + len(rows) // len(levels))))


SKEWS = np.array([_NORMAL, -0.8, -0.6, -0.4, -0.2, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6])
_PRIOR_SD = 0.5
# The draws under which every site is integrated out. They serve only for means and covariances.
_PROBES = 200


def log_density(effects: Floats, skew: Floats, centre: Floats, log_scale: Floats) -> Floats:
    """Returns the log density of skewed effects whose mean is `centre` and SD is exp(`log_scale`)."""
    shape = skew**-2
    stretch = np.sign(skew) * np.sqrt(polygamma(1, shape)) * np.exp(-log_scale)
    logs = (effects - centre) * stretch + (digamma(shape) - np.log(shape))
    # The vast terms cancel first, or their rounding would swamp the slopes that `_forms` follows.
    constant = shape * (np.log(shape) - 1) - gammaln(shape) + np.log(np.abs(stretch))
    return np.asarray(constant - shape * (np.expm1(np.minimum(logs, 500)) - logs))


def _log_evidence(grid: Grid, form: Floats) -> Floats:
    """Returns each draw's log marginal likelihood. A form is a skew, a centre and a log scale."""
    return np.asarray(log_sum_exp(grid.log_weights + log_density(grid.effects, *form)).sum(axis=0))


def _forms(typical: list[Grid]) -> Floats:
    """Returns skews × 3: each skew with the centre and scale that match the fitted normal.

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
    """Returns the forms, and their log likelihood ratios to the normal as forms × probes."""
    typical = Draws(probes.names, np.median(probes.values, axis=2, keepdims=True))
    forms = _forms(list(grids(model, typical.of, levels)))
    evidence = np.zeros((len(forms), probes.count))
    for grid in grids(model, probes.of, levels):
        evidence += [_log_evidence(grid, form) for form in forms]
    return forms, evidence - evidence[0]


def _redrawn(model: SiteModel, read: DrawReader, levels: Ints, forms: Floats, seed: int) -> Iterator[Floats]:
    """Yields chunks of sites × draws: new effects, given each draw's form and other parameters."""
    random = np.random.default_rng((seed, 2))
    for grid in grids(model, read, levels):
        below = softmax(grid.log_weights + log_density(grid.effects, *forms.T), axis=0).cumsum(axis=0)
        node = (below[:-1] < random.random(below.shape[1:])).sum(axis=0, keepdims=True)
        yield np.take_along_axis(grid.effects, node, axis=0)[0] * read([model.sd])


@np.errstate(all="ignore")
def with_unknown_skew(experiment: Experiment, draws: Draws, seed: int) -> DrawReader:
    """Redraws the treated sites' effects with the skew unknown.

    The other sites' effects are not redrawn, so use the result only for the treated ones.
    """
    if experiment.site_term is None:
        return draws.of
    layout = experiment.built.design.layout
    model = SiteModel(layout, experiment.built.observations, experiment.site_term)
    levels = np.setdiff1d(model.levels(model.observations), -1)
    picked = evenly_spaced(draws.count, _PROBES)
    values = np.concatenate([part.reshape(len(part), -1)[:, picked] for part in draws.parts], dtype=float)
    probes = Draws(draws.names, values[:, None])
    forms, ratios = _weigh(model, probes, levels)

    # The prior is centred half way between lognormal and gamma risks.
    log_prior = -0.5 * ((SKEWS - min(np.median(probes.of([model.sd])), 1.5) / 2) / _PRIOR_SD) ** 2
    chances = softmax(log_prior + log_sum_exp(ratios.T))
    form = np.random.default_rng((seed, 1)).choice(len(forms), draws.count, p=chances)

    # Tilting a normal posterior by a log ratio moves each parameter by its covariance with that ratio.
    # Importance weights would do the same, but with many sites would leave only a few draws.
    classes = layout.classes()
    kinds = np.array([classes[name] for name in draws.names])
    positive = np.isin(kinds, ["sd", "sds", *(constant.name for constant in layout.constants)])
    values[positive] = np.log(values[positive])
    shifts = values @ (ratios - ratios.mean(axis=1, keepdims=True)).T / (_PROBES - 1)
    shifts[kinds == "cor"] = 0
    position, redrawn = {name: place for place, name in enumerate(draws.names)}, dict[str, Floats]()

    def moved(names: Sequence[str]) -> Floats:
        at = [position[name] for name in names]
        found, shift = draws.of(names), shifts[at].take(form, axis=1)
        logs = positive[at]
        shift[logs] = found[logs] * np.expm1(shift[logs])
        found += shift
        for row, name in enumerate(names):
            if name in redrawn:
                found[row] = redrawn[name]
        return found

    treated = np.intersect1d(model.levels(experiment.treated), levels)
    if treated.size:
        effects = np.concatenate(list(_redrawn(model, moved, treated, forms[form], seed)))
        redrawn.update(zip(model.effects(treated), effects, strict=True))
    return moved
