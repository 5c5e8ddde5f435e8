"""Separation: predictors that foretell some outcomes perfectly, so only the prior bounds their effects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from riskfit.arrays import Bools, Floats, Ints
from riskfit.expressions.values import label
from riskfit.findings import Finding
from riskfit.model.design import Recipe, Term
from riskfit.model.encoding import Training
from riskfit.model.families.family import owned, specific_threshold
from riskfit.model.moments import Moments
from riskfit.wording import listed

# Combinations of predictors are searched only within these, since the search runs while the caller waits.
_MOST_ROWS = 50_000
_MOST_WORK = 20_000_000  # rows × columns²

_AT_TRIALS = ("counts below the trials", "nothing but events")


@dataclass(frozen=True)
class _Outcome:
    used: Bools
    # Over the used rows: those whose likelihood only rises as the linear predictor falls, and as it rises.
    lowest: Bools
    highest: Bools
    words: tuple[str, str]


def separation_findings(training: Training) -> Iterator[Finding]:
    predictors = training.observations.matrices.predictors
    for recipe, columns, spread in zip(training.recipes, predictors, training.moments, strict=True):
        outcome = _outcome(training, recipe.parameter)
        if outcome is None:
            continue
        if outcome.lowest.all() or outcome.highest.all():
            yield Finding(
                code="constant_response",
                severity="warning",
                detail=f"The rows all have {outcome.words[bool(outcome.highest.all())]}.",
                advice="The data bound the estimates on one side only, and the priors do the rest.",
            )
            continue
        terms = [term for term in recipe.terms if term.coefficients]
        causes = [cause for term in terms for cause in _term_causes(training, term, outcome)]
        if causes := causes or _joint_causes(recipe, columns.population, spread, outcome):
            yield Finding(
                code="separation",
                severity="warning",
                detail=f"Separation{owned(recipe.parameter)}: {listed(causes, quote=False)}.",
                advice="The data give the direction of these effects, but their size comes from the prior. "
                "Merge rare levels, use a group term, or remove a predictor that restates the outcome.",
            )


def _outcome(training: Training, parameter: str) -> _Outcome | None:
    family, used = training.family, training.weights > 0
    y, trials = training.observations.response, training.observations.matrices.trials
    if any(extra.name == parameter and extra.role == "mixing" for extra in family.extras):
        piled = (y == family.pile(trials))[used]
        words = ("counts above zero", "counts of zero")
        return _Outcome(used, ~piled, piled, _AT_TRIALS if family.piles_at_trials else words)
    if (step := specific_threshold(parameter)) is not None and training.response.levels:
        name, reached = training.response.levels.names[step], used & (y >= step)
        stops = y[reached] == step
        words = (f"no level above '{name}'", f"no level of '{name}'")
        return _Outcome(reached, stops, ~stops, words) if stops.any() and not stops.all() else None
    if parameter != "mu" or not family.is_discrete:
        return None
    if family.support == "ordered":
        return _Outcome(used, y[used] == 0, y[used] == y.max(), ("the lowest level", "the highest level"))
    if family.support != "count":
        return _Outcome(used, y[used] == 0, (y == trials)[used], ("no events", "nothing but events"))
    if family.zeros == "hurdle" and y.any():
        # Zeros say nothing of a hurdle's mean.
        return _Outcome(y > 0, y[y > 0] == 1, y[y > 0] == np.inf, ("no count above 1", ""))
    return _Outcome(used, y[used] == 0, y[used] == np.inf, ("no events", ""))


def _term_causes(training: Training, term: Term, outcome: _Outcome) -> Iterator[str]:
    parts = [_categories(training, key, outcome.used) for key in term.variables]
    cell, names = np.zeros(outcome.used.sum(), dtype=np.int64), [""]
    for part in parts:
        if part is None:
            if len(parts) == 1 and _has_threshold(
                training.scope.values[term.variables[0]][outcome.used, 0], outcome
            ):
                yield f"one value of '{term.label}' divides the rows with {outcome.words[0]} from the others"
            return
        cell = cell * len(part[1]) + part[0]
        names = [f"{name}:{level}" if name else level for name in names for level in part[1]]
    sizes = np.bincount(cell, minlength=len(names))
    for extreme, words in zip((outcome.lowest, outcome.highest), outcome.words, strict=True):
        pure = np.flatnonzero((np.bincount(cell, extreme, len(names)) == sizes) & (sizes > 0))
        if len(pure):
            yield f"the rows where '{term.label}' is {listed(names[at] for at in pure)} have {words}"


def _categories(training: Training, key: str, used: Bools) -> tuple[Ints, list[str]] | None:
    """Returns the categories of a factor, or of a number that takes two values."""
    values = training.scope.values[key] if used.all() else training.scope.values[key][used]
    if levels := training.scope.variables[key].levels:
        return values.astype(np.int64, copy=False), levels.names
    x = values[:, 0]
    low, high = float(x.min()), float(x.max())
    is_flag = low < high and ((x == low) | (x == high)).all()
    return ((x == high).astype(np.int64), [label(low), label(high)]) if is_flag else None


def _has_threshold(x: Floats | Ints, outcome: _Outcome) -> bool:
    some, short = x[~outcome.lowest], x[~outcome.highest]
    return bool(np.ptp(x) > 0 and (short.max() <= some.min() or some.max() <= short.min()))


def _joint_causes(recipe: Recipe, matrix: csr_array, spread: Moments, outcome: _Outcome) -> list[str]:
    count, varies = len(outcome.lowest), np.flatnonzero(~spread.constant)
    if len(varies) < 2 or count > _MOST_ROWS or count * len(varies) ** 2 > _MOST_WORK:
        return []
    standard = (
        matrix.toarray()[outcome.used][:, varies] - recipe.intercept * spread.means[varies]
    ) / spread.sds[varies]
    direction = _escape(np.hstack([standard, np.ones((count, int(recipe.intercept)))]), outcome)
    if direction is None:
        return []
    names = [term.label for term in recipe.terms for _ in term.coefficients]
    sizes = np.abs(direction[: len(varies)])
    involved = dict.fromkeys(names[at] for at in varies[sizes > 0.01 * sizes.max()])
    return [f"a combination of {listed(involved)} foretells some outcomes perfectly"]


def _escape(x: Floats, outcome: _Outcome) -> Floats | None:
    """Looks for a direction in which the likelihood rises for ever, by following Newton's method.

    Only which rows are at an extreme matters, so a plain logistic or Poisson fit serves for every family.
    """
    is_bounded = outcome.highest.any()
    target = np.where(outcome.lowest, 0, np.where(outcome.highest, 1, 0.5))
    coefficients = np.zeros(x.shape[1])
    for _ in range(30):
        eta = x @ coefficients
        fitted = expit(eta) if is_bounded else np.exp(np.minimum(eta, 30))
        curvature = x.T @ ((fitted * (1 - fitted) if is_bounded else fitted)[:, None] * x)
        ridge = (1e-13 * np.trace(curvature) + 1e-30) * np.eye(len(coefficients))
        step = np.linalg.solve(curvature + ridge, x.T @ (target - fitted))
        coefficients += step
        moved = x @ step
        if np.abs(moved).max() < 0.01:
            return None
        for direction, change in ((step, moved), (coefficients, eta + moved)):
            slack = 1e-6 * np.abs(change).max()
            if (
                slack > 1e-7
                and (outcome.highest | (change <= slack)).all()
                and (outcome.lowest | (change >= -slack)).all()
            ):
                return direction
    return None
