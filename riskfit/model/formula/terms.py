"""The right side of a formula, expanded into terms by R's rules."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from riskfit.errors import InputError
from riskfit.expressions.tree import (
    Brackets,
    Call,
    Chain,
    Constant,
    Keyword,
    Name,
    Node,
    Prefix,
    fault,
    source,
)
from riskfit.model.formula.variables import ADDITIVE_FORMS, TIME_FORMS, Variable, variable

MAX_TERMS = 1000
MAX_ORDER = 8

Distribution = Literal["gaussian", "student"]
Term = tuple[Variable, ...]
_Product = frozenset[Variable]


@dataclass(frozen=True)
class Varying:
    """`(terms | group)`"""

    group: Term
    intercept: bool
    terms: tuple[Term, ...]
    correlated: bool
    distribution: Distribution = "gaussian"


@dataclass(frozen=True)
class Side:
    intercept: bool
    terms: tuple[Term, ...]  # penalised ones and those in cs() among them
    offsets: tuple[Variable, ...]
    varying: tuple[Varying, ...]
    specific: tuple[Term, ...] = ()  # those in cs(), which have an effect for each threshold

    def variables(self) -> tuple[Variable, ...]:
        """Returns every variable but the offsets and the groups."""
        terms = [*self.terms, *(term for varying in self.varying for term in varying.terms)]
        return tuple(dict.fromkeys(part for term in terms for part in term))

    def groups(self) -> tuple[Variable, ...]:
        """Returns the variables that name the levels of a group term or the series of a term over time."""
        terms = [*(varying.group for varying in self.varying), *(term[0].group for term in self.terms)]
        return tuple(dict.fromkeys(part for term in terms for part in term))


@dataclass(frozen=True)
class _Sum:
    products: tuple[_Product, ...] = ()
    intercept: bool | None = None  # None where it goes unmentioned
    varying: tuple[Varying, ...] = ()
    specific: frozenset[_Product] = frozenset()


def right_side(node: Node) -> Side:
    if is_bar(node):
        raise fault("bad_term", node, "has a bar outside parentheses. Write a group term as (1 | group).")
    seen: dict[Variable, int] = {}
    total = _expand(node, seen)
    # Main effects come first; within a term, variables keep the order in which the formula first names them.
    terms = [tuple(sorted(product, key=seen.__getitem__)) for product in sorted(total.products, key=len)]
    for term in terms:
        if len(term) > 1 and any(part.form in TIME_FORMS for part in term):
            advice = "Add it with +. For a series in each level of g, write ar1(t, by=g) or rw1(t, by=g)."
            raise InputError("bad_term", f"'{term_label(term)}' interacts with a term over time. {advice}")
        if len(term) > 1 and any(part.form in ADDITIVE_FORMS for part in term):
            detail = f"'{term_label(term)}' puts offset(), s() or bym2() in an interaction. Add it with +."
            raise InputError("bad_term", detail)
    offsets = tuple(term[0] for term in terms if term[0].form == "offset")
    others = tuple(term for term in terms if term[0].form != "offset")
    specific = tuple(term for term in others if frozenset(term) in total.specific)
    return Side(total.intercept is not False, others, offsets, total.varying, specific)


def term_label(term: Term) -> str:
    return ":".join(part.label for part in term)


def is_bar(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def _expand(node: Node, seen: dict[Variable, int]) -> _Sum:
    match node:
        case Constant(value=0 | 1 as value) if not isinstance(value, bool):
            return _Sum(intercept=bool(value))
        case Constant(value=int() | float()):
            raise fault("bad_term", node, "is not a term. Arithmetic goes inside I(), as in I(x / 1000).")
        case Call(function="cs"):
            return _specific(node, seen)
        case Constant() | Name() | Call():
            part = variable(node)
            seen.setdefault(part, len(seen))
            return _Sum((frozenset([part]),))
        case Brackets(operands=(Chain() as inner,)) if is_bar(inner):
            return _Sum(varying=_varying(inner))
        case Brackets(operands=(inner,)):
            return _expand(inner, seen)
        case Prefix(operator="+" | "-" as sign, operand=operand):
            return _add(node, sign, _Sum(), _expand(operand, seen))
        case Chain(operators=("^" | "**",), operands=(base, exponent)):
            return _power(node, _expand(base, seen), exponent)
        case Chain(operators=operators, operands=operands) if set(operators) <= set("+-*/:"):
            total = _expand(operands[0], seen)
            for operator, operand in zip(operators, operands[1:], strict=True):
                total = (_add if operator in "+-" else _cross)(node, operator, total, _expand(operand, seen))
            return total
    raise fault("bad_term", node, "is not a term. To compute a value, put it inside I().")


def _specific(node: Call, seen: dict[Variable, int]) -> _Sum:
    if len(node.operands) != 1 or isinstance(node.operands[0], Keyword):
        raise fault("wrong_arguments", node, "takes terms joined by +, as in cs(age + sex).")
    inner = _Sum() if is_bar(node.operands[0]) else _expand(node.operands[0], seen)
    is_plain = all(part.form not in ADDITIVE_FORMS for product in inner.products for part in product)
    if not (inner.products and is_plain) or inner.varying or inner.intercept is False:
        advice = "Write any other term beside it. For a curve at each threshold, use poly()."
        raise fault("bad_term", node, f"takes only numbers, factors and their interactions. {advice}")
    return _Sum(inner.products, specific=frozenset(inner.products))


def _add(node: Node, sign: str, left: _Sum, right: _Sum) -> _Sum:
    intercept = left.intercept if right.intercept is None else right.intercept == (sign == "+")
    if sign == "+":
        products = _distinct([*left.products, *right.products])
        return _Sum(products, intercept, left.varying + right.varying, left.specific | right.specific)
    if right.varying or any(part.form == "offset" for product in right.products for part in product):
        raise fault(
            "bad_term", node, "subtracts a group term or an offset. Leave it out, or write offset(-x)."
        )
    removed = set(right.products)
    if removed and removed.isdisjoint(left.products):
        # R would ignore it, so `end - start` would quietly mean `end`.
        raise fault("bad_term", node, "removes a term that is not there. For a difference, write I(a - b).")
    kept = tuple(product for product in left.products if product not in removed)
    return _Sum(kept, intercept, left.varying, left.specific - removed)


def _cross(node: Node, operator: str, left: _Sum, right: _Sum) -> _Sum:
    if left.varying or right.varying:
        raise fault("bad_term", node, f"joins a group term with '{operator}'. Add group terms with +.")
    if left.specific or right.specific:
        raise fault("bad_term", node, f"joins cs() with '{operator}'. Put it all inside, as in cs(a * b).")
    if not (left.products and right.products) or (left.intercept, right.intercept) != (None, None):
        raise fault(
            "bad_term", node, f"uses '{operator}' on a number or on nothing. For arithmetic, use I()."
        )
    outer = [frozenset[Variable]().union(*left.products)] if operator == "/" else left.products
    crossed = _distinct(a | b for a in outer for b in right.products)
    kept = {":": (), "/": left.products, "*": left.products + right.products}[operator]
    return _Sum(_distinct(kept + crossed))


def _power(node: Node, base: _Sum, exponent: Node) -> _Sum:
    if len(base.products) < 2:
        advice = f"Write I({source(node)[:80]}), or use poly()."
        raise fault("bad_term", node, f"is not a power in a formula, where ^ crosses terms. {advice}")
    if not (
        isinstance(exponent, Constant) and type(exponent.value) is int and 1 <= exponent.value <= MAX_ORDER
    ):
        raise fault("bad_term", node, f"needs an exponent that is a whole number from 1 to {MAX_ORDER}.")
    total = base
    for _ in range(exponent.value - 1):
        total = _cross(node, ":", base, total)
    return total


def _distinct(products: Iterable[_Product]) -> tuple[_Product, ...]:
    kept: dict[_Product, None] = {}
    for product in products:
        kept[product] = None
        if len(kept) > MAX_TERMS or len(product) > MAX_ORDER:
            limits = f"{MAX_TERMS:,} terms, each of at most {MAX_ORDER} variables"
            raise InputError("design_too_large", f"A formula may expand to {limits}. Use fewer interactions.")
    return tuple(kept)


def _varying(node: Chain) -> tuple[Varying, ...]:
    if len(node.operands) > 2:
        advice = "Write (1 | group): effects are correlated only within one term."
        raise fault("unsupported", node, f"uses |ID|, which is not supported. {advice}")
    group, distribution = _group_and_distribution(node.operands[1])
    effects, groups = right_side(node.operands[0]), right_side(group)
    if effects.specific or groups.specific:
        raise fault("unsupported", node, "has cs() inside a group term. Write cs(x) + (1 + x | group).")
    if effects.offsets or effects.varying or any(part.form in ADDITIVE_FORMS for part in effects.variables()):
        raise fault("bad_term", node, "has offset(), s(), a term over time or another group term inside it.")
    if not (effects.intercept or effects.terms):
        raise fault("bad_term", node, "has nothing that varies. For an intercept, write (1 | group).")
    is_plain = all(part.form in ("plain", "factor") for part in groups.variables())
    if not (groups.terms and groups.intercept and is_plain) or groups.offsets or groups.varying:
        raise fault("bad_term", node, "needs a group after the bar: a column, a:b or a/b.")
    template = Varying((), effects.intercept, effects.terms, node.operators[0] == "|", distribution)
    return tuple(replace(template, group=group) for group in groups.terms)


def _group_and_distribution(node: Node) -> tuple[Node, Distribution]:
    match node:
        case Call(function="gr", operands=(group, *options)):
            match options:
                case [] | [Keyword(name="dist", operand=Constant(value="gaussian"))]:
                    return group, "gaussian"
                case [Keyword(name="dist", operand=Constant(value="student"))]:
                    return group, "student"
            raise fault("wrong_arguments", node, 'takes no option but dist="student" or dist="gaussian".')
    return node, "gaussian"
