"""The levels of a factor or group, and how new values find theirs."""

import re
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Ints
from riskfit.errors import InputError, suggestion
from riskfit.expressions.values import TRUTHS, ValueType, label, type_of
from riskfit.records import Record

MISSING = "(missing)"
# Python goes through this many values in the time that polars takes to wake its threads.
_FEW = 2000

# No leading zeros: "030001" is a code and not the number 30001.
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")


class Levels(Record):
    type: ValueType
    labels: tuple[str | None, ...]  # None is the level of missing values

    @property
    def names(self) -> list[str]:
        return [MISSING if name is None else name for name in self.labels]


def distinct(values: pl.Series) -> pl.Series:
    """Returns the distinct values in order: text by code point, numbers and dates by size, null last."""
    if len(values) == 1:
        return values
    if values.dtype.is_integer() and not values.has_nulls():
        ordered = np.sort(values.to_numpy())
        return pl.Series(np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]))
    if values.dtype == pl.String and len(values) <= _FEW and not values.has_nulls():
        return pl.Series(sorted(set(values.to_list())), dtype=pl.String)
    return values.unique().sort(nulls_last=True)


def levels_of(values: pl.Series) -> Levels:
    return Levels(type=type_of(values), labels=tuple(dict.fromkeys(labels_of(distinct(values)))))


def labels_of(values: pl.Series) -> list[str | None]:
    if values.dtype == pl.String:
        return values.to_list()
    spell = str if values.dtype.is_integer() else label
    return [None if value is None else spell(value) for value in values.to_list()]


def positions(levels: Levels, values: pl.Series) -> tuple[Ints, list[str | None]]:
    """Each value's position among the levels. Unknown ones are numbered on, and their labels come second."""
    is_text = values.dtype == pl.String
    if is_text and levels.type == "text" and len(values) > max(len(levels.labels), _FEW):
        # The usual case of many rows, all of known levels, needs no sorting.
        texts = [name for name in levels.labels if name is not None]
        codes = values.cast(pl.Enum(texts), strict=False).to_physical()
        if len(texts) == len(levels.labels) and not codes.has_nulls():
            return codes.to_numpy().astype(np.int64), []
    found = distinct(values)
    labels = labels_of(found)
    known = {name: position for position, name in enumerate(levels.labels)}
    if type_of(values) != levels.type:
        labels = _respelled(labels, type_of(values), levels)
    unknown = [name for name in dict.fromkeys(labels) if name not in known]
    known.update({name: position for position, name in enumerate(unknown, len(levels.labels))})
    numbered = np.array([known[name] for name in labels], dtype=np.int64)
    if len(found) <= 1:
        return np.repeat(numbered, len(values)), unknown
    if values.dtype.is_integer() and not values.has_nulls():
        return numbered[np.searchsorted(found.to_numpy(), values.to_numpy())], unknown
    if is_text and len(values) <= _FEW:
        number_of = dict(zip(found.to_list(), numbered.tolist(), strict=True))
        return np.array([number_of[name] for name in values.to_list()], dtype=np.int64), unknown
    return values.replace_strict(found, pl.Series(numbered), return_dtype=pl.Int64).to_numpy(), unknown


def position_of(levels: Levels, value: object) -> int | None:
    position, unknown = positions(levels, pl.Series([label(value) if isinstance(value, int) else value]))
    return None if unknown else int(position[0])


def _respelled(labels: list[str | None], given: ValueType, levels: Levels) -> list[str | None]:
    """Spells labels as training did, where the columns differ in type: 7, 7.0 and "7" are one level."""
    plain = _plain_truth if "boolean" in (given, levels.type) else _plain_number
    spellings: dict[str, str | None] = {}
    for name in filter(None, levels.labels):
        # A spelling that two levels share stands for neither.
        spellings[plain(name)] = None if plain(name) in spellings else name
    exact = set(levels.labels)
    return [name if name is None or name in exact else spellings.get(plain(name)) or name for name in labels]


def _plain_truth(name: str) -> str:
    return label(TRUTHS.get(name.lower(), name))


def _plain_number(name: str) -> str:
    if not (number := _NUMBER.fullmatch(name)):
        return name
    return label(float(name) if number[2] or number[3] else int(name))


# A value of a column, as a question gives it.
Value = bool | Annotated[int, Field(gt=-(2**63), lt=2**63)] | float | Annotated[str, Field(max_length=2000)]


def level_position(name: str, levels: Levels, value: Value, pointer: str) -> int:
    """Finds a level that a caller named. The level of missing values cannot be named."""
    if (position := position_of(levels, value)) is None:
        detail = f"'{name}' has no level '{label(value)[:80]}' among the fitted rows."
        known = [each for each in levels.labels[:2000] if each is not None]
        raise InputError("unknown_level", detail + suggestion(label(value), known), pointer)
    return position
