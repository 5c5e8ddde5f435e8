"""Which levels of a group stand out from the rest by more than chance and the usual differences explain."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.regression.distributions import distributions
from riskfit.analyses.regression.groups.leave_level_out import LeaveLevelOut, LevelPrediction
from riskfit.analyses.regression.groups.level_likelihoods import LevelRows, level_likelihoods
from riskfit.analyses.regression.groups.level_regression import level_regression
from riskfit.analyses.regression.groups.screen import may_stand_out
from riskfit.arrays import Bools, Floats, Ints
from riskfit.draws import DrawReader, Draws, thinning
from riskfit.model.design import Design
from riskfit.model.encoding import observe
from riskfit.model.families import FAMILIES
from riskfit.model.layout import POOLED_CLASSES, Layout
from riskfit.model.matrices import Observations, distinct_observations, select_rows
from riskfit.posterior.chunks import chunks
from riskfit.posterior.imputations import Imputations

FALSE_DISCOVERY_RATE = 0.05
FEWEST_LEVELS = 3
_MOST_PASSES, _NAMES_AT_ONCE = 20, 1024
_FEW_LEVELS = 50
# A fit is warned of a level at this chance of a false alarm, if it is shrunk by so many of its own SEs.
_FALSE_ALARMS, _MATERIAL_SHRINKAGE = 0.002, 0.5
_IMPUTATIONS_TESTED = 10


@dataclass(frozen=True)
class Outliers:
    """The result of testing a group. Each array has a value for each level."""

    p: Floats  # two-sided, and NaN for a level whose rows say nothing
    is_high: Bools
    is_outlier: Bools
    shrinkage: Floats  # how far the fit lies from the level's own estimate, in that one's standard errors
    # For each parameter that was tested, what the other levels predict, as `LeaveLevelOut.shifts` gives it.
    shifts: dict[str, tuple[Floats, Floats]]


def discoveries(p: Floats, count: int) -> Bools:
    """Applies Benjamini and Hochberg (1995), where `p` holds the smallest of `count` probabilities."""
    ordered = np.sort(p)
    passing = ordered[ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(p) + 1) / max(count, 1)]
    return p <= passing.max(initial=-1)


def same_group(design: Design, group: str) -> set[str]:
    """Returns the names that a group has in the model's terms, since `a:b` and `b:a` are one group."""
    variables = {each.name: set(each.variables) for recipe in design.recipes for each in recipe.groupings}
    return {name for name, other in variables.items() if other == variables[group]}


def posterior_centres(layout: Layout, read: DrawReader) -> DrawReader:
    """Reads one value for each parameter: the mean of an effect, and the median of a spread."""
    classes, values = layout.classes(), dict[str, float]()
    names = list(classes)
    for part in chunks(len(names), 1, _NAMES_AT_ONCE):
        values.update(zip(names[part], read(names[part]).mean(axis=1).tolist(), strict=True))
    spreads = [name for name, kind in classes.items() if kind not in ("b", "cor", *POOLED_CLASSES)]
    values.update({name: float(np.median(read([name]))) for name in spreads})

    def centres(names: Sequence[str]) -> Floats:
        return np.array([values[name] for name in names])[:, None]

    return centres


