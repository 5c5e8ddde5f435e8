"""The checks of a labelled table that need no model: leakage, duplicates and a test set that is too small."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from riskfit.analyses.classifiers.clusters import rank_codes
from riskfit.analyses.classifiers.encoding import Feature, as_numbers, is_category, levels_of
from riskfit.analyses.classifiers.labelled_table import LabelledTable, copy_sets, labelled_table
from riskfit.analyses.classifiers.spec import LabelledSpec
from riskfit.analyses.classifiers.splits import Split, learn_encoding, split_rows
from riskfit.arrays import Bools, Ints
from riskfit.expressions.values import DTYPES
from riskfit.findings import Finding
from riskfit.jobs import Input
from riskfit.wording import listed

# A feature gives a class away if its mistakes number at most this share of the class (or of the rest).
_MISTAKE_SHARE = 0.05
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])((id|uuid|key|code|serial)($|[\W_])|(no|nr|num|number|ref)\.?$))"
    r"|[a-z](I[dD]|No|Number)$"
)
FEW = 10
_MANY_COPIES = 0.1
_MAX_LISTED_LEVELS = 1000


def is_identifier(column: pl.Series) -> bool:
    values = column.drop_nulls()
    if len(values) < 20 or values.n_unique() < 0.9 * len(values):
        return False
    if values.dtype == pl.String or _ID_NAME.search(column.name):
        return True
    if not values.dtype.is_integer():
        return False
    # Measurements dense enough to have many neighbours one apart would have ties too; serial numbers do not.
    gaps = np.diff(np.sort(values.to_numpy()))
    is_serial = np.sum(gaps == 1) >= 10 + 10 * np.sum(gaps == 0)
    return bool(is_serial or values.is_sorted() or values.is_sorted(descending=True))


def _mistakes_by_level(levels: Ints, member: Bools) -> int:
    """Counts the errors in predicting each row from the others of its level, if there are two or more."""
    others = np.bincount(levels)[levels] - 1
    other_members = np.bincount(levels, member)[levels] - member
    guess = np.where(others < 2, member.mean() > 0.5, 2 * other_members > others)
    return int(np.sum(guess != member))


def _mistakes_by_cut(ranks: Ints, member: Bools) -> int:
    """Counts the errors of the best single threshold, with missing values (rank 0) on their better side."""
    members, rest = np.bincount(ranks, member), np.bincount(ranks, ~member)
    below_is_rest = np.cumsum(np.r_[0, members[1:] - rest[1:]]) + rest[1:].sum()
    present = members[1:].sum() + rest[1:].sum()
    return int(min(below_is_rest.min(), present - below_is_rest.max()) + min(members[0], rest[0]))


def _leaked_class(column: pl.Series, labels: Ints) -> int | None:
    is_text = column.dtype == pl.String
    values = column if is_text else pl.Series(as_numbers(column), nan_to_null=True)
    ranks = rank_codes(values)
    # For text, the one threshold that means anything is between missing and present.
    ordered = np.minimum(ranks, 1) if is_text else ranks
    for label in np.argsort(np.bincount(labels))[: 1 if labels.max() == 1 else None]:
        member = labels == label
        mistakes = min(_mistakes_by_level(ranks, member), _mistakes_by_cut(ordered, member))
        if mistakes <= _MISTAKE_SHARE * min(member.sum(), (~member).sum()):
            return int(label)
    return None


def leakage_findings(data: LabelledTable, target: str) -> list[Finding]:
    """Reports features that leak the target. It may read the test rows, since it changes no model."""
    findings = []
    for column in data.features:
        if (label := _leaked_class(column, data.labels)) is not None:
            findings.append(
                Finding(
                    code="leakage",
                    severity="critical",
                    detail=f"'{column.name}' gives the target away: alone, it tells almost without a mistake "
                    f"whether '{target}' is '{data.classes[label]}'.",
                    advice=f"Unless '{column.name}' is really known before the outcome, the scores mean "
                    "nothing for new cases. Remove it from `features` and fit again.",
                )
            )
        elif is_identifier(column):
            findings.append(
                Finding(
                    code="leakage",
                    severity="warning",
                    detail=f"'{column.name}' looks like an ID: nearly every row has its own value. Whatever "
                    "a model learns from an ID comes from how the records were filed.",
                    advice=f"Remove '{column.name}' from `features` unless it is a measurement.",
                )
            )
    return findings


def _copy_findings(data: LabelledTable, spec: LabelledSpec, split: Split) -> Iterator[Finding]:
    sets = copy_sets(data.features, data.labels, data.features)
    if sets is None:
        return
    originals = data.labels[np.unique(sets, return_index=True)[1]]
    repeated = 1 - np.bincount(originals, minlength=len(data.classes)) / np.bincount(data.labels)
    if (copied := np.isin(sets[split.test], sets[split.training]).mean()) > _MANY_COPIES:
        yield Finding(
            code="duplicate_rows",
            severity="warning",
            detail=f"{copied:.0%} of the held-out rows have an exact copy among the training rows, so the "
            "scores may measure memory.",
            advice="Remove the copies, or set `clusters` to the columns that say which rows are one case.",
        )
    elif not spec.split_by and repeated.max() > _MANY_COPIES:
        yield Finding(
            code="duplicate_rows",
            severity="warning",
            detail=f"{repeated.max():.0%} of the rows of class '{data.classes[repeated.argmax()]}' repeat "
            "an earlier row. The probabilities count each copy as a case.",
            advice="Remove copies that are not cases of their own. A rare class needs no oversampling.",
        )


def split_findings(data: LabelledTable, spec: LabelledSpec, split: Split) -> Iterator[Finding]:
    tested = np.bincount(data.labels[split.test])
    if tested.min() < FEW:
        yield Finding(
            code="few_test_rows",
            severity="warning",
            detail=f"Class '{data.classes[tested.argmin()]}' has only {tested.min()} held-out rows, so "
            "its scores and the macro averages are rough, and their intervals may be too narrow.",
            advice="Merge it with another class or gather more rows.",
        )
    groups = len(np.unique(data.clusters.codes[split.test]))
    if data.clusters.columns and groups < FEW:
        yield Finding(
            code="few_test_groups",
            severity="warning",
            detail=f"Only {groups} of the groups of {listed(data.clusters.columns)} are held out, so "
            "the intervals understate how much the scores vary between groups.",
            advice="Fit again with other seeds and compare the scores.",
        )
    yield from _copy_findings(data, spec, split)


@dataclass(frozen=True)
class CheckedTable:
    data: LabelledTable
    split: Split
    features: list[Feature]
    inputs: list[Input]
    findings: list[Finding]


def _input(column: pl.Series, spec: LabelledSpec) -> Input:
    kind = next(name for name, dtype in DTYPES.items() if column.dtype == dtype)
    if is_category(column, spec.categorical):
        # An ID gets no list of levels, so that prediction accepts new values of it.
        is_open = column.n_unique() > _MAX_LISTED_LEVELS or is_identifier(column)
        return Input(name=column.name, type=kind, levels=None if is_open else levels_of(column))
    ends = column.cast(pl.String if kind == "date" else pl.Float64)
    return Input.model_validate(
        {"name": column.name, "type": kind, "minimum": ends.min(), "maximum": ends.max()}
    )


def check(table: pl.DataFrame, spec: LabelledSpec, seed: int) -> CheckedTable:
    data = labelled_table(table, spec)
    split = split_rows(data, spec, seed)
    return CheckedTable(
        data=data,
        split=split,
        features=learn_encoding(data, spec, split),
        inputs=[_input(column, spec) for column in data.features],
        findings=[
            *leakage_findings(data, spec.target),
            *data.findings,
            *split_findings(data, spec, split),
        ],
    )
