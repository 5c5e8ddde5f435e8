"""The rows that an expression is evaluated on, and the checks that name one of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.errors import InputError, suggestion
from riskfit.expressions.tree import Constant, Name, Node, fault, shown
from riskfit.expressions.values import (
    DTYPES,
    ValueType,
    as_dates,
    as_type,
    first_true,
    label,
    looks_numeric,
    type_of,
)

_NOUNS = {
    "integer": "a number",
    "number": "a number",
    "text": "text",
    "boolean": "true or false",
    "date": "a date",
}

Operand = tuple[Node, pl.Series]


@dataclass(frozen=True)
class Scope:
    table: pl.DataFrame
    rows: Ints | None
    infinite: bool
    # The rows whose value matters: not so, for instance, in the branch that if_else() does not take.
    needed: pl.Series | None = None

    def only(self, mask: pl.Series) -> "Scope":
        return replace(self, needed=mask if self.needed is None else self.needed & mask)

    def row(self, index: int) -> int:
        return (index if self.rows is None else int(self.rows[index])) + 1

    def first(self, faulty: pl.Series) -> int | None:
        return first_true(faulty if self.needed is None else faulty & self.needed)

    def constant(self, value: bool | float | str) -> pl.Series:
        return pl.Series([value]).new_from_index(0, self.table.height)

    def column(self, node: Name) -> pl.Series:
        if node.name not in self.table:
            if node.name == "pi":
                return self.constant(math.pi)
            hint = (
                " To test for a missing value, use is_missing(x)."
                if node.name in ("NA", "null", "None")
                else ""
            )
            raise fault(
                "unknown_column", node, f"is not known.{hint or suggestion(node.name, self.table.columns)}"
            )
        # Renamed, since polars would read a name such as `^a$` as a pattern.
        values = self.table.get_column(node.name).alias("")
        return as_type(values, type_of(values))

    def finite(self, node: Node, result: pl.Series, arguments: Sequence[pl.Series]) -> pl.Series:
        # For a few rows, numpy's check is much quicker than that of polars.
        if not result.dtype.is_float() or np.isfinite(result.to_numpy()).all():
            return result
        faulty = result.is_nan() if self.infinite else ~result.is_finite()
        if not faulty.any():
            return result
        if (index := self.first(faulty)) is None:
            return result.set(faulty.fill_null(False), None)
        given = " and ".join(label(values[index]) for values in arguments)
        raise InputError(
            "not_finite",
            f"{shown(node)} has no finite value in row {self.row(index)}, where it is given {given}. "
            "Correct or filter out such rows, or change the expression (log1p(x) allows zeros).",
        )

    def expect(self, wanted: ValueType, node: Node, values: pl.Series) -> pl.Series:
        """Checks a value's type. True and false serve as 1 and 0, and quoted text as a date."""
        found = type_of(values)
        if _NOUNS[found] == _NOUNS[wanted]:
            return values
        if (found, wanted) == ("boolean", "number"):
            return values.cast(pl.Int64)
        if found == "text" and not values.count() and not isinstance(node, Constant):
            return pl.Series([None], dtype=DTYPES[wanted]).new_from_index(0, len(values))
        if (found, wanted) == ("text", "date"):
            return self.converted(node, values, as_dates(values), "a date written as 2020-12-31")
        complaint = f"is {_NOUNS[found]}, but {_NOUNS[wanted]} is needed."
        if (found, wanted) == ("text", "number") and not isinstance(node, Constant):
            index = first_true(~looks_numeric(values))
            if index is not None:
                complaint += f" Row {self.row(index)} holds '{values[index][:80]}'."
        raise fault("wrong_type", node, complaint)

    def converted(self, node: Node, text: pl.Series, result: pl.Series, wanted: str) -> pl.Series:
        if (index := self.first(result.is_null() & text.is_not_null())) is None:
            return result
        where = (
            "" if isinstance(node, Constant) else f", but row {self.row(index)} holds '{text[index][:80]}'"
        )
        raise fault("wrong_type", node, f"must be {wanted}{where}.")

    def alike(self, operands: Sequence[Operand]) -> list[pl.Series]:
        """Brings the values to one type. Columns decide it, so that a constant that differs is blamed."""
        # A column with no values is read as text, but could be anything.
        known = [(n, v) for n, v in operands if v.dtype != pl.String or v.count()] or operands
        types = [type_of(values) for _, values in sorted(known, key=lambda o: isinstance(o[0], Constant))]
        if "date" in types:
            wanted: ValueType = "date"
        else:
            wanted = types[0] if len(set(types)) == 1 or types[0] == "text" else "number"
        same = [self.expect(wanted, node, values) for node, values in operands]
        return same if len({values.dtype for values in same}) == 1 else [v.cast(pl.Float64) for v in same]
