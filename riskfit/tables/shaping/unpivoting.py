"""The step that stacks columns, such as one for each year, into a column of names and one of values."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from riskfit.errors import InputError
from riskfit.expressions.values import as_dates, as_type, months_as_days, type_of
from riskfit.tables.keys import column, require_columns, table_of
from riskfit.tables.reading.cells import TOTAL
from riskfit.tables.shaping import steps
from riskfit.tables.shaping.working_table import WorkingTable
from riskfit.wording import listed, quoted

_YEAR = r"(?:1[89]|2[01])[0-9]{2}"
_PERIOD = re.compile(_YEAR + r"(?:-[0-9]{2}){0,2}")


def _stacked_columns(table: pl.DataFrame, step: steps.Unpivot) -> list[str]:
    require_columns(table, *(step.columns or []), *(step.keep or []))
    rest = [name for name in table.columns if name not in (step.keep or [])]
    if step.columns is not None:
        stacked = step.columns
    elif step.prefix:
        stacked = [name for name in rest if name.startswith(step.prefix)]
    else:
        # Beside years, a column such as their total or mean is no further period.
        stacked = [name for name in rest if _PERIOD.fullmatch(name)] or (
            rest if step.keep is not None else []
        )
    if not stacked or len(set(stacked)) < len(stacked) or not set(stacked) <= set(rest):
        detail = "Say which columns to stack with columns, keep or prefix. Name each column once."
        raise InputError("no_columns", detail)
    if step.columns is None and (
        totals := [name for name in stacked if re.match(TOTAL, name.removeprefix(step.prefix))]
    ):
        detail = f"Stacking {quoted(totals[0])} too would count everything twice. Drop it first."
        raise InputError("ambiguous_totals", detail)
    return stacked


def _in_one_type(names: list[str], columns: list[pl.Series]) -> list[pl.Series]:
    # A column with no values is read as text, but could be anything.
    examples = {type_of(values): name for name, values in zip(names, columns, strict=True) if values.count()}
    if "number" in examples:
        examples.pop("integer", None)
    if len(examples) > 1:
        found = " and ".join(f"{quoted(name)} is {kind}" for kind, name in examples.items())
        detail = f"The columns to stack must have one type, but {found}. Recode any stray words."
        raise InputError("wrong_type", detail)
    return [as_type(values, next(iter(examples), "text")) for values in columns]


def _typed_names(names: list[str]) -> pl.Series:
    """Whole numbers and dates become such, so that they can serve as a time."""
    texts = pl.Series(names, dtype=pl.String)
    if texts.str.contains("^(?:0|[1-9][0-9]{0,17})$").all():
        return texts.cast(pl.Int64)
    dates = as_dates(months_as_days(texts))
    return texts if dates.has_nulls() else dates


def unpivot(working: WorkingTable, step: steps.Unpivot) -> WorkingTable:
    table = working.table
    stacked = _stacked_columns(table, step)
    others = [name for name in table.columns if name not in stacked]
    kept = others if step.keep is None else step.keep
    working.limits.check_shape(table.height * len(stacked), len(kept) + 2)
    values = pl.concat(_in_one_type(stacked, [column(table, name) for name in stacked]))
    labels = [name.removeprefix(step.prefix) for name in stacked]
    names_to = step.names_to or ("year" if all(re.fullmatch(_YEAR, name) for name in labels) else "name")
    rows, places = np.divmod(np.arange(len(values)), len(stacked))
    columns = [(name, column(table, name).gather(rows)) for name in kept]
    columns.append((names_to, _typed_names(labels).gather(places)))
    columns.append((step.values_to, values.gather(places * table.height + rows)))
    working = working.with_note(
        f"Stacked {listed(stacked)} into {quoted(names_to)} and {quoted(step.values_to)}."
    )
    if left_out := [name for name in others if name not in kept]:
        working = working.with_note(
            f"Left out the columns that are neither kept nor stacked: {listed(left_out, 20)}."
        )
    merged = {name: pair for name, pair in working.merged.items() if name in kept}
    if pairs := [working.merged[name] for name in stacked if name in working.merged]:
        merged[step.values_to] = pairs[0]
    added = len(rows) - table.height
    return replace(working, table=table_of(columns), rows=working.rows[rows], added=added, merged=merged)
