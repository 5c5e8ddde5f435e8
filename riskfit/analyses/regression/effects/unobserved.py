"""Finds rows whose combination of values the training rows say nothing about.

Where a model's columns are collinear, as they are when an interaction has an empty cell, some sums of
coefficients are set by their priors alone. A row is free of those sums exactly when it obeys every linear
relation that the training rows obey (Searle 1971, on estimable functions).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
import polars as pl

from riskfit.analyses.predictions import PredictionOptions
from riskfit.analyses.regression.effects.predictors import recipes_of_mean
from riskfit.analyses.regression.fitted import FittedModel, fitted_to
from riskfit.analyses.regression.predictions.predict import prepare
from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError
from riskfit.expressions.values import label
from riskfit.jobs import Parent, Stored
from riskfit.model.matrices import Matrices, informative
from riskfit.model.moments import moments
from riskfit.model.rows import others
from riskfit.posterior.stored import fit_findings
from riskfit.wording import listed

CODE: Final = "unobserved_combination"
REMEDY = (
    "To estimate it from the other rows, remove the interaction or the redundant term, or write it as a "
    "group, as in (1 | a:b)."
)
_COLLINEAR = ("constant_predictor", "collinear_predictors")
# In standard deviations of the columns. The training rows obey their relations to about a millionth.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Relations:
    """Every training row of one formula has `columns @ directions == totals`."""

    predictor: int  # the formula's position in the design
    directions: Floats  # coefficients × relations
    totals: Floats
    columns: tuple[str, ...]  # of the table, that take part


def is_collinear(stored: Stored) -> bool:
    """Reads from the fit's findings whether it has any such relation, which saves looking for one."""
    return any(each.code in _COLLINEAR for each in fit_findings(stored))


def relations(fitted: FittedModel, of_mean: bool = True) -> list[Relations]:
    """Returns the training rows' linear relations. `of_mean` skips formulas that only set the spread."""
    if not is_collinear(fitted.stored):
        return []

    def build() -> tuple[list[Relations], int]:
        found = _relations(fitted.with_all_rows())
        return found, sum(each.directions.nbytes for each in found)

    wanted = recipes_of_mean(fitted.design) if of_mean else fitted.design.recipes
    found = fitted.stored.remember("relations", build)
    return [each for each in found if fitted.design.recipes[each.predictor] in wanted]


def _relations(fitted: FittedModel) -> list[Relations]:
    seen, found = fitted.observations, []
    for at, (recipe, columns) in enumerate(zip(fitted.design.recipes, seen.matrices.predictors, strict=True)):
        spread = moments(columns.population, seen.weights * informative(seen))
        standardised = np.hstack([spread.relations, np.eye(len(spread.sds))[:, spread.constant]])
        if not standardised.size:
            continue
        # A constant has no spread to measure by, so any change beyond rounding counts.
        units = np.where(spread.constant, 1e-9 * np.maximum(np.abs(spread.means), 1), spread.sds)
        directions = standardised / units[:, None]
        terms = [term for term in recipe.terms for _ in term.coefficients]
        involved = np.flatnonzero(np.abs(standardised).max(axis=1) > _TOLERANCE)
        names = dict.fromkeys(name for position in involved for name in terms[position].columns)
        found.append(Relations(at, directions, spread.means @ directions, tuple(names)))
    return found


def are_observed(matrices: Matrices, found: Sequence[Relations]) -> Bools:
    """Tells for each row whether the data, and not the priors alone, bear on its outcome."""
    obeys = np.ones(len(matrices.trials), dtype=bool)
    for each in found:
        population = matrices.predictors[each.predictor].population
        for direction, total in zip(each.directions.T, each.totals, strict=True):
            obeys &= np.abs(population @ direction - total) <= _TOLERANCE
    return obeys


def combination(table: pl.DataFrame, row: int, found: Sequence[Relations]) -> str:
    """Writes out the row's values in the columns that take part, such as "road = urban and light = lit"."""
    names = dict.fromkeys(name for each in found for name in each.columns)
    return listed((f"{name[:80]} = {label(table[row, name])[:80]}" for name in names), quote=False)


def require_observed(job: Parent, table: pl.DataFrame, options: PredictionOptions) -> None:
    """Refuses to predict for an unobserved combination, as for a level that training never saw."""
    if not is_collinear(job.results):
        return
    found = relations(fitted_to(job.results, job.table()), of_mean=options.type != "outcome")
    unobserved = np.flatnonzero(~are_observed(prepare(job.results, table, options).matrices, found))
    if len(unobserved):
        first = int(unobserved[0])
        raise InputError(
            CODE,
            f"Row {first + 1:,}{others(len(unobserved))} has {combination(table, first, found)}. Training "
            f"never saw that combination, so only the priors would set its prediction. {REMEDY}",
        )
