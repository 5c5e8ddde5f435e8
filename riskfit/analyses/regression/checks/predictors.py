"""A model's covariates: each one's values, and the columns that would let its effect bend."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl

from riskfit.analyses.regression.sample import Sample
from riskfit.arrays import Floats, Ints
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Name, Node, names_in, source
from riskfit.model.design import Design, Term
from riskfit.model.encoding import Training
from riskfit.model.formula.formula import parse_formula
from riskfit.model.formula.variables import variable as written_variable
from riskfit.model.inputs import size_columns
from riskfit.model.rows import Rows, rows_of
from riskfit.model.terms.kinds import variable_values
from riskfit.tables.periods import are_years

# The formula that holds the terms of cs(), which are the same at every threshold.
BY_THRESHOLD = "cs1"
MOST_PREDICTORS = 40
_MOST_LEVELS = 20
_KNOTS, _BINS = 5, 5
# So few whole numbers may be codes, or limits such as 30, 50 and 70, unless they are years.
_MOST_CODES, _ROWS_PER_CODE = 100, 5


@dataclass(frozen=True)
class Covariate:
    key: str | None  # as the mean's formula has it. None if it is not there
    term: str  # as a straight line or a factor, ready for any formula
    label: str
    columns: tuple[str, ...]  # of the table
    values: Floats  # in each observation; for a factor, the level's position
    levels: tuple[str, ...] = ()  # of a factor
    is_size: bool = False  # the trials or the exposure, on a log scale

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.values)

    @cached_property
    def position(self) -> Ints:
        """Of each value among the distinct ones."""
        if self.levels:
            codes = self.values.astype(np.int64)
            return (np.bincount(codes).astype(bool).cumsum() - 1)[codes]
        return np.unique(self.values, return_inverse=True)[1]

    @cached_property
    def line(self) -> Floats:
        """The centred columns of its linear effect, as observations × columns."""
        x = self.categories()[:, 1:] if self.levels else self.values[:, None]
        return x - x.mean(axis=0)

    @property
    def may_be_codes(self) -> bool:
        x = self.distinct
        is_few = len(x) <= min(_MOST_CODES, max(len(self.values) / _ROWS_PER_CODE, _KNOTS))
        is_whole = bool((x % 1 == 0).all())
        return isinstance(parse(self.term), Name) and is_few and is_whole and not are_years(x[0], x[-1])

    def categories(self) -> Floats:
        # Column by column in memory, since numpy is slow along a short last axis.
        return (self.values == self.distinct[:, None]).astype(float).T

    @cached_property
    def curve(self) -> Floats:
        """A basis for the piecewise linear functions with knots at a few quantiles."""
        if len(self.distinct) <= _KNOTS:
            return self.categories()
        inner = np.quantile(self.values, np.linspace(0, 1, _KNOTS)[1:-1])
        knots = np.unique([self.distinct[0], *inner, np.median(self.distinct), self.distinct[-1]])
        return (
            np.stack([np.interp(self.distinct, knots, peak) for peak in np.eye(len(knots))])
            .take(self.position, axis=1)
            .T
        )

    def bins(self, sizes: Floats) -> Ints:
        """Bins it by level, or into ranges with about equal shares of `sizes`, keeping ties together."""
        position = self.position
        if self.levels or len(self.distinct) <= _BINS:
            return position
        totals = np.bincount(position, sizes)
        return np.unique((np.cumsum(totals) - totals / 2) * _BINS // totals.sum(), return_inverse=True)[1][
            position
        ]


def terms_in(design: Design, parameter: str) -> list[Term]:
    """Returns a parameter's terms. Category-specific terms count as the mean's too."""
    wanted = (parameter, BY_THRESHOLD) if parameter == "mu" else (parameter,)
    return [term for recipe in design.recipes if recipe.parameter in wanted for term in recipe.terms]


def _as_term(node: Node) -> str:
    return source(node) if isinstance(node, Name | Call) else f"I({source(node)})"


def row_sizes(design: Design, sample: Sample) -> Floats:
    """Each observation's trials or exposure, or else one."""
    if design.layout.is_multiplicative:
        offset = sample.matrices.predictors[0].offset
        return np.exp(offset - offset.max())
    return sample.matrices.trials


def _size(design: Design, table: pl.DataFrame, sample: Sample) -> Iterator[Covariate]:
    formula, sizes = parse_formula(design.spec.formula), row_sizes(design, sample)
    if formula.trials is None and len(formula.side.offsets) != 1:
        return
    node = formula.trials or formula.side.offsets[0].expression
    columns = tuple(name for name in names_in(node) if name in table)
    if np.ptp(sizes) == 0 or any(set(columns) & set(each.columns) for each in design.variables.values()):
        return
    term = f"log({source(node)})" if formula.trials else _as_term(node)
    # Rows with no trials or exposure are in the table, though never in the sample.
    if any((table.get_column(name).cast(pl.Float64, strict=False) <= 0).any() for name in columns):
        if len(columns) > 1:
            return
        name = source(Name(columns[0]))
        term = f"log(max({name},{np.format_float_positional(_least_positive(table, columns[0]))}))"
    yield Covariate(None, term, columns[0], columns, np.log(np.maximum(sizes, 1e-300)), is_size=True)


def _least_positive(table: pl.DataFrame, column: str) -> float:
    values = table.get_column(column).cast(pl.Float64, strict=False).to_numpy()
    return float(values[values > 0].min(initial=np.inf) if (values > 0).any() else 1)


def predictors(
    design: Design, table: pl.DataFrame, sample: Sample, training: Training | None = None
) -> list[Covariate]:
    """Lists the covariates of every formula once each, and the rows' size if it is not among them.

    `training` spares working out again those that the fit has encoded.
    """
    read = [each.name for each in design.inputs]
    encoded = training.scope.values if training else {}
    among = np.searchsorted(training.observations.rows, sample.rows) if training else None

    @cache
    def rows() -> Rows:
        return rows_of(table[read][sample.rows] if read else table, read, design.types)

    def values_of(key: str) -> Floats | Ints:
        variable = design.variables[key]
        if key in encoded and not (variable.spline or variable.polynomial):
            return encoded[key][among].ravel()
        return (
            variable_values(variable, rows())
            if variable.levels
            else rows().numbers(parse(variable.expression))
        )

    sized_by = set(size_columns(design))
    found: dict[str, Covariate] = {}
    for recipe in design.recipes:
        for key in (key for term in recipe.terms for key in term.variables):
            variable = design.variables[key]
            levels = tuple(variable.levels.names) if variable.levels else ()
            if (
                variable.means
                or variable.expression in found
                or len(levels) > _MOST_LEVELS
                or len(found) == MOST_PREDICTORS
            ):
                continue
            node = written_variable(parse(key)).expression
            found[variable.expression] = Covariate(
                key if recipe.parameter in ("mu", BY_THRESHOLD) else None,
                key if levels else _as_term(node),
                variable.columns[0] if len(variable.columns) == 1 else variable.label,
                variable.columns,
                values_of(key).astype(float),
                levels,
                is_size=bool(sized_by & set(variable.columns)),
            )
    return [each for each in (*found.values(), *_size(design, table, sample)) if len(each.distinct) > 1]
