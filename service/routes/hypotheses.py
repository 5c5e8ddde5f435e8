"""The probability of statements about a fit's parameters."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from riskfit.answers.hypotheses import Hypotheses, HypothesisOptions, hypotheses
from service.api.answers import answer, named
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import JOB_ID, example

router = APIRouter(tags=["results"])

_SLOPE = {"mean": -0.12, "sd": 0.08, "median": -0.12, "lower": -0.28, "upper": 0.04}
_TESTED = {"hypothesis": "b_lit < 0", "probability": 0.93, "estimate": _SLOPE, "left": _SLOPE, "p_rope": None}
_EXAMPLE = example({"job": JOB_ID, "data": [_TESTED], "findings": []})


@router.post("/jobs/{job_id}/hypotheses", response_model=named(Hypotheses), responses=_EXAMPLE)
def weigh_hypotheses(
    job: Annotated[FinishedJob, finished_job("hypotheses")],
    body: Annotated[HypothesisOptions, Body(examples=[{"hypotheses": ["b_lit < 0"]}])],
) -> Response:
    """How probable each statement is, given the model and the data."""
    return answer(job, hypotheses(job.results, body))
