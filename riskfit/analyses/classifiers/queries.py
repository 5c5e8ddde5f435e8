"""Uncertainty sampling: the unlabelled rows that a classifier would learn most from."""

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.classifiers.classifier import Classifier
from riskfit.analyses.classifiers.predictions import (
    ClassPrediction,
    check_rows,
    class_probabilities,
    labelled_rows,
    row_findings,
)
from riskfit.analyses.classifiers.spec import Strategy
from riskfit.arrays import Floats, Ints
from riskfit.findings import Finding
from riskfit.records import Record, Request


def uncertainty(probabilities: Floats, strategy: Strategy) -> Floats:
    """Scores each row's uncertainty. With two classes, all three strategies give the same order."""
    if strategy == "entropy":
        return -np.sum(probabilities * np.log(np.maximum(probabilities, 1e-300)), axis=1)
    ordered = np.sort(probabilities, axis=1)
    return 1 - ordered[:, -1] + (ordered[:, -2] if strategy == "margin" else 0)


def most_uncertain(scores: Floats, count: int) -> Ints:
    return np.argsort(-scores.round(12), kind="stable")[:count]


class QueryOptions(Request):
    count: int = Field(10, ge=1, le=10_000)
    strategy: Strategy = "entropy"
    keep: list[str] = Field(
        [], max_length=100, description="Columns to repeat beside each row, such as an ID."
    )


class Query(ClassPrediction):
    row: int = Field(description="Its place in the dataset, counting from 1.")
    score: float = Field(description="Higher is less sure.")


class Queries(Record):
    strategy: Strategy
    candidates: int = Field(description="How many rows were ranked.")
    data: list[Query] = Field(description="The most worth labelling first.")
    findings: list[Finding]


def _unlabelled(table: pl.DataFrame, target: str) -> tuple[Ints, list[Finding]]:
    if target not in table.columns:
        return np.arange(table.height), []
    if table.get_column(target).has_nulls():
        return np.flatnonzero(table.get_column(target).is_null().to_numpy()), []
    finding = Finding(
        code="already_labelled",
        severity="info",
        detail=f"Every row already has a value of '{target}', so all were ranked.",
        advice="Leave it empty in the rows that await a label, and only those will be ranked.",
    )
    return np.arange(table.height), [finding]


def rank_queries(classifier: Classifier, table: pl.DataFrame, options: QueryOptions) -> Queries:
    """Ranks the unlabelled rows. New levels are accepted, since unfamiliar rows are worth labelling."""
    recipe = classifier.recipe
    check_rows(recipe, table, options.keep)
    rows, findings = _unlabelled(table, recipe.target)
    candidates = table[rows]
    probabilities = class_probabilities(classifier, candidates)
    scores = uncertainty(probabilities, options.strategy)
    best = most_uncertain(scores, options.count)
    predictions = labelled_rows(recipe, probabilities[best], candidates[best], options.keep)
    return Queries(
        strategy=options.strategy,
        candidates=len(rows),
        data=[
            Query(row=rows[place] + 1, score=scores[place], **dict(prediction))
            for place, prediction in zip(best, predictions, strict=True)
        ],
        findings=[*recipe.findings, *findings, *row_findings(recipe, candidates)],
    )
