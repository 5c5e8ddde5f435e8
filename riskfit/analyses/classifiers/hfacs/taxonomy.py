"""The HFACS and HFACS-ME hierarchies, and the place of a caller's columns in them."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from riskfit.errors import InputError, suggestion
from riskfit.records import Record

Rank = Literal["framework", "level", "group", "category"]


class Node(Record):
    id: str
    rank: Rank
    name: str
    description: str
    children: list["Node"]


class Taxonomy(Record):
    data: list[Node]


def _node(key: str, entry: dict[str, Any] | list[str], depth: int) -> Node:
    if isinstance(entry, list):
        return Node(id=key, rank="category", name=entry[0], description=entry[1], children=[])
    ranks: tuple[Rank, ...] = ("framework", "level", "group")
    children = [_node(name, child, depth + 1) for name, child in entry.items() if not isinstance(child, str)]
    return Node(
        id=key, rank=ranks[depth], name=entry["name"], description=entry["description"], children=children
    )


@cache
def taxonomy() -> Taxonomy:
    frameworks = tomllib.loads(files(__package__).joinpath("taxonomy.toml").read_text(encoding="utf-8"))
    return Taxonomy(data=[_node(key, entry, 0) for key, entry in frameworks.items()])


def node_paths(nodes: list[Node]) -> Iterator[list[Node]]:
    """Yields the path down to each of these nodes and to each of their descendants."""
    for node in nodes:
        yield [node]
        yield from ([node, *below] for below in node_paths(node.children))


def _normalised(name: str) -> str:
    """Removes case, punctuation and a plural ending, so that names match loosely."""
    return "".join(filter(str.isalnum, name.casefold())).removesuffix("s")


def columns_by_node(mapping: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    """Lists each node's columns. A column belongs to the nodes that it is mapped to and their ancestors."""
    paths = [path[1:] for path in node_paths(taxonomy().data) if len(path) > 1]
    by_name = {_normalised(name): path for path in paths for name in (path[-1].name, path[-1].id)}
    columns: dict[str, dict[str, None]] = {}
    for column, given in mapping.items():
        for name in [given] if isinstance(given, str) else given:
            if _normalised(name) not in by_name:
                raise InputError(
                    "unknown_category",
                    f"Column '{column}' is mapped to '{name}', which is not in GET /v1/taxonomies/hfacs."
                    + suggestion(name, (path[-1].id for path in paths)),
                    "/mapping",
                )
            for node in by_name[_normalised(name)]:
                columns.setdefault(node.id, {})[column] = None
    return {node: list(names) for node, names in columns.items()}
