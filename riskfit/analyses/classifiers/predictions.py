"""A stored classifier's predictions for new rows, and the rows that it would learn most from."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from pydantic import Field

from riskfit.analyses.classifiers.calibration import decide
from riskfit.analyses.classifiers.classifier import Classifier, ClassifierRecipe, load_classifier
from riskfit.analyses.classifiers.encoding import (
    Category,
    Number,
    as_labels,
    as_numbers,
    check_column,
    encode,
    first_row,
)
from riskfit.analyses.classifiers.spec import Strategy
from riskfit.analyses.predictions import Cell, PredictionOptions
from riskfit.analyses.row_groups import labels
from riskfit.arrays import Floats, Ints
from riskfit.errors import InputError, suggestion
from riskfit.findings import Finding
from riskfit.jobs import Input, Stored
from riskfit.posterior.chunks import chunks, map_pieces
from riskfit.records import Record, Request
from riskfit.tables.roles import any_column
from riskfit.wording import listed

_CELLS_AT_ONCE = 2_000_000
MAX_PROBABILITIES = 1_000_000
_OPTIONS = {"keep", "new_groups", "seed"}


def _unseen(column: pl.Series, known: Input) -> pl.Series:
    if known.levels is None:
        return pl.repeat(False, len(column), eager=True)
    return ~as_labels(column).is_in(known.levels).fill_null(True)


def refuse_unseen_levels(recipe: ClassifierRecipe, table: pl.DataFrame) -> None:
    for known in recipe.inputs:
        column = table.get_column(known.name)
        if (unseen := _unseen(column, known)).any():
            row = first_row(unseen)
            level = as_labels(column)[row - 1]
            raise InputError(
                "unknown_level",
                f"Row {row} has '{level[:80]}' in '{known.name}', a level that the classifier's data did not "
                f"have.{suggestion(level, known.levels or [])} To treat new levels as an average one, set "
                "`new_groups` to 'typical'.",
            )


def _outside(column: pl.Series, known: Input) -> int:
    if known.minimum is None or known.maximum is None:
        return 0
    ends = pl.Series([known.minimum, known.maximum])
    low, high = as_numbers(ends.str.to_date() if known.type == "date" else ends)
    values = as_numbers(column)
    return int(np.sum((values < low) | (values > high)))


def _listed(counts: dict[str, int]) -> str:
    return listed(
        (f"'{name}' ({count:,} of the rows)" for name, count in counts.items() if count), quote=False
    )


def row_findings(recipe: ClassifierRecipe, table: pl.DataFrame) -> Iterator[Finding]:
    outside, filled, averaged = {}, {}, {}
    for known, feature in zip(recipe.inputs, recipe.features, strict=True):
        column = table.get_column(known.name)
        outside[known.name] = _outside(column, known)
        if isinstance(feature, Number) and not feature.marks_missing:
            filled[known.name] = column.null_count()
        if isinstance(feature, Category) and feature.width:
            averaged[known.name] = int((feature.codes(column) == feature.width).sum())
    if names := _listed(outside):
        yield Finding(
            code="extrapolation",
            severity="warning",
            detail=f"Values lie outside the range of the classifier's data in {names}.",
            advice="Check their units. Nothing shows that the probabilities hold there.",
        )
    if names := _listed(filled):
        yield Finding(
            code="filled_in",
            severity="warning",
            detail=f"Values are missing in {names}. Training had none missing there, so its median is used.",
            advice="Give the values if they are known.",
        )
    if names := _listed(averaged):
        yield Finding(
            code="unseen_level",
            severity="warning",
            detail=f"Levels that training saw too seldom or never are treated as an average one in {names}.",
            advice="These rows' probabilities rest on their other features.",
        )


def check_rows(recipe: ClassifierRecipe, table: pl.DataFrame, keep: Sequence[str]) -> None:
    if not table.height:
        raise InputError("no_rows", "There are no rows to answer for.")
    for name in keep:
        any_column(table, name, "/keep")
    for feature in recipe.features:
        if feature.name not in table.columns:
            detail = f"The rows lack the feature '{feature.name}'. Add it, with null where it is not known."
            raise InputError("missing_column", detail)
        check_column(feature, table.get_column(feature.name))


def class_probabilities(classifier: Classifier, table: pl.DataFrame) -> Floats:
    """Returns the probabilities, rows × classes, of a table that has passed `check_rows`."""
    features = classifier.recipe.features
    pieces = chunks(table.height, max(sum(feature.width for feature in features), 500), _CELLS_AT_ONCE)
    return np.vstack(
        list(map_pieces(lambda rows: classifier.probabilities(encode(features, table[rows])), pieces))
    )


class ClassPrediction(Record):
    label: str = Field(description="The class with the highest probability times decision weight.")
    probabilities: dict[str, float] = Field(description="By class. They add up to 1.")
    keep: dict[str, Cell] | None = Field(
        None, description="The row's values in the columns of `keep`.", exclude_if=lambda value: value is None
    )


class ClassPredictions(Record):
    data: list[ClassPrediction] = Field(description="In the rows' order.")
    decision_weights: dict[str, float] = Field(
        description="By class: what its probability is multiplied by to choose a label."
    )
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


def labelled_rows(
    recipe: ClassifierRecipe, probabilities: Floats, table: pl.DataFrame, keep: Sequence[str]
) -> list[ClassPrediction]:
    chosen = decide(probabilities, np.array(recipe.decision_weights))
    return [
        ClassPrediction(
            label=recipe.classes[label],
            probabilities=dict(zip(recipe.classes, row, strict=True)),
            keep=kept or None,
        )
        for label, row, kept in zip(chosen, probabilities.tolist(), labels(table, keep), strict=True)
    ]


def _check_options(options: PredictionOptions) -> None:
    if foreign := sorted(options.model_dump(exclude=_OPTIONS, exclude_defaults=True)):
        detail = f"A classifier gives class probabilities and takes no `{foreign[0]}`. Leave it out."
        raise InputError("invalid_option", detail, f"/{foreign[0]}")
    if options.new_groups == "sample":
        detail = "A classifier has no population of levels to sample from. Set `new_groups` to 'typical'."
        raise InputError("invalid_option", detail, "/new_groups")


def predict(stored: Stored, table: pl.DataFrame, options: PredictionOptions, seed: int) -> ClassPredictions:
    """Classifies new rows. Nothing here is random, so the seed is not used."""
    _check_options(options)
    classifier = load_classifier(stored)
    recipe = classifier.recipe
    if table.height > (most := MAX_PROBABILITIES // len(recipe.classes)):
        detail = f"This classifier answers for at most {most:,} rows at a time. Send them in parts."
        raise InputError("answer_too_large", detail)
    check_rows(recipe, table, options.keep)
    if options.new_groups == "error":
        refuse_unseen_levels(recipe, table)
    return ClassPredictions(
        data=labelled_rows(recipe, class_probabilities(classifier, table), table, options.keep),
        decision_weights=dict(zip(recipe.classes, recipe.decision_weights, strict=True)),
        findings=[*recipe.findings, *row_findings(recipe, table)],
    )


def uncertainty(probabilities: Floats, strategy: Strategy) -> Floats:
    """Scores each row's uncertainty. With two classes, all three strategies give the same order."""
    if strategy == "entropy":
        return -np.sum(probabilities * np.log(np.maximum(probabilities, 1e-300)), axis=1)
    ordered = np.sort(probabilities, axis=1)
    return 1 - ordered[:, -1] + (ordered[:, -2] if strategy == "margin" else 0)


def most_uncertain(scores: Floats, count: int) -> Ints:
    return np.argsort(-scores.round(12), kind="stable")[:count]


class QueryOptions(Request):
    count: int = Field(10, ge=1, le=10_000, description="How many rows to pick.")
    strategy: Strategy = Field(
        "entropy", description="How to score a row's doubt. With two classes, all give one order."
    )
    keep: list[str] = Field(
        [], max_length=100, description="Columns to repeat beside each row, such as an ID."
    )


class Query(ClassPrediction):
    row: int = Field(description="Its place in the dataset, counting from 1.")
    score: float = Field(description="Higher is less sure.")


class Queries(Record):
    strategy: Strategy = Field(description="How the rows were scored.")
    candidates: int = Field(description="How many rows were ranked.")
    data: list[Query] = Field(description="The most worth labelling first.")
    findings: list[Finding] = Field(description="What to know before relying on this answer.")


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
