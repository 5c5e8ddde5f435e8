"""How often each human factor is cited, how deadly those events are, and its importance to a classifier."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.arrays import Bools
from riskfit.classifiers.classifier import load_classifier
from riskfit.classifiers.columns import as_labels, label_of, levels_of
from riskfit.classifiers.importance import Importance
from riskfit.classifiers.joint_importance import joint_importances
from riskfit.errors import InputError, suggestion
from riskfit.estimates import Estimate, Interval
from riskfit.findings import Finding
from riskfit.hfacs.mapping import as_flags, cited, columns_by_node
from riskfit.hfacs.taxonomy import lineages, taxonomy
from riskfit.jobs import Stored
from riskfit.proportions import BetaPrior, ProportionQuestion, proportion
from riskfit.records import Record
from riskfit.roles import named_column

_JEFFREYS = BetaPrior(alpha=0.5, beta=0.5)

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
    id: str
    name: str
    framework: str
    level: str
    columns: list[str]
    rows: int = Field(description="Rows that cite any of its columns.")
    frequency: float = Field(description="Their share of all rows.")
    fatal_rows: int
    fatal_share: Estimate | None = Field(description="Among the rows that cite it; null if none does.")
    fatal_share_without: Estimate | None
    importance: Importance | None = Field(
        None, description="Null without a classifier that uses its columns."
    )


class HfacsReport(Record):
    rows: int
    outcome: str
    event: list[str]
    fatal_share: Estimate | None
    levels: list[Factor]
    groups: list[Factor]
    categories: list[Factor]
    findings: list[Finding]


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
    if not len(fatal):
        return None
    question = ProportionQuestion(
        events=int(fatal.sum()),
        trials=len(fatal),
        prior=_JEFFREYS,
        level=asked.level,
        interval=asked.interval,
    )
    return proportion(question).estimate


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
    if gapped := [column.name for column in factors if column.has_nulls()]:
        yield Finding(
            code="missing_flags",
            severity="warning",
            detail=f"Cells are empty in {len(gapped)} of the mapped columns, such as '{gapped[0]}'. They "
            "count as not citing the factor.",
            advice="If empty means not investigated, filter those rows out first.",
        )


def hfacs_report(
    table: pl.DataFrame, question: HfacsQuestion, stored: Stored | None = None, seed: int = 0
) -> HfacsReport:
    """`stored` is the result of a classifier trained on `table`."""
    classifier = stored and load_classifier(stored)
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
        held_out = stored.frame("held_out")
        # A classifier that was stored without its clusters has one for each row.
        clusters = held_out.get_column("cluster", default=held_out["row"]).to_numpy()
        importances = joint_importances(classifier, table[held_out["row"]], clusters, columns, seed)
    factors: dict[str, list[Factor]] = {"level": [], "group": [], "category": []}
    for path in lineages(taxonomy().data):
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
