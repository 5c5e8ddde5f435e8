"""The fitted rows that an answer is averaged over, and how they are split into subgroups."""

from dataclasses import dataclass
from itertools import permutations
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.predictions import By
from riskfit.analyses.regression.fitted import FittedModel
from riskfit.analyses.regression.outcome import Event, OutcomeType, RiskBy
from riskfit.analyses.row_groups import RowGroups, group_rows
from riskfit.arrays import Bools, Floats
from riskfit.errors import InputError, pointing
from riskfit.expressions.evaluation import EQUALITIES, evaluate_as
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Brackets, Call, Chain, Constant, Name, Node, children, unwrapped, walk
from riskfit.model.levels import Value, level_position, levels_of, positions
from riskfit.model.matrices import informative
from riskfit.model.rows import Rows
from riskfit.records import ONE_OR_MORE, Request
from riskfit.tables.keys import column

MOST_SUBGROUPS = 2000


Conditions = Annotated[dict[str, Value | Annotated[list[Value], Field(max_length=500)]], Field(max_length=20)]


class Averaging(Request):
    """The options that effects and curves share."""

    variable: str = Field(description="A column that the model reads: one of the job's `inputs`.")
    where: str | Conditions | None = Field(
        None,
        description='The rows to average over, by their own values: `age >= 80`, or `{"sex": "F"}`.',
    )
    by: By = Field([], description="Columns whose values each get their own answer.")
    type: OutcomeType | None = Field(
        None, description="`rate` is per trial or unit of exposure, and the default where there is one."
    )
    event: Annotated[Event, ONE_OR_MORE] = None
    risk_by: RiskBy = None


@dataclass(frozen=True)
class Subgroups:
    rows: Rows
    weights: Floats
    grouping: RowGroups

    def where(self, kept: Bools) -> "Subgroups":
        """Keeps only these rows, and only the subgroups that still have some."""
        left, group = np.unique(self.grouping.group[kept], return_inverse=True)
        grouping = RowGroups([self.grouping.keys[at] for at in left], group)
        return Subgroups(self.rows.where(kept), self.weights[kept], grouping)


def subgroups(fitted: FittedModel, options: Averaging) -> Subgroups:
    seen = fitted.observations
    # As in the fit, rows with no trials or no exposure add nothing.
    counts = informative(seen)
    height = fitted.table.height
    rows = Rows(fitted.table, np.arange(height)).where(np.bincount(seen.rows[counts], minlength=height) > 0)
    weights = seen.weights[counts]
    if options.where is not None:
        with pointing("where"):
            kept = _matching(fitted.known(rows), weights, options.where)
            if not kept.any():
                raise InputError("no_rows", "None of the fitted rows satisfies `where`. Loosen it.")
        rows, weights = rows.where(kept), weights[kept]
    with pointing("by"):
        for name in options.by:
            column(rows.table, name)
        grouping = group_rows(fitted.known(rows).table, options.by)
        if len(grouping.keys) > MOST_SUBGROUPS:
            detail = f"`by` makes {len(grouping.keys):,} subgroups, and the limit is {MOST_SUBGROUPS:,}."
            raise InputError("answer_too_large", f"{detail} Use coarser columns, or `where`.")
    return Subgroups(rows, weights, grouping)


def _require_known_labels(table: pl.DataFrame, node: Node) -> None:
    """Refuses a label that its column lacks, since a misspelt one would silently select other rows."""
    for part in walk(node):
        if not (isinstance(part, Chain) and part.operators[0] in EQUALITIES):
            continue
        for name, other in permutations(map(unwrapped, part.operands), 2):
            if isinstance(name, Name) and table.schema.get(name.name) == pl.String:
                levels = levels_of(column(table, name.name))
                is_list = isinstance(other, Brackets) or (isinstance(other, Call) and other.function == "c")
                for item in children(other) if is_list else [other]:
                    if isinstance(item, Constant) and isinstance(item.value, str):
                        level_position(name.name, levels, item.value, "/where")


def _matching(rows: Rows, weights: Floats, where: str | Conditions) -> Bools:
    if isinstance(where, str):
        node = parse(where)
        test = evaluate_as("boolean", rows.frozen(node, weights), rows.table, rows=rows.positions)
        _require_known_labels(rows.table, node)
        return test.fill_null(False).to_numpy()
    kept = np.ones(len(rows), dtype=bool)
    for name, given in where.items():
        cells = column(rows.table, name)
        levels, values = levels_of(cells), given if isinstance(given, list) else [given]
        wanted = [level_position(name, levels, value, "/where") for value in values]
        kept &= np.isin(positions(levels, cells)[0], wanted)
    return kept
