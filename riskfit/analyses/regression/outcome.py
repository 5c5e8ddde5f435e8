"""What is averaged over rows: a risk per trial, a rate per unit of exposure, or a mean per row.

A ratio of two averages means something only for an amount, whose zero is fixed whatever its unit.

A response such as `log(cost)` is turned back into costs first, so that every figure is in their unit.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import log
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Floats
from riskfit.charts.figures import per_one, risk_name, scale_name
from riskfit.charts.labels import called, short
from riskfit.errors import InputError
from riskfit.expressions.evaluation import evaluate
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import (
    Brackets,
    Call,
    Chain,
    Constant,
    Name,
    Node,
    Prefix,
    names_in,
    source,
    unwrapped,
    walk,
)
from riskfit.model.design import Design
from riskfit.model.families import FAMILIES
from riskfit.model.families.family import Family, Predicted
from riskfit.model.levels import Value, level_position
from riskfit.model.matrices import Matrices
from riskfit.posterior.contrasts import Measure
from riskfit.records import Record
from riskfit.wording import listed

_BASES = {"log": 1.0, "log10": log(10), "log2": log(2)}
# These select, round or cap an amount, and leave it in its own unit.
_KEEP_THE_UNIT = ("abs", "round", "floor", "ceiling", "min", "max", "pmin", "pmax", "coalesce")
_KEEP_THE_VALUE = ("I", "number", "as.numeric")


@dataclass(frozen=True)
class Logarithm:
    """A response that equals `slope * ln(amount) + shift`."""

    amount: Node
    slope: float
    shift: float = 0


def _bare(node: Node) -> Node:
    node = unwrapped(node)
    is_wrapper = isinstance(node, Call) and node.function in _KEEP_THE_VALUE
    return _bare(node.operands[0]) if isinstance(node, Call) and is_wrapper else node


def _constant(node: Node) -> float | None:
    """Returns the value of an expression that reads no column."""
    if any(isinstance(part, Name) for part in walk(node)):
        return None
    return float(evaluate(node, pl.DataFrame({"row": [0]}))[0])


def is_amount(node: Node) -> bool:
    """Tells whether this is a column, a multiple of one, or a sum, product or quotient of several."""
    match _bare(node):
        case Name():
            return True
        case Call(function="if_else" | "ifelse", operands=(_, *choices)):
            return all(isinstance(each, Constant) or is_amount(each) for each in choices)
        case Call(function=function, operands=operands) if function in _KEEP_THE_UNIT:
            return all(_constant(each) is not None or is_amount(each) for each in operands)
        case Prefix(operator="-" | "+", operand=operand):
            return is_amount(operand)
        case Chain(operators=operators, operands=operands) if set(operators) <= {"+", "-"}:
            return all(map(is_amount, operands))
        case Chain(operators=operators, operands=operands) if set(operators) <= {"*", "/"}:
            factors = zip(("*", *operators), operands, strict=True)
            read = [(operator, each) for operator, each in factors if _constant(each) is None]
            return all(is_amount(each) for _, each in read) and any(operator == "*" for operator, _ in read)
    return False


def logarithm(node: Node) -> Logarithm | None:
    """Reads the response as the logarithm of an amount, in any base, and however shifted or scaled."""
    match _bare(node):
        case Call(function=function, operands=(amount,)) if function in _BASES and is_amount(amount):
            return Logarithm(unwrapped(amount), 1 / _BASES[function])
        case Call(function="log", operands=(amount, base)) if is_amount(amount) and (to := _constant(base)):
            return Logarithm(unwrapped(amount), 1 / log(to))
        case Prefix(operator="-", operand=operand):
            return _scaled(logarithm(operand), -1)
        case Chain(operators=operators, operands=(left, *middle, right)):
            if middle:
                left = Chain(operators[:-1], (left, *middle))
            return _combined(left, operators[-1], right)
    return None


def _scaled(found: Logarithm | None, factor: float) -> Logarithm | None:
    return Logarithm(found.amount, found.slope * factor, found.shift * factor) if found and factor else None


def _combined(left: Node, operator: str, right: Node) -> Logarithm | None:
    first, second, before, after = logarithm(left), logarithm(right), _constant(left), _constant(right)
    if operator == "*":
        return _scaled(first, after or 0) or _scaled(second, before or 0)
    if operator == "/":
        return _scaled(first, 1 / after) if after else None
    if operator not in ("+", "-"):
        return None
    sign = 1 if operator == "+" else -1
    if first and after is not None:
        return replace(first, shift=first.shift + sign * after)
    if not (second := _scaled(second, sign)):
        return None
    if before is not None:
        return replace(second, shift=second.shift + before)
    if not first or abs(first.slope) != abs(second.slope):
        return None
    # A sum of logarithms is that of a product, and a difference that of a quotient.
    parts = tuple(Brackets((a,)) if isinstance(a, Chain) else a for a in (first.amount, second.amount))
    joined = Chain(("*" if first.slope == second.slope else "/",), parts)
    return Logarithm(joined, first.slope, first.shift + second.shift)


Event = Annotated[
    list[Value] | None,
    Field(
        min_length=1,
        max_length=100,
        description="The levels of an ordered response that count as the event. By default the highest.",
    ),
]
RiskBy = Annotated[
    float | None,
    Field(
        ge=-1e100,
        le=1e100,
        description="For times to an event, asks about the risk of it by this time. For another censored "
        "outcome, about the chance that it is at most this.",
    ),
]
OutcomeType = Literal["mean", "rate"]


class OutcomeLabel(Record):
    """What the figures are of."""

    response: str = Field(description="For a logged response such as `log(cost)`, the amount itself.")
    per: Literal["trial", "exposure", "row"] = Field(description="What each figure is for one of.")
    is_risk: bool = Field(description="Whether it is a probability.")
    event: list[str] | None = Field(description="The labels of the response that count as the event.")
    statistic: Literal["mean", "median", "geometric_mean"] = Field(
        default="mean",
        description="What is averaged over the rows. An amount whose logarithm has heavy tails has no mean.",
    )
    fitted_as: str | None = Field(default=None, description="The formula's response, where it is logged.")
    risk_by: float | None = Field(
        default=None, description="Where given, the figures are the chance that the response is at most this."
    )


class ScaledLabel(OutcomeLabel):
    """What the figures are of, once a report has multiplied them to be read."""

    scale: int


@dataclass(frozen=True)
class Outcome:
    family: Family
    label: OutcomeLabel
    # What the mean is proportional to, if anything, so that rows differing only in that count as alike.
    scales_with: Literal["trials", "exposure"] | None
    event: tuple[int, ...]  # positions among an ordered response's levels
    logarithm: Logarithm | None = None
    is_transformed: bool = False  # by something other than a logarithm, so that ratios mean nothing

    def expected(self, predicted: Predicted) -> Floats:
        """Returns the expected outcome of rows of one trial."""
        if self.label.risk_by is not None:
            return self.family.chance_up_to(self.label.risk_by, predicted)
        if self.logarithm:
            median = self.observed(predicted.mu)
            if self.label.statistic == "median":
                return median
            return median * np.exp(self.family.variance(predicted) / (2 * self.logarithm.slope**2))
        if self.event:
            return self.family.probabilities(predicted)[list(self.event)].sum(axis=0)
        return self.family.mean(predicted)

    @property
    def is_plain_mean(self) -> bool:
        """Whether `expected` is the family's own mean, with no cut points, baseline or hurdle to bend it."""
        family = self.family
        is_bent = self.logarithm or family.ordinal or family.has_baseline or family.zeros == "hurdle"
        return self.label.risk_by is None and not is_bent

    def is_linear_in_mu(self, varying: Iterable[str]) -> bool:
        """Whether `expected` is one line in mu for all rows, where these parameters have formulas."""
        others_move = any(name != "mu" and self.family.direction(name) for name in varying)
        return self.is_plain_mean and not self.family.spread_moves_mean and not others_move

    def observed(self, response: Floats) -> Floats:
        """Puts the fitted response on the scale of `expected`. A censored one stays NaN."""
        if self.label.risk_by is not None:
            return np.heaviside(self.label.risk_by - response, 1)
        if self.logarithm:
            return np.exp((response - self.logarithm.shift) / self.logarithm.slope)
        return np.isin(response, self.event).astype(float) if self.event else response

    def sizes(self, matrices: Matrices) -> Floats:
        """Returns each row's trials or exposure, or else one."""
        if self.label.per == "exposure":
            return self.exposure(matrices.predictors[0].offset)
        return matrices.trials if self.label.per == "trial" else np.ones_like(matrices.trials)

    def exposure(self, offset: Floats) -> Floats:
        """Returns what the offset multiplies the expected outcome by."""
        return np.exp(offset / self.logarithm.slope if self.logarithm else offset)

    def measure(self, response: Floats, *averages: Floats) -> Measure:
        """Says how averages can be compared. A measurement has ratios only if it is never negative."""
        if self.label.is_risk:
            return "risk"
        if self.is_transformed:
            return "real"
        if self.family.support != "real" or self.logarithm:
            return "rate"
        return "rate" if (response >= 0).all() and all((each > 0).all() for each in averages) else "real"


