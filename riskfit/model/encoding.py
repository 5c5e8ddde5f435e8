"""Any rows as matrices, from the design alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from riskfit.arrays import Floats
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Node, names_in
from riskfit.model.design import MAX_CELLS, Design, Grouping, Recipe, Response, Variable, check_size
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family
from riskfit.model.matrices import Matrices, Observations, PooledColumns, PredictorColumns
from riskfit.model.moments import Moments
from riskfit.model.response import censored_values, response_values, row_weights, trial_counts
from riskfit.model.rows import Rows, rows_of
from riskfit.model.selection import gaps_in, incomplete
from riskfit.model.terms import fixed, group
from riskfit.model.terms.kinds import penalty_of
from riskfit.model.terms.term import Scope


def encode(
    design: Design,
    table: pl.DataFrame,
    allow_new_groups: bool = False,
    *,
    per_unit: bool = False,
    with_errors: bool = False,
) -> Matrices:
    """Turns every row of the table into a row of the design's matrices.

    With `per_unit`, each row has one trial and the mean has no offset, and their columns are not needed.
    Nor are known standard errors, unless `with_errors`.
    """
    bare = {"mu": per_unit, "sigma": design.response.errors and not with_errors}
    recipes = [
        each.model_copy(update={"offsets": ()}) if bare.get(each.parameter) else each
        for each in design.recipes
    ]
    trials = None if per_unit else design.response.trials
    rows = _rows(design, table, [*_expressions(design, recipes), trials])
    encoder = Encoder(FAMILIES[design.layout.family], design.variables, rows, allow_new_groups)
    return encoder.matrices(recipes, trials)


def observe(design: Design, table: pl.DataFrame, allow_new_groups: bool = False) -> Observations:
    """Leaves out the rows that training would: those of weight zero, and incomplete ones under "drop"."""
    response = design.response
    expressions = [*_expressions(design, design.recipes), *response.expressions]
    rows = _rows(design, table, expressions)
    if design.spec.missing in ("drop", "impute"):
        # Imputed values are the caller's to write in, so that no gap is ever passed over.
        needed = response.expressions if design.spec.missing == "impute" else expressions
        rows = rows.where(~incomplete(rows, gaps_in(rows, _parsed(needed))))
    rows = rows.where(row_weights(optional(response.weights), rows, response.is_sampled) > 0)
    encoder = Encoder(FAMILIES[design.layout.family], design.variables, rows, allow_new_groups)
    return encoder.observations(design.recipes, response)


def optional(expression: str | None) -> Node | None:
    return None if expression is None else parse(expression)


def offset_values(offsets: Iterable[Node], parameter: str, family: Family, rows: Rows) -> Floats:
    """Sums the offsets. Minus infinity, the log of zero exposure, is allowed for events and counts."""
    infinite = parameter == "mu" and family.support in ("binary", "successes", "count")
    return sum((rows.numbers(node, infinite) for node in offsets), np.zeros(len(rows)))


@dataclass(frozen=True)
class Encoder:
    """Turns recipes into matrices for these rows."""

    family: Family
    variables: Mapping[str, Variable]
    rows: Rows
    allow_new_groups: bool = False
    unchanged: Rows | None = None  # see `Scope`

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.variables, self.rows, self.unchanged)

    def matrices(self, recipes: Sequence[Recipe], trials: str | None) -> Matrices:
        cells = len(self.rows) * sum(self._width(recipe) for recipe in recipes)
        check_size(cells, MAX_CELLS, "values (rows × terms)", "Use fewer terms, or fewer rows at a time.")
        # An overflow is reported with its row once the columns are made.
        with np.errstate(over="ignore", invalid="ignore"):
            # Every threshold has the same cs() terms, and shares their matrix.
            made = {
                terms: fixed.columns(terms, self.scope) for terms in dict.fromkeys(r.terms for r in recipes)
            }
            predictors = tuple(self._predictor(recipe, made[recipe.terms]) for recipe in recipes)
        return Matrices(predictors, trial_counts(optional(trials), self.rows))

    def observations(self, recipes: Sequence[Recipe], response: Response) -> Observations:
        matrices = self.matrices(recipes, response.trials)
        if response.censoring or response.is_marked:
            y, bounds = censored_values(response, self.family, self.rows)
        else:
            y, bounds = response_values(response, self.family, matrices.trials, self.rows), None
        least = np.where(bounds.lower == bounds.upper, y, bounds.lower + 1) if bounds else y
        impossible = np.isneginf(matrices.predictors[0].offset) & (least > 0)
        advice = "But its exposure is zero, so nothing could happen there. Correct the exposure in offset()."
        self.rows.refuse(impossible, "events_without_exposure", parse(response.expression), least, advice)
        weights = row_weights(optional(response.weights), self.rows, response.is_sampled)
        return Observations(matrices, y, weights, self.rows.positions, bounds)

    def _width(self, recipe: Recipe) -> int:
        varying = sum(1 + sum(len(term.coefficients) for term in g.terms) for g in recipe.groupings)
        weights = sum(penalty_of(each).shape(each)[1] for each in self._penalised(recipe))
        return fixed.stored_width(recipe.terms, self.variables) + varying + weights

    def _penalised(self, recipe: Recipe) -> list[Variable]:
        return [self.variables[key] for key in recipe.penalised]

    def _group(self, grouping: Grouping) -> PooledColumns:
        variable = self.variables[grouping.variables[0]]
        if not variable.areas:
            return group.columns(grouping, self.scope, self.allow_new_groups)
        # A league table takes the areas of a spatial term that have rows for a group's levels.
        held = penalty_of(variable).columns(variable, self.scope, False)
        levels = {name: at for at, name in enumerate(grouping.levels)}
        return replace(
            held, level=np.array([levels.get(name, -1) for name in variable.areas.areas])[held.level]
        )

    def _predictor(self, recipe: Recipe, population: csr_array) -> PredictorColumns:
        return PredictorColumns(
            population=population,
            groups=tuple(map(self._group, recipe.groupings)),
            penalised=tuple(
                penalty_of(each).columns(each, self.scope, self.allow_new_groups)
                for each in self._penalised(recipe)
            ),
            offset=offset_values(_parsed(recipe.offsets), recipe.parameter, self.family, self.rows),
        )


@dataclass(frozen=True)
class Training:
    """The training rows, encoded: what priors and findings are worked out from."""

    family: Family
    link: str
    scope: Scope
    response: Response
    recipes: Sequence[Recipe]
    observations: Observations
    weights: Floats  # the frequencies, but zero in rows that add nothing
    moments: Sequence[Moments]  # of each recipe's population columns


def _expressions(design: Design, recipes: Sequence[Recipe]) -> list[str]:
    offsets = [offset for recipe in recipes for offset in recipe.offsets]
    return [*(variable.expression for variable in design.variables.values()), *offsets]


def _parsed(expressions: Iterable[str | None]) -> list[Node]:
    return [parse(expression) for expression in expressions if expression is not None]


def _rows(design: Design, table: pl.DataFrame, expressions: Iterable[str | None]) -> Rows:
    names = [name for node in _parsed(expressions) for name in names_in(node) if name in design.types]
    return rows_of(table, names, design.types)
