"""Questions about a regression's effects: between two values, along a curve, or as hypotheses."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from riskfit.analyses.hypotheses import Hypotheses, HypothesisOptions, hypotheses
from riskfit.analyses.regression.effects.curves import CurveOptions, Curves
from riskfit.analyses.regression.effects.effects import CAUTION, EffectOptions, Effects
from riskfit.analyses.regression.effects.question import CURVES, EFFECTS
from service.api.answers import DEFERRED, answer, ask, named, paged
from service.api.creation import PossibleCreator
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import DataPaging
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_COMMON = {
    "job": JOB_ID,
    "variable": "lit",
    "outcome": {"response": "crashes", "per": "row", "is_risk": False, "event": None},
    "findings": [],
}
_UNLIT = {"mean": 3.0, "sd": 0.15, "median": 3.0, "lower": 2.7, "upper": 3.3}
_EFFECTS = {
    "from": 0,
    "to": 1,
    "rows": 480,
    "at_from": _UNLIT,
    "at_to": {"mean": 2.0, "sd": 0.13, "median": 2.0, "lower": 1.75, "upper": 2.25},
    "difference": {"mean": -1.0, "sd": 0.2, "median": -1.0, "lower": -1.4, "upper": -0.6},
    "total_difference": {"mean": -480.0, "sd": 96.0, "median": -480.0, "lower": -672.0, "upper": -288.0},
    "ratio": {"mean": 0.67, "sd": 0.05, "median": 0.67, "lower": 0.57, "upper": 0.78},
    "odds_ratio": None,
    "nnt": None,
    "e_value": {"estimate": 2.35, "limit": 1.88},
    "p_increase": 0.0,
    "p_threshold": None,
    "data": [],
    "caution": CAUTION,
}
_BANDS = [
    {"level": 0.5, "lower": 2.9, "upper": 3.1},
    {"level": 0.8, "lower": 2.8, "upper": 3.2},
    {"level": 0.95, "lower": 2.7, "upper": 3.3},
]
_POINT = {"value": 0, **_UNLIT, "bands": _BANDS}
_CURVES = {"data": [{"by": {"region": "North"}, "rows": 240, "observed_range": [0, 1], "points": [_POINT]}]}


@router.post(
    "/jobs/{job_id}/effects", response_model=paged(Effects), responses=example(_COMMON | _EFFECTS) | DEFERRED
)
def estimate_effects(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("effects")],
    body: Annotated[EffectOptions, Body(examples=[{"variable": "lit", "from": 0, "to": 1}])],
    page: DataPaging,
) -> Response:
    """How the average outcome of the fitted rows differs with `variable` at `to` and not at `from`."""
    return ask(
        creation, job, EFFECTS, body.model_dump(), smaller="narrow `where`, or use a coarser `by`", page=page
    )


@router.post(
    "/jobs/{job_id}/curves", response_model=paged(Curves), responses=example(_COMMON | _CURVES) | DEFERRED
)
def trace_curves(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("curves")],
    body: Annotated[CurveOptions, Body(examples=[{"variable": "lit", "by": ["region"]}])],
    page: DataPaging,
) -> Response:
    """The average outcome at each value of `variable`, with 50, 80 and 95% bands."""
    return ask(
        creation, job, CURVES, body.model_dump(), smaller="ask for fewer points, or narrow `where`", page=page
    )


_SLOPE = {"mean": -0.12, "sd": 0.08, "median": -0.12, "lower": -0.28, "upper": 0.04}
_TESTED = {"hypothesis": "b_lit < 0", "probability": 0.93, "estimate": _SLOPE, "left": _SLOPE, "p_rope": None}
_HYPOTHESES = example({"job": JOB_ID, "data": [_TESTED], "findings": []})


@router.post("/jobs/{job_id}/hypotheses", response_model=named(Hypotheses), responses=_HYPOTHESES)
def weigh_hypotheses(
    job: Annotated[FinishedJob, finished_job("hypotheses")],
    body: Annotated[HypothesisOptions, Body(examples=[{"hypotheses": ["b_lit < 0"]}])],
) -> Response:
    """How probable each statement is, given the model and the data."""
    return answer(job, hypotheses(job.results, body))