def usual_risk_by(design: Design) -> float | None:
    """The time by which reports and league tables give a risk, in place of a mean that few rows may reach."""
    return design.response.horizon if design.response.is_time else None


def _risk_outcome(design: Design, risk_by: float, type: OutcomeType | None) -> Outcome:
    family = FAMILIES[design.layout.family]
    if design.response.horizon is None:
        detail = "`risk_by` is for times to an event and for censored outcomes, and this model has neither."
        raise InputError("bad_option", f"{detail} Remove it.", "/risk_by")
    if type is not None or (family.support == "positive" and risk_by <= 0):
        detail = "Give `risk_by` as a value that the outcome can take, and with no `type`."
        raise InputError("bad_option", detail, "/risk_by")
    label = OutcomeLabel(response=design.response.label, per="row", is_risk=True, event=None, risk_by=risk_by)
    return Outcome(family, label, None, ())


def outcome_of(
    design: Design,
    event: list[Value] | None,
    type: OutcomeType | None = None,
    variable: str | None = None,
    risk_by: float | None = None,
) -> Outcome:
    """Chooses the outcome.

    It is a rate where there is one, unless `type` is "mean" or `variable` is nothing but the rate's
    denominator.
    """
    family = FAMILIES[design.layout.family]
    positions, levels = _event(design, family, event), design.response.levels
    # A flexible baseline says nothing of the time after follow-up, on which a mean would rest.
    if risk_by is None and family.has_baseline and type is None:
        risk_by = design.response.horizon
    if risk_by is not None:
        return _risk_outcome(design, risk_by, type)
    has_trials = family.support == "successes"
    response = parse(design.response.expression)
    logged = logarithm(response) if family.support == "real" else None
    is_on_log_scale = design.layout.link == "identity" if logged else design.layout.is_multiplicative
    has_exposure = design.has_offset and is_on_log_scale and not family.has_baseline
    is_one_trial = family.support in ("binary", "ordered")
    if type == "rate" and not (has_trials or has_exposure or is_one_trial):
        detail = (
            'This model has neither trials nor an offset on a log scale, so no rate. Ask for the type "mean".'
        )
        raise InputError("no_rate", detail, "/type")
    if type is None and variable is not None and not _moves_rate(design, variable, has_exposure):
        type = "mean"
    per: Literal["trial", "exposure", "row"] = (
        "row" if type == "mean" else "trial" if has_trials else "exposure" if has_exposure else "row"
    )
    # A study's standard error is no part of the effect that it measures.
    has_no_mean = design.response.errors or (family.errors and family.errors.is_heavy_tailed)
    label = OutcomeLabel(
        response=source(logged.amount, backticks=False) if logged else design.response.label,
        per=per,
        is_risk=is_one_trial or per == "trial",
        event=[levels.names[position] for position in positions or (1,)] if levels else None,
        statistic="median" if logged and has_no_mean else "mean",
        fitted_as=design.response.label if logged else None,
    )
    is_transformed = not (family.is_discrete or logged or is_amount(response))
    if has_exposure and family.zeros != "hurdle":
        return Outcome(family, label, "exposure", positions, logged, is_transformed)
    return Outcome(family, label, "trials" if has_trials else None, positions, logged, is_transformed)


