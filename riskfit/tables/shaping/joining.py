"""The step that brings in another dataset's columns."""

from dataclasses import replace

import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.values import type_of
from riskfit.tables.keys import check_codes, column, key_frame, table_of
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import counted, listed, quoted


def _matching_keys(
    table: pl.DataFrame, other: pl.DataFrame, on: dict[str, str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    ours, theirs = key_frame(table, list(on)), key_frame(other, list(on.values()))
    for name, left, right in zip(on, ours, theirs, strict=True):
        if left.dtype == right.dtype:
            continue
        if not (left.dtype.is_numeric() and right.dtype.is_numeric()):
            raise InputError(
                "wrong_type",
                f"The key {quoted(name)} is {type_of(left)} here and {type_of(right)} in the other dataset. "
                "Make them alike with text() or number(), or upload one again with the option types.",
            )
        ours, theirs = (keys.cast({left.name: pl.Float64}) for keys in (ours, theirs))
    return ours, theirs


def join(working: WorkingTable, step: steps.Join) -> WorkingTable:
    on = step.on if isinstance(step.on, dict) else {name: name for name in step.on}
    if not on:
        raise InputError("bad_keys", "Name at least one key in on.")
    other, other_merged = working.load(step.dataset)
    check_codes(on, working.merged)
    check_codes(on.values(), other_merged)
    brought = (
        [name for name in other.columns if name not in on.values()] if step.columns is None else step.columns
    )
    ours, theirs = _matching_keys(working.table, other, on)
    sizes = theirs.group_by(theirs.columns).len()
    matches = (
        ours.join(sizes, on=ours.columns, how="left", maintain_order="left")["len"]
        .fill_null(0)
        .cast(pl.Int64)
    )

    def first(chosen: pl.Series) -> str:
        return f"row {working.first_row(chosen)} ({listed(ours.filter(chosen).row(0))})"

    if (several := matches > 1).any() and not step.multiply:
        raise InputError(
            "join_multiplies",
            f"The join would multiply rows: {first(several)} "
            f"matches {matches.filter(several)[0]:,} rows of the other "
            'dataset. Aggregate that one by the key first, add a key, or give "multiply": true.',
        )
    if (alone := matches == 0).any():
        loss = f"{counted(int(alone.sum()), 'row')} had no match, first {first(alone)}"
        if step.unmatched == "error" or alone.all():
            raise InputError("no_match", f"{loss}. Check that both datasets spell their keys alike.")
        fate = {
            "missing": "Their new columns are missing",
            "zero": "Their new numbers are 0",
            "drop": "They are gone",
        }
        working = working.with_note(f"{loss}. {fate[step.unmatched]}.")
    # A row of theirs that is lost to a spelling would otherwise pass for a zero, or for nothing.
    if (
        alone.any()
        and (unused := theirs.join(ours, on=ours.columns, how="anti", maintain_order="left")).height
    ):
        working = working.with_note(
            f"{counted(unused.height, 'row')} of the other dataset matched nothing here, "
            f"first ({listed(unused.row(0))}). Check that both datasets spell their keys alike."
        )
    if step.unmatched == "drop":
        working, ours = working.with_rows(~alone), ours.filter(~alone)
    added = int((matches - 1).clip(0).sum())
    working.limits.check_shape(ours.height + added, working.table.width + len(brought))
    pairs = ours.with_row_index("ours").join(theirs.with_row_index("theirs"), on=ours.columns, how="left")
    pairs = pairs.sort("ours", "theirs")
    if clashes := [name for name in brought if name in working.table]:
        working = working.with_note(
            f"Added '_2' to the other dataset's {listed(clashes, 20)}, since this one has them too."
        )
    columns = [(each.name, each) for each in working.table[pairs["ours"]]]
    merged = dict(working.merged)
    for name in brought:
        values = column(other, name).gather(pairs["theirs"])
        if step.unmatched == "zero" and values.dtype.is_numeric():
            values = values.set(pairs["theirs"].is_null(), 0)
        columns.append((f"{name}_2" if name in clashes else name, values))
        if name in other_merged:
            merged[columns[-1][0]] = other_merged[name]
    rows = working.rows[pairs["ours"].to_numpy()]
    return replace(working, table=table_of(columns), rows=rows, added=added, merged=merged)
