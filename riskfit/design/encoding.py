"""Any rows as matrices, from the design alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from riskfit.arrays import Floats, Ints
from riskfit.design.bases import spline_columns
from riskfit.design.design import Design, Grouping, Recipe, Response, Term, Variable
from riskfit.design.group_means import group_mean_values
from riskfit.design.groups import group_levels, memberships
from riskfit.design.limits import MAX_CELLS, check_size
from riskfit.design.matrices import GroupColumns, Matrices, Observations, PredictorColumns
from riskfit.design.missing import gaps_in, incomplete
from riskfit.design.response import frequency_weights, response_values, trial_counts
from riskfit.design.rows import Rows, rows_of
from riskfit.design.terms import stored_width, term_matrix
from riskfit.design.variables import Values, variable_values
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Node, names_in
from riskfit.families import FAMILIES
from riskfit.families.family import Family


def encode(
    design: Design, table: pl.DataFrame, allow_new_groups: bool = False, *, per_unit: bool = False
) -> Matrices:
    """One row for each of the table's.

    With `per_unit`, each row has one trial and the mean has no offset, and their columns are not needed.
    """
    mean, *extras = design.recipes
    recipes = (mean.model_copy(update={"offsets": ()}), *extras) if per_unit else design.recipes
    trials = None if per_unit else design.response.trials
    rows = _rows(design, table, [*_expressions(design, recipes), trials])
    encoder = Encoder(FAMILIES[design.layout.family], design.variables, rows, allow_new_groups)
    return encoder.matrices(recipes, trials)


def observe(design: Design, table: pl.DataFrame, allow_new_groups: bool = False) -> Observations:
    """Leaves out the rows that training would: those of weight zero, and incomplete ones under "drop"."""
    response = design.response
    expressions = [
        *_expressions(design, design.recipes),
        response.expression,
        response.trials,
        response.weights,
    ]
    rows = _rows(design, table, expressions)
    if design.spec.missing == "drop":
        rows = rows.where(~incomplete(rows, gaps_in(rows, _parsed(expressions))))
    rows = rows.where(frequency_weights(optional(response.weights), rows) > 0)
    encoder = Encoder(FAMILIES[design.layout.family], design.variables, rows, allow_new_groups)
    return encoder.observations(design.recipes, response)


def optional(expression: str | None) -> Node | None:
    return None if expression is None else parse(expression)


def offset_values(offsets: Iterable[Node], parameter: str, family: Family, rows: Rows) -> Floats:
    """Minus infinity, the log of zero exposure, is allowed where it means that nothing can happen."""
    infinite = parameter == "mu" and family.support in ("binary", "successes", "count")
    return sum((rows.numbers(node, infinite) for node in offsets), np.zeros(len(rows)))


@dataclass(frozen=True)
class Encoder:
    """Works each variable out once for its rows, however many terms use it."""

    family: Family
    variables: Mapping[str, Variable]
    rows: Rows
    allow_new_groups: bool = False
    values: dict[str, Values] = field(default_factory=dict)
    _members: dict[tuple[str, ...], tuple[Ints, list[str]]] = field(default_factory=dict)
    _matrices: dict[tuple[Term, ...], csr_array] = field(default_factory=dict)

    def members(self, keys: tuple[str, ...]) -> tuple[Ints, list[str]]:
        if keys not in self._members:
            self._members[keys] = memberships([self.variables[key] for key in keys], self.rows)
        return self._members[keys]

    def matrices(self, recipes: Sequence[Recipe], trials: str | None) -> Matrices:
        cells = len(self.rows) * sum(self._width(recipe) for recipe in recipes)
        check_size(cells, MAX_CELLS, "values (rows × terms)", "Use fewer terms, or fewer rows at a time.")
        # An overflow is reported with its row once the columns are made.
        with np.errstate(over="ignore", invalid="ignore"):
            predictors = tuple(self._predictor(recipe) for recipe in recipes)
        return Matrices(predictors, trial_counts(optional(trials), self.rows))

    def observations(self, recipes: Sequence[Recipe], response: Response) -> Observations:
        matrices = self.matrices(recipes, response.trials)
        y = response_values(response, self.family, matrices.trials, self.rows)
        impossible = np.isneginf(matrices.predictors[0].offset) & (y > 0)
        advice = "But its exposure is zero, so nothing could happen there. Correct the exposure in offset()."
        self.rows.refuse(impossible, "events_without_exposure", parse(response.expression), y, advice)
        return Observations(
            matrices, y, frequency_weights(optional(response.weights), self.rows), self.rows.positions
        )

    def _width(self, recipe: Recipe) -> int:
        splines = [spline for key in recipe.smooths if (spline := self.variables[key].spline)]
        varying = sum(1 + sum(len(term.coefficients) for term in g.terms) for g in recipe.groupings)
        return stored_width(recipe.terms, self.variables) + varying + sum(len(s.knots) for s in splines)

    def _predictor(self, recipe: Recipe) -> PredictorColumns:
        for term in (*recipe.terms, *(term for grouping in recipe.groupings for term in grouping.terms)):
            for key in term.variables:
                if key not in self.values:
                    self.values[key] = self._values(self.variables[key])
        # Every threshold has the same cs() terms.
        if recipe.terms not in self._matrices:
            self._matrices[recipe.terms] = term_matrix(recipe.terms, self.variables, self.values, self.rows)
        smooths = [self.variables[key] for key in recipe.smooths]
        return PredictorColumns(
            population=self._matrices[recipe.terms],
            groups=tuple(self._group(grouping) for grouping in recipe.groupings),
            smooths=tuple(
                spline_columns(s.spline, self.rows.numbers(parse(s.expression))) for s in smooths if s.spline
            ),
            offset=offset_values(_parsed(recipe.offsets), recipe.parameter, self.family, self.rows),
        )

    def _values(self, variable: Variable) -> Values:
        if variable.means:
            return group_mean_values(variable.means, self.members(variable.means.group), self.rows)
        return variable_values(variable, self.rows)

    def _group(self, grouping: Grouping) -> GroupColumns:
        level, new = group_levels(
            grouping, self.members(grouping.variables), self.rows, self.allow_new_groups
        )
        values = np.ones((len(level), int(grouping.intercept)))
        if grouping.terms:
            slopes = term_matrix(grouping.terms, self.variables, self.values, self.rows).toarray()
            values = np.hstack([values, slopes])
        return GroupColumns(level, values, new)


def _expressions(design: Design, recipes: Sequence[Recipe]) -> list[str]:
    offsets = [offset for recipe in recipes for offset in recipe.offsets]
    return [*(variable.expression for variable in design.variables.values()), *offsets]


def _parsed(expressions: Iterable[str | None]) -> list[Node]:
    return [parse(expression) for expression in expressions if expression is not None]


def _rows(design: Design, table: pl.DataFrame, expressions: Iterable[str | None]) -> Rows:
    names = [name for node in _parsed(expressions) for name in names_in(node) if name in design.types]
    return rows_of(table, names, design.types)
