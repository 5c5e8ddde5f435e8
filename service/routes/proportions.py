"""One proportion, or two compared, with no dataset or job."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from riskfit.analyses.proportions.plot import proportion_chart
from riskfit.analyses.proportions.posterior import Proportion, ProportionQuestion, proportion
from service.api.charts import CHART, ChartFormat, VegaLite, drawn
from service.api.dependencies import Caller
from service.api.openapi import example

router = APIRouter(tags=["calculators"])

_QUESTION = {"events": 14, "trials": 60, "prior": "beta(3, 17)", "threshold": 0.25}
_ANSWER = proportion(ProportionQuestion.model_validate(_QUESTION)).model_dump(mode="json")

Question = Annotated[ProportionQuestion, Body(examples=[_QUESTION])]


@router.post("/proportions", responses=example(_ANSWER))
def estimate_proportion(body: Question) -> Proportion:
    """The posterior of events out of trials, and with `versus` the effects between two arms."""
    return proportion(body)


@router.post("/proportions/plot", response_model=VegaLite, responses=CHART, tags=["plots and reports"])
def plot_proportion(caller: Caller, body: Question, format: ChartFormat = "vega-lite") -> Response:
    """The prior, the data alone and the posterior, for each arm."""
    return drawn(caller.backend, proportion_chart(body), format)
