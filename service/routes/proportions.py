"""One proportion, or two compared, with no dataset or job."""

from typing import Annotated

from fastapi import APIRouter, Body

from riskfit.analyses.proportions import Proportion, ProportionQuestion, proportion
from service.api.openapi import example

router = APIRouter(tags=["calculators"])

_QUESTION = {"events": 14, "trials": 60, "prior": "beta(3, 17)", "threshold": 0.25}
_ANSWER = proportion(ProportionQuestion.model_validate(_QUESTION)).model_dump(mode="json")


@router.post("/proportions", responses=example(_ANSWER))
def estimate_proportion(body: Annotated[ProportionQuestion, Body(examples=[_QUESTION])]) -> Proportion:
    """The posterior of events out of trials, and with `versus` the effects between two arms."""
    return proportion(body)
