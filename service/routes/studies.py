"""What a study recommends."""

from typing import Annotated

from fastapi import APIRouter, Response

from riskfit.analyses.study.result import Study
from service.api.answers import answer, named
from service.api.computing.dispatch import light
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.samples import COMPARISON, JOB_ID, MODEL, SENSITIVITY

router = APIRouter(tags=["results"])

_MODEL = {
    "job": JOB_ID,
    "label": "poisson with partial pooling",
    "formula": MODEL["formula"],
    "family": MODEL["family"],
    "parameters": 3,
    "cross_validation": None,
    "error": None,
    "findings": [],
}
_EXAMPLE = {
    "job": "job_90d4b7a1e6c3582f0a7d19c4",
    "recommended": JOB_ID,
    "verdict": "The recommended model is the poisson with partial pooling.",
    "effects": [],
    "reproduces_data": True,
    "averages": [],
    "models": [_MODEL],
    "method": "loo",
    "comparison": COMPARISON,
    "sensitivity": SENSITIVITY,
    "findings": [],
}


@router.get("/jobs/{job_id}/study", response_model=named(Study), responses=example(_EXAMPLE))
@light
def get_study(job: Annotated[FinishedJob, finished_job("study")]) -> Response:
    """Each predictor's effect, the model to use, and how the models that were fitted compare."""
    return answer(job, job.results.document("study"))
