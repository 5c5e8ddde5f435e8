"""What a formula's terms are made of: a column, an expression, or a function such as `factor()` or `s()`."""

from dataclasses import dataclass, field
from typing import Literal

from riskfit.expressions.tree import (
    Call,
    Chain,
    Constant,
    Keyword,
    Name,
    Node,
    Prefix,
    children,
    fault,
    names_in,
    source,
)
from riskfit.expressions.values import label

MAX_DEGREE = 10
MAX_KNOTS = 50

Form = Literal["plain", "factor", "poly", "smooth", "group_mean", "offset", "ar1", "rw1", "season", "bym2"]
TIME_FORMS = ("ar1", "rw1", "season")
# These have pooled effects and no coefficient, and every row needs its period or area.
STRUCTURED_FORMS = (*TIME_FORMS, "bym2")
# These are added with + alone: they cannot interact, vary by group or stand in cs().
ADDITIVE_FORMS = ("offset", "smooth", *STRUCTURED_FORMS)

_ON_THE_LEFT = "belongs on the left, as in 'y | trials(n) + weights(w) ~ x'."
_UNSUPPORTED = {
    "trials": _ON_THE_LEFT,
    "weights": _ON_THE_LEFT,
    "cens": "belongs on the left, as in 'time | cens(censored) ~ x'.",
    "se": "belongs on the left, as in 'estimate | se(error) ~ x'.",
    "Surv": "is not supported. Write 'time | cens(status != 1) ~ x', where a status of 1 marks the event.",
    "cbind": "is not supported. For events out of trials, write 'events | trials(n) ~ x'.",
    "relevel": 'is not supported. Write factor(x, ref="B").',
    "gr": 'stands alone after the bar of a group term, as in (1 | gr(site, dist="student")).',
    "cs": "is a term of its own on the right, as in 'y ~ cs(x)'.",
    "interaction": "is not supported. Write a:b.",
    **dict.fromkeys(
        ("bs", "ns", "te", "t2", "gp"), "is not supported. For a curve along one column, use s(x)."
    ),
    **dict.fromkeys(
        ("mo", "ordered"), "is not supported. Use factor(x) for a separate effect at each level."
    ),
    **dict.fromkeys(
        ("ar", "ma", "arma"), "is not supported. For periods that depend on the last, use ar1(t)."
    ),
    **dict.fromkeys(
        ("car", "sar"), "is not supported. For areas that are like their neighbours, use bym2(area)."
    ),
    **dict.fromkeys(("mi", "me", "mm", "mvbind"), "is not supported."),
}


@dataclass(frozen=True)
class Variable:
    key: str  # as written, which tells variables apart
    label: str = field(compare=False)  # as in parameters' names
    expression: Node = field(compare=False)
    form: Form = field(default="plain", compare=False)
    reference: str | None = field(default=None, compare=False)
    size: int | None = field(default=None, compare=False)  # a polynomial's degree or a smooth's knots
    period: str | float | None = field(default=None, compare=False)  # of a season
    # Of `group_mean(x, a:b)`: x, and then a and b. The group is also the `by` of a term over time.
    averaged: "Variable | None" = field(default=None, compare=False)
    group: tuple["Variable", ...] = field(default=(), compare=False)


def variable(node: Node) -> Variable:
    refuse_unsupported(node)
    if not (names_in(node) or (isinstance(node, Call) and node.function == "offset")):
        raise fault("bad_term", node, "uses no column. Write a column's name bare or in `backticks`.")
    key, written = source(node), source(node, backticks=False)
    if not isinstance(node, Call):
        return Variable(key, written, node)
    if node.function in ("factor", "as.factor"):
        inner, reference = _arguments(node, "ref")
        name = f"{node.function}({source(inner, backticks=False)})"
        return Variable(key, name, inner, "factor", reference=_reference(reference) if reference else None)
    if node.function == "poly":
        inner, degree = _arguments(node, "degree")
        size = _size(node, degree, "a degree", 1, MAX_DEGREE)
        return Variable(key, f"poly({source(inner, backticks=False)},{size})", inner, "poly", size=size)
    if node.function == "s":
        inner, k = _arguments(node, "k")
        knots = _size(node, k, "k", 3, MAX_KNOTS) if k else None
        return Variable(key, f"s({source(inner, backticks=False)})", inner, "smooth", size=knots)
    if node.function == "group_mean":
        return _group_mean(node, key, written)
    if node.function in ("ar1", "rw1"):
        return _series(node, key, "ar1" if node.function == "ar1" else "rw1")
    if node.function == "season":
        return _season(node, key)
    if node.function == "bym2":
        return _areas(node, key)
    if node.function == "offset":
        if len(node.operands) != 1:
            raise fault("wrong_arguments", node, "takes one argument, as in offset(log(exposure)).")
        return Variable(key, written, node.operands[0], "offset")
    return Variable(key, written, node)


