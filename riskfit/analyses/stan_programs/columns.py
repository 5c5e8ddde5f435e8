"""Entries of `data` that are expressions over a table, and their values in its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskfit.analyses.stan_programs.declarations import ProgramVariable
from riskfit.analyses.stan_programs.literals import NOT_FINITE, fault, typed
from riskfit.arrays import Ints
from riskfit.errors import InputError, suggestion
from riskfit.expressions.evaluation import check_count, evaluate, evaluate_as
from riskfit.expressions.parser import parse
from riskfit.expressions.summaries import freeze
from riskfit.expressions.tree import Call, Node, names_in, shown, unwrapped
from riskfit.expressions.values import as_text, first_true, looks_numeric, type_of
from riskfit.model.levels import levels_of, positions
from riskfit.wording import counted, quoted

_ONE_ROW = pl.DataFrame({"": [0]})


def is_expression(entry: Any) -> bool:
    """One expression, or a list of them."""
    texts = entry if isinstance(entry, list) else [entry]
    return all(isinstance(each, str) for each in texts) and any(
        each.lower() not in NOT_FINITE for each in texts
    )


def _parsed(text: str, table: pl.DataFrame) -> Node:
    node = unwrapped(parse(text))
    if not table.width and (set(names_in(node)) - {"pi"} or _is_call(node, "count")):
        detail = f"{shown(node)} is an expression over a dataset, and none was given. Add `dataset`."
        raise InputError("no_dataset", detail)
    return node


def _is_call(node: Node, function: str) -> bool:
    return isinstance(node, Call) and node.function == function


def _complete(node: Node, values: pl.Series, table: pl.DataFrame) -> pl.Series:
    if (index := first_true(values.is_null())) is not None:
        # By now scale(x) is written out with its mean and SD, and the column's name says more.
        columns = list(set(names_in(node)) & set(table.columns))
        is_gap = len(columns) == 1 and table[index, columns[0]] is None
        raise InputError(
            "missing_values",
            f"{quoted(columns[0]) if is_gap else shown(node)} is missing in "
            f"{counted(values.null_count(), 'row')}, the first being row {index + 1}. Stan takes no missing "
            "values. Filter those rows out, or use coalesce(x, 0) and is_missing(x).",
        )
    return values


def _numbers(node: Node, table: pl.DataFrame) -> NDArray[Any]:
    return _complete(node, evaluate_as("number", node, table), table).to_numpy()


def _labels(nodes: Sequence[Node], table: pl.DataFrame) -> tuple[pl.Series, list[str]]:
    """Each row's label, and the distinct ones in order. Several parts are joined, as in `54:10`."""
    parts = [_complete(node, evaluate(node, table), table) for node in nodes]
    if len(parts) == 1:
        return parts[0], levels_of(parts[0]).names
    # Escaped, so that ("a:b", "c") and ("a", "b:c") stay apart.
    texts = [as_text(part).str.replace_many(["\\", ":"], ["\\\\", "\\:"]) for part in parts]
    joined = reduce(lambda left, right: left + ":" + right, texts)
    keys = pl.DataFrame({str(at): part for at, part in enumerate([*parts, joined])}).unique()
    return joined, keys.sort(keys.columns).to_series(-1).to_list()


@dataclass(frozen=True)
class Source:
    """Where an array comes from. Means, SDs and the like are those of the table that was fitted."""

    variable: ProgramVariable
    nodes: tuple[Node, ...]  # a matrix's columns, or the parts of a label
    is_labels: bool

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in names_in(node) if name != "pi"))

    def levels(self, table: pl.DataFrame) -> list[str]:
        return _labels(self.nodes, table)[1]

    def indices(self, table: pl.DataFrame, levels: Sequence[str]) -> Ints:
        values = _labels(self.nodes, table)[0]
        found, unknown = positions(levels_of(pl.Series(levels)).model_copy(update={"labels": levels}), values)
        if unknown:
            row = int(np.argmax(found >= len(levels)))
            name = str(unknown[found[row] - len(levels)])
            detail = (
                f"Row {row + 1} has the label {quoted(name)}, for which '{self.variable.name}' has no index."
            )
            raise InputError("unknown_level", detail + suggestion(name, levels[:2000]))
        return found + 1

    def numbers(self, table: pl.DataFrame) -> NDArray[Any]:
        columns, declared = [_numbers(node, table) for node in self.nodes], self.variable.declared
        return typed(
            self.variable, declared, np.column_stack(columns) if len(declared.sizes) == 2 else columns[0]
        )


