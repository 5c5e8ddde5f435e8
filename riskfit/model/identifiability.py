"""Findings about what the training rows cannot tell apart, and about likely slips in the formula.

Under separation, predictors foretell some outcomes perfectly, so only the prior bounds their effects.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import null_space
from scipy.sparse import csr_array
from scipy.special import expit, xlogy

from riskfit.arrays import Bools, Floats, Ints
from riskfit.codes import FindingCode
from riskfit.errors import InputError
from riskfit.expressions.values import label
from riskfit.findings import Finding
from riskfit.model.areas import has_one_row_each
from riskfit.model.design import Recipe, Term
from riskfit.model.encoding import Training
from riskfit.model.families.family import Family, owned, specific_threshold
from riskfit.model.matrices import PredictorColumns
from riskfit.model.moments import Moments
from riskfit.model.terms import bym2
from riskfit.wording import listed

# On a log scale, offsets this far apart mean exposures in a ratio of 1e11.
_WIDEST_OFFSET = 25
# In log-likelihood.
_CLEAR_GAIN = 10
# Combinations of predictors are searched only within these, since the search may run while a caller waits.
_MOST_ROWS = 50_000
_MOST_WORK = 20_000_000  # rows × columns²
_AT_TRIALS = ("counts below the trials", "nothing but events")


def design_findings(training: Training) -> Iterator[Finding]:
    """Raises InputError where no fit is possible."""
    yield from _response_findings(training)
    predictors = training.observations.matrices.predictors
    for recipe, columns, spread in zip(training.recipes, predictors, training.moments, strict=True):
        if specific_threshold(recipe.parameter):
            continue  # it has the first threshold's columns
        yield from _constant_findings(recipe, spread)
        yield from _collinear_findings(recipe, spread)
        yield from _group_findings(training, recipe, columns)
        yield from _area_findings(training, recipe, columns)


def _warning(code: FindingCode, detail: str, advice: str) -> Finding:
    return Finding(code=code, severity="warning", detail=detail, advice=advice)


def _response_findings(training: Training) -> Iterator[Finding]:
    family, response, used = training.family, training.response, training.weights > 0
    seen = training.observations
    y, offset = seen.stand_ins(family.is_discrete), seen.matrices.predictors[0].offset
    if not (family.is_discrete or response.errors) and np.ptp([y, seen.known.limit]) == 0:
        detail = f"'{response.label}' is the same in every row, so its spread cannot be estimated."
        raise InputError("constant_response", f"{detail} Check that it is the right column.")
    if not used.all():
        yield Finding(
            code="empty_rows",
            severity="info",
            detail=f"{int((~used).sum()):,} of {len(used):,} rows have zero trials or zero exposure.",
            advice="They add nothing to the fit, and their expected count is zero.",
        )
    if family.support == "ordered" and response.levels:
        counts = np.bincount(y.astype(np.int64), minlength=len(response.levels.labels))
        if empty := [response.levels.names[at] for at in np.flatnonzero(counts == 0)]:
            detail = f"No row has the level {listed(empty)} of '{response.label}'."
            yield _warning("empty_level", detail, "Check its spelling in levels, or leave it out.")
    offsets = training.recipes[0].offsets
    is_raw = offsets and not any("log" in text for text in offsets) and offset[used].min() >= 0
    weights = training.weights[used]
    if is_raw and training.link == "log" and _is_exposure(offset[used], y[used], weights, family):
        yield _warning(
            "offset_not_logged",
            f"The offset {listed(offsets)} reaches {offset[used].max():.4g}, and is added to the log mean.",
            f"If it is an exposure, write offset(log({offsets[0]})).",
        )
    logged = [text for text in offsets if text.startswith("log(")]
    if logged and family.support == "real" and training.link == "identity" and "log" not in response.label:
        yield _warning(
            "offset_not_a_rate",
            f"The offset {listed(logged)} is added to '{response.label}' itself, so it does not make a rate.",
            "For an outcome in proportion to an exposure, use the family gamma or lognormal, or a count's.",
        )


def _is_exposure(offset: Floats, y: Floats, weights: Floats, family: Family) -> bool:
    """Tells whether an offset is a raw exposure: too large for a logarithm, or a far better fit as one."""
    if offset.max() > _WIDEST_OFFSET:
        return True
    if family.support != "count" or not offset.any():
        return False
    as_exposure, as_logarithm = (size / (weights @ size) for size in (offset, np.exp(offset)))
    return bool(weights @ xlogy(y, as_exposure / as_logarithm) > _CLEAR_GAIN)


def _constant_findings(recipe: Recipe, spread: Moments) -> Iterator[Finding]:
    # With no intercept, a column of ones is the intercept.
    idle = spread.constant & (recipe.intercept | (spread.means == 0))
    if idle.any():
        names = [name for term in recipe.terms for name in term.coefficients]
        culprits = listed(names[at] for at in np.flatnonzero(idle))
        yield _warning(
            "constant_predictor",
            f"Constant in every row{owned(recipe.parameter)}: {culprits}.",
            "The data say nothing of these coefficients, so their estimates are their priors, and a constant "
            "other than zero blurs the intercept too. Remove them, or merge levels that never meet.",
        )


def _collinear_findings(recipe: Recipe, spread: Moments) -> Iterator[Finding]:
    relations = spread.relations
    if not recipe.intercept and relations.size:
        # With no intercept, columns may add up to a constant, as a factor's do, so long as it is not zero.
        distances = spread.means / np.where(spread.constant, np.inf, spread.sds)
        totals = distances @ relations
        if np.abs(totals).max() > 1e-6 * np.linalg.norm(distances):
            relations = relations @ null_space(totals[None, :])
    if relations.size:
        names = [term.label for term in recipe.terms for _ in term.coefficients]
        involved = dict.fromkeys(names[at] for at in np.flatnonzero(np.abs(relations).max(axis=1) > 1e-4))
        yield _warning(
            "collinear_predictors",
            f"The columns of {listed(involved)}{owned(recipe.parameter)} are collinear: one is identical to "
            "another, or an exact combination of others and the intercept.",
            "The data cannot tell these effects apart, so the priors alone divide the total between them. "
            "Remove one or, if they are powers of a column far from zero such as the year, use poly().",
        )


def _group_findings(training: Training, recipe: Recipe, columns: PredictorColumns) -> Iterator[Finding]:
    intercepts = [(g, c.level) for g, c in zip(recipe.groupings, columns.groups, strict=True) if g.intercept]
    advice = "Only the priors tell the two apart. Remove one."
    for (first, a), (second, b) in combinations(intercepts, 2):
        if len(first.levels) == len(second.levels) and _determines(a, b):
            detail = f"'{first.name}' and '{second.name}' divide the rows into the same groups."
            yield _warning("duplicate_groups", detail, advice)
    factors = [term for term in recipe.terms if len(term.variables) == 1]
    for grouping, level in intercepts:
        for term in factors:
            levels, values = (
                training.scope.variables[term.variables[0]].levels,
                training.scope.values[term.variables[0]],
            )
            if levels and len(levels.labels) == len(grouping.levels) and _determines(level, values):
                detail = f"The factor '{term.label}' and the group '{grouping.name}' divide the rows alike."
                yield _warning("duplicate_groups", detail, advice)
        if (
            recipe.parameter == "mu"
            and len(grouping.levels) == training.weights.sum()
            and _has_own_noise(training)
        ):
            yield _warning(
                "one_row_per_group",
                f"Every level of '{grouping.name}' has one row, so its effects look like the family's noise.",
                "Its SD rests largely on the prior. Remove the term, or use a coarser group.",
            )


def _area_findings(training: Training, recipe: Recipe, columns: PredictorColumns) -> Iterator[Finding]:
    spreads = [extra.name for extra in training.family.extras if extra.role == "dispersion"]
    for key, seen in zip(recipe.penalised, columns.penalised, strict=True):
        variable = training.scope.variables[key]
        if not variable.areas or recipe.parameter != "mu":
            continue
        yield from bym2.area_findings(variable, seen, training.weights)
        if spreads and has_one_row_each(seen.level, training.weights):
            yield _warning(
                "one_row_per_group",
                f"Every area of '{variable.label}' has one row, so its effects look like the family's noise.",
                f"Little tells `{spreads[0]}` from the areas' own effects, so the fit is slow. For counts, "
                "use the family poisson or binomial: the term already allows for their extra spread.",
            )


def _has_own_noise(training: Training) -> bool:
    family = training.family
    if training.response.errors:
        return False
    return (
        family.has_baseline
        or family.support in ("binary", "ordered")
        or any(extra.role == "dispersion" for extra in family.extras)
    )


def _determines(level: Ints, other: Ints | Floats) -> bool:
    seen = np.zeros(level.max() + 1, dtype=other.dtype)
    seen[level] = other
    return bool((seen[level] == other).all())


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
    seen = training.observations
    y, trials = seen.stand_ins(family.is_discrete), seen.matrices.trials
    if seen.bounds and parameter == "mu" and family.zeros != "hurdle":
        is_low = (seen.bounds.lower == -np.inf) | (family.is_discrete & (seen.bounds.upper == 0))
        is_time = training.response.is_time
        words = "only the lowest outcomes", "no events" if is_time else "only outcomes beyond their limit"
        return _Outcome(used, is_low[used], (seen.bounds.upper == np.inf)[used], words)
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
    # A row for each column, since numpy is slow along a short axis.
    x = np.ones((len(varies) + recipe.intercept, count))
    x[: len(varies)] = (matrix if outcome.used.all() else matrix[outcome.used]).toarray().T[varies]
    x[: len(varies)] -= recipe.intercept * spread.means[varies, None]
    x[: len(varies)] /= spread.sds[varies, None]
    direction = _escape(x, outcome)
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
    coefficients = np.zeros(len(x))
    eta = np.zeros(x.shape[1])
    for _ in range(30):
        fitted = expit(eta) if is_bounded else np.exp(np.minimum(eta, 30))
        scaled = x * np.sqrt(fitted * (1 - fitted) if is_bounded else fitted)
        curvature = scaled @ scaled.T
        ridge = (1e-13 * np.trace(curvature) + 1e-30) * np.eye(len(coefficients))
        step = np.linalg.solve(curvature + ridge, x @ (target - fitted))
        coefficients += step
        moved = step @ x
        eta += moved
        if np.abs(moved).max() < 0.01:
            return None
        for direction, change in ((step, moved), (coefficients, eta)):
            slack = 1e-6 * np.abs(change).max()
            if (
                slack > 1e-7
                and (outcome.highest | (change <= slack)).all()
                and (outcome.lowest | (change >= -slack)).all()
            ):
                return direction
    return None
