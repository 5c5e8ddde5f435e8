"""Steps applied in order, with a record of what each did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.tables.keys import MergedSpellings
from riskfit.tables.limits import DEFAULT_LIMITS, Limits
from riskfit.tables.shaping import appending, completion, groups, joining, rowwise, steps, unpivoting
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import counted

_APPLY: dict[type, Callable[[WorkingTable, Any], WorkingTable]] = {
    steps.Filter: rowwise.filter_rows,
    steps.Compute: rowwise.compute,
    steps.Rename: rowwise.rename,
    steps.Select: rowwise.select,
    steps.Sort: rowwise.sort,
    steps.Recode: rowwise.recode,
    steps.Standardise: rowwise.standardise,
    steps.Bin: rowwise.bin_numbers,
    steps.DatePart: rowwise.date_part,
    steps.DatePeriod: rowwise.date_period,
    steps.KeepGroups: groups.keep_groups,
    steps.Aggregate: groups.aggregate,
    steps.Flags: groups.flags,
    steps.Complete: completion.complete,
    steps.Join: joining.join,
    steps.Append: appending.append,
    steps.Unpivot: unpivoting.unpivot,
}


@dataclass(frozen=True)
class DerivedTable:
    table: pl.DataFrame
    steps: list[dict[str, Any]]  # each as it was given, with counts in place of any rows
    notes: list[str]
    merged_spellings: MergedSpellings


def _applied(working: WorkingTable, step: steps.Step) -> WorkingTable:
    after = _APPLY[type(step)](replace(working, notes=(), removed=0, added=0), step)
    if after.table.is_empty():
        raise InputError(
            "no_rows", f"Nothing is left of {counted(working.table.height, 'row')}. Loosen this step."
        )
    working.limits.check_table(after.table)
    return replace(after, merged={name: pair for name, pair in after.merged.items() if name in after.table})


def derive(
    table: pl.DataFrame,
    asked: Sequence[steps.Step],
    load: Callable[[str], tuple[pl.DataFrame, MergedSpellings]],
    limits: Limits = DEFAULT_LIMITS,
    merged: MergedSpellings | None = None,
) -> DerivedTable:
    """Applies the steps. `load` gives a dataset to join or append; `merged` is that of `table`."""
    working, records, notes = (
        WorkingTable(table, np.arange(table.height, dtype=np.uint32), limits, load, merged or {}),
        [],
        list[str](),
    )
    for index, step in enumerate(asked):
        before, heading = working.table.height, f"Step {index + 1} ({step.op})"
        try:
            working = _applied(working, step)
        except InputError as error:
            raise type(error)(error.code, f"{heading}: {error.detail}", f"/steps/{index}") from None
        counts = {
            "before": before,
            "after": working.table.height,
            "removed": working.removed,
            "added": working.added,
        }
        given = step.model_dump(mode="json", exclude_unset=True, exclude={"rows"})
        records.append(given | {f"rows_{name}": count for name, count in counts.items()})
        notes += [f"{heading}: {note}" for note in working.notes]
    return DerivedTable(working.table, records, notes, working.merged)
