"""Findings about what the training rows cannot tell apart, and about likely slips in the formula."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.linalg import null_space
from scipy.special import xlogy

from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError
from riskfit.findings import Finding
from riskfit.model.design import Recipe
from riskfit.model.encoding import Training
from riskfit.model.families.family import Family, owned, specific_threshold
from riskfit.model.matrices import PredictorColumns
from riskfit.model.moments import Moments
from riskfit.model.separation import separation_findings
from riskfit.wording import listed

# On a log scale, offsets this far apart mean exposures in a ratio of 1e11.
_WIDEST_OFFSET = 25
# In log-likelihood.
_CLEAR_GAIN = 10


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
    yield from separation_findings(training)


def _warning(code: str, detail: str, advice: str) -> Finding:
    return Finding(code=code, severity="warning", detail=detail, advice=advice)


def _response_findings(training: Training) -> Iterator[Finding]:
    family, response, used = training.family, training.response, training.weights > 0
    y, offset = training.observations.response, training.observations.matrices.predictors[0].offset
    if not family.is_discrete and np.ptp(y) == 0:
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


def _has_own_noise(training: Training) -> bool:
    family = training.family
    return family.support in ("binary", "ordered") or any(
        extra.role == "dispersion" for extra in family.extras
    )


def _determines(level: Ints, other: Ints | Floats) -> bool:
    seen = np.zeros(level.max() + 1, dtype=other.dtype)
    seen[level] = other
    return bool((seen[level] == other).all())
