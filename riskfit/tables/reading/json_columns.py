"""JSON rows, gathered into columns a batch at a time. As Python objects they take ten times the room."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from riskfit.errors import InputError
from riskfit.tables.limits import Limits, no_rows
from riskfit.tables.reading.texts import cell_text
from riskfit.wording import quoted

SHAPE = 'Send rows as objects: {"rows": [{"site": "A", "crashes": 3}]}.'
CELLS_AT_ONCE = 200_000

Part = pl.Series | list[Any]


def half_character() -> InputError:
    detail = "The rows hold half of a Unicode character (a lone \\ud800 to \\udfff). Remove it."
    return InputError("bad_text", detail)


def _column(name: str, values: list[Any], start: int = 0) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, dict | list) for kind in kinds):
        row = next(row for row, value in enumerate(values, start + 1) if isinstance(value, dict | list))
        detail = f"Column {quoted(name)}: row {row} holds a list or an object. Give each cell a single value."
        raise InputError("nested_value", detail)
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds in ({int}, {float}, {int, float}):
        numbers = pl.Series(values, dtype=pl.Float64 if float in kinds else pl.Int64, strict=False)
        if numbers.null_count() == values.count(None):
            return numbers
    try:
        return pl.Series(values if kinds <= {str} else list(map(cell_text, values)), dtype=pl.String)
    except UnicodeError:
        raise half_character() from None


def _part(name: str, values: list[Any], start: int) -> Part:
    """Integers that a float would round stay as they are, since later rows decide what they become."""
    column = _column(name, values, start)
    is_mixed = column.dtype != pl.Int64 and int in set(map(type, values))
    return values if is_mixed and any(type(each) is int and abs(each) > 2**53 for each in values) else column


def _joined(name: str, parts: dict[int, Part], height: int) -> pl.Series:
    """One column, typed as if all its values had come at once. `parts` go by their first rows."""
    series = {start: part for start, part in parts.items() if isinstance(part, pl.Series)}
    filled = {start: part for start, part in series.items() if part.null_count() < len(part)}
    types = {part.dtype for part in filled.values()} or {pl.String()}
    if len(series) < len(parts) or (len(types) > 1 and types != {pl.Int64, pl.Float64}):
        values: list[Any] = [None] * height
        for start, part in parts.items():
            values[start : start + len(part)] = part
        return _column(name, values)
    empty = pl.Series(dtype=types.pop() if len(types) == 1 else pl.Float64)
    pieces, end = [], 0
    for start, part in filled.items():
        pieces += [empty.clear(start - end), part.cast(empty.dtype)]
        end = start + len(part)
    return pl.concat([*pieces, empty.clear(height - end)], rechunk=True)


class Rows(list[Any]):
    """Stands for a list of rows in a parsed document. As a list it holds only the latest batch.

    A fault is kept until `columns` is called, since the list may turn out not to be the table.
    """

    def __init__(self, limits: Limits, rows: Iterable[Any] = ()) -> None:
        self._limits, self._start = limits, 0
        self._names: dict[str, Any] = {}  # of the batch
        self._parts: dict[str, dict[int, Part]] = {}
        self._fault: InputError | None = None
        for row in rows:
            self.add(row)

    def add(self, row: Any) -> None:
        if self._fault:
            return
        if not isinstance(row, dict | Mapping):
            self._fault = InputError(
                "bad_rows", f"Row {self._start + len(self) + 1} is not an object. {SHAPE}"
            )
            return
        if len(self) * (len(self._names) + 1) > CELLS_AT_ONCE:
            self._close_batch()
        self.append(row)
        self._names.update(row)

    def _close_batch(self) -> None:
        try:
            self._limits.check_shape(self._start + len(self), len(self._parts.keys() | self._names))
            for name in self._names:
                values = [row.get(name) for row in self]
                self._parts.setdefault(name, {})[self._start] = _part(name, values, self._start)
        except InputError as fault:
            self._fault = fault
        self._start += len(self)
        self._names = {}
        self.clear()

    def columns(self) -> dict[str, pl.Series]:
        if self._start and not self._fault:
            self._close_batch()
        if self._fault:
            raise self._fault
        if self._start:
            return {name: _joined(name, self._parts.pop(name), self._start) for name in list(self._parts)}
        if not self:
            raise no_rows()
        self._limits.check_shape(len(self), len(self._names))
        return {name: _column(name, [row.get(name) for row in self]) for name in self._names}
