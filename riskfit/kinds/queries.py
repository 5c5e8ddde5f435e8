"""Asking a classifier which rows are most worth labelling."""

from typing import Literal

import polars as pl

from riskfit.analyses.classifiers.classifier import Classifier, load_classifier
from riskfit.analyses.classifiers.predictions import check_rows
from riskfit.analyses.classifiers.queries import Queries, QueryOptions, rank_queries
from riskfit.errors import InputError
from riskfit.jobs import Parent
from riskfit.posterior.questions import QuestionSpec, question

# A row's walk down one tree costs about as much as this many draws of a regression.
_DRAWS_PER_TREE = 4
_LEAST_DRAWS = 100


class QueriesSpec(QuestionSpec, QueryOptions):
    kind: Literal["queries"] = "queries"


def _classifier(parent: Parent) -> Classifier:
    if parent.model["kind"] != "classifier":
        detail = f"Job {parent.id} is a {parent.model['kind']} job, and only a classifier answers queries."
        raise InputError("not_a_classifier", detail, "/parent")
    return load_classifier(parent.results)


def _answer(parent: Parent, table: pl.DataFrame, spec: QueriesSpec) -> Queries:
    return rank_queries(_classifier(parent), table, spec)


def _check(parent: Parent, table: pl.DataFrame, spec: QueriesSpec) -> None:
    check_rows(_classifier(parent).recipe, table, spec.keep)


def _cells(parent: Parent, table: pl.DataFrame, spec: QueriesSpec) -> int:
    return table.height * max(_DRAWS_PER_TREE * _classifier(parent).trees, _LEAST_DRAWS)


KIND = question(QueriesSpec, _answer, lambda: [Queries], _check, _cells)
