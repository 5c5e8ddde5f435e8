"""The steps that work on groups of rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Name
from riskfit.expressions.values import as_text, sort_key
from riskfit.tables.keys import assembled, check_codes, column, key_frame
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.stage import Stage
from riskfit.tables.wording import counted, listed, quoted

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


def keep_groups(stage: Stage, step: steps.KeepGroups) -> Stage:
    stage = stage.with_keys(step.by, step.missing == "drop")
    keys = key_frame(stage.table, step.by)
    kept = keys.select(pl.len().over(keys.columns).cast(pl.Int64) >= step.min_rows).to_series()
    return stage.keeping(kept).noting(
        f"Kept {keys.filter(kept).n_unique():,} of {counted(keys.n_unique(), 'group')}."
    )


def _summarised(stage: Stage, text: str, skip: bool) -> tuple[str, pl.Series]:
    """The function and the values that it is to be given."""
    match parse(text):
        case Call(function="count" | "n", operands=()):
            return "count", pl.repeat(True, stage.table.height, eager=True)
        case Call(function=function, operands=(operand,)) if function in _SUMMARIES:
            values = stage.value(
                operand, None if function in ("count", "distinct", "min", "max") else "number"
            )
        case _:
            detail = f"{quoted(text)} must be count(), or one of {', '.join(_SUMMARIES)} with one argument."
            raise InputError("bad_summary", detail + " Compute ratios in the next step.")
    if function == "distinct" and isinstance(operand, Name):
        check_codes([operand.name], stage.merged)
    if function == "count" and values.dtype == pl.Boolean and not isinstance(operand, Name):
        raise InputError("bad_summary", f"{quoted(text)} would count true and false alike. Use sum(…).")
    if values.has_nulls() and not skip and function not in ("count", "distinct"):
        raise InputError(
            "missing_values",
            f"{quoted(text)} meets a missing value in {counted(values.null_count(), 'row')}, first in row "
            f"{stage.first_row(values.is_null())}. Fill them with coalesce(), "
            'or give "missing_values": "skip".',
        )
    overflows = function == "sum" and values.cast(pl.Float64).abs().sum() >= 2.0**62
    return function, values.cast(pl.Float64) if overflows else values


def aggregate(stage: Stage, step: steps.Aggregate) -> Stage:
    stage = stage.with_keys(step.by, step.missing == "drop")
    stage.limits.check_shape(stage.table.height, len(step.by) + len(step.columns))
    keys = key_frame(stage.table, step.by)
    inputs, summaries, clock_times = [], [], []
    for at, text in enumerate(step.columns.values()):
        function, values = _summarised(stage, text, step.missing_values == "skip")
        if values.has_nulls():
            stage = stage.noting(f"{quoted(text)} skipped {counted(values.null_count(), 'missing value')}.")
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
    return replace(stage, merged={}).rebuilt(assembled(zip([*step.by, *step.columns], result, strict=True)))


def flags(stage: Stage, step: steps.Flags) -> Stage:
    stage = stage.with_keys(step.by, step.missing == "drop")
    check_codes([step.column], stage.merged)
    table, factors = stage.table, as_text(column(stage.table, step.column))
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
    stage.limits.check_shape(len(leaders), table.width + pairs["factor"].n_unique())
    others = [name for name in table.columns if name != step.column]
    varying = [name for name in others if not column(table, name).equals(column(table, name).gather(leader))]
    if varying:
        stage = stage.noting(f"Left out the columns that vary within a group: {listed(varying, 20)}.")
    if factors.has_nulls():
        stage = stage.noting(f"{counted(factors.null_count(), 'row')} named no factor, and set no flag.")
    columns = [(name, column(table, name).gather(leaders)) for name in others if name not in varying]
    prefix = f"{step.column}_" if step.prefix is None else step.prefix
    for factor, owners in pairs.group_by("factor").agg("owner").sort("factor").rows():
        columns.append((prefix + factor, pl.zeros(len(leaders), pl.Int64, eager=True).scatter(owners, 1)))
    return stage.rebuilt(assembled(columns))
