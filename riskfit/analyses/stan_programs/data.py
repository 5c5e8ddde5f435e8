"""A program's data, from a job's entries and its table. Labels become indices, and sizes are worked out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskfit.analyses.stan_programs import literals
from riskfit.analyses.stan_programs.columns import (
    Source,
    counted_labels,
    is_expression,
    single_value,
    source_of,
)
from riskfit.analyses.stan_programs.declarations import Checked, ProgramVariable
from riskfit.analyses.stan_programs.spec import Data
from riskfit.analyses.stan_programs.types import Values
from riskfit.errors import InputError, pointing, suggestion
from riskfit.expressions.tree import Name
from riskfit.expressions.values import type_of
from riskfit.findings import Finding
from riskfit.jobs import Input
from riskfit.wording import listed, quoted


@dataclass(frozen=True)
class Bound:
    values: Values
    sources: Mapping[str, Source]  # of the variables that have a value for each row
    by_label: Mapping[str, Source]  # of those that have one for each label
    indices: Mapping[str, list[str]]  # for each variable that was made from labels
    counted: Mapping[str, list[str]]  # for each size that counts labels, the variables that are its indices
    columns: Sequence[str]  # all that were read


def check_names(given: Collection[str], variables: Sequence[ProgramVariable], field: str, block: str) -> None:
    known = [each.name for each in variables]
    for name in given:
        if name not in known:
            detail = f"The program's {block} have no variable {quoted(name)}.{suggestion(name, known)}"
            raise InputError("unknown_variable", detail, f"/{field}")


def _counters(
    sources: Mapping[str, Source], entries: Data, table: pl.DataFrame, sizes: Collection[str]
) -> dict[str, list[str]]:
    """A size counts a variable's labels if it is its upper bound, or is given as `distinct` of the same."""
    counted: dict[str, list[str]] = {}
    for size in sizes:
        with pointing("data", size):
            operands = counted_labels(entries.get(size), table)
        members = [
            name
            for name, each in sources.items()
            if each.is_labels and (each.variable.declared.upper == size or each.nodes == operands)
        ]
        # An upper bound that is also the number of rows makes no dimension of labels.
        if members and not any(sources[name].variable.declared.sizes == (size,) for name in members):
            counted[size] = members
    return counted


def _shared_levels(
    members: Sequence[Source], given: Mapping[str, list[str]], table: pl.DataFrame
) -> list[str]:
    """Variables that index one thing, as a trip's origin and destination do, have one list of labels."""
    chosen = {
        each.variable.name: given[each.variable.name] for each in members if each.variable.name in given
    }
    for name, levels in chosen.items():
        if not levels or len(set(levels)) < len(levels) or levels != next(iter(chosen.values())):
            detail = f"List each label of '{name}' once, and alike for variables with the same upper bound."
            raise InputError("invalid_indices", detail, f"/indices/{name}")
    if chosen:
        return next(iter(chosen.values()))
    found = []
    for each in members:
        with pointing("data", each.variable.name):
            found.append(each.levels(table))
    if all(levels == found[0] for levels in found):
        return found[0]
    union = sorted(set[str]().union(*found))
    with suppress(ValueError):
        return sorted(union, key=float)
    return union