def refuse_unsupported(node: Node) -> None:
    if node == Name("."):
        raise fault("unsupported", node, "does not stand for the other columns here. List the predictors.")
    if isinstance(node, Call) and node.function in _UNSUPPORTED:
        raise fault("unsupported", node, _UNSUPPORTED[node.function])


def _group_parts(group: Node) -> tuple[Variable, ...]:
    is_nested = isinstance(group, Chain) and set(group.operators) == {":"}
    return tuple(map(variable, children(group) if is_nested else (group,)))


def _series(node: Call, key: str, form: Form) -> Variable:
    time, by = _arguments(node, "by")
    group = _group_parts(by) if by else ()
    is_bar = isinstance(time, Chain) and time.operators[0] == "|"
    if is_bar or any(each.form not in ("plain", "factor") for each in (variable(time), *group)):
        raise fault("wrong_arguments", node, f"takes a time and perhaps a group: {form}(year, by=site).")
    options = f",by={':'.join(each.label for each in group)}" if group else ""
    return Variable(key, f"{form}({source(time, backticks=False)}{options})", time, form, group=group)


def _season(node: Call, key: str) -> Variable:
    time, given = _arguments(node, "period")
    period = given.value if isinstance(given, Constant) else None
    is_length = isinstance(period, int | float) and not isinstance(period, bool) and 0 < period < 1e15
    if given and not (is_length or period in ("year", "week")):
        raise fault("wrong_arguments", node, 'needs a period that is "year", "week" or a number above zero.')
    options = f",period={label(period)}" if given else ""
    return Variable(key, f"season({source(time, backticks=False)}{options})", time, "season", period=period)


def _areas(node: Call, key: str) -> Variable:
    """A grid's expression is the call itself, which holds both coordinates."""
    given = node.operands
    if len(given) > 2 or any(isinstance(each, Keyword) or variable(each).form != "plain" for each in given):
        raise fault("wrong_arguments", node, "takes an area, or a grid's coordinates: bym2(row, column).")
    written = f"bym2({','.join(source(each, backticks=False) for each in given)})"
    return Variable(key, written, node if given[1:] else given[0], "bym2")


def _group_mean(node: Call, key: str, written: str) -> Variable:
    if len(node.operands) == 2 and not any(isinstance(each, Keyword) for each in node.operands):
        inner, group = node.operands
        averaged, *parts = variable(inner), *_group_parts(group)
        if all(each.form in ("plain", "factor") for each in (averaged, *parts)):
            return Variable(
                key, written, averaged.expression, "group_mean", averaged=averaged, group=tuple(parts)
            )
    raise fault("wrong_arguments", node, "takes a number or a factor and then a group: group_mean(x, site).")


def _arguments(node: Call, option: str) -> tuple[Node, Node | None]:
    match node.operands:
        case (inner,) if not isinstance(inner, Keyword):
            return inner, None
        case (inner, Keyword(name=name, operand=value)) if name == option:
            return inner, value
        case (inner, Constant() as value) if option != "ref":
            return inner, value
    usage = f"{node.function}(x, {option}=…)"
    raise fault(
        "wrong_arguments", node, f"takes one column or expression and no option but {option}: {usage}."
    )


def _reference(node: Node) -> str:
    match node:
        case Constant(value=value):
            return label(value)
        case Prefix(operator="-", operand=Constant(value=int(number) | float(number))):
            return label(-number)
    raise fault("wrong_arguments", node, 'must be a level in quotes or a number, as in ref="B".')


def _size(call: Call, node: Node | None, what: str, least: int, most: int) -> int:
    if isinstance(node, Constant) and type(node.value) is int and least <= node.value <= most:
        return node.value
    raise fault("wrong_arguments", call, f"needs {what} that is a whole number from {least} to {most}.")
