"""The probability of a statement about the parameters: the share of draws in which it holds."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError, pointing, suggestion
from riskfit.expressions.evaluation import EQUALITIES, evaluate_as
from riskfit.expressions.functions import COMPARISONS
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Chain, Node, names_in, shown, unwrapped, walk
from riskfit.expressions.values import ValueType
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.posterior.estimates import Estimate, Interval, estimates
from riskfit.posterior.stored import fit_findings
from riskfit.records import Record

_LONE_EQUALS = re.compile(r"(?<![=!<>])=(?!=)")


class HypothesisOptions(Interval):
    hypotheses: list[Annotated[str, Field(max_length=2000)]] = Field(
        min_length=1, max_length=100, description="Statements about parameters, such as `b_treated < 0`."
    )
    rope: Annotated[float, Field(gt=0)] | tuple[float, float] | None = Field(
        None,
        description="The region of practical equivalence, for the left side minus the right: a half-width, "
        "or `[low, high]` around zero. A hypothesis with `=` needs it.",
    )


class Hypothesis(Record):
    hypothesis: str = Field(description="The statement that was tested.")
    probability: float = Field(description="The posterior probability that it is true.")
    estimate: Estimate | None = Field(
        description="Of the left side minus the right. Null where comparisons are joined by `and` or `or`."
    )
    left: Estimate | None = Field(description="Of the left side alone.")
    p_rope: float | None = Field(description="The probability that the sides differ by no more than `rope`.")


class Hypotheses(Record):
    data: list[Hypothesis] = Field(description="In the order that they were asked.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def _parsed(text: str, names: Collection[str]) -> Node:
    try:
        return parse(text, names)
    except InputError:
        # The grammar has only `==`. A name may hold a `=` too, so each is tried in turn.
        for sign in islice(_LONE_EQUALS.finditer(text), 10):
            with suppress(InputError):
                return parse(f"{text[: sign.start()]}={text[sign.start() :]}", names)
        raise


def _draws(node: Node, stored: Stored, names: Mapping[str, str]) -> pl.DataFrame:
    used = [name for name in names_in(node) if name != "pi"]
    for name in used:
        if name not in names:
            hint = suggestion(f"b_{name}" if f"b_{name}" in names else name, islice(names, 5000))
            raise InputError("unknown_parameter", f"The model has no parameter '{name[:80]}'.{hint}")
    if not used:
        raise InputError("bad_hypothesis", f"{shown(node)} names no parameter.{suggestion('', names)}")
    draws = stored.frame("draws", list({names[name] for name in used}))
    for column in draws.get_columns():
        if np.isnan(column.to_numpy()).any():
            raise InputError("not_finite", f"{column.name} is undefined in some draws.")
    return pl.DataFrame({name: draws.get_column(names[name]) for name in used})


def _evaluated(wanted: ValueType, node: Node, draws: pl.DataFrame) -> pl.Series:
    try:
        return evaluate_as(wanted, node, draws, infinite=True)
    except InputError as error:
        if error.code == "not_finite":
            detail = f"{shown(node)} is undefined in some draws, as is the log or root of a negative number."
            raise InputError(error.code, f"{detail} Rewrite it to hold for every value.") from None
        if error.code == "wrong_type" and wanted == "boolean":
            detail = f"{error.detail} A hypothesis compares numbers with <, >, <=, >= or =."
            raise InputError("bad_hypothesis", detail) from None
        raise


def _within(difference: Floats, rope: float | tuple[float, float]) -> Bools:
    low, high = rope if isinstance(rope, tuple) else (-rope, rope)
    if not low <= 0 <= high or low == high:
        detail = "`rope` is for the left side minus the right, so it must run from below zero to above."
        raise InputError(
            "bad_rope", f"{detail} For 'exp(b_x) = 1' within 0.9 to 1.1, give [-0.1, 0.1].", "/rope"
        )
    return (difference >= low) & (difference <= high)


def _tested(text: str, stored: Stored, names: Mapping[str, str], options: HypothesisOptions) -> Hypothesis:
    node = unwrapped(_parsed(text, names))
    draws = _draws(node, stored, names)
    comparison = node if isinstance(node, Chain) and node.operators[0] in COMPARISONS else None
    for part in walk(node):
        if isinstance(part, Chain) and part.operators[0] in EQUALITIES and part is not comparison:
            detail = (
                f"{shown(part)} asks for exact equality, which never holds. Write abs(a - b) < 0.1 there."
            )
            raise InputError("bad_hypothesis", detail)
    if comparison is None:
        probability = _evaluated("boolean", node, draws).to_numpy().mean()
        return Hypothesis(hypothesis=text, probability=probability, estimate=None, left=None, p_rope=None)

    sides = [_evaluated("number", side, draws).cast(pl.Float64) for side in comparison.operands]
    operator, difference = comparison.operators[0], (sides[0] - sides[1]).to_numpy()
    if np.isnan(difference).any():
        detail = f"Both sides of {shown(node)} are too large to hold in some draws."
        raise InputError("not_finite", f"{detail} Compare their logarithms.")
    p_rope = None if options.rope is None else float(_within(difference, options.rope).mean())
    if operator not in EQUALITIES:
        probability = COMPARISONS[operator](*sides).to_numpy().mean()
    elif p_rope is None:
        detail = (
            f"Two numbers are never exactly equal, so '{text[:80]}' needs a region of practical equivalence."
        )
        raise InputError(
            "rope_required", f'{detail} To count differences up to 0.1 as none, add "rope": 0.1.'
        )
    else:
        probability = p_rope if operator == "==" else 1 - p_rope
    estimate, left = estimates(np.stack([difference, sides[0].to_numpy()]), options)
    return Hypothesis(hypothesis=text, probability=probability, estimate=estimate, left=left, p_rope=p_rope)


def hypotheses(stored: Stored, options: HypothesisOptions) -> Hypotheses:
    parameters = stored.document("summary")["parameters"]
    # A program's parameter goes by its label too.
    names = {each[key]: each["name"] for key in ("label", "name") for each in parameters if key in each}
    data = []
    for at, text in enumerate(options.hypotheses):
        with pointing("hypotheses", str(at)):
            data.append(_tested(text, stored, names, options))
    return Hypotheses(data=data, findings=fit_findings(stored))