def for_each_level(
    source: Source,
    by_row: NDArray[Any],
    index: NDArray[Any],
    levels: Sequence[str],
    fitted: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """A variable whose size counts some labels takes the one value that each label's rows have.

    In a prediction, a label that has no row keeps its `fitted` value.
    """
    seen, first, group = np.unique(index, return_index=True, return_inverse=True)
    if fitted is None and len(seen) < len(levels):
        absent = levels[np.setdiff1d(np.arange(1, len(levels) + 1), seen)[0] - 1]
        raise literals.fault("wrong_size", source.variable, f"no row gives its value for {quoted(absent)}.")
    if (differs := (by_row != by_row[first][group]).reshape(len(index), -1).any(axis=1)).any():
        row = int(differs.argmax())
        complaint = (
            f"rows {first[group[row]] + 1} and {row + 1} give different values for "
            f"{quoted(levels[index[row] - 1])}. For labels that recur within others, write factor(outer, "
            "inner)."
        )
        raise literals.fault("wrong_size", source.variable, complaint)
    if fitted is None:
        return by_row[first]
    if by_row.shape[1:] != fitted.shape[1:]:
        raise literals.fault("wrong_size", source.variable, f"it was fitted with {fitted.shape[1]} columns.")
    values = fitted.copy()
    values[seen - 1] = by_row[first]
    return values


def sizes_of(program: Checked) -> list[str]:
    return [each.name for each in program.data if each.declared.base == "int" and not each.declared.sizes]


def completed(program: Checked, given: Values) -> Values:
    """Adds the sizes that were left out, and checks everything in the order in which Stan reads it."""
    values, sizes = dict(given), sizes_of(program)
    for variable in program.data:
        value = given.get(variable.name)
        shape = (
            value.shape if isinstance(value, np.ndarray) else (len(value),) if isinstance(value, list) else ()
        )
        for axis, (size, length) in enumerate(zip(variable.declared.sizes, shape, strict=False)):
            if size in sizes and all(shape[:axis]):
                values.setdefault(size, np.array(length))
    absent = [each for each in program.data if each.name not in values]
    # As in CmdStan, a variable that holds nothing need not be given.
    if lacking := [each for each in absent if 0 not in each.declared.shape(values)]:
        # Sizes come last, since they may follow from the rest.
        lacking.sort(key=lambda each: each.name in sizes)
        wanted = listed((f"{each.name} ({each.type[:100]})" for each in lacking), quote=False)
        hint = " To make indices of a column of numbers, and count them, write factor(x)."
        is_bound = any(each.declared.upper == lacking[0].name for each in program.data)
        raise InputError("missing_variable", f"The program also needs {wanted}.{hint * is_bound}", "/data")
    values |= {each.name: literals.from_json(each, each.declared, []) for each in absent}
    for variable in program.data:
        literals.check(variable, variable.declared, values[variable.name], values)
    return values


def read_entry(
    variable: ProgramVariable, entry: Any, fitted: pl.DataFrame, table: pl.DataFrame, is_ordered: bool
) -> Any:
    """Returns a Source for what has a value in each row of `table`, and otherwise the value."""
    declared = variable.declared
    if declared.parts or declared.is_complex or not is_expression(entry):
        return literals.from_json(variable, declared, entry)
    with pointing("data", variable.name):
        if declared.sizes or isinstance(entry, list):
            return source_of(variable, entry, fitted, table, is_ordered)
        return single_value(variable, entry, table)


def row_values(source: Source, table: pl.DataFrame, indices: Mapping[str, list[str]]) -> NDArray[Any]:
    name = source.variable.name
    with pointing("data", name):
        return source.indices(table, indices[name]) if source.is_labels else source.numbers(table)


def bind(
    program: Checked, entries: Data, given_indices: Mapping[str, list[str]], table: pl.DataFrame
) -> Bound:
    """`table` has no columns where the job has no dataset."""
    check_names(entries, program.data, "data", "data")
    check_names(given_indices, program.data, "indices", "data")
    read = {
        each.name: read_entry(each, entries[each.name], table, table, each.name in given_indices)
        for each in program.data
        if each.name in entries
    }
    sources = {name: each for name, each in read.items() if isinstance(each, Source)}
    labelled = [name for name, each in sources.items() if each.is_labels]
    for name in given_indices.keys() - set(labelled):
        detail = f"'{name}' is not an expression over the dataset, so it has no labels to put in order."
        raise InputError("invalid_indices", detail, f"/indices/{name}")

    counted = _counters(sources, entries, table, sizes_of(program))
    indices: dict[str, list[str]] = {}
    for members in (*counted.values(), *([name] for name in labelled)):
        if members[0] not in indices:
            indices |= dict.fromkeys(
                members, _shared_levels([sources[each] for each in members], given_indices, table)
            )
    by_row = {name: row_values(source, table, indices) for name, source in sources.items()}
    values = {size: np.array(len(indices[members[0]])) for size, members in counted.items()} | read | by_row
    by_label = {name: each for name, each in sources.items() if each.variable.declared.sizes[0] in counted}
    for name in by_label:
        first, *others = counted[sources[name].variable.declared.sizes[0]]
        if others:
            complaint = f"both '{first}' and '{others[0]}' index it. Give its values as an array."
            raise literals.fault("wrong_size", sources[name].variable, complaint)
        values[name] = for_each_level(sources[name], by_row[name], by_row[first], indices[first])
    columns = list(dict.fromkeys(column for each in sources.values() for column in each.columns))
    of_rows = {name: each for name, each in sources.items() if name not in by_label}
    return Bound(completed(program, values), of_rows, by_label, indices, counted, columns)


def inputs_of(bound: Bound, table: pl.DataFrame) -> Iterator[Input]:
    labels = {
        node: bound.indices[name] if len(each.nodes) == 1 else None
        for name, each in bound.sources.items()
        for node in each.nodes
        if each.is_labels
    }
    for name in bound.columns:
        values, kind = table.get_column(name), type_of(table.get_column(name))
        has_range = kind in ("integer", "number", "date") and Name(name) not in labels
        ends = (
            [str(end) if kind == "date" else end for end in (values.min(), values.max())] if has_range else ()
        )
        limits = dict(zip(("minimum", "maximum"), ends, strict=False))
        yield Input.model_validate({"name": name, "type": kind, "levels": labels.get(Name(name)), **limits})


def separate_indices(bound: Bound) -> Iterator[Finding]:
    """Warns of variables with much the same labels, where one label has different indices."""
    for (one, first), (other, second) in combinations(bound.indices.items(), 2):
        shared = {each for each in set(first) & set(second) if not each.isdigit()}
        if first != second and len(shared) > max(1, min(len(first), len(second)) / 2):
            yield Finding(
                code="separate_indices",
                severity="warning",
                detail=f"'{one}' and '{other}' share {len(shared):,} labels, such as {quoted(min(shared))}, "
                "but each was numbered by itself, so one label may have two indices.",
                advice="If they index the same thing, declare both with the same upper bound, or give both "
                "the same list in `indices`.",
            )
