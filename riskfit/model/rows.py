"""The rows that a model reads, which remember their place in the table so that errors can name it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from riskfit.arrays import Bools, Floats, Ints
from riskfit.codes import ProblemCode
from riskfit.errors import InputError, suggestion
from riskfit.expressions.evaluation import evaluate, evaluate_as
from riskfit.expressions.summaries import freeze
from riskfit.expressions.tree import Name, Node, names_in, shown, unwrapped
from riskfit.expressions.values import (
    DTYPES,
    TRUTHS,
    ValueType,
    as_dates,
    as_text,
    first_true,
    label,
    type_of,
)
from riskfit.wording import listed

LARGEST = 1e100

_WANTED = {"boolean": "true or false", "date": "dates written as 2020-12-31"}


@dataclass(frozen=True)
class Rows:
    table: pl.DataFrame
    positions: Ints
    # Of the training table. Columns of new rows are converted to them.
    types: Mapping[str, ValueType] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, kept: Bools) -> "Rows":
        return (
            self
            if kept.all()
            else replace(self, table=self.table.filter(kept), positions=self.positions[kept])
        )

    def number(self, index: int | np.integer) -> int:
        """The row's number in messages."""
        return int(self.positions[index]) + 1

    def frozen(self, node: Node, weights: Floats | None) -> Node:
        return freeze(node, self.table, weights, self.positions)

    def labels(self, node: Node) -> pl.Series:
        """Evaluates a category, nulls included. A bare column keeps its type: levels match across types."""
        table = self.table if isinstance(unwrapped(node), Name) else self._typed(node)
        return evaluate(node, table, rows=self.positions)

    def numbers(self, node: Node, infinite: bool = False) -> Floats:
        """Evaluates a number for each row. Dates count as days since 1970."""
        if (values := self._numeric_column(node)) is None:
            table = self._typed(node)
            values = evaluate(node, table, rows=self.positions, infinite=infinite)
            if values.dtype == pl.String:
                values = evaluate_as("number", node, table, rows=self.positions)
        self.require_present(node, values)
        numbers = np.asarray(values.to_numpy(), dtype=float)
        huge = ~(np.abs(numbers) <= LARGEST)
        if infinite:
            huge &= numbers != -np.inf
        self.refuse(huge, "not_finite", node, numbers, "That is too large to model.")
        return numbers

    def require_present(self, node: Node, values: pl.Series) -> None:
        if values.has_nulls():
            index = values.is_null().arg_true()[0]
            empty = [
                name for name in names_in(node) if name in self.table and self.table[index, name] is None
            ]
            what = f"'{empty[0]}'" if empty else shown(node)
            detail = f"{what} is missing in row {self.number(index)}{others(values.null_count())}."
            raise InputError("missing_values", f"{detail} Fill it in, or leave such rows out.")

    def refuse(self, faulty: Bools, code: ProblemCode, node: Node, values: Floats, advice: str) -> None:
        if faulty.any():
            index = faulty.argmax()
            where = f"in row {self.number(index)}{others(int(faulty.sum()))}"
            raise InputError(code, f"{shown(node)} is {label(float(values[index]))} {where}. {advice}")

    def _numeric_column(self, node: Node) -> pl.Series | None:
        """The usual predictor, a bare column of numbers now as in training, needs no evaluating."""
        if isinstance(node, Name) and self.types.get(node.name) in ("integer", "number"):
            values = self.table.get_column(node.name)
            return values if values.dtype.is_numeric() else None
        return None

    def _typed(self, node: Node) -> pl.DataFrame:
        columns = {name: self.table.get_column(name) for name in names_in(node) if name in self.types}
        if all(type_of(values) == self.types[name] for name, values in columns.items()):
            return self.table
        return pl.DataFrame(
            {name: self._converted(name, values.alias("")) for name, values in columns.items()}
        )

    def _converted(self, name: str, values: pl.Series) -> pl.Series:
        wanted, found = self.types[name], type_of(values)
        if wanted in ("integer", "number") and found in ("integer", "number", "boolean"):
            return values.cast(DTYPES["integer" if found == "boolean" else found])
        text = as_text(values)
        if wanted == "text":
            return text
        if wanted == "boolean":
            result = text.str.to_lowercase().replace_strict(TRUTHS, default=None, return_dtype=pl.Boolean)
        else:
            result = (
                as_dates(text) if wanted == "date" else text.cast(pl.Float64, strict=False).fill_nan(None)
            )
        if (index := first_true(result.is_null() & text.is_not_null())) is not None:
            detail = f"'{name}' must hold {_WANTED.get(wanted, 'numbers')}, as it did in training"
            raise InputError(
                "wrong_type", f"{detail}, but row {self.number(index)} holds '{text[index][:80]}'."
            )
        return result


def rows_of(table: pl.DataFrame, columns: Iterable[str], types: Mapping[str, ValueType]) -> Rows:
    """Keeps only these columns, so that a wide table is not copied when rows are left out."""
    names = list(dict.fromkeys(columns))
    if absent := [name for name in names if name not in table]:
        spare = [name for name in table.columns if name not in names]
        raise InputError(
            "unknown_column",
            f"The rows lack {listed(absent, 12)}, which the model needs." + _near(absent[0], spare),
        )
    kept = [table.get_column(name) for name in names] or [pl.Series("row", np.arange(table.height))]
    return Rows(pl.DataFrame(kept), np.arange(table.height), types)


def others(count: int) -> str:
    return "" if count == 1 else f" (one of {count:,} such rows)"


def _near(name: str, spare: list[str]) -> str:
    hint = suggestion(name, spare)
    return hint if hint.endswith("?") else ""
