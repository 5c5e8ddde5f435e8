"""The data for a prediction: what was fitted, with some of it replaced.

Stan runs the whole program on them. So this refuses what would run and be wrong, such as a program that
standardises the new rows by their own mean.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from riskfit.analyses.stan_programs.cmdstan import MOST_VALUES
from riskfit.analyses.stan_programs.columns import Source
from riskfit.analyses.stan_programs.data import (
    Bound,
    check_names,
    completed,
    for_each_level,
    read_entry,
    row_values,
    sizes_of,
)
from riskfit.analyses.stan_programs.declarations import Checked, ProgramVariable
from riskfit.analyses.stan_programs.flow import LOG_LIK, Flow, names_in
from riskfit.analyses.stan_programs.literals import fault
from riskfit.analyses.stan_programs.row_summaries import summary_behind
from riskfit.analyses.stan_programs.spec import Data
from riskfit.analyses.stan_programs.types import Values, value_of
from riskfit.errors import InputError, suggestion
from riskfit.wording import listed, quoted


@dataclass(frozen=True)
class NewData:
    values: Values
    variable: ProgramVariable  # the generated quantity to give
    columns: list[str]  # of the new rows, on which that depends
    is_by_row: bool  # whether its size is that of those rows, and not just equal to it by chance
    changed: set[str]  # the variables whose values are not those that were fitted
    replaced: set[str]  # the sizes that now count the rows of another table


def _entries(
    program: Checked, bound: Bound, given: Data, fitted: pl.DataFrame, table: pl.DataFrame
) -> dict[str, Any]:
    """What is new, as values or as Sources. Where `given` names rows of its own, the fitted rows stay."""
    check_names(given, program.data, "data", "data")
    entries = {
        each.name: read_entry(
            each, given[each.name], fitted if fitted.width else table, table, each.name in bound.indices
        )
        for each in program.data
        if each.name in given
    }
    if not table.width or table.equals(fitted):
        return entries
    named = {each.variable.declared.sizes[0] for each in entries.values() if isinstance(each, Source)}
    named -= set(bound.counted)
    again = {
        name: each
        for name, each in bound.sources.items()
        if not named or each.variable.declared.sizes[0] in named
    }
    if not again and not named:
        detail = "This job took no variable from a dataset's rows. Say which to take from these in `data`."
        raise InputError("rows_unused", detail, "/data")
    return again | entries


def _indices(bound: Bound, source: Source) -> list[str]:
    """Labels keep the indices that were fitted, also in a variable that stands in for the fitted one."""
    same_bound = bound.counted.get(source.variable.declared.upper or "", [])
    same_columns = [name for name, each in bound.sources.items() if each.nodes == source.nodes]
    for name in (source.variable.name, *same_bound, *same_columns):
        if name in bound.indices:
            return bound.indices[name]
    detail = f"No labels were fitted for '{source.variable.name}'. Give its indices as numbers."
    raise InputError("unknown_level", detail, f"/data/{source.variable.name}")


def _values(bound: Bound, source: Source, table: pl.DataFrame) -> Any:
    return row_values(
        source, table, {source.variable.name: _indices(bound, source)} if source.is_labels else {}
    )


def _by_label(bound: Bound, source: Source, entries: dict[str, Any], table: pl.DataFrame) -> Any:
    """The values of a variable such as `vector[J] area`, in which each label takes that of its new rows."""
    size = source.variable.declared.sizes[0]
    fitted, *_ = bound.counted[size]
    own = [each for each in entries.values() if isinstance(each, Source) and each.is_labels]
    index = next((each for each in own if each.variable.declared.upper == size), bound.sources.get(fitted))
    if index is None:
        raise fault("wrong_size", source.variable, "no row is labelled with its index. Give an array.")
    rows = _values(bound, source, table), _values(bound, index, table)
    return for_each_level(source, *rows, bound.indices[fitted], bound.values[source.variable.name])


def is_sized_by(flow: Flow, variable: ProgramVariable, arrays: Collection[str]) -> bool:
    """Whether it has a value for each row of some of these arrays of the data."""
    sizes = {size for each in flow.program.data if each.name in arrays for size in each.declared.sizes[:1]}
    return bool(flow.sources(names_in(" ".join(variable.declared.sizes)), True) & {*sizes, *arrays})


def _chosen(flow: Flow, name: str | None, replaced: Collection[str]) -> ProgramVariable:
    """By default the first generated quantity that has a value for each new row, or else the first."""
    quantities = {each.name: each for each in flow.program.generated_quantities}
    if name is not None:
        if name not in quantities:
            detail = f"The program has no generated quantity {quoted(name)}.{suggestion(name, quantities)}"
            raise InputError("unknown_variable", detail, "/variable")
        return quantities[name]
    others = [each for each in quantities.values() if each.name != LOG_LIK]
    if not others:
        detail = "The program has no generated quantity to predict. Add one, and fit it again."
        raise InputError("no_predictions", detail, "/variable")
    return next((each for each in others if is_sized_by(flow, each, replaced)), others[0])


def stand_in(variable: ProgramVariable, fitted: Any, values: Values) -> Any:
    """For an outcome that new rows lack. Stan demands it, but the prediction does not read it."""
    declared = variable.declared
    shape = [
        old if new is None else new for new, old in zip(declared.shape(values), fitted.shape, strict=False)
    ]
    if min(shape, default=0) < 0 or math.prod(shape) > MOST_VALUES:
        raise fault(
            "wrong_size", variable, f"its size would be {' by '.join(f'{each:,}' for each in shape)}."
        )
    filled = np.full(
        [*shape, *fitted.shape[len(shape) :]], fitted.min() if fitted.size else 1, dtype=fitted.dtype
    )
    for text, limit in ((declared.lower, np.maximum), (declared.upper, np.minimum)):
        if (bound := value_of(text, values)) is not None and np.shape(bound) in ((), filled.shape):
            filled = limit(filled, bound).astype(fitted.dtype)
    return filled


def _check_parameters(
    flow: Flow, fitted: Values, values: Values, changed: set[str], new_rows: set[str]
) -> None:
    for each in flow.program.parameters:
        shape = each.declared.shape(values)
        may_differ = None in shape and flow.sources(names_in(each.type), True) & changed
        if shape != each.declared.shape(fitted) or may_differ or new_rows & set(each.declared.sizes):
            raise InputError(
                "parameters_change",
                f"The parameter '{each.name}' is declared as {each.type[:200]}, so with these data it would "
                "not be the one that was fitted. Give the program variables of their own for new rows, such "
                "as N_new and x_new, and name those in `data`.",
                "/data",
            )


def new_data(
    program: Checked, bound: Bound, fitted: pl.DataFrame, table: pl.DataFrame, given: Data, name: str | None
) -> NewData:
    """`fitted` is the job's table and `table` holds the new rows. One that is absent has no columns."""
    flow, entries = Flow.of(program), _entries(program, bound, given, fitted, table)
    declared = {each.name: each.declared for each in program.data}
    # A size follows the arrays that are replaced, unless it is given or counts labels.
    sizes = {size for each in entries for size in declared[each].sizes[:1]} & set(sizes_of(program))
    sizes -= {*entries, *bound.counted}
    variable = _chosen(flow, name, given.keys() - bound.by_label.keys() or bound.sources)
    needed = flow.sources([variable.name])

    values, columns, lacking = dict(bound.values), [], set[str]()
    # New rows need not repeat what is known of their labels, but where they do, it counts.
    if not table.equals(fitted):
        entries |= {
            key: each
            for key, each in bound.by_label.items()
            if key in needed - set(entries) and set(each.columns) & set(table.columns)
        }
    for key, entry in entries.items():
        if not isinstance(entry, Source):
            values[key] = entry
        elif key in needed or key in given:
            is_by_label = declared[key].sizes[0] in bound.counted
            values[key] = (
                _by_label(bound, entry, entries, table) if is_by_label else _values(bound, entry, table)
            )
            columns += entry.columns
        else:
            lacking.add(key)
        if (size := next(iter(declared[key].sizes), "")) in sizes:
            values[size] = np.array(table.height if isinstance(entry, Source) else len(entry))
    # What was fitted for each row is not of the new rows, though there may chance to be as many.
    read = [] if table.equals(fitted) else [key for key, each in entries.items() if isinstance(each, Source)]
    new_rows = {declared[key].sizes[0] for key in read} & sizes
    for each in program.data:
        is_resized = each.declared.shape(values) != each.declared.shape(bound.values)
        is_stale = each.name not in entries and (is_resized or new_rows & set(each.declared.sizes))
        if is_stale and (each.name in needed or each.declared.parts):
            detail = (
                f"'{each.name}' is declared as {each.type[:200]}, so it needs new values too. Add it to "
                "`data`."
            )
            raise InputError("missing_variable", detail, "/data")
        if is_stale or each.name in lacking:
            values[each.name] = stand_in(each, bound.values[each.name], values)
    values = dict(completed(program, values))

    changed = {key for key, value in values.items() if not np.array_equal(value, bound.values[key])}
    _check_parameters(flow, bound.values, values, changed, new_rows)
    by_row = {key for key in changed if declared[key].sizes}
    row_sizes = {size for key in by_row for size in declared[key].sizes[:1]}
    if summary := summary_behind(flow, variable.name, by_row, row_sizes):
        raise InputError(
            "depends_on_other_rows",
            f"'{variable.name}' rests on {quoted(summary)}, which the program works out from all the rows of "
            f"{listed(sorted(by_row & needed))}. For new rows it would not be what was fitted. Work it out "
            "in `data`, as with scale(x), or give the program variables of their own for new rows.",
            "/variable",
        )
    read_now = ({**bound.sources} if table.equals(fitted) else {}) | entries
    of_table = {key for key, each in read_now.items() if isinstance(each, Source)} - set(bound.by_label)
    is_by_row = is_sized_by(flow, variable, of_table) or table.height == 1
    return NewData(values, variable, list(dict.fromkeys(columns)), is_by_row, changed, new_rows)
