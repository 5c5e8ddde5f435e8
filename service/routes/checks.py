"""Whether a fit's model suits its data."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from riskfit.analyses.regression.checks.question import CHECKS
from riskfit.analyses.regression.checks.records import Checks
from service.api.answers import DEFERRED, ask, paged
from service.api.creation import PossibleCreator
from service.api.dependencies import FinishedJob, finished_job
from service.api.openapi import example
from service.api.paging import Paging, paging
from service.api.samples import JOB_ID

router = APIRouter(tags=["results"])

_ZEROS = {"mean": 0.21, "sd": 0.02, "median": 0.21, "lower": 0.17, "upper": 0.25}
_EXAMPLE = {
    "job": JOB_ID,
    "prior_only": False,
    "observations": 480,
    "observations_checked": 480,
    "replicates": 1000,
    "statistics": [{"name": "zeros", "observed": 0.22, "replicated": _ZEROS, "p": 0.31}],
    "ecdf": [{"value": 0, "level": None, "observed": 0.22, "replicated": _ZEROS}],
    "by": None,
    "groups": [],
    "calibration": None,
    "loo_pit": {
        "observations": 480,
        "distance": 0.03,
        "p": 0.83,
        "high_k": 0,
        "reliable": True,
        "ecdf": [{"value": 0.5, "observed": 0.52, "lower": 0.44, "upper": 0.56}],
    },
    "findings": [],
}


@router.get("/jobs/{job_id}/checks", response_model=paged(Checks), responses=example(_EXAMPLE) | DEFERRED)
def get_checks(
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("checks")],
    page: Annotated[Paging, paging("groups")],
    by: Annotated[
        str | None, Query(description="A column or a group of the model. By default its first group.")
    ] = None,
) -> Response:
    """The data beside datasets simulated from the fit or, under `prior_only`, from the priors."""
    return ask(creation, job, CHECKS, {"by": by}, smaller=None, page=page)
