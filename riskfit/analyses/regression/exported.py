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
from riskfit.model.censoring.bounds import KINDS
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.matrices import Observations, informative
from riskfit.posterior.netcdf import ByRow, Extra, Outcomes

_PRIOR_ONLY = "It is `prior_only`, so it has no observations to leave out. Fit it to the data."
_CENSORED = (
    "Some outcomes are censored and simulated ones would not be, so a sound model would seem to misfit. "
    "Use the job's own /checks."
)
_SURVEY = "ArviZ would ignore the survey's weights and clusters. Use the job's own /loo and /checks."
_LARGEST_COUNT = 2**62
_IMPUTED = "Imputed values were drawn to suit the outcomes, so would flatter the model. Use /loo and /checks."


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


def _constants(design: Design, seen: Observations) -> dict[str, NDArray[Any]]:
    constants: dict[str, NDArray[Any]] = {}
    if FAMILIES[design.layout.family].has_trials:
        constants["trials"] = seen.matrices.trials.astype(np.int64)
    if design.response.errors:
        constants["se"] = np.exp(seen.matrices.predictors[1].offset)
    if design.response.is_sampled:
        constants["survey_weight"] = seen.weights
    if bounds := seen.bounds:
        kinds = np.array(KINDS, dtype=object)[bounds.kind]
        constants |= {"censored": kinds, "above": bounds.lower, "at_most": bounds.upper}
    return constants


def _refusals(fitted: FittedModel) -> dict[Extra, str]:
    """Says why ArviZ would draw wrong conclusions from a group."""
    refusals: dict[Extra, str] = {}
    if fitted.design.response.is_sampled:
        refusals |= {"log_likelihood": _SURVEY, "posterior_predictive": _SURVEY}
    if fitted.imputations:
        refusals |= {"log_likelihood": _IMPUTED, "posterior_predictive": _IMPUTED}
    if fitted.observations.bounds:
        refusals["posterior_predictive"] = _CENSORED
    if fitted.design.spec.prior_only:
        refusals["log_likelihood"] = _PRIOR_ONLY
    return refusals


def regression_outcomes(job: Parent) -> Outcomes:
    """Like the job's own LOO, it leaves out the rows that have no trials or exposure."""
    fitted = fitted_to(job.results, job.table())
    design, seen = fitted.design, fitted.observations
    used, has_frequencies = (
        np.flatnonzero(informative(seen)),
        design.response.weights and not design.response.is_sampled,
    )
    extras: dict[Extra, ByRow | str] = {
        "log_likelihood": partial(_log_likelihood, fitted, used),
        "posterior_predictive": partial(_predictive, fitted, used, job.sampler.seed),
    }
    return Outcomes(
        design.response.label,
        seen.rows[used] + 1,
        # A censored outcome was not observed, and stays NaN.
        seen.response[used] if seen.bounds else _as_shown(design, seen.response[used]),
        {name: values[used] for name, values in _constants(design, seen).items()},
        seen.weights[used].astype(np.int64) if has_frequencies else None,
        extras | _refusals(fitted),
    )
