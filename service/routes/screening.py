"""Network screening, and the residuals by which its model is judged."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from riskfit.analyses.regression.screening.question import RESIDUALS, SCREENING
from riskfit.analyses.regression.screening.ranking import Screening, ScreeningOptions
from riskfit.analyses.regression.screening.residuals import ResidualOptions, Residuals
from riskfit.listing import as_content
from service.api.answers import DEFERRED, answer, paged
from service.api.creation import PossibleCreator
from service.api.dependencies import AskedInterval, FinishedJob, finished_job
from service.api.openapi import Responses, example
from service.api.paging import DataPaging, Paging
from service.api.samples import JOB_ID
from service.api.tables import csv_response, file_headers, whole_table

router = APIRouter(tags=["results"])

Format = Annotated[Literal["json", "csv"], Query(description="CSV holds `data` alone.")]
_ABOUT = {name: field.description for name, field in ScreeningOptions.model_fields.items()}
_CALIBRATION = {
    "observed": 695.0,
    "modelled": 707.5,
    "factor": 0.98,
    "cv": 0.05,
    "lower": 0.88,
    "upper": 1.09,
}
_EXCESS = {"mean": 7.3, "sd": 3.4, "median": 7.0, "lower": 1.5, "upper": 14.7}
_SITE = {
    "place": 1,
    "site": "312",
    "rows": 3,
    "observed": 18.0,
    "modelled": {"mean": 8.0, "sd": 0.6, "median": 8.0, "lower": 6.9, "upper": 9.2},
    "adjusted": {"mean": 15.3, "sd": 3.4, "median": 15.0, "lower": 9.5, "upper": 22.7},
    "excess": _EXCESS,
    "weight": 0.27,
    "score": _EXCESS,
    "rank": {"mean": 5.1, "sd": 7.2, "median": 3.0, "lower": 1.0, "upper": 24.0},
    "p_worst": 0.86,
    "p_excess": 0.99,
}
_SCREENING = {
    "job": JOB_ID,
    "site": "ID",
    "response": "crashes",
    "method": "empirical_bayes",
    "rank_by": "excess",
    "per": None,
    "worst": 10,
    "sites": 507,
    "truly_worst": 5.9,
    "calibration": _CALIBRATION,
    "data": [_SITE],
    "next": "1",
    "findings": [],
}
_ROW = {
    "row": 2,
    "site": None,
    "observed": 2.0,
    "fitted": 0.64,
    "residual": 1.36,
    "pearson": 1.5,
    "weight": 1.0,
}
_RESIDUALS = {
    "job": JOB_ID,
    "response": "crashes",
    "rows": 1501,
    "calibration": _CALIBRATION,
    "cure": [{"variable": "AADT", "share_outside": 0.35, "largest": -73.5, "at": 10419.0}],
    "data": [_ROW],
    "next": "2",
    "findings": [],
}


def _responses(content: dict[str, Any], csv: str) -> Responses:
    responses = example(content) | DEFERRED
    responses[200]["content"]["text/csv"] = {"schema": {"type": "string"}, "example": csv}
    return responses


def _page(
    request: Request, job: FinishedJob, name: str, content: dict[str, Any], page: Paging, format: Format
) -> Response:
    if format == "json":
        return answer(job, content, page)
    part = page.of(content)
    return csv_response(part["data"], file_headers(request, f"{job.id}-{name}.csv", part.get("next")))


@router.get(
    "/jobs/{job_id}/screening",
    response_model=paged(Screening),
    responses=_responses(_SCREENING, "place,site,rows,observed\n1,312,3,18\n"),
)
def screen_sites(
    request: Request,
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("screening")],
    interval: AskedInterval,
    page: DataPaging,
    site: Annotated[str | None, Query(max_length=2000, description=_ABOUT["site"])] = None,
    worst: Annotated[int, Query(ge=1, le=10**9, description=_ABOUT["worst"])] = 10,
    rank_by: Annotated[Literal["excess", "adjusted"], Query(description=_ABOUT["rank_by"])] = "excess",
    per: Annotated[str | None, Query(max_length=2000, description=_ABOUT["per"])] = None,
    format: Format = "json",
) -> Response:
    """Each site's observed, modelled and adjusted events, from the largest excess to the smallest."""
    options = {"site": site, "worst": worst, "rank_by": rank_by, "per": per, **dict(interval)}
    table = whole_table(creation, job, SCREENING, options, Screening)
    if isinstance(table, Response):
        return table
    return _page(request, job, "screening", as_content(table), page, format)


@router.get(
    "/jobs/{job_id}/residuals",
    response_model=paged(Residuals),
    responses=_responses(_RESIDUALS, "row,site,observed,fitted\n2,,2,0.64\n"),
)
def get_residuals(
    request: Request,
    creation: PossibleCreator,
    job: Annotated[FinishedJob, finished_job("residuals")],
    page: DataPaging,
    site: Annotated[
        str | None, Query(max_length=2000, description=ResidualOptions.model_fields["site"].description)
    ] = None,
    sort: Annotated[
        Literal["fitted", "-fitted", "residual", "-residual", "pearson", "-pearson"] | None,
        Query(description="It rises, or falls after a minus. By default the rows keep the dataset's order."),
    ] = None,
    format: Format = "json",
) -> Response:
    """Each row's fitted mean and residual, with the calibration factor and the CURE curves in figures."""
    table = whole_table(creation, job, RESIDUALS, {"site": site}, Residuals)
    if isinstance(table, Response):
        return table
    content = as_content(table)
    if sort:
        key, falls = sort.removeprefix("-"), sort.startswith("-")
        content["data"] = content["data"].sort(key, descending=falls, nulls_last=True, maintain_order=True)
    return _page(request, job, "residuals", content, page, format)
