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
from riskfit.tables.columns import Untyped, typed_table
from riskfit.tables.keys import assembled, check_codes, column, key_frame
from riskfit.tables.numbers import narrowed
from riskfit.tables.options import Origin, Reading, ReadOptions
from riskfit.tables.periods import period_starts
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.stage import Stage
from riskfit.tables.wording import counted, listed, quoted


def filter_rows(stage: Stage, step: steps.Filter) -> Stage:
    kept = stage.value(parse(step.where), "boolean")
    if kept.has_nulls():
        stage = stage.noting(
            f"Removed {counted(kept.null_count(), 'row')} that a missing value left undecided."
        )
    return stage.keeping(kept.fill_null(False))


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


def compute(stage: Stage, step: steps.Compute) -> Stage:
    node = parse(step.expression)
    copied = [stage.merged[name] for name in _copied_columns(node) if name in stage.merged]
    stage = stage.writing(step.into, stage.value(node))
    return replace(stage, merged={**stage.merged, step.into: copied[0]}) if copied else stage


def rename(stage: Stage, step: steps.Rename) -> Stage:
    key_frame(stage.table, list(step.columns))
    table = assembled((step.columns.get(each.name, each.name), each) for each in stage.table)
    merged = {step.columns.get(name, name): pair for name, pair in stage.merged.items()}
    return replace(stage, table=table, merged=merged)


def select(stage: Stage, step: steps.Select) -> Stage:
    key_frame(stage.table, step.columns)
    named = set(step.columns)
    kept = (
        step.columns if step.op == "select" else [name for name in stage.table.columns if name not in named]
    )
    if not kept:
        raise InputError("no_columns", "No column would be left. Keep at least one.")
    return replace(stage, table=assembled((name, column(stage.table, name)) for name in kept))


def sort(stage: Stage, step: steps.Sort) -> Stage:
    keys = pl.DataFrame([sort_key(key) for key in key_frame(stage.table, step.by)])
    order = keys.with_row_index().sort(
        keys.columns, descending=step.descending, nulls_last=True, maintain_order=True
    )
    return replace(stage, table=stage.table[order["index"]], rows=stage.rows[order["index"].to_numpy()])


def recode(stage: Stage, step: steps.Recode) -> Stage:
    values = column(stage.table, step.column)
    check_codes([step.column], stage.merged)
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
        stage = stage.noting(
            f"{fate}: {counted(len(others), 'label')}, such as {listed(others.head(5).to_list())}."
        )
    texts = pl.Series([None if new is None else label(new) for new in step.values.values()], dtype=pl.String)
    result = old.replace_strict(
        keys, texts, default=old if step.others == "keep" else None, return_dtype=pl.String
    )
    # New values that are written as numbers or booleans make such a column, as does clearing a stray word.
    if not any(isinstance(new, str) for new in step.values.values()):
        has_own_text = values.dtype == pl.String and step.others == "keep" and len(others) > 0
        reading = _typed_afresh(step.column, result, has_own_text)
        stage, result = replace(stage, notes=(*stage.notes, *reading.notes)), reading.table.to_series()
    return stage.writing(step.into or step.column, result)


def _typed_afresh(name: str, texts: pl.Series, has_own_text: bool) -> Reading:
    """The file that the column's own text came from is no longer there to show its decimal mark."""
    options = ReadOptions(decimal=None if has_own_text else "point")
    try:
        return typed_table(Untyped({name: texts}, origin=Origin(expects_point=False)), options)
    except InputError as error:
        detail = f"{error.detail} Options belong to an upload: send the file again, with the option missing."
        raise InputError(error.code, detail) from None


def _numbers(stage: Stage, name: str) -> Floats:
    """NaN stands for missing."""
    column(stage.table, name)
    values = stage.value(Name(name), "number").cast(pl.Float64).to_numpy()
    if np.isnan(values).all() or np.nanmax(np.abs(values)) > 1e100:
        raise InputError("not_finite", f"{quoted(name)} has no values to work from, or values beyond 1e100.")
    return values


def standardise(stage: Stage, step: steps.Standardise) -> Stage:
    values = _numbers(stage, step.column)
    present = values[~np.isnan(values)]
    centre, spread = (summary(present, np.ones(len(present))) for summary in (mean, sd))
    if spread == 0:
        raise InputError(
            "constant_column", f"{quoted(step.column)} is the same in every row, so it has no scale."
        )
    stage = stage.noting(f"Subtracted the mean {centre!r} and divided by the SD {spread!r}.")
    return stage.writing(step.into or step.column, pl.Series((values - centre) / spread, nan_to_null=True))


def _lower_edges(values: Floats, width: float, origin: float) -> pl.Series:
    places = max(-int(Decimal(repr(figure)).as_tuple().exponent) for figure in (width, origin, 1.0))
    if places > 100 or abs(origin) > 1e100 or np.nanmax(np.abs(values - origin)) / 1e15 > width:
        raise InputError("bad_bins", "The width is too small for these values. Give a larger one.")
    # Rounded, since 0.3 / 0.1 is just under 3 in binary.
    edges = origin + np.floor(np.round((values - origin) / width, 9)) * width
    return narrowed(pl.Series(np.round(edges, places) + 0.0, nan_to_null=True))


def bin_numbers(stage: Stage, step: steps.Bin) -> Stage:
    if sum(way is not None for way in (step.width, step.breaks, step.quantiles)) != 1 or (
        step.width and step.labels
    ):
        raise InputError("bad_bins", "Give one of width, breaks and quantiles; labels go with the last two.")
    values = _numbers(stage, step.column)
    if step.width:
        return stage.writing(step.into or step.column, _lower_edges(values, step.width, step.origin))
    breaks = step.breaks or []
    if step.quantiles:
        breaks = np.unique(np.nanquantile(values, np.arange(1, step.quantiles) / step.quantiles)).tolist()
        stage = stage.noting(f"The bins meet at {', '.join(map(label, breaks))}.")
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
    return stage.writing(step.into or step.column, pl.Series([*labels, None], dtype=pl.String).gather(places))


def date_part(stage: Stage, step: steps.DatePart) -> Stage:
    column(stage.table, step.column)
    if step.into is None and step.part in stage.table:
        raise InputError(
            "duplicate_columns", f"There is a column '{step.part}' already. Name the new one with into."
        )
    return stage.writing(step.into or step.part, stage.value(Call(step.part, (Name(step.column),))))


def date_period(stage: Stage, step: steps.DatePeriod) -> Stage:
    column(stage.table, step.column)
    return stage.writing(
        step.into or step.column, period_starts(stage.value(Name(step.column), "date"), step.every)
    )