def _unmasked(model: LeaveLevelOut, levels: Ints) -> LevelPrediction:
    """Returns what the levels that are no outliers predict of each.

    Several bad levels widen the spread that each is held against. So the most extreme are set aside
    together, and any that the rest can explain are taken back, until none can (Hadi and Simonoff 1993).
    """
    informative = model.likelihoods.is_informative
    found = model.predict(informative)
    suspects = max(len(levels) // 5, min((len(levels) - 1) // 3, 3))
    aside = levels[np.argsort(model.tails(found, levels)[0], kind="stable")[:suspects]]
    for _ in range(_MOST_PASSES):
        previous = found
        found = model.predict(informative & ~np.isin(model.levels, aside), previous)
        # The bar is Bonferroni's, since trimming the rest makes a sound table's ends look further out.
        stays = (
            model.tails(found, aside)[0] <= np.log(FALSE_DISCOVERY_RATE / len(levels))
            if len(aside)
            else aside > 0
        )
        is_unchanged = stays.all() and np.array_equal(previous.is_reference, found.is_reference)
        if is_unchanged and model.has_settled(previous, found):
            break
        aside = aside[stays]
    return found


def _confirmed_tails(
    model: LeaveLevelOut, prediction: LevelPrediction, levels: Ints, chance: float
) -> tuple[Floats, Bools, dict[int, LevelPrediction]]:
    """Gives `model.tails`, but fits again without any level that passes `chance` and was not set aside.

    Such a level's chance takes the others' likelihoods as normals about the fit with it. Among few levels
    the fit without it can lie so far from there that a sound level would look impossible. Last come those
    fits, by the level left out.
    """
    log_chances, is_above = model.tails(prediction, levels)
    is_doubted, refits = (log_chances <= np.log(chance)) & prediction.is_reference[levels], {}
    for at in np.flatnonzero(is_doubted & (len(levels) <= _FEW_LEVELS)):
        others = prediction.is_reference & (model.levels != levels[at])
        found = model.predict(others)
        for _ in range(_MOST_PASSES):
            previous, found = found, model.predict(others, found)
            if model.has_settled(previous, found):
                break
        log_chances[[at]], is_above[[at]] = model.tails(found, levels[[at]])
        refits[int(levels[at])] = found
    return log_chances, is_above, refits


def _shifts(
    model: LeaveLevelOut, prediction: LevelPrediction, refits: dict[int, LevelPrediction]
) -> tuple[Floats, Floats]:
    """Takes a refitted level's from its refit, or it would widen its own limits until it lay within them."""
    means, sds = model.shifts(prediction)
    for level, found in refits.items():
        means[level], sds[level] = (each[level] for each in model.shifts(found))
    return means, sds


@np.errstate(all="ignore")
def _outliers(
    design: Design,
    seen: Observations,
    group: str,
    names: Collection[str],
    read: DrawReader,
    centres: DrawReader,
    chance: float | None = None,
) -> Outliers:
    """Given a `chance`, it gives no shifts, and tests no effects that could not come near so small a one."""
    layout = design.layout
    first, position = distinct_observations(seen)
    weights = np.bincount(position, seen.weights).astype(float)
    first, weights = first[weights > 0], weights[weights > 0]
    matrices = select_rows(seen.matrices, first)
    term, member = next(
        (term, each.level)
        for predictor, columns in zip(layout.predictors, matrices.predictors, strict=True)
        for term, each in zip(predictor.groups, columns.groups, strict=True)
        if term.group == group
    )
    count, fitted = len(term.levels), distributions(layout, matrices, centres, 1)
    predicted, shifts = fitted.at(slice(0, len(first))), {}
    p, is_high, shrinkage, tests = np.ones(count), np.zeros(count, bool), np.zeros(count), np.zeros(count)
    for predictor, columns in zip(layout.predictors, matrices.predictors, strict=True):
        direction = fitted.family.direction(predictor.parameter)
        if not direction or not any(each.group in names for each in predictor.groups):
            continue
        rows = LevelRows(
            fitted.family,
            predicted,
            predictor.parameter,
            seen.response[first],
            weights,
            member,
            count,
            seen.bounds and seen.bounds[first],
        )
        (own, values), *more = (
            (each, held.values)
            for each, held in zip(predictor.groups, columns.groups, strict=True)
            if each.group in names
        )
        is_plain = not more and values.shape[1] == 1 and (values == 1).all()
        if chance and is_plain and not may_stand_out(own, rows, read, centres, chance):
            tests += 1
            continue
        regression = level_regression(layout, predictor, columns, names, rows, read, centres)
        likelihoods = level_likelihoods(rows, regression.effects)
        if len(levels := np.flatnonzero(likelihoods.is_informative)) < FEWEST_LEVELS:
            continue
        model = LeaveLevelOut(regression, likelihoods)
        prediction = _unmasked(model, levels)
        bar = chance or FALSE_DISCOVERY_RATE
        log_chances, is_above, refits = _confirmed_tails(model, prediction, levels, bar)
        chances = np.exp(log_chances)
        if not chance:
            shifts[predictor.parameter] = _shifts(model, prediction, refits)
        tests[levels] += 1
        is_least = chances <= p[levels]
        at = levels[is_least]
        p[at], is_high[at] = chances[is_least], is_above[is_least] == (direction > 0)
        shrinkage[at] = np.sqrt(np.maximum(-2 * likelihoods.at(regression.effects)[at], 0))
    # A level with effects on both the zeros and the counts has had two chances to stand out.
    p = np.where(tests > 0, np.minimum(p * tests, 1), np.nan)
    return Outliers(p, is_high, discoveries(p, int((tests > 0).sum())), shrinkage, shifts)


def outliers(design: Design, observations: Observations, group: str, read: DrawReader) -> Outliers:
    """Holds each level against normal effects like the others', whatever distribution the fit gave them."""
    return _outliers(
        design, observations, group, same_group(design, group), read, posterior_centres(design.layout, read)
    )


def imputed_outliers(
    design: Design, table: pl.DataFrame, imputations: Imputations, group: str, read: DrawReader
) -> Outliers:
    """Averages the chances over imputations, so a level must stand out whatever fills the gaps."""
    found = [
        outliers(
            design,
            observe(design, imputations.completed(table, None, at)),
            group,
            imputations.own_draws(read, at)[0],
        )
        for at in thinning(imputations.count, _IMPUTATIONS_TESTED).tolist()
    ]
    above = np.mean([np.where(each.is_high, each.p / 2, 1 - each.p / 2) for each in found], axis=0)
    p = 2 * np.minimum(above, 1 - above)
    shifts = {
        name: (
            np.hstack([each.shifts[name][0] for each in found]),
            np.hstack([each.shifts[name][1] for each in found]),
        )
        for name in found[0].shifts
        if all(name in each.shifts for each in found)
    }
    return Outliers(p, above < 0.5, discoveries(p, int(np.isfinite(p).sum())), found[0].shrinkage, shifts)


def far_levels(design: Design, observations: Observations, draws: Draws) -> dict[str, list[str]]:
    """Returns each group's levels that stand so far out that normal effects shrink them materially.

    The furthest come first, and a group with none is left out.
    """
    terms = {
        term.group: term
        for predictor in design.layout.predictors
        for term in predictor.groups
        if FAMILIES[design.layout.family].direction(predictor.parameter)
        and len(term.levels) >= FEWEST_LEVELS
        and not term.df
    }
    if design.spec.prior_only or not terms:
        return {}
    centres, far = posterior_centres(design.layout, draws.of), {}
    for group, term in terms.items():
        chance = _FALSE_ALARMS / len(term.levels) / len(terms)
        found = _outliers(design, observations, group, same_group(design, group), draws.of, centres, chance)
        is_far = (found.p <= chance) & (found.shrinkage >= _MATERIAL_SHRINKAGE)
        if is_far.any():
            far[group] = [term.levels[at] for at in np.argsort(found.p, kind="stable") if is_far[at]]
    return far
