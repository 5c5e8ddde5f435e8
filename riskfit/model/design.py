"""The frozen record of all that was learnt from the training table. Prediction uses it alone.

Expressions are kept as text, with training constants such as scale()'s written into them.
"""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from riskfit.errors import InputError
from riskfit.expressions.values import ValueType
from riskfit.jobs import Input, Stored
from riskfit.model.formula.terms import Distribution
from riskfit.model.layout import Layout
from riskfit.model.levels import Levels
from riskfit.model.neighbours import Neighbours
from riskfit.model.spec import RegressionSpec
from riskfit.records import Record
from riskfit.tables.timeline import Timeline

MAX_COEFFICIENTS = 1000
MAX_EFFECTS = 130_000
# Effects over time are tied together, which makes each far dearer than a group's.
MAX_SERIES_EFFECTS = 50_000
MAX_VARYING = 10
MAX_GROUP_TERMS = 20
MAX_RESPONSE_LEVELS = 50
# Rows × stored columns. A factor stores one column, however many levels it has.
MAX_CELLS = 100_000_000
_DESIGN_BYTES_PER_PARAMETER = 600


class Polynomial(Record):
    """The three-term recurrence p[j+1] = ((x - centres[j]) p[j] - norms[j] p[j-1]) / norms[j+1]."""

    centres: tuple[float, ...]
    norms: tuple[float, ...]


class Spline(Record):
    """Natural cubic splines in the standardised predictor, each given by its values at the knots."""

    centre: float
    spread: float
    knots: tuple[float, ...]
    values: tuple[tuple[float, ...], ...]  # knots × weights


class Series(Record):
    """The periods of `ar1()` or `rw1()`. Every series has all of them."""

    form: str
    timeline: Timeline
    by: tuple[str, ...]  # keys of `Design.variables`
    names: tuple[str, ...]  # of the series; one empty name where there is no `by`


class Cycle(Record):
    """The harmonics of `season()`, over plain numbers or over days or months since 1970."""

    unit: Literal["own", "day", "month"]
    length: float | None  # in units; None for the calendar year, whose days vary in number
    origin: float
    width: int


class Variable(Record):
    """A factor if it has levels, or else a number, a basis in one, a group's means, a time or a place."""

    label: str
    expression: str
    columns: tuple[str, ...]  # of the table
    levels: Levels | None = None
    polynomial: Polynomial | None = None
    spline: Spline | None = None
    means: "GroupMeans | None" = None
    series: Series | None = None
    cycle: Cycle | None = None
    areas: Neighbours | None = None  # of `bym2()`
    icar_scales: tuple[float, ...] = ()  # one for each connected part of those

    @property
    def is_over_time(self) -> bool:
        """Whether it is `ar1()`, `rw1()` or `season()`. These have no coefficient, and so no `Term`."""
        return bool(self.series or self.cycle)


class GroupMeans(Record):
    """Each tuple has one figure for a number, or one for each of a factor's levels but the reference."""

    of: Variable
    group: tuple[str, ...]  # keys of `Design.variables`
    by_level: dict[str, tuple[float, ...]]
    overall: tuple[float, ...]
    share_between: tuple[float, ...]  # of the variance, between the group's levels


class Term(Record):
    label: str
    variables: tuple[str, ...]  # keys of `Design.variables`
    full: tuple[bool, ...]  # for each: whether a factor keeps a column for its reference level
    columns: tuple[str, ...]  # of the table
    coefficients: tuple[str, ...]  # without their class, such as `type[B]:year`


class Grouping(Record):
    """How rows find their level and varying coefficients in one of the layout's group terms."""

    name: str
    variables: tuple[str, ...]
    columns: tuple[str, ...]  # of the table: those that name the group
    levels: tuple[str, ...]
    intercept: bool
    terms: tuple[Term, ...]
    correlated: bool
    distribution: Distribution = "gaussian"


class Recipe(Record):
    """How to make one predictor's columns. Its parts are in the layout's order."""

    parameter: str
    intercept: bool
    terms: tuple[Term, ...]
    groupings: tuple[Grouping, ...]
    penalised: tuple[str, ...] = Field(alias="smooths")  # keys of `Design.variables`
    offsets: tuple[str, ...]  # expressions


class Response(Record):
    label: str
    expression: str
    columns: tuple[str, ...]  # of the table
    # For a binary response given as labels, that of 0 and then that of 1; for an ordered one, all in order.
    levels: Levels | None
    trials: str | None
    weights: str | None
    censoring: str | None = None
    interval_end: str | None = None
    is_marked: bool = False  # whether it is text that holds its own limits, such as "5+"
    is_capped: bool = False  # whether its right-censored counts take in their limit
    is_censored: bool = False  # in any training row
    is_time: bool = False  # whether it is taken to be the time to an event
    # For a time or a censored outcome, the value up to which a risk is given unless another is asked for.
    horizon: float | None = None
    last_limit: float | None = None  # the largest value or limit, where some outcomes lie beyond it
    share_beyond: float = 0
    errors: str | None = None  # known standard errors, whose logarithm is sigma's offset
    is_sampled: bool = False  # whether the weights are a survey's, and not frequencies

    @property
    def expressions(self) -> list[str]:
        parts = self.expression, self.trials, self.weights, self.censoring, self.interval_end, self.errors
        return [each for each in parts if each]


def term_areas(variables: Mapping[str, Variable]) -> Neighbours | None:
    return next((each.areas for each in variables.values() if each.areas), None)


class Design(Record):
    version: Literal[1] = 1
    spec: RegressionSpec  # resolved
    layout: Layout
    inputs: tuple[Input, ...]
    response: Response
    recipes: tuple[Recipe, ...]  # one for each of the layout's predictors
    variables: dict[str, Variable]
    types: dict[str, ValueType]  # of every column that the model reads
    neighbours: Neighbours | None = None  # those that the spec names, unless a spatial term holds them

    @property
    def areas(self) -> Neighbours | None:
        """Those that the spec names, or else those of its spatial term."""
        return self.neighbours or term_areas(self.variables)

    @property
    def has_offset(self) -> bool:
        return bool(self.recipes[0].offsets)


def stored_design(stored: Stored) -> Design:
    """Reads a job's design through the store's cache, since parsing can take longer than predicting."""

    def parse() -> tuple[Design, int]:
        design = Design.model_validate(stored.document("design"))
        return design, _DESIGN_BYTES_PER_PARAMETER * len(design.layout.classes())

    return stored.remember("design", parse)


def check_size(size: int, limit: int, what: str, advice: str) -> None:
    if size > limit:
        raise InputError(
            "design_too_large", f"The model needs {size:,} {what}; the limit is {limit:,}. {advice}"
        )
