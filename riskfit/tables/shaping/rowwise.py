"""The steps that take each row by itself."""

from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import InputError, suggestion
from riskfit.expressions.functions import SYNONYMS
from riskfit.expressions.parser import parse
from riskfit.expressions.summaries import mean, sd
from riskfit.expressions.tree import Call, Name, Node, unwrapped
from riskfit.expressions.values import as_text, label, sort_key
from riskfit.tables.keys import check_codes, column, key_frame, require_columns, table_of
from riskfit.tables.periods import period_starts
from riskfit.tables.reading.columns import RawTable, typed_table
from riskfit.tables.reading.numbers import integers_if_whole
from riskfit.tables.reading.options import Origin, Reading, ReadOptions
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import counted, listed, quoted


def filter_rows(working: WorkingTable, step: steps.Filter) -> WorkingTable:
    kept = working.evaluate(parse(step.where), "boolean")
    if kept.has_nulls():
        working = working.with_note(
            f"Removed {counted(kept.null_count(), 'row')} that a missing value left undecided."
        )
    return working.with_rows(kept.fill_null(False))


def _copied_columns(node: Node) -> list[str]:
    """The columns whose values an expression may hand on as they are."""
    match unwrapped(node):
        case Name(name=name):
            return [name]
        case Call(function=function, operands=operands):
            function = SYNONYMS.get(function, function)
            if function in ("I", "text", "number", "coalesce", "if_else"):
                return [name for operand in operands for name in _copied_columns(operand)]
    return []


def compute(working: WorkingTable, step: steps.Compute) -> WorkingTable:
    node = parse(step.expression)
    copied = [working.merged[name] for name in _copied_columns(node) if name in working.merged]
    working = working.with_column(step.into, working.evaluate(node))
    return replace(working, merged={**working.merged, step.into: copied[0]}) if copied else working


def rename(working: WorkingTable, step: steps.Rename) -> WorkingTable:
    require_columns(working.table, *step.columns)
    table = table_of((step.columns.get(each.name, each.name), each) for each in working.table)
    merged = {step.columns.get(name, name): pair for name, pair in working.merged.items()}
    return replace(working, table=table, merged=merged)


def select(working: WorkingTable, step: steps.Select) -> WorkingTable:
    require_columns(working.table, *step.columns)
    named = set(step.columns)
    kept = (
        step.columns if step.op == "select" else [name for name in working.table.columns if name not in named]
    )
    if not kept:
        raise InputError("no_columns", "No column would be left. Keep at least one.")
    return replace(working, table=table_of((name, column(working.table, name)) for name in kept))


def sort(working: WorkingTable, step: steps.Sort) -> WorkingTable:
    keys = pl.DataFrame([sort_key(key) for key in key_frame(working.table, step.by)])
    order = keys.with_row_index().sort(
        keys.columns, descending=step.descending, nulls_last=True, maintain_order=True
    )
    return replace(working, table=working.table[order["index"]], rows=working.rows[order["index"].to_numpy()])


def recode(working: WorkingTable, step: steps.Recode) -> WorkingTable:
    values = column(working.table, step.column)
    check_codes([step.column], working.merged)
    old = as_text(values)
    present = old.drop_nulls().unique(maintain_order=True)
    keys = pl.Series(list(step.values), dtype=pl.String)
    if len(unknown := keys.filter(~keys.is_in(present.implode()))):
        hint = suggestion(unknown[0], present.head(5000))
        raise InputError("unknown_level", f"{quoted(step.column)} never holds {quoted(unknown[0])}.{hint}")
    others = present.filter(~present.is_in(keys.implode()))
    if len(others) and step.others == "error":
        raise InputError(
            "unknown_level", f"values leaves out {listed(others.head(500).to_list())}. Add them."
        )
    if len(others):
        fate = "Left as they were" if step.others == "keep" else "Made missing"
        working = working.with_note(
            f"{fate}: {counted(len(others), 'label')}, such as {listed(others.head(5).to_list())}."
        )
    texts = pl.Series([None if new is None else label(new) for new in step.values.values()], dtype=pl.String)
    result = old.replace_strict(
        keys, texts, default=old if step.others == "keep" else None, return_dtype=pl.String
    )
    # New values that are written as numbers or booleans make such a column, as does clearing a stray word.
    if not any(isinstance(new, str) for new in step.values.values()):
        has_own_text = values.dtype == pl.String and step.others == "keep" and len(others) > 0
        reading = _retyped(step.column, result, has_own_text)
        working, result = replace(working, notes=(*working.notes, *reading.notes)), reading.table.to_series()
    return working.with_column(step.into or step.column, result)