def _takes_labels(variable: ProgramVariable, node: Node, table: pl.DataFrame) -> bool:
    """Text becomes indices, unless it looks like numbers that were meant as numbers."""
    values, declared = evaluate(node, table), variable.declared
    if declared.base != "int" or type_of(values) not in ("text", "date"):
        return False
    is_index = declared.lower == "1" and declared.upper is not None
    if not is_index and type_of(values) == "text" and looks_numeric(values).any():
        row = first_true(~looks_numeric(values))
        example = "" if row is None else f", since row {row + 1} holds {quoted(values[row])}"
        complaint = (
            f"{shown(node)} is text{example}. Write number(x) for its values, or factor(x) for indices."
        )
        raise fault("wrong_type", variable, complaint)
    return True


def source_of(
    variable: ProgramVariable, entry: Any, fitted: pl.DataFrame, table: pl.DataFrame, is_ordered: bool
) -> Source:
    """`table` is the one to read, which in a prediction is not the `fitted` one.

    A variable that `is_ordered` has been given its labels.
    """
    declared = variable.declared
    if declared.parts or declared.is_complex or len(declared.sizes) != 1 + isinstance(entry, list):
        complaint = "an expression gives one value for each row, and a list of expressions gives a matrix."
        raise fault("wrong_size", variable, complaint)
    nodes = [_parsed(text, table) for text in (entry if isinstance(entry, list) else [entry])]
    if not table.width:
        raise InputError(
            "no_dataset", "An expression gives a value for each row of a dataset. Add `dataset`."
        )
    if isinstance(first := nodes[0], Call) and _is_call(first, "factor") and len(declared.sizes) == 1:
        check_count(first, 1, 10)
        return Source(variable, tuple(freeze(each, fitted) for each in first.operands), True)
    frozen = tuple(freeze(node, fitted) for node in nodes)
    is_labels = len(declared.sizes) == 1 and (is_ordered or _takes_labels(variable, frozen[0], table))
    return Source(variable, frozen, is_labels)


def counted_labels(entry: Any, table: pl.DataFrame) -> tuple[Node, ...] | None:
    """The operands, where the entry is `distinct(…)`."""
    node = _parsed(entry, table) if isinstance(entry, str) and is_expression(entry) else None
    return node.operands if isinstance(node, Call) and _is_call(node, "distinct") else None


def single_value(variable: ProgramVariable, text: str, table: pl.DataFrame) -> NDArray[Any]:
    """For a variable that is one number."""
    node = _parsed(text, table)
    if isinstance(node, Call) and node.function in ("count", "distinct", "sum"):
        check_count(node, *{"count": (0, 0), "distinct": (1, 10), "sum": (1, 1)}[node.function])
        operands = [freeze(each, table) for each in node.operands]
        if node.function == "sum":
            value = _numbers(operands[0], table if table.width else _ONE_ROW).astype(float).sum()
        else:
            value = len(_labels(operands, table)[1]) if operands else table.height
        return typed(variable, variable.declared, np.array(value))
    rows = table if table.width else _ONE_ROW
    values = _numbers(freeze(node, rows), rows)
    if not len(values) or (values != values[0]).any():
        complaint = f"{shown(node)} differs from row to row. Write count(), distinct(x), mean(x) or the like."
        raise fault("wrong_size", variable, complaint)
    return typed(variable, variable.declared, np.array(values[0]))