def _moves_rate(design: Design, column: str, has_exposure: bool) -> bool:
    offsets = [offset for recipe in design.recipes[int(has_exposure) :] for offset in recipe.offsets]
    return any(column in variable.columns for variable in design.variables.values()) or any(
        column in names_in(parse(offset)) for offset in offsets
    )


def _event(design: Design, family: Family, event: list[Value] | None) -> tuple[int, ...]:
    levels = design.response.levels
    if family.support != "ordered" or levels is None:
        if event is not None:
            raise InputError(
                "bad_option", "Only an ordered response takes `event` here. Remove it.", "/event"
            )
        return ()
    positions = {len(levels.labels) - 1} if event is None else set()
    for value in event or ():
        positions.add(level_position(design.response.label, levels, value, "/event"))
    if len(positions) == len(levels.labels):
        raise InputError(
            "bad_option", "With every level as the event it is certain. Leave some out.", "/event"
        )
    return tuple(sorted(positions))


def denominator(design: Design | None, per: str) -> str | None:
    """Names the column of trials or exposure, if there is just one."""
    if design is None or per == "row":
        return None
    if per == "trial":
        return design.response.trials and called(design.response.trials.strip("`"))
    found = re.fullmatch(r"log(?:2|10)?\((`[^`]+`|[\w.]+)\)", " + ".join(design.recipes[0].offsets))
    return called(found[1].strip("`")) if found else None


def outcome_name(outcome: OutcomeLabel, design: Design | None = None) -> str:
    """Names the outcome, such as "rate of crashes per mile"."""
    response, size = called(outcome.response), denominator(design, outcome.per)
    if isinstance(outcome, ScaledLabel):
        per = f"per {scale_name(outcome.scale)}"
        if outcome.per == "row":
            whole = OutcomeLabel(**outcome.model_dump(exclude={"scale", "is_risk"}), is_risk=True)
            return f"{outcome_name(whole, design)}, {per},"
        size = size or ("trials" if outcome.per == "trial" else "units of exposure")
        return f"rate of {response} {per} {size}"
    if outcome.risk_by is not None:
        if design and design.response.is_time:
            return risk_name(response, outcome.risk_by)
        return f"probability that {response} is at most {outcome.risk_by:,.10g}"
    if outcome.per == "trial":
        return f"share of {response} among {size or 'trials'}"
    if outcome.statistic != "mean":
        kind = "typical (median)" if outcome.statistic == "median" else "geometric mean of"
        return f"{kind} {response}" + (f" {per_one(size or 'exposure')}" if outcome.per != "row" else "")
    if outcome.per == "exposure":
        return f"rate of {response} {per_one(size or 'exposure')}"
    if outcome.event:
        return (
            f"probability that {response} is "
            f"{listed(map(short, outcome.event), most=3).replace(' and ', ' or ')}"
        )
    return f"probability of {response}" if outcome.is_risk else f"mean {response}"


def size_name(outcome: OutcomeLabel, design: Design | None = None) -> str:
    return (
        "observations" if outcome.per == "row" else f"total {denominator(design, outcome.per) or outcome.per}"
    )


def response_name(design: Design) -> str:
    """Names the response, and says which label is 1, since the checks count a yes or no as 1 or 0."""
    response = design.response
    if response.levels and FAMILIES[design.layout.family].support == "binary":
        return f"{called(response.label, 12)} (1 is {short(response.levels.names[1], 8)})"
    return response.label