def _retyped(name: str, texts: pl.Series, has_own_text: bool) -> Reading:
    """Infers the type of recoded text. Its file is gone, so nothing else can show its decimal mark."""
    options = ReadOptions(decimal=None if has_own_text else "point")
    try:
        return typed_table(RawTable({name: texts}, origin=Origin(expects_point=False)), options)
    except InputError as error:
        detail = f"{error.detail} Options belong to an upload: send the file again, with the option missing."
        raise InputError(error.code, detail) from None


def _numbers(working: WorkingTable, name: str) -> Floats:
    """The column as floats, with NaN for missing values."""
    require_columns(working.table, name)
    values = working.evaluate(Name(name), "number").cast(pl.Float64).to_numpy()
    if np.isnan(values).all() or np.nanmax(np.abs(values)) > 1e100:
        raise InputError("not_finite", f"{quoted(name)} has no values to work from, or values beyond 1e100.")
    return values


def standardise(working: WorkingTable, step: steps.Standardise) -> WorkingTable:
    values = _numbers(working, step.column)
    present = values[~np.isnan(values)]
    centre, spread = (summary(present, np.ones(len(present))) for summary in (mean, sd))
    if spread == 0:
        raise InputError(
            "constant_column", f"{quoted(step.column)} is the same in every row, so it has no scale."
        )
    working = working.with_note(f"Subtracted the mean {centre!r} and divided by the SD {spread!r}.")
    return working.with_column(
        step.into or step.column, pl.Series((values - centre) / spread, nan_to_null=True)
    )


def _lower_edges(values: Floats, width: float, origin: float) -> pl.Series:
    places = max(-int(Decimal(repr(figure)).as_tuple().exponent) for figure in (width, origin, 1.0))
    if places > 100 or abs(origin) > 1e100 or np.nanmax(np.abs(values - origin)) / 1e15 > width:
        raise InputError("bad_bins", "The width is too small for these values. Give a larger one.")
    # Rounded, since 0.3 / 0.1 is just under 3 in binary.
    edges = origin + np.floor(np.round((values - origin) / width, 9)) * width
    return integers_if_whole(pl.Series(np.round(edges, places) + 0.0, nan_to_null=True))


def bin_numbers(working: WorkingTable, step: steps.Bin) -> WorkingTable:
    if sum(way is not None for way in (step.width, step.breaks, step.quantiles)) != 1 or (
        step.width and step.labels
    ):
        raise InputError("bad_bins", "Give one of width, breaks and quantiles; labels go with the last two.")
    values = _numbers(working, step.column)
    if step.width:
        return working.with_column(step.into or step.column, _lower_edges(values, step.width, step.origin))
    breaks = step.breaks or []
    if step.quantiles:
        breaks = np.unique(np.nanquantile(values, np.arange(1, step.quantiles) / step.quantiles)).tolist()
        working = working.with_note(f"The bins meet at {', '.join(map(label, breaks))}.")
    if sorted(set(breaks)) != breaks:
        raise InputError("bad_bins", "The breaks must rise, with none repeated.")
    edges = [f"{edge:.12g}" for edge in breaks]
    between = [f"{lower} to <{upper}" for lower, upper in pairwise(edges)]
    labels = step.labels or [f"<{edges[0]}", *between, f"{edges[-1]}+"]
    if len(labels) != len(breaks) + 1:
        detail = (
            f"There are {len(breaks) + 1} bins, counting those below and above the breaks. "
            "Give a label for each."
        )
        raise InputError("bad_bins", detail)
    places = np.where(np.isnan(values), len(labels), np.searchsorted(breaks, values, side="right"))
    return working.with_column(
        step.into or step.column, pl.Series([*labels, None], dtype=pl.String).gather(places)
    )


def date_part(working: WorkingTable, step: steps.DatePart) -> WorkingTable:
    require_columns(working.table, step.column)
    if step.into is None and step.part in working.table:
        raise InputError(
            "duplicate_columns", f"There is a column '{step.part}' already. Name the new one with into."
        )
    return working.with_column(
        step.into or step.part, working.evaluate(Call(step.part, (Name(step.column),)))
    )


def date_period(working: WorkingTable, step: steps.DatePeriod) -> WorkingTable:
    require_columns(working.table, step.column)
    return working.with_column(
        step.into or step.column, period_starts(working.evaluate(Name(step.column), "date"), step.every)
    )
