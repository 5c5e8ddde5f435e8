"""The Human Factors Analysis and Classification System (HFACS), and reports on data coded with it.

A report says how often each factor is cited, how deadly those events are, and how much a classifier uses it.
"""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.classifiers.classifier import held_out_rows, load_classifier
from riskfit.analyses.classifiers.encoding import as_labels, first_row, label_of, levels_of
from riskfit.analyses.classifiers.importance import Importance, joint_importances
from riskfit.analyses.proportions.posterior import beta_estimate
from riskfit.arrays import Bools
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.jobs import Stored
from riskfit.posterior.estimates import Estimate, Interval
from riskfit.records import Record
from riskfit.tables.roles import named_column

_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")


Rank = Literal["framework", "level", "group", "category"]


class Node(Record):
    id: str = Field(description="What a `mapping` may call it.")
    rank: Rank = Field(description="Its tier in the hierarchy.")
    name: str = Field(description="Its name in words, which a `mapping` may use too.")
    other_names: list[str] = Field([], description="What published studies also call it, as a `mapping` may.")
    description: str = Field(description="What belongs in it.")
    children: list["Node"] = Field(description="What lies under it. Empty for a category.")


class Taxonomy(Record):
    data: list[Node] = Field(description="A tree for each framework.")


def _node(key: str, entry: dict[str, Any] | list[str], depth: int) -> Node:
    if isinstance(entry, list):
        name, description, *others = entry
        return Node(
            id=key, rank="category", name=name, other_names=others, description=description, children=[]
        )
    ranks: tuple[Rank, ...] = ("framework", "level", "group")
    children = [_node(name, child, depth + 1) for name, child in entry.items() if not isinstance(child, str)]
    return Node(
        id=key, rank=ranks[depth], name=entry["name"], description=entry["description"], children=children
    )


@cache
def taxonomy() -> Taxonomy:
    frameworks = tomllib.loads(files(__package__).joinpath("hfacs.toml").read_text(encoding="utf-8"))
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
    by_name = {
        _normalised(name): path
        for path in paths
        for name in (path[-1].name, path[-1].id, *path[-1].other_names)
    }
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


Label = str | bool | int | float
Names = Annotated[list[str], Field(min_length=1, max_length=20)]


class HfacsQuestion(Interval):
    mapping: dict[str, str | Names] = Field(
        min_length=1, max_length=1000, description="From a column of flags to the ID or name of its category."
    )
    outcome: str = Field(description="The column that says whether anyone died.")
    event: Label | Annotated[list[Label], Field(min_length=1, max_length=100)] | None = Field(
        None, description="The values of `outcome` that count as fatal. Not needed where it is a flag."
    )


class Factor(Record):
    id: str = Field(description="Its ID in the taxonomy.")
    name: str = Field(description="Its name in the taxonomy.")
    framework: str = Field(description="The ID of the framework that it belongs to.")
    level: str = Field(description="The ID of the level that it belongs to.")
    columns: list[str] = Field(description="The columns mapped to it, or to anything under it.")
    rows: int = Field(description="Rows that cite any of its columns.")
    frequency: float = Field(description="Their share of all rows.")
    fatal_rows: int = Field(description="How many of the rows that cite it were fatal.")
    fatal_share: Estimate | None = Field(description="Among the rows that cite it; null if none does.")
    fatal_share_without: Estimate | None = Field(
        description="Among the rows that do not cite it; null if all do."
    )
    importance: Importance | None = Field(
        None, description="Null without a classifier that uses its columns."
    )


class HfacsReport(Record):
    rows: int = Field(description="How many rows the table has.")
    outcome: str = Field(description="The column that says whether anyone died.")
    event: list[str] = Field(description="The values of that column that count as fatal.")
    fatal_share: Estimate | None = Field(description="Among all the rows whose outcome is known.")
    levels: list[Factor] = Field(description="Each level that a column was mapped into.")
    groups: list[Factor] = Field(description="Each group that a column was mapped into.")
    categories: list[Factor] = Field(description="Each category that a column was mapped to.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def as_flags(column: pl.Series) -> pl.Series:
    """Reads a column as booleans, with null for a value that is missing or is neither yes nor no."""
    meanings = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
    return (
        as_labels(column).str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)
    )


def cited(column: pl.Series, pointer: str = "/mapping") -> Bools:
    """Says which rows cite a factor. An empty cell does not cite it."""
    flags = as_flags(column)
    if (unreadable := flags.is_null() & column.is_not_null()).any():
        row = first_row(unreadable)
        raise InputError(
            "not_a_flag",
            f"Column '{column.name}' must say if a factor was present (1 or 0, true or false, yes or no), "
            f"but row {row} has '{str(column[row - 1])[:80]}'. Derive a flag from it first.",
            pointer,
        )
    return flags.fill_null(False).to_numpy()


