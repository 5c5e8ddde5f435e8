"""How a formula's response relates to the amount that was measured: directly, by a logarithm, or otherwise.

A ratio of two averages means something only for an amount, whose zero is fixed whatever its unit.
"""

from dataclasses import dataclass, replace
from math import log

import polars as pl

from riskfit.expressions.evaluation import evaluate
from riskfit.expressions.tree import Brackets, Call, Chain, Constant, Name, Node, Prefix, unwrapped, walk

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
