"""The columns that prediction takes, and whether new rows stay within what training saw of them."""

import datetime
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import InputError
from riskfit.expressions.parser import parse
from riskfit.expressions.tree import Call, Name, Node, names_in, quoted_name
from riskfit.expressions.values import are_months, label, type_of
from riskfit.findings import Finding
from riskfit.jobs import Input
from riskfit.model.design import Design, Variable
from riskfit.model.levels import levels_of
from riskfit.model.rows import Rows, rows_of
from riskfit.wording import listed

_MOST_LISTED = 1000
# Planning for a few times the exposure is routine. Much more than that is often another unit.
_FAR_ABOVE = 5


def describe_inputs(names: Iterable[str], variables: Mapping[str, Variable], rows: Rows) -> tuple[Input, ...]:
    factors = {variable.expression: variable.levels for variable in variables.values() if variable.levels}
    factors |= {each.expression: each.areas.levels for each in variables.values() if each.areas}
    times = {variable.expression for variable in variables.values() if variable.is_over_time}
    expressions = {variable.expression for variable in variables.values()}
    inputs = []
    for name in dict.fromkeys(names):
        values, levels = rows.labels(Name(name)), factors.get(quoted_name(name))
        kind = type_of(values)
        is_time = quoted_name(name) in times or (
            f"date({quoted_name(name)})" in expressions and are_months(values)
        )
        is_category = kind in ("text", "boolean") and not is_time
        if levels is None and is_category and values.n_unique() <= _MOST_LISTED:
            levels = levels_of(values)
        has_range = kind not in ("text", "boolean") or (is_time and are_months(values))
        ends = (values.min(), values.max()) if has_range else (None, None)
        low, high = (str(end) if isinstance(end, datetime.date) else end for end in ends)
        labels = [text for text in levels.labels if text is not None] if levels else None
        inputs.append(
            Input.model_validate(
                {"name": name, "type": kind, "levels": labels, "minimum": low, "maximum": high}
            )
        )
    return tuple(inputs)


def as_numbers(column: Input, rows: Rows) -> Floats:
    """Puts a column that has a range on a number line. Dates and months count days since 1970."""
    node = Name(column.name)
    return rows.numbers(Call("date", (node,)) if column.type == "text" else node)


def size_columns(design: Design) -> list[str]:
    """Names the columns that give a row's trials or its exposure."""
    texts = filter(None, [design.response.trials, *design.recipes[0].offsets])
    return list({name: None for text in texts for name in names_in(parse(text)) if name in design.types})


def extrapolation(design: Design, table: pl.DataFrame, per_unit: bool = False) -> list[Finding]:
    """Reports numbers outside their training range and, unless `per_unit`, sizes far above theirs."""
    return [*_outside_range(design, table), *(() if per_unit else _oversized(design, table))]


def _oversized(design: Design, table: pl.DataFrame) -> Iterator[Finding]:
    offsets = design.recipes[0].offsets
    is_exposure = design.layout.is_multiplicative or design.layout.link == "cloglog"
    sizes = {
        "number of trials": design.response.trials and f"log({design.response.trials})",
        "exposure": "+".join(f"({text})" for text in offsets if is_exposure or text.startswith("log(")),
    }
    for size, logarithm in sizes.items():
        if not logarithm:
            continue
        times = _times_the_largest(design, table, node := parse(logarithm))
        if (far := times > _FAR_ABOVE).any():
            yield Finding(
                code="extrapolation",
                severity="warning",
                detail=f"The {size}, from {listed(names_in(node))}, is over {_FAR_ABOVE} times the largest "
                f"in training in {int(far.sum()):,} of {table.height:,} rows. The first is row "
                f"{far.argmax() + 1}, at {times[far.argmax()]:,.0f} times.",
                advice="Check that its unit is the one that was fitted. The model takes so large a row to "
                "have the same rate as small ones, which no data can confirm. For a total over many sites "
                'or periods, send a row for each, with "aggregate": "sum".',
            )


def _times_the_largest(design: Design, table: pl.DataFrame, logarithm: Node) -> Floats:
    """Returns how many times each row's size exceeds the largest, through columns above their maximum."""
    names = names_in(logarithm)
    tops = {each.name: each.maximum for each in design.inputs if each.name in names}
    numeric = {name: top for name, top in tops.items() if isinstance(top, float)}
    above = [
        name
        for name, top in numeric.items()
        if name in table and not _is_within(table.get_column(name), -np.inf, top)
    ]
    if not above or len(numeric) < len(tops):
        return np.ones(1)
    # The first row holds the maxima.
    columns = {name: np.full(table.height + 1, top) for name, top in numeric.items()}
    for name in above:
        given = table.get_column(name).alias("").cast(pl.Float64, strict=False).to_numpy()
        columns[name][1:] = np.fmax(given, numeric[name])
    try:
        logs = rows_of(pl.DataFrame(columns), columns, design.types).numbers(logarithm)
    except InputError:
        # A size such as `n - m` need not be defined where both columns are at their maximum.
        return np.ones(1)
    return np.exp(np.minimum(logs[1:] - logs[0], 700))


def range_finding(column: Input, count: int, rows: int, first: int, value: object, advice: str) -> Finding:
    """Says that `count` of the rows lie outside the column's range. `first` counts from 1."""
    detail = (
        f"'{column.name}' is outside its training range, {label(column.minimum)} to {label(column.maximum)}, "
        f"in {count:,} of {rows:,} rows. The first is row {first}, with {label(value)}."
    )
    return Finding(code="extrapolation", severity="warning", detail=detail, advice=advice)


def _outside_range(design: Design, table: pl.DataFrame) -> list[Finding]:
    numbers = [
        each for each in design.variables.values() if not (each.levels or each.areas or each.is_over_time)
    ]
    findings = []
    for column in design.inputs:
        users = [variable for variable in numbers if column.name in variable.columns]
        if not users or column.minimum is None or column.maximum is None or column.name not in table:
            continue
        if _is_within(table.get_column(column.name), column.minimum, column.maximum):
            continue
        rows = rows_of(table, [column.name], design.types)
        if (values := rows.labels(Name(column.name))).has_nulls():
            rows = rows.where(values.is_not_null().to_numpy())
        x = as_numbers(column, rows)
        outside = (x < _number(column.minimum)) | (x > _number(column.maximum))
        if outside.any():
            index = int(np.argmax(outside))
            course = "as a straight line" if any(variable.spline for variable in users) else "unchanged"
            advice = (
                f"There the fitted trend carries on {course}, which no data can confirm. "
                "The intervals do not allow for a change in the trend."
            )
            first = rows.number(index), rows.table[index, 0]
            findings.append(range_finding(column, int(outside.sum()), table.height, *first, advice))
    return findings


def _is_within(values: pl.Series, low: float | str, high: float | str) -> bool:
    """Settles the usual case quickly: plain numbers, all in range."""
    if isinstance(low, str) or isinstance(high, str) or not values.dtype.is_numeric():
        return False
    x = values.to_numpy()
    return bool(((x >= low) & (x <= high)).all())


def _number(end: float | str) -> float:
    return float(np.datetime64(end, "D").astype(np.int64)) if isinstance(end, str) else end
