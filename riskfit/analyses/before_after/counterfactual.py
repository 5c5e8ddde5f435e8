"""What the treated site-periods would have had, and the factor by which the measure changed it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from riskfit.analyses.before_after.study import Study
from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.predictions.totals import group_sums
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws
from riskfit.model.distinct import select_rows
from riskfit.model.families.counts import draw_gamma, draw_poisson
from riskfit.model.families.family import Predicted
from riskfit.model.matrices import informative
from riskfit.posterior.chunks import map_pieces

# Half an event, as in Jeffreys's prior, so that a site with no events still has an interval.
_PRIOR_EVENTS = 0.5
_TINY = 1e-300


@dataclass(frozen=True)
class Counterfactual:
    """The first place on each leading axis is all sites together; then comes each treated site."""

    first_rows: Ints  # in the table, of each site alone
    periods: Ints
    observed: Floats
    without: Floats  # places × draws of a count
    cmf: Floats  # places × draws


def _risks_and_counts(random: Generator, predicted: Predicted, has_trials: bool) -> Floats:
    """2 × rows × draws: each row's mean with that period's own luck, and a count drawn about it."""
    if not has_trials:
        risk = draw_gamma(random, predicted) if "shape" in predicted.extras else predicted.mu
        return np.stack([risk, draw_poisson(random, risk)])
    chance = predicted.mu
    if "phi" in predicted.extras:
        phi = np.exp(predicted.extras["phi"])
        chance = random.beta(np.maximum(phi * chance, _TINY), np.maximum(phi * (1 - chance), _TINY))
    return np.stack([predicted.trials * chance, random.binomial(predicted.trials.astype(np.int64), chance)])


@np.errstate(all="ignore")
def counterfactual(study: Study, draws: Draws, seed: int) -> Counterfactual:
    treated, random = study.treated, np.random.default_rng(seed)
    rows = np.flatnonzero(informative(treated))
    rows = rows[np.argsort(study.panel.site[treated.rows[rows]], kind="stable")]
    _, first, site = np.unique(study.panel.site[treated.rows[rows]], return_index=True, return_inverse=True)
    matrices = select_rows(treated.matrices, rows)
    fitted = distributions(study.built.design.layout, matrices, draws.of, draws.count, new_group_seed=seed)
    has_trials = fitted.family.support == "successes"

    pieces = map_pieces(lambda part: _risks_and_counts(random, fitted.at(part), has_trials), fitted.chunks())
    risk, without = map(_with_total, np.concatenate(list(group_sums(pieces, site)), axis=1))
    periods, observed, trials = (
        _with_total(np.bincount(site, values).astype(float))
        for values in (np.ones(len(rows)), treated.response[rows], matrices.trials)
    )
    # The observed count is as noisy as any other, so the risk behind it is drawn too.
    events = observed[:, None] + _PRIOR_EVENTS
    if has_trials:
        actual = trials[:, None] * random.beta(
            events, (trials - observed)[:, None] + _PRIOR_EVENTS, risk.shape
        )
    else:
        actual = random.gamma(events, size=risk.shape)
    return Counterfactual(
        treated.rows[rows[first]], periods.astype(np.int64), observed, without, actual / risk
    )


def _with_total(by_site: Floats) -> Floats:
    return np.concatenate([by_site.sum(axis=0, keepdims=True), by_site])
