"""The step that adds rows from another dataset, or rows that are sent with it."""

from dataclasses import replace

import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.values import type_of
from riskfit.tables.keys import MergedSpellings, key_frame, table_of
from riskfit.tables.reading.json_rows import table_from_rows
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import counted, listed, quoted


def _new_rows(working: WorkingTable, step: steps.Append) -> tuple[pl.DataFrame, MergedSpellings]:
    if step.dataset is not None and step.rows is None:
        return working.load(step.dataset)
    if step.rows is None or step.dataset is not None:
        raise InputError("bad_step", "Give either dataset or rows.")
    sent = {name for row in step.rows for name in row}
    # A column of whole numbers may now hold halves, and an empty one anything.
    known = [each for each in working.table if each.name in sent and each.count() and each.dtype != pl.Int64]
    reading = table_from_rows(step.rows, {each.name: type_of(each) for each in known})
    return reading.table, reading.merged_spellings


def _stacked(ours: pl.Series, theirs: pl.Series) -> pl.Series:
    # An empty column has no type of its own.
    if not theirs.count():
        theirs = pl.Series(theirs.name, [None] * len(theirs), ours.dtype)
    elif not ours.count():
        ours = pl.Series(ours.name, [None] * len(ours), theirs.dtype)
    elif ours.dtype != theirs.dtype:
        if not (ours.dtype.is_numeric() and theirs.dtype.is_numeric()):
            raise InputError(
                "wrong_type",
                f"{quoted(ours.name)} is {type_of(ours)} here and {type_of(theirs)} in the new rows. "
                "Correct them, or upload them again with the option types.",
            )
        ours, theirs = ours.cast(pl.Float64), theirs.cast(pl.Float64)
    return pl.concat([ours, theirs])


def _or_empty(table: pl.DataFrame, name: str) -> pl.Series:
    return table.get_column(name) if name in table else pl.Series(name, [None] * table.height)


def append(working: WorkingTable, step: steps.Append) -> WorkingTable:
    old, (new, merged) = working.table, _new_rows(working, step)
    names = list(dict.fromkeys([*old.columns, *new.columns]))
    if alone := [name for name in names if name not in old or name not in new]:
        if step.unmatched == "error" or len(alone) == len(names):
            raise InputError(
                "unmatched_columns",
                f"Only one side has {listed(alone)}. Rename or drop columns so that both sides agree, "
                'or give "unmatched": "missing".',
            )
        working = working.with_note(f"Only one side has {listed(alone)}, so the other's values are missing.")
    working.limits.check_shape(old.height + new.height, len(names))
    table = table_of((name, _stacked(_or_empty(old, name), _or_empty(new, name))) for name in names)

    cells = key_frame(table, names)
    repeats = cells[old.height :].join(cells[: old.height], on=cells.columns, how="semi", nulls_equal=True)
    if repeats.height:
        working = working.with_note(
            f"Of {counted(new.height, 'new row')}, {repeats.height:,} already stood in the dataset, and now "
            "stand there twice. Check that they were not appended before."
        )
    return replace(working.with_table(table, new.height), merged={**merged, **working.merged})
