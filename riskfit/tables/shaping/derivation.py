"""Steps applied in order, with a record of what each did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.tables.keys import MergedSpellings
from riskfit.tables.limits import DEFAULT_LIMITS, MB, Limits
from riskfit.tables.shaping import completion, groups, joining, rowwise, steps, unpivoting
from riskfit.tables.shaping.stage import Stage
from riskfit.tables.wording import counted

_APPLY: dict[type, Callable[[Stage, Any], Stage]] = {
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
    steps.Unpivot: unpivoting.unpivot,
}


@dataclass(frozen=True)
class Derivation:
    table: pl.DataFrame
    steps: list[
        dict[str, Any]
    ]  # each as it was given, with rows_before, rows_after, rows_removed and rows_added
    notes: list[str]
    merged_spellings: MergedSpellings


def _applied(stage: Stage, step: steps.Step) -> Stage:
    after = _APPLY[type(step)](replace(stage, notes=(), removed=0, added=0), step)
    if after.table.is_empty():
        raise InputError(
            "no_rows", f"Nothing is left of {counted(stage.table.height, 'row')}. Loosen this step."
        )
    stage.limits.check_shape(*after.table.shape)
    if after.table.estimated_size() > 8 * stage.limits.max_cells + stage.limits.max_unpacked_mb * MB:
        raise stage.limits.exceeded("max_unpacked_mb", "The table's text")
    return replace(after, merged={name: pair for name, pair in after.merged.items() if name in after.table})


def derive(
    table: pl.DataFrame,
    asked: Sequence[steps.Step],
    load: Callable[[str], tuple[pl.DataFrame, MergedSpellings]],
    limits: Limits = DEFAULT_LIMITS,
    merged: MergedSpellings | None = None,
) -> Derivation:
    """`load` gives the table of a dataset to join."""
    stage, records, notes = Stage(table, np.arange(table.height), limits, load, merged or {}), [], list[str]()
    for index, step in enumerate(asked):
        before, heading = stage.table.height, f"Step {index + 1} ({step.op})"
        try:
            stage = _applied(stage, step)
        except InputError as error:
            raise type(error)(error.code, f"{heading}: {error.detail}", f"/steps/{index}") from None
        counts = {
            "before": before,
            "after": stage.table.height,
            "removed": stage.removed,
            "added": stage.added,
        }
        given = step.model_dump(mode="json", exclude_unset=True)
        records.append(given | {f"rows_{name}": count for name, count in counts.items()})
        notes += [f"{heading}: {note}" for note in stage.notes]
    return Derivation(stage.table, records, notes, stage.merged)
