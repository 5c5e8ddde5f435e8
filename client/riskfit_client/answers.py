"""What the service sends back."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from itertools import chain
from typing import Any, Literal, TypedDict

_TABLES = ("data", "parameters", "statistics", "models", "pointwise", "sites")


class Column(TypedDict):
    name: str
    type: Literal["integer", "number", "text", "boolean", "date"]
    missing: int


class Dataset(TypedDict):
    id: str
    name: str | None
    rows: int
    columns: list[Column]
    notes: list[str]


class Finding(TypedDict):
    code: str
    severity: Literal["info", "warning", "critical"]
    detail: str
    advice: str


def _columns(rows: Sequence[Mapping[str, Any]], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values))
        if dict not in kinds:
            yield prefix + name, values
            continue
        if kinds - {dict, type(None)}:
            yield prefix + name, [None if isinstance(each, dict) else each for each in values]
        yield from _columns([each if isinstance(each, dict) else {} for each in values], f"{prefix}{name}.")


class Answer(dict[str, Any]):
    """The JSON of an answer, whose table can be had as a data frame."""

    @property
    def findings(self) -> list[Finding]:
        return list(self.get("findings", []))

    def columns(self) -> dict[str, list[Any]]:
        """The answer's table, nested fields named like `estimate.mean`. An answer without one is one row."""
        tables = (self.get(name) for name in _TABLES)
        table = next((rows for rows in tables if isinstance(rows, list)), [self])
        return dict(_columns(table))

    def to_pandas(self) -> Any:
        return import_module("pandas").DataFrame(self.columns())

    def to_polars(self) -> Any:
        return import_module("polars").DataFrame(self.columns(), strict=False)
