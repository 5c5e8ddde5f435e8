"""Columns picked by a caller's names. polars would take a name such as `^a$` or `*` for a pattern."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import polars as pl
from pydantic import BeforeValidator, Field

from riskfit.errors import InputError
from riskfit.records import as_list
from riskfit.tables.roles import any_column
from riskfit.wording import listed, quoted

# For each column in which two spellings became one number, such a pair: 345.1 and 345.10.
MergedSpellings = Mapping[str, Sequence[str]]
# One name, or a list of them.
Names = Annotated[
    list[str], Field(max_length=5000), BeforeValidator(as_list, json_schema_input_type=list[str] | str)
]


def column(table: pl.DataFrame, name: str) -> pl.Series:
    """The column under the name `value`, which polars cannot take for a pattern."""
    return any_column(table, name).alias("value")


def require_columns(table: pl.DataFrame, *names: str) -> None:
    for name in names:
        any_column(table, name)


def key_frame(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """The columns as key0, key1, …"""
    return pl.DataFrame([column(table, name).alias(f"key{at}") for at, name in enumerate(names)])


def check_codes(names: Iterable[str], merged: MergedSpellings, pointer: str = "") -> None:
    """Refuses to take a column's values for labels if typing made one number of two of its spellings."""
    for name in names:
        if name in merged:
            raise InputError(
                "merged_codes",
                f"{quoted(name)} cannot be a group, key or factor, since its spellings "
                f"{listed(merged[name])} were read as one number. Upload the file again with types: "
                f"types={name}:text keeps them apart, and types={name}:number says that they are the same.",
                pointer,
            )


def table_of(columns: Iterable[tuple[str, pl.Series]]) -> pl.DataFrame:
    named: dict[str, pl.Series] = {}
    for name, values in columns:
        if name in named:
            raise InputError("duplicate_columns", f"Two columns would be named {quoted(name)}. Rename one.")
        named[name] = values.alias(name)
    return pl.DataFrame(list(named.values()))


def with_column(table: pl.DataFrame, name: str, values: pl.Series) -> pl.DataFrame:
    """Puts a column in the place of the one with its name, or else at the end."""
    return table_of(({each.name: each for each in table} | {name: values}).items())
