"""A regression's own rows for ArviZ: their outcomes, real and simulated, and their log-likelihoods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskfit.analyses.regression.distributions import likelihood
from riskfit.analyses.regression.fitted import FittedModel, fitted_to
from riskfit.analyses.regression.predictions.quantities import ordered_levels, quantity
from riskfit.arrays import Floats, Ints
from riskfit.jobs import Parent
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.matrices import informative
from riskfit.posterior.netcdf import Outcomes

_PRIOR_ONLY = "It is `prior_only`, so it has no observations to leave out. Fit it to the data."
_LARGEST_COUNT = 2**62


def _as_shown(design: Design, values: Floats) -> NDArray[Any]:
    """Gives ordered levels the scores that predictions do. ArviZ tells counts from amounts by their type."""
    if not FAMILIES[design.layout.family].is_discrete:
        return values
    if not (scores := list(ordered_levels(design).values())):
        return np.fmin(values, _LARGEST_COUNT).astype(np.int64)
    return np.array(scores, float if any(each % 1 for each in scores) else np.int64)[values.astype(np.int64)]


def _log_likelihood(fitted: FittedModel, used: Ints, rows: Ints) -> Callable[[slice], Floats]:
    return likelihood(fitted.design.layout, fitted.observations, used[rows], fitted.read, fitted.draws).at


def _predictive(fitted: FittedModel, used: Ints, seed: int, rows: Ints) -> Callable[[slice], NDArray[Any]]:
    given = likelihood(fitted.design.layout, fitted.observations, used[rows], fitted.read, fitted.draws)
    simulate = quantity(given.fitted, "outcome", {}, seed)
    return lambda part: _as_shown(fitted.design, simulate(part)[0])


def regression_outcomes(job: Parent) -> Outcomes:
    """Like the job's own LOO, it leaves out the rows that have no trials or exposure."""
    fitted = fitted_to(job.results, job.table())
    design, seen = fitted.design, fitted.observations
    used = np.flatnonzero(informative(seen))
    constants = {}
    if FAMILIES[design.layout.family].has_trials:
        constants["trials"] = seen.matrices.trials[used].astype(np.int64)
    return Outcomes(
        design.response.label,
        seen.rows[used] + 1,
        _as_shown(design, seen.response[used]),
        constants,
        seen.weights[used].astype(np.int64) if design.response.weights else None,
        {
            "log_likelihood": _PRIOR_ONLY
            if design.spec.prior_only
            else partial(_log_likelihood, fitted, used),
            "posterior_predictive": partial(_predictive, fitted, used, job.sampler.seed),
        },
    )
