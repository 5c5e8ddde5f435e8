"""Changes to the text of a formula, which leave the rest of it as it was written."""

from collections.abc import Callable, Iterable, Mapping

from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Brackets, Call, Chain, Node, children, source, unwrapped
from riskfit.model.formula.terms import is_bar


def _written(node: Node, replace: Callable[[Node], str | None] = lambda node: None) -> str:
    """Writes a formula with the usual spaces. `replace` may give other text for any term or variable."""
    if (text := replace(node)) is not None:
        return text
    if isinstance(node, Brackets) and len(node.operands) == 1:
        return f"({_written(node.operands[0], replace)})"
    if isinstance(node, Call) and node.function == "cs":
        return f"cs({', '.join(_written(operand, replace) for operand in node.operands)})"
    if not isinstance(node, Chain):
        return source(node)
    first, *others = (_written(operand, replace) for operand in node.operands)
    signs = (sign if sign in (":", "^", "/") else f" {sign} " for sign in node.operators)
    return first + "".join(sign + other for sign, other in zip(signs, others, strict=True))


def _joined(formula: str, right: str) -> str:
    *left, _ = children(parse(formula))
    return " ".join([*map(_written, left), "~", right])


def with_terms(formula: str, terms: Iterable[str]) -> str:
    """Adds terms to a formula, or to a parameter's formula, which has nothing on its left."""
    right = _written(children(parse(formula))[-1])
    return _joined(formula, " + ".join([*([] if right == "1" else [right]), *terms]))


def with_variables(formula: str, variables: Mapping[str, str]) -> str:
    """Puts new text in place of these variables, wherever they stand outside a group term."""

    def replace(node: Node) -> str | None:
        return _written(node) if is_bar(node) else variables.get(source(node))

    return _joined(formula, _written(children(parse(formula))[-1], replace))


def _group_of(bar: Chain) -> str:
    after = bar.operands[1]
    return _written(after.operands[0] if isinstance(after, Call) and after.function == "gr" else after)


def with_group(formula: str, group: str, new_group: str | None = None, varying: str | None = None) -> str:
    """Changes what is after the bar, or before it, in the terms of this group."""

    def replace(node: Node) -> str | None:
        if not (isinstance(node, Chain) and is_bar(node)):
            return None
        before, after = node.operands
        if _group_of(node) != group:
            return None
        return f"{varying or _written(before)} {node.operators[0]} {new_group or _written(after)}"

    return _joined(formula, _written(children(parse(formula))[-1], replace))


def _terms(formula: str) -> list[Node]:
    right = children(parse(formula))[-1]
    return list(children(right)) if isinstance(right, Chain) and set(right.operators) == {"+"} else [right]


def without_groups(formula: str) -> str:
    terms = [_written(each) for each in _terms(formula) if not is_bar(unwrapped(each))]
    return _joined(formula, " + ".join(terms or ["1"]))


def without_term(formula: str, term: str) -> str:
    terms = [_written(each) for each in _terms(formula) if source(each) != term]
    return _joined(formula, " + ".join(terms or ["1"]))


def without_group_intercept(formula: str, group: str) -> str:
    """Takes the intercept out of this group's terms, and drops a term that has nothing else."""
    terms = []
    for term in _terms(formula):
        if not (isinstance(bar := unwrapped(term), Chain) and is_bar(bar) and _group_of(bar) == group):
            terms.append(_written(term))
        elif (varying := _written(bar.operands[0])) != "1":
            slopes = varying.removeprefix("1 + ").removeprefix("0 + ")
            terms.append(f"(0 + {slopes} {bar.operators[0]} {_written(bar.operands[1])})")
    return _joined(formula, " + ".join(terms or ["1"]))


def added_terms(formula: str, edited: str) -> list[str] | None:
    """Returns the terms that an edit added, or None if it also changed or removed any."""
    before, after = ([_written(each) for each in _terms(text)] for text in (formula, edited))
    return [each for each in after if each not in before] if set(before) - {"1"} <= set(after) else None


def _left_side(formula: str) -> tuple[Node, list[Node], Node]:
    """The response, what follows its bar, and the right side."""
    left, right = children(parse(formula))
    if not is_bar(left):
        return left, [], right
    response, added = children(left)
    return response, list(children(added) if isinstance(added, Chain) else [added]), right


def _formula(response: str, additions: Iterable[str], right: Node) -> str:
    return f"{' | '.join(filter(None, [response, ' + '.join(additions)]))} ~ {_written(right)}"


def with_response(formula: str, response: str) -> str:
    _, additions, right = _left_side(formula)
    return _formula(response, map(source, additions), right)


def with_censoring(formula: str, code: str) -> str:
    response, additions, right = _left_side(formula)
    others = [source(each) for each in additions if not (isinstance(each, Call) and each.function == "cens")]
    return _formula(_written(response), [f"cens({code})", *others], right)


def without_weights(formula: str) -> str:
    response, additions, right = _left_side(formula)
    kept = [each for each in additions if not (isinstance(each, Call) and each.function == "weights")]
    return _formula(_written(response), map(source, kept), right)


def only_where(formula: str, condition: str) -> str:
    """Gives the other rows a weight of zero, which leaves them out."""
    response, additions, right = _left_side(formula)
    weights = [each for each in additions if isinstance(each, Call) and each.function == "weights"]
    kept = f"({source(weights[0].operands[0])}) * ({condition})" if weights else condition
    others = [source(each) for each in additions if each not in weights]
    return _formula(_written(response), [*others, f"weights({kept})"], right)
