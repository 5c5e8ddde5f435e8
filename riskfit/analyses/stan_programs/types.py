"""A declared type, such as `array[N] int<lower=1, upper=J>`, and the values of its sizes and bounds.

A size or bound may be any Stan expression. The usual ones are worked out here, and the rest are left to Stan.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from lark import Lark, LarkError, Token, Tree

# Arrays of numbers, by name. A tuple is a dict, as in CmdStan's JSON.
Values = Mapping[str, Any]

_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}
_SQUARE = ("cov_matrix", "corr_matrix", "cholesky_factor_corr", "cholesky_factor_cov")


def split(text: str, separator: str) -> list[str]:
    """Splits outside brackets. As stanc lays code out, a `<` after a letter opens a type's bounds."""
    parts, opened, start = [], list[str](), 0
    for at, character in enumerate(text):
        if character in "([{" or (character == "<" and text[at - 1].isalpha()):
            opened.append(character)
        elif opened and opened[-1] == _OPENERS.get(character):
            opened.pop()
        elif character == separator and not opened:
            parts.append(text[start:at].strip())
            start = at + 1
    return [*parts, text[start:].strip()]


@dataclass(frozen=True)
class StanType:
    base: str  # such as int, vector, simplex or tuple
    sizes: tuple[str, ...] = ()  # of the array, and then of the vector or matrix
    lower: str | None = None
    upper: str | None = None
    parts: tuple["StanType", ...] = ()  # of a tuple

    @property
    def is_complex(self) -> bool:
        return self.base.startswith("complex")

    def shape(self, values: Values) -> list[int | None]:
        """None stands for a size that only Stan can work out."""
        found = [value_of(size, values) for size in self.sizes]
        return [None if each is None or np.ndim(each) else int(each) for each in found]

    def width(self, values: Values) -> int:
        """How many numbers it holds, at the least."""
        each = sum(part.width(values) for part in self.parts) if self.parts else 1 + self.is_complex
        return each * math.prod(max(size or 0, 0) for size in self.shape(values))


def _sizes_at_end(text: str) -> tuple[str, tuple[str, ...]]:
    """Parts `vector<lower=a[1]>[n[2]]` into what comes before its sizes, and those."""
    depth = 0
    for at in reversed(range(len(text))) if text.endswith("]") else ():
        depth += (text[at] == "]") - (text[at] == "[")
        if not depth:
            return text[:at], tuple(split(text[at + 1 : -1], ","))
    return text, ()


@lru_cache(maxsize=1024)
def stan_type(text: str) -> StanType:
    if text.startswith("array["):
        array, element = split(text, " ")
        inner = stan_type(element)
        return replace(inner, sizes=_sizes_at_end(array)[1] + inner.sizes)
    if text.startswith("tuple("):
        return StanType("tuple", parts=tuple(map(stan_type, filter(None, split(text[6:-1], ",")))))
    start, sizes = _sizes_at_end(text)
    base, _, bounds = start.partition("<")
    limits = {name: value for name, _, value in (each.partition("=") for each in split(bounds[:-1], ","))}
    sizes *= 2 if base in _SQUARE and len(sizes) == 1 else 1
    return StanType(base, sizes, limits.get("lower"), limits.get("upper"))


_GRAMMAR = r"""
?choice: either | either "?" choice ":" choice
?either: both | either OR both -> binary
?both: comparison | both AND comparison -> binary
?comparison: sum | sum COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: quotient | product TIMES quotient -> binary
?quotient: signed | quotient WHOLLY signed -> binary
?signed: atom | (MINUS | NOT) signed -> unary
?atom: NUMBER | NAME | "(" choice ")" | atom "[" choice ("," choice)* "]" -> element
     | NAME "(" (choice ("," choice)*)? ")" -> call
OR: "||"
AND: "&&"
COMPARE.2: /[<>]=?|[=!]=/
PLUS: "+"
MINUS: "-"
NOT: "!"
WHOLLY.2: "%/%"
TIMES: /[*\/%]/
NUMBER: /(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?/
NAME: /[a-zA-Z]\w*/
%ignore " "
"""


def _divided(left: Any, right: Any) -> Any:
    """Whole numbers divide as in C."""
    is_whole = np.result_type(left, right).kind == "i"
    return (left - np.fmod(left, right)) // right if is_whole else left / right


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "%": np.fmod, "/": _divided, "%/%": _divided},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "&&": np.logical_and, "||": np.logical_or},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "size": lambda x: np.int64(len(x) if x.ndim == 1 else math.nan),  # It differs for arrays and matrices.
    "num_elements": lambda x: np.int64(x.size),
    "sum": lambda x: x.sum(),
    "min": lambda x, y=None: x.min() if y is None else min(x, y),
    "max": lambda x, y=None: x.max() if y is None else max(x, y),
    "pi": lambda: np.float64(math.pi),
}


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="choice", parser="lalr")


def _value(node: Tree[Token] | Token, values: Values) -> Any:
    if isinstance(node, Token):
        if node.type == "NAME":
            return values[node][()]
        return np.int64(node) if node.isdigit() else np.float64(node)
    match node.data, node.children:
        case "choice", [test, yes, no]:
            return _value(yes if _value(test, values) else no, values)
        case "unary", [sign, operand]:
            return -_value(operand, values) if sign == "-" else np.int64(not _value(operand, values))
        case "binary", [left, sign, right]:
            sides = _value(left, values), _value(right, values)
            if all(map(np.ndim, sides)) and sign not in ("+", "-"):
                raise TypeError("a product of matrices")
            result = _BINARY[str(sign)](*sides)
            return result.astype(np.int64) if result.dtype == bool else result
        case "call", [name, *arguments]:
            return _FUNCTIONS[str(name)](*(_value(each, values) for each in arguments))
    array, *positions = (_value(each, values) for each in node.children)
    if min(map(int, positions)) < 1:
        raise IndexError("Stan counts from 1")
    return array[tuple(int(position) - 1 for position in positions)]


def value_of(expression: str | None, values: Values) -> Any:
    """A number or an array, or None where only Stan can tell."""
    try:
        with np.errstate(all="raise"):
            return None if expression is None else _value(_parser().parse(expression), values)
    except (LarkError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None
