"""Predictions from a finished job of any kind that makes them."""

from typing import Any, Literal

import polars as pl

from riskfit.analyses.regression.effects.unobserved import require_observed
from riskfit.analyses.regression.predictions.predict import (
    PredictionOptions,
    Predictions,
    observation_count,
    prepare,
)
from riskfit.errors import InputError
from riskfit.jobs import Kind, Parent
from riskfit.kinds import all_kinds
from riskfit.posterior.questions import QuestionSpec, question
from riskfit.records import Record

_TRIAL_ROWS = 100


class PredictionSpec(QuestionSpec, PredictionOptions):
    kind: Literal["prediction"] = "prediction"


def _kind(parent: Parent) -> Kind[Any]:
    return all_kinds()[parent.model["kind"]]


def _answer(parent: Parent, table: pl.DataFrame, spec: PredictionSpec) -> Record:
    kind = _kind(parent)
    if kind.predict is None:
        raise InputError("no_predictions", f"A {kind.name} job makes no predictions.", "/parent")
    # Only what differs from the defaults counts as asked for, so that a kind can refuse options it lacks.
    options = PredictionOptions(**spec.model_dump(exclude={"kind", "parent"}, exclude_defaults=True))
    return kind.predict(parent.results, table, options, parent.sampler.seed)


def _records() -> list[type[Record]]:
    others = (kind.prediction for kind in all_kinds().values() if kind.prediction)
    return list(dict.fromkeys([Predictions, *others]))


def _check(parent: Parent, table: pl.DataFrame, spec: PredictionSpec) -> None:
    if _kind(parent).name == "regression":
        prepare(parent.results, table, spec)
        require_observed(parent, table, spec)
    else:
        _answer(parent, table.head(_TRIAL_ROWS), spec)


def _cells(parent: Parent, table: pl.DataFrame, spec: PredictionSpec) -> int:
    rows = table.height
    if _kind(parent).name == "regression":
        rows = observation_count(parent.results, table, spec) * (1 + len(parent.model.get("levels") or ()))
    return rows * parent.sampler.chains * parent.sampler.draws


KIND = question(PredictionSpec, _answer, _records, _check, _cells)
