"""Hazards on a risk matrix."""

from functools import cache, partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from riskfit.analyses.predictions import PredictionOptions, Predictions
from riskfit.analyses.risk_matrix.hazards import FittedJob, RiskMatrixQuestion
from riskfit.analyses.risk_matrix.placement import RiskMatrix, matrix_chart, place_hazards
from riskfit.errors import InputError
from riskfit.records import Record
from service.api.auth import Identity
from service.api.charts import CHART, ChartFormat, VegaLite, drawn
from service.api.dependencies import Caller, load_finished
from service.api.new_rows import table_for
from service.api.openapi import example

router = APIRouter(tags=["calculators"])

_QUESTION = {"hazards": [{"name": "Bird strike", "severity": "C", "events": 3, "exposure": 4000}]}
_PLACEMENT: dict[str, Any] = {
    "name": "Bird strike",
    "cell": "4C",
    "zone": "tolerable",
    "advice": "Carry on only with controls in place.",
    "cells": {"5C": 0.3, "4C": 0.7, "3C": 0.0, "2C": 0.0, "1C": 0.0},
    "zones": {"intolerable": 0.3, "tolerable": 0.7, "acceptable": 0.0},
    "rate": {"mean": 0.00083, "sd": 0.00046, "median": 0.00075, "lower": 0.00019, "upper": 0.0019},
    "job": None,
    "findings": [],
}
_CELL = {
    "cell": "5C",
    "probability": "frequent",
    "severity": "major",
    "zone": "intolerable",
    "expected_hazards": 0.3,
}
_ANSWER = {"data": [_PLACEMENT], "thresholds": [1e-9, 1e-7, 1e-5, 1e-3], "matrix": [_CELL], "findings": []}


def _fitted_job(caller: Identity, reference: str) -> FittedJob:
    job = load_finished(caller, reference)
    method = job.kind.prediction
    if "program" in job.record.model:
        detail = (
            f"Job {job.id} ran a Stan program, so riskfit cannot tell which of its quantities is a rate. "
            "Name a built-in model, or give the hazard's `events` and `exposure`."
        )
        raise InputError("no_predictions", detail, "/job")
    if method is None:
        detail = f"Job {job.id} is a {job.kind.name} job, which makes no predictions. Name a fitted model."
        raise InputError("no_predictions", detail, "/job")

    def predict_row(row: dict[str, Any], options: PredictionOptions) -> Record:
        return method.answer(job.as_parent(), table_for(job, [row]), options)

    return FittedJob(job.id, method.record is Predictions, predict_row)


@router.post("/risk-matrices", responses=example(_ANSWER))
def place_on_risk_matrix(
    caller: Caller, body: Annotated[RiskMatrixQuestion, Body(examples=[_QUESTION])]
) -> RiskMatrix:
    """Each hazard's cell and zone on a 5 × 5 matrix, with their probabilities where it is uncertain."""
    return place_hazards(body, cache(partial(_fitted_job, caller)))


@router.post("/risk-matrices/plot", response_model=VegaLite, responses=CHART, tags=["plots and reports"])
def plot_risk_matrix(
    caller: Caller,
    body: Annotated[RiskMatrixQuestion, Body(examples=[_QUESTION])],
    format: ChartFormat = "vega-lite",
) -> Response:
    """The matrix, with each hazard named in its cell."""
    chart = matrix_chart(place_on_risk_matrix(caller, body))
    return drawn(caller.backend, chart, format)
