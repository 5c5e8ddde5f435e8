"""The steps that work on groups of rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Name
from riskfit.expressions.values import as_text, sort_key
from riskfit.tables.keys import check_codes, column, key_frame, table_of
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import counted, listed, quoted

_SUMMARIES: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "count": lambda values: values.count().cast(pl.Int64),
    "distinct": lambda values: values.drop_nulls().n_unique().cast(pl.Int64),
    # A sum of nothing but missing values is unknown, not zero.
    "sum": lambda values: pl.when(values.count() > 0).then(values.sum()),
    "mean": pl.Expr.mean,
    "median": pl.Expr.median,
    "sd": pl.Expr.std,
    "min": pl.Expr.min,
    "max": pl.Expr.max,
}


def keep_groups(working: WorkingTable, step: steps.KeepGroups) -> WorkingTable:
    working = working.with_keys(step.by, step.missing == "drop")
    keys = key_frame(working.table, step.by)
    kept = keys.select(pl.len().over(keys.columns).cast(pl.Int64) >= step.min_rows).to_series()
    return working.with_rows(kept).with_note(
        f"Kept {keys.filter(kept).n_unique():,} of {counted(keys.n_unique(), 'group')}."
    )


def _summarised(working: WorkingTable, text: str, skip: bool) -> tuple[str, pl.Series]:
    """Parses a summary such as `sum(x)` into its function and the values to summarise."""
    match parse(text):
        case Call(function="count" | "n", operands=()):
            return "count", pl.repeat(True, working.table.height, eager=True)
        case Call(function=function, operands=(operand,)) if function in _SUMMARIES:
            values = working.evaluate(
                operand, None if function in ("count", "distinct", "min", "max") else "number"
            )
        case _:
            detail = f"{quoted(text)} must be count(), or one of {', '.join(_SUMMARIES)} with one argument."
            raise InputError("bad_summary", detail + " Compute ratios in the next step.")
    if function == "distinct" and isinstance(operand, Name):
        check_codes([operand.name], working.merged)
    if function == "count" and values.dtype == pl.Boolean and not isinstance(operand, Name):
        raise InputError("bad_summary", f"{quoted(text)} would count true and false alike. Use sum(…).")
    if values.has_nulls() and not skip and function not in ("count", "distinct"):
        raise InputError(
            "missing_values",
            f"{quoted(text)} meets a missing value in {counted(values.null_count(), 'row')}, first in row "
            f"{working.first_row(values.is_null())}. Fill them with coalesce(), "
            'or give "missing_values": "skip".',
        )
    overflows = function == "sum" and values.cast(pl.Float64).abs().sum() >= 2.0**62
    return function, values.cast(pl.Float64) if overflows else values


def aggregate(working: WorkingTable, step: steps.Aggregate) -> WorkingTable:
    working = working.with_keys(step.by, step.missing == "drop")
    working.limits.check_shape(working.table.height, len(step.by) + len(step.columns))
    keys = key_frame(working.table, step.by)
    inputs, summaries, clock_times = [], [], []
    for at, text in enumerate(step.columns.values()):
        function, values = _summarised(working, text, step.missing_values == "skip")
        if values.has_nulls():
            working = working.with_note(
                f"{quoted(text)} skipped {counted(values.null_count(), 'missing value')}."
            )
        inputs.append(values.alias(f"value{at}"))
        summary = _SUMMARIES[function](pl.col(f"value{at}"))
        if function in ("min", "max") and sort_key(values) is not values:
            clock_times.append(sort_key(values).alias(f"clock{at}"))
            in_order = pl.col(f"value{at}").sort_by(
                f"clock{at}", descending=function == "max", nulls_last=True
            )
            summary = in_order.first()
        summaries.append(summary.alias(f"value{at}"))
    frame = pl.DataFrame([*keys, *inputs, *clock_times])
    result = (
        frame.group_by(keys.columns).agg(summaries).sort(keys.columns) if step.by else frame.select(summaries)
    )
    for name, values in zip(step.columns, result.get_columns()[keys.width :], strict=True):
        if values.dtype == pl.Float64 and not values.is_finite().all():
            raise InputError("not_finite", f"{quoted(name)} is too large to hold. Divide the values first.")
    return replace(working, merged={}).with_table(
        table_of(zip([*step.by, *step.columns], result, strict=True))
    )


def flags(working: WorkingTable, step: steps.Flags) -> WorkingTable:
    working = working.with_keys(step.by, step.missing == "drop")
    check_codes([step.column], working.merged)
    table, factors = working.table, as_text(column(working.table, step.column))
    if step.by:
        keys = key_frame(table, step.by).with_row_index()
        leader = keys.select(pl.col("index").first().over(keys.columns[1:])).to_series()
    else:
        leader = pl.int_range(table.height, eager=True)
    leaders, owner = np.unique(leader.to_numpy(), return_inverse=True)
    pairs = pl.DataFrame({"owner": owner, "factor": factors})
    if step.separator:
        pairs = pairs.with_columns(pl.col("factor").str.split(step.separator)).explode("factor")
    pairs = pairs.with_columns(pl.col("factor").str.strip_chars()).filter(pl.col("factor") != "")
    working.limits.check_shape(len(leaders), table.width + pairs["factor"].n_unique())
    others = [name for name in table.columns if name != step.column]
    varying = [name for name in others if not column(table, name).equals(column(table, name).gather(leader))]
    if varying:
        working = working.with_note(f"Left out the columns that vary within a group: {listed(varying, 20)}.")
    if factors.has_nulls():
        working = working.with_note(
            f"{counted(factors.null_count(), 'row')} named no factor, and set no flag."
        )
    columns = [(name, column(table, name).gather(leaders)) for name in others if name not in varying]
    prefix = f"{step.column}_" if step.prefix is None else step.prefix
    for factor, owners in pairs.group_by("factor").agg("owner").sort("factor").rows():
        columns.append((prefix + factor, pl.zeros(len(leaders), pl.Int64, eager=True).scatter(owners, 1)))
    return working.with_table(table_of(columns))
