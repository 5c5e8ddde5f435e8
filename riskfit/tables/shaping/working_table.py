"""The table that the steps work on, with the origin of each row and what the present step has done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from riskfit.arrays import Ints
from riskfit.errors import InputError
from riskfit.expressions.evaluation import evaluate, evaluate_as
from riskfit.expressions.summaries import freeze
from riskfit.expressions.tree import Node
from riskfit.expressions.values import ValueType
from riskfit.tables.keys import MergedSpellings, check_codes, column, with_column
from riskfit.tables.limits import Limits
from riskfit.wording import counted, quoted


@dataclass(frozen=True)
class WorkingTable:
    table: pl.DataFrame
    rows: Ints  # where each row stood, from 0, in the parent or after the last step that made new rows
    limits: Limits
    load: Callable[[str], tuple[pl.DataFrame, MergedSpellings]]  # another dataset, by ID
    merged: MergedSpellings
    # Of the step under way.
    notes: tuple[str, ...] = ()
    removed: int = 0
    added: int = 0

    def with_note(self, note: str) -> "WorkingTable":
        return replace(self, notes=(*self.notes, note))

    def with_rows(self, kept: pl.Series) -> "WorkingTable":
        removed = self.removed + len(kept) - int(kept.sum())
        return replace(self, table=self.table.filter(kept), rows=self.rows[kept.to_numpy()], removed=removed)

    def with_column(self, name: str, values: pl.Series) -> "WorkingTable":
        merged = {other: pair for other, pair in self.merged.items() if other != name}
        return replace(self, table=with_column(self.table, name, values), merged=merged)

    def with_table(self, table: pl.DataFrame, added: int = 0) -> "WorkingTable":
        return replace(self, table=table, rows=np.arange(table.height), added=added)

    def first_row(self, chosen: pl.Series) -> int:
        return int(self.rows[chosen.arg_true()[0]]) + 1

    def evaluate(self, node: Node, wanted: ValueType | None = None) -> pl.Series:
        node = freeze(node, self.table, rows=self.rows)
        if wanted is None:
            return evaluate(node, self.table, rows=self.rows).alias("value")
        return evaluate_as(wanted, node, self.table, rows=self.rows).alias("value")

    def with_keys(self, names: Sequence[str], drop: bool) -> "WorkingTable":
        """Checks the key columns, and removes the rows that lack a key if `drop` allows it."""
        check_codes(names, self.merged)
        working = self
        for name in names:
            absent = column(working.table, name).is_null()
            if not absent.any():
                continue
            loss = f"{quoted(name)} is missing in {counted(int(absent.sum()), 'row')} of {len(absent):,}"
            if not drop:
                raise InputError(
                    "missing_keys",
                    f"The key {loss}, first in row {working.first_row(absent)}. Leaving those rows out would "
                    "make counts too low, or whole periods empty. Fill them in, use another key, "
                    'or give "missing": "drop".',
                )
            working = working.with_rows(~absent).with_note(f"Dropped the rows with no key: {loss}.")
        return working
