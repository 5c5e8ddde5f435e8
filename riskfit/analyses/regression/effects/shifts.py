"""Finds where setting a variable adds one amount to every row's linear predictor, as it does in most models.

The rows are then planned once without the variable, and each of its values is only a shift.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

import numpy as np

from riskfit.analyses.regression.sums import Shift
from riskfit.arrays import Bools
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import names_in
from riskfit.model.design import Design, Recipe
from riskfit.model.matrices import Matrices, PooledColumns


def _read_elsewhere(design: Design) -> Iterator[str]:
    """Yields the columns that anything reads but the mean's own terms and smooths."""
    for variable in design.variables.values():
        if variable.is_over_time or variable.areas or variable.means:
            keys = variable.series.by if variable.series else variable.means.group if variable.means else ()
            for each in (variable, *(design.variables[key] for key in keys)):
                yield from each.columns
    for recipe in design.recipes:
        for grouping in recipe.groupings:
            yield from (*grouping.columns, *(name for term in grouping.terms for name in term.columns))
        for text in filter(None, (*recipe.offsets, design.response.trials)):
            yield from names_in(parse(text))
    for recipe in design.recipes[1:]:
        yield from (name for term in recipe.terms for name in term.columns)
        yield from (name for key in recipe.penalised for name in design.variables[key].columns)


def only_shifts(design: Design, moved: Set[str]) -> bool:
    """Whether these columns enter the model only through terms of the mean that read no others."""
    mean = design.recipes[0]
    read = [
        *(term.columns for term in mean.terms),
        *(design.variables[key].columns for key in mean.penalised),
    ]
    return moved.isdisjoint(_read_elsewhere(design)) and all(
        moved.isdisjoint(columns) or moved >= set(columns) for columns in read
    )


def _is_kept(recipe: Recipe, moved: Set[str]) -> Bools:
    return np.array(
        [moved.isdisjoint(term.columns) for term in recipe.terms for _ in term.coefficients], bool
    )


def without_terms(design: Design, matrices: Matrices, moved: Set[str]) -> Matrices:
    """Puts zeros in the terms that read these columns."""
    recipe, (mean, *extras) = design.recipes[0], matrices.predictors
    population = mean.population.copy()
    population.data *= _is_kept(recipe, moved)[population.indices]
    population.eliminate_zeros()
    penalised = tuple(
        each
        if moved.isdisjoint(design.variables[key].columns)
        else PooledColumns(np.zeros_like(each.level), np.zeros_like(each.values))
        for key, each in zip(recipe.penalised, mean.penalised, strict=True)
    )
    return replace(matrices, predictors=(replace(mean, population=population, penalised=penalised), *extras))


def shifts_of(design: Design, matrices: Matrices, moved: Set[str]) -> list[Shift]:
    """Returns what the terms that read these columns add to each row."""
    recipe, predictor = design.recipes[0], design.layout.predictors[0]
    mean, is_kept = matrices.predictors[0], _is_kept(recipe, moved)
    names = [each.name for each, kept in zip(predictor.coefficients, is_kept, strict=True) if not kept]
    values = [mean.population.toarray()[:, ~is_kept]]
    for key, term, columns in zip(recipe.penalised, predictor.penalised, mean.penalised, strict=True):
        if not moved.isdisjoint(design.variables[key].columns):
            names += [name for level in zip(*term.effects, strict=True) for name in level]
            values.append(columns.matrix(len(term.effects[0])).toarray())
    return [
        tuple((name, value) for name, value in zip(names, row, strict=True) if value)
        for row in np.hstack(values).tolist()
    ]