def _events(outcome: pl.Series, given: Label | list[Label] | None) -> list[str]:
    levels = levels_of(outcome)
    if given is None:
        flags = as_flags(pl.Series(levels, dtype=pl.String))
        if flags.has_nulls() or not levels:
            detail = (
                f"Set `event` to the values of '{outcome.name}' that count as fatal.{suggestion('', levels)}"
            )
            raise InputError("event_required", detail, "/event")
        return [level for level, flag in zip(levels, flags, strict=True) if flag]
    events = [label_of(event) for event in (given if isinstance(given, list) else [given])]
    for event in events:
        if event not in levels:
            detail = f"'{outcome.name}' never has the value '{event}'.{suggestion(event, levels)}"
            raise InputError("unknown_level", detail, "/event")
    return events


def _share(fatal: Bools, asked: Interval) -> Estimate | None:
    """The Beta posterior under the Jeffreys prior."""
    return beta_estimate(fatal.sum() + 0.5, (~fatal).sum() + 0.5, asked) if len(fatal) else None


def _findings(outcome: pl.Series, factors: list[pl.Series]) -> Iterator[Finding]:
    yield Finding(
        code="association_only",
        severity="info",
        detail="Factors occur together, and fatal events are often investigated more deeply, which finds "
        "more factors in them.",
        advice="Read a high fatal share as an association and not as the factor's effect.",
    )
    if outcome.has_nulls():
        yield Finding(
            code="missing_outcomes",
            severity="warning",
            detail=f"'{outcome.name}' is empty in {outcome.null_count():,} rows.",
            advice="They count towards frequencies, and are left out of fatal shares.",
        )
    yield from missing_flags(factors)


def missing_flags(factors: list[pl.Series]) -> Iterator[Finding]:
    if gapped := [column.name for column in factors if column.has_nulls()]:
        yield Finding(
            code="missing_flags",
            severity="warning",
            detail=f"Cells are empty in {len(gapped)} of the factors' columns, such as '{gapped[0]}'. They "
            "count as not citing the factor.",
            advice="If empty means not investigated, filter those rows out first.",
        )


def hfacs_report(
    table: pl.DataFrame, question: HfacsQuestion, stored: Stored | None = None, seed: int = 0
) -> HfacsReport:
    """Reports on each mapped factor, with its importance if `stored` is a classifier trained on `table`."""
    classifier = load_classifier(stored) if stored else None
    outcome = named_column(table, question.outcome, "/outcome")
    events = _events(outcome, question.event)
    known = outcome.is_not_null().to_numpy()
    fatal = as_labels(outcome).is_in(events).fill_null(False).to_numpy()
    if fatal[known].all() and not known.all():
        detail = (
            f"'{outcome.name}' is empty in {outcome.null_count():,} rows and fatal in all the others, so "
            "every fatal share would be 100%. If empty means that nobody died, fill in 0 or 'no'."
        )
        raise InputError("missing_values", detail, "/outcome")
    columns = columns_by_node(question.mapping)
    mapped = [named_column(table, column, "/mapping") for column in question.mapping]
    flags = {column.name: cited(column) for column in mapped}
    importances = {}
    if stored and classifier:
        rows, clusters = held_out_rows(stored)
        importances = joint_importances(classifier, table[rows], clusters, columns, seed)
    factors: dict[str, list[Factor]] = {"level": [], "group": [], "category": []}
    for path in node_paths(taxonomy().data):
        if (node := path[-1]).id not in columns:
            continue
        present = np.any([flags[column] for column in columns[node.id]], axis=0)
        factors[node.rank].append(
            Factor(
                id=node.id,
                name=node.name,
                framework=path[0].id,
                level=path[1].id,
                columns=columns[node.id],
                rows=present.sum(),
                frequency=present.mean(),
                fatal_rows=fatal[present].sum(),
                fatal_share=_share(fatal[present & known], question),
                fatal_share_without=_share(fatal[~present & known], question),
                importance=importances.get(node.id),
            )
        )
    return HfacsReport(
        rows=table.height,
        outcome=question.outcome,
        event=events,
        fatal_share=_share(fatal[known], question),
        levels=factors["level"],
        groups=factors["group"],
        categories=factors["category"],
        findings=[*(classifier.recipe.findings if classifier else []), *_findings(outcome, mapped)],
    )
