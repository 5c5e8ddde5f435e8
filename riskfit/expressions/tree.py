"""A parsed expression, and how it is written out again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from riskfit.codes import ProblemCode
from riskfit.errors import InputError

IDENTIFIER = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
BOOLEANS = {"true": True, "TRUE": True, "True": True, "false": False, "FALSE": False, "False": False}
_WORDS = ("and", "or", "not", "in", "not in")


@dataclass(frozen=True)
class Located:
    position: int = field(default=1, compare=False, kw_only=True)  # in characters, from 1


@dataclass(frozen=True)
class Constant(Located):
    value: bool | int | float | str


@dataclass(frozen=True)
class Name(Located):
    name: str


@dataclass(frozen=True)
class Call(Located):
    function: str
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Keyword(Located):
    """An argument given by name, such as `ref = "B"`."""

    name: str
    operand: "Node"


@dataclass(frozen=True)
class Prefix(Located):
    operator: str
    operand: "Node"


@dataclass(frozen=True)
class Chain(Located):
    """Operators of one precedence, applied from the left. A long sum is one node, so trees stay shallow."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Brackets(Located):
    """Parentheses around one expression, or a list of several."""

    operands: tuple["Node", ...]


Node = Constant | Name | Call | Keyword | Prefix | Chain | Brackets


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Constant | Name):
        return ()
    return (node.operand,) if isinstance(node, Keyword | Prefix) else node.operands


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


def names_in(node: Node) -> tuple[str, ...]:
    """Lists the columns or parameters that an expression reads, in order of appearance."""
    return tuple(dict.fromkeys(part.name for part in walk(node) if isinstance(part, Name)))


def unwrapped(node: Node) -> Node:
    while isinstance(node, Brackets) and len(node.operands) == 1:
        node = node.operands[0]
    return node


def quoted_name(name: str) -> str:
    """A column's name as it must be written in an expression or formula."""
    is_plain = re.fullmatch(IDENTIFIER, name) and name not in (*_WORDS, *BOOLEANS, ".")
    return name if is_plain else _quoted(name, "`")


def source(node: Node, backticks: bool = True) -> str:
    """Writes an expression without needless spaces. With backticks, it parses to the same tree."""
    parts = [source(child, backticks) for child in children(node)]
    match node:
        case Constant(value=bool(value)):
            return str(value).lower()
        case Constant(value=value):
            return _quoted(value, '"') if isinstance(value, str) else repr(value)
        case Name(name=name):
            return quoted_name(name) if backticks else name
        case Call(function=function):
            return f"{function}({','.join(parts)})"
        case Keyword(name=name):
            return f"{quoted_name(name)}={parts[0]}"
        case Prefix(operator=operator):
            return _spaced(operator).lstrip() + parts[0]
        case Chain(operators=operators):
            return parts[0] + "".join(_spaced(a) + b for a, b in zip(operators, parts[1:], strict=True))
        case Brackets():
            return f"({','.join(parts)})"


def shown(node: Node) -> str:
    """Writes an expression as a message shows it."""
    text = source(node, backticks=False)
    return f"'{text[:80]}…'" if len(text) > 80 else f"'{text}'"


def fault(code: ProblemCode, node: Node, complaint: str) -> InputError:
    return InputError(code, f"{shown(node)} at position {node.position} {complaint}")


def _spaced(operator: str) -> str:
    return f" {operator} " if operator in _WORDS else operator


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark
